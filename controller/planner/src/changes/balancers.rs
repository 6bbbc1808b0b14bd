//! When a load balancer gets a new generation, and which machines wait for its turn.

use super::{Ledger, UNDER_WAY, adoption, change, creation, is_new, turns};
use crate::balancers::problem;
use crate::describe::{self, Edit, detail};
use crate::draft::Draft;
use crate::sightings::Presence;
use std::collections::{BTreeMap, BTreeSet};
use steading_model::state::{Action, Change, Detail};
use steading_model::target::{Handover, Listener, LoadBalancer, Object, load_balancer::Provider};

/// Members of clusters have been flagged already.
pub(super) fn settle(draft: &mut Draft<'_>, ledger: &mut Ledger, staying: Vec<Object>, whole: bool) {
    let live = staying.iter().filter(|object| !object.tombstone).filter_map(|object| draft.stored_object(&object.id));
    let serving: Vec<_> = live.filter(|prior| draft.facts(prior).created).collect();
    flag(draft, ledger, &serving);
    for object in staying {
        if object.tombstone {
            ledger.keep_as_it_is(draft, &object);
        } else {
            want(draft, ledger, object);
        }
    }
    for prior in draft.stored_objects().filter(|object| whole && object.load_balancer().is_some()) {
        if ledger.target.objects.contains_key(&prior.id) {
            continue;
        }
        if let Some((object, change)) = adoption::hand_back(draft, prior) {
            ledger.enter(object, Some(change));
        } else {
            let mut object = prior.clone();
            if !(prior.tombstone && draft.is_pending(prior)) {
                (object.tombstone, object.generation, object.after) = (true, prior.generation + 1, Vec::new());
            }
            ledger.enter(object, Some(change(prior, Action::Delete, Vec::new(), "")));
        }
    }
}

/// A machine of several balancers waits for the first of them.
fn flag(draft: &Draft<'_>, ledger: &mut Ledger, serving: &[&Object]) {
    let is_live = |object: &&Object| object.cluster().is_some() && !object.tombstone;
    let clusters: BTreeSet<_> = ledger.target.objects.values().filter(is_live).map(|it| it.id.clone()).collect();
    let mut changes: BTreeMap<_, _> = ledger.changes.iter_mut().map(|change| (change.id.clone(), change)).collect();
    for object in ledger.target.objects.values_mut().filter(|it| it.machine().is_some() && it.remnant_of.is_empty()) {
        let has_cluster = object.membership().is_some_and(|seat| clusters.contains(&seat.cluster));
        let has_it = |it: &&&Object| !has_cluster && it.load_balancer().is_some_and(|it| it.involves(&object.id));
        let known = serving.iter().find(has_it).zip(draft.stored_object(&object.id));
        let arbiter = known.filter(|(balancer, prior)| {
            let Some(change) = changes.get_mut(&object.id).filter(|_| is_new(draft, object)) else {
                return turns::is_flagged(prior);
            };
            let needs_turn = !draft.skips_turn
                && match (object.tombstone, prior.tombstone) {
                    (true, true) => turns::is_flagged(prior),
                    (true, false) => draft.is_pinned(prior),
                    (false, _) => {
                        ledger.target.moves.contains_key(&object.id)
                            || turns::is_interrupted(draft, prior, object, change)
                    }
                };
            turns::add_note(change, object, balancer, needs_turn, draft.skips_turn);
            needs_turn
        });
        let arbiter = arbiter.map(|(balancer, _)| balancer.id.clone()).unwrap_or_default();
        object.machine_mut().into_iter().for_each(|machine| machine.balancer_turn.clone_from(&arbiter));
    }
}

/// The machine that stands for one that a command replaces.
fn heir<'l>(draft: &Draft<'_>, ledger: &'l Ledger, id: &str) -> Option<&'l Object> {
    let old = ledger.target.objects.get(id).filter(|old| old.tombstone && is_new(draft, old))?;
    ledger.target.objects.values().find(|new| new.machine().is_some() && new.name == old.name && !new.tombstone)
}

