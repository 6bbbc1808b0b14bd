//! What Telmate/proxmox and bpg/proxmox have in common.

mod bpg;
mod telmate;

use crate::guest::{Guest, Platform, reference};
use crate::links::{Link, keys};
use crate::state::{Resource, State, Values};
use ipnet::IpNet;
use std::collections::BTreeSet;
use steading_model::target::{Address, AttachedDisk, Device, DiskOptions, Firmware, HostDisk, Nic, Proxmox};
use steading_model::target::{device::Source, nic::Attachment};
use steading_model::{MIB, name_from};

pub const MACHINES: [&str; 6] = [
    telmate::MACHINE,
    "proxmox_virtual_environment_vm",
    "proxmox_virtual_environment_vm2",
    "proxmox_virtual_environment_cloned_vm",
    "proxmox_vm",
    "proxmox_cloned_vm",
];

pub fn read(state: &State) -> Vec<Guest<'_>> {
    let vms = state.managed(&MACHINES).filter(|vm| !is_template(vm));
    vms.map(|vm| if vm.kind == telmate::MACHINE { telmate::read(vm, state) } else { bpg::read(vm, state) }).collect()
}

/// The VMIDs of the VMs that hold a disk for another.
pub fn lenders(guests: &[Guest<'_>]) -> BTreeSet<String> {
    let lent = guests.iter().flat_map(|guest| {
        guest.rests_on.iter().filter_map(|key| key.strip_prefix("holder ")).filter(|vmid| *vmid != guest.identity)
    });
    lent.map(Into::into).collect()
}

pub fn is_template(resource: &Resource) -> bool {
    MACHINES.contains(&resource.kind.as_str()) && resource.values().is_on("template")
}

/// Telmate's ID is `NODE/qemu/VMID`, and its `vmid` is unset where Proxmox chose it.
fn vmid(vm: &Resource) -> Option<u32> {
    vm.values().amount(&["id", "vm_id", "vmid"]).or_else(|| vm.text("id").rsplit('/').next()?.parse().ok())
}

pub fn link(resource: &Resource) -> Option<Link> {
    let values = resource.values();
    let kind = resource.kind.strip_prefix("proxmox_")?;
    let of_vm = |vmid: Option<u32>| Vec::from_iter(vmid.map(|vmid| format!("vm {vmid}")));
    let (keys, needs) = match kind.strip_prefix("virtual_environment_").unwrap_or(kind) {
        _ if is_template(resource) => {
            (Vec::from_iter(vmid(resource).map(|vmid| format!("template {vmid}"))), Vec::new())
        }
        // One VM may hold another's disks, which go when it does.
        _ if MACHINES.contains(&resource.kind.as_str()) => (vec![format!("holder {}", vmid(resource)?)], Vec::new()),
        "file" | "download_file" | "cloud_init_disk" | "storage_iso" => {
            (keys("", values, &["id"]), keys("storage ", values, &["datastore_id", "storage"]))
        }
        "pool" => (keys("resource-pool ", values, &["poolid", "pool_id"]), Vec::new()),
        "pool_membership" => (of_vm(values.number("vm_id")), keys("resource-pool ", values, &["pool_id"])),
        "haresource" => {
            let vmid = values.text("resource_id").strip_prefix("vm:").and_then(|vmid| vmid.parse().ok());
            (of_vm(vmid), keys("ha-group ", values, &["group"]))
        }
        "hagroup" => (keys("ha-group ", values, &["group"]), Vec::new()),
        "replication" => (of_vm(values.number("guest")), Vec::new()),
        "firewall_rules" | "firewall_options" | "firewall_alias" | "firewall_ipset" => {
            (of_vm(Some(values.amount(&["vm_id"])?)), keys("firewall ", values, &["rule.security_group"]))
        }
        "cluster_firewall_security_group" => (keys("firewall ", values, &["name"]), Vec::new()),
        "hardware_mapping_pci" | "hardware_mapping_usb" | "hardware_mapping_dir" => {
            (keys("mapping ", values, &["name"]), Vec::new())
        }
        "network_linux_bridge" | "network_linux_vlan" | "network_linux_bond" => {
            (keys("bridge ", values, &["name"]), keys("bridge ", values, &["ports", "interface"]))
        }
        "sdn_vnet" => (keys("bridge ", values, &["id"]), keys("zone ", values, &["zone"])),
        "sdn_subnet" => (keys("bridge ", values, &["vnet"]), Vec::new()),
        kind if kind.starts_with("sdn_zone_") => (keys("zone ", values, &["id"]), keys("bridge ", values, &["bridge"])),
        kind if kind.starts_with("storage_") => (keys("storage ", values, &["id"]), Vec::new()),
        _ => return None,
    };
    Some(Link { keys, needs })
}

/// With the settings that both providers spell alike, or that only one has under these names.
fn guest<'s>(vm: &'s Resource, node: &str, pool: &str) -> Guest<'s> {
    let (values, vmid) = (vm.values(), vmid(vm));
    let host = if node.is_empty() { String::new() } else { name_from(node) };
    let mut guest = Guest::new(vm, Platform::Proxmox, vmid.map(|vmid| vmid.to_string()).unwrap_or_default(), host);
    let machine = &mut guest.machine;
    machine.proxmox = Some(Proxmox { vmid: vmid.unwrap_or(0), pool: pool.into(), ..Default::default() });
    let count = |paths: [&str; 2]| values.amount(&paths);
    let cores =
        count(["cpu.cores", "cores"]).map(|cores| cores.saturating_mul(count(["cpu.sockets", "sockets"]).unwrap_or(1)));
    machine.cpus = values.amount(&["cpu.vcores", "cpu.vcpus", "cpu.hotplugged", "vcpus"]).or(cores).unwrap_or(0);
    machine.memory =
        values.amount(&["memory", "memory.dedicated", "memory.size"]).map_or(0, |mib| u64::from(mib) * MIB);
    machine.cpu_type = values.any_text(&["cpu.type", "cpu_type", "cpu"]).into();
    machine.machine_type = values.text("machine").into();
    machine.set_firmware(if values.text("bios") == "ovmf" { Firmware::Uefi } else { Firmware::Bios });
    machine.secure_boot = values.is_on("efidisk.pre_enrolled_keys") || values.is_on("efi_disk.pre_enrolled_keys");
    machine.protect = values.is_on("protection");
    machine.tpm = values.has("tpm_state");
    machine.description = values.any_text(&["description", "desc"]).into();
    let tags = values.texts("tags").flat_map(|tags| tags.split([';', ',', ' '])).filter(|tag| !tag.is_empty());
    machine.tags = tags.map(str::to_lowercase).collect();
    guest
}

