//! Kubernetes clusters as the spec wants them: each cluster's object, and its members' configs.
//!
//! `setup` and `configs` need no stored state, so they also serve offline. `refusals` and `diff` hold the result
//! against a cluster that exists. Generations and turns are decided later, in `changes`.

mod configs;
mod diff;
mod offline;
mod refusals;
mod setup;
mod versions;
pub(crate) mod vip;

pub(crate) use offline::{preview, rehearse};

use crate::Inputs;
use crate::addresses::Nics;
use crate::draft::Draft;
use crate::first_boot::{self, fingerprint};
use crate::machines::Drafted;
use crate::sightings::Presence;
use configs::{Configs, Rendered};
use diff::Diffs;
use setup::{Earlier, Setup};
use std::collections::BTreeSet;
use steading_model::spec::{self, Problem};
use steading_model::state::Detail;
use steading_model::target::{Cluster, ClusterData, FirstBoot, Image, Membership, Object, Role, object::Body};
use steading_spec::Mistake;
use steading_spec::first_boot::Renderer;
use steading_talos_config::Config;

/// What a plan wants for a cluster, besides its object.
pub(crate) struct Wish {
    pub data: ClusterData,
    pub fingerprint: Vec<u8>,
    /// The changes to manifests and configs.
    pub details: Vec<Detail>,
    /// Some member is upgraded, or gets a config that takes a reboot.
    pub reboots: bool,
    /// The factory's image, if an upgrade takes the members to it.
    pub upgrade: Option<Image>,
}

fn problem(cluster: &str, key: &str, mistake: Mistake) -> Problem {
    Problem::new("clusters", cluster, key, mistake.message).help(mistake.help.unwrap_or_default())
}

/// In the order of the spec.
fn members<'s>(spec: &'s spec::Spec, cluster: &spec::Cluster) -> Vec<&'s spec::Machine> {
    let names: BTreeSet<_> = cluster.control_plane.iter().chain(&cluster.workers).collect();
    spec.machines.iter().filter(|machine| names.contains(&machine.name)).collect()
}

/// Those that are being deleted too.
fn stored_members<'a>(draft: &Draft<'a>, cluster: &'a Object) -> impl Iterator<Item = &'a Object> + use<'a> {
    let belongs = |object: &&Object| object.membership().is_some_and(|it| it.cluster == cluster.id);
    draft.stored_objects().filter(belongs).filter(|object| object.remnant_of.is_empty())
}

pub(crate) fn is_control_plane(object: &Object) -> bool {
    object.membership().is_some_and(|it| it.role() == Role::ControlPlane)
}

pub(crate) fn want(draft: &mut Draft<'_>, machines: &Drafted<'_>, nics: &Nics, inputs: &Inputs<'_>) {
    let spec = draft.spec;
    let renderer = Renderer::new(spec, inputs.ssh_public_key, inputs.secrets, nics);
    for (name, cluster) in &spec.clusters {
        let names: BTreeSet<_> = cluster.control_plane.iter().chain(&cluster.workers).collect();
        let drafted: Drafted = machines.iter().filter(|(machine, _)| names.contains(&machine.name)).cloned().collect();
        // A member that could not be drafted has its problem already.
        if drafted.len() == names.len() {
            let problems = want_cluster(draft, name, &drafted, nics, &renderer, inputs).err();
            problems.into_iter().flatten().for_each(|problem| draft.refuse(problem));
        }
    }
    for (machine, id) in machines {
        refusals::check_member(draft, machine, id);
    }
}

/// The stored cluster of this name. Its deletion can be called off while a control plane is left.
fn forerunner<'a>(draft: &Draft<'a>, name: &str) -> Option<&'a Object> {
    let is_left = |member: &Object| is_control_plane(member) && draft.presence(member) != Presence::Absent;
    draft.prior("cluster", name, "").filter(|prior| !prior.tombstone || stored_members(draft, prior).any(is_left))
}