/// Without what is leaving, and what has left the record since.
fn present(draft: &Draft<'_>, mut object: Object) -> Object {
    let is_known = |id: &String| draft.stored_object(id).is_some();
    if let Some(balancer) = object.load_balancer_mut() {
        for listener in &mut balancer.listeners {
            listener.leaving.clear();
            listener.backends.retain(|backend| is_known(&backend.id));
        }
        if let Some(Provider::Haproxy(haproxy)) = &mut balancer.provider {
            haproxy.leaving.clear();
            haproxy.machines.retain(is_known);
        }
    }
    object
}

fn follow_replacements(draft: &Draft<'_>, ledger: &Ledger, balancer: &mut LoadBalancer) {
    let backends = balancer.listeners.iter_mut().flat_map(|it| &mut it.backends).map(|backend| &mut backend.id);
    let runners = match &mut balancer.provider {
        Some(Provider::Haproxy(haproxy)) => haproxy.machines.as_mut_slice(),
        _ => &mut [],
    };
    for id in backends.chain(runners) {
        if let Some(heir) = heir(draft, ledger, id) {
            id.clone_from(&heir.id);
        }
    }
}

/// What it had and no longer wants stays with it until the leader has seen it off.
fn note_leavers(draft: &Draft<'_>, ledger: &Ledger, prior: &Object, new: &mut LoadBalancer) {
    let Some(old) = prior.load_balancer() else { return };
    let find = |id: &String| ledger.target.objects.get(id);
    if let Some((Provider::Haproxy(new), old)) = new.provider.as_mut().zip(old.haproxy()) {
        let earlier = old.machines.iter().chain(old.leaving.iter().filter(|_| draft.is_unfinished(prior)));
        new.leaving = earlier.filter(|id| !new.machines.contains(id) && find(id).is_some()).cloned().collect();
    }
    let is_going_down = |id: &String| {
        let waits = |it: &Object| turns::is_flagged(it) || (it.tombstone && it.after.contains(&prior.id));
        find(id).is_some_and(|it| waits(it) && draft.is_pending(it))
    };
    for listener in &mut new.listeners {
        let Some(Listener { backends, leaving, .. }) = old.listeners.iter().find(|old| old.port == listener.port)
        else {
            continue;
        };
        let gone = backends.iter().chain(leaving).filter(|old| listener.backends.iter().all(|new| new.id != old.id));
        listener.leaving = gone.filter(|gone| is_going_down(&gone.id)).cloned().collect();
    }
}

/// Whether this plan gives a machine work that the balancer must allow, or follow.
fn concerns_balancer(draft: &Draft<'_>, machine: &Object) -> bool {
    let runs = |object: &Object| !object.tombstone && object.machine().is_some_and(|machine| machine.is_to_run());
    let Some(prior) = draft.stored_object(&machine.id) else { return true };
    let was_up =
        runs(prior) && !matches!(draft.presence(prior), Presence::Absent | Presence::Present { active: false });
    is_new(draft, machine) && (turns::is_flagged(machine) || runs(machine) != was_up)
}

fn runners(ledger: &Ledger, object: &Object) -> String {
    let ids = object.load_balancer().and_then(LoadBalancer::haproxy).into_iter().flat_map(|it| &it.machines);
    let names: Vec<_> = ids.filter_map(|id| Some(ledger.target.objects.get(id)?.name.as_str())).collect();
    names.join(", ")
}

/// Whether its cloud answers, and lacks it.
fn is_gone(draft: &Draft<'_>, prior: &Object) -> bool {
    let cloud = prior.load_balancer().and_then(LoadBalancer::octavia).map(|octavia| &octavia.cloud);
    let region = cloud.and_then(|cloud| draft.world.inventory(cloud)?.region.as_ref());
    region.is_some_and(|region| region.load_balancers.iter().all(|found| found.id != prior.id))
}

