//! What planning a cluster takes that the planner cannot do: making keys, unsealing, sealing, and calling a factory.

use super::dial;
use crate::random;
use crate::seal::{Label, Sealer, Unsealable};
use prost::Message;
use std::collections::BTreeMap;
use std::time::Duration;
use steading_model::spec::{Spec, cluster::Distribution};
use steading_model::state::{Action, Proposal, Stack, State};
use steading_model::target::{Object, Talos};
use steading_planner::{Opened, Plan};
use steading_proto::daemon::now;
use steading_talos_config::Secrets;
use tokio::task::JoinHandle;
use tonic::Status;

const FACTORY_DEADLINE: Duration = Duration::from_secs(20);

/// Begins making the bundles that new clusters need, since an RSA key takes a while.
pub fn make_secrets(spec: Option<&Spec>, state: &State) -> JoinHandle<BTreeMap<String, String>> {
    let mut makers = Vec::new();
    for (name, cluster) in spec.iter().flat_map(|spec| &spec.clusters) {
        let stack = spec.and_then(|spec| state.stack(&spec.name));
        let mut stored = stack.into_iter().flat_map(|stack| stack.target().objects.values());
        let stored = stored.find_map(|it| it.cluster().filter(|_| it.name == *name && !it.tombstone));
        let make: fn() -> String = match &cluster.distribution {
            Some(Distribution::Talos(talos))
                if talos.secrets.is_none() && stored.is_none_or(|it| it.talos().is_none()) =>
            {
                || Secrets::generate(now(), random()).to_yaml()
            }
            Some(Distribution::K0s(_)) if stored.is_none_or(|it| it.k0s().is_none()) => super::k0s::new_secrets,
            _ => continue,
        };
        makers.push((name.clone(), make));
    }
    tokio::task::spawn_blocking(move || makers.into_iter().map(|(name, make)| (name, make())).collect())
}

pub fn open(
    sealer: &Sealer,
    stack: Option<&Stack>,
    fresh_secrets: BTreeMap<String, String>,
) -> Result<Opened, Unsealable> {
    let mut opened = Opened { fresh_secrets, ..Default::default() };
    let Some(target) = stack.map(Stack::target) else { return Ok(opened) };
    for (id, stored) in &target.clusters {
        opened.clusters.insert(id.clone(), sealer.open_message(Label::Cluster { id }, &stored.sealed)?);
    }
    let is_member = |id: &String| target.objects.get(id).and_then(Object::membership).is_some();
    for (id, stored) in target.first_boot.iter().filter(|(id, _)| is_member(id)) {
        opened.first_boot.insert(id.clone(), sealer.open_message(Label::FirstBoot { machine_id: id }, &stored.sealed)?);
    }
    Ok(opened)
}

pub fn seal(sealer: &Sealer, plan: &mut Plan) {
    for (id, data) in std::mem::take(&mut plan.clusters) {
        let sealed = sealer.seal(Label::Cluster { id: &id }, &data.encode_to_vec());
        plan.proposal.target.get_or_insert_default().clusters.entry(id).or_default().sealed = sealed;
    }
}

/// A factory serves only the schematics that it has been sent, so that comes before any host or node asks for an image.
pub async fn register_schematics(proposal: &Proposal, state: &State) -> Result<(), Status> {
    for (name, talos) in schematics_in_use(proposal, state) {
        register(talos).await.map_err(|why| {
            Status::failed_precondition(format!(
                "nothing was changed: the Image Factory at {} did not take the schematic of cluster {name}: {why}",
                without_login(&talos.factory)
            ))
        })?;
    }
    Ok(())
}

/// Those from which a machine is to be made, or to which nodes are to be upgraded.
fn schematics_in_use<'a>(proposal: &'a Proposal, state: &State) -> Vec<(&'a str, &'a Talos)> {
    let Some(target) = &proposal.target else { return Vec::new() };
    let made = proposal.changes.iter().filter(|change| change.action() == Action::Create);
    let made = made.filter_map(|change| target.objects.get(&change.id)?.machine());
    let urls: Vec<_> =
        made.flat_map(|machine| machine.image.iter().chain(&machine.cdrom)).filter_map(|it| it.url()).collect();
    let in_use = |object: &'a Object| {
        let talos = object.cluster().filter(|_| !object.tombstone)?.talos()?;
        let stored = state.stack(&target.name).and_then(|it| it.target().objects.get(&object.id)?.cluster()?.talos());
        let is_new = stored
            .is_none_or(|stored| (&stored.factory, &stored.schematic_id) != (&talos.factory, &talos.schematic_id));
        let is_upgrade = stored.is_some_and(|stored| stored.installer != talos.installer);
        let is_fetched = urls.iter().any(|url| url.starts_with(&talos.factory) && url.contains(&talos.schematic_id));
        // A running cluster's image may be cached, so that it can be mended while the factory is out of reach.
        ((is_fetched && is_new) || is_upgrade).then_some((object.name.as_str(), talos))
    };
    target.objects.values().filter_map(in_use).collect()
}

fn without_login(url: &str) -> &str {
    url.rsplit('@').next().unwrap_or(url)
}

async fn register(talos: &Talos) -> Result<(), String> {
    let cause = |error: reqwest::Error| anyhow::Error::from(error.without_url()).root_cause().to_string();
    let client = dial::web_client(FACTORY_DEADLINE).map_err(cause)?;
    let answer = client.post(format!("{}/schematics", talos.factory)).body(talos.schematic.clone()).send().await;
    let answer = answer.map_err(|error| format!("the controller cannot reach it: {}", cause(error)))?;
    let (status, body) = (answer.status(), answer.text().await.map_err(cause)?);
    if !status.is_success() {
        return Err(format!(
            "{status}: {}",
            body.lines().next().unwrap_or_default().chars().take(200).collect::<String>()
        ));
    }
    match serde_json::from_str::<serde_json::Value>(&body).unwrap_or_default()["id"].as_str() {
        Some(id) if id == talos.schematic_id => Ok(()),
        Some(id) => Err(format!("it gave it the ID {id}, and not {}", talos.schematic_id)),
        None => Err("its answer is not that of an Image Factory".into()),
    }
}
