//! Plans that follow from a command. They start from the stored target, and touch only what was asked.

mod recall;
mod rehouse;
mod replace;

pub use rehouse::stacks_to_rehouse;

use crate::draft::{self, Draft};
use crate::sightings::Presence;
use crate::world::World;
use crate::{Plan, finish};
use steading_model::inventory::Power;
use steading_model::spec::{Problem, Spec};
use steading_model::target::{Handover, Object};

/// Those that name something do so by its object's ID.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation<'a> {
    Start(&'a str),
    Stop(&'a str),
    Reboot(&'a str),
    /// Builds the machine afresh. It keeps its addresses, its VMID and its kept disks.
    Replace(&'a str),
    /// Deletes a disk that no machine has.
    RemoveDisk(&'a str),
    /// Moves machines off drained hosts, and back to the hosts that they name.
    Rehouse,
    /// Mends what was changed by hand, without restarting, stopping, making or deleting anything.
    Repair,
}

/// With `force`, a stop or a reboot pulls the plug rather than ask the guest. Those and a replacement then take a
/// cluster's member down without its turn.
pub fn operate(
    stack: &str,
    operation: Operation<'_>,
    force: bool,
    world: World<'_>,
    seed: [u8; 32],
) -> Result<Plan, Vec<Problem>> {
    let Some(stored) = world.state.stack(stack) else {
        let known = draft::listed("stacks", world.state.stacks.keys());
        return Err(vec![refusal(format!("there is no stack named `{stack}`"), known)]);
    };
    let spec = recall::spec(stored, world);
    let begin = |spec| begin(spec, operation, world, seed);
    if operation == Operation::Rehouse {
        return rehouse::plan(|| begin(&spec));
    }
    let mut draft = begin(&spec);
    draft.force = force && matches!(operation, Operation::Stop(_) | Operation::Reboot(_));
    draft.skips_turn = draft.force || (force && matches!(operation, Operation::Replace(_)));
    let mut heir = None;
    let drafted = match operation {
        // The run that is going has the last word.
        Operation::Repair if draft.stored_objects().any(|object| draft.is_pending(object)) => {
            return Ok(Plan::default());
        }
        _ if !stored.target().moves.is_empty() => Ok(()),
        Operation::Start(id) | Operation::Stop(id) | Operation::Reboot(id) => switch(&mut draft, id, operation),
        Operation::Replace(id) => replace::draft(&mut draft, id).map(|new| heir = Some((new, id.to_owned()))),
        Operation::RemoveDisk(id) => remove_disk(&mut draft, id),
        Operation::Repair | Operation::Rehouse => {
            repair(&mut draft);
            Ok(())
        }
    };
    drafted.map_err(|problem| vec![problem])?;
    let mut plan = finish(draft, matches!(operation, Operation::RemoveDisk(_)))?;
    plan.inherited_first_boot.extend(heir.filter(|(_, old)| stored.target().first_boot.contains_key(old)));
    Ok(plan)
}

fn begin<'a>(spec: &'a Spec, operation: Operation<'a>, world: World<'a>, seed: [u8; 32]) -> Draft<'a> {
    let mut draft = Draft::new(spec, world, seed);
    draft.operation = Some(operation);
    draft.touch_nothing();
    draft
}

fn refusal(message: String, help: impl Into<String>) -> Problem {
    Problem::new("", "", "", message).help(help)
}

fn find<'a>(draft: &Draft<'a>, kind: &str, id: &str) -> Result<&'a Object, Problem> {
    match draft.stored_object(id).filter(|object| object.kind() == kind && object.remnant_of.is_empty()) {
        Some(object) if object.tombstone && object.machine().is_some() => Err(refusal(
            format!("machine {} is being deleted", object.name),
            "applying a spec that has it calls that off",
        )),
        Some(object) if object.handover() != Handover::None && draft.is_unfinished(object) => Err(refusal(
            format!("{kind} {} is being adopted or handed back", object.name),
            "if that has failed, first try it again",
        )),
        Some(object) => Ok(object),
        None => Err(refusal(format!("stack {} has no such {kind}", draft.spec.name), "")),
    }
}

