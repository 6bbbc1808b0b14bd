//! Going on from an old state, and catching up with hosts that have been told more since.

use super::forgetting::forget;
use super::runs::cancel;
use super::{Rejected, clusters, moves};
use std::collections::BTreeSet;
use steading_model::Parts;
use steading_model::state::command::Readopt;
use steading_model::state::{Order, Stack, State};
use steading_model::target::{Machine, Object, Outcome, Passage, Task};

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
    state.stacks.values_mut().for_each(|stack| clusters::doubt(stack));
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
    end_arrived_moves(state, &host, &held.tasks);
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
    // What was only arriving is no copy that counts.
    let tasks = held.tasks.iter().filter(|task| task.passage() != Passage::Arriving);
    // It may have come from a host that is yet to say so, and then this one is asked again afterwards.
    let is_unheard = |object: &&&Object| state.hosts.get(&object.host).is_some_and(|it| it.known_through.is_some());
    let is_claimed =
        |object: &&Object| tasks.clone().any(|it| it.object().id == object.id && it.passage() == Passage::None);
    let asks_again = state.paused && elsewhere.iter().filter(is_unheard).any(is_claimed);
    let tasks: Vec<_> = tasks.filter(|task| is_own(task.object())).collect();

    // What the host was made to have and no longer holds was deleted, and so was what has lost its name to another.
    let ids: BTreeSet<_> = tasks.iter().map(|task| &task.object().id).collect();
    let names: BTreeSet<_> = tasks.iter().map(|task| name(task.object())).collect();
    let facts = state.all_stacks().flat_map(|stack| &stack.facts);
    let created: BTreeSet<_> = facts.filter(|(_, facts)| facts.created).map(|(id, _)| id.clone()).collect();

    for task @ Task { complete, .. } in tasks {
        let (object, settled) = (task.object(), task.settled && !task.held);
        let stack = &mut **state.stacks.entry(object.stack.clone()).or_default();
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
        let reached = report.outcome() == Outcome::Reached || (settled && *complete && !object.is_leaving());
        // Whatever is unfinished waits for a plan, which has the first-boot data and asks for consent afresh.
        (facts.settled, facts.failed) = (object.generation, !reached);
        facts.complete |= *complete || report.created;
        facts.created |= facts.complete;
        facts.booted |= settled && *complete && object.machine().is_some_and(Machine::is_to_run);
        target.objects.insert(object.id.clone(), object.clone());
    }
    let deleted = |object: &Object| {
        object.is_leaving() && progress.get(&object.id).is_some_and(|report| report.outcome() == Outcome::Reached)
    };
    let replaced =
        |object: &Object| !ids.contains(&object.id) && (created.contains(&object.id) || names.contains(&name(object)));
    // A move that is still in the record is ended by the leader, who looks where the machine is.
    let targets = state.all_stacks().map(Stack::target);
    let moving =
        targets.flat_map(|target| target.objects.values().filter(|it| moves::machine_of(target, it).is_some()));
    let moving: BTreeSet<_> = moving.map(|object| object.id.clone()).collect();
    let is_gone = |object: &Object| (deleted(object) || replaced(object)) && !moving.contains(&object.id);
    forget(state, time, |object| object.host == host && is_gone(object));
    if let Some(host) = state.hosts.get_mut(&host).filter(|_| asks_again) {
        host.known_through = Some(known);
    }
    Ok(())
}

/// Those of which the host knows that they have ended well: it has the machine for good, or has only its remnant.
fn end_arrived_moves(state: &mut State, host: &str, tasks: &[Task]) {
    for task in tasks.iter().filter(|task| task.passage() == Passage::None) {
        let object = task.object();
        let Some(target) = state.stacks.edit(&object.stack).and_then(|stack| stack.target.as_mut()) else {
            continue;
        };
        let is_current = |stored: &Object| stored.host == host && stored.generation <= object.generation;
        if target.objects.get(&object.id).is_some_and(is_current) {
            target.moves.remove(object.identity());
        }
    }
}
