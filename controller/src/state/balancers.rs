//! Load balancers in the record. One gives out turns as a cluster does, to those of its machines that are in none.
//! Machines that share a balancer are in one queue all the same, since neither gets a turn while the other has one.

use super::order::is_unsettled;
use steading_model::state::{Stack, Target, Turn};
use steading_model::target::{LoadBalancer, Machine, Object};

/// Those that are not being deleted or handed back.
pub fn live(target: &Target) -> impl Iterator<Item = (&Object, &LoadBalancer)> {
    target.objects.values().filter(|object| !object.is_leaving()).filter_map(|it| Some((it, it.load_balancer()?)))
}

/// Those that the machine runs or is a member of.
pub fn of<'a>(target: &'a Target, machine: &'a str) -> impl Iterator<Item = (&'a Object, &'a LoadBalancer)> {
    live(target).filter(move |(_, balancer)| balancer.involves(machine))
}

/// The turns that are out, each with the ID of the cluster or balancer that gave it.
fn turns(stack: &Stack) -> impl Iterator<Item = (&String, &Turn)> {
    let all = stack.facts.iter().filter_map(|(id, facts)| Some((id, facts.cluster.as_ref()?.turn.as_ref()?)));
    all.filter(|(id, _)| stack.target().objects.get(*id).is_some_and(|arbiter| !arbiter.tombstone))
}

pub fn has_turn(stack: &Stack, machine: &str) -> bool {
    turns(stack).any(|(_, turn)| turn.machine == machine)
}

/// The balancer that the machine shares with the holder of another arbiter's turn.
pub fn contested<'a>(stack: &'a Stack, arbiter: &str, machine: &'a str) -> Option<&'a Object> {
    let holders: Vec<_> = turns(stack).filter(|(id, _)| *id != arbiter).map(|(_, turn)| &turn.machine).collect();
    let mut shared = of(stack.target(), machine).filter(|(_, it)| holders.iter().any(|holder| it.involves(holder)));
    shared.next().map(|(object, _)| object)
}

/// It is neither to be deleted nor to be off.
pub fn is_to_run(machine: &Object) -> bool {
    !machine.tombstone && machine.machine().is_some_and(Machine::is_to_run)
}

/// One that is to go stays up until its turn, and also if it fails to get one.
pub fn may_be_up(stack: &Stack, machine: &Object) -> bool {
    let facts = stack.facts_of(machine);
    facts.complete
        && (is_to_run(machine) || machine.arbiter().is_some() && (is_unsettled(stack, machine) || facts.failed))
}
