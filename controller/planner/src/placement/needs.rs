//! Whether a host has what a new machine needs. `checks` and `capacity` say what is lacking on the one that is chosen.

use steading_model::inventory::{Inventory, Storage};
use steading_model::spec::{Machine, Mode, Spec};
use steading_model::target::image::Source;
use steading_spec::defaults;

pub(super) fn are_met(spec: &Spec, machine: &Machine, seen: &Inventory) -> bool {
    has_networks(spec, machine, seen)
        && has_image(spec, machine, seen)
        && holds(spec, seen, machine.storage.as_deref(), machine.disk_size.unwrap_or(defaults::DISK))
        && machine.extra_disks.iter().all(|disk| holds(spec, seen, disk.storage.as_deref(), disk.size))
}

fn has_networks(spec: &Spec, machine: &Machine, seen: &Inventory) -> bool {
    machine.nics.iter().filter_map(|nic| spec.networks.get(&nic.network)).all(|network| match network.mode() {
        Mode::Nat => true,
        Mode::Bridge => seen.interfaces.iter().any(|found| found.name == network.device && found.bridge),
        Mode::Existing => seen.networks.iter().any(|found| found.platform_name == network.device && found.active),
    })
}

fn has_image(spec: &Spec, machine: &Machine, seen: &Inventory) -> bool {
    let source = machine.image.as_ref().and_then(|name| spec.images.get(name)?.source.as_ref());
    let Some(Source::Volume(volume)) = source else { return true };
    seen.volumes.iter().any(|found| found.pool == volume.pool && found.name == volume.name && found.writer.is_empty())
}

fn holds(spec: &Spec, seen: &Inventory, storage: Option<&str>, size: u64) -> bool {
    let folder_holds = |path: &str| seen.free_space.get(path).is_none_or(|free| *free >= size);
    let storage_holds = |found: &Storage| found.active && !found.path.is_empty() && found.free >= size;
    match storage.map(|name| (name, spec.pools.get(name))) {
        Some((_, Some(pool))) => folder_holds(&pool.path),
        Some((name, None)) => seen.storages.iter().any(|found| found.platform_name == name && storage_holds(found)),
        None => match seen.storages.iter().find(|found| found.usual) {
            Some(usual) => storage_holds(usual),
            None => folder_holds(&crate::storage::fallback_path(&spec.name)),
        },
    }
}
