//! Whether a host has what a machine needs. For a new one, `checks` and `capacity` say what the chosen host lacks.

use crate::describe::device_name;
use crate::networks::on_proxmox;
use crate::proxmox::routes::template_name;
use steading_model::Size;
use steading_model::inventory::{Inventory, Storage};
use steading_model::spec::{Machine, Mode, Network, Nic, Spec};
use steading_model::target::{device, image::Source};
use steading_spec::defaults;

/// What the host lacks, if anything. A machine that `exists` needs no image.
pub(super) fn lack(spec: &Spec, machine: &Machine, exists: bool, seen: &Inventory) -> Option<String> {
    let networks = || machine.nics.iter().filter_map(|nic| spec.networks.get(&nic.network));
    let disks = machine.extra_disks.iter().map(|disk| (disk.storage.as_deref(), disk.size));
    let mut disks = disks.chain([(machine.storage.as_deref(), machine.disk_size.unwrap_or(defaults::disk(machine)))]);
    let sources = || machine.devices.iter().filter_map(|device| device.source.as_ref());
    let mut devices = sources().map(device_name).chain(machine.host_disks.iter().map(|disk| disk.path.as_str()));
    let features = [
        ("startup", machine.startup.is_some()),
        ("tpm", machine.tpm),
        ("libvirt.xslt", !machine.xslt.is_empty()),
        ("secure_boot", machine.secure_boot),
        ("vlan", networks().any(|network| network.vlan != 0)),
        ("mapping", sources().any(|source| matches!(source, device::Source::Mapping(_)))),
    ];
    let is_free = |name: &&str| seen.devices.iter().any(|found| found.name == *name && found.user.is_empty());
    networks()
        .find_map(|network| lacks_network(network, seen))
        .or_else(|| (!exists && !has_image(spec, machine, seen)).then(|| "its image".into()))
        .or_else(|| machine.nics.iter().find_map(|nic| lacks_portgroup(nic, spec.networks.get(&nic.network)?, seen)))
        .or_else(|| (!machine.xslt.is_empty() && seen.cluster.is_some()).then(|| "libvirt".into()))
        .or_else(|| disks.find_map(|(storage, size)| lacks_room(spec, seen, storage, size, exists)))
        .or_else(|| devices.find(|name| !is_free(name)).map(Into::into))
        .or_else(|| {
            let lacking = features.into_iter().find(|(key, is_used)| *is_used && seen.lacks.contains_key(*key));
            lacking.map(|(key, _)| format!("what `{key}` needs"))
        })
}

pub(crate) fn has_template(spec: &Spec, machine: &Machine) -> bool {
    machine.image.as_ref().and_then(|name| template_name(spec.images.get(name)?)).is_some()
}

fn lacks_network(network: &Network, seen: &Inventory) -> Option<String> {
    let meant = if seen.cluster.is_some() { on_proxmox(network) } else { Some(network.clone()) };
    let Some(network) = meant else { return Some("NAT networks".into()) };
    let name = &network.device;
    match network.mode() {
        Mode::Bridge if !seen.interfaces.iter().any(|found| found.name == *name && found.bridge) => {
            Some(format!("the bridge {name}"))
        }
        Mode::Existing if !seen.networks.iter().any(|found| found.platform_name == *name && found.active) => {
            Some(format!("the network {name}"))
        }
        _ => None,
    }
}

fn lacks_portgroup(nic: &Nic, network: &Network, seen: &Inventory) -> Option<String> {
    let portgroup = nic.portgroup.as_ref().or(network.portgroup.as_ref())?;
    let found = seen.networks.iter().find(|found| found.platform_name == network.device);
    found.is_none_or(|found| !found.portgroups.contains(portgroup)).then(|| format!("the portgroup {portgroup}"))
}

fn has_image(spec: &Spec, machine: &Machine, seen: &Inventory) -> bool {
    match machine.image.as_ref().and_then(|name| spec.images.get(name)?.source.as_ref()) {
        Some(Source::Volume(volume)) => {
            seen.volumes.iter().any(|it| it.pool == volume.pool && it.name == volume.name && it.writer.is_empty())
        }
        Some(Source::ProxmoxTemplate(name)) => seen.cluster.as_ref().is_some_and(|it| it.template(name).is_ok()),
        _ => true,
    }
}

fn lacks_room(spec: &Spec, seen: &Inventory, storage: Option<&str>, size: u64, exists: bool) -> Option<String> {
    let folder_holds =
        |path: &str| seen.cluster.is_none() && seen.free_space.get(path).is_none_or(|free| *free >= size);
    let storage_holds = |it: &Storage| it.active && it.holds_disks && (it.free >= size || (it.shared && exists));
    let holds = match storage.map(|name| (name, spec.pools.get(name))) {
        Some((_, Some(pool))) => folder_holds(&pool.path),
        Some((name, None)) => seen.storages.iter().any(|found| found.platform_name == name && storage_holds(found)),
        None => match seen.storages.iter().find(|found| found.usual) {
            Some(usual) => storage_holds(usual),
            None => folder_holds(&crate::storage::fallback_path(&spec.name)),
        },
    };
    (!holds).then(|| format!("{} in {}", Size(size), storage.unwrap_or("its usual storage")))
}
