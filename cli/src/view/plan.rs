//! A plan as a diff.

use super::{count, one_line, printable};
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
    let tally = [Action::Adopt, Action::Create, Action::Update, Action::Delete, Action::Release]
        .into_iter()
        .filter_map(|action| {
            let number = plan.changes.iter().filter(|change| change.action() == action).count();
            (number > 0).then(|| format!("{number} to {action}"))
        });
    format!("{text}\nPlan: {}. {}{}\n", tally.collect::<Vec<_>>().join(", "), downtime(plan), loss(plan))
}

fn loss(plan: &Plan) -> String {
    let doomed = plan.changes.iter().filter(|change| change.impact() == Impact::Destroy);
    let (emptied, wiped): (Vec<_>, Vec<_>) = doomed.partition(|change| change.spares_disks);
    let warning = match (emptied.len(), wiped.len()) {
        (0, 0) => return "No data is lost.".into(),
        (machines, 0) => format!("Every disk is kept, but all else of {} is lost.", count(machines, "machine")),
        (_, changes) => format!("Data is destroyed by {}.", count(changes, "change")),
    };
    impact_style(Impact::Destroy).apply_to(warning).to_string()
}

/// A sentence and a space, or nothing.
fn downtime(plan: &Plan) -> String {
    const NAMED: usize = 4;
    let names = |kind: &'static str| {
        let is_down = move |change: &&Change| change.kind == kind && change.impact() == Impact::Restart;
        plan.changes.iter().filter(is_down).map(|change| change.name.clone())
    };
    let mut who: Vec<_> = names("machine").collect();
    if who.len() > NAMED {
        who = vec![count(who.len(), "machine")];
    }
    who.extend(names("cluster").map(|name| format!("members of cluster {name}")));
    if who.is_empty() {
        return String::new();
    }
    let who = who.join(", ");
    format!("{} ", impact_style(Impact::Restart).apply_to(format!("A restart or stop is needed for {who}.")))
}

fn impact_style(impact: Impact) -> Style {
    match impact {
        Impact::Live => Style::new().dim(),
        Impact::Restart => Style::new().yellow().bold(),
        Impact::Destroy => Style::new().red().bold(),
    }
}

/// Such as `machine web-0`. What a move leaves behind, whose ID is `ID@HOST`, must not read as the machine itself.
pub fn subject(change: &Change) -> String {
    format!(
        "{}{} {}",
        if change.id.contains('@') { "spare copy of " } else { "" },
        change.kind.replace('_', " "),
        change.name
    )
}

fn write_change(text: &mut String, change: &Change) -> std::fmt::Result {
    let (sign, colour) = match change.action() {
        Action::Create => ('+', Style::new().green()),
        Action::Update => ('~', Style::new().yellow()),
        Action::Delete => ('-', Style::new().red()),
        Action::Adopt => ('<', Style::new().cyan()),
        Action::Release => ('>', Style::new().cyan()),
    };
    let title = colour.apply_to(format!("{sign} {}", subject(change)));
    let place = match steading_model::cloud_of(&change.host) {
        Some((_, site)) => format!(" in site {site}"),
        None if change.host.is_empty() => String::new(),
        None => format!(" on {}", change.host),
    };
    writeln!(text, "{title}{place} {}", impact_style(change.impact()).apply_to(format!("[{}]", change.impact())))?;
    // An old value may be what somebody typed into the hypervisor.
    let details = change.details.iter().map(|Detail { key, old, new }| [key, old, new].map(|part| one_line(part)));
    if matches!(change.action(), Action::Create | Action::Adopt) {
        // Something new takes a few lines, so that a plan of many machines can still be read.
        let mut line = String::new();
        for [key, _, new] in details {
            if !line.is_empty() && line.len() + key.len() + new.len() > 90 {
                writeln!(text, "  {}", std::mem::take(&mut line))?;
            }
            write!(line, "  {key}: {new}")?;
        }
        if !line.is_empty() {
            writeln!(text, "  {line}")?;
        }
    } else {
        for [key, old, new] in details {
            match (old.is_empty(), new.is_empty()) {
                (true, true) => writeln!(text, "    {key}:")?,
                (true, _) => writeln!(text, "    + {key}: {new}")?,
                (_, true) => writeln!(text, "    - {key}: {old}")?,
                _ => writeln!(text, "    ~ {key}: {old} -> {new}")?,
            }
        }
    }
    if !change.note.is_empty() {
        writeln!(text, "    ({})", printable(&change.note))?;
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
        "spares_disks": change.spares_disks,
    })
}

pub fn json(plan: &Plan) -> Value {
    json!({"stack": plan.stack, "changes": plan.changes.iter().map(change_json).collect::<Value>(), "notices": plan.notices})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_says_which_machines_go_down() {
        let update = |kind: &str, name: &str, impact: Impact, [key, old, new]: [&str; 3]| Change {
            action: Action::Update.into(),
            kind: kind.into(),
            name: name.into(),
            impact: impact.into(),
            host: if kind == "stack" { "" } else { "one" }.into(),
            details: vec![Detail { key: key.into(), old: old.into(), new: new.into() }],
            ..Default::default()
        };
        let changes = vec![
            update("stack", "s", Impact::Live, ["drift", "report", "repair"]),
            update("machine", "db", Impact::Live, ["description", "two\nlines\x1b[2J", ""]),
            update("machine", "web", Impact::Restart, ["cpus", "1", "2"]),
            Change {
                action: Action::Delete.into(),
                id: "1@one".into(),
                details: Vec::new(),
                ..update("machine", "moved", Impact::Live, [""; 3])
            },
        ];
        let plan = Plan { stack: "s".into(), changes, ..Default::default() };
        insta::assert_snapshot!(console::strip_ansi_codes(&text(&plan)));
    }
}
