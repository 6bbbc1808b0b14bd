//! Whether each host has the memory and the disk space for what a plan adds.

use crate::draft::{Draft, problem};
use crate::storage::storage_of;
use crate::world::Presence;
use std::collections::{BTreeMap, BTreeSet};
use steading_model::Size;
use steading_model::inventory::{Inventory, Power};
use steading_model::state::{Action, Change, Target};
use steading_model::target::{Object, object::Body};

/// For each host that answered, once the machines that the spec no longer has are gone.
pub(crate) fn free_memory<'a>(draft: &Draft<'a>) -> BTreeMap<&'a str, u64> {
    let staying: BTreeSet<_> = draft.spec.machines.iter().map(|machine| &machine.name).collect();
    let leaving = |id: &str| {
        draft.stored.and_then(|stack| stack.target().objects.get(id)).is_some_and(|ours| !staying.contains(&ours.name))
    };
    draft.world.answers().map(|(host, seen)| (host, memory_left(draft, host, seen, leaving))).collect()
}

/// What has not been promised to a machine. Guests take their memory gradually, so what is free today says little.
fn memory_left(draft: &Draft<'_>, host: &str, seen: &Inventory, leaving: impl Fn(&str) -> bool) -> u64 {
    let running = seen.machines.iter().filter(|machine| machine.power() != Power::Stopped && !leaving(&machine.id));
    // Other stacks' machines that are accepted but not yet running have a claim too.
    let others = draft.world.state.stacks.iter().filter(|(name, _)| **name != draft.spec.name);
    let coming = others.flat_map(|(_, stack)| {
        stack.target().objects.values().filter(|object| {
            object.host == host && !object.tombstone && stack.facts_of(object).settled < object.generation
        })
    });
    let promised = coming.filter(|object| !is_running(draft, object)).map(memory_of);
    running.map(|machine| machine.memory).chain(promised).fold(seen.memory, u64::saturating_sub)
}

fn is_running(draft: &Draft<'_>, object: &Object) -> bool {
    draft.presence(object) == Presence::Present { active: true }
}

fn memory_of(object: &Object) -> u64 {
    object.machine().map_or(0, |machine| machine.memory)
}

pub(crate) fn check(draft: &mut Draft<'_>, target: &Target, changes: &[Change]) {
    let mut by_host: BTreeMap<&str, Vec<&Object>> = BTreeMap::new();
    for change in changes.iter().filter(|change| change.action() != Action::Delete && !draft.held.contains(&change.id))
    {
        by_host.entry(&change.host).or_default().push(&target.objects[&change.id]);
    }
    for (host, objects) in by_host {
        if let Some(seen) = draft.world.inventory(host) {
            memory(draft, target, seen, &objects);
            disks(draft, target, seen, &objects);
        }
    }
}

fn memory(draft: &mut Draft<'_>, target: &Target, seen: &Inventory, objects: &[&Object]) {
    let starting: Vec<_> = objects.iter().copied().filter(|object| !is_running(draft, object)).collect();
    let Some(largest) = starting.iter().rev().max_by_key(|object| memory_of(object)) else { return };
    let free = memory_left(draft, &largest.host, seen, |id| target.objects.get(id).is_some_and(|ours| ours.tombstone));
    let needed = starting.iter().map(|object| memory_of(object)).fold(0, u64::saturating_add);
    if needed > free {
        let message = format!(
            "the machines to be started on host {} need {} of memory, but only {} of its {} is not given to others",
            largest.host,
            Size(needed),
            Size(free),
            Size(seen.memory)
        );
        draft.refuse(problem(largest, "memory", message).help("give them less, or run fewer"));
    }
}

/// Disks are thin, so together they may promise more than there is. One that could never be filled is a mistake.
fn disks(draft: &mut Draft<'_>, target: &Target, seen: &Inventory, objects: &[&Object]) {
    let mut by_storage: BTreeMap<&str, Vec<(&Object, &str, u64)>> = BTreeMap::new();
    let is_new =
        |object: &Object| !draft.facts(object).created && !matches!(draft.presence(object), Presence::Present { .. });
    for object in objects.iter().filter(|object| is_new(object)) {
        let (key, size) = match &object.body {
            Some(Body::Machine(machine)) => ("disk", machine.disk_size),
            Some(Body::Disk(disk)) => ("size", disk.size),
            _ => continue,
        };
        by_storage.entry(storage_of(object).unwrap_or_default()).or_default().push((object, key, size));
    }
    for (storage, disks) in by_storage {
        let host = &disks[0].0.host;
        let planned = target
            .objects
            .values()
            .find(|object| object.host == *host && object.platform_name == storage && object.pool().is_some());
        let running =
            seen.storages.iter().find(|found| found.platform_name == storage && found.active).map(|found| found.free);
        let Some(free) = running.or_else(|| seen.free_space.get(&planned?.pool()?.path).copied()) else { continue };
        for (object, key, size) in disks.iter().filter(|(_, _, size)| *size > free) {
            let message = format!(
                "a disk of {} does not fit in {storage} on host {host}, which has {} free",
                Size(*size),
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
