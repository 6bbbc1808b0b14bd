//! A run as bars over time, for the terminal and the dashboard alike. Times are milliseconds from the run's start.

mod critical;
#[cfg(test)]
mod tests;

use crate::client::Client;
use crate::view::{self, progress::in_order};
use steading_model::NOT_ATTEMPTED;
use steading_model::state::{Change, Run, RunState, Step};
use steading_model::target::{Activity, Outcome, Span};
use steading_proto::rpc::{RunId, RunUpdate};

pub struct Timeline {
    /// Without its steps.
    pub run: Run,
    pub duration: i64,
    pub offline_hosts: Vec<String>,
    pub rows: Vec<Row>,
    /// The bars that the run's end waited for, first to last.
    pub critical_path: Vec<Place>,
}

/// A row, and a bar in it.
pub type Place = (usize, usize);

pub struct Row {
    pub change: Change,
    /// `pending`, `reached`, `failed` or `skipped`.
    pub outcome: &'static str,
    /// What is being done; in the end, the reason for a failure or a remark.
    pub message: String,
    pub console: Option<String>,
    pub bars: Vec<Bar>,
    waited_for: String,
}

pub struct Bar {
    pub activity: Activity,
    pub began: i64,
    /// The present, while it is open.
    pub ended: i64,
    pub open: bool,
    pub critical: bool,
}

impl Row {
    pub fn is_critical(&self) -> bool {
        self.bars.iter().any(|bar| bar.critical)
    }

    pub fn began(&self) -> Option<i64> {
        self.bars.first().map(|bar| bar.began)
    }

    pub fn ended(&self) -> Option<i64> {
        self.bars.last().filter(|_| self.outcome != "pending").map(|bar| bar.ended)
    }
}

/// What `run show --json` prints.
pub async fn fetch(client: &mut Client, id: u64) -> anyhow::Result<serde_json::Value> {
    Ok(view::timeline::json(&Timeline::fetch(client, id).await?))
}

impl Timeline {
    pub async fn fetch(client: &mut Client, id: u64) -> anyhow::Result<Self> {
        Ok(Self::of(client.get_run(RunId { id }).await?.into_inner()))
    }

    fn of(mut picture: RunUpdate) -> Self {
        let mut run = picture.run.take().unwrap_or_default();
        let is_going = run.state() == RunState::Running;
        let last_outcome = run.steps.values().map(|step| step.ended_ms).fold(run.started_ms, i64::max);
        let stored = run.steps.values().flat_map(|step| &step.spans).map(|span| span.began_ms.max(span.ended_ms));
        // A run's own end is known only to the second.
        let end = stored.fold(last_outcome, i64::max).max(if is_going { picture.now_ms } else { run.ended * 1000 });
        let since_start = |time: i64| time.clamp(run.started_ms, end) - run.started_ms;
        let hosts_are_done =
            in_order(&run).iter().all(|(it, step)| it.host.is_empty() || step.outcome() != Outcome::Pending);

        let row = |(change, step): (&Change, &Step)| {
            let live = picture.progress.get(&change.id);
            let mut spans = step.spans.clone();
            if let Some(live) = live.filter(|live| !live.spans.is_empty()) {
                spans.retain(|span| span.activity() == Activity::Moving);
                spans.extend(&live.spans);
            } else if live.is_some() && change.host.is_empty() && hosts_are_done {
                spans = vec![Span { activity: Activity::Working.into(), began_ms: last_outcome, ended_ms: 0 }];
            }
            let bar = |span: &Span| {
                let began = since_start(span.began_ms);
                let ended = since_start(if span.ended_ms == 0 { end } else { span.ended_ms }).max(began);
                Bar { activity: span.activity(), began, ended, open: is_going && span.ended_ms == 0, critical: false }
            };
            let is_stuck = step.outcome() == Outcome::Pending && picture.offline_hosts.contains(&change.host);
            Row {
                change: change.clone(),
                outcome: outcome(step),
                message: match live {
                    _ if is_stuck => format!("waiting for host {}", change.host),
                    Some(live) => live.message.clone(),
                    None => step.message.clone(),
                },
                console: picture.consoles.get(&change.id).cloned(),
                bars: spans.iter().map(bar).collect(),
                waited_for: step.waited_for.clone(),
            }
        };
        let mut rows: Vec<_> = in_order(&run).into_iter().map(row).collect();
        let critical_path = critical::path(&rows);
        for &(row, bar) in &critical_path {
            rows[row].bars[bar].critical = true;
        }
        run.steps.clear();
        Self { duration: end - run.started_ms, run, offline_hosts: picture.offline_hosts, rows, critical_path }
    }
}

fn outcome(step: &Step) -> &'static str {
    match step.outcome() {
        Outcome::Pending => "pending",
        Outcome::Reached => "reached",
        Outcome::Failed if step.message.starts_with(NOT_ATTEMPTED) => "skipped",
        Outcome::Failed => "failed",
    }
}