fn disks_of<'a>(draft: &Draft<'a>, machine: &Object) -> Vec<&'a Object> {
    let attached = machine.machine().into_iter().flat_map(|machine| &machine.extra_disks);
    attached.filter_map(|disk| draft.stored_object(&disk.id)).collect()
}

/// Only a spec's plan makes something again that is gone, since it shows that the data is lost.
fn check_there<'o>(draft: &Draft<'_>, parts: impl IntoIterator<Item = &'o Object>) -> Result<(), Problem> {
    let is_gone = |part: &&Object| draft.presence(part) == Presence::Absent && !draft.is_under_way(part);
    let Some(gone) = parts.into_iter().find(is_gone) else { return Ok(()) };
    let message = format!("{} {} is not on host {}", gone.kind(), gone.name, gone.host);
    Err(refusal(message, "`steading apply` makes it"))
}

/// Has an object deleted, along with what moves have left of it.
fn discard(draft: &mut Draft<'_>, object: &Object) {
    for doomed in draft.remnants(object).to_vec().into_iter().chain([object]) {
        draft.untouched.remove(doomed.id.as_str());
    }
}

fn switch(draft: &mut Draft<'_>, id: &str, operation: Operation<'_>) -> Result<(), Problem> {
    let prior = find(draft, "machine", id)?;
    let stop = matches!(operation, Operation::Stop(_));
    check_there(draft, disks_of(draft, prior).into_iter().filter(|_| !stop).chain([prior]))?;
    let is_off = match draft.presence(prior) {
        Presence::Present { active } => !active,
        _ => !prior.machine().is_some_and(|machine| machine.is_to_run()),
    };
    if is_off && matches!(operation, Operation::Reboot(_)) {
        let name = &prior.name;
        return Err(refusal(
            format!("machine {name} is not running"),
            format!("`steading machine start {name}` starts it"),
        ));
    }
    let mut object = prior.clone();
    if let Some(machine) = object.machine_mut() {
        machine.stopped_by_command = (machine.stopped != stop).then_some(stop);
    }
    draft.insert(object);
    Ok(())
}

fn remove_disk(draft: &mut Draft<'_>, id: &str) -> Result<(), Problem> {
    let disk = find(draft, "disk", id)?;
    let has_it = |machine: &&Object| !machine.tombstone && disks_of(draft, machine).iter().any(|it| it.id == id);
    if let Some(machine) = draft.stored_objects().find(has_it) {
        let message = format!("the disk {} is attached to machine {}", disk.name, machine.name);
        return Err(refusal(message, "first take it out of the spec, and apply that"));
    }
    if let Some(user) = draft.seen.volumes_of(disk).map(|found| &found.writer).find(|writer| !writer.is_empty()) {
        // On Proxmox a kept disk belongs to a VM that never runs.
        let machines = draft.seen.clusters.view(&disk.host).into_iter().flat_map(|seen| &seen.machines);
        let mut running = machines.filter(|found| found.power() != Power::Stopped);
        if running.any(|found| found.platform_name == *user) {
            let message = format!("the disk {} is in use by the running VM {user}", disk.name);
            return Err(refusal(message, "if its detachment waits for a reboot, do that first"));
        }
    }
    discard(draft, disk);
    // What is left of a destroyed stack is only there for its kept disks.
    if draft.stored.is_some_and(|stack| stack.target().destroyed) {
        let pool = disk.disk().map(|disk| disk.storage().id.as_str());
        draft.untouched.remove(pool.unwrap_or_default());
    }
    Ok(())
}

/// What has failed or is gone waits for the user.
fn repair(draft: &mut Draft<'_>) {
    let is_sound = |draft: &Draft<'_>, object: &Object| {
        !object.tombstone && !draft.facts(object).failed && matches!(draft.presence(object), Presence::Present { .. })
    };
    for object in draft.stored_objects().filter(|object| object.disk().is_none()) {
        let is_running = draft.presence(object) == Presence::Present { active: true };
        // Its host would stop it.
        let is_astray = object.machine().is_some_and(|it| is_running && !it.is_to_run() && !it.ignores("power"));
        let parts = disks_of(draft, object).into_iter().chain([object]);
        if !is_astray && parts.clone().all(|part| is_sound(draft, part)) {
            parts.for_each(|part| draft.insert(part.clone()));
        }
    }
}
