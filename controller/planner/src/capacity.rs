//! Whether each host has the memory and the disk space for what a plan adds.

use crate::draft::{Draft, problem};
use crate::sightings::Presence;
use crate::storage::storage_of;
use std::collections::{BTreeMap, BTreeSet};
use steading_model::Size;
use steading_model::inventory::Inventory;
use steading_model::state::{Change, Target};
use steading_model::target::{Object, object::Body};

/// For each host that answered, once the machines that the spec no longer has are gone.
pub(crate) fn free_memory<'a>(draft: &Draft<'a>) -> BTreeMap<&'a str, u64> {
    let staying: BTreeSet<_> = draft.spec.machines.iter().map(|machine| machine.name.as_str()).collect();
    let leaving = |id: &str| draft.stored_object(id).is_some_and(|ours| !staying.contains(draft.name_of(ours)));
    let promised = promised(draft);
    draft.world.answers().map(|(host, seen)| (host, memory_left(draft, host, seen, &promised, leaving))).collect()
}

/// By host: the memory of other stacks' machines that are accepted but not yet running.
type Promised<'a> = BTreeMap<&'a str, u64>;

fn promised<'a>(draft: &Draft<'a>) -> Promised<'a> {
    let mut promised = Promised::new();
    for (_, object) in draft.world.state.unsettled().filter(|(_, it)| it.stack != draft.spec.name && !it.tombstone) {
        let sum = promised.entry(&object.host).or_default();
        *sum = sum.saturating_add(memory_of(object).saturating_sub(memory_in_use(draft, object)));
    }
    promised
}

/// What has not been promised to a machine. Guests take their memory gradually, so what is free today says little.
fn memory_left(
    draft: &Draft<'_>,
    host: &str,
    seen: &Inventory,
    promised: &Promised<'_>,
    leaving: impl Fn(&str) -> bool,
) -> u64 {
    let is_leaving = |found| draft.seen.id_of(host, found).is_some_and(|id| leaving(id));
    let running = seen.machines.iter().filter(|found| draft.seen.runs_on(host, found) && !is_leaving(found));
    running.map(|found| found.memory).chain(promised.get(host).copied()).fold(seen.memory, u64::saturating_sub)
}

/// What the machine has of its host's memory now.
fn memory_in_use(draft: &Draft<'_>, object: &Object) -> u64 {
    draft.seen.machine(object).filter(|found| draft.seen.runs_on(&object.host, found)).map_or(0, |found| found.memory)
}

fn memory_of(object: &Object) -> u64 {
    object.machine().filter(|machine| machine.is_to_run()).map_or(0, |machine| machine.memory)
}

pub(crate) fn check(draft: &mut Draft<'_>, target: &Target, changes: &[Change]) {
    let mut by_host: BTreeMap<&str, Vec<&Object>> = BTreeMap::new();
    for object in changes.iter().map(|change| &target.objects[&change.id]) {
        if !object.is_leaving() && !draft.held.contains(&object.id) && draft.is_pending(object) {
            by_host.entry(&object.host).or_default().push(object);
        }
    }
    let promised = if by_host.is_empty() { Promised::new() } else { promised(draft) };
    for (host, objects) in by_host {
        if let Some(seen) = draft.world.inventory(host).filter(|seen| seen.region.is_none()) {
            memory(draft, target, seen, &promised, &objects);
            disks(draft, target, seen, &objects);
        }
    }
}

fn memory(draft: &mut Draft<'_>, target: &Target, seen: &Inventory, promised: &Promised<'_>, objects: &[&Object]) {
    let growth = |object: &Object| match (memory_in_use(draft, object), object.machine()) {
        (1.., Some(machine)) if machine.is_to_run() && machine.ignores("memory") => 0,
        (used, _) => i128::from(memory_of(object)) - i128::from(used),
    };
    let Some(largest) = objects.iter().rev().max_by_key(|object| growth(object)) else { return };
    let free = memory_left(draft, &largest.host, seen, promised, |id| {
        target.objects.get(id).is_some_and(|ours| ours.tombstone)
    });
    let needed = objects.iter().map(|object| growth(object)).sum::<i128>().clamp(0, u64::MAX.into()) as u64;
    if needed > free {
        let message = format!(
            "the machines on host {} need {} of memory besides what they have, but only {} of its {} is not given to others",
            largest.host,
            Size(needed),
            Size(free),
            Size(seen.memory)
        );
        draft.refuse(problem(largest, "memory", message).help("give them less, or run fewer"));
    }
}

fn size_of(object: &Object) -> Option<(&'static str, u64)> {
    match object.body.as_ref()? {
        Body::Machine(machine) => Some(("disk", machine.disk_size)),
        Body::Disk(disk) => Some(("size", disk.size)),
        _ => None,
    }
}

/// The room that a disk may come to take in its storage beyond what it has there, and the key that asks for it.
fn room_for(draft: &Draft<'_>, seen: &Inventory, object: &Object) -> Option<(&'static str, u64)> {
    let (key, size) = size_of(object)?;
    let exists =
        |prior: &&Object| draft.facts(prior).created || matches!(draft.presence(prior), Presence::Present { .. });
    // A replacement takes the room of what it replaces.
    let prior = draft.stored_object(&object.id).or_else(|| draft.prior(object.kind(), &object.name, &object.host));
    let Some(prior) = prior.filter(exists) else { return Some((key, size)) };
    let name = storage_of(object)?;
    let is_shared = draft.seen.clusters.are_together(&prior.host, &object.host)
        && seen.storages.iter().any(|found| found.platform_name == name && found.shared);
    let is_there = prior.host == object.host || is_shared || draft.whereabouts(prior) == object.host;
    if !is_there || storage_of(prior) != Some(name) {
        return Some((if prior.host == object.host { "storage" } else { key }, size));
    }
    let is_ignored = object.machine().is_some_and(|machine| machine.ignores("disk"));
    Some((key, size.saturating_sub(size_of(prior)?.1))).filter(|(_, growth)| *growth > 0 && !is_ignored)
}

/// Disks are thin, so together they may promise more than there is. One that could never be filled is a mistake.
fn disks(draft: &mut Draft<'_>, target: &Target, seen: &Inventory, objects: &[&Object]) {
    let mut by_storage: BTreeMap<&str, Vec<(&Object, &str, u64)>> = BTreeMap::new();
    for object in objects {
        if let Some((key, size)) = room_for(draft, seen, object) {
            by_storage.entry(storage_of(object).unwrap_or_default()).or_default().push((object, key, size));
        }
    }
    for (storage, disks) in by_storage {
        let host = &disks[0].0.host;
        let planned = || {
            target
                .objects
                .values()
                .find(|object| object.host == *host && object.platform_name == storage && object.pool().is_some())
        };
        let running =
            seen.storages.iter().find(|found| found.platform_name == storage && found.active).map(|found| found.free);
        let Some(free) = running.or_else(|| seen.free_space.get(&planned()?.pool()?.path).copied()) else { continue };
        for (object, key, _) in disks.iter().filter(|(_, _, size)| *size > free) {
            let message = format!(
                "a disk of {} does not fit in {storage} on host {host}, which has {} free",
                Size(size_of(object).map_or(0, |(_, size)| size)),
                Size(free)
            );
            draft.refuse(problem(object, key, message).help("make it smaller, or name another `storage`"));
        }
        let total = disks.iter().map(|(_, _, size)| *size).fold(0, u64::saturating_add);
        if total > free {
            draft.notice(format!(
                "the new disks in {storage} on host {host} can grow to {}, and it has {} free; a machine is paused if it fills up",
                Size(total),
                Size(free)
            ));
        }
    }
}
