//! Plans being accepted, and their runs coming to an end.

use super::{Answer, Rejected, clusters, handovers, history, moves, okd, order};
use std::collections::BTreeSet;
use steading_model::Parts;
use steading_model::cloud_of;
use steading_model::state::command::{Accept, Record};
use steading_model::state::{Action, Proposal, Run, RunState, Stack, State, Step, Target};
use steading_model::target::{Machine, Object, Outcome, Progress, Ready};

/// Finished runs that are remembered.
pub(super) const HISTORY: usize = 100;
/// Fewer are, once they have this many steps together.
pub(super) const HISTORY_STEPS: usize = 10_000;
/// Whoever follows a run has seen its end by then.
const AFTERMATH_SECONDS: i64 = 60;

/// Whether the proposal was planned against `stack` as it is now, in every way that matters to it.
fn is_current(proposal: &Proposal, target: &Target, stack: &Stack) -> bool {
    let created = |id: &String| stack.facts.get(id).is_some_and(|facts| facts.created);
    let arriving = proposal.changes.iter().filter(|change| matches!(change.action(), Action::Create | Action::Adopt));
    let made: BTreeSet<_> = arriving.map(|change| &change.id).collect();
    // Anything else that is not there has since been deleted or forgotten, and must not come back.
    let is_known = |object: &Object| {
        object.is_leaving() || made.contains(&object.id) || stack.target().objects.contains_key(&object.id)
    };
    stack.run == proposal.parent
        && (stack.run == 0 || stack.target().id == target.id)
        && !proposal.assumed_uncreated.iter().any(created)
        && target.objects.values().all(is_known)
        && !okd::is_overtaken(target, stack)
        // What has since been re-adopted would drop out of the record with no tombstone.
        && stack.target().objects.keys().all(|id| target.objects.contains_key(id))
}

/// Its host or its cloud is known, if it needs one.
fn has_a_place(state: &State, target: &Target, object: &Object) -> bool {
    match cloud_of(object.place()) {
        Some((stack, site)) => stack == target.name && target.clouds.contains_key(site),
        None => {
            object.cluster().is_some() || object.load_balancer().is_some() || state.hosts.contains_key(&object.host)
        }
    }
}

pub(super) fn accept(
    state: &mut State,
    Accept { proposal, author, ready_timeout_seconds }: Accept,
    time_ms: i64,
) -> Answer {
    let time = time_ms / 1000;
    let mut proposal = proposal.unwrap_or_default();
    let mut target = proposal.target.take().unwrap_or_default();
    let (name, none) = (target.name.clone(), Stack::default());
    let stack = state.stacks.get(&name).map_or(&none, |stack| stack);
    if state.paused {
        return Err(Rejected::Paused);
    }
    if !is_current(&proposal, &target, stack)
        || target.objects.values().any(|object| !has_a_place(state, &target, object))
    {
        return Err(Rejected::Stale { stack: name });
    }
    if proposal.checked_at != Some(state.revision)
        && let Some(problem) = steading_planner::conflicts(&target, state).into_iter().next()
    {
        return Err(Rejected::Conflict(problem.message));
    }
    if let Some(change) = okd::expired(&target, &proposal.changes, time) {
        let name = &change.name;
        return Err(Rejected::Unsafe(format!("the Ignition config of {name} has expired since this plan was made")));
    }
    moves::admit(stack.target(), &mut target)?;
    // A deletion that was confirmed in the meantime stays done. Only a move makes a tombstone with a new ID.
    let is_done = |object: &&Object| {
        let is_known = stack.target().objects.contains_key(&object.id);
        object.is_leaving() && !is_known && moves::machine_of(&target, object).is_none()
    };
    for id in target.objects.values().filter(is_done).map(|object| object.id.clone()).collect::<Vec<_>>() {
        target.objects.remove(&id);
    }
    if let Some(earlier) = state.runs.edit(&stack.run).filter(|run| run.state() == RunState::Running) {
        if *stack.target() == target {
            return Ok(earlier.id);
        }
        earlier.set_state(RunState::Superseded);
        earlier.ended = time;
    }

    state.last_run += 1;
    let mut run = Run {
        id: state.last_run,
        stack: name.clone(),
        author,
        started: time,
        started_ms: time_ms,
        command: proposal.command,
        tallies: history::tallies(&proposal.changes),
        ready_timeout_seconds,
        ..Default::default()
    };
    let stack = &mut **state.stacks.entry(name.clone()).or_default();
    let before = stack.target.take().unwrap_or_default();
    for change in proposal.changes {
        let Some(object) = target.objects.get(&change.id) else { continue };
        let facts = stack.facts.entry(object.id.clone()).or_default();
        let prior = before.objects.get(&object.id).filter(|prior| prior.generation < object.generation);
        if prior.is_some() && change.action() == Action::Create {
            (facts.complete, facts.ssh_host_key) = (false, String::new());
        }
        let (outcome, message) = match (facts.settled >= object.generation, facts.failed) {
            (false, _) => (Outcome::Pending, String::new()),
            (true, false) => (Outcome::Reached, String::new()),
            (true, true) => (Outcome::Failed, "it failed while this was being planned; apply again".into()),
        };
        run.steps.insert(
            object.id.clone(),
            Step {
                change: Some(change),
                generation: object.generation,
                outcome: outcome.into(),
                message,
                ..Default::default()
            },
        );
    }
    let urls: BTreeSet<_> =
        target.objects.values().filter(|object| !object.tombstone).filter_map(unpinned_url).collect();
    stack.image_digests.retain(|url, _| urls.contains(url.as_str()));
    (stack.target, stack.run) = (Some(target), run.id);
    handovers::release_hostless(stack, &mut run);
    clusters::take_up(stack);
    state.runs.insert(run.id, run.into());
    conclude(state, &name, time);
    Ok(state.last_run)
}

