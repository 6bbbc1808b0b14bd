//! One agent's session: it is sent its share of the state whenever that changes, and its outcomes are committed.

pub mod assignment;
mod booted;
mod lookout;
mod reports;

use crate::links::Agent;
use crate::seal::Label;
use crate::{Controller, ssh};
use std::collections::BTreeSet;
use std::time::Duration;
use steading_model::state::{State, command};
use steading_proto::rpc::{Addresses, Empty};
use tokio::sync::Notify;
use tokio::time::sleep;

const ASK_AGAIN: Duration = Duration::from_secs(2);

/// Runs until the connection fails. Dropping it at any point loses nothing, since the agent repeats its reports.
pub async fn serve(controller: &Controller, host: &str, agent: Agent) -> anyhow::Result<()> {
    let overtaken = Notify::new();
    tokio::try_join!(
        introduce(controller, agent.clone()),
        assignment::keep_sending(controller, host, agent.clone(), &overtaken),
        reports::take(controller, host, agent, &overtaken)
    )
    .map(drop)
}

/// After a recovery the host may know more than the state does, and must be asked before it is told anything.
pub async fn readopt(controller: &Controller, host: &str, mut agent: Agent) -> anyhow::Result<()> {
    let is_unheard = |state: &State| state.hosts.get(host).is_some_and(|host| host.known_through.is_some());
    while is_unheard(&*controller.store.read().await?) {
        let mut held = agent.recall(Empty {}).await?.into_inner();
        let assignment = held.assignment.get_or_insert_default();
        // Only a key that these controllers sealed for that very stack shows that the host did not make it up.
        let stacks: BTreeSet<_> =
            assignment.tasks.iter().map(|task| (task.object().stack.clone(), task.stack_id.clone())).collect();
        let genuine = |(name, stack_id): &(String, String)| {
            let key = assignment.keys.get(name);
            key.is_some_and(|key| {
                controller
                    .sealer
                    .open_text(Label::StackKey { stack_id }, &key.sealed)
                    .is_ok_and(|private| ssh::is_pair(&key.public, &private))
            })
        };
        let genuine: BTreeSet<_> = stacks.into_iter().filter(genuine).collect();
        assignment.tasks.retain(|task| genuine.contains(&(task.object().stack.clone(), task.stack_id.clone())));
        let readopt = command::Readopt { host: host.into(), assignment: held.assignment, progress: held.progress };
        controller.store.write(command::Kind::Readopt(readopt)).await?;
        // It holds a machine that the state has on another host, which must be heard first.
        if is_unheard(&controller.store.latest()) {
            sleep(ASK_AGAIN).await;
        }
    }
    Ok(())
}

/// An agent may stay connected for months, and must know the others by the time that it loses this controller.
async fn introduce(controller: &Controller, mut agent: Agent) -> anyhow::Result<()> {
    let others = |state: &State| -> Vec<String> {
        let others =
            state.controllers.iter().filter(|(name, other)| **name != controller.name && !other.address.is_empty());
        others.map(|(_, other)| other.address.clone()).collect()
    };
    let mut addresses = Vec::new();
    loop {
        addresses = controller.store.wait_for_wide(|state| Some(others(state)).filter(|now| *now != addresses)).await;
        agent.introduce(Addresses { addresses: addresses.clone() }).await?;
    }
}
