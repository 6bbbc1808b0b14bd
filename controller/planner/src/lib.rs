//! Decides what a spec changes. A plan is a function of the spec, the stored state and the inventories: this crate
//! has no I/O, clock or randomness of its own.
//!
//! A [`draft::Draft`] collects the objects that the spec asks for, with every choice made (`placement`, `networks`,
//! `addresses`, `storage`, `machines`, `kubernetes`, `proxmox`, `cloud`); for a command, `operations` fills it from the stored target.
//! `changes` compares them with what is stored, and `checks`, `capacity` and `claims` hold the result against the
//! hosts and the other stacks.
#![forbid(unsafe_code)]

mod addresses;
mod adoption;
mod balancers;
mod capacity;
mod changes;
mod checks;
mod claims;
mod cloud;
mod clusters;
mod describe;
mod draft;
mod first_boot;
mod ignition;
mod kubernetes;
mod libvirt;
mod machines;
mod networks;
mod operations;
mod placement;
mod preview;
mod proxmox;
mod release;
mod renames;
mod sightings;
mod storage;
pub mod talos_import;
mod world;

pub use adoption::descriptions;
pub use claims::conflicts;
pub use kubernetes::survival::survival;
pub use operations::{Operation, operate, stacks_to_rehouse};
pub use preview::{preview, rehearse};
pub use release::{forget, release};
pub use sightings::{Presence, Sightings};
pub use world::{Inventories, World, query};

use draft::Draft;
use std::collections::{BTreeMap, BTreeSet};
use steading_model::spec::{Problem, Spec};
use steading_model::state::{Detail, Proposal};
use steading_model::target::{CloudLogin, ClusterData, FirstBoot, Object};
use steading_spec::first_boot::Secrets;

/// What the planner cannot make for itself.
pub struct Inputs<'a> {
    /// New IDs follow from it.
    pub seed: [u8; 32],
    /// The stack's SSH key, which first boot installs.
    pub ssh_public_key: &'a str,
    pub secrets: Secrets<'a>,
    /// Keys the fingerprints of first-boot data, so that they give no secret away.
    pub fingerprint_key: &'a [u8],
    pub opened: &'a Opened,
    /// In seconds since 1970.
    pub now: i64,
}

/// What planning a cluster needs to read, and only a controller can unseal or make.
#[derive(Default)]
pub struct Opened {
    /// By name: a new secrets bundle for each cluster that has none stored and is given none by the spec.
    pub fresh_secrets: BTreeMap<String, String>,
    /// By ID: what is stored of the stack's clusters.
    pub clusters: BTreeMap<String, ClusterData>,
    /// By machine ID: what is stored for their members.
    pub first_boot: BTreeMap<String, FirstBoot>,
}

#[derive(Debug, Default)]
pub struct Plan {
    /// The stack's private key and new first-boot data are still to be sealed into it.
    pub proposal: Proposal,
    /// First-boot data that is new or has changed, by machine ID.
    pub first_boot: BTreeMap<String, FirstBoot>,
    /// By a replacement's ID: the machine whose first-boot data is to be sealed for it.
    pub inherited_first_boot: BTreeMap<String, String>,
    /// Cluster data that is new or has changed, by cluster ID. It too is still to be sealed.
    pub clusters: BTreeMap<String, ClusterData>,
    /// Logins that are new or have changed, by site. They too are still to be sealed.
    pub clouds: BTreeMap<String, CloudLogin>,
    pub uploads: Vec<Upload>,
    /// See [`migration_uris`].
    pub migration_uris: Vec<String>,
    pub notices: Vec<String>,
}

/// An image on the user's computer that a host lacks.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Upload {
    pub host: String,
    pub digest: String,
    pub path: String,
}

