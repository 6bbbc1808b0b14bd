//! A plan as a diff.

use super::count;
use console::Style;
use serde_json::{Value, json};
use std::fmt::Write;
use steading_model::state::{Action, Change, Detail, Impact};
use steading_proto::rpc::Plan;

pub fn text(plan: &Plan) -> String {
    if plan.changes.is_empty() {
        return format!("Stack {}: no changes.\n", plan.stack);
    }
    let mut text = format!("Stack {}\n\n", plan.stack);
    for change in &plan.changes {
        write_change(&mut text, change).expect("writing to a string cannot fail");
    }
    let tally = [Action::Create, Action::Update, Action::Delete].into_iter().filter_map(|action| {
        let number = plan.changes.iter().filter(|change| change.action() == action).count();
        (number > 0).then(|| format!("{number} to {action}"))
    });
    let loss = match plan.changes.iter().filter(|change| change.impact() == Impact::Destroy).count() {
        0 => "No data is lost.".to_owned(),
        number => {
            Style::new().red().bold().apply_to(format!("Data is destroyed by {}.", count(number, "change"))).to_string()
        }
    };
    format!("{text}\nPlan: {}. {loss}\n", tally.collect::<Vec<_>>().join(", "))
}

fn write_change(text: &mut String, change: &Change) -> std::fmt::Result {
    let (sign, colour) = match change.action() {
        Action::Create => ('+', Style::new().green()),
        Action::Update => ('~', Style::new().yellow()),
        Action::Delete => ('-', Style::new().red()),
    };
    let impact = if change.impact() == Impact::Live { Style::new().dim() } else { Style::new().red().bold() };
    let title = colour.apply_to(format!("{sign} {} {}", change.kind, change.name));
    writeln!(text, "{title} on {} {}", change.host, impact.apply_to(format!("[{}]", change.impact())))?;
    if change.action() == Action::Create {
        // Something new takes a few lines, so that a plan of many machines can still be read.
        let mut line = String::new();
        for Detail { key, new, .. } in &change.details {
            if !line.is_empty() && line.len() + key.len() + new.len() > 90 {
                writeln!(text, "  {}", std::mem::take(&mut line))?;
            }
            write!(line, "  {key}: {new}")?;
        }
        writeln!(text, "  {line}")?;
    } else {
        for Detail { key, old, new } in &change.details {
            match (old.is_empty(), new.is_empty()) {
                (true, _) => writeln!(text, "    + {key}: {new}")?,
                (_, true) => writeln!(text, "    - {key}: {old}")?,
                _ => writeln!(text, "    ~ {key}: {old} -> {new}")?,
            }
        }
    }
    if !change.note.is_empty() {
        writeln!(text, "    ({})", change.note)?;
    }
    Ok(())
}

pub fn change_json(change: &Change) -> Value {
    let details = change.details.iter().map(|Detail { key, old, new }| json!({"key": key, "old": old, "new": new}));
    json!({
        "action": change.action().to_string(),
        "kind": change.kind,
        "name": change.name,
        "impact": change.impact().to_string(),
        "host": change.host,
        "details": details.collect::<Value>(),
        "note": change.note,
    })
}

pub fn json(plan: &Plan) -> Value {
    json!({"stack": plan.stack, "changes": plan.changes.iter().map(change_json).collect::<Value>(), "notices": plan.notices})
}
