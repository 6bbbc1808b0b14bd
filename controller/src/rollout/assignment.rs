//! A host's share of the state.

use crate::Controller;
use crate::links::Agent;
use crate::seal::{Label, Sealer, Unsealable};
use crate::state::{is_held, is_unsettled, moves, unpinned_url};
use steading_model::CAPABILITIES;
use steading_model::state::{Stack, State};
use steading_model::target::{Assignment, Handover, Object, Passage, StackKey, Task};
use steading_proto::identity::controller_set;
use tokio::sync::Notify;

fn share<'a>(state: &'a State, host: &'a str) -> impl Iterator<Item = (&'a Stack, &'a Object)> {
    let objects =
        state.stacks.values().flat_map(|stack| stack.target().objects.values().map(move |object| (stack, object)));
    objects.filter(move |(_, object)| object.host == host)
}

fn passage(stack: &Stack, object: &Object) -> Passage {
    match moves::machine_of(stack.target(), object) {
        None => Passage::None,
        Some(_) if object.tombstone => Passage::Leaving,
        Some(_) => Passage::Arriving,
    }
}

/// `overtaken` says that the leader has settled something that the agent is still waiting for.
pub async fn keep_sending(
    controller: &Controller,
    host: &str,
    mut agent: Agent,
    overtaken: &Notify,
) -> anyhow::Result<()> {
    let mut states = controller.store.subscribe();
    let mut sent = None;
    loop {
        let state = states.borrow_and_update().clone();
        // Successes alone are no news to the agent that reported them, but a failure may be a cancellation.
        let gist: Vec<_> = share(&state, host)
            .map(|(stack, it)| (it.clone(), stack.facts_of(it).failed, is_held(stack, it), passage(stack, it)))
            .collect();
        let assignment =
            (!state.paused && sent.as_ref() != Some(&gist)).then(|| assignment(&state, host, &controller.sealer));
        // While anyone holds a state, the next write must copy it.
        drop(state);
        if let Some(assignment) = assignment {
            agent.assign(assignment?).await?;
            sent = Some(gist);
        }
        tokio::select! {
            changed = states.changed() => changed?,
            () = overtaken.notified() => sent = None,
        }
    }
}

/// Without first-boot data.
pub fn task(state: &State, stack: &Stack, object: &Object) -> Task {
    let (held, passage) = (is_held(stack, object), passage(stack, object));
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
        ready_timeout_seconds: state.runs.get(&stack.run).map_or(0, |run| run.ready_timeout_seconds),
    }
}

fn assignment(state: &State, host: &str, sealer: &Sealer) -> Result<Assignment, Unsealable> {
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
        keys: share(state, host).map(key).collect(),
        controller_set: controller_set(&state.ca_certificate),
        epoch: state.epoch,
        generation: state.revision,
        needs: CAPABILITIES.map(String::from).into(),
        tasks: share(state, host).map(task).collect::<Result<_, _>>()?,
    })
}
