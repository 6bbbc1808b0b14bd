//! What a machine wants of each of its volumes.

use super::{Timing, Want, Wish};
use crate::vm::Vm;
use crate::vm::drive::Drive;
use crate::vm::mark::BOOT;
use crate::vm::properties::family;
use steading_model::Size;
use steading_model::inventory::Difference;
use steading_model::target::{Bus, DiskOptions, Firmware, Machine};

/// An extra disk's serial number is its name, which is in lower case.
pub const BOOT_SERIAL: &str = "BOOT";
pub const SEED_SERIAL: &str = "SEED";
pub const EFI: &str = "efidisk0";
pub const TPM: &str = "tpmstate0";

/// The boot disk or an extra disk.
pub struct Wanted<'a> {
    /// In the mark.
    pub id: &'a str,
    /// In the spec.
    pub key: String,
    pub serial: &'a str,
    pub storage: &'a str,
    pub size: u64,
    pub options: &'a DiskOptions,
    /// The volume that it was when it was adopted. Empty if Steading made it.
    pub adopted: &'a str,
}

impl Wanted<'_> {
    pub fn storage_key(&self) -> String {
        if self.id == BOOT { "storage".into() } else { format!("{}.storage", self.key) }
    }

    pub fn is_on_wrong_bus(&self, drive: &Drive) -> bool {
        self.options.bus.is_some() && drive.is_attached() && family(&drive.slot) != self.options.bus().to_string()
    }
}

pub fn wanted(machine: &Machine) -> impl Iterator<Item = Wanted<'_>> {
    let boot = Wanted {
        id: BOOT,
        key: "disk".into(),
        serial: BOOT_SERIAL,
        storage: &machine.storage().platform_name,
        size: machine.disk_size,
        options: machine.disk_options(),
        adopted: &machine.adopted_disk,
    };
    [boot].into_iter().chain(machine.extra_disks.iter().map(|disk| Wanted {
        id: &disk.id,
        key: format!("extra_disks.{}", disk.name),
        serial: &disk.name,
        storage: &disk.storage().platform_name,
        size: disk.size,
        options: disk.options(),
        adopted: &disk.adopted,
    }))
}

/// The keys in the mark of the extra disks that are attached and are not to be.
pub fn unwanted<'a>(machine: &Machine, vm: &'a Vm) -> Vec<(&'a String, Drive)> {
    let dropped =
        vm.mark.disks.iter().filter(|(id, held)| held.extra && machine.extra_disks.iter().all(|disk| disk.id != **id));
    dropped.filter_map(|(id, _)| Some((id, vm.disk(id).filter(Drive::is_attached)?))).collect()
}

/// A template that boots from VirtIO may have a SCSI controller that its kernel cannot drive.
pub fn bus(options: &DiskOptions, vm: &Vm) -> &'static str {
    let boots_from_virtio = vm.disk(BOOT).is_some_and(|disk| family(&disk.slot) == "virtio");
    match options.bus.map(|_| options.bus()) {
        Some(Bus::Sata) => "sata",
        Some(Bus::Virtio) => "virtio",
        None if boots_from_virtio && options.ssd.is_none() => "virtio",
        Some(Bus::Scsi) | None => "scsi",
    }
}

/// Those that the spec gives and the bus has, each with Proxmox's default.
pub fn properties(options: &DiskOptions, slot: &str) -> Vec<(&'static str, String, &'static str)> {
    let flag = |set: Option<bool>| set.map(|on| u8::from(on).to_string());
    let all = [
        ("discard", options.discard.map(|on| if on { "on" } else { "ignore" }.into()), "ignore"),
        ("ssd", flag(options.ssd).filter(|_| family(slot) != "virtio"), "0"),
        ("iothread", flag(options.iothread).filter(|_| ["scsi", "virtio"].contains(&family(slot))), "0"),
        ("cache", options.cache.clone(), "none"),
        ("replicate", flag(options.replicate), "1"),
        ("backup", flag(options.backup), "1"),
    ];
    all.into_iter().filter_map(|(key, value, default)| Some((key, value?, default))).collect()
}

pub(super) fn options<'a>(machine: &'a Machine, vm: &'a Vm) -> impl Iterator<Item = Wish> + 'a {
    wanted(machine).filter_map(|disk| {
        let drive = vm.disk(disk.id).filter(|drive| drive.is_attached() && vm.saved.contains_key(&drive.slot))?;
        let mut properties = properties(disk.options, &drive.slot);
        let held = vm.mark.disks.get(disk.id)?;
        properties.extend(held.adopted.is_none().then(|| ("serial", held.serial.clone(), "")));
        Some(Wish::new(disk.key, drive.slot, Want::Properties(properties), Timing::Pending))
    })
}

pub fn has_secure_boot(efi_disk: &Drive) -> bool {
    efi_disk.properties.flag("pre-enrolled-keys") == Some(true)
}

pub fn needs_efi_disk(machine: &Machine, vm: &Vm) -> bool {
    let does_without = vm.mark.adopted.as_ref().is_some_and(|adopted| adopted.lacks_efi_disk);
    let secure_boot = vm.drive(EFI).as_ref().map(has_secure_boot).or(does_without.then_some(false));
    machine.firmware() == Firmware::Uefi && secure_boot != Some(machine.secure_boot)
}

/// In what it takes a task to change.
pub fn differences(machine: &Machine, vm: &Vm, running: bool) -> Vec<Difference> {
    let mut found = Vec::new();
    let mut differs = |key: &str, is: &dyn ToString, should_be: &dyn ToString, only_when_off: bool| {
        let (key, waits) = (key.to_owned(), only_when_off && running);
        found.push(Difference {
            key,
            found: is.to_string(),
            wanted: should_be.to_string(),
            needs_restart: waits,
            is_saved: waits,
        });
    };
    for disk in wanted(machine) {
        match vm.disk(disk.id).filter(Drive::is_attached) {
            None => differs(&disk.key, &"detached", &"attached", false),
            Some(drive) if drive.storage() != disk.storage => {
                differs(&disk.storage_key(), &drive.storage(), &disk.storage, false)
            }
            Some(drive) if drive.size() < disk.size => differs(&disk.key, &Size(drive.size()), &Size(disk.size), false),
            Some(drive) if disk.is_on_wrong_bus(&drive) => {
                differs(&disk.key, &family(&drive.slot), &disk.options.bus(), true)
            }
            Some(drive) if running && !vm.live.contains_key(&drive.slot) => {
                differs(&disk.key, &"detached", &"attached", true)
            }
            Some(_) => {}
        }
    }
    for (id, _) in unwanted(machine, vm) {
        differs(&format!("extra_disks.{}", vm.mark.disks[id].name()), &"attached", &"detached", true);
    }
    let secure_boot = vm.drive(EFI).as_ref().map(has_secure_boot);
    if needs_efi_disk(machine, vm) {
        differs(
            "secure_boot",
            &secure_boot.map_or("no EFI disk".into(), |on| on.to_string()),
            &machine.secure_boot,
            true,
        );
    }
    if vm.drive(TPM).is_some() != machine.tpm {
        differs("tpm", &!machine.tpm, &machine.tpm, true);
    }
    found
}
