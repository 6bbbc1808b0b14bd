//! Compares the wanted objects with the stored ones and with the hosts, giving the new target and its changes.

use crate::describe::{self, Edit};
use crate::draft::{Draft, problem};
use crate::world::Presence;
use std::collections::BTreeSet;
use steading_model::spec::Problem;
use steading_model::state::{Action, Change, Detail, Impact, Proposal, SealedFirstBoot, Target};
use steading_model::target::{Object, object::Body};

const NEXT_REPLACE: &str = "applies at next replace";

/// With `whole` false, some of the spec is missing from the draft, so nothing is taken to have been removed.
pub(crate) fn propose(draft: &mut Draft<'_>, include_kept: bool, whole: bool) -> Proposal {
    let stored = draft.stored.map(|stack| stack.target().clone()).unwrap_or_default();
    let mut proposal = Proposal { parent: draft.stored.map_or(0, |stack| stack.run), ..Default::default() };
    let mut target = Target {
        id: draft.stack_id.clone(),
        name: draft.spec.name.clone(),
        vars: draft.spec.vars.clone(),
        ssh_public_key: stored.ssh_public_key.clone(),
        sealed_ssh_key: stored.sealed_ssh_key.clone(),
        ..Default::default()
    };
    note_changed_vars(draft, &stored);
    let leftovers = hold_back(draft, &stored, include_kept);

    for (id, mut object) in std::mem::take(&mut draft.wanted) {
        let change = match stored.objects.get(&id) {
            Some(prior) => revise(draft, prior, &mut object),
            None => {
                object.generation = 1;
                Some(creation(&object, ""))
            }
        };
        proposal.changes.extend(change);
        if let Some(fingerprint) = draft.fingerprints.remove(&id) {
            let sealed = stored.first_boot.get(&id).map(|stored| stored.sealed.clone()).unwrap_or_default();
            target.first_boot.insert(id.clone(), SealedFirstBoot { fingerprint, sealed });
        }
        target.objects.insert(id, object);
    }
    for prior in leftovers.into_iter().filter(|_| whole) {
        let change = deletion(draft, prior, &target);
        if storage_of(prior).is_some() && change.impact() != Impact::Destroy {
            proposal.assumed_uncreated.push(prior.id.clone());
        }
        proposal.changes.push(change);
        let under_way = prior.tombstone && draft.facts(prior).settled < prior.generation;
        let generation = prior.generation + u64::from(!under_way);
        target.objects.insert(prior.id.clone(), Object { tombstone: true, generation, ..prior.clone() });
    }
    proposal.changes.sort_by_cached_key(order);
    Proposal { target: Some(target), ..proposal }
}

/// Deletions first, then things before their users, and `web-2` before `web-10`.
fn order(change: &Change) -> impl Ord + use<> {
    let deleting = change.action() == Action::Delete;
    let rank = ["pool", "network", "disk", "machine"].iter().position(|kind| *kind == change.kind).unwrap_or(0) as i8;
    (!deleting, if deleting { -rank } else { rank }, steading_model::natural_order(&change.name))
}

fn note_changed_vars(draft: &mut Draft<'_>, stored: &Target) {
    for (name, value) in &draft.spec.vars {
        if let Some(last) = stored.vars.get(name).filter(|last| *last != value && !stored.destroyed) {
            draft.notice(format!("var `{name}` is `{value}`, but was `{last}` at the last apply"));
        }
    }
}

/// Moves into the draft what outlives its place in the spec: kept disks, and pools that hold anyone's disks.
/// Returns what is to be deleted.
fn hold_back<'s>(draft: &mut Draft<'_>, stored: &'s Target, include_kept: bool) -> Vec<&'s Object> {
    let mut leftovers: Vec<_> =
        stored.objects.values().filter(|object| !draft.wanted.contains_key(&object.id)).collect();
    let mut hold = |draft: &mut Draft<'_>, stays: &dyn Fn(&Draft<'_>, &Object) -> bool| {
        for object in leftovers.extract_if(.., |object| stays(draft, object)).collect::<Vec<_>>() {
            draft.wanted.insert(object.id.clone(), Object { tombstone: false, ..object.clone() });
        }
    };
    hold(draft, &|draft, object| {
        let may_hold_data = draft.world.presence(object) != Presence::Absent;
        object.disk().is_some_and(|disk| disk.keep) && !include_kept && !object.tombstone && may_hold_data
    });
    let in_use: BTreeSet<_> = draft
        .wanted
        .values()
        .filter_map(|object| Some((object.host.clone(), storage_of(object)?.to_owned())))
        .collect();
    let declared: BTreeSet<_> = draft
        .wanted
        .values()
        .filter_map(|object| object.pool().map(|_| (object.host.clone(), object.platform_name.clone())))
        .collect();
    hold(draft, &|_, object| {
        let place = (object.host.clone(), object.platform_name.clone());
        object.pool().is_some() && in_use.contains(&place) && !declared.contains(&place)
    });
    leftovers
}

pub(crate) fn storage_of(object: &Object) -> Option<&str> {
    match &object.body {
        Some(Body::Machine(machine)) => Some(&machine.storage().platform_name),
        Some(Body::Disk(disk)) => Some(&disk.storage().platform_name),
        _ => None,
    }
}

