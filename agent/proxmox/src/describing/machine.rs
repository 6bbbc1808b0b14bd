//! A VM's config in the spec's terms.

use super::{Surroundings, id_of, uuid_from};
use crate::settings::adopted;
use crate::settings::disks::{self, EFI, SEED_SERIAL, TPM};
use crate::vm::Vm;
use crate::vm::drive::Drive;
use crate::vm::properties::{MAIN, family, same};
use std::collections::BTreeSet;
use std::net::IpAddr;
use steading_model::target::{
    Address, AttachedDisk, BootDevice, Bus, Device, DiskOptions, Firmware, HostDisk, Machine, Nic, Reference, Startup,
    device::Source, nic::Attachment,
};
use steading_model::{MIB, is_name, natural_order};

/// The most that a disk's name may be.
const LONGEST_NAME: usize = 20;

pub fn describe(around: &Surroundings<'_>, vm: &Vm, running: bool) -> Machine {
    let (is_uefi, autostart, startup) =
        (vm.get("bios") == "ovmf", same(vm.get("onboot"), "1"), vm.properties("startup"));
    let number = |key| startup.get(key)?.parse().ok();
    let startup = Startup { order: number(MAIN), delay_seconds: number("up") };
    let mut machine = Machine {
        cpus: adopted::cpus(vm),
        memory: vm.properties("memory").main().parse().unwrap_or(512) * MIB,
        firmware: if is_uefi { Firmware::Uefi } else { Firmware::Bios }.into(),
        secure_boot: is_uefi && vm.drive(EFI).as_ref().is_some_and(disks::has_secure_boot),
        tpm: vm.drive(TPM).is_some(),
        cpu_type: vm.properties("cpu").main().into(),
        machine_type: vm.properties("machine").main().into(),
        guest_agent: vm.properties("agent").flag(MAIN) == Some(true),
        no_serial_console: vm.get("serial0") != "socket",
        description: vm.notes.trim().into(),
        tags: vm.tags().into_iter().collect(),
        startup: Some(startup).filter(|startup| *startup != Startup::default()),
        protect: same(vm.get("protection"), "1"),
        stopped: !running,
        autostart,
        // One of ours that is stopped does not start with its node.
        ignore: Vec::from_iter((autostart && !running).then(|| "autostart".into())),
        devices: slots(vm, &["hostpci", "usb"]).filter_map(|slot| device(vm, slot)).collect(),
        keeps_disk: true,
        ..Machine::default()
    };
    let nics: Vec<_> = slots(vm, &["net"]).filter_map(|slot| nic(vm, slot)).collect();
    machine.boot_order = boot_order(vm, nics.first().map_or("", |nic| &nic.name));
    machine.ignore.extend(machine.boot_order.is_empty().then(|| "boot_order".into()));
    machine.nics = nics;
    machine.nics.iter_mut().take(1).for_each(|first| first.name.clear());
    add_disks(around, vm, &mut machine);
    machine
}

fn slots<'a>(vm: &'a Vm, families: &[&str]) -> std::vec::IntoIter<&'a String> {
    let mut slots: Vec<_> = vm.saved.keys().filter(|slot| families.contains(&family(slot))).collect();
    slots.sort_by_cached_key(|slot| natural_order(slot));
    slots.into_iter()
}

fn add_disks(around: &Surroundings<'_>, vm: &Vm, machine: &mut Machine) {
    let Some(boot) = vm.first_bootable() else { return };
    let storage = |drive: &Drive| Some(Reference { platform_name: drive.storage().into(), ..Reference::default() });
    (machine.storage, machine.disk_size) = (storage(&boot), boot.size());
    (machine.disk_options, machine.adopted_disk) = (Some(options(&boot)), boot.volume().into());

    let drives = slots(vm, &crate::vm::drive::BUSES).filter_map(|slot| vm.drive(slot));
    let mut volumes = BTreeSet::from([boot.volume().to_owned()]);
    let mut names: BTreeSet<_> = vm.drives().map(|drive| drive.slot).collect();
    for drive in drives.filter(|drive| drive.is_disk() && drive.serial() != SEED_SERIAL) {
        let (serial, volume, options) = (drive.serial(), drive.volume().to_owned(), options(&drive));
        let is_fit = is_name(serial) && serial.len() <= LONGEST_NAME && names.insert(serial.into());
        let name = if is_fit { serial.into() } else { drive.slot.clone() };
        if !volumes.insert(volume.clone()) {
            continue;
        }
        if volume.starts_with("/dev/disk/") && options.bus.is_some() {
            machine.host_disks.push(HostDisk { name, path: volume, options: Some(options) });
        } else if around.tie(vm, &drive).is_none() {
            machine.extra_disks.push(AttachedDisk {
                name,
                id: uuid_from(&format!("{} {volume}", id_of(around.cluster, vm))),
                platform_name: volume.clone(),
                storage: storage(&drive),
                size: drive.size(),
                options: Some(options),
                adopted: volume,
            });
        }
    }
}

