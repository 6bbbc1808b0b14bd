//! What waits for what. A host orders the work of one pass by itself; `after` is for all that it cannot see.

use super::removal::{Handle, handle, handles, used_by};
use super::{Ledger, is_new, turns};
use crate::draft::Draft;
use crate::operations::Operation;
use crate::proxmox;
use crate::renames::owner;
use crate::storage::{earlier_storages, pool_of};
use std::collections::{BTreeMap, BTreeSet};
use steading_model::natural_order;
use steading_model::state::Impact;
use steading_model::target::Object;

/// By ID: what each object's `after` is to be.
pub(super) type Waits = BTreeMap<String, BTreeSet<String>>;

pub(super) fn arrange(draft: &Draft<'_>, ledger: &mut Ledger) {
    // A command does not wait for its group.
    let mut waits =
        if matches!(draft.operation, None | Some(Operation::Rehouse)) { chains(draft, ledger) } else { Waits::new() };
    for_new_homes(draft, ledger, &mut waits);
    turns::for_successors(draft, ledger, &mut waits);
    turns::hold_disks(draft, ledger);
    // A disk may be changed as a part of its machine, so the two have their turn together.
    for (id, machine) in ledger.target.objects.iter().filter_map(|(id, object)| Some((id, object.machine()?))) {
        let Some(after) = waits.get(id).cloned() else { continue };
        let disks = machine.extra_disks.iter().filter(|disk| ledger.has_work(draft, &disk.id));
        waits.extend(disks.map(|disk| (disk.id.clone(), after.clone())));
    }
    for_deletions(draft, ledger, &mut waits);

    for (id, after) in waits {
        let after = after.into_iter().filter(|id| ledger.has_work(draft, id)).collect();
        ledger.target.objects.entry(id).and_modify(|object| object.after = after);
    }
    // Work that has begun is not held again because what it waited for gets more to do.
    let begins_anew = |object: &&Object| {
        is_new(draft, object) && draft.stored_object(&object.id).is_some_and(|prior| !draft.is_unfinished(prior))
    };
    let renewed: BTreeSet<_> = ledger.target.objects.values().filter(begins_anew).map(|it| it.id.clone()).collect();
    let is_as_stored =
        |object: &Object| draft.stored_object(&object.id).is_some_and(|prior| prior.after == object.after);
    for object in ledger.target.objects.values_mut().filter(|object| !is_new(draft, object) && is_as_stored(object)) {
        object.after.retain(|id| !renewed.contains(id));
    }
}

/// The machines of a group are restarted or moved one at a time, each once the one before it is ready.
fn chains(draft: &Draft<'_>, ledger: &Ledger) -> Waits {
    let mut groups: BTreeMap<&str, Vec<&Object>> = BTreeMap::new();
    for change in ledger.changes.iter().filter(|change| ledger.has_work(draft, &change.id)) {
        let object = &ledger.target.objects[&change.id];
        let Some(machine) = object.machine().filter(|_| !object.tombstone && draft.facts(object).created) else {
            continue;
        };
        let migrates = proxmox::of(object).is_some_and(|proxmox| proxmox.migrate) && draft.is_whole(object);
        let restarts = change.impact() == Impact::Restart && machine.is_to_run();
        if !turns::is_flagged(object) && (restarts || migrates || ledger.target.moves.contains_key(&object.id)) {
            groups.entry(&machine.placement().group).or_default().push(object);
        }
    }
    let mut waits = Waits::new();
    for mut members in groups.into_values().filter(|members| members.iter().any(|member| is_new(draft, member))) {
        // One that may be down already comes first.
        members.sort_by_cached_key(|member| {
            let prior = draft.stored_object(&member.id).unwrap_or(member);
            let is_open = |id: &String| draft.stored_object(id).is_some_and(|other| draft.is_unfinished(other));
            let has_begun = draft.is_unfinished(prior) && !prior.after.iter().any(is_open);
            (!has_begun, natural_order(&member.name))
        });
        let mut previous = None;
        for member in members {
            waits.insert(member.id.clone(), previous.replace(member.id.clone()).into_iter().collect());
        }
    }
    waits
}

/// A machine that moves needs its new pools and networks, and one that takes over a VMID needs it free.
fn for_new_homes(draft: &Draft<'_>, ledger: &Ledger, waits: &mut Waits) {
    let objects = &ledger.target.objects;
    let vmid = |object| proxmox::of(object).map(|proxmox| (&proxmox.cluster, proxmox.vmid));
    let tombstones = objects.values().filter(|object| object.tombstone);
    let leaving: BTreeMap<_, _> = tombstones.filter_map(|object| Some((vmid(object)?, object))).collect();
    for object in objects.values().filter(|object| !object.tombstone && is_new(draft, object)) {
        let holder = vmid(object).and_then(|vmid| leaving.get(&vmid)).filter(|holder| holder.host != object.host);
        let mut needs: Vec<_> = holder.map(|holder| holder.id.clone()).into_iter().collect();
        if let Some(machine) = object.machine().filter(|_| ledger.target.moves.contains_key(&object.id)) {
            let pools = machine.extra_disks.iter().map(|disk| disk.storage());
            needs.extend(used_by(object).chain(pools).map(|used| used.id.clone()));
        }
        if !needs.is_empty() {
            waits.entry(object.id.clone()).or_default().extend(needs);
        }
    }
}

/// A disk, pool or network is deleted after whatever is leaving it.
fn for_deletions(draft: &Draft<'_>, ledger: &Ledger, waits: &mut Waits) {
    let working = || ledger.target.objects.values().filter(|object| draft.is_pending(object));
    let doomed = || working().filter(|it| it.tombstone && it.remnant_of.is_empty() && !draft.is_false_start(it));
    let mut wait = |object: &Object, others: Vec<&String>| {
        if is_new(draft, object) {
            waits.insert(object.id.clone(), object.after.iter().chain(others).cloned().collect());
        }
    };
    let staying = working().filter(|object| object.machine().is_some() && !object.tombstone);
    let owners: BTreeMap<_, _> =
        staying.filter_map(|it| Some((draft.name_of(draft.stored_object(&it.id)?), &it.id))).collect();
    let mut deferred = BTreeSet::new();
    for disk in doomed().filter(|object| object.disk().is_some()) {
        let machine = owners.get(owner(draft.name_of(disk))).copied();
        deferred.extend((machine.is_some() || !disk.after.is_empty()).then_some(&disk.id));
        wait(disk, machine.into_iter().collect());
    }

    let mut users: BTreeMap<Handle, Vec<&String>> = BTreeMap::new();
    for object in working() {
        let mut note = |host: &str, used| users.entry(handle(host, used)).or_default().push(&object.id);
        earlier_storages(object).iter().for_each(|used| note(&object.host, used));
        let is_held = object.tombstone && turns::is_flagged(object);
        if !object.remnant_of.is_empty() || deferred.contains(&object.id) || is_held {
            used_by(object).for_each(|used| note(&object.host, used));
        } else if let Some(prior) =
            draft.stored_object(&object.id).filter(|it| !object.tombstone && draft.is_pinned(it))
        {
            used_by(prior).for_each(|used| note(&prior.host, used));
        }
    }
    for balancer in doomed() {
        if let Some(network) = balancer.load_balancer().and_then(|it| it.octavia()?.network.as_ref()) {
            users.entry(handle(balancer.place(), network)).or_default().push(&balancer.id);
        }
    }
    for thing in doomed().filter(|object| pool_of(object).is_none()) {
        wait(thing, handles(thing).iter().filter_map(|handle| users.get(handle)).flatten().copied().collect());
    }
}
