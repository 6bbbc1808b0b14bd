//! Following a run.

use super::consoles::without_config;
use crate::Controller;
use crate::state::{awaited, clusters, is_due, is_held, is_unsettled, moves};
use crate::store::rest_after;
use futures::StreamExt;
use futures::future::join_all;
use futures::stream::BoxStream;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use steading_model::NOT_ATTEMPTED;
use steading_model::state::{Action, Change, Run, RunState, Stack, State, Step};
use steading_model::target::{Object, Outcome, Progress};
use steading_proto::daemon::now_ms;
use steading_proto::rpc::{LogRequest, RunUpdate};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

const CONSOLE_LINES: u32 = 20;
/// Most of these may be its config.
const IGNITION_LINES: u32 = 1000;

/// A run without its steps.
pub fn heading(run: &Run) -> Run {
    let (stack, author, command) = (run.stack.clone(), run.author.clone(), run.command.clone());
    Run { stack, author, command, tallies: run.tallies.clone(), steps: BTreeMap::new(), ..*run }
}

/// All of a run as it now stands.
pub async fn get(controller: &Controller, id: u64, with_consoles: bool) -> Result<RunUpdate, Status> {
    let (state, stale) = controller.store.glance().await;
    let mut whole = picture(controller, &state, id)?;
    whole.now_ms = now_ms();
    if with_consoles && !stale {
        whole.consoles = consoles(controller, &state, &whole).await;
    }
    Ok(whole)
}

/// Consoles can show secrets, so only admins are given them.
pub fn watch(
    controller: Arc<Controller>,
    id: u64,
    with_consoles: bool,
) -> BoxStream<'static, Result<RunUpdate, Status>> {
    // With room for one, a slow reader gets fewer and larger updates.
    let (sender, updates) = mpsc::channel(1);
    tokio::spawn(async move {
        tokio::select! {
            () = sender.closed() => {}
            followed = follow(&controller, id, with_consoles, &sender) => if let Err(status) = followed {
                let _ = sender.send(Err(status)).await;
            }
        }
    });
    ReceiverStream::new(updates).boxed()
}

async fn follow(
    controller: &Controller,
    id: u64,
    with_consoles: bool,
    sender: &mpsc::Sender<Result<RunUpdate, Status>>,
) -> Result<(), Status> {
    let (mut states, mut progress, mut links) =
        (controller.store.subscribe(), controller.progress.subscribe(), controller.links.subscribe());
    controller.store.read().await?;
    let mut sent = RunUpdate::default();
    loop {
        let began = Instant::now();
        let whole = picture(controller, &states.borrow_and_update(), id)?;
        let mut update = news(&whole, &sent);
        let steps = update.run.iter().flat_map(|run| run.steps.values());
        if with_consoles && steps.map(Step::outcome).any(|outcome| outcome == Outcome::Failed) {
            update.consoles = consoles(controller, &controller.store.latest(), &update).await;
        }
        let ended = whole.run.as_ref().is_some_and(|run| run.state() != RunState::Running);
        if (whole != sent && sender.send(Ok(update)).await.is_err()) || ended {
            return Ok(());
        }
        sent = whole;
        rest_after(began).await;
        let changed = tokio::select! {
            changed = states.changed() => changed,
            changed = progress.changed() => changed,
            changed = links.changed() => changed,
        };
        changed.map_err(|_| Status::unavailable("the controller is stopping"))?;
    }
}

fn find(state: &State, id: u64) -> Result<&Run, Status> {
    state.run(id).ok_or_else(|| Status::not_found(format!("there is no run {id}; `steading run list` shows them")))
}

