//! `libvirt_domain`.

use super::surroundings::Surroundings;
use super::{bytes, path_of};
use crate::guest::{Guest, Platform, disk_options, reference};
use crate::links::keys;
use crate::state::{Resource, Values};
use steading_model::target::{
    Address, AttachedDisk, Device, Firmware, HostDisk, Machine, Nic, device, nic::Attachment,
};

const AGENT_CHANNEL: &str = "org.qemu.guest_agent.0";

pub fn read<'s>(domain: &'s Resource, around: &Surroundings<'s>) -> Guest<'s> {
    let values = domain.values();
    let mut guest = Guest::new(domain, Platform::Libvirt, values.any_text(&["uuid", "id"]).into(), String::new());
    guest.machine = settings(values);
    disks(&mut guest, around);
    nics(&mut guest, around);
    let media =
        ["cloudinit", "coreos_ignition", "kernel", "initrd", "os.kernel", "os.initrd", "sys_info.fw_cfg.entry.file"];
    guest.rests_on.extend(keys("", values, &media).iter().map(|id| path_of(id).to_owned()));

    let volumes: Vec<_> = guest.rests_on.iter().filter_map(|key| around.volume(key)).collect();
    let mut seeds =
        volumes.into_iter().map(|volume| around.volume(volume.text("create.content.url")).unwrap_or(volume));
    if let Some(seed) = seeds.find(|seed| seed.kind == "libvirt_cloudinit_disk") {
        guest.set_user_data(seed.text("user_data"));
    }
    if values.has("xml.xslt") {
        guest.doubts.push("its stylesheet may have changed what the state says".into());
    }
    guest
}

fn settings(values: Values<'_>) -> Machine {
    let is_old = !values.has("uuid");
    let unit = if is_old { "MiB" } else { values.any_text(&["memory_unit", "unit"]) };
    let loader = values.any_text(&["firmware", "os.firmware", "os.loader", "os.loader_path"]).to_ascii_lowercase();
    let is_uefi = ["efi", "ovmf", "edk2"].iter().any(|word| loader.contains(word));
    let is_q35 = values.any_text(&["machine", "os.machine", "os.type_machine"]).contains("q35");
    let tpms = [values.all("tpm"), values.all("devices.tpms")].concat();
    let pci =
        values.all("devices.hostdevs.subsys_pci.source.address").into_iter().enumerate().map(|(index, address)| {
            let [domain, bus, slot, function] =
                ["domain", "bus", "slot", "function"].map(|part| address.number(part).unwrap_or(0_u32));
            let source = device::Source::Pci(format!("{domain:04x}:{bus:02x}:{slot:02x}.{function:x}"));
            Device { name: format!("pci{}", index + 1), source: Some(source) }
        });
    Machine {
        cpus: values.amount(&["vcpu_current", "vcpu"]).unwrap_or(0),
        memory: bytes(values.number("memory"), if unit.is_empty() { "KiB" } else { unit }),
        firmware: if is_uefi { Firmware::Uefi } else { Firmware::Bios }.into(),
        secure_boot: values.is_on("os.loader_secure") || loader.contains("secboot"),
        tpm: tpms.iter().any(|tpm| tpm.text("backend_type") == "emulator" || tpm.has("backend.emulator")),
        machine_type: if is_q35 && !is_uefi { "q35" } else { "" }.into(),
        // Up to 0.8 every domain got the channel, whatever its `qemu_agent`.
        guest_agent: is_old || values.texts("devices.channels.target.virt_io.name").any(|name| name == AGENT_CHANNEL),
        no_serial_console: !values.has("devices.serials")
            && ![values.all("console"), values.all("devices.consoles")].concat().into_iter().any(is_serial),
        description: values.text("description").into(),
        autostart: values.is_on("autostart"),
        stopped: !values.switch("running").unwrap_or(is_old),
        devices: pci.collect(),
        ..Default::default()
    }
}

fn is_serial(console: Values<'_>) -> bool {
    ["", "serial"].contains(&console.any_text(&["target_type", "target.type"]))
}

