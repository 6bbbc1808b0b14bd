//! One agent's session: it is sent its share of the state whenever that changes, and its outcomes are committed.

use crate::links::Agent;
use crate::seal::{Label, Sealer, Unsealable};
use crate::state::{subject, unpinned_url};
use crate::{Controller, booted, ssh};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use std::collections::BTreeSet;
use steading_model::CAPABILITIES;
use steading_model::state::{Stack, State, command};
use steading_model::target::{Assignment, Object, Outcome, Progress, Ready, StackKey, Task};
use steading_proto::identity::controller_set;
use steading_proto::rpc::{Addresses, Empty};

/// Reports that arrive during one commit go into the next one together.
const REPORTS_PER_COMMIT: usize = 256;

/// Runs until the connection fails. Dropping it at any point loses nothing, since the agent repeats its reports.
pub async fn serve(controller: &Controller, host: &str, agent: Agent) -> anyhow::Result<()> {
    tokio::try_join!(
        introduce(controller, agent.clone()),
        send_assignments(controller, host, agent.clone()),
        take_reports(controller, host, agent)
    )
    .map(drop)
}

fn share<'a>(state: &'a State, host: &'a str) -> impl Iterator<Item = (&'a Stack, &'a Object)> {
    let objects =
        state.stacks.values().flat_map(|stack| stack.target().objects.values().map(move |object| (stack, object)));
    objects.filter(move |(_, object)| object.host == host)
}

/// After a recovery the host may know more than the state does, and must be asked before it is told anything.
pub async fn readopt(controller: &Controller, host: &str, mut agent: Agent) -> anyhow::Result<()> {
    if controller.store.read().await?.hosts.get(host).is_some_and(|host| host.known_through.is_some()) {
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
    let (mut states, mut addresses) = (controller.store.subscribe(), Vec::new());
    loop {
        addresses = others(&*states.wait_for(|state| others(state) != addresses).await?);
        agent.introduce(Addresses { addresses: addresses.clone() }).await?;
    }
}

async fn send_assignments(controller: &Controller, host: &str, mut agent: Agent) -> anyhow::Result<()> {
    let mut states = controller.store.subscribe();
    let mut sent = None;
    loop {
        let state = states.borrow_and_update().clone();
        // Successes alone are no news to the agent that reported them, but a failure may be a cancellation.
        let generations: Vec<_> =
            share(&state, host).map(|(stack, object)| (object.clone(), stack.facts_of(object).failed)).collect();
        let assignment = (!state.paused && sent.as_ref() != Some(&generations))
            .then(|| assignment(&state, host, &controller.sealer));
        // While anyone holds a state, the next write must copy it.
        drop(state);
        if let Some(assignment) = assignment {
            agent.assign(assignment?).await?;
            sent = Some(generations);
        }
        states.changed().await?;
    }
}

fn assignment(state: &State, host: &str, sealer: &Sealer) -> Result<Assignment, Unsealable> {
    let task = |(stack, object): (&Stack, &Object)| {
        let facts = stack.facts_of(object);
        let settled = facts.settled >= object.generation;
        let sealed = stack.target().first_boot.get(&object.id).filter(|_| !settled);
        let first_boot =
            sealed.map(|stored| sealer.open_message(Label::FirstBoot { machine_id: &object.id }, &stored.sealed));
        let pinned = unpinned_url(object).and_then(|url| stack.image_digests.get(url));
        let mut disks = object.machine().into_iter().flat_map(|machine| &machine.extra_disks);
        let inherits_disks = disks.any(|disk| stack.facts.get(&disk.id).is_some_and(|facts| facts.created));
        Ok(Task {
            object: Some(object.clone()),
            pinned_digest: pinned.cloned().unwrap_or_default(),
            stack_id: stack.target().id.clone(),
            settled,
            complete: facts.complete,
            inherits_disks,
            first_boot: first_boot.transpose()?,
            ready_timeout_seconds: state.runs.get(&stack.run).map_or(0, |run| run.ready_timeout_seconds),
        })
    };
    let key = |(stack, _): (&Stack, _)| {
        let target = stack.target();
        (target.name.clone(), StackKey { public: target.ssh_public_key.clone(), sealed: target.sealed_ssh_key.clone() })
    };
    Ok(Assignment {
        keys: share(state, host).map(key).collect(),
        controller_set: controller_set(&state.ca_certificate),
        epoch: state.epoch,
        generation: state.revision,
        needs: CAPABILITIES.map(String::from).into(),
        tasks: share(state, host).map(task).collect::<Result<_, _>>()?,
    })
}

async fn take_reports(controller: &Controller, host: &str, mut agent: Agent) -> anyhow::Result<()> {
    let mut batches = agent.watch(Empty {}).await?.into_inner().ready_chunks(REPORTS_PER_COMMIT);
    let mut first_boots = FuturesUnordered::new();
    let mut awaited = BTreeSet::new();
    loop {
        let batch = tokio::select! {
            batch = batches.next() => batch.ok_or_else(|| anyhow::anyhow!("the agent closed the connection"))?,
            Some(finished) = first_boots.next() => {
                awaited.remove(&finished?);
                continue;
            }
        };
        let state = controller.store.latest();
        let mut reports = Vec::new();
        for mut report in
            batch.into_iter().collect::<Result<Vec<_>, _>>()?.into_iter().flat_map(|report| report.progress)
        {
            let Some((stack, object)) = subject(&state, host, &report) else { continue };
            let current = report.generation == object.generation;
            let boots = !object.tombstone && object.machine().is_some_and(|machine| machine.ready() == Ready::Booted);
            let boots = boots && (report.new_disk || !stack.facts_of(object).booted);
            if current && boots && report.outcome() == Outcome::Reached {
                (report.outcome, report.message) = (Outcome::Pending.into(), "waiting for cloud-init to finish".into());
                let key = (report.id.clone(), report.generation);
                if awaited.insert(key.clone()) {
                    let report = report.clone();
                    first_boots
                        .push(async move { booted::await_and_record(controller, host, report).await.map(|()| key) });
                }
            }
            if current {
                controller.progress.send_modify(|all| drop(all.insert(report.id.clone(), report.clone())));
            }
            if is_news(stack, object, &report) {
                reports.push(report);
            }
        }
        drop(state);
        if !reports.is_empty() {
            record(controller, host, reports, false).await?;
        }
    }
}

/// Whether the report holds anything that belongs in Raft.
fn is_news(stack: &Stack, object: &Object, report: &Progress) -> bool {
    let facts = stack.facts_of(object);
    if report.generation != object.generation {
        return report.created && !facts.created;
    }
    let pins = !report.image_digest.is_empty()
        && unpinned_url(object).is_some_and(|url| !stack.image_digests.contains_key(url));
    report.outcome() != Outcome::Pending || (report.created && !facts.complete) || pins
}

pub async fn record(
    controller: &Controller,
    host: &str,
    reports: Vec<Progress>,
    conclusive: bool,
) -> anyhow::Result<()> {
    let finished: Vec<_> =
        reports.iter().filter(|report| report.outcome() != Outcome::Pending).map(|report| report.id.clone()).collect();
    controller.store.write(command::Kind::Record(command::Record { host: host.into(), reports, conclusive })).await?;
    controller.progress.send_modify(|all| finished.iter().for_each(|id| drop(all.remove(id))));
    Ok(())
}