fn picture(controller: &Controller, state: &State, id: u64) -> Result<RunUpdate, Status> {
    let run = find(state, id)?;
    let mut update = RunUpdate { run: Some(run.clone()), ..Default::default() };
    let Some(stack) = state.stack(&run.stack).filter(|_| run.state() == RunState::Running) else {
        return Ok(update);
    };
    let target = stack.target();
    let is_offline = |object: &Object| !object.is_hostless() && !controller.links.is_online(&object.host);
    let unsettled = || target.objects.values().filter(|object| is_unsettled(stack, object));
    let offline_hosts: BTreeSet<_> = unsettled().filter(|it| is_offline(it)).map(|it| it.host.clone()).collect();
    let can_go_on = |object: &Object| match target.moves.get(&object.id) {
        Some(entry) => {
            let has_turn = entry.cancelled || is_due(stack, object);
            has_turn && !is_offline(object) && !moves::origin(target, object).is_some_and(is_offline)
        }
        None => {
            // A cluster goes on without a member that is to be deleted, but not without any other.
            let waits = |member: &Object| {
                let is_stuck =
                    |it: &Object| is_unsettled(stack, it) && awaited(stack, it).next().is_none() && is_offline(it);
                is_stuck(member)
                    || (is_unsettled(stack, member)
                        && awaited(stack, member).any(|it| is_stuck(it) && is_due(stack, it)))
            };
            let balanced = object.load_balancer().into_iter().flat_map(|balancer| balancer.machines());
            let members = clusters::members(target, &object.id).chain(balanced.filter_map(|id| target.objects.get(id)));
            let mut members = members.filter(|member| !member.tombstone);
            !is_held(stack, object) && !is_offline(object) && !members.any(waits)
        }
    };
    update.only_waiting = !offline_hosts.is_empty() && !unsettled().any(can_go_on);
    update.offline_hosts = offline_hosts.into_iter().collect();
    let is_pending = |object: &&Object| run.steps.get(&object.id).is_some_and(|it| it.outcome() == Outcome::Pending);
    let progress = unsettled().filter(is_pending).filter_map(|object| progress(controller, stack, object));
    update.progress = progress.map(|live| (live.id.clone(), live)).collect();
    Ok(update)
}

/// What is being done about an unsettled object, or what it is held for.
pub fn progress(controller: &Controller, stack: &Stack, object: &Object) -> Option<Progress> {
    let mover = moves::machine_of(stack.target(), object).filter(|machine| machine.id != object.id);
    let awaited: Vec<_> = mover.map_or_else(|| awaited(stack, object).collect(), |machine| vec![machine]);
    let waiting = |message| Progress {
        id: object.id.clone(),
        stack: object.stack.clone(),
        generation: object.generation,
        message,
        ..Default::default()
    };
    let Some(first) = awaited.first() else {
        if let Some(cluster) = clusters::queue_of(stack, object) {
            // As with a machine that boots, the wait has a deadline of its own.
            return Some(Progress {
                created: true,
                ..waiting(format!("waiting for its turn in {} {}", cluster.noun(), cluster.name))
            });
        }
        let is_current = |live: &&Progress| live.generation == object.generation && live.outcome() == Outcome::Pending;
        return controller.progress.borrow().get(&object.id).filter(is_current).cloned();
    };
    let what = if first.tombstone { "the deletion of " } else { "" };
    let others = if awaited.len() > 1 { format!(" and {} more", awaited.len() - 1) } else { String::new() };
    Some(waiting(format!("waiting for {what}{} {}{others}", first.noun(), first.name)))
}

fn news(whole: &RunUpdate, sent: &RunUpdate) -> RunUpdate {
    let mut update = whole.clone();
    update.progress.retain(|id, live| sent.progress.get(id) != Some(live));
    if let (Some(run), Some(before)) = (&mut update.run, &sent.run) {
        run.steps.retain(|id, step| before.steps.get(id) != Some(step));
    }
    update
}

/// Of the machines that were started and then failed.
async fn consoles(controller: &Controller, state: &State, update: &RunUpdate) -> BTreeMap<String, String> {
    let Some(run) = &update.run else { return BTreeMap::new() };
    let Some(stack) = state.stack(&run.stack) else { return BTreeMap::new() };
    // One that could not be moved is not on the change's host, and its guest is not to blame.
    let started = |change: &Change| {
        let object = stack.target().objects.get(&change.id).filter(|object| object.host == change.host);
        object.is_some_and(|object| stack.facts_of(object).complete)
    };
    let was_tried = |step: &&Step| step.outcome() == Outcome::Failed && !step.message.starts_with(NOT_ATTEMPTED);
    // After later work, the log would tell of that.
    let is_latest = |(id, step): &(&String, &Step)| {
        stack.target().objects.get(*id).is_some_and(|object| object.generation == step.generation)
    };
    let latest = run.steps.iter().filter(is_latest).map(|(_, step)| step);
    let failed = latest.filter(was_tried).filter_map(|step| step.change.as_ref());
    let machines =
        failed.filter(|change| change.kind == "machine" && change.action() != Action::Delete && started(change));
    let tails = machines.map(|change| async {
        let has_ignition = stack.target().objects.get(&change.id)?.machine()?.ignition;
        let lines = if has_ignition { IGNITION_LINES } else { CONSOLE_LINES };
        let machine = LogRequest { machine: change.id.clone(), lines };
        let tail =
            controller.links.call(&change.host, |mut agent| async move { agent.console_log(machine).await }).await;
        let tail = tail.ok()?.text;
        Some((change.id.clone(), if has_ignition { without_config(&tail, CONSOLE_LINES as usize) } else { tail }))
    });
    join_all(tails).await.into_iter().flatten().collect()
}