fn want(draft: &mut Draft<'_>, ledger: &mut Ledger, mut object: Object) {
    let Some(prior) = draft.stored_object(&object.id) else {
        (object.generation, object.after) = (1, needs(draft, ledger, &object));
        let mut change = creation(draft, &object, "");
        let runners = Some(runners(ledger, &object)).filter(|names| !names.is_empty());
        change.details.splice(1..1, runners.map(|names| detail("runs_on", "", names)));
        return ledger.enter(object, Some(change));
    };
    // It may have lost its mark, and another would be made beside it.
    if prior.handover() == Handover::Release {
        let message = format!("load balancer {} is being handed back", prior.name);
        draft
            .refuse(problem(&prior.name, "", message).help("take it out of the spec, or run `steading release` again"));
        return ledger.keep_as_it_is(draft, prior);
    }
    let old = present(draft, prior.clone());
    // A command, and a plan that only joins a move, bring the stored form.
    let is_of_spec = object.generation == 0;
    if !is_of_spec {
        object = old.clone();
    }
    let Some(balancer) = object.load_balancer_mut() else { return };
    follow_replacements(draft, ledger, balancer);
    if let Some(old) = old.load_balancer().filter(|old| old.octavia().is_some() && balancer.address.is_empty()) {
        balancer.address.clone_from(&old.address);
    }
    let is_edited = object.body != old.body;
    let details = edits(draft, ledger, &old, &object);
    object.load_balancer_mut().into_iter().for_each(|balancer| note_leavers(draft, ledger, prior, balancer));

    let (facts, is_pending) = (draft.facts(prior), draft.is_pending(prior));
    let is_retry = is_of_spec && !is_pending && facts.failed;
    let is_lost = is_of_spec && !is_pending && facts.created && is_gone(draft, prior);
    let ids = object.load_balancer().into_iter().flat_map(LoadBalancer::machines);
    let is_concerned = ids.filter_map(|id| ledger.target.objects.get(id)).any(|it| concerns_balancer(draft, it));
    if !(is_edited || is_retry || is_lost || prior.tombstone || is_concerned) {
        return ledger.keep_as_it_is(draft, prior);
    }
    (object.generation, object.after) = (prior.generation + 1, needs(draft, ledger, &object));
    let notes = [
        (prior.tombstone, "its deletion is called off"),
        (is_retry && !prior.tombstone, "the last attempt failed, and is tried again"),
        (is_lost, "it is gone from its cloud, and is made again"),
        (draft.is_under_way(prior), UNDER_WAY),
    ];
    let change = update(&object, details, &notes);
    ledger.enter(object, Some(change));
}

fn update(object: &Object, details: Vec<Detail>, notes: &[(bool, &str)]) -> Change {
    let mut notes: Vec<_> = notes.iter().filter_map(|(applies, note)| applies.then_some(*note)).collect();
    if notes.is_empty() && details.is_empty() {
        notes.push("it follows its machines through their changes");
    }
    change(object, Action::Update, details, &notes.join("; "))
}

/// Octavia's network, if that has work.
fn needs(draft: &Draft<'_>, ledger: &Ledger, object: &Object) -> Vec<String> {
    let network = object.load_balancer().and_then(|balancer| balancer.octavia()?.network.as_ref());
    network.map(|network| network.id.clone()).filter(|id| ledger.has_work(draft, id)).into_iter().collect()
}

fn edits(draft: &mut Draft<'_>, ledger: &Ledger, old: &Object, new: &Object) -> Vec<Detail> {
    let edits = describe::differences(old, new);
    let is_bound =
        draft.facts(old).created || draft.is_under_way(old) || (draft.facts(old).failed && !is_gone(draft, old));
    if let Some((edit, _)) = edits.iter().find(|(_, edit)| *edit == Edit::Definition && is_bound) {
        let message = format!("the {} of load balancer {} cannot change once it exists", edit.key, old.name);
        let key = if ["vip", "network"].contains(&edit.key.as_str()) { edit.key.as_str() } else { "" };
        draft.refuse(problem(&new.name, key, message).help("give the new one another name"));
    }
    let (before, after) = (runners(ledger, old), runners(ledger, new));
    let moved = (before != after).then(|| detail("runs_on", before, after));
    moved.into_iter().chain(edits.into_iter().map(|(detail, _)| detail)).collect()
}
