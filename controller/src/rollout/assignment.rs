//! A host's share of the state.

use super::reports::record;
use crate::links::Agent;
use crate::seal::{Label, Sealer, Unsealable};
use crate::state::{is_held, is_unsettled, moves, unpinned_url};
use crate::{Controller, versions};
use std::collections::{BTreeMap, BTreeSet};
use steading_model::NOT_ATTEMPTED;
use steading_model::state::{Stack, State};
use steading_model::target::{Assignment, Handover, Object, Outcome, Passage, Progress, StackKey, Task};
use steading_proto::identity::controller_set;
use steading_proto::rpc::Build;
use tokio::sync::Notify;

/// `overtaken` says that the leader has settled something that the agent is still waiting for.
pub async fn keep_sending(
    controller: &Controller,
    host: &str,
    mut agent: Agent,
    overtaken: &Notify,
) -> anyhow::Result<()> {
    let Controller { store, sealer, .. } = controller;
    let mut bell = store.bell(host);
    loop {
        store.wait_for_wide(|state| (!state.paused).then_some(())).await;
        let assignment = store.peek_at_share(host, |state, share| {
            bell.mark_unchanged();
            assignment(state, share, sealer)
        });
        let mut assignment = assignment?;
        let failures = fit(&mut assignment, controller.links.build(host).as_deref().unwrap_or(Build::own()));
        agent.assign(assignment).await?;
        if !failures.is_empty() {
            record(controller, host, failures, false).await?;
        }
        tokio::select! {
            rung = bell.changed() => rung?,
            () = overtaken.notified() => {}
        }
    }
}

/// Holds back the work that this agent is too old for, and the deletions in that work's stack, which may be of what it
/// replaces. Returns their failures. The rest goes on.
fn fit(assignment: &mut Assignment, build: &Build) -> Vec<Progress> {
    let shortfall = |task: &Task| versions::agent_shortfall(build, task.object());
    // One that is not made counts even while it waits for its turn, or has already failed.
    let unfinished = assignment.tasks.iter().filter(|task| !task.settled || !task.complete);
    let stuck: BTreeMap<_, _> =
        unfinished.filter_map(|task| shortfall(task).map(|why| (task.object().stack.clone(), why))).collect();
    let (mut needs, mut failures) = (BTreeSet::new(), Vec::new());
    for task in assignment.tasks.iter_mut().filter(|task| !task.settled) {
        let object = task.object();
        let spared = stuck.get(&object.stack).filter(|_| object.tombstone);
        let Some(message) = shortfall(task).or_else(|| spared.map(|why| format!("{NOT_ATTEMPTED}, because {why}")))
        else {
            needs.extend(object.needs().filter(|_| !object.tombstone));
            continue;
        };
        let Object { id, stack, generation, .. } = task.object().clone();
        failures.push(Progress {
            id,
            stack,
            generation,
            outcome: Outcome::Failed.into(),
            message,
            ..Default::default()
        });
        (task.settled, task.held, task.first_boot) = (true, true, None);
    }
    assignment.needs = needs.into_iter().map(String::from).collect();
    failures
}

/// Without first-boot data.
pub fn task(state: &State, stack: &Stack, object: &Object) -> Task {
    let (held, passage) = (is_held(stack, object), moves::passage(stack, object));
    let pinned = unpinned_url(object).and_then(|url| stack.image_digests.get(url));
    let mut disks = object.machine().into_iter().flat_map(|machine| &machine.extra_disks);
    Task {
        object: Some(if passage == Passage::Leaving { moves::revived(object) } else { object.clone() }),
        pinned_digest: pinned.cloned().unwrap_or_default(),
        stack_id: stack.target().id.clone(),
        settled: held || !is_unsettled(stack, object),
        held,
        passage: passage.into(),
        complete: stack.facts.get(object.identity()).is_some_and(|facts| facts.complete),
        inherits_disks: disks.any(|disk| stack.facts.get(&disk.id).is_some_and(|facts| facts.created)),
        first_boot: None,
        run: stack.run,
        ready_timeout_seconds: state.run(stack.run).map_or(0, |run| run.ready_timeout_seconds),
    }
}

fn assignment(state: &State, share: &[(&Stack, &Object)], sealer: &Sealer) -> Result<Assignment, Unsealable> {
    let task = |(stack, object): (&Stack, &Object)| {
        let task = task(state, stack, object);
        // A cluster's member with no first-boot media gets its config from the leader.
        let has_media = object
            .machine()
            .is_some_and(|machine| machine.cloud_init || machine.ignition || machine.membership.is_none());
        // What is stored for an adopted machine is for its replacement.
        let is_needed = !task.settled && has_media && !object.is_adopted() && object.handover() == Handover::None;
        let sealed = stack.target().first_boot.get(&object.id).filter(|_| is_needed);
        let first_boot =
            sealed.map(|stored| sealer.open_message(Label::FirstBoot { machine_id: &object.id }, &stored.sealed));
        Ok(Task { first_boot: first_boot.transpose()?, ..task })
    };
    let key = |(stack, _): (&Stack, _)| {
        let target = stack.target();
        (target.name.clone(), StackKey { public: target.ssh_public_key.clone(), sealed: target.sealed_ssh_key.clone() })
    };
    Ok(Assignment {
        keys: share.iter().copied().map(key).collect(),
        controller_set: controller_set(&state.ca_certificate),
        epoch: state.epoch,
        generation: state.revision,
        needs: Vec::new(),
        tasks: share.iter().copied().map(task).collect::<Result<_, _>>()?,
    })
}
