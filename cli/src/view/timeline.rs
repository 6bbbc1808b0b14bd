//! One run as a picture.

use super::plan::{change_json, subject};
use super::runs::{run_json, summary, time};
use super::{one_line, printable, progress};
use crate::timeline::{Bar, Row, Timeline};
use console::{Style, style};
use serde_json::{Value, json};
use std::ops::RangeInclusive;
use steading_model::state::RunState;
use steading_model::target::Activity;

const BAR_COLUMNS: RangeInclusive<usize> = 20..=60;
/// For the time and the outcome.
const RIGHT_COLUMNS: usize = 20;
/// The list of the critical path leaves out what took less than this part of the run.
const SMALLEST_SHARE: i64 = 100;
const LEGEND: &str = "> downloading   # working   = booting   . waiting   * on the critical path";

pub fn json(timeline: &Timeline) -> Value {
    let span = |bar: &Bar| {
        json!({
            "activity": bar.activity.to_string(),
            "began_ms": bar.began,
            "ended_ms": bar.ended,
            "open": bar.open,
            "critical": bar.critical,
        })
    };
    let steps = timeline.rows.iter().map(|row| {
        json!({
            "change": change_json(&row.change),
            "outcome": row.outcome,
            "message": printable(&row.message),
            "console": row.console.as_deref().map(printable),
            "began_ms": row.began(),
            "ended_ms": row.ended(),
            "critical": row.is_critical(),
            "spans": row.bars.iter().map(span).collect::<Value>(),
        })
    });
    let path = critical(timeline).map(|(row, bar)| {
        let mut value = span(bar);
        (value["kind"], value["name"]) = (json!(row.change.kind), json!(row.change.name));
        value
    });
    let mut value = run_json(&timeline.run);
    value["duration_ms"] = timeline.duration.into();
    value["offline_hosts"] = json!(timeline.offline_hosts);
    value["steps"] = steps.collect();
    value["critical_path"] = path.collect();
    value
}

fn critical(timeline: &Timeline) -> impl Iterator<Item = (&Row, &Bar)> {
    timeline.critical_path.iter().map(|&(row, bar)| (&timeline.rows[row], &timeline.rows[row].bars[bar]))
}

/// For a terminal with that many columns.
pub fn text(timeline: &Timeline, columns: usize) -> String {
    let run = &timeline.run;
    let verb = if run.state() == RunState::Running { "for" } else { "after" };
    let mut lines = vec![
        format!("Run {} of stack {}: {} {verb} {}", run.id, run.stack, run.state(), length(timeline.duration)),
        format!("{} by {} at {}: {}", run.command, run.author, time(run.started).unwrap_or_default(), summary(run)),
        String::new(),
    ];
    lines.extend(chart(timeline, columns));
    let weighty = critical(timeline).filter(|(_, bar)| (bar.ended - bar.began) * SMALLEST_SHARE > timeline.duration);
    let path: Vec<_> = weighty
        .map(|(row, bar)| format!("{:>9}  {} {}", length(bar.ended - bar.began), bar.activity, subject(&row.change)))
        .collect();
    if !path.is_empty() {
        lines.push("\nCritical path:".into());
        lines.extend(path);
    }
    for row in timeline.rows.iter().filter(|row| row.outcome == "failed") {
        let reason = progress::failure(&row.change, &row.message, row.console.as_ref());
        lines.push(format!("\n{} {}", style("failed:").red().bold(), printable(&reason)));
    }
    lines.iter().map(|line| format!("{}\n", line.trim_end())).collect()
}

fn chart(timeline: &Timeline, columns: usize) -> Vec<String> {
    let title = |row: &Row| format!("{} {}", row.change.action(), subject(&row.change));
    let titles = timeline.rows.iter().map(|row| title(row).len()).max().unwrap_or(0);
    let hosts = timeline.rows.iter().map(|row| row.change.host.len()).max().unwrap_or(0);
    let left = titles + hosts + 6;
    let width = columns.saturating_sub(left + RIGHT_COLUMNS).clamp(*BAR_COLUMNS.start(), *BAR_COLUMNS.end());
    let rows = timeline.rows.iter().map(|row| {
        let (mark, colour) = if row.is_critical() { ('*', Style::new().bold()) } else { (' ', Style::new()) };
        let label = colour.apply_to(format!("{mark} {:titles$}", title(row)));
        let took = row.bars.last().zip(row.began()).map(|(last, began)| length(last.ended - began));
        let outcome = match (row.outcome, one_line(&row.message)) {
            // Its reason comes below.
            ("failed", _) => style("failed").red().to_string(),
            ("reached", remark) => format!("done{}{remark}", if remark.is_empty() { "" } else { ": " }),
            (outcome, message) if message.is_empty() => outcome.into(),
            (_, message) => message,
        };
        let bars = cells(row, timeline.duration, width);
        format!("{label}  {:hosts$}  {bars} {:>8}  {outcome}", row.change.host, took.unwrap_or_default())
    });
    let axis = format!("{:left$}0{:>rest$}", "", length(timeline.duration), rest = width - 1);
    [axis].into_iter().chain(rows).chain([format!("\n{}", style(LEGEND).dim())]).collect()
}

/// Each cell shows the bar that fills the most of it, so that even the shortest work leaves a mark.
fn cells(row: &Row, duration: i64, width: usize) -> String {
    let (duration, width) = (duration.max(1), width as i64);
    // In units of which a cell has `duration`.
    let extent = |bar: &Bar| {
        let from = (bar.began * width).min(duration * width - 1);
        (from, (bar.ended * width).max(from + 1))
    };
    let cell = |index: i64| {
        let (from, to) = (index * duration, (index + 1) * duration);
        let share = |bar: &&Bar| extent(bar).1.min(to) - extent(bar).0.max(from);
        let Some(bar) = row.bars.iter().filter(|bar| share(bar) > 0).max_by_key(share) else {
            let has_work_left = row.outcome == "pending" || row.bars.last().is_some_and(|last| extent(last).0 >= to);
            return if has_work_left { style('.').dim().to_string() } else { " ".into() };
        };
        let glyph = match bar.activity {
            Activity::Downloading => '>',
            Activity::Booting | Activity::Configuring => '=',
            _ => '#',
        };
        if bar.critical { style(glyph).yellow().bold() } else { style(glyph).cyan() }.to_string()
    };
    (0..width).map(cell).collect()
}

fn length(milliseconds: i64) -> String {
    match milliseconds / 1000 {
        0 => format!("{milliseconds} ms"),
        1..120 => format!("{:.1} s", milliseconds as f64 / 1000.0),
        seconds @ 120..7200 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h {:02}m", seconds / 3600, seconds % 3600 / 60),
    }
}
