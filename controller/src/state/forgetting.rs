//! Dropping things from the record, at an operator's word. Nothing on a host is touched.

use super::runs::conclude;
use super::{Rejected, handovers, moves, order};
use steading_model::Parts;
use steading_model::state::command::{ForgetMachine, RemoveHost};
use steading_model::state::{Run, Stack, State};
use steading_model::target::Object;

pub(super) fn remove_host(
    state: &mut State,
    RemoveHost { name, forget: all }: RemoveHost,
    time: i64,
) -> Result<(), Rejected> {
    let is_tenant = |object: &&Object| !name.is_empty() && object.place() == name;
    let tenant = state.all_stacks().flat_map(|stack| stack.target().objects.values()).find(is_tenant);
    // A cloud is known only while something is in it.
    if !state.hosts.contains_key(&name) && tenant.is_none() {
        return Err(Rejected::NotFound(format!("host named `{name}`")));
    }
    if let Some(object) = tenant.filter(|_| !all) {
        let (kind, stack) = (object.kind(), &object.stack);
        return Err(Rejected::Unsafe(format!(
            "host {name} still has {kind} {stack}/{}; with --forget, Steading forgets all that is on it",
            object.name
        )));
    }
    forget(state, time, |object| object.place() == name);
    state.hosts.remove(&name);
    state.identities.remove(&format!("agent/{name}"));
    Ok(())
}

/// Its extra disks go with it, or a later `destroy` would delete them from under it.
pub(super) fn forget_machine(
    state: &mut State,
    ForgetMachine { stack, id }: ForgetMachine,
    time: i64,
) -> Result<(), Rejected> {
    let machine = state.stack(&stack).and_then(|stack| stack.target().objects.get(&id)?.machine());
    let machine = machine.ok_or(Rejected::NotFound("such machine".into()))?.clone();
    if let Some(target) = state.stacks.edit(&stack).and_then(|stack| stack.target.as_mut()) {
        handovers::disown_reservations(target, &machine);
    }
    // The copies that its moves have left go too, of which one may be the only whole one.
    let goes = |thing: &str| thing == id || machine.extra_disks.iter().any(|disk| disk.id == thing);
    forget(state, time, |object| goes(object.identity()));
    Ok(())
}

pub(super) fn forget(state: &mut State, time: i64, which: impl Fn(&Object) -> bool) {
    for stack in state.stacks.values_mut().map(|stack| &mut **stack) {
        let mut run = state.runs.edit(&stack.run);
        let mut gone = forget_moves(stack, run.as_deref_mut(), &which);
        gone.extend(stack.target().objects.values().filter(|object| which(object)).cloned());
        for object in &gone {
            if order::is_unsettled(stack, object) {
                order::give_up(stack, run.as_deref_mut(), object, "it was forgotten");
            }
        }
        for object in &gone {
            if stack.facts_of(object).failed {
                order::fail_successors(stack, run.as_deref_mut(), object, "was forgotten");
            }
        }
        let target = stack.target.get_or_insert_default();
        for Object { id, .. } in &gone {
            target.objects.remove(id);
            target.first_boot.remove(id);
            stack.facts.remove(id);
        }
    }
    for name in state.stacks.keys().cloned().collect::<Vec<_>>() {
        conclude(state, &name, time);
    }
}

/// A moving machine is still on its old host. So it stays there if its new one is forgotten, and is among those that
/// are returned, to be forgotten too, if its old one is.
fn forget_moves(stack: &mut Stack, mut run: Option<&mut Run>, which: impl Fn(&Object) -> bool) -> Vec<Object> {
    let mut lost = Vec::new();
    for id in stack.target().moves.keys().cloned().collect::<Vec<_>>() {
        let target = stack.target();
        let Some(machine) = target.objects.get(&id) else { continue };
        if moves::origin(target, machine).is_none_or(&which) {
            lost.extend(moves::travellers(target, machine).cloned());
            stack.target.get_or_insert_default().moves.remove(&id);
        } else if which(machine) {
            moves::turn_back(stack, run.as_deref_mut(), &id, "the host that it was moving to was forgotten");
        }
    }
    lost
}
