//! What each host has, and how much of it is in use.

use std::collections::BTreeMap;
use steading_model::inventory::Power;
use steading_planner::{Sightings, World};
use steading_proto::rpc::Overview;

pub fn fill_in(overview: &mut Overview, world: World<'_>, sightings: &Sightings<'_>) {
    let (running, mut cpus) = (Power::Running.to_string(), BTreeMap::<&str, u32>::new());
    for machine in overview.machines.iter().filter(|machine| machine.state == running) {
        *cpus.entry(&machine.host).or_default() += machine.cpus;
    }
    for host in &mut overview.hosts {
        let Some(seen) = world.inventory(&host.name) else { continue };
        (host.cpus, host.memory) = (seen.cpus, seen.memory);
        host.cpus_in_use = cpus.get(host.name.as_str()).copied().unwrap_or(0);
        let running = seen.machines.iter().filter(|found| sightings.runs_on(&host.name, found));
        host.memory_in_use = running.map(|found| found.memory).fold(0, u64::saturating_add);
        let storages = seen.storages.iter().filter(|storage| storage.active && storage.holds_disks);
        // The usual one, or else the fullest. 0 stands for having none, which a full one must not be taken for.
        host.storage_free = storages.min_by_key(|it| (!it.usual, it.free)).map_or(0, |it| it.free.max(1));
    }
}
