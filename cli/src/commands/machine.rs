//! `machine` and `disk`: what is done to one machine or kept disk, without a spec.

use super::execution::{pursue, refuse_loss};
use super::prompt::confirm_by_name;
use super::{release, snapshots};
use crate::arguments::{DiskCommand, MachineCommand, RunOptions};
use crate::exit::Exit;
use crate::view::machines;
use crate::{client, view};
use serde_json::json;
use steading_proto::link::Pace;
use steading_proto::rpc::{LogRequest, Plan, StatusRequest, Text, plan_request::Goal};

pub async fn machine(command: MachineCommand, json: bool) -> anyhow::Result<Exit> {
    match command {
        MachineCommand::Start { name, run } => return switch(Goal::Start(name.machine), false, run, json).await,
        MachineCommand::Stop(it) => return switch(Goal::Stop(it.name.machine), it.force, it.run, json).await,
        MachineCommand::Reboot(it) => return switch(Goal::Reboot(it.name.machine), it.force, it.run, json).await,
        MachineCommand::Replace { name, force, run } => {
            return discard(Goal::Replace, &name.machine, force, &run, json).await;
        }
        MachineCommand::Show(name) => show(name.machine, json).await?,
        MachineCommand::Log { name, lines } => log(name.machine, lines, json).await?,
        MachineCommand::Forget { name, options } => return release::forget(name.machine, &options, json).await,
        MachineCommand::Snapshot { name, list: true, .. } => snapshots::list(&name.machine, json).await?,
        MachineCommand::Snapshot { name, delete: Some(it), .. } => snapshots::delete(&name.machine, it, json).await?,
        MachineCommand::Snapshot { name, snapshot, .. } => snapshots::take(&name.machine, snapshot, json).await?,
        MachineCommand::Rollback { name, snapshot, yes } => {
            snapshots::roll_back(&name.machine, snapshot, yes, json).await?
        }
    }
    Ok(Exit::Done)
}

pub async fn disk(command: DiskCommand, json: bool) -> anyhow::Result<Exit> {
    match command {
        DiskCommand::Remove { disk, run } => discard(Goal::RemoveDisk, &disk, false, &run, json).await,
        DiskCommand::List { stack } => {
            let request = StatusRequest { stack: stack.unwrap_or_default() };
            let overview = client::connect().await?.status(request).await?.into_inner();
            if overview.kept_disks.is_empty() && !json {
                eprintln!("No disk has outlived its machine.");
            }
            let disks = json!({"kept_disks": machines::kept_disks_json(&overview)});
            view::listing(disks, &machines::kept_disks_text(&overview), overview.stale, json).map(|()| Exit::Done)
        }
    }
}

/// The command says all that will happen, so nothing is asked.
async fn switch(goal: Goal, force: bool, options: RunOptions, json: bool) -> anyhow::Result<Exit> {
    pursue(goal, force, refuse_loss, &RunOptions { yes: true, ..options }, json).await
}

async fn discard(
    goal: fn(String) -> Goal,
    name: &str,
    force: bool,
    options: &RunOptions,
    json: bool,
) -> anyhow::Result<Exit> {
    let consent = |_: &Plan| confirm_by_name("This cannot be undone.", name, options.yes);
    pursue(goal(name.into()), force, consent, options, json).await
}

async fn show(machine: String, json: bool) -> anyhow::Result<()> {
    let report = client::connect().await?.show_machine(Text { text: machine }).await?.into_inner();
    if json { view::json(&view::machine::json(&report)) } else { view::print(&view::machine::text(&report)) }
}

async fn log(machine: String, lines: Option<u32>, json: bool) -> anyhow::Result<()> {
    let request = LogRequest { machine, lines: lines.unwrap_or(0) };
    let log = client::connect_at(Pace::Patient).await?.console_log(request).await?.into_inner();
    let log = view::printable(&log.text);
    if json {
        return view::json(&json!({"log": log}));
    }
    if log.is_empty() {
        eprintln!("It has written nothing to its serial console.");
    }
    view::print(&log.lines().flat_map(|line| [line, "\n"]).collect::<String>())
}
