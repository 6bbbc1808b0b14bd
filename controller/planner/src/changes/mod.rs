//! Compares the wanted objects with the stored ones and with the hosts, giving the new target and its changes.
//!
//! `revision` decides about an object that stays, with `machine` for restarts and drift, `moves` for a new host and
//! `refusals` for what cannot be done; `adoption` about one that is taken over. `removal` decides about the rest, and `order` says what waits for what.
//! `clusters` and `turns` decide about Kubernetes clusters, once their members are settled, and then
//! `balancers` about load balancers.

mod adoption;
mod balancers;
mod clusters;
mod crossing;
mod machine;
mod moves;
mod order;
mod ports;
mod refusals;
mod removal;
mod revision;
mod turns;

pub(crate) use moves::CANNOT_BE_COPIED;

use crate::describe::{self, detail};
use crate::draft::Draft;
use revision::revise;
use steading_model::state::{Action, Change, Detail, Impact, Proposal, SealedFirstBoot, Target};
use steading_model::target::{Handover, Object};

/// The proposal while it is being made.
#[derive(Default)]
struct Ledger {
    target: Target,
    changes: Vec<Change>,
    assumed_uncreated: Vec<String>,
}

impl Ledger {
    fn enter(&mut self, object: Object, change: Option<Change>) {
        self.changes.extend(change);
        self.target.objects.insert(object.id.clone(), object);
    }

    /// The new run takes over whatever the last one has yet to do about it.
    fn keep_as_it_is(&mut self, draft: &mut Draft<'_>, object: &Object) {
        draft.held.insert(object.id.clone());
        let mut change = draft.is_pending(object).then(|| change(object, work_on(object), Vec::new(), UNDER_WAY));
        let is_copied = self.target.moves.get(&object.id).is_some_and(|it| it.uri.is_empty());
        if let Some(change) = change.as_mut().filter(|_| machine::is_being_interrupted(draft, object, is_copied)) {
            change.set_impact(Impact::Restart);
        }
        self.enter(object.clone(), change);
    }

    /// Whether this plan gives the host work on the object, or leaves it some.
    fn has_work(&self, draft: &Draft<'_>, id: &str) -> bool {
        self.target.objects.get(id).is_some_and(|object| draft.is_pending(object))
    }
}

pub(crate) const UNDER_WAY: &str = "still under way from an earlier run";

/// What this generation of a stored object is for.
pub(crate) fn work_on(object: &Object) -> Action {
    match object.handover() {
        _ if object.tombstone => Action::Delete,
        Handover::None => Action::Update,
        Handover::Adopt => Action::Adopt,
        Handover::Release => Action::Release,
    }
}

/// With `whole` false, some of the spec is missing from the draft, so nothing is taken to have been removed.
pub(crate) fn propose(draft: &mut Draft<'_>, include_kept: bool, whole: bool) -> Proposal {
    let none = Target::default();
    let stored = draft.stored.map_or(&none, |stack| stack.target());
    if !stored.moves.is_empty() {
        moves::join(draft, stored, whole && !include_kept);
    }
    let target = Target {
        id: draft.stack_id.clone(),
        name: draft.spec.name.clone(),
        vars: draft.spec.vars.clone(),
        ssh_public_key: stored.ssh_public_key.clone(),
        sealed_ssh_key: stored.sealed_ssh_key.clone(),
        repair_drift: draft.spec.repair_drift,
        moves: stored.moves.clone(),
        ..Default::default()
    };
    let mut ledger = Ledger { target, ..Default::default() };
    note_changed_vars(draft, stored);
    let clusters = set_aside(draft, |object| object.cluster().is_some());
    let balancers = set_aside(draft, |object| object.load_balancer().is_some());
    for id in std::mem::take(&mut draft.untouched) {
        ledger.keep_as_it_is(draft, &stored.objects[id]);
    }
    // A machine has work if one of its disks has.
    let mut wanted: Vec<_> = std::mem::take(&mut draft.wanted).into_values().collect();
    wanted.sort_by_key(|object| object.machine().is_some());
    for object in wanted {
        want(draft, &mut ledger, object);
    }
    if whole {
        removal::settle(draft, &mut ledger, include_kept);
    }
    moves::leave_remnants(draft, &mut ledger);
    clusters::settle(draft, &mut ledger, clusters, whole);
    balancers::settle(draft, &mut ledger, balancers, whole);
    order::arrange(draft, &mut ledger);

    let Ledger { mut target, mut changes, assumed_uncreated } = ledger;
    let fingerprints = std::mem::take(&mut draft.fingerprints).into_iter();
    for (id, fingerprint) in fingerprints.filter(|(id, _)| target.objects.get(id).is_some_and(|it| !it.tombstone)) {
        let sealed = stored.first_boot.get(&id).map(|stored| stored.sealed.clone()).unwrap_or_default();
        target.first_boot.insert(id, SealedFirstBoot { fingerprint, sealed });
    }
    changes.sort_by_cached_key(sort_key);
    let parent = draft.stored.map_or(0, |stack| stack.run);
    Proposal { target: Some(target), parent, changes, assumed_uncreated, ..Default::default() }
}