fn change(object: &Object, action: Action, details: Vec<Detail>, note: &str) -> Change {
    let (kind, name, host, id) = (object.kind().into(), object.name.clone(), object.host.clone(), object.id.clone());
    Change { action: action.into(), kind, name, impact: Impact::Live.into(), host, id, details, note: note.into() }
}

fn creation(object: &Object, note: &str) -> Change {
    let shown = describe::settings(object).into_iter().filter(|setting| !setting.quiet);
    let details = shown.map(|setting| Detail { key: setting.key, old: String::new(), new: setting.value });
    change(object, Action::Create, details.collect(), note)
}

/// Decides what is to be done about an object that is both stored and wanted, and gives it its generation.
fn revise(draft: &mut Draft<'_>, prior: &Object, object: &mut Object) -> Option<Change> {
    let (facts, presence) = (draft.facts(prior), draft.world.presence(prior));
    let unsettled = facts.settled < prior.generation;
    let absent = presence == Presence::Absent;
    let in_use = !absent && (facts.complete || presence != Presence::Present { active: false });
    let new_first_boot = draft.changed_first_boot.contains_key(&object.id);

    let mut details = Vec::new();
    let mut edits = Vec::new();
    for (detail, edit) in describe::differences(prior, object) {
        let holds_data = draft.is_pinned(prior) && !(absent && object.machine().is_none());
        if (edit == Edit::Definition && in_use) || (edit == Edit::Data && holds_data) {
            draft.refuse(unsupported_edit(object, &detail));
        }
        details.push(detail);
        edits.push(edit);
    }
    if new_first_boot && !details.iter().any(|detail| detail.key == "first_boot") {
        details.push(Detail { key: "first-boot data".into(), old: String::new(), new: "changed".into() });
        edits.push(Edit::NextBuild);
    }

    let retry = facts.failed && !unsettled;
    let stopped = presence == Presence::Present { active: false } && !unsettled;
    // Work that is under way must start again with the new settings; otherwise only some reach the host at all.
    let for_host = edits.iter().any(|edit| unsettled || !matches!(edit, Edit::Record | Edit::NextBuild));
    let new_work = prior.tombstone || retry || stopped || for_host || (absent && !unsettled);
    object.generation = prior.generation + u64::from(new_work);

    if absent || (presence == Presence::Unknown && !facts.created && !prior.tombstone) {
        let note = match (facts.created && !unsettled, object.kind()) {
            (true, "machine") => "it is gone from its host; its boot disk is used again if that is still there",
            (true, "disk") => "it is gone from its host, and is made again empty",
            (true, _) => "it is gone from its host",
            (false, _) => "",
        };
        return Some(creation(object, note));
    }
    if stopped {
        details.push(Detail { key: "power".into(), old: "stopped".into(), new: "running".into() });
    }
    let deferred = details
        .iter()
        .zip(&edits)
        .filter(|(detail, edit)| **edit == Edit::NextBuild && (in_use || detail.key == "image"));
    let deferred: Vec<_> = deferred.map(|(detail, _)| detail.key.as_str()).collect();
    let notes = [
        prior.tombstone.then(|| "its deletion is called off".to_owned()),
        (retry && !prior.tombstone).then(|| "the last attempt failed, and is tried again".to_owned()),
        (unsettled && !prior.tombstone).then(|| "still under way from an earlier run".to_owned()),
        (!deferred.is_empty()).then(|| format!("{}: {NEXT_REPLACE}", deferred.join(", "))),
    ];
    let note = notes.into_iter().flatten().collect::<Vec<_>>().join("; ");
    (!details.is_empty() || !note.is_empty()).then(|| change(object, Action::Update, details, &note))
}

fn unsupported_edit(object: &Object, detail: &Detail) -> Problem {
    let shown = |value: &str| if value.is_empty() { "nothing".to_owned() } else { value.to_owned() };
    let (kind, name, key) = (object.kind(), &object.name, &detail.key);
    let message = format!(
        "changing `{key}` of the existing {kind} {name} (from {} to {}) is not supported yet",
        shown(&detail.old),
        shown(&detail.new)
    );
    let help = if key == "name on the host" {
        "put `prefix` back as it was"
    } else {
        "put it back as it was; Steading never rebuilds anything because of an edit"
    };
    problem(object, key, message).help(help)
}

fn deletion(draft: &mut Draft<'_>, prior: &Object, target: &Target) -> Change {
    let holds_data = storage_of(prior).is_some() && draft.is_pinned(prior);
    let mut notes = Vec::new();
    if let Some(machine) = prior.machine() {
        if machine.protect && holds_data {
            let message = format!("machine {} is protected, and would be deleted", prior.name);
            draft.refuse(
                Problem::new("", "", "", message)
                    .help("to let it go, first apply a spec that has it with `protect: false`"),
            );
        }
        let kept =
            machine.extra_disks.iter().filter(|disk| target.objects.get(&disk.id).is_some_and(|disk| !disk.tombstone));
        notes.extend(kept.map(|disk| format!("its disk `{}` is kept", disk.name)));
        let seen = draft.world.inventory(&prior.host).filter(|_| draft.world.presence(prior) == Presence::Absent);
        if seen.is_some_and(|seen| seen.machines.iter().any(|found| found.platform_name == prior.platform_name)) {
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
