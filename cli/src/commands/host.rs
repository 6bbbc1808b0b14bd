//! `host`: listing, draining and removing hosts.

use super::execution::{plan_and_carry_out, plan_for, refuse_loss};
use super::prompt::{confirm, confirm_by_name};
use crate::arguments::{HostCommand, Rehousing, RunOptions};
use crate::client::{self, Client};
use crate::exit::{self, Exit};
use crate::follow::Ending;
use crate::view::{self, machines};
use serde_json::{Value, json};
use steading_model::state::command::{Drain, RemoveHost};
use steading_proto::link::Pace;
use steading_proto::rpc::{Empty, Plan, StatusRequest, overview::Machine, plan_request::Goal};

pub async fn host(command: HostCommand, json: bool) -> anyhow::Result<Exit> {
    match command {
        HostCommand::Drain(options) => return set_drained(options, true, json).await,
        HostCommand::Resume(options) => return set_drained(options, false, json).await,
        HostCommand::Add(host) => super::host_add::add(host).await?,
        HostCommand::List => {
            let overview = client::connect().await?.list_hosts(Empty {}).await?.into_inner();
            let hosts = json!({"hosts": machines::hosts_json(&overview)});
            view::listing(hosts, &machines::hosts_text(&overview), overview.stale, json)?;
        }
        HostCommand::Remove { name, forget, yes } => {
            let warning = if forget {
                "Its machines are left as they are, and the next apply makes new ones elsewhere."
            } else {
                "Its agent will be shut out."
            };
            confirm_by_name(warning, &name, yes)?;
            client::connect().await?.remove_host(RemoveHost { name, forget }).await?;
        }
    }
    Ok(Exit::Done)
}

async fn set_drained(Rehousing { name, yes, timeout }: Rehousing, drained: bool, json: bool) -> anyhow::Result<Exit> {
    let stacks = client::connect().await?.drain(Drain { host: name.clone(), drained }).await?.into_inner().names;
    if drained {
        eprintln!("Host {name} takes no more machines, until `steading host resume {name}`.");
    } else {
        eprintln!("Host {name} takes machines again.");
    }
    let options = RunOptions { yes, timeout, detach: false };
    let (mut exit, mut runs, mut errors) = (Exit::Done, Vec::new(), Vec::new());
    // One after another, so that each plan sees the memory that the ones before it have taken.
    for stack in stacks {
        let outcome = match rehouse(&stack, &options, json).await {
            Ok(ending) => {
                runs.extend(ending.run().map(view::runs::run_json));
                ending.exit()
            }
            Err(error) if client::is_lost(&error) => return Err(error),
            Err(error) => {
                let message = format!("stack {stack}: {}", exit::message(&error));
                view::error(&message);
                errors.push(json!({"message": message}));
                Exit::Error
            }
        };
        if outcome == Exit::Interrupted {
            return Ok(outcome);
        }
        exit = exit.and(outcome);
    }

    let overview = client::connect().await?.status(StatusRequest::default()).await?.into_inner();
    let left: Vec<_> = overview.machines.iter().filter(|machine| drained && may_run_on(&name, machine)).collect();
    if !left.is_empty() {
        let names = left.iter().map(|machine| format!("{}/{} ({})", machine.stack, machine.name, machine.state));
        view::error(&format!("host {name} is not empty: it still has {}", names.collect::<Vec<_>>().join(", ")));
        exit = exit.and(Exit::Error);
    } else if drained {
        eprintln!("None of Steading's machines runs on host {name}.");
    }
    if json {
        let left: Value = left.into_iter().map(machines::machine_json).collect();
        view::json(&json!({"host": name, "drained": drained, "runs": runs, "left": left, "errors": errors}))?;
    }
    Ok(exit)
}

async fn rehouse(stack: &str, options: &RunOptions, json: bool) -> anyhow::Result<Ending> {
    let plan = async |client: &mut Client| plan_for(client, Goal::Rehouse(stack.into()), false).await;
    let consent = |plan: &Plan| refuse_loss(plan).and_then(|()| confirm("Move them?", options.yes));
    plan_and_carry_out(&mut client::connect_at(Pace::Patient).await?, plan, consent, options, json).await
}

/// Silence is not absence, so a machine whose state is unknown counts.
fn may_run_on(host: &str, machine: &Machine) -> bool {
    machine.host == host && !["stopped", "absent"].contains(&machine.state.as_str())
}
