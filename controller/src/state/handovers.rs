//! What adopting and releasing mean for the record.

use super::runs::drop_object;
use steading_model::state::{Run, Stack, Target};
use steading_model::target::{Handover, Machine, Object, Outcome, object::Body};

/// A cluster or HAProxy has no mark, and the leader must do nothing more to it. Octavia's has a step of its own.
pub(super) fn release_hostless(stack: &mut Stack, run: &mut Run) {
    let has_mark = |object: &Object| object.load_balancer().is_some_and(|it| it.octavia().is_some());
    let is_released = |it: &&Object| it.is_hostless() && it.handover() == Handover::Release && !has_mark(it);
    for object in stack.target().objects.values().filter(is_released).cloned().collect::<Vec<_>>() {
        run.steps.entry(object.id.clone()).and_modify(|step| step.set_outcome(Outcome::Reached));
        drop_object(stack, &object);
    }
}

/// What has its mark is an ordinary object, so that no later generation is taken for an adoption.
pub(super) fn end_adoptions(stack: &mut Stack) {
    let objects = stack.target.iter_mut().flat_map(|target| target.objects.values_mut());
    for object in objects.filter(|object| object.handover() == Handover::Adopt) {
        if stack.facts.get(&object.id).is_some_and(|facts| facts.settled >= object.generation && !facts.failed) {
            object.set_handover(Handover::None);
        }
    }
}

/// The machine's reservations then count as made by hand: they stay, and their addresses are not handed out.
pub(super) fn disown_reservations(target: &mut Target, machine: &Machine) {
    for object in target.objects.values_mut() {
        if let Some(Body::Network(network)) = &mut object.body {
            network.reservations.retain(|held| machine.nics.iter().all(|nic| nic.mac != held.mac));
        }
    }
}
