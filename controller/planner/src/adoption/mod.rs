//! Taking over what is there already.
//!
//! A spec that adopts is planned in a [`Pretence`]: a copy of the world in which each described thing is stored, whole
//! and marked. So unset keys are pinned as for anything that exists, and what would be an edit is a difference, which
//! `changes::adoption` refuses. `found` reads the descriptions, `search` matches them with the spec, `priors` makes stored
//! objects of them, and `pins` says what an adopted machine keeps from then on.

mod found;
pub(crate) mod pins;
mod priors;
mod search;

pub use found::descriptions;

use crate::draft::new_stack_id;
use crate::proxmox;
use crate::world::{Inventories, World};
use std::collections::BTreeSet;
use steading_model::inventory::{self, Inventory, Power};
use steading_model::spec::{Problem, Spec};
use steading_model::state::{Facts, Stack, State, Target};
use steading_model::target::{Handover, Object, object::Body};

/// It was to be adopted, and may not have its mark.
pub(crate) fn is_unfinished(stack: &Stack, object: &Object) -> bool {
    let facts = stack.facts_of(object);
    object.handover() == Handover::Adopt && (facts.failed || facts.settled < object.generation)
}

/// The kind, the name and the identity of everything but disks that the spec adopts. Disks come with their machines.
fn wishes(spec: &Spec) -> impl Iterator<Item = (&'static str, &String, &String)> {
    let machines = spec.machines.iter().filter_map(|it| Some(("machine", &it.name, it.adopt.as_ref()?)));
    let networks = spec.networks.iter().filter_map(|(name, it)| Some(("network", name, it.adopt.as_ref()?)));
    let pools = spec.pools.iter().filter_map(|(name, it)| Some(("pool", name, it.adopt.as_ref()?)));
    let groups = spec.adopted_security_groups.iter().map(|(name, identity)| ("security_group", name, identity));
    machines.chain(networks).chain(pools).chain(groups)
}

pub(crate) fn is_wished(spec: &Spec, object: &Object) -> bool {
    wishes(spec).any(|(kind, name, _)| kind == object.kind() && *name == object.name)
}

/// The identities that the hosts must describe before `spec` is planned.
pub(crate) fn to_describe(spec: &Spec, state: &State) -> Vec<String> {
    let stack = state.stack(&spec.name);
    let adopted = stack.iter().flat_map(|stack| stack.target().objects.values()).filter(|it| it.is_adopted());
    let (open, done): (Vec<_>, Vec<_>) = adopted.partition(|it| stack.is_some_and(|stack| is_unfinished(stack, it)));
    let done: BTreeSet<_> = done.into_iter().map(|it| (it.kind(), &it.name, &it.adopted)).collect();
    let new = wishes(spec).filter(|wish| !done.contains(wish)).map(|(.., identity)| identity);
    let again = open.into_iter().filter(|it| it.disk().is_none()).map(|it| &it.adopted);
    new.chain(again).cloned().collect::<BTreeSet<_>>().into_iter().collect()
}

pub(crate) struct Pretence {
    state: State,
    inventories: Inventories,
    /// The IDs of what is only pretended to be adopted.
    pub ids: BTreeSet<String>,
}

impl Pretence {
    /// None if there is nothing left to adopt.
    pub fn of(spec: &Spec, world: World<'_>, seed: &[u8; 32]) -> Result<Option<Self>, Vec<Problem>> {
        let matches = search::run(spec, world)?;
        if matches.adopted.is_empty() {
            return Ok(None);
        }
        let (mut state, mut inventories) = (world.state.clone(), world.inventories.clone());
        let stack = state.stacks.entry(spec.name.clone()).or_default();
        let mut ids = BTreeSet::new();
        for (mut object, marked_as) in priors::of(spec, stack, &matches) {
            // An attempt that is under way goes on, and one that has failed is made again.
            let earlier = stack.target().objects.get(&object.id);
            object.generation = earlier.map_or(1, |it| it.generation.max(stack.facts_of(it).settled + 1));
            if let Some(Ok(seen)) = inventories.get_mut(&object.host) {
                show_as_marked(seen, &object, &marked_as);
            }
            let facts = Facts { created: true, complete: true, settled: object.generation, ..Default::default() };
            stack.facts.insert(object.id.clone(), facts);
            ids.insert(object.id.clone());
            let target = stack.target.get_or_insert_with(|| Target {
                id: new_stack_id(seed),
                name: spec.name.clone(),
                repair_drift: spec.repair_drift,
                ..Default::default()
            });
            target.objects.insert(object.id.clone(), object);
        }
        Ok(Some(Self { state, inventories, ids }))
    }

    pub fn world(&self) -> World<'_> {
        World { state: &self.state, inventories: &self.inventories }
    }
}

fn show_as_marked(seen: &mut Inventory, object: &Object, marked_as: &str) {
    let is_it = |id: &str| !id.is_empty() && [object.id.as_str(), &object.adopted, marked_as].contains(&id);
    let platform_name = object.platform_name.clone();
    match &object.body {
        Some(Body::Machine(machine)) => {
            let vmid = proxmox::of(object).map(|vm| vm.vmid);
            let listed = seen.machines.extract_if(.., |found| is_it(&found.id) || Some(found.vmid) == vmid).next();
            let power = if machine.stopped { Power::Stopped } else { Power::Running }.into();
            let found = listed.unwrap_or(inventory::Machine { platform_name, power, ..Default::default() });
            seen.machines.push(inventory::Machine { id: object.id.clone(), marked: true, compared_with: 0, ..found });
        }
        Some(Body::Disk(disk)) => {
            let (pool, location) = (disk.storage().platform_name.clone(), object.adopted.clone());
            seen.volumes.push(inventory::Volume {
                pool,
                name: platform_name,
                size: disk.size,
                location,
                ..Default::default()
            });
        }
        _ => {
            let groups =
                seen.region.iter_mut().flat_map(|it| it.security_groups.iter_mut().chain(&mut it.server_groups));
            let networks = seen.networks.iter_mut().map(|found| &mut found.id);
            let ids = groups.map(|found| &mut found.id).chain(networks);
            ids.filter(|id| is_it(id)).for_each(|id| id.clone_from(&object.id));
        }
    }
}
