//! `release` and `machine forget`: handing things back as they are, with the keys to them.

use super::execution::{plan_and_carry_out, plan_for};
use super::prompt::confirm_by_name;
use crate::arguments::Handback;
use crate::client::{self, Client};
use crate::exit::Exit;
use crate::follow::Ending;
use crate::home::Home;
use crate::view;
use anyhow::{Context, ensure};
use std::io::ErrorKind;
use std::path::PathBuf;
use steading_proto::files;
use steading_proto::link::Pace;
use steading_proto::rpc::{Keys, Plan, PlanRequest, Text, plan_request::Goal};

pub async fn release(stack: String, options: &Handback, json: bool) -> anyhow::Result<Exit> {
    let mut client = client::connect_at(Pace::Patient).await?;
    let warning = "All of it stays as it is, and is no longer Steading's.";
    let ending = hand_back(&mut client, Goal::Release(stack.clone()), (warning, &stack), options, json).await?;
    ending.report(&mut client, json).await
}

pub async fn forget(machine: String, options: &Handback, json: bool) -> anyhow::Result<Exit> {
    let mut client = client::connect_at(Pace::Patient).await?;
    let warning = "The VM and its disks are left as they are, and are no longer Steading's.";
    let goal = Goal::Forget(machine.clone());
    let plan = plan_for(&mut client, goal.clone(), false).await?;
    let ending = if plan.changes.is_empty() {
        view::notices(&plan.notices);
        let keys = keys(&mut client, goal).await?;
        confirm_by_name(warning, &machine, options.run.yes)?;
        save(&keys, &plan.stack, options)?;
        // The answer may have taken longer than a connection lasts.
        client = client::connect().await?;
        client.forget_machine(Text { text: machine }).await?;
        Ending::NothingToDo { stack: plan.stack, overview: None }
    } else {
        let ending = hand_back(&mut client, goal, (warning, &machine), options, json).await?;
        let is_out_of_reach = matches!(ending, Ending::NothingToDo { .. });
        ensure!(!is_out_of_reach, "nothing was changed, as its mark went out of reach just now; try again");
        ending
    };
    if ending.exit() == Exit::Done && !matches!(ending, Ending::Detached { .. }) {
        eprintln!("Forgotten. Take it out of the spec, or the next apply will try to make or adopt it again.");
    }
    if json || ending.exit() != Exit::Done { ending.report(&mut client, json).await } else { Ok(Exit::Done) }
}

async fn hand_back(
    client: &mut Client,
    goal: Goal,
    (warning, name): (&str, &str),
    options: &Handback,
    json: bool,
) -> anyhow::Result<Ending> {
    let keys = keys(client, goal.clone()).await?;
    // The controllers drop the keys, so they must be on this disk first.
    let consent =
        |plan: &Plan| confirm_by_name(warning, name, options.run.yes).and_then(|()| save(&keys, &plan.stack, options));
    let plan = async |client: &mut Client| plan_for(client, goal.clone(), false).await;
    plan_and_carry_out(client, plan, consent, &options.run, json).await
}

async fn keys(client: &mut Client, goal: Goal) -> anyhow::Result<Keys> {
    Ok(client.take_keys(PlanRequest { goal: Some(goal), ..Default::default() }).await?.into_inner())
}

/// A file that holds something else is never replaced.
fn save(keys: &Keys, stack: &str, options: &Handback) -> anyhow::Result<()> {
    if keys.files.is_empty() {
        return Ok(());
    }
    let own = || Home::find().map(|home| home.released().join(format!("{stack}.{:.8}", keys.stack_id)));
    let folder: PathBuf = options.keys.clone().map_or_else(own, Ok)?;
    if !folder.is_dir() {
        files::create_private_directory(&folder)?;
    }
    for (name, content) in &keys.files {
        let path = folder.join(name);
        match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => files::replace(&path, content.as_bytes())?,
            found => {
                let found =
                    found.with_context(|| format!("nothing was changed, as {} cannot be read", path.display()))?;
                ensure!(
                    found == content.as_bytes(),
                    "nothing was changed: {} holds something else; give --keys another folder",
                    path.display()
                );
            }
        }
        eprintln!("Saved {}", path.display());
    }
    Ok(())
}
