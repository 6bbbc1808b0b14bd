//! What is Talos's own in a cluster: its versions, its secrets, and its members' configs.

mod cloud_controller;
mod configs;
mod diff;
mod offline;
mod seat;
mod setup;
mod versions;

pub(crate) use offline::preview;
pub(super) use offline::rehearse;

use super::{Outline, Past, Wish, problem, refusals};
use crate::draft::Draft;
use crate::machines::Drafted;
use crate::{Inputs, first_boot};
use configs::{Configs, Rendered};
use diff::Diffs;
use seat::{Place, Seat};
use setup::{Earlier, Setup};
use std::collections::BTreeSet;
use steading_model::spec::{self, Problem};
use steading_model::target::{Cluster, ClusterData, FirstBoot, Image, Object, cluster::Distribution};
use steading_spec::Mistake;
use steading_talos_config::{CloudController, Config, Platform};
use versions::Versions;

pub(super) fn want(
    draft: &mut Draft<'_>,
    outline: &Outline<'_>,
    talos: &spec::Talos,
    past: Past<'_>,
    members: &Drafted<'_>,
    inputs: &Inputs<'_>,
) -> Result<(Cluster, Wish), Vec<Problem>> {
    let &Outline { name, nics, renderer, .. } = outline;
    let running = past.running.and_then(Object::cluster);
    let fresh = inputs.opened.fresh_secrets.get(name).filter(|_| running.is_none());
    let stored = past.data.map(|stored| &stored.secrets).filter(|secrets| !secrets.is_empty());
    let setup = Setup::new(outline, talos, Earlier { running, secrets: stored.or(fresh).map(String::as_str) })?;
    check_versions(draft, &setup, past, members)?;

    let is_upgrade =
        running.is_some_and(|old| old.talos().is_none_or(|old| old.installer != setup.installer(Platform::NoCloud)));
    let sites: BTreeSet<_> = members.iter().map(|(_, id)| draft.world.site(&draft.wanted[id].host)).collect();
    let (has_several_sites, mut has_mesh, mut inner_subnets) = (sites.len() > 1, true, Vec::new());
    let mut configs = Configs::new(&setup, renderer);
    let mut diffs = Diffs::new(&setup, running, past.data, renderer);
    let mut problems = Vec::new();
    for (machine, member) in members {
        let seat = seat_of(draft, &setup, machine, member, has_several_sites);
        let Some(wanted) = draft.wanted[member].machine() else { continue };
        let disk = configs::install_disk(wanted.disk_options(), wanted.proxmox.is_some());
        let rendered = match configs.render(machine, &seat, &wanted.nics, disk, &wanted.instance_id) {
            Ok(rendered) => rendered,
            Err(problem) => {
                problems.push(problem);
                continue;
            }
        };
        first_boot::count(draft, &rendered.first_boot).map_err(|message| {
            vec![problem(name, "talos", Mistake::new(message).help("move large `inlineManifests` to `manifests`"))]
        })?;
        equip(draft, machine, member, &rendered, setup.image(seat.platform));
        (has_mesh, inner_subnets) = (has_mesh && rendered.config.has_kubespan(), rendered.config.inner_subnets());
        if seat.cloud_controller == CloudController::Manages {
            note_lost_server(draft, member);
        }
        diffs.hide(&rendered.secret_paths);
        // Until its cluster is adopted, the stored config is only an earlier guess at the node's.
        let old = store(draft, member, &rendered, inputs).filter(|_| running.is_some() || !seat.is_adopted);
        let reboots = old.is_some_and(|old| diffs.add(machine, &old, &rendered.config, &mut problems));
        if reboots || is_upgrade {
            problems.extend(refusals::manual_restart(draft, member));
        }
        setup.remarks(machine, &nics[&machine.name], &rendered.config, seat.platform).for_each(|it| draft.notice(it));
    }
    let secret = outline.spec.cloud_controller.as_ref().map(|it| cloud_controller::secret(draft, outline, it));
    let manifests = Vec::from_iter(secret.and_then(|secret| secret.map_err(|problem| problems.push(problem)).ok()));
    if !problems.is_empty() {
        return Err(problems);
    }
    if !manifests.is_empty() && outline.spec.manifests.is_empty() {
        draft.notice(format!(
            "cluster {name} runs no ordinary pods in OpenStack until a cloud controller manager does; add it to `manifests`"
        ));
    }

    let kubernetes = setup.versions.kubernetes.to_string();
    let is_raised = past.facts.bootstrapped && running.is_some_and(|old| old.kubernetes != kubernetes);
    let notes = [
        is_upgrade.then_some("Talos is upgraded in place, and the members reboot one at a time"),
        is_raised.then_some("Kubernetes is upgraded in place, with no reboot"),
    ];
    let wish = Wish {
        data: ClusterData {
            secrets: setup.bundle.clone(),
            manifests,
            secret_paths: diffs.secret_paths(),
            ..Default::default()
        },
        details: diffs.details(members),
        notes: notes.into_iter().flatten().collect(),
        reboots: is_upgrade || diffs.reboots(),
        upgrade: [Platform::NoCloud, Platform::OpenStack]
            .iter()
            .filter(|_| is_upgrade)
            .map(|it| setup.image(*it))
            .collect(),
        has_mesh,
        inner_subnets,
        ..Default::default()
    };
    Ok((Cluster { distribution: Some(Distribution::Talos(setup.body())), kubernetes, ..Default::default() }, wish))
}

