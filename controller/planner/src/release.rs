//! Handing things back. They lose their marks and leave the record, and nothing else happens to them.

use crate::changes::{UNDER_WAY, change, sort_key};
use crate::cloud::in_words;
use crate::sightings::{Presence, Sightings};
use crate::{Plan, World};
use std::collections::BTreeSet;
use steading_model::spec::Problem;
use steading_model::state::{Action, Proposal, Stack};
use steading_model::target::{Handover, Object};

fn is_pending(stack: &Stack, object: &Object) -> bool {
    stack.facts_of(object).settled < object.generation
}

/// Something other than a mark is being changed about it, so that it might be handed back half done.
fn is_busy(stack: &Stack, object: &Object) -> bool {
    let holds_turn = |facts: &steading_model::state::Facts| {
        facts.cluster.as_ref().and_then(|it| it.turn.as_ref()).is_some_and(|turn| turn.machine == object.id)
    };
    (is_pending(stack, object) && object.handover() == Handover::None) || stack.facts.values().any(holds_turn)
}

/// Plans to hand back a whole stack.
pub fn release(stack: &Stack, world: World<'_>) -> Result<Plan, Vec<Problem>> {
    let objects = || stack.target().objects.values();
    let refusal = |message: String, help: String| Err(vec![Problem::new("", "", "", message).help(help)]);
    if let Some(busy) = objects().find(|object| is_busy(stack, object)) {
        let message = format!("{} {} is in the middle of a change", busy.noun(), busy.name);
        let run = stack.run;
        return refusal(message, format!("let run {run} end, or apply the spec again if that has failed"));
    }
    if let Some(copy) = objects().find(|object| !object.remnant_of.is_empty()) {
        let message = format!("a move left a copy of {} {} on {}", copy.kind(), copy.name, copy.host);
        return refusal(message, "first apply the spec again, which deletes it".into());
    }
    let mut plan = propose(stack, |_| true);
    let places: BTreeSet<_> = objects().map(|object| object.host.as_str()).filter(|host| !host.is_empty()).collect();
    plan.notices.extend(places.into_iter().filter(|place| world.inventory(place).is_none()).map(|place| {
        format!(
            "{} is unavailable ({}): what is there waits for it, unless `steading host remove {place} --forget` drops it",
            in_words(place),
            world.why_unknown(place)
        )
    }));
    Ok(plan)
}

/// Plans to hand back a machine and its extra disks. The plan has no changes if their marks are out of reach, and it
/// is then for the caller to drop them from the record.
pub fn forget(stack: &Stack, id: &str, world: World<'_>) -> Plan {
    let objects = &stack.target().objects;
    let Some(machine) = objects.get(id) else { return Plan::default() };
    let disks = machine.machine().into_iter().flat_map(|machine| &machine.extra_disks);
    let ids: BTreeSet<_> = disks.map(|disk| disk.id.as_str()).chain([id]).collect();
    let mut parts = objects.values().filter(|object| ids.contains(object.identity()));
    let obstacle = if world.inventory(&machine.host).is_none() {
        format!("{} is unavailable ({})", in_words(&machine.host), world.why_unknown(&machine.host))
    } else if Sightings::new(world).presence(machine) == Presence::Unknown {
        "its Proxmox node does not answer".into()
    } else if machine.handover() == Handover::Release {
        "it was to be released before, and has not been".into()
    } else if parts.any(|part| !part.remnant_of.is_empty() || is_busy(stack, part)) {
        "it is in the middle of a change".into()
    } else {
        return propose(stack, |object| ids.contains(object.id.as_str()));
    };
    let notice = format!("{obstacle}, so machine {} keeps Steading's mark, which does no harm", machine.name);
    Plan { notices: vec![notice], ..Default::default() }
}

/// The next generation of an object that is handed back.
pub(crate) fn released(prior: &Object) -> Object {
    let (generation, handover) = (prior.generation + 1, Handover::Release.into());
    let mut object = Object { generation, handover, tombstone: false, after: Vec::new(), ..prior.clone() };
    // It does not go down, so it waits for no turn.
    if let Some(machine) = object.machine_mut() {
        machine.balancer_turn.clear();
        machine.membership.iter_mut().for_each(|seat| seat.needs_turn = false);
    }
    object
}

fn propose(stack: &Stack, leaves: impl Fn(&Object) -> bool) -> Plan {
    let (mut target, mut changes) = (stack.target().clone(), Vec::new());
    for object in target.objects.values_mut() {
        if leaves(object) {
            let note = match object.load_balancer() {
                Some(_) => "it goes on serving the members that it has now",
                None if object.tombstone => "its deletion had failed, and is called off",
                None => "",
            };
            changes.push(change(object, Action::Release, Vec::new(), note));
            *object = released(object);
        } else if is_pending(stack, object) {
            changes.push(change(object, crate::changes::work_on(object), Vec::new(), UNDER_WAY));
        }
    }
    changes.sort_by_cached_key(sort_key);
    let proposal = Proposal { target: Some(target), parent: stack.run, changes, ..Default::default() };
    Plan { proposal, ..Default::default() }
}
