//! The end of OKD's bootstrap machine, which the plan that made it has announced.
//!
//! One command both records that its work is done and makes the target what a plan without it would make. So no leader
//! can do the one without the other, and the next plan finds nothing to change.

use super::order::is_unsettled;
use steading_model::state::{Action, Change, Detail, Run, Stack, Step, Target};
use steading_model::target::{Object, Outcome, cluster::Distribution, object::Body};

fn bootstrap_id(cluster: &Object) -> Option<&String> {
    cluster.cluster()?.okd().map(|okd| &okd.bootstrap).filter(|id| !id.is_empty())
}

/// Whether the target was planned before a bootstrap machine's end, and so would bring it back.
pub(super) fn is_overtaken(target: &Target, stack: &Stack) -> bool {
    target.objects.values().any(|it| bootstrap_id(it).is_some() && stack.cluster_facts(&it.id).bootstrapped)
}

/// A saved plan may be applied long after it was checked.
pub(super) fn expired<'a>(target: &Target, changes: &'a [Change], time: i64) -> Option<&'a Change> {
    let clusters = target.objects.values().filter_map(|object| object.cluster()?.okd());
    let mut late = clusters.filter(|okd| (1..time).contains(&okd.expires));
    late.find_map(|okd| changes.iter().find(|change| change.id == okd.bootstrap && change.action() == Action::Create))
}

/// Why the cluster's bootstrap machine, if it has one, cannot go now.
pub(super) fn hindrance(stack: &Stack, cluster: &Object, is_current: bool) -> Option<&'static str> {
    let is_moving = stack.target().moves.contains_key(bootstrap_id(cluster)?);
    (!is_current).then_some("only a run ends its bootstrap").or(is_moving.then_some("its bootstrap machine is moving"))
}

pub(super) fn retire_bootstrap(stack: &mut Stack, run: Option<&mut Run>, cluster: &str) {
    let objects = &mut stack.target.get_or_insert_default().objects;
    let body = objects.get_mut(cluster).and_then(Object::cluster_mut);
    let Some(Distribution::Okd(okd)) = body.and_then(|body| body.distribution.as_mut()) else { return };
    let id = std::mem::take(okd).bootstrap;
    let Some(machine) = objects.get(&id).filter(|machine| !machine.tombstone).cloned() else { return };
    super::clusters::facts_mut(stack, cluster).retired_bootstrap.clone_from(&machine.name);

    let mut edits = without_backend(stack, &machine);
    if machine.machine().is_some_and(|machine| !machine.protect) {
        let balancers = edits.iter().map(|(balancer, _)| balancer.id.clone()).collect();
        edits.push(deletion(&machine, balancers, "bootstrap is complete"));
        let disks = scratch_disks(stack, &machine);
        edits.extend(disks.map(|disk| deletion(disk, vec![id.clone()], "it goes with its machine")));
        edits.extend(without_reservations(stack, &machine));
        stack.target.get_or_insert_default().first_boot.remove(&id);
    }
    renew(stack, run, edits);
}

/// Gives each object a new generation, and the run a step for it.
fn renew(stack: &mut Stack, mut run: Option<&mut Run>, edits: Vec<(Object, Change)>) {
    for (mut object, change) in edits {
        object.generation += 1;
        if let Some(run) = &mut run {
            // A step that is still open keeps the words that the plan gave it.
            let open = run.steps.remove(&object.id).filter(|it| !object.tombstone && it.outcome() == Outcome::Pending);
            let change = open.and_then(|step| step.change).or(Some(change));
            run.steps.insert(object.id.clone(), Step { change, generation: object.generation, ..Default::default() });
        }
        stack.target.get_or_insert_default().objects.insert(object.id.clone(), object);
    }
}

fn change(object: &Object, action: Action) -> Change {
    let (kind, name, host, id) = (object.kind().into(), object.name.clone(), object.host.clone(), object.id.clone());
    Change { action: action.into(), kind, name, host, id, ..Default::default() }
}

fn deletion(object: &Object, after: Vec<String>, note: &str) -> (Object, Change) {
    let mut tombstone = Object { tombstone: true, after, ..object.clone() };
    if let Some(machine) = tombstone.machine_mut() {
        machine.balancer_turn.clear();
    }
    (tombstone, Change { note: note.into(), ..change(object, Action::Delete) })
}

/// The live objects from which `remove` has taken something of the machine's.
fn stripped(
    stack: &Stack,
    (key, machine): (&str, &Object),
    remove: impl Fn(&mut Body, &Object) -> bool,
) -> Vec<(Object, Change)> {
    let strip = |stored: &Object| {
        let mut object = stored.clone();
        remove(object.body.as_mut()?, stored).then_some(())?;
        if !is_unsettled(stack, stored) {
            object.after.clear();
        }
        let details = vec![Detail { key: key.into(), old: machine.name.clone(), new: String::new() }];
        Some((object, Change { details, ..change(stored, Action::Update) }))
    };
    stack.target().objects.values().filter(|object| !object.tombstone).filter_map(strip).collect()
}

fn without_backend(stack: &Stack, machine: &Object) -> Vec<(Object, Change)> {
    stripped(stack, ("member", machine), |body, _| {
        let Body::LoadBalancer(balancer) = body else { return false };
        let mut has_served = false;
        for listener in &mut balancer.listeners {
            let gone: Vec<_> = listener.backends.extract_if(.., |backend| backend.id == machine.id).collect();
            has_served |= !gone.is_empty();
            listener.leaving.extend(gone);
        }
        has_served
    })
}

fn without_reservations(stack: &Stack, machine: &Object) -> Vec<(Object, Change)> {
    let is_own = |mac: &str| machine.machine().is_some_and(|it| it.nics.iter().any(|nic| nic.mac == mac));
    stripped(stack, ("reservation", machine), |body, stored| {
        let Body::Network(network) = body else { return false };
        if !is_unsettled(stack, stored) && !stack.facts_of(stored).failed {
            network.released.clear();
        }
        let earlier = network.released.len();
        network.released.extend(network.reservations.extract_if(.., |held| is_own(&held.mac)));
        stored.host == machine.host && network.released.len() > earlier
    })
}

fn scratch_disks<'a>(stack: &'a Stack, machine: &'a Object) -> impl Iterator<Item = &'a Object> {
    let attached = machine.machine().into_iter().flat_map(|machine| &machine.extra_disks);
    let disks = attached.filter_map(|disk| stack.target().objects.get(&disk.id));
    disks.filter(|disk| disk.disk().is_some_and(|disk| !disk.keep))
}
