//! siderolabs/talos: which machines are the nodes of which cluster, and the config that each was given.

use crate::guest::Platform;
use crate::outcome::Ledger;
use crate::state::{Resource, State};
use crate::survey::{Candidate, Survey};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use serde_json::json;
use std::collections::BTreeMap;
use std::net::IpAddr;
use steading_planner::talos_import::{self, Node, Seen};

const SECRETS: &str = "talos_machine_secrets";
const APPLIERS: [&str; 2] = ["talos_machine_configuration_apply", "talos_machine"];
const OTHER_PARTS: [&str; 3] = ["talos_machine_bootstrap", "talos_cluster", "talos_cluster_kubeconfig"];

#[derive(Default)]
struct Cluster<'s> {
    /// By machine ID.
    nodes: BTreeMap<String, Node>,
    resources: Vec<&'s Resource>,
    /// A cluster is adopted whole or not at all.
    obstacle: Option<String>,
}

pub fn take<'s>(survey: &Survey<'s>, adopted: &[&Candidate<'s>], ledger: &mut Ledger<'s>) {
    for cluster in clusters(survey, adopted).into_values() {
        let bundle = cluster.resources.iter().find(|it| it.kind == SECRETS).map(|it| bundle(it));
        let mut nodes: Vec<_> = cluster.nodes.into_values().collect();
        let schematics = survey.state.of_kind(&["talos_image_factory_schematic"]).map(|it| it.text("schematic").into());
        if let Some(node) = nodes.first_mut() {
            node.seen.schematics = schematics.collect();
        }
        let result = match cluster.obstacle {
            Some(obstacle) => Err(obstacle),
            None if nodes.is_empty() => Err("the state does not say which machines are its nodes".into()),
            None => talos_import::add(&mut ledger.outcome.import, bundle.as_deref(), &nodes),
        };
        match result {
            Ok(added) => {
                ledger.outcome.secrets.extend(added.secrets);
                ledger.outcome.remarks.extend(added.remarks);
                cluster.resources.iter().for_each(|resource| ledger.take(resource));
            }
            Err(why) => {
                for resource in cluster.resources {
                    ledger.leave(resource, &format!("its Talos cluster is left out: {why}"));
                    // Destroying it would wipe the node.
                    if resource.values().is_on("on_destroy.reset")
                        && machine_at(survey, adopted, resource.text("node")).is_ok()
                    {
                        ledger.take(resource);
                    }
                }
            }
        }
    }
}

/// By the certificate of Talos's own authority.
fn clusters<'s>(survey: &Survey<'s>, adopted: &[&Candidate<'s>]) -> BTreeMap<String, Cluster<'s>> {
    let (state, mut clusters) = (survey.state, BTreeMap::<_, Cluster<'_>>::new());
    for resource in state.managed(&[&[SECRETS][..], &APPLIERS, &OTHER_PARTS].concat()) {
        clusters.entry(authority(resource)).or_default().resources.push(resource);
    }
    let configs = configs_by_hash(state);
    for candidate in &survey.candidates {
        let first_config = match candidate.guest.platform {
            Platform::OpenStack => configs.get(candidate.guest.resource.text("user_data")).copied(),
            _ => Some(candidate.guest.user_data),
        };
        let Some((config, authority)) = first_config.and_then(|it| Some((it, authority_in(it)?))) else { continue };
        let (cluster, guest) = (clusters.entry(authority).or_default(), &candidate.guest);
        match adopted.iter().any(|it| it.id == candidate.id) {
            true => {
                let address = guest.machine.addresses().chain(guest.seen_at.iter().copied()).next();
                cluster.add(candidate, address.unwrap_or_default(), config);
            }
            false => cluster.obstacle = Some(format!("its node {} is not imported", guest.name)),
        }
    }
    // Of two for one node, the one that depends on the other was applied last.
    let mut appliers: Vec<_> = state.managed(&APPLIERS).collect();
    appliers.sort_by_key(|applier| applier.dependencies.len());
    for applier in appliers {
        let (cluster, address) = (clusters.entry(authority(applier)).or_default(), applier.text("node"));
        // Before 0.2 this attribute was the config without the resource's own patches.
        let is_unpatched = applier.values().has("talos_config") && applier.values().has("config_patches");
        match (machine_at(survey, adopted, address), applier.text("machine_configuration")) {
            (Ok(machine), config) if !config.is_empty() && !is_unpatched => cluster.add(machine, address, config),
            (Ok(_), _) => cluster.obstacle = Some(format!("the state does not hold the config of its node {address}")),
            (Err(why), _) => cluster.obstacle = Some(why),
        }
    }
    for listing in state.of_kind(&["talos_client_configuration", "talos_cluster", "talos_machine_bootstrap"]) {
        let Some(cluster) = clusters.get_mut(&authority(listing)) else { continue };
        let listed = ["node", "nodes", "control_plane_nodes"].into_iter().flat_map(|key| listing.values().texts(key));
        let mut machines = listed.filter_map(|address| machine_at(survey, adopted, address).ok());
        if let Some(machine) = machines.find(|machine| !cluster.nodes.contains_key(&machine.id)) {
            cluster
                .obstacle
                .get_or_insert(format!("the state does not hold the config of its node {}", machine.guest.name));
        }
    }
    clusters
}

impl Cluster<'_> {
    fn add(&mut self, machine: &Candidate<'_>, address: &str, config: &str) {
        let node =
            Node { machine: machine.id.clone(), address: address.into(), config: config.into(), seen: Seen::default() };
        self.nodes.insert(machine.id.clone(), node);
    }
}

/// Of a server's user data, the state has only the SHA-1.
fn configs_by_hash(state: &State) -> BTreeMap<String, &str> {
    let configs = state.of_kind(&["talos_machine_configuration"]).map(|it| it.text("machine_configuration"));
    configs.map(|config| (hex::encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, config.as_bytes())), config)).collect()
}

