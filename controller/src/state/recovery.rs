//! Going on from an old state, and catching up with hosts that have been told more since.

use super::Rejected;
use super::forgetting::forget;
use super::runs::cancel;
use std::collections::BTreeSet;
use steading_model::state::command::Readopt;
use steading_model::state::{Order, State};
use steading_model::target::{Object, Outcome, Task};

/// Turns a backup's or a survivor's state into the first of a new epoch.
pub fn prepare_recovery(state: &mut State, time: i64) {
    for host in state.hosts.values_mut() {
        host.known_through.get_or_insert(Order { epoch: state.epoch, revision: state.revision });
    }
    // The time orders two recoveries from one backup.
    state.epoch = (state.epoch + 1).max(time.unsigned_abs());
    state.paused = true;
    state.invitations.clear();
    state.former_addresses.clear();
    for former in std::mem::take(&mut state.controllers).into_values() {
        state.former_addresses.extend(Some(former.address).filter(|address| !address.is_empty()));
        state.retired_keys.push(former.public_key);
    }
    // What was pending then may have been called off since, so it waits for a new plan and a new consent.
    for id in state.runs.keys().copied().collect::<Vec<_>>() {
        let _ = cancel(state, id, time);
    }
}

/// A host that has not been asked may hold machines that the next apply would make a second time.
pub(super) fn resume(state: &mut State, without: &[String]) -> Result<(), Rejected> {
    let mut unheard = state
        .hosts
        .iter()
        .filter(|(name, host)| state.paused && host.known_through.is_some() && !without.contains(name));
    if let Some((name, _)) = unheard.next() {
        return Err(Rejected::Unsafe(format!(
            "host {name} has not been heard from, and may have newer machines; connect its agent, or add --without {name}"
        )));
    }
    state.paused = false;
    Ok(())
}

pub(super) fn readopt(
    state: &mut State,
    Readopt { host, assignment, progress }: Readopt,
    time: i64,
) -> Result<(), Rejected> {
    let known = state.hosts.get_mut(&host).and_then(|host| host.known_through.take());
    let known = known.ok_or_else(|| Rejected::NotFound(format!("host {host} that is still to be asked")))?;
    let held = assignment.unwrap_or_default();
    if (held.epoch, held.generation) <= (known.epoch, known.revision) || held.epoch >= state.epoch {
        return Ok(());
    }
    // A host speaks only for itself: it can neither take over another's object, nor give one a twin.
    let name = |object: &Object| (object.stack.clone(), object.kind(), object.name.clone());
    let elsewhere: Vec<_> = state
        .stacks
        .values()
        .flat_map(|stack| stack.target().objects.values())
        .filter(|object| object.host != host)
        .collect();
    let foreign_ids: BTreeSet<_> = elsewhere.iter().map(|object| object.id.clone()).collect();
    let made_again = |object: &&&Object| !state.paused && object.pool().is_none();
    let twins: BTreeSet<_> = elsewhere.iter().filter(made_again).map(|object| name(object)).collect();
    let shared_stacks: BTreeSet<_> = elsewhere.iter().map(|object| object.stack.clone()).collect();
    let is_own =
        |object: &Object| object.host == host && !foreign_ids.contains(&object.id) && !twins.contains(&name(object));
    let tasks: Vec<_> = held.tasks.iter().filter(|task| is_own(task.object())).collect();

    // What the host was made to have and no longer holds was deleted, and so was what has lost its name to another.
    let ids: BTreeSet<_> = tasks.iter().map(|task| &task.object().id).collect();
    let names: BTreeSet<_> = tasks.iter().map(|task| name(task.object())).collect();
    let facts = state.stacks.values().flat_map(|stack| &stack.facts);
    let created: BTreeSet<_> = facts.filter(|(_, facts)| facts.created).map(|(id, _)| id.clone()).collect();

    for task @ Task { settled, complete, .. } in tasks {
        let object = task.object();
        let stack = state.stacks.entry(object.stack.clone()).or_default();
        let target = stack.target.get_or_insert_default();
        if target.id != task.stack_id && !shared_stacks.contains(&object.stack) {
            let key = held.keys.get(&object.stack).cloned().unwrap_or_default();
            (target.id, target.name) = (task.stack_id.clone(), object.stack.clone());
            (target.ssh_public_key, target.sealed_ssh_key) = (key.public, key.sealed);
        }
        let facts = stack.facts.entry(object.id.clone()).or_default();
        match target.objects.get(&object.id).map(|stored| stored.generation) {
            Some(stored) if stored > object.generation => continue,
            // An edit such as `protect` changes no generation.
            Some(stored) if stored == object.generation && facts.settled >= stored && !facts.failed => {
                target.objects.insert(object.id.clone(), object.clone());
                continue;
            }
            _ => {}
        }
        let report = progress.get(&object.id).cloned().unwrap_or_default();
        let reached = report.outcome() == Outcome::Reached || (*settled && *complete && !object.tombstone);
        // Whatever is unfinished waits for a plan, which has the first-boot data and asks for consent afresh.
        (facts.settled, facts.failed) = (object.generation, !reached);
        facts.complete |= *complete || report.created;
        facts.created |= facts.complete;
        facts.booted |= *settled && *complete;
        target.objects.insert(object.id.clone(), object.clone());
    }
    let deleted = |object: &Object| {
        object.tombstone && progress.get(&object.id).is_some_and(|report| report.outcome() == Outcome::Reached)
    };
    let replaced =
        |object: &Object| !ids.contains(&object.id) && (created.contains(&object.id) || names.contains(&name(object)));
    forget(state, time, |object| object.host == host && (deleted(object) || replaced(object)));
    Ok(())
}