fn options(drive: &Drive) -> DiskOptions {
    let bus = match family(&drive.slot) {
        "scsi" => Some(Bus::Scsi),
        "virtio" => Some(Bus::Virtio),
        "sata" => Some(Bus::Sata),
        _ => None,
    };
    let [discard, ssd, iothread, replicate, backup] =
        ["discard", "ssd", "iothread", "replicate", "backup"].map(|key| drive.properties.flag(key));
    let cache = drive.properties.get("cache").map(Into::into);
    DiskOptions { bus: bus.map(Into::into), discard, ssd, iothread, cache, replicate, backup }
}

/// Named after its slot. One with no bridge is behind QEMU's own NAT.
fn nic(vm: &Vm, slot: &str) -> Option<Nic> {
    let found = vm.properties(slot);
    let number = |key| found.get(key).and_then(|text| text.parse::<u32>().ok()).unwrap_or(0);
    let is_told = vm.drives().any(|drive| drive.is_cloud_init()) && vm.properties("cicustom").get("network").is_none();
    let told = if is_told { vm.properties(&slot.replace("net", "ipconfig")) } else { Default::default() };
    let address = |(ip, gateway)| {
        let (ip, length) = told.get(ip)?.split_once('/')?;
        let canonical = |text: &str| Some(text.parse::<IpAddr>().ok()?.to_string());
        let gateway = told.get(gateway).and_then(canonical).unwrap_or_default();
        Some(Address { ip: canonical(ip)?, prefix_length: length.parse().ok()?, gateway })
    };
    let addresses: Vec<_> = [("ip", "gw"), ("ip6", "gw6")].into_iter().filter_map(address).collect();
    let servers = vm.get("nameserver").split([' ', ',', ';']).filter(|it| it.parse::<IpAddr>().is_ok());
    Some(Nic {
        name: slot.into(),
        mac: found.get("macaddr")?.to_ascii_lowercase(),
        attachment: Some(Attachment::Bridge(found.get("bridge")?.into())),
        vlan: number("tag"),
        // 1 stands for the bridge's.
        mtu: Some(number("mtu")).filter(|mtu| *mtu != 1).unwrap_or(0),
        dhcp: addresses.iter().all(|address| address.ip.contains(':')),
        dns: servers.filter(|_| !addresses.is_empty()).map(Into::into).collect(),
        addresses,
        ..Nic::default()
    })
}

/// A port, or all functions of a card, have no key.
fn device(vm: &Vm, slot: &str) -> Option<Device> {
    let found = vm.properties(slot);
    let is_like = |form: &str| {
        let fits = |(its, wanted): (char, char)| {
            if wanted == 'x' { matches!(its, '0'..='9' | 'a'..='f') } else { its == wanted }
        };
        found.main().len() == form.len() && found.main().chars().zip(form.chars()).all(fits)
    };
    let source = match found.get("mapping") {
        Some(mapping) => Source::Mapping(mapping.into()),
        None if is_like("xxxx:xx:xx.x") => Source::Pci(found.main().into()),
        None if is_like("xxxx:xxxx") => Source::Usb(found.main().into()),
        None => return None,
    };
    Some(Device { name: slot.into(), source: Some(source) })
}

fn boot_order(vm: &Vm, first_nic: &str) -> Vec<i32> {
    let disk = vm.first_bootable().map(|drive| drive.slot).unwrap_or_default();
    let devices = adopted::boot_slots(vm).into_iter().filter_map(|slot| match slot {
        _ if slot == disk => Some(BootDevice::Disk),
        _ if slot == first_nic => Some(BootDevice::Network),
        _ => None,
    });
    devices.map(Into::into).collect()
}
