//! What is kept only to be looked at: what a run changes, when its work was done, and when backups were taken.

use super::{Rejected, clusters};
use std::collections::BTreeMap;
use steading_model::Parts;
use steading_model::natural_order;
use steading_model::state::command::NoteBackup;
use steading_model::state::{Change, Run, RunState, State, Step, Tally, Target};
use steading_model::target::{Activity, Object, Outcome, Progress, Span};

const NAMES_PER_TALLY: usize = 3;
/// No pass makes more. It bounds what a faulty agent can have stored.
pub(super) const SPANS_PER_STEP: usize = 12;

pub(super) fn tallies(changes: &[Change]) -> Vec<Tally> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for change in changes {
        groups.entry((change.kind != "machine", change.action, &change.kind)).or_default().push(&change.name);
    }
    let tally = |((_, action, kind), mut names): ((_, _, &String), Vec<&String>)| {
        names.sort_by_cached_key(|name| natural_order(name));
        let count = names.len() as u32;
        Tally { action, kind: kind.clone(), count, names: names.into_iter().take(NAMES_PER_TALLY).cloned().collect() }
    };
    groups.into_iter().map(tally).collect()
}

/// Keeps the times in a report of the object's present generation.
pub(super) fn note_report(run: &mut Run, target: &Target, object: &Object, report: &Progress, time_ms: i64) {
    let began_ms = report.spans.first().map_or(time_ms, |span| span.began_ms);
    let waited_for = last_awaited(run, target, object, began_ms);
    let ready_ms = ready_ms(run, &waited_for);
    let Some(step) = open_step(run, object) else { return };
    // A host tells of all that it has done in this pass, but the move that came before was not its work.
    step.spans.retain(|span| span.activity() == Activity::Moving);
    if step.spans.is_empty() {
        step.waited_for = waited_for;
    }
    step.spans.extend(report.spans.iter().take(SPANS_PER_STEP - step.spans.len()));
    if report.outcome() == Outcome::Pending {
        return;
    }
    if object.is_hostless() {
        step.spans = vec![Span { activity: Activity::Working.into(), began_ms: ready_ms, ended_ms: time_ms }];
    }
    for span in step.spans.iter_mut().filter(|span| span.ended_ms == 0 || span.ended_ms > time_ms) {
        span.ended_ms = time_ms;
    }
    step.ended_ms = step.spans.last().map_or(time_ms, |span| span.ended_ms);
}

/// A move that has ended, either way, is taken to have begun as soon as it could.
pub(super) fn note_move(run: &mut Run, target: &Target, machine: &Object, time_ms: i64) {
    let waited_for = last_awaited(run, target, machine, time_ms);
    let span = Span { activity: Activity::Moving.into(), began_ms: ready_ms(run, &waited_for), ended_ms: time_ms };
    if let Some(step) = open_step(run, machine) {
        (step.spans, step.waited_for) = (vec![span], waited_for);
    }
}

fn open_step<'a>(run: &'a mut Run, object: &Object) -> Option<&'a mut Step> {
    let is_going = run.state() == RunState::Running;
    run.steps.get_mut(&object.id).filter(|_| is_going)
}

fn ready_ms(run: &Run, waited_for: &str) -> i64 {
    run.steps.get(waited_for).map_or(run.started_ms, |step| step.ended_ms)
}

/// Of the steps that the object's own may have been held for, the last that had ended by `time_ms`.
fn last_awaited(run: &Run, target: &Target, object: &Object, time_ms: i64) -> String {
    // A cluster or a load balancer waits for its machines, and those that take turns wait for each other.
    let group = object.arbiter().and_then(|id| target.objects.get(id)).unwrap_or(object);
    let members = group.cluster().into_iter().flat_map(|cluster| &cluster.members).map(|member| &member.id);
    let balanced = group.load_balancer().into_iter().flat_map(|balancer| balancer.machines());
    let ended = object.after.iter().chain(members).chain(balanced).filter_map(|id| {
        let step = run.steps.get(id).filter(|step| (1..=time_ms).contains(&step.ended_ms))?;
        Some((step.ended_ms, id))
    });
    ended.max().map(|(_, id)| id.clone()).unwrap_or_default()
}

pub(super) fn note_backup(state: &mut State, NoteBackup { stack, id }: &NoteBackup, time: i64) -> Result<(), Rejected> {
    if id.is_empty() {
        state.backed_up = time;
        return Ok(());
    }
    let stack = state.stacks.edit(stack).filter(|stack| stack.target().objects.contains_key(id));
    clusters::facts_mut(stack.ok_or(Rejected::NotFound("such cluster".into()))?, id).backed_up = time;
    Ok(())
}
