//! Whose turn it is. Work that comes `after` other work is held until that is done, and fails if that does.

use super::{clusters, moves};
use steading_model::NOT_ATTEMPTED;
pub use steading_model::is_unsettled;
use steading_model::state::{Run, Stack};
use steading_model::target::{Object, Outcome};

fn has_failed(stack: &Stack, object: &Object) -> bool {
    !is_unsettled(stack, object) && stack.facts.get(&object.id).is_some_and(|facts| facts.failed)
}

/// One that has left the target was deleted, which is all that was asked of it.
fn predecessors<'a>(stack: &'a Stack, object: &'a Object) -> impl Iterator<Item = &'a Object> {
    let target = stack.target();
    // An old copy on the host that a machine returns to must go before the machine comes, or it would take the new
    // copy with it.
    let named = object.after.iter().filter(move |_| !moves::is_in_the_way(target, object));
    named.filter_map(|id| target.objects.get(id)).chain(moves::obstacles(target, object))
}

/// The objects whose work must be done before this one's begins.
pub fn awaited<'a>(stack: &'a Stack, object: &'a Object) -> impl Iterator<Item = &'a Object> {
    predecessors(stack, object).filter(|other| is_unsettled(stack, other) || has_failed(stack, other))
}

/// It waits neither for other work nor for its cluster's turn.
pub fn is_due(stack: &Stack, object: &Object) -> bool {
    awaited(stack, object).next().is_none() && clusters::queue_of(stack, object).is_none()
}

/// It has work to be done, but not yet, or not by its host.
pub fn is_held(stack: &Stack, object: &Object) -> bool {
    is_held_if(stack, object, || clusters::queue_of(stack, object).is_some())
}

/// [`is_held`], for asking about every object of the stack.
pub fn held_among(stack: &Stack) -> impl Fn(&Object) -> bool {
    let queues = clusters::queues(stack);
    move |object| is_held_if(stack, object, || queues.contains_key(object.id.as_str()))
}

fn is_held_if(stack: &Stack, object: &Object, is_queued: impl FnOnce() -> bool) -> bool {
    let is_moving = || moves::machine_of(stack.target(), object).is_some();
    is_unsettled(stack, object) && (is_moving() || awaited(stack, object).next().is_some() || is_queued())
}

/// Fails all that waits, directly or not, for something that has failed.
pub(super) fn pass_on_failures(stack: &mut Stack, mut run: Option<&mut Run>) {
    clusters::fail_queues(stack, run.as_deref_mut());
    let waits = |object: &Object| predecessors(stack, object).next().is_some() && is_unsettled(stack, object);
    if !stack.target().objects.values().any(waits) {
        return;
    }
    // A conclusive failure shows only in the run.
    let steps = run.iter().flat_map(|run| &run.steps).filter(|(_, step)| step.outcome() == Outcome::Failed);
    let in_run: Vec<_> = steps.map(|(id, _)| id.clone()).collect();
    let is_culprit =
        |object: &&Object| has_failed(stack, object) || (in_run.contains(&object.id) && !is_unsettled(stack, object));
    let culprits: Vec<_> = stack.target().objects.values().filter(is_culprit).cloned().collect();
    for culprit in culprits {
        fail_successors(stack, run.as_deref_mut(), &culprit, "failed");
    }
}

/// `fate` ends the sentence that gives the reason. The culprit must still be in the target.
pub(super) fn fail_successors(stack: &mut Stack, mut run: Option<&mut Run>, culprit: &Object, fate: &str) {
    let reason = format!("{NOT_ATTEMPTED}, because {} {} {fate}", culprit.noun(), culprit.name);
    let mut failed = vec![culprit.id.clone()];
    while let Some(id) = failed.pop() {
        let waits =
            |object: &&Object| predecessors(stack, object).any(|other| other.id == id) && is_unsettled(stack, object);
        for object in stack.target().objects.values().filter(waits).cloned().collect::<Vec<_>>() {
            if give_up(stack, run.as_deref_mut(), &object, &reason) {
                failed.push(object.id);
            }
        }
    }
}

/// Returns whether that settles it. What takes part in a move is settled only when the leader has ended the move.
pub(super) fn give_up(stack: &mut Stack, run: Option<&mut Run>, object: &Object, reason: &str) -> bool {
    let step = run.and_then(|run| run.steps.get_mut(&object.id));
    if let Some(step) = step.filter(|step| step.outcome() == Outcome::Pending) {
        (step.outcome, step.message) = (Outcome::Failed.into(), reason.into());
    }
    if moves::call_off(stack, object, reason) {
        return false;
    }
    let facts = stack.facts.entry(object.id.clone()).or_default();
    (facts.settled, facts.failed) = (object.generation, true);
    true
}
