//! What of a VM can go along to another platform: what its disks hold.

use super::role;
use crate::settings::disks::{self, EFI, Wanted};
use crate::vm::Vm;
use crate::vm::drive::Drive;
use crate::vm::mark::{BOOT, SEED};
use crate::vm::properties::family;
use std::collections::BTreeMap;
use steading_driver::carrier::contents;
use steading_model::target::{Bus, Machine};
use steading_proto::rpc::{Contents, Part};

pub fn content_role(disk: &Wanted<'_>) -> String {
    if disk.id == BOOT { contents::BOOT_ROLE.into() } else { contents::extra_role(disk.serial) }
}

/// `own` are its attached volumes by their keys in the mark, and `parts` their sizes.
pub fn describe(machine: &Machine, vm: &Vm, own: &BTreeMap<String, Drive>, parts: &[Part]) -> Contents {
    let disk = |(key, drive): (&String, &Drive)| {
        let wanted = disks::wanted(machine).find(|disk| disk.id == key);
        let size = parts.iter().find(|part| part.role == role(&drive.slot)).map(|part| part.size);
        let stays = || format!("its {} ({}) has no place in the spec, and would be lost", drive.slot, drive.volume());
        let (wanted, size) = wanted.zip(size).ok_or_else(stays)?;
        Ok(contents::part(content_role(&wanted), size, bus(vm, drive)?))
    };
    let device = vm.saved.keys().find(|key| ["hostpci", "virtiofs"].contains(&family(key)));
    let disks = match device {
        Some(key) => Err(format!("its {key} ties it to its node")),
        None => own.iter().filter(|(key, _)| ![SEED, EFI].contains(&key.as_str())).map(disk).collect(),
    };
    match disks {
        Ok(disks) => Contents {
            disks,
            uefi: vm.get("bios") == "ovmf",
            q35: vm.get("machine").contains("q35"),
            has_seed: own.contains_key(SEED),
            obstacle: String::new(),
        },
        Err(obstacle) => Contents { obstacle, ..Contents::default() },
    }
}

/// A guest may have no driver for any controller but the one that it runs with.
fn bus(vm: &Vm, drive: &Drive) -> Result<Bus, String> {
    let slot = &drive.slot;
    match family(slot) {
        "virtio" => Ok(Bus::Virtio),
        "sata" => Ok(Bus::Sata),
        "scsi" if vm.get("scsihw").starts_with("virtio-scsi") => Ok(Bus::Scsi),
        "scsi" => Err(format!("its {slot} is not on VirtIO SCSI; first see that it boots with that as its `scsihw`")),
        _ => Err(format!("its {slot} is on IDE; first give it a `bus` where it is")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn contents_of(drives: &[(&str, &str)], settings: &[(&str, &str)]) -> Contents {
        let saved = settings.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        let drive = |(key, slot): &(&str, &str)| (key.to_string(), Drive::parse(slot, "s:vm-7-disk-0").unwrap());
        let part = |(_, slot): &(&str, &str)| Part { role: role(slot), size: 512, ..Part::default() };
        let (own, parts) = (drives.iter().map(drive).collect(), Vec::from_iter(drives.iter().map(part)));
        describe(&Machine::default(), &Vm { saved, ..Vm::default() }, &own, &parts)
    }

    #[test]
    fn what_would_be_lost_or_could_not_boot_is_an_obstacle() {
        let boot = (BOOT, "virtio0");
        let plain = contents_of(&[boot, (SEED, "virtio15"), (EFI, EFI)], &[]);
        assert_eq!(plain.disks, [contents::part(contents::BOOT_ROLE.into(), 512, Bus::Virtio)]);
        assert!(plain.has_seed && plain.obstacle.is_empty());
        let obstacles = [
            (contents_of(&[boot, ("image-scsi1", "scsi1")], &[]), "scsi1 (s:vm-7-disk-0) has no place"),
            (contents_of(&[boot, (disks::TPM, disks::TPM)], &[]), "would be lost"),
            (contents_of(&[(BOOT, "scsi0")], &[("scsihw", "pvscsi")]), "not on VirtIO SCSI"),
            (contents_of(&[(BOOT, "ide0")], &[]), "on IDE"),
            (contents_of(&[boot], &[("hostpci0", "01:00")]), "hostpci0 ties it"),
        ];
        for (contents, words) in obstacles {
            assert!(contents.obstacle.contains(words) && contents.disks.is_empty(), "{contents:?}");
        }
    }
}
