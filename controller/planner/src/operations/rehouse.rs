//! Moves machines off drained hosts, and back to the hosts that they name.

use super::disks_of;
use crate::draft::Draft;
use crate::networks::{own_networks, released};
use crate::renames::owner;
use crate::storage::{follow, pool_of};
use crate::world::is_drained;
use crate::{Plan, finish, placement, proxmox};
use std::collections::{BTreeMap, BTreeSet};
use steading_model::natural_order;
use steading_model::spec::Problem;
use steading_model::state::State;
use steading_model::target::{Object, Reference, nic::Attachment, object::Body};

/// The stacks that have a machine on a drained host, or away from the host that it names.
pub fn stacks_to_rehouse(state: &State) -> Vec<String> {
    let is_misplaced = |object: &Object| {
        let Some(machine) = object.machine().filter(|_| !object.tombstone) else { return false };
        let named = &machine.placement().host;
        let may_return = state.hosts.contains_key(named) && !is_drained(state, named) && !machine.ignores("host");
        is_drained(state, &object.host) || (may_return && *named != object.host)
    };
    let stacks = state.stacks.iter().filter(|(_, stack)| stack.target().objects.values().any(is_misplaced));
    stacks.map(|(name, _)| name.clone()).collect()
}

/// Tries to move them all, and then again without those that could not.
pub(super) fn plan<'a>(begin: impl Fn() -> Draft<'a>) -> Result<Plan, Vec<Problem>> {
    let (mut reasons, mut uris) = (BTreeMap::new(), BTreeSet::new());
    loop {
        let mut draft = begin();
        let is_moving = draft.stored.is_some_and(|stack| !stack.target().moves.is_empty());
        let movers = if is_moving { BTreeSet::new() } else { draft_moves(&mut draft, &reasons) };
        // Whatever is blamed for a network or a pool, it is its machines that stay.
        let users = users(&draft, &movers);
        let world = draft.world;
        let planned = finish(draft, false);
        uris.extend(crate::migration_uris(&planned, world));
        let problems = match planned {
            Ok(plan) => return Ok(Plan { migration_uris: uris.into_iter().collect(), ..plan }),
            Err(problems) => problems,
        };
        let known = reasons.len();
        for problem in &problems {
            let own = (problem.section == "machines").then_some(&problem.name);
            let key = (problem.section.clone(), problem.name.clone());
            for name in own.into_iter().chain(users.get(&key).into_iter().flatten()) {
                reasons.entry(name.clone()).or_insert_with(|| problem.message.clone());
            }
        }
        if reasons.len() == known {
            return Err(problems);
        }
    }
}

/// By section and name of the pools and networks that moving machines have: those machines.
fn users(draft: &Draft<'_>, movers: &BTreeSet<String>) -> BTreeMap<(String, String), Vec<String>> {
    let mut users: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for machine in movers.iter().filter_map(|name| draft.pinned("machine", name)) {
        for thing in belongings(draft, machine) {
            users.entry((format!("{}s", thing.kind()), thing.name.clone())).or_default().push(machine.name.clone());
        }
    }
    users
}

/// The stack's own pools and networks that a machine uses.
fn belongings<'a>(draft: &Draft<'a>, machine: &Object) -> Vec<&'a Object> {
    let parts = disks_of(draft, machine).into_iter().chain([machine]);
    let pools = parts.filter_map(|part| draft.stored_object(&pool_of(part)?.id));
    pools.chain(own_networks(draft, machine)).collect()
}