pub fn plan(spec: &Spec, world: World<'_>, inputs: Inputs<'_>) -> Result<Plan, Vec<Problem>> {
    let (spec, spent) = kubernetes::okd::bootstrap::without_spent(spec, world.state);
    let pretence = adoption::Pretence::of(&spec, world, &inputs.seed)?;
    let mut draft = Draft::new(&spec, pretence.as_ref().map_or(world, adoption::Pretence::world), inputs.seed);
    draft.adopting = pretence.iter().flat_map(|pretence| pretence.ids.clone()).collect();
    draft.spent = spent;
    let hosts = placement::place(&mut draft, &BTreeSet::new());
    let segments = networks::resolve(&mut draft, &hosts);
    let nics = addresses::assign(&mut draft, &hosts, &segments);
    networks::want(&mut draft, &segments, &hosts, &nics);
    let machines = machines::want(&mut draft, &hosts, &nics);
    kubernetes::vip::check(&mut draft, &hosts, &segments, &nics, false);
    balancers::check(&mut draft, &hosts, &segments, &nics, false);
    balancers::want(&mut draft, &machines, &nics);
    kubernetes::want(&mut draft, &machines, &nics, &inputs);
    proxmox::vmids::assign(&mut draft, &machines);
    proxmox::routes::choose(&mut draft, machines.iter().map(|(_, id)| id));
    storage::want_unused_pools(&mut draft);
    first_boot::render(&mut draft, &machines, &nics, &inputs);
    cloud::sites::want(&mut draft, &inputs);
    let of_stack = changes::of_stack(&draft);
    let mut plan = finish(draft, false)?;
    if let Some(target) = &mut plan.proposal.target {
        target.ssh_public_key = inputs.ssh_public_key.into();
    }
    plan.proposal.changes.extend(of_stack);
    Ok(plan)
}

/// Plans the deletion of a whole stack. One that is already gone has an empty plan.
pub fn destroy(stack: &str, include_kept: bool, world: World<'_>) -> Result<Plan, Vec<Problem>> {
    let Some(stored) = world.state.stack(stack) else {
        let notice =
            format!("there is no stack named `{stack}`; {}", draft::listed("stacks", world.state.stacks.keys()));
        return Ok(Plan { notices: vec![notice], ..Default::default() });
    };
    let empty = Spec { name: stack.into(), vars: stored.target().vars.clone(), ..Default::default() };
    // Deleting makes nothing, so it needs no seed.
    let mut plan = finish(Draft::new(&empty, world, [0; 32]), include_kept)?;
    if let Some(target) = &mut plan.proposal.target {
        target.destroyed = true;
        if target.objects.values().any(|object| object.disk().is_some() && !object.tombstone) {
            plan.notices.push("kept disks stay; --include-kept deletes them too".into());
        }
    }
    Ok(plan)
}

/// The addresses that the hosts should try (`Query::migration_uris`) before this is planned a second time, because a
/// machine could then move live. Hosts are not made to dial each other for any other plan.
pub fn migration_uris(planned: &Result<Plan, Vec<Problem>>, world: World<'_>) -> Vec<String> {
    match planned {
        Ok(plan) => plan.migration_uris.clone(),
        Err(problems) if problems.iter().any(|problem| problem.message.contains(changes::CANNOT_BE_COPIED)) => {
            world.answers().map(|(_, seen)| seen.migration_uri.clone()).filter(|uri| !uri.is_empty()).collect()
        }
        Err(_) => Vec::new(),
    }
}

/// Everything that is set on an object, with only `key` and `new` filled in.
pub fn settings(object: &Object) -> Vec<Detail> {
    let set = describe::settings(object).into_iter().filter(|setting| !setting.value.is_empty());
    set.map(|setting| describe::detail(setting.key, "", setting.value)).collect()
}

fn finish(mut draft: Draft<'_>, include_kept: bool) -> Result<Plan, Vec<Problem>> {
    // What could not be drafted would look like something that the user took out.
    let whole = draft.problems.is_empty();
    let mut proposal = changes::propose(&mut draft, include_kept, whole);
    if let Some((target, stored)) = proposal.target.as_mut().zip(draft.stored).filter(|_| draft.operation.is_some()) {
        target.destroyed = stored.target().destroyed;
    }
    let logins = proposal.target.as_mut().map(|target| cloud::sites::settle(&mut draft, target));
    let none = Default::default();
    let target = proposal.target.as_ref().unwrap_or(&none);
    let uploads = checks::against_hosts(&mut draft, target, &proposal.changes);
    capacity::check(&mut draft, target, &proposal.changes);
    if whole {
        kubernetes::survival::check(&mut draft, target);
    }
    cloud::quotas::check(&mut draft, target);
    let internal = claims::duplicates(target, draft.world.state);
    for problem in conflicts(target, draft.world.state).into_iter().chain(internal) {
        draft.refuse(problem);
    }
    if !draft.problems.is_empty() {
        return Err(draft.problems);
    }
    proposal.checked_at = Some(draft.world.state.revision);
    proposal.changes.extend(logins.into_iter().flatten());
    Ok(Plan {
        proposal,
        clouds: draft.new_clouds.into_iter().map(|(site, (_, login))| (site, login)).collect(),
        first_boot: draft.changed_first_boot,
        inherited_first_boot: BTreeMap::new(),
        clusters: draft.changed_clusters,
        uploads,
        migration_uris: draft.migration_uris.into_iter().collect(),
        notices: draft.notices,
    })
}
