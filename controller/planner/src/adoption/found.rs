//! What the hosts have described, and whether it is free to be adopted.

use crate::clusters::Clusters;
use crate::proxmox;
use crate::world::{World, all_objects};
use std::collections::{BTreeMap, BTreeSet};
use steading_model::inventory::{Description, Inventory};
use steading_model::target::Object;

/// Each description once, with its host. What a stack holds has that as its obstacle.
pub fn descriptions(world: World<'_>) -> Vec<Description> {
    let holders: BTreeMap<_, _> = all_objects(world.state).map(|object| (object.identity(), object)).collect();
    let mut all = located(world);
    for description in &mut all {
        let holder =
            [&description.object().id, &description.marked_as].into_iter().find_map(|id| holders.get(id.as_str()));
        if let Some(holder) = holder {
            description.obstacle = held_by(holder);
        }
    }
    all
}

pub(super) fn held_by(holder: &Object) -> String {
    format!("it is {} {} of stack {}", holder.noun(), holder.name, holder.stack)
}

/// Any node of a Proxmox cluster may describe a VM, which is on only one of them.
pub(super) fn located(world: World<'_>) -> Vec<Description> {
    let clusters = Clusters::new(world);
    let (mut all, mut known) = (Vec::new(), BTreeSet::new());
    for (host, seen) in world.answers() {
        for description in &seen.descriptions {
            let object = description.object();
            let home = node_of(seen, object).and_then(|node| clusters.host_of(host, node)).unwrap_or(host);
            if known.insert((home, &object.id)) {
                let object = Some(Object { host: home.into(), ..object.clone() });
                all.push(Description { object, ..description.clone() });
            }
        }
    }
    all
}

fn node_of<'a>(seen: &'a Inventory, object: &Object) -> Option<&'a str> {
    let vmid = proxmox::of(object).map(|vm| vm.vmid).or(object.disk().map(|disk| disk.vmid)).filter(|it| *it != 0)?;
    seen.machines.iter().find(|found| found.vmid == vmid).map(|found| found.node.as_str())
}
