//! Clusters in the record: who may found one, and whose turn it is to go down.
//!
//! A turn is taken back only by the leader, who uncordons the node as it does. So whatever becomes of a run, the record
//! goes on naming the one member that may be down, and no other can have a turn.

use super::order::{self, awaited, is_unsettled};
use super::{Rejected, balancers, okd};
use std::collections::BTreeMap;
use steading_model::NOT_ATTEMPTED;
use steading_model::Parts;
use steading_model::state::command::{NoteCluster, note_cluster::Note};
use steading_model::state::turn::{Phase, Purpose};
use steading_model::state::{ClusterFacts, Restore, Run, Stack, State, Target, Turn};
use steading_model::target::{Object, Role};

/// Those that are being deleted too, but not the copies that moves leave behind.
pub fn members<'a>(target: &'a Target, cluster: &'a str) -> impl Iterator<Item = &'a Object> {
    let belongs = move |object: &&Object| object.membership().is_some_and(|it| it.cluster == cluster);
    target.objects.values().filter(belongs).filter(|object| object.remnant_of.is_empty())
}

/// The cluster or load balancer whose turn a machine needs for the work that it has.
pub fn arbiter<'a>(stack: &'a Stack, machine: &Object) -> Option<&'a Object> {
    let arbiter = stack.target().objects.get(machine.arbiter()?)?;
    (!arbiter.tombstone && is_unsettled(stack, machine)).then_some(arbiter)
}

/// Whether the turn lets the machine's host do the work that it now has.
pub fn releases(turn: &Turn, machine: &Object) -> bool {
    (&turn.machine, turn.generation) == (&machine.id, machine.generation)
        && (turn.purpose(), turn.phase()) == (Purpose::Task, Phase::Released)
}

/// The arbiter whose turn the object is held for. An extra disk waits with its machine.
pub fn queue_of<'a>(stack: &'a Stack, object: &Object) -> Option<&'a Object> {
    if object.disk().is_some() && !object.tombstone && is_unsettled(stack, object) {
        let has_it = |it: &&Object| it.machine().is_some_and(|it| it.extra_disks.iter().any(|it| it.id == object.id));
        let mut machines = stack.target().objects.values().filter(|it| !it.tombstone).filter(has_it);
        return machines.find_map(|machine| queue_of(stack, machine));
    }
    let cluster = arbiter(stack, object)?;
    let turn = stack.cluster_facts(&cluster.id).turn.as_ref();
    (!turn.is_some_and(|turn| releases(turn, object))).then_some(cluster)
}

/// [`queue_of`] for the whole stack, by ID, without a search for each disk's machine.
pub(super) fn queues(stack: &Stack) -> BTreeMap<&str, &Object> {
    let (objects, mut queues) = (&stack.target().objects, BTreeMap::new());
    for (object, machine) in objects.values().filter_map(|object| Some((object, object.machine()?))) {
        let Some(arbiter) = queue_of(stack, object) else { continue };
        let disks = machine.extra_disks.iter().filter_map(|disk| objects.get(&disk.id));
        let disks = disks.filter(|disk| !object.tombstone && !disk.tombstone && is_unsettled(stack, disk));
        queues.extend(disks.chain([object]).map(|waiting| (waiting.id.as_str(), arbiter)));
    }
    queues
}

/// Once a cluster's work has ended, nobody is left to give a turn out.
pub(super) fn fail_queues(stack: &mut Stack, mut run: Option<&mut Run>) {
    let stranded =
        queues(stack).into_iter().filter(|(_, cluster)| !is_unsettled(stack, cluster)).map(|(id, cluster)| {
            let reason = format!("{NOT_ATTEMPTED}, because {} {} gave it no turn", cluster.noun(), cluster.name);
            (stack.target().objects[id].clone(), reason)
        });
    for (object, reason) in stranded.collect::<Vec<_>>() {
        order::give_up(stack, run.as_deref_mut(), &object, &reason);
    }
}

pub(super) fn facts_mut<'a>(stack: &'a mut Stack, id: &str) -> &'a mut ClusterFacts {
    stack.facts.entry(id.into()).or_default().cluster.get_or_insert_default()
}

fn is_control_plane(member: &Object) -> bool {
    member.membership().is_some_and(|it| it.role() == Role::ControlPlane)
}

fn may_hold_data(stack: &Stack, member: &Object) -> bool {
    member.membership().is_some_and(|it| it.role() == Role::ControlPlane && (it.needs_turn || !member.tombstone))
        && stack.facts_of(member).complete
}

/// A plan has been accepted.
pub(super) fn take_up(stack: &mut Stack) {
    let open = stack.target().objects.values().filter(|object| is_unsettled(stack, object));
    let open: Vec<_> = open.filter_map(|object| Some((object.id.clone(), object.cluster()?.clone()))).collect();
    for (id, cluster) in open {
        let has_data = members(stack.target(), &id).any(|member| may_hold_data(stack, member));
        let facts = facts_mut(stack, &id);
        if facts.bootstrapped && !has_data {
            // A restore with no snapshot yet: nothing else can bring the cluster back.
            facts.restore = Some(Restore::default());
        }
        facts.behind |= !cluster.turns_only;
        if facts.kubernetes.is_empty() {
            facts.kubernetes = cluster.kubernetes;
        }
    }
}

