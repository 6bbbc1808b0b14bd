//! Which members must wait for their cluster's turn, and what must then wait for them or for a load balancer's.
//!
//! The leader puts the flagged members in order. None comes `after` its group, or the two orders could block each other.

use super::order::Waits;
use super::{Ledger, is_new};
use crate::claims::claimed;
use crate::draft::Draft;
use crate::kubernetes::is_control_plane;
use crate::proxmox;
use std::collections::{BTreeMap, BTreeSet};
use steading_model::state::{Action, Change, Impact};
use steading_model::target::Object;

pub(super) fn is_flagged(object: &Object) -> bool {
    object.arbiter().is_some()
}

/// `live` has the IDs of the clusters that stay.
pub(super) fn flag(draft: &Draft<'_>, ledger: &mut Ledger, live: &BTreeSet<String>) {
    let mut changes: BTreeMap<_, _> = ledger.changes.iter_mut().map(|change| (change.id.clone(), change)).collect();
    for object in ledger.target.objects.values_mut().filter(|object| object.remnant_of.is_empty()) {
        let Some(seat) = object.membership() else { continue };
        let cluster = draft.stored_object(&seat.cluster).filter(|cluster| live.contains(&cluster.id));
        // It was to go with its cluster, which now stays and must be told.
        if object.tombstone && cluster.is_some_and(|cluster| cluster.tombstone) && !is_new(draft, object) {
            object.generation += 1;
        }
        let (prior, change) = (draft.stored_object(&object.id), changes.get_mut(&object.id));
        let needs_turn = match (cluster, change) {
            (Some(cluster), Some(change)) if is_new(draft, object) => {
                let is_forced = draft.skips_turn && prior.is_some();
                let moves = ledger.target.moves.contains_key(&object.id);
                let needs_turn = !is_forced && (moves || is_disruptive(draft, cluster, object, change));
                add_note(change, object, cluster, needs_turn, is_forced);
                needs_turn
            }
            (cluster, _) => cluster.is_some() && prior.is_some_and(is_flagged),
        };
        if let Some(seat) = object.machine_mut().and_then(|machine| machine.membership.as_mut()) {
            seat.needs_turn = needs_turn;
        }
    }
}

fn is_disruptive(draft: &Draft<'_>, cluster: &Object, object: &Object, change: &Change) -> bool {
    let Some(prior) = draft.stored_object(&object.id) else { return is_control_plane(object) };
    if object.tombstone {
        // Once it has left the cluster, only its host has anything left to do.
        return if prior.tombstone && !cluster.tombstone { is_flagged(prior) } else { draft.is_pinned(prior) };
    }
    let joins =
        change.action() == Action::Create || prior.tombstone || (prior.membership().is_none() && !prior.is_adopted());
    (is_control_plane(object) && joins) || is_interrupted(draft, prior, object, change)
}

pub(super) fn is_interrupted(draft: &Draft<'_>, prior: &Object, object: &Object, change: &Change) -> bool {
    let migrates = proxmox::of(object).is_some_and(|proxmox| proxmox.migrate) && draft.is_whole(prior);
    change.impact() == Impact::Restart || migrates || (is_flagged(prior) && draft.is_unfinished(prior))
}

pub(super) fn add_note(change: &mut Change, object: &Object, arbiter: &Object, needs_turn: bool, is_forced: bool) {
    let arbiter = format!("{} {}", arbiter.noun(), arbiter.name);
    let note = match (needs_turn, object.tombstone) {
        (true, true) => format!("in its turn, it is first drained and taken out of {arbiter}"),
        (true, false) => format!("it waits for its turn in {arbiter}"),
        (false, _) if is_forced => format!("it is not drained, and does not wait for {arbiter}"),
        (false, _) => return,
    };
    change.note = if change.note.is_empty() { note } else { format!("{}; {note}", change.note) };
}

fn departing<'l>(draft: &Draft<'_>, ledger: &'l Ledger) -> Vec<&'l Object> {
    ledger.target.objects.values().filter(|it| it.tombstone && is_flagged(it) && draft.is_pending(it)).collect()
}

/// A host deletes before it creates, but not a member that is held for its turn. So whatever takes its place waits.
pub(super) fn for_successors(draft: &Draft<'_>, ledger: &Ledger, waits: &mut Waits) {
    let places = |object: &Object| {
        let node = object.membership().map(|it| (it.cluster.clone(), it.hostname.clone()));
        claimed(object, &ledger.target, draft.world.state).into_iter().chain(node)
    };
    let taken = departing(draft, ledger).into_iter().flat_map(|gone| places(gone).map(|place| (place, &gone.id)));
    let taken: BTreeMap<_, _> = taken.collect();
    let is_arriving = |object: &&Object| object.machine().is_some() && !object.tombstone && is_new(draft, object);
    for object in ledger.target.objects.values().filter(|_| !taken.is_empty()).filter(is_arriving) {
        for gone in places(object).filter_map(|place| taken.get(&place)) {
            waits.entry(object.id.clone()).or_default().insert(String::clone(gone));
        }
    }
}

/// A disk that goes with such a member waits for it.
pub(super) fn hold_disks(draft: &Draft<'_>, ledger: &mut Ledger) {
    let attached = departing(draft, ledger).into_iter().filter(|gone| is_new(draft, gone)).flat_map(|gone| {
        let disks = gone.machine().into_iter().flat_map(|machine| &machine.extra_disks);
        disks.map(|disk| (disk.id.clone(), gone.id.clone()))
    });
    for (disk, machine) in attached.collect::<Vec<_>>() {
        let disk = ledger.target.objects.get_mut(&disk).filter(|disk| disk.tombstone);
        if let Some(disk) = disk.filter(|disk| !disk.after.contains(&machine)) {
            disk.generation += u64::from(!is_new(draft, disk));
            disk.after.push(machine);
        }
    }
}
