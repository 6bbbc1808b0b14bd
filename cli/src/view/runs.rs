//! Runs, once they are on record.

use super::plan::{change_json, subject};
use super::table;
use jiff::Timestamp;
use serde_json::{Value, json};
use steading_model::state::Run;

pub fn time(seconds: i64) -> Option<String> {
    Timestamp::from_second(seconds).ok().filter(|_| seconds > 0).map(|time| time.to_string())
}

pub fn runs_text(runs: &[Run]) -> String {
    let rows = runs.iter().map(|run| {
        [
            run.id.to_string(),
            run.stack.clone(),
            run.state().to_string(),
            time(run.started).unwrap_or_default(),
            run.author.clone(),
        ]
    });
    table(["RUN", "STACK", "STATE", "STARTED", "BY"], rows)
}

pub fn run_text(run: &Run) -> String {
    let steps = super::progress::in_order(run).into_iter().map(|(change, step)| {
        [
            change.action().to_string(),
            subject(change),
            change.host.clone(),
            step.outcome().to_string(),
            step.message.clone(),
        ]
    });
    format!(
        "{}\n{}",
        runs_text(std::slice::from_ref(run)),
        table(["ACTION", "WHAT", "HOST", "OUTCOME", "MESSAGE"], steps)
    )
}

pub fn run_json(run: &Run) -> Value {
    let mut value = json!({
        "id": run.id,
        "stack": run.stack,
        "state": run.state().to_string(),
        "author": run.author,
        "started": time(run.started),
        "ended": time(run.ended),
    });
    if !run.steps.is_empty() {
        let steps = run.steps.values().map(|step| {
            json!({"change": step.change.as_ref().map(change_json), "outcome": step.outcome().to_string(), "message": step.message})
        });
        value["steps"] = steps.collect();
    }
    value
}