fn disks<'s>(guest: &mut Guest<'s>, around: &Surroundings<'s>) {
    let (values, mut disks) = (guest.resource.values(), Vec::new());
    let mut drives = [values.all("disk"), values.all("devices.disks")].concat();
    drives.sort_by_key(|drive| drive.number("boot.order").unwrap_or(u32::MAX));
    // Up to 0.8 a disk's place among the blocks gave it its letter.
    for (drive, letter) in drives.into_iter().zip(('a'..='z').cycle()) {
        let in_pool = [["source.pool", "source.volume"], ["source.volume.pool", "source.volume.volume"]];
        let in_pool =
            in_pool.map(|paths| paths.map(|path| drive.text(path))).into_iter().find(|[pool, _]| !pool.is_empty());
        let paths = [
            "volume_id",
            "file",
            "block_device",
            "source.file",
            "source.file.file",
            "source.block",
            "source.block.dev",
        ];
        let key = in_pool.map_or_else(|| drive.any_text(&paths).into(), |parts| parts.join("/"));
        let volume = around.volume(&key);
        let path = volume.map_or(key.as_str(), |volume| volume.values().any_text(&["path", "id"])).to_owned();
        guest.rests_on.push(key);
        guest.rests_on.extend(in_pool.map(|[pool, _]| format!("pool {pool}")));
        if !["", "disk"].contains(&drive.text("device"))
            || drive.is_on("read_only")
            || path.is_empty()
            || path.ends_with(".iso")
        {
            continue;
        }
        let bus = if drive.is_on("scsi") { "scsi" } else { drive.text("target.bus") };
        let name = match drive.any_text(&["serial", "target.dev"]) {
            "" => format!("{}d{letter}", if bus == "scsi" { 's' } else { 'v' }),
            name => name.into(),
        };
        let options = Some(disk_options(bus, drive.text("driver.cache")));
        if path.starts_with("/dev/disk/") && !disks.is_empty() {
            guest.machine.host_disks.push(HostDisk { name, path, options });
            continue;
        }
        let storage = volume.map(|volume| around.pool(volume.text("pool"), &path));
        let size = volume.map_or(0, |volume| around.size(volume));
        disks.push(AttachedDisk { name, storage, size, options, adopted: path, ..Default::default() });
    }
    guest.set_disks(disks);
}

fn nics<'s>(guest: &mut Guest<'s>, around: &Surroundings<'s>) {
    let values = guest.resource.values();
    let interfaces = [values.all("network_interface"), values.all("devices.interfaces")].concat();
    for interface in &interfaces {
        let mac = interface.any_text(&["mac", "mac.address"]).to_ascii_lowercase();
        let (id, name) = (
            interface.text("network_id"),
            interface.any_text(&["network_name", "source.network", "source.network.network"]),
        );
        let bridge = interface.any_text(&["bridge", "source.bridge", "source.bridge.bridge"]);
        let network = around.network(id, name);
        let attachment = match network {
            Some(network) => Attachment::Network(reference(network.text("name"), network.text("id"))),
            None if !name.is_empty() => Attachment::Network(reference(name, "")),
            None if !bridge.is_empty() => Attachment::Bridge(bridge.into()),
            None => continue,
        };
        // Up to 0.8 `addresses` may as well be leases, so only a network's own reservations are taken for fixed.
        let reservations = network.iter().flat_map(|network| network.values().all("ips.dhcp.hosts"));
        let reserved = reservations.filter(|host| !mac.is_empty() && host.text("mac").eq_ignore_ascii_case(&mac));
        guest.seen_at.extend(interface.texts("addresses"));
        guest.machine.nics.push(Nic {
            attachment: Some(attachment),
            addresses: reserved.map(|host| Address { ip: host.text("ip").into(), ..Default::default() }).collect(),
            vlan: interface.number("vlan.tags.id").unwrap_or(0),
            portgroup: interface.any_text(&["source.portgroup", "source.network.port_group"]).into(),
            dhcp: true,
            mac,
            ..Default::default()
        });
    }
    let direct = ["macvtap", "vepa", "private", "passthrough", "source.dev", "source.direct.dev"];
    if let Some(device) =
        interfaces.iter().map(|it| it.any_text(&direct)).find(|it| !it.is_empty() && guest.machine.nics.is_empty())
    {
        guest.machine.nics.push(Nic {
            attachment: Some(Attachment::Bridge(device.into())),
            dhcp: true,
            ..Default::default()
        });
    }
    let naming = [&guest.name, &guest.identity].map(|known| around.state.with("domain", known)).into_iter().flatten();
    let lookups = naming.filter(|it| it.kind == "libvirt_domain_interface_addresses");
    guest.seen_at.extend(lookups.flat_map(|lookup| lookup.values().texts("interfaces.addrs.addr")));
}
