//! Machines on their way between hosts. The record always names the copy that counts: the old one while the stack has
//! a `moves` entry, and the machine's own host once that is gone.

use super::runs::conclude;
use super::{Rejected, history, order};
use std::borrow::Cow;
use steading_model::NOT_ATTEMPTED;
use steading_model::Parts;
use steading_model::state::command::EndMove;
use steading_model::state::{Action, Change, Run, RunState, Stack, State, Step, Target};
use steading_model::target::{Object, Outcome, Passage};

/// The machine and its extra disks.
pub fn travellers<'a>(target: &'a Target, machine: &'a Object) -> impl Iterator<Item = &'a Object> {
    let disks = machine.machine().into_iter().flat_map(|machine| &machine.extra_disks);
    std::iter::once(machine).chain(disks.filter_map(|disk| target.objects.get(&disk.id)))
}

/// The remnant that describes a traveller as it is on the host that it leaves. A disk that is new has none.
pub fn origin<'a>(target: &'a Target, traveller: &Object) -> Option<&'a Object> {
    let entry = target.moves.get(&machine_of(target, traveller)?.id)?;
    target.objects.get(&remnant_id(traveller, &entry.from))
}

/// The machine in whose move this object takes part, as a traveller or as the origin of one.
pub fn machine_of<'a>(target: &'a Target, object: &Object) -> Option<&'a Object> {
    let moves = target.moves.iter().filter(|(_, entry)| object.remnant_of.is_empty() || entry.from == object.host);
    let mut machines = moves.filter_map(|(id, _)| target.objects.get(id));
    machines.find(|machine| travellers(target, machine).any(|traveller| traveller.id == object.identity()))
}

pub fn passage(stack: &Stack, object: &Object) -> Passage {
    match machine_of(stack.target(), object) {
        None => Passage::None,
        Some(_) if object.tombstone => Passage::Leaving,
        Some(_) => Passage::Arriving,
    }
}

/// The object on the host that has the copy that counts.
pub fn whereabouts<'a>(target: &'a Target, object: &'a Object) -> Cow<'a, Object> {
    match origin(target, object) {
        Some(remnant) => Cow::Owned(revived(remnant)),
        None => Cow::Borrowed(object),
    }
}

/// What a remnant was before it became one.
pub fn revived(remnant: &Object) -> Object {
    let id = remnant.identity().into();
    Object { id, tombstone: false, remnant_of: String::new(), after: Vec::new(), ..remnant.clone() }
}

/// Whether it is the remnant of something that has come back to the same host.
pub(super) fn is_in_the_way(target: &Target, remnant: &Object) -> bool {
    target.objects.get(&remnant.remnant_of).is_some_and(|it| it.host == remnant.host && !it.tombstone)
}

/// The old copies that a moving machine would meet on its new host.
pub(super) fn obstacles<'a>(target: &'a Target, machine: &'a Object) -> impl Iterator<Item = &'a Object> {
    let travellers = target.moves.get(&machine.id).into_iter().flat_map(|_| travellers(target, machine));
    travellers.filter_map(|traveller| target.objects.get(&remnant_id(traveller, &traveller.host)))
}

/// The copies of it that moves have left, or will leave.
pub fn remnants<'a>(target: &'a Target, object: &'a Object) -> impl Iterator<Item = &'a Object> {
    target.objects.range(remnant_id(object, "")..).map(|(_, it)| it).take_while(|it| it.remnant_of == object.id)
}

fn remnant_id(object: &Object, host: &str) -> String {
    format!("{}@{host}", object.id)
}

/// Asks the leader to end the move that the object takes part in, if there is one.
pub(super) fn call_off(stack: &mut Stack, object: &Object, reason: &str) -> bool {
    let machine = machine_of(stack.target(), object).map(|machine| machine.id.clone());
    let Some(entry) = machine.and_then(|id| stack.target.as_mut()?.moves.get_mut(&id)) else { return false };
    if !entry.cancelled {
        (entry.cancelled, entry.reason) = (true, reason.into());
    }
    true
}

/// Notes where new moves set out from. Refuses a plan that disturbs a move, or that would repeat one that has ended.
pub(super) fn admit(stored: &Target, planned: &mut Target) -> Result<(), Rejected> {
    for (id, entry) in planned.moves.iter_mut().filter(|(_, entry)| entry.from.is_empty()) {
        let from = stored.moves.get(id).map(|going| &going.from).or(stored.objects.get(id).map(|it| &it.host));
        entry.from = from.cloned().unwrap_or_default();
    }
    let planned = &*planned;
    let place = |target: &Target, id: &str| target.objects.get(id).map(|it| (it.host.clone(), it.generation));
    for object in stored.objects.values() {
        let Some(machine) = machine_of(stored, object) else { continue };
        if place(stored, &object.id) != place(planned, &object.id)
            || stored.moves.get(&machine.id) != planned.moves.get(&machine.id)
        {
            return Err(Rejected::Unsafe(format!(
                "machine {} is being moved; plan again when that has ended, which `steading run cancel` hastens",
                machine.name
            )));
        }
    }
    let sets_out = |id: &String| {
        let machine = planned.objects.get(id).filter(|machine| origin(planned, machine).is_some());
        machine.zip(stored.objects.get(id)).is_some_and(|(machine, now)| machine.host != now.host)
    };
    let mut new = planned.moves.keys().filter(|id| !stored.moves.contains_key(*id));
    // The end of a move changes the target with no new run.
    let is_outdated =
        |object: &Object| stored.objects.get(&object.id).is_some_and(|it| it.generation > object.generation);
    if !new.all(sets_out) || planned.objects.values().any(is_outdated) {
        return Err(Rejected::Stale { stack: planned.name.clone() });
    }
    Ok(())
}

