//! When a cluster gets a new generation, which is what has the leader look after it.

use super::{Ledger, UNDER_WAY, change, creation, is_new, turns};
use crate::describe;
use crate::draft::Draft;
use crate::kubernetes::{Wish, is_control_plane};
use crate::sightings::Presence;
use std::collections::BTreeSet;
use steading_model::natural_order;
use steading_model::spec::Problem;
use steading_model::state::{Action, Change, Impact, SealedCluster};
use steading_model::target::{Handover, Member, Object, Role};

pub(super) fn settle(draft: &mut Draft<'_>, ledger: &mut Ledger, staying: Vec<Object>, whole: bool) {
    let live: BTreeSet<_> = staying.iter().filter(|it| !it.tombstone).map(|it| it.id.clone()).collect();
    turns::flag(draft, ledger, &live);
    for object in staying {
        if object.tombstone {
            ledger.keep_as_it_is(draft, &object);
        } else {
            want(draft, ledger, object);
        }
    }
    for prior in draft.stored_objects().filter(|object| object.cluster().is_some()) {
        if whole && !ledger.target.objects.contains_key(&prior.id) {
            delete(draft, ledger, prior);
        }
        if let Some(sealed) = draft.stored.and_then(|stack| stack.target().clusters.get(&prior.id)) {
            ledger.target.clusters.entry(prior.id.clone()).or_insert_with(|| sealed.clone());
        }
    }
}

fn members<'l>(ledger: &'l Ledger, cluster: &'l str) -> impl Iterator<Item = &'l Object> {
    let belongs = move |object: &&Object| object.membership().is_some_and(|it| it.cluster == cluster);
    ledger.target.objects.values().filter(belongs).filter(|object| object.remnant_of.is_empty())
}

fn roll(ledger: &Ledger, cluster: &str) -> Vec<Member> {
    let live = members(ledger, cluster).filter(|object| !object.tombstone).filter_map(|object| {
        let seat = object.membership()?;
        Some(Member {
            id: object.id.clone(),
            name: object.name.clone(),
            hostname: seat.hostname.clone(),
            role: seat.role,
        })
    });
    let mut roll: Vec<_> = live.collect();
    roll.sort_by_cached_key(|member| (member.role() != Role::ControlPlane, natural_order(&member.name)));
    roll
}

fn runs(member: &Object) -> bool {
    !member.tombstone && member.machine().is_some_and(|machine| machine.is_to_run())
}

/// Whether this plan gives a member work that the leader must allow, or see to its end.
fn concerns_cluster(draft: &Draft<'_>, member: &Object) -> bool {
    let Some(prior) = draft.stored_object(&member.id) else { return true };
    let was_down =
        !runs(prior) || matches!(draft.presence(prior), Presence::Absent | Presence::Present { active: false });
    is_new(draft, member) && (turns::is_flagged(member) || (runs(member) && was_down))
}

fn want(draft: &mut Draft<'_>, ledger: &mut Ledger, mut object: Object) {
    let id = object.id.clone();
    let wish = draft.clusters.remove(&id);
    let sealed = draft.stored.and_then(|stack| stack.target().clusters.get(&id));
    let has_new_data = wish.as_ref().is_some_and(|wish| sealed.is_none_or(|it| it.fingerprint != wish.fingerprint));
    if let Some(wish) = wish.as_ref().filter(|_| has_new_data) {
        ledger
            .target
            .clusters
            .insert(id.clone(), SealedCluster { fingerprint: wish.fingerprint.clone(), sealed: Vec::new() });
        draft.changed_clusters.insert(id.clone(), wish.data.clone());
    }
    let prior = draft.stored_object(&id);
    if let Some(cluster) = object.cluster_mut() {
        cluster.members = roll(ledger, &id);
        cluster.turns_only = prior.and_then(Object::cluster).is_some_and(|old| old.turns_only);
    }
    let Some(prior) = prior else {
        object.generation = 1;
        let change = arrival(draft, &object, wish);
        return ledger.enter(object, Some(change));
    };

    refuse_stranding(draft, ledger, prior);
    let (facts, is_pending) = (draft.facts(prior), draft.is_pending(prior));
    let was_for_turns = prior.cluster().is_some_and(|old| old.turns_only);
    // A command's generation does nothing about what an apply left undone.
    let is_behind = facts.cluster.as_ref().is_some_and(|facts| facts.behind);
    let is_retry = wish.is_some() && if is_pending { was_for_turns && is_behind } else { facts.failed };
    let has_new_config = members(ledger, &id).any(|member| draft.changed_first_boot.contains_key(&member.id));
    let has_work = (has_new_data || has_new_config || is_retry || prior.tombstone || object.body != prior.body)
        || members(ledger, &id).any(|member| concerns_cluster(draft, member));
    object.generation = prior.generation + u64::from(has_work);
    if let Some(cluster) = object.cluster_mut().filter(|_| has_work) {
        cluster.turns_only = wish.is_none() && (was_for_turns || !is_pending);
    }
    let change = (has_work || is_pending).then(|| match object.handover() {
        Handover::Adopt => arrival(draft, &object, None),
        _ => update(draft, prior, &object, wish, is_retry),
    });
    ledger.enter(object, change);
}