/// An object has reached its generation.
pub(super) fn reach(stack: &mut Stack, object: &Object) {
    let Some(cluster) = object.cluster() else { return };
    let is_stopped = |member: &Object| !member.tombstone && member.machine().is_some_and(|it| !it.is_to_run());
    let has_stopped_member = members(stack.target(), &object.id).any(is_stopped);
    let is_running =
        members(stack.target(), &object.id).any(|it| is_control_plane(it) && !it.tombstone && !is_stopped(it));
    let facts = facts_mut(stack, &object.id);
    if !cluster.turns_only {
        (facts.behind, facts.kubernetes) = (has_stopped_member, cluster.kubernetes.clone());
        facts.installed |= facts.bootstrapped && is_running;
    }
    // A command's success must not hide from the next apply what the last one left undone.
    let is_left_undone = cluster.turns_only && facts.behind;
    stack.facts.entry(object.id.clone()).or_default().failed |= is_left_undone;
}

/// After a recovery. A restore that the backup knows of may have ended long ago, and must not be resumed.
pub(super) fn doubt(stack: &mut Stack) {
    stack.facts.values_mut().filter_map(|facts| facts.cluster.as_mut()).for_each(|facts| facts.restore = None);
}

pub(super) fn note(state: &mut State, note: Note, noted: &NoteCluster) -> Result<(), Rejected> {
    let missing = || Rejected::NotFound("such cluster".into());
    let stack = state.stacks.edit(&noted.stack).ok_or_else(missing)?;
    let cluster = stack.target().objects.get(&noted.id).filter(|it| it.is_hostless()).ok_or_else(missing)?;
    if state.paused {
        return Err(Rejected::Paused);
    }
    check(stack, cluster, noted.generation, &note).map_err(Rejected::Unsafe)?;
    match note {
        Note::Founder(machine) => facts_mut(stack, &noted.id).founder = machine,
        Note::Bootstrapped(_) => {
            facts_mut(stack, &noted.id).bootstrapped = true;
            okd::retire_bootstrap(stack, state.runs.edit(&stack.run), &noted.id);
        }
        Note::Turn(turn) => {
            let facts = facts_mut(stack, &noted.id);
            (facts.last_turn, facts.turn) = (turn.machine.clone(), Some(turn));
        }
        Note::EndTurn(machine) => end_turn(stack, &noted.id, &machine),
        Note::Restore(restore) => {
            let facts = facts_mut(stack, &noted.id);
            (facts.restore, facts.bootstrapped) = (Some(restore), true);
        }
        Note::Restored(_) => facts_mut(stack, &noted.id).restore = None,
    }
    Ok(())
}

fn end_turn(stack: &mut Stack, cluster: &str, machine: &str) {
    let Some(turn) = facts_mut(stack, cluster).turn.take_if(|turn| turn.machine == machine) else { return };
    // It has left the cluster, so its deletion can wait for a silent host without keeping the others waiting.
    let object = stack.target.as_mut().and_then(|target| target.objects.get_mut(machine));
    let departed = object.filter(|object| object.tombstone && releases(&turn, object));
    if let Some(machine) = departed.and_then(Object::machine_mut) {
        machine.balancer_turn.clear();
        machine.membership.iter_mut().for_each(|membership| membership.needs_turn = false);
    }
}

fn check(stack: &Stack, cluster: &Object, generation: u64, note: &Note) -> Result<(), String> {
    let facts = stack.cluster_facts(&cluster.id);
    let member = |id: &str| {
        let in_queue = stack.target().objects.get(id).filter(|machine| machine.arbiter() == Some(&cluster.id));
        in_queue.or_else(|| members(stack.target(), &cluster.id).find(|member| member.id == id))
    };
    let is_control_plane = |id: &str| member(id).is_some_and(|it| !it.tombstone && is_control_plane(it));
    let is_current = cluster.generation == generation && is_unsettled(stack, cluster) && !cluster.tombstone;
    let refusal = match note {
        Note::Founder(_) | Note::Turn(_) if !is_current => "its work has ended or been superseded",
        Note::Founder(_) if facts.bootstrapped => "it has been bootstrapped",
        Note::Founder(id) if *id != facts.founder && member(&facts.founder).is_some() => "its founder has been chosen",
        Note::Founder(id) if !is_control_plane(id) => "only a control plane can found it",
        Note::Turn(turn) if facts.turn.as_ref().is_some_and(|held| held.machine != turn.machine) => {
            "another member has the turn"
        }
        Note::Turn(turn) if balancers::contested(stack, &cluster.id, &turn.machine).is_some() => {
            "another machine of its load balancer has a turn"
        }
        Note::Turn(turn) => {
            let may_begin = |machine: &Object| match turn.purpose() {
                Purpose::Task => arbiter(stack, machine).is_some() && awaited(stack, machine).next().is_none(),
                Purpose::Upgrade | Purpose::Config => !machine.tombstone && arbiter(stack, machine).is_none(),
            };
            if member(&turn.machine).is_some_and(|machine| machine.generation == turn.generation && may_begin(machine))
            {
                return Ok(());
            }
            "that member is not waiting for the turn"
        }
        Note::EndTurn(id) => {
            let is_at_work =
                |(turn, it): (&Turn, &Object)| releases(turn, it) && !it.tombstone && is_unsettled(stack, it);
            if !facts.turn.as_ref().zip(member(id)).is_some_and(is_at_work) {
                return Ok(());
            }
            "a member's host is still using the turn"
        }
        // One that is under way may note how far it has come, since a run waits for it.
        Note::Restore(_) if facts.restore.is_none() && is_unsettled(stack, cluster) => {
            "a run is working on it; wait for that, or cancel it"
        }
        Note::Restore(restore) if !is_control_plane(&restore.founder) => "only a control plane can be restored",
        Note::Bootstrapped(_) => match okd::hindrance(stack, cluster, is_current) {
            Some(hindrance) => hindrance,
            None => return Ok(()),
        },
        Note::Founder(_) | Note::Restore(_) | Note::Restored(_) => return Ok(()),
    };
    Err(format!("{} {}: {refusal}", cluster.noun(), cluster.name))
}
