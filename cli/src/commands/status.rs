//! The commands that only look: `status` and `run`.

use crate::exit::Exit;
use crate::timeline::{self, Timeline};
use crate::view::{self, machines, runs};
use crate::{client, follow};
use anyhow::Context;
use console::Term;
use serde_json::{Value, json};
use std::time::Duration;
use steading_proto::rpc::{Empty, RunId, StatusRequest};

const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const PIPE_COLUMNS: usize = 100;

pub async fn status(stack: Option<String>, watch: bool, json: bool) -> anyhow::Result<()> {
    let (request, terminal) = (StatusRequest { stack: stack.unwrap_or_default() }, Term::stdout());
    let mut shown = None;
    loop {
        let overview = client::connect().await?.status(request.clone()).await?.into_inner();
        if shown.as_ref() != Some(&overview) {
            match (json, watch) {
                // One document a line, for a reader that takes them as they come.
                (true, true) => view::print(&format!("{}\n", machines::status_json(&overview)))?,
                (true, false) => view::json(&machines::status_json(&overview))?,
                (false, _) => {
                    if watch && terminal.is_term() {
                        terminal.clear_screen()?;
                    }
                    view::print(&machines::status_text(&overview))?;
                }
            }
        }
        if !watch {
            return Ok(());
        }
        shown = Some(overview);
        tokio::time::sleep(WATCH_INTERVAL).await;
    }
}

pub async fn list_runs(json: bool) -> anyhow::Result<()> {
    let all = client::connect().await?.list_runs(Empty {}).await?.into_inner();
    view::listing(
        json!({"runs": all.runs.iter().map(runs::run_json).collect::<Value>()}),
        &runs::runs_text(&all.runs),
        all.stale,
        json,
    )
}

pub async fn show_run(id: u64, json: bool) -> anyhow::Result<()> {
    let mut client = client::connect().await?;
    if json {
        return view::json(&timeline::fetch(&mut client, id).await?);
    }
    let columns = Term::stdout().size_checked().map_or(PIPE_COLUMNS, |(_, columns)| columns.into());
    view::print(&view::timeline::text(&Timeline::fetch(&mut client, id).await?, columns))
}

pub async fn cancel_run(id: u64) -> anyhow::Result<()> {
    client::connect().await?.cancel_run(RunId { id }).await?;
    eprintln!("Cancelled. What was done stays done, and the next apply takes up the rest.");
    Ok(())
}

pub async fn watch_run(id: Option<u64>, timeout: Option<Duration>, json: bool) -> anyhow::Result<Exit> {
    let mut client = client::connect().await?;
    let id = match id {
        Some(id) => id,
        None => client.list_runs(Empty {}).await?.into_inner().runs.last().context("there has been no run")?.id,
    };
    follow::follow(&mut client, id, timeout, follow::catch_interrupts()?).await?.report(&mut client, json).await
}