fn check_versions(
    draft: &Draft<'_>,
    setup: &Setup<'_>,
    past: Past<'_>,
    members: &Drafted<'_>,
) -> Result<(), Vec<Problem>> {
    let Some((prior, old)) = past.running.and_then(|it| Some((it, Versions::of(it.cluster()?)?))) else {
        return Ok(());
    };
    let step = setup.versions.check_step(setup.name, &old, past.facts).err();
    let is_raised = setup.versions.kubernetes.minor > old.kubernetes.minor && past.facts.bootstrapped;
    let skew = is_raised.then(|| refusals::skew(draft, prior, members, "talos.kubernetes")).flatten();
    let problems: Vec<_> = step.into_iter().chain(skew).collect();
    if problems.is_empty() { Ok(()) } else { Err(problems) }
}

fn seat_of(draft: &Draft<'_>, setup: &Setup<'_>, machine: &spec::Machine, id: &str, is_one_of_several: bool) -> Seat {
    let host = &draft.wanted[id].host;
    let site = draft.world.site(host);
    let region =
        steading_model::is_cloud(host).then(|| cloud_controller::identity(draft, site).map_or(site, |it| it.0));
    let known = draft.stored_object(id).filter(|prior| draft.is_pinned(prior)).and_then(Object::membership);
    let has_its_hostname = known.is_some_and(|known| known.hostname.eq_ignore_ascii_case(&machine.hostname));
    let is_adopted = draft.stored_object(id).is_some_and(Object::is_adopted);
    Seat::new(draft.spec, setup, machine, Place { site, region, is_one_of_several, has_its_hostname, is_adopted })
}

fn note_lost_server(draft: &mut Draft<'_>, id: &str) {
    let member = &draft.wanted[id];
    if let Some(seat) = member.membership().filter(|seat| seat.hostname != member.platform_name) {
        let (node, server) = (&seat.hostname, &member.platform_name);
        draft.notice(format!(
            "the cloud controller manager finds the server {server} only if Node {node} has its `spec.providerID`"
        ));
    }
}

fn equip(draft: &mut Draft<'_>, machine: &spec::Machine, id: &str, rendered: &Rendered, image: Image) {
    let Some(wanted) = draft.wanted.get_mut(id).and_then(Object::machine_mut) else { return };
    wanted.membership.get_or_insert_default().hostname = rendered.hostname.clone();
    if setup::boots_factory_image(machine) {
        wanted.image = Some(image);
    }
}

/// Makes the config the member's first-boot data. Returns the config that it had, if it exists and had another.
fn store(draft: &mut Draft<'_>, id: &str, rendered: &Rendered, inputs: &Inputs<'_>) -> Option<Config> {
    let (new, stored) = (&rendered.first_boot, inputs.opened.first_boot.get(id));
    let old = stored.filter(|old| old.user_data != new.user_data).and_then(|old| Config::parse(&old.user_data).ok());
    // An earlier Steading may have laid the same config out differently.
    let same = stored.filter(|_| old.as_ref() == Some(&rendered.config));
    let user_data = same.unwrap_or(new).user_data.clone();
    first_boot::store(draft, id, FirstBoot { user_data, ..new.clone() }, inputs);
    old.filter(|_| same.is_none() && draft.stored_object(id).is_some_and(|prior| draft.is_pinned(prior)))
}