fn authority_in(config: &str) -> Option<String> {
    let documents = steading_yaml::parse_documents(config).ok()?;
    let paths = [["machine", "ca", "crt"].as_slice(), &["certs", "os", "crt"], &["certs", "os", "Crt"]];
    let at = |root, path: &[&str]| {
        path.iter().try_fold(root, |node: &steading_yaml::Node, key| node.get(key))?.as_str().map(Into::into)
    };
    documents.iter().find_map(|root| paths.iter().find_map(|path| at(root, path)))
}

/// Empty if the resource does not tell.
fn authority(resource: &Resource) -> String {
    let values = resource.values();
    let in_talosconfig = || {
        let ca = values.text("talos_config").lines().find_map(|line| line.trim().strip_prefix("ca: "));
        ca.map(Into::into)
    };
    let named = values.any_text(&["machine_secrets.certs.os.cert", "client_configuration.ca_certificate"]);
    let written =
        || authority_in(values.any_text(&["machine_configuration", "machine_secrets"])).or_else(in_talosconfig);
    if named.is_empty() { written().unwrap_or_default() } else { named.into() }
}

/// As `talosctl gen secrets` writes it, which is how the provider kept it before 0.2. JSON is YAML.
fn bundle(secrets: &Resource) -> String {
    let values = secrets.values().at("machine_secrets");
    if !values.text("").is_empty() {
        return values.text("").into();
    }
    let pair = |name: &str| json!({"crt": values.at("certs").at(name).text("cert"), "key": values.at("certs").at(name).text("key")});
    let bundle = json!({
        "cluster": {"id": values.text("cluster.id"), "secret": values.text("cluster.secret")},
        "secrets": {
            "bootstraptoken": values.text("secrets.bootstrap_token"),
            "aescbcencryptionsecret": values.text("secrets.aescbc_encryption_secret"),
            "secretboxencryptionsecret": values.text("secrets.secretbox_encryption_secret"),
        },
        "trustdinfo": {"token": values.text("trustdinfo.token")},
        "certs": {
            "etcd": pair("etcd"),
            "k8s": pair("k8s"),
            "k8saggregator": pair("k8s_aggregator"),
            "k8sserviceaccount": {"key": values.text("certs.k8s_serviceaccount.key")},
            "os": pair("os"),
        },
    });
    bundle.to_string()
}

/// By a fixed address; else by one at which it was seen; else by the first label of a name.
fn machine_at<'c, 's>(
    survey: &Survey<'s>,
    adopted: &[&'c Candidate<'s>],
    node: &str,
) -> Result<&'c Candidate<'s>, String> {
    let address = node.parse::<IpAddr>().ok();
    let is_it = |text: &str| address.is_some() && text.parse().ok() == address;
    let is_fixed = |it: &Candidate<'_>| {
        let live = survey.descriptions.get(&it.id).and_then(|described| described.object().machine());
        live.into_iter().chain([&it.guest.machine]).any(|machine| machine.addresses().any(is_it))
    };
    let was_seen = |it: &Candidate<'_>| it.guest.seen_at.iter().copied().any(is_it);
    let is_named = |it: &Candidate<'_>| address.is_none() && node.split('.').next() == it.guest.name.split('.').next();
    for matches in [&is_fixed as &dyn Fn(&Candidate<'_>) -> bool, &was_seen, &is_named] {
        match adopted.iter().filter(|it| matches(it)).collect::<Vec<_>>()[..] {
            [] => {}
            [only] => return Ok(only),
            _ => return Err(format!("several machines have the address of its node {node}")),
        }
    }
    Err(format!("no imported machine has the address of its node {node}"))
}
