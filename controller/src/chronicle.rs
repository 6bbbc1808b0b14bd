//! The leader's log of runs. Its lines have the same `run`, `stack` and `machine` as those of the agents.

use crate::Controller;
use std::collections::BTreeSet;
use steading_model::state::{Run, RunState, State};
use steading_model::target::{Outcome, Progress};

pub async fn keep_logging(controller: &Controller) {
    let going = |state: &State| -> BTreeSet<u64> {
        state.runs.values().filter(|run| run.state() == RunState::Running).map(|run| run.id).collect()
    };
    // What an earlier leader has logged is not logged again.
    let (mut last, mut open) = {
        let state = controller.store.glance().await.0;
        (state.last_run, going(&state))
    };
    let mut states = controller.store.subscribe();
    while states.changed().await.is_ok() {
        let state = states.borrow_and_update().clone();
        for (id, run) in state.runs.range(last + 1..) {
            log_beginning(run);
            open.insert(*id);
        }
        let still_open = going(&state);
        for run in open.difference(&still_open).filter_map(|id| state.runs.get(id)) {
            tracing::info!(run = run.id, stack = run.stack, state = %run.state(), "run ended");
        }
        (last, open) = (state.last_run, still_open);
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