struct Drive {
    /// Such as `scsi0`.
    slot: String,
    /// `STORAGE:NAME`, or the path of a host's disk.
    volume: String,
    /// The state does not have the volume's name.
    is_guessed: bool,
    size: u64,
    options: DiskOptions,
}

/// What Proxmox calls a VM's disk. Only storages that are folders hold other formats than raw.
fn usual_volume(storage: &str, vmid: &str, number: usize, format: &str) -> String {
    let format = if format.is_empty() { "raw" } else { format };
    match format != "raw" || storage == "local" {
        true => format!("{storage}:{vmid}/vm-{vmid}-disk-{number}.{format}"),
        false => format!("{storage}:vm-{vmid}-disk-{number}"),
    }
}

/// `boot_order` has slots. Without one, the provider's first disk is taken for the boot disk.
fn set_drives<'t>(guest: &mut Guest<'_>, mut drives: Vec<Drive>, boot_order: impl Iterator<Item = &'t str>) {
    let boot_order: Vec<_> = boot_order.collect();
    let first = boot_order.iter().find_map(|slot| drives.iter().position(|drive| drive.slot == *slot));
    first.into_iter().for_each(|first| drives[..=first].rotate_right(1));
    let mut disks = Vec::new();
    for Drive { slot, volume, is_guessed, size, options } in drives {
        if volume.starts_with('/') {
            guest.machine.host_disks.push(HostDisk { name: slot, path: volume, options: Some(options) });
            continue;
        }
        if is_guessed && !disks.is_empty() {
            guest.doubts.push(format!("the state does not name the volume in {slot}, so {volume} is a guess"));
        }
        let (storage, name) = volume.split_once(':').unwrap_or_default();
        let holder = name.rsplit('/').next().and_then(|name| name.strip_prefix("vm-")?.split('-').next());
        guest.rests_on.extend(holder.map(|vmid| format!("holder {vmid}")));
        let (storage, options) = (Some(reference(storage, "")), Some(options));
        disks.push(AttachedDisk { name: slot, storage, size, options, adopted: volume, ..Default::default() });
    }
    guest.set_disks(disks);
}

/// `addresses` are as cloud-init is told: each with its prefix length and its gateway, or `dhcp` or the like.
fn nic(device: Values<'_>, addresses: [(&str, &str); 2], dns: &[&str]) -> Nic {
    let addresses = addresses.into_iter().filter_map(|(address, gateway)| {
        let address: IpNet = address.parse().ok()?;
        Some(Address {
            ip: address.addr().to_string(),
            prefix_length: address.prefix_len().into(),
            gateway: gateway.into(),
        })
    });
    Nic {
        mac: device.any_text(&["macaddr", "mac_address"]).to_ascii_lowercase(),
        attachment: Some(Attachment::Bridge(device.text("bridge").into())),
        vlan: device.amount(&["tag", "vlan_id"]).unwrap_or(0),
        // 1 stands for the bridge's.
        mtu: device.number("mtu").filter(|mtu| *mtu > 1).unwrap_or(0),
        addresses: addresses.collect(),
        dns: dns.iter().map(|server| (*server).into()).collect(),
        ..Default::default()
    }
}

/// A whole PCI device, and a USB port, have no key.
fn add_device(guest: &mut Guest<'_>, kind: &str, host: &str, mapping: &str) {
    let host = host.to_ascii_lowercase();
    let source = match kind {
        _ if !mapping.is_empty() => Source::Mapping(mapping.into()),
        "pci" if host.contains('.') => {
            Source::Pci(if host.matches(':').count() == 1 { format!("0000:{host}") } else { host })
        }
        "usb" if host.contains(':') => Source::Usb(host),
        _ => return,
    };
    let number = guest.machine.devices.iter().filter(|device| device.name.starts_with(kind)).count();
    guest.machine.devices.push(Device { name: format!("{kind}{number}"), source: Some(source) });
}
