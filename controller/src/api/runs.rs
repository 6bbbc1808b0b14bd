//! Following a run.

use crate::Controller;
use futures::StreamExt;
use futures::future::join_all;
use futures::stream::BoxStream;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use steading_model::state::{Action, Run, RunState, State};
use steading_model::target::Outcome;
use steading_proto::rpc::{MachineId, RunUpdate};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

/// A run without its steps.
pub fn heading(run: &Run) -> Run {
    Run { stack: run.stack.clone(), author: run.author.clone(), steps: BTreeMap::new(), ..*run }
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
        let state = states.borrow_and_update().clone();
        let whole = picture(controller, &state, id)?;
        let mut update = news(&whole, &sent);
        if with_consoles {
            update.consoles = consoles(controller, &state, &update).await;
        }
        drop(state);
        let ended = whole.run.as_ref().is_some_and(|run| run.state() != RunState::Running);
        if (whole != sent && sender.send(Ok(update)).await.is_err()) || ended {
            return Ok(());
        }
        sent = whole;
        let changed = tokio::select! {
            changed = states.changed() => changed,
            changed = progress.changed() => changed,
            changed = links.changed() => changed,
        };
        changed.map_err(|_| Status::unavailable("the controller is stopping"))?;
    }
}

pub fn find(state: &State, id: u64) -> Result<&Run, Status> {
    state
        .runs
        .get(&id)
        .ok_or_else(|| Status::not_found(format!("there is no run {id}; `steading run list` shows them")))
}

fn picture(controller: &Controller, state: &State, id: u64) -> Result<RunUpdate, Status> {
    let run = find(state, id)?;
    let pending = || run.steps.iter().filter(|(_, step)| step.outcome() == Outcome::Pending);
    let hosts: BTreeSet<_> = pending().filter_map(|(_, step)| Some(&step.change.as_ref()?.host)).collect();
    let offline_hosts: Vec<_> =
        hosts.iter().filter(|host| !controller.links.is_online(host)).map(|host| (*host).clone()).collect();
    let all = controller.progress.borrow();
    let progress = pending().filter_map(|(id, step)| {
        all.get_key_value(id)
            .filter(|(_, live)| live.generation == step.generation && live.outcome() == Outcome::Pending)
    });
    Ok(RunUpdate {
        run: Some(run.clone()),
        progress: progress.map(|(id, live)| (id.clone(), live.clone())).collect(),
        only_waiting: !hosts.is_empty() && offline_hosts.len() == hosts.len(),
        offline_hosts,
        consoles: BTreeMap::new(),
    })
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
    let started = |id: &String| {
        state.stacks.get(&run.stack).and_then(|stack| stack.facts.get(id)).is_some_and(|facts| facts.complete)
    };
    let failed =
        run.steps.values().filter(|step| step.outcome() == Outcome::Failed).filter_map(|step| step.change.as_ref());
    let machines =
        failed.filter(|change| change.kind == "machine" && change.action() != Action::Delete && started(&change.id));
    let tails = machines.map(|change| async {
        let machine = MachineId { id: change.id.clone() };
        let tail =
            controller.links.call(&change.host, |mut agent| async move { agent.console_tail(machine).await }).await;
        Some((change.id.clone(), tail.ok()?.text))
    });
    join_all(tails).await.into_iter().flatten().collect()
}