fn arrival(draft: &Draft<'_>, object: &Object, wish: Option<Wish>) -> Change {
    let mut change = creation(draft, object, "");
    change.details.extend(wish.into_iter().flat_map(|wish| wish.details));
    if object.handover() == Handover::Adopt {
        change.set_action(Action::Adopt);
        change.note = "its nodes are read, and must be as the spec says; none is changed".into();
    }
    change
}

/// Only a running etcd can be told that a member goes. One that is not told may never have a quorum again.
fn refuse_stranding(draft: &mut Draft<'_>, ledger: &Ledger, cluster: &Object) {
    let control_planes = members(ledger, &cluster.id).filter(|it| is_control_plane(it) && draft.facts(it).created);
    let (leaving, mut staying): (Vec<_>, Vec<_>) = control_planes.partition(|member| member.tombstone);
    staying.retain(|member| draft.presence(member) != Presence::Absent);
    let is_stopped = !staying.is_empty() && !staying.iter().any(|member| runs(member));
    let is_bootstrapped = draft.facts(cluster).cluster.is_some_and(|facts| facts.bootstrapped);
    let gone = leaving.into_iter().find(|member| turns::is_flagged(member) && is_new(draft, member));
    if let Some(gone) = gone.filter(|_| is_stopped && is_bootstrapped) {
        let (member, name) = (&gone.name, &cluster.name);
        let message =
            format!("{member} cannot be taken out of cluster {name} while its other control planes are stopped");
        draft.refuse(Problem::new("", "", "", message).help("start them first, so that etcd can be told"));
    }
}

fn update(draft: &Draft<'_>, prior: &Object, object: &Object, wish: Option<Wish>, is_retry: bool) -> Change {
    let facts = draft.facts(prior).cluster.unwrap_or_default();
    let wish = wish.unwrap_or_default();
    let catches_up = facts.behind && facts.bootstrapped && object.cluster().is_some_and(|new| !new.turns_only);
    let reboots = catches_up || wish.reboots;
    let mut details: Vec<_> = describe::differences(prior, object).into_iter().map(|(detail, _)| detail).collect();
    details.extend(wish.details);
    let notes = [
        (prior.tombstone, "its deletion is called off"),
        (is_retry && !prior.tombstone, "the last attempt was not finished, and is tried again"),
        (draft.is_under_way(prior), UNDER_WAY),
        (catches_up, "members that lack the last change get it, and may reboot"),
    ];
    let mut notes: Vec<_> =
        notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).chain(wish.notes).collect();
    if notes.is_empty() && details.is_empty() {
        notes.push("it sees its members through their changes");
    }
    let mut change = change(object, Action::Update, details, &notes.join("; "));
    change.set_impact(if reboots { Impact::Restart } else { Impact::Live });
    change
}

/// Its keys go last, so that a deletion that fails half way can be called off.
fn delete(draft: &Draft<'_>, ledger: &mut Ledger, prior: &Object) {
    let mut object = prior.clone();
    if !(prior.tombstone && draft.is_pending(prior)) {
        let leaving = members(ledger, &prior.id).filter(|member| member.tombstone && draft.is_pending(member));
        object.after = leaving.map(|member| member.id.clone()).collect();
        (object.tombstone, object.generation) = (true, prior.generation + 1);
    }
    let mut change = change(prior, Action::Delete, Vec::new(), "its keys are forgotten, and no member is drained");
    change.set_impact(Impact::Destroy);
    ledger.enter(object, Some(change));
}
