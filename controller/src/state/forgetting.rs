//! Dropping things from the record, at an operator's word. Nothing on a host is touched.

use super::Rejected;
use super::runs::conclude;
use steading_model::state::State;
use steading_model::state::command::{ForgetMachine, RemoveHost};
use steading_model::target::{Machine, Object, Outcome, object::Body};

pub(super) fn remove_host(
    state: &mut State,
    RemoveHost { name, forget: all }: RemoveHost,
    time: i64,
) -> Result<(), Rejected> {
    if !state.hosts.contains_key(&name) {
        return Err(Rejected::NotFound(format!("host named `{name}`")));
    }
    let mut objects = state.stacks.values().flat_map(|stack| stack.target().objects.values());
    if let Some(object) = objects.find(|object| object.host == name).filter(|_| !all) {
        let (kind, stack) = (object.kind(), &object.stack);
        return Err(Rejected::Unsafe(format!(
            "host {name} still has {kind} {stack}/{}; with --forget, Steading forgets all that is on it",
            object.name
        )));
    }
    forget(state, time, |object| object.host == name);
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
    let machine = state.stacks.get(&stack).and_then(|stack| stack.target().objects.get(&id)?.machine());
    let Machine { extra_disks, nics, .. } = machine.ok_or(Rejected::NotFound("such machine".into()))?.clone();
    // Its reservations then count as made by hand: they stay, and their addresses are not handed out.
    for object in state
        .stacks
        .get_mut(&stack)
        .into_iter()
        .flat_map(|stack| stack.target.get_or_insert_default().objects.values_mut())
    {
        if let Some(Body::Network(network)) = &mut object.body {
            network.reservations.retain(|held| nics.iter().all(|nic| nic.mac != held.mac));
        }
    }
    forget(state, time, |object| object.id == id || extra_disks.iter().any(|disk| disk.id == object.id));
    Ok(())
}

pub(super) fn forget(state: &mut State, time: i64, which: impl Fn(&Object) -> bool) {
    for stack in state.stacks.values_mut() {
        let target = stack.target.get_or_insert_default();
        for (id, _) in target.objects.extract_if(.., |_, object| which(object)) {
            target.first_boot.remove(&id);
            stack.facts.remove(&id);
            let step = state.runs.get_mut(&stack.run).and_then(|run| run.steps.get_mut(&id));
            if let Some(step) = step.filter(|step| step.outcome() == Outcome::Pending) {
                (step.outcome, step.message) = (Outcome::Failed.into(), "it was forgotten".into());
            }
        }
    }
    for name in state.stacks.keys().cloned().collect::<Vec<_>>() {
        conclude(state, &name, time);
    }
}
