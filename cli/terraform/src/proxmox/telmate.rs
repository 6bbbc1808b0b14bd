//! `proxmox_vm_qemu` of Telmate/proxmox. 2.9 has a list of `disk` blocks; 3.x has `disks`, nested by bus and slot, or
//! `disk` blocks whose `slot` includes the bus.

use super::{Drive, add_device, nic, set_drives, usual_volume};
use crate::guest::{Guest, disk_options};
use crate::state::{Resource, State, Values};
use steading_model::natural_order;
use steading_model::target::{DiskOptions, Startup};

pub const MACHINE: &str = "proxmox_vm_qemu";

pub fn read<'s>(vm: &'s Resource, state: &'s State) -> Guest<'s> {
    let values = vm.values();
    let node = Some(values.text("current_node")).filter(|node| !node.is_empty());
    let node = node.or(values.text("id").split_once('/').map(|(node, _)| node)).unwrap_or(values.text("target_node"));
    let mut guest = super::guest(vm, node, values.text("pool"));
    let machine = &mut guest.machine;
    machine.autostart = values.is_on("start_at_node_boot") || values.is_on("onboot");
    machine.stopped = values.any_text(&["power_state", "vm_state"]) == "stopped";
    machine.guest_agent = values.is_on("agent");
    machine.no_serial_console = !values.all("serial").iter().any(|port| port.number("id") == Some(0));
    let timing = |old, new| values.number(new).or_else(|| property(values.text("startup"), old).parse().ok());
    let (order, delay_seconds) =
        (timing("order", "startup_shutdown.order"), timing("up", "startup_shutdown.startup_delay"));
    machine.startup = Some(Startup { order, delay_seconds });

    drives(&mut guest);
    nics(&mut guest);
    devices(&mut guest);
    guest.rests_on.extend(values.amount(&["linked_vmid"]).map(|vmid| format!("template {vmid}")));
    guest
        .rests_on
        .extend(values.text("cicustom").split(',').filter_map(|file| Some(file.split_once('=')?.1.to_owned())));

    guest.user = values.any_text(&["ciuser", "ssh_user"]).into();
    guest.authorised_keys = values.text("sshkeys").lines().map(Into::into).collect();
    let seed = guest
        .rests_on
        .iter()
        .flat_map(|id| state.with("id", id))
        .find(|it| it.is_managed(&["proxmox_cloud_init_disk"]));
    if let Some(seed) = seed {
        guest.set_user_data(seed.text("user_data"));
    }
    guest
}

/// From a list such as `ip=10.0.0.5/24,gw=10.0.0.1`.
fn property<'t>(list: &'t str, key: &str) -> &'t str {
    list.split(',').find_map(|pair| pair.trim().strip_prefix(key)?.strip_prefix('=')).unwrap_or_default()
}

fn drives(guest: &mut Guest<'_>) {
    let values = guest.resource.values();
    // Each with its slot and its kind.
    let mut blocks = Vec::new();
    for (slot, holder) in values.entries("disks").flat_map(|(_, bus)| bus.entries("")) {
        blocks.extend(
            holder.entries("").filter(|(_, block)| block.has("")).map(|(kind, block)| (slot.into(), kind, block)),
        );
    }
    blocks.sort_by_cached_key(|(slot, ..): &(String, _, _)| (slot.starts_with("ide"), natural_order(slot)));
    for (index, block) in values.all("disk").into_iter().enumerate() {
        let numbered = || format!("{}{}", block.text("type"), block.number("slot").unwrap_or(index));
        blocks.push(match block.text("slot") {
            "" => (numbered(), block.text("media"), block),
            slot => (slot.into(), block.text("type"), block),
        });
    }

    let mut drives = Vec::new();
    guest.rests_on.push(values.text("iso").into());
    for (slot, kind, block) in blocks {
        let named =
            block.any_text(&["volume", "disk_file", "iso", if kind == "passthrough" { "file" } else { "volume" }]);
        if !["", "disk", "passthrough"].contains(&kind) || named.contains("cloudinit") {
            guest.rests_on.push(named.into());
            continue;
        }
        let number = block.number("id").unwrap_or(drives.len());
        let usual = || usual_volume(block.text("storage"), &guest.identity, number, block.text("format"));
        let size = block.text("size");
        drives.push(Drive {
            volume: if named.is_empty() { usual() } else { named.into() },
            is_guessed: named.is_empty(),
            size: steading_spec::size(size).or_else(|| steading_spec::size(&format!("{size}G"))).unwrap_or(0),
            options: options(&slot, block),
            slot,
        });
    }
    let order = property(values.text("boot"), "order").split(';');
    set_drives(guest, drives, order.chain([values.text("bootdisk")]));
}

fn options(slot: &str, block: Values<'_>) -> DiskOptions {
    DiskOptions {
        discard: block.switch("discard"),
        ssd: block.switch("emulatessd").or(block.switch("ssd")),
        iothread: block.switch("iothread"),
        // 2.9 says 0 both for "no" and for "unset".
        replicate: block.switch("replicate").filter(|_| block.number::<u32>("replicate") != Some(0)),
        backup: block.switch("backup"),
        ..disk_options(slot, block.text("cache"))
    }
}

fn nics(guest: &mut Guest<'_>) {
    let values = guest.resource.values();
    let dns: Vec<_> = values.text("nameserver").split([' ', ',']).filter(|server| !server.is_empty()).collect();
    let blocks = values.all("network").into_iter().enumerate();
    let mut blocks: Vec<_> = blocks.map(|(index, block)| (block.number("id").unwrap_or(index), block)).collect();
    blocks.sort_by_key(|(number, _)| *number);
    // `nat` is QEMU's own user network.
    for (number, block) in blocks.into_iter().filter(|(_, block)| !["", "nat"].contains(&block.text("bridge"))) {
        let config = values.text(&format!("ipconfig{number}"));
        let addresses =
            [("ip", "gw"), ("ip6", "gw6")].map(|(ip, gateway)| (property(config, ip), property(config, gateway)));
        guest.machine.nics.push(nic(block, addresses, &dns));
    }
    guest.seen_at.extend(["default_ipv4_address", "default_ipv6_address", "ssh_host"].map(|key| values.text(key)));
}

fn devices(guest: &mut Guest<'_>) {
    let values = guest.resource.values();
    for (kind, lists, nested) in [("pci", ["hostpci", "pci"].as_slice(), "pcis"), ("usb", &["usb"], "usbs")] {
        let listed = lists.iter().flat_map(|list| values.all(list));
        for block in listed.chain(values.entries(nested).map(|(_, slot)| slot)) {
            let host = block.any_text(&["host", "raw_id", "raw.raw_id", "device.device_id", "device_id"]);
            add_device(guest, kind, host, block.any_text(&["mapping_id", "mapping.mapping_id"]));
        }
    }
}
