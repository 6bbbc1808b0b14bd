//! What the log tells of runs and of connections. A run's lines have the same `run`, `stack` and `machine` as the agents'.

use crate::Controller;
use crate::store::Standing;
use std::collections::BTreeSet;
use std::error::Error;
use std::io::{self, ErrorKind};
use steading_model::state::{Run, RunState, State};
use steading_model::target::{Outcome, Progress};
use steading_proto::daemon::chain;
use tonic::Status;

pub async fn keep_logging(controller: &Controller) {
    let going = |state: &State| -> BTreeSet<u64> {
        state.runs.values().filter(|run| run.state() == RunState::Running).map(|run| run.id).collect()
    };
    let (mut states, standing) = (controller.store.subscribe(), controller.store.standing());
    let (mut last, mut open) = {
        let state = states.borrow_and_update();
        (state.last_run, going(&state))
    };
    while states.changed().await.is_ok() {
        let state = states.borrow_and_update().clone();
        // A follower only keeps up, so that it repeats nothing once it leads.
        if matches!(*standing.borrow(), Standing::Leading { .. }) {
            let begun = || state.runs.range(last + 1..).map(|(_, run)| &**run);
            begun().for_each(log_beginning);
            let watched = open.iter().filter_map(|id| state.run(*id)).chain(begun());
            for run in watched.filter(|run| run.state() != RunState::Running) {
                tracing::info!(run = run.id, stack = run.stack, state = %run.state(), "run ended");
            }
        }
        (last, open) = (state.last_run, going(&state));
    }
    std::future::pending().await
}

fn log_beginning(run: &Run) {
    let (id, stack) = (run.id, &run.stack);
    tracing::info!(run = id, stack, by = run.author, command = run.command, steps = run.steps.len(), "run begun");
}

/// For a host's reports that are about to be committed.
pub fn log_outcomes(state: &State, host: &str, reports: &[Progress]) {
    for report in reports.iter().filter(|report| report.outcome() != Outcome::Pending) {
        let Some((its_stack, object)) = crate::state::subject(state, host, report) else { continue };
        let (run, stack, machine, object) = (its_stack.run, &report.stack, object.machine_name(), object.part_name());
        let said = report.outcome().in_words(&report.message);
        match report.outcome() {
            Outcome::Failed => tracing::warn!(run, stack, machine, object, host, "{said}"),
            _ => tracing::info!(run, stack, machine, object, host, "{said}"),
        }
    }
}

/// That the other end has gone is no fault, and `links` tells when that was an agent.
pub fn log_connection_failure(error: &anyhow::Error) {
    let text = chain(error.as_ref());
    if error.chain().any(is_disconnection) { tracing::debug!("{text}") } else { tracing::warn!("{text}") }
}

fn is_disconnection(cause: &(dyn Error + 'static)) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, NotConnected, UnexpectedEof};
    let kind = cause.downcast_ref().map(io::Error::kind);
    // A status that the other end has sent has no source.
    matches!(kind, Some(BrokenPipe | ConnectionAborted | ConnectionReset | NotConnected | UnexpectedEof))
        || (cause.is::<Status>() && cause.source().is_some())
}