/// Takes those of a kind that stay out of the draft, since what becomes of one follows from its machines.
fn set_aside(draft: &mut Draft<'_>, is_of_kind: fn(&Object) -> bool) -> Vec<Object> {
    let mut staying: Vec<_> = draft.wanted.extract_if(.., |_, it| is_of_kind(it)).map(|(_, it)| it).collect();
    for prior in draft.stored_objects().filter(|object| is_of_kind(object)) {
        staying.extend(draft.untouched.remove(prior.id.as_str()).then(|| prior.clone()));
    }
    staying
}

fn want(draft: &mut Draft<'_>, ledger: &mut Ledger, mut object: Object) {
    let change = match draft.stored_object(&object.id) {
        Some(prior) if draft.adopting.contains(&prior.id) => Some(adoption::adopt(draft, prior, &mut object)),
        Some(prior) => {
            // An edit may have been allowed only because there was nothing there yet.
            if !draft.is_pinned(prior) {
                ledger.assumed_uncreated.push(object.id.clone());
            }
            let mut disks = object.machine().into_iter().flat_map(|machine| &machine.extra_disks);
            let has_disk_work =
                disks.any(|disk| ledger.target.objects.get(&disk.id).is_some_and(|it| is_new(draft, it)));
            revise(draft, prior, &mut object, has_disk_work)
        }
        None => {
            object.generation = 1;
            Some(creation(draft, &object, ""))
        }
    };
    ledger.enter(object, change);
}

/// Whether this plan gives the object its generation.
fn is_new(draft: &Draft<'_>, object: &Object) -> bool {
    draft.stored_object(&object.id).is_none_or(|stored| stored.generation < object.generation)
}

/// An edit to what the spec says of the stack as a whole, which no object shows.
pub(crate) fn of_stack(draft: &Draft<'_>) -> Option<Change> {
    let (old, new) = (draft.stored?.target().repair_drift, draft.spec.repair_drift);
    let word = |repair| if repair { "repair" } else { "report" };
    (old != new).then(|| Change {
        action: Action::Update.into(),
        kind: "stack".into(),
        name: draft.spec.name.clone(),
        details: vec![detail("drift", word(old), word(new))],
        ..Default::default()
    })
}

/// Deletions first, then things before their users, and `web-2` before `web-10`.
pub(crate) fn sort_key(change: &Change) -> impl Ord + use<> {
    let deleting = matches!(change.action(), Action::Delete | Action::Release);
    let rank = ["pool", "network", "security_group", "server_group", "disk", "machine", "load_balancer", "cluster"]
        .iter()
        .position(|kind| *kind == change.kind)
        .unwrap_or(0) as i8;
    // A cluster is forgotten after its members.
    let rank = if deleting && change.kind != "cluster" { -rank } else { rank };
    (!deleting, rank, steading_model::natural_order(&change.name), change.host.clone())
}

fn note_changed_vars(draft: &mut Draft<'_>, stored: &Target) {
    for (name, value) in &draft.spec.vars {
        if let Some(last) = stored.vars.get(name).filter(|last| *last != value && !stored.destroyed) {
            draft.notice(format!("var `{name}` is `{value}`, but was `{last}` at the last apply"));
        }
    }
}

pub(crate) fn change(object: &Object, action: Action, details: Vec<Detail>, note: &str) -> Change {
    let (kind, name, host, id) = (object.kind().into(), object.name.clone(), object.host.clone(), object.id.clone());
    Change { action: action.into(), kind, name, host, id, details, note: note.into(), ..Default::default() }
}

fn creation(draft: &Draft<'_>, object: &Object, note: &str) -> Change {
    let shown = describe::settings(object).into_iter().filter(|setting| !setting.quiet);
    let route = draft.routes.get(&object.id).map(|route| detail("route", "", route));
    let details = shown.map(|setting| detail(setting.key, "", setting.value)).chain(route);
    change(object, Action::Create, details.collect(), note)
}