fn want_cluster(
    draft: &mut Draft<'_>,
    name: &str,
    members: &Drafted<'_>,
    nics: &Nics,
    renderer: &Renderer<'_>,
    inputs: &Inputs<'_>,
) -> Result<(), Vec<Problem>> {
    let prior = forerunner(draft, name);
    let id = prior.map_or_else(|| draft.fresh_id("cluster", name, ""), |prior| prior.id.clone());
    // Until one of its members may have run, anything about it can change.
    let running = prior.filter(|prior| stored_members(draft, prior).any(|member| draft.is_pinned(member)));
    let stored = inputs.opened.clusters.get(&id);
    let fresh = inputs.opened.fresh_secrets.get(name).filter(|_| running.is_none());
    let secrets = stored.map(|stored| &stored.secrets).or(fresh).map(String::as_str);
    let earlier = Earlier { running: running.and_then(Object::cluster), secrets };
    let setup = Setup::new(draft.spec, name, earlier, nics, renderer)?;
    let manifests = setup.manifests(renderer)?;

    let body = setup.body();
    if let Some(running) = running {
        refusals::check_cluster(draft, running, &setup, members)?;
    }
    let upgrade = earlier.running.is_some_and(|old| installer(old) != installer(&body)).then(|| setup.image());
    let mut configs = Configs::new(&setup, renderer);
    let mut diffs = Diffs::new(&setup, earlier.running, stored, renderer);
    let mut problems = Vec::new();
    for (machine, member) in members {
        let Some(wanted) = draft.wanted[member].machine() else { continue };
        let disk = configs::install_disk(wanted.disk_options(), wanted.proxmox.is_some());
        let rendered = match configs.render(machine, &wanted.nics, disk, &wanted.instance_id) {
            Ok(rendered) => rendered,
            Err(problem) => {
                problems.push(problem);
                continue;
            }
        };
        first_boot::count(draft, &rendered.first_boot).map_err(|message| {
            vec![problem(name, "talos", Mistake::new(message).help("move large `inlineManifests` to `manifests`"))]
        })?;
        let (cluster, hostname) = (id.clone(), rendered.hostname.clone());
        let seat = Membership { cluster, role: machine.role().into(), hostname, needs_turn: false };
        enrol(draft, machine, member, seat, &setup);
        diffs.hide(&rendered.secret_paths);
        let old = store(draft, member, &rendered, inputs);
        let reboots = old.is_some_and(|old| diffs.add(machine, &old, &rendered.config, &mut problems));
        if reboots || upgrade.is_some() {
            problems.extend(refusals::manual_restart(draft, member));
        }
        setup.remarks(machine, &nics[&machine.name], &rendered.config).for_each(|it| draft.notice(it));
    }
    if !problems.is_empty() {
        return Err(problems);
    }

    note_quorum(draft, name, running);
    let data = ClusterData {
        secrets: setup.bundle.clone(),
        manifests,
        secret_paths: diffs.secret_paths(),
        ..Default::default()
    };
    let mut details = diff::of_manifests(stored, &data, |notice| draft.notice(notice));
    details.extend(diffs.details(members));
    let reboots = upgrade.is_some() || diffs.reboots();
    let wish = Wish { fingerprint: fingerprint(inputs, &data), data, details, reboots, upgrade };
    draft.clusters.insert(id.clone(), wish);
    draft.want(id, name, name.into(), "", Body::Cluster(body));
    Ok(())
}

fn installer(cluster: &Cluster) -> Option<&String> {
    cluster.talos().map(|talos| &talos.installer)
}

fn enrol(draft: &mut Draft<'_>, machine: &spec::Machine, id: &str, seat: Membership, setup: &Setup<'_>) {
    let Some(wanted) = draft.wanted.get_mut(id).and_then(Object::machine_mut) else { return };
    wanted.membership = Some(seat);
    if setup::boots_factory_image(machine) {
        wanted.image = Some(setup.image());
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

fn note_quorum<'a>(draft: &mut Draft<'a>, name: &str, running: Option<&'a Object>) {
    let count = draft.spec.clusters[name].control_plane.len();
    if count.is_multiple_of(2) {
        draft.notice(format!(
            "cluster {name} has {count} control planes, which survive no more failures than {}; an odd number is better",
            count - 1
        ));
    }
    let Some(running) = running else { return };
    let mut made =
        stored_members(draft, running).filter(|it| is_control_plane(it) && draft.facts(it).created).peekable();
    if made.peek().is_some() && made.all(|it| draft.presence(it) == Presence::Absent && !draft.is_under_way(it)) {
        draft.notice(format!(
            "every control plane of cluster {name} is gone; if etcd's data went too, `steading cluster restore` is needed"
        ));
    }
}
