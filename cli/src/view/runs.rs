//! Runs, once they are on record.

use super::plan::change_json;
use super::table;
use jiff::Timestamp;
use serde_json::{Value, json};
use steading_model::state::{Run, Tally};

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
            run.command.clone(),
            summary(run),
        ]
    });
    table(["RUN", "STACK", "STATE", "STARTED", "BY", "COMMAND", "CHANGES"], rows)
}

/// Such as `create machines web-0, web-1, web-2 and 4 more; create network lan`.
pub fn summary(run: &Run) -> String {
    let in_words = |tally: &Tally| {
        let (kind, plural) = (tally.kind.replace('_', " "), if tally.count == 1 { "" } else { "s" });
        let unnamed = (tally.count as usize).saturating_sub(tally.names.len());
        let rest = if unnamed == 0 { String::new() } else { format!(" and {unnamed} more") };
        format!("{} {kind}{plural} {}{rest}", tally.action(), tally.names.join(", "))
    };
    run.tallies.iter().map(in_words).collect::<Vec<_>>().join("; ")
}

pub fn run_json(run: &Run) -> Value {
    let mut value = json!({
        "id": run.id,
        "stack": run.stack,
        "state": run.state().to_string(),
        "author": run.author,
        "command": run.command,
        "summary": summary(run),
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