fn forget_old_runs(state: &mut State, time: i64) {
    let (mut forgotten, mut steps) = (Vec::new(), 0);
    for (newer, run) in state.runs.values().rev().filter(|run| run.state() != RunState::Running).enumerate() {
        steps += run.steps.len();
        // A stack's last run says why its objects have failed.
        let is_needed =
            || time < run.ended + AFTERMATH_SECONDS || state.stack(&run.stack).is_some_and(|it| it.run == run.id);
        forgotten.extend((newer >= HISTORY || (newer > 0 && steps > HISTORY_STEPS && !is_needed())).then_some(run.id));
    }
    state.runs.retain(|id, _| !forgotten.contains(id));
}

/// The URL of a machine's image, if the spec gives no checksum for it.
pub fn unpinned_url(object: &Object) -> Option<&str> {
    object.machine()?.image.as_ref().filter(|image| image.digest.is_empty())?.url()
}

/// The object that a host's report is about, if that is the host's own and still awaits an outcome.
pub fn subject<'a>(state: &'a State, host: &str, report: &Progress) -> Option<(&'a Stack, &'a Object)> {
    let stack = state.stack(&report.stack)?;
    let object = stack.target().objects.get(&report.id).filter(|object| object.host == host)?;
    let is_open = order::is_unsettled(stack, object) && moves::machine_of(stack.target(), object).is_none();
    is_open.then_some((stack, object))
}

/// Whether the object, once its work is done, is a running machine whose first boot has ended.
pub fn is_to_boot(object: &Object) -> bool {
    let boots = |machine: &Machine| machine.ready() == Ready::Booted && machine.is_to_run();
    !object.is_leaving() && object.machine().is_some_and(boots)
}

