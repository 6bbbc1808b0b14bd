//! What becomes of the objects that the spec no longer has.

use super::change;
use crate::draft::Draft;
use crate::storage::{pool_of, storage_of};
use crate::world::Presence;
use std::collections::BTreeSet;
use steading_model::spec::Problem;
use steading_model::state::{Action, Change, Impact, Target};
use steading_model::target::Object;

/// Moves into the draft what outlives its place in the spec: kept disks, and pools that hold anyone's disks.
/// Returns what is to be deleted.
pub(super) fn hold_back<'s>(draft: &mut Draft<'_>, stored: &'s Target, include_kept: bool) -> Vec<&'s Object> {
    let leftovers = stored.objects.values().filter(|object| !draft.wanted.contains_key(&object.id));
    let (disks, leftovers): (Vec<_>, Vec<_>) = leftovers.partition(|object| !include_kept && is_kept(draft, object));
    hold(draft, disks);

    // A disk names its pool by ID, or by name where the spec took the pool for one of the host's.
    let users = draft.wanted.values().filter_map(|object| Some((object.host.as_str(), pool_of(object)?)));
    let in_use: BTreeSet<_> =
        users.map(|(host, pool)| (host, if pool.id.is_empty() { &pool.platform_name } else { &pool.id })).collect();
    let (pools, leftovers) = leftovers.into_iter().partition(|object| {
        let is_used_as = |key| in_use.contains(&(object.host.as_str(), key));
        object.pool().is_some() && (is_used_as(&object.id) || is_used_as(&object.platform_name))
    });
    hold(draft, pools);
    leftovers
}

fn is_kept(draft: &Draft<'_>, object: &Object) -> bool {
    // One that has existed and is not to be seen may be on a file system that is not mounted.
    let may_hold_data =
        || draft.facts(object).created || draft.is_under_way(object) || draft.presence(object) != Presence::Absent;
    object.disk().is_some_and(|disk| disk.keep) && !object.tombstone && may_hold_data()
}

fn hold(draft: &mut Draft<'_>, objects: Vec<&Object>) {
    for object in objects {
        draft.held.insert(object.id.clone());
        draft.wanted.insert(object.id.clone(), Object { tombstone: false, ..object.clone() });
    }
}

pub(super) fn deletion(draft: &mut Draft<'_>, prior: &Object, target: &Target) -> Change {
    let holds_data = storage_of(prior).is_some() && draft.is_pinned(prior);
    let mut notes = Vec::new();
    if let Some(machine) = prior.machine() {
        if machine.protect && holds_data && !prior.tombstone {
            let message = format!("machine {} is protected, and would be deleted", prior.name);
            draft.refuse(
                Problem::new("", "", "", message)
                    .help("to let it go, first apply a spec that has it with `protect: false`"),
            );
        }
        let kept =
            machine.extra_disks.iter().filter(|disk| target.objects.get(&disk.id).is_some_and(|disk| !disk.tombstone));
        notes.extend(kept.map(|disk| format!("its disk `{}` is kept", disk.name)));
        if draft.presence(prior) == Presence::Absent && draft.seen.with_name_of(prior).is_some() {
            notes.push(format!(
                "the VM that is now called {} is not Steading's, and is left alone",
                prior.platform_name
            ));
        }
    }
    let mut change = change(prior, Action::Delete, Vec::new(), &notes.join("; "));
    if holds_data {
        change.set_impact(Impact::Destroy);
    }
    change
}
