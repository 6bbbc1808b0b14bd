//! The VMs of bpg/proxmox. `proxmox_virtual_environment_vm` has lists of blocks. Its newer kinds have maps by slot, and
//! hold only what the configuration set.

use super::{Drive, add_device, nic, set_drives, usual_volume};
use crate::guest::{Guest, disk_options};
use crate::links::keys;
use crate::state::{Resource, State, Values};
use steading_model::GIB;
use steading_model::target::{DiskOptions, Startup};

const FILES: [&str; 2] = ["proxmox_virtual_environment_file", "proxmox_file"];
/// A VM does not start without these.
const FILES_OF_A_VM: [&str; 6] = [
    "cdrom.file_id",
    "hook_script_file_id",
    "initialization.user_data_file_id",
    "initialization.vendor_data_file_id",
    "initialization.network_data_file_id",
    "initialization.meta_data_file_id",
];

pub fn read<'s>(vm: &'s Resource, state: &'s State) -> Guest<'s> {
    let values = vm.values();
    let mut guest = super::guest(vm, values.text("node_name"), values.any_text(&["pool_id", "clone.pool_id"]));
    let machine = &mut guest.machine;
    machine.autostart = values.is_on("on_boot");
    machine.stopped = values.switch("started") == Some(false);
    machine.guest_agent = values.is_on("agent.enabled");
    machine.no_serial_console = !values.has("serial_device");
    machine.startup =
        Some(Startup { order: values.number("startup.order"), delay_seconds: values.number("startup.up_delay") });
    if values.has("clone") {
        guest.doubts.push("the state may lack what it took from its template".into());
    }

    drives(&mut guest);
    nics(&mut guest);
    for (kind, list, host) in [("pci", "hostpci", "id"), ("usb", "usb", "host")] {
        values.all(list).iter().for_each(|block| add_device(&mut guest, kind, block.text(host), block.text("mapping")));
    }
    guest.rests_on.extend(keys("", values, &FILES_OF_A_VM));
    guest.rests_on.extend(values.entries("cdrom").flat_map(|(_, drive)| keys("", drive, &["file_id"])));
    guest.rests_on.extend(keys("mapping ", values, &["virtiofs.mapping"]));
    let template =
        values.amount(&["clone.vm_id", "clone.source_vm_id"]).filter(|_| values.switch("clone.full") == Some(false));
    guest.rests_on.extend(template.map(|vmid| format!("template {vmid}")));

    guest.user = values.text("initialization.user_account.username").into();
    guest.authorised_keys = keys("", values, &["initialization.user_account.keys"]);
    // Each node may have a file of that ID.
    let snippets = state.with("id", values.text("initialization.user_data_file_id")).filter(|it| it.is_managed(&FILES));
    if let Some(snippet) = snippets.max_by_key(|it| it.text("node_name") == values.text("node_name")) {
        guest.set_user_data(snippet.text("source_raw.data"));
    }
    guest
}

/// The blocks of a map by slot. A list of blocks has none.
fn by_slot<'s>(values: Values<'s>, path: &str) -> impl Iterator<Item = (&'s str, Values<'s>)> + use<'s> {
    values.entries(path).filter(|(slot, _)| slot.ends_with(|last: char| last.is_ascii_digit()))
}

fn drives(guest: &mut Guest<'_>) {
    let values = guest.resource.values();
    let listed = values.all("disk").into_iter().map(|block| (block.text("interface"), block));
    let blocks = listed.filter(|(slot, _)| !slot.is_empty()).chain(by_slot(values, "disk"));
    let drives =
        blocks.filter(|(_, block)| block.text("media") != "cdrom").enumerate().map(|(index, (slot, block))| {
            let (storage, named) = (block.text("datastore_id"), block.any_text(&["path_in_datastore", "file"]));
            Drive {
                slot: slot.into(),
                volume: match named {
                    "" => usual_volume(storage, &guest.identity, index, block.any_text(&["file_format", "format"])),
                    _ if storage.is_empty() || named.contains(':') => named.into(),
                    _ => format!("{storage}:{named}"),
                },
                is_guessed: named.is_empty(),
                size: block.amount(&["size", "size_gb"]).map_or(0, |gib| u64::from(gib) * GIB),
                options: DiskOptions {
                    discard: block.switch("discard"),
                    ssd: block.switch("ssd"),
                    iothread: block.switch("iothread"),
                    replicate: block.switch("replicate"),
                    backup: block.switch("backup"),
                    ..disk_options(slot, block.text("cache"))
                },
            }
        });
    let drives = drives.collect();
    set_drives(guest, drives, values.texts("boot_order"));
}

fn nics(guest: &mut Guest<'_>) {
    let values = guest.resource.values();
    let dns: Vec<_> = values
        .texts("initialization.dns.servers")
        .chain(values.text("initialization.dns.server").split_whitespace())
        .collect();
    let blocks = values.all("network_device").into_iter().chain(by_slot(values, "network").map(|(_, block)| block));
    let configs = values.all("initialization.ip_config");
    for (index, block) in
        blocks.enumerate().filter(|(_, block)| block.switch("enabled") != Some(false) && block.has("bridge"))
    {
        let address =
            |family| configs.get(index).map(|it| it.at(family)).map(|it| (it.text("address"), it.text("gateway")));
        guest.machine.nics.push(nic(block, ["ipv4", "ipv6"].map(|family| address(family).unwrap_or_default()), &dns));
    }
    guest.seen_at.extend(values.texts("ipv4_addresses").chain(values.texts("ipv6_addresses")));
}