pub(super) fn record(state: &mut State, Record { host, reports, conclusive }: Record, time_ms: i64) {
    let mut touched = BTreeSet::new();
    for report in reports {
        let Some(object) = subject(state, &host, &report).map(|(_, object)| object.clone()) else { continue };
        let Some(stack) = state.stacks.edit(&report.stack) else { continue };
        // A disk that is made along with its machine may have had its own outcome before it existed.
        let disks = object.machine().into_iter().flat_map(|machine| &machine.extra_disks);
        for disk in disks.filter(|_| report.created && report.generation == object.generation) {
            if let Some(facts) = stack.facts.get_mut(&disk.id) {
                (facts.created, facts.complete) = (true, true);
            }
        }
        let facts = stack.facts.entry(object.id.clone()).or_default();
        // That it exists is true whichever generation made it.
        facts.created |= report.created;
        if report.generation != object.generation {
            continue;
        }
        facts.complete |= report.created;
        if report.created && (report.new_disk || facts.user.is_empty()) {
            facts.user = object.machine().map(|machine| machine.user.clone()).unwrap_or_default();
            facts.booted = false;
        }
        if let Some(url) = unpinned_url(&object).filter(|_| !report.image_digest.is_empty()) {
            stack.image_digests.entry(url.into()).or_insert_with(|| report.image_digest.clone());
        }
        if let Some((run, target)) = state.runs.edit(&stack.run).zip(stack.target.as_ref()) {
            history::note_report(run, target, &object, &report, time_ms);
        }
        let outcome = report.outcome();
        if outcome == Outcome::Pending {
            continue;
        }
        facts.booted |= is_to_boot(&object) && (outcome == Outcome::Reached || conclusive);
        (facts.settled, facts.failed) = (object.generation, outcome == Outcome::Failed && !conclusive);
        if outcome == Outcome::Reached {
            clusters::reach(stack, &object);
        }
        if object.is_leaving() && outcome == Outcome::Reached {
            drop_object(stack, &object);
        }
        if let Some(step) = state.runs.edit(&stack.run).and_then(|run| run.steps.get_mut(&object.id)) {
            (step.outcome, step.message) = (outcome.into(), report.message);
        }
        touched.insert(report.stack);
    }
    for name in touched {
        conclude(state, &name, time_ms / 1000);
    }
}

/// It has been deleted or released.
pub(super) fn drop_object(stack: &mut Stack, object: &Object) {
    let target = stack.target.get_or_insert_default();
    target.objects.remove(&object.id);
    target.first_boot.remove(&object.id);
    target.clusters.remove(&object.id);
    stack.facts.remove(&object.id);
    if let Some(machine) = object.machine().filter(|_| !object.tombstone) {
        handovers::disown_reservations(target, machine);
    }
}

/// Ends the stack's run once every step has an outcome, and the stack once it has no objects.
pub(super) fn conclude(state: &mut State, name: &str, time: i64) {
    let Some(stack) = state.stacks.edit(name) else { return };
    order::pass_on_failures(stack, state.runs.edit(&stack.run));
    handovers::end_adoptions(stack);
    // The run sees a move to its end, even one that it has given up.
    let is_going = |run: &&mut Run| {
        run.state() == RunState::Running && !stack.target().moves.keys().any(|id| run.steps.contains_key(id))
    };
    if let Some(run) = state.runs.edit(&stack.run).filter(is_going) {
        let any = |outcome| run.steps.values().any(|step| step.outcome() == outcome);
        if !any(Outcome::Pending) {
            let end = if any(Outcome::Failed) { RunState::Failed } else { RunState::Succeeded };
            (run.state, run.ended) = (end.into(), time);
        }
    }
    // A login is kept no longer than it is needed.
    if let Some(Target { clouds, objects, .. }) = &mut stack.target {
        clouds.retain(|site, _| objects.values().any(|it| cloud_of(it.place()).is_some_and(|(_, its)| its == site)));
    }
    if stack.target().objects.is_empty() {
        state.stacks.remove(name);
    }
    forget_old_runs(state, time);
}

/// What is unfinished counts as failed, so agents leave it and the next plan takes it up.
pub(super) fn cancel(state: &mut State, id: u64, time: i64) -> Result<(), Rejected> {
    let run = state.runs.edit(&id).filter(|run| run.state() == RunState::Running);
    let run = run.ok_or_else(|| Rejected::NotFound(format!("run {id} that is still going")))?;
    (run.state, run.ended) = (RunState::Cancelled.into(), time);
    let Some(stack) = state.stacks.edit(&run.stack) else { return Ok(()) };
    let reason = format!("{}: the run was cancelled", steading_model::NOT_ATTEMPTED);
    let unfinished = stack.target().objects.values().filter(|object| order::is_unsettled(stack, object));
    for object in unfinished.cloned().collect::<Vec<_>>() {
        order::give_up(stack, Some(run), &object, &reason);
    }
    Ok(())
}