/// `reasons` says why some machines stay. Returns the names of those that go.
fn draft_moves(draft: &mut Draft<'_>, reasons: &BTreeMap<String, String>) -> BTreeSet<String> {
    let hosts = placement::place(draft, &reasons.keys().cloned().collect());
    let mut movers = BTreeSet::new();
    for (name, host) in &hosts {
        let Some(prior) = draft.pinned("machine", name) else { continue };
        if *host != prior.host || *host != draft.whereabouts(prior) {
            relocate(draft, prior, host);
            movers.insert(name.clone());
        }
    }
    let moving = draft.spec.machines.iter().filter(|machine| movers.contains(&machine.name));
    let moving =
        moving.filter_map(|machine| Some((machine, draft.pinned("machine", &machine.name)?.id.clone()))).collect();
    proxmox::vmids::assign(draft, &moving);
    let mut others: Vec<_> = draft.stored_objects().filter(|it| !it.tombstone && !movers.contains(&it.name)).collect();
    others.sort_by_cached_key(|object| natural_order(&object.name));
    for object in others {
        let (name, host) = (&object.name, &object.host);
        let is_left = draft.world.is_drained(host) && !draft.wanted.contains_key(&object.id);
        let why = match reasons.get(name).filter(|_| object.machine().is_some()) {
            Some(reason) => reason,
            None if is_left && object.machine().is_some() && !hosts.contains_key(name) => "it was never finished",
            None if is_left && object.machine().is_some() => "a NAT network ties it to a machine that stays",
            None if is_left && is_loose(draft, object) && draft.untouched.contains(object.id.as_str()) => {
                "only a machine takes its disks along"
            }
            None => continue,
        };
        draft.notice(format!("{} {name} stays on {host}: {why}", object.kind()));
    }
    movers
}

fn is_loose(draft: &Draft<'_>, object: &Object) -> bool {
    let machine = draft.pinned("machine", owner(&object.name)).filter(|machine| !machine.tombstone);
    object.disk().is_some() && !machine.is_some_and(|it| disks_of(draft, it).iter().any(|disk| disk.id == object.id))
}

fn relocate(draft: &mut Draft<'_>, prior: &Object, host: &str) {
    // What it leaves is deleted unless something else needs it, and so is what an earlier attempt left.
    for thing in belongings(draft, prior) {
        draft.untouched.remove(thing.id.as_str());
    }
    if draft.seen.clusters.are_together(&prior.host, host) {
        let carried: Vec<_> = draft.stored_objects().filter(|disk| proxmox::carries(draft, prior, disk)).collect();
        carried.into_iter().for_each(|disk| _ = draft.untouched.remove(disk.id.as_str()));
    }
    for part in disks_of(draft, prior).into_iter().chain([prior]) {
        for remnant in draft.remnants(part).to_vec() {
            draft.untouched.remove(remnant.id.as_str());
        }
        let mut object = Object { host: host.into(), ..part.clone() };
        match &mut object.body {
            Some(Body::Disk(disk)) => disk.storage = Some(follow(draft, disk.storage(), host)),
            Some(Body::Machine(machine)) => {
                machine.storage = Some(follow(draft, machine.storage(), host));
                if let Some(proxmox) = &mut machine.proxmox {
                    proxmox.cluster = draft.seen.clusters.id(host).unwrap_or_default().into();
                }
                for disk in &mut machine.extra_disks {
                    disk.storage = Some(follow(draft, disk.storage(), host));
                }
                for nic in &mut machine.nics {
                    if let Some(Attachment::Network(network)) = &mut nic.attachment {
                        follow_network(draft, network, host);
                    }
                }
            }
            _ => {}
        }
        draft.insert(object);
    }
}

/// Wants the same network on `host`, with the same subnets and reservations.
fn follow_network(draft: &mut Draft<'_>, reference: &mut Reference, host: &str) {
    let own = draft.stored_object(&reference.id);
    let Some((old, network)) = own.and_then(|old| Some((old, old.network()?))) else { return };
    reference.id = draft.id("network", &old.name, host);
    if !draft.wanted.contains_key(&reference.id) {
        let mut network = network.clone();
        network.released = released(draft, draft.prior("network", &old.name, host), &network.reservations);
        draft.want(reference.id.clone(), &old.name, old.platform_name.clone(), host, Body::Network(network));
    }
}