fn moving<'a>(state: &'a mut State, end: &EndMove) -> Result<(&'a mut Stack, Option<&'a mut Run>, Object), Rejected> {
    let found = state.stacks.edit(&end.stack).and_then(|stack| {
        let machine = stack.target().objects.get(&end.id).filter(|it| it.generation == end.generation)?.clone();
        let run = state.runs.edit(&stack.run);
        stack.target().moves.contains_key(&end.id).then_some((stack, run, machine))
    });
    found.ok_or(Rejected::NotFound("such move".into()))
}

pub(super) fn fail(state: &mut State, end: &EndMove) -> Result<(), Rejected> {
    let (stack, _, machine) = moving(state, end)?;
    call_off(stack, &machine, &end.failure);
    Ok(())
}

pub(super) fn end(state: &mut State, end: &EndMove, time_ms: i64) -> Result<(), Rejected> {
    let (stack, mut run, machine) = moving(state, end)?;
    if end.failure.is_empty() && end.copied && stack.target().moves.get(&end.id).is_some_and(|entry| entry.cancelled) {
        return Err(Rejected::Unsafe("the move has been cancelled".into()));
    }
    if let Some(run) = &mut run {
        history::note_move(run, stack.target(), &machine, time_ms);
    }
    if end.failure.is_empty() {
        stack.target.get_or_insert_default().moves.remove(&end.id);
    } else {
        turn_back(stack, run, &end.id, &end.failure);
    }
    conclude(state, &end.stack, time_ms / 1000);
    Ok(())
}

/// Puts a machine and its disks back in the record of their old host, and has whatever reached the new one deleted.
pub(super) fn turn_back(stack: &mut Stack, mut run: Option<&mut Run>, id: &str, failure: &str) {
    let target = stack.target();
    let Some(machine) = target.objects.get(id).cloned() else { return };
    let pairs: Vec<_> = travellers(target, &machine).map(|it| (it.clone(), origin(target, it).cloned())).collect();
    stack.target.get_or_insert_default().moves.remove(id);
    let along = format!("{NOT_ATTEMPTED}, because machine {} was not moved", machine.name);
    for (traveller, _) in &pairs {
        order::give_up(stack, run.as_deref_mut(), traveller, if traveller.id == id { failure } else { &along });
    }
    order::fail_successors(stack, run.as_deref_mut(), &machine, "was not moved");

    for (traveller, origin) in pairs {
        let Some(origin) = origin else {
            // A disk that was to be made on arrival.
            if !stack.facts_of(&traveller).created {
                stack.target.get_or_insert_default().objects.remove(&traveller.id);
                stack.facts.remove(&traveller.id);
            }
            continue;
        };
        order::fail_successors(stack, run.as_deref_mut(), &origin, "was not moved");
        let generation = traveller.generation + 1;
        stack.facts.remove(&origin.id);
        stack.facts.entry(traveller.id.clone()).or_default().settled = generation;
        let objects = &mut stack.target.get_or_insert_default().objects;
        objects.remove(&origin.id);
        objects.insert(traveller.id.clone(), Object { generation, ..revived(&origin) });
        if let Some(run) = &mut run {
            run.steps.remove(&origin.id);
        }

        // With an old copy in its way, the move never began.
        let id = remnant_id(&traveller, &traveller.host);
        if objects.contains_key(&id) {
            continue;
        }
        let (remnant_of, after) = (traveller.id.clone(), Vec::new());
        let remnant = Object { id: id.clone(), generation, tombstone: true, remnant_of, after, ..traveller };
        if let Some(run) = run.as_mut().filter(|run| run.state() == RunState::Running) {
            run.steps.insert(id.clone(), deletion(&remnant));
        }
        objects.insert(id, remnant);
    }
}

fn deletion(remnant: &Object) -> Step {
    let change = Change {
        action: Action::Delete.into(),
        kind: remnant.kind().into(),
        name: remnant.name.clone(),
        host: remnant.host.clone(),
        id: remnant.id.clone(),
        note: "the unfinished copy".into(),
        ..Default::default()
    };
    Step {
        change: Some(change),
        generation: remnant.generation,
        outcome: Outcome::Pending.into(),
        ..Default::default()
    }
}
