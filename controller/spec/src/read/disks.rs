//! The boot disk, extra disks and whole disks of the host.

use super::fields::Fields;
use super::machines::Merged;
use super::settings::{Merge, Setting, settings};
use super::{Reader, adoption, names, pools, scalars};
use crate::report::Mistake;
use crate::yaml::Node;
use crate::{keys, limits};
use std::collections::HashMap;
use steading_model::spec;
use steading_model::target::{Bus, DiskOptions, HostDisk};

settings!(Disk {
    size: Setting<u64> => replace,
    storage: Setting<String> => replace,
    keep: Setting<bool> => replace,
    adopt: Setting<String> => replace,
    device: Setting<String> => replace,
    bus: Setting<Bus> => replace,
    discard: Setting<bool> => replace,
    ssd: Setting<bool> => replace,
    iothread: Setting<bool> => replace,
    cache: Setting<&'static str> => replace,
    replicate: Setting<bool> => replace,
    backup: Setting<bool> => replace,
});

pub fn too_many() -> Mistake {
    Mistake::new(format!("a machine has at most {} extra disks", limits::EXTRA_DISKS))
}

impl Reader<'_> {
    pub(super) fn boot_disk(&mut self, node: &Node) -> Option<Disk> {
        let fields = self.fields_or("size", node, &keys::DISK)?;
        Some(self.disk(&fields))
    }

    pub(super) fn extra_disk(&mut self, node: &Node) -> Option<Disk> {
        let fields = self.fields_or("size", node, &keys::EXTRA_DISK)?;
        let disk = Disk {
            adopt: self.parsed(&fields, "adopt", adoption::disk),
            device: self.parsed(&fields, "device", device_path),
            ..self.disk(&fields)
        };
        // A refused key may have been meant to stand in for the size.
        (!fields.has_refused).then_some(disk)
    }

    fn disk(&mut self, fields: &Fields) -> Disk {
        Disk {
            size: self.parsed(fields, "size", scalars::size),
            storage: self.parsed(fields, "storage", names::on_host),
            keep: self.parsed(fields, "keep", scalars::boolean),
            bus: self.parsed(fields, "bus", |text| scalars::word(text, keys::BUSES)),
            discard: self.parsed(fields, "discard", scalars::boolean),
            ssd: self.parsed(fields, "ssd", scalars::boolean),
            iothread: self.parsed(fields, "iothread", scalars::boolean),
            cache: self.parsed(fields, "cache", |text| scalars::word(text, keys::CACHES)),
            replicate: self.parsed(fields, "replicate", scalars::boolean),
            backup: self.parsed(fields, "backup", scalars::boolean),
            ..Disk::default()
        }
    }

    /// Unset if no option is given. `path` is the disk's key.
    pub(super) fn disk_options(&mut self, merged: &Merged, path: &str, disk: &Disk) -> Option<DiskOptions> {
        let lacking = match disk.bus.value() {
            Some(Bus::Virtio) if disk.ssd.value() == Some(true) => Some(("ssd", Bus::Virtio)),
            Some(Bus::Sata) if disk.iothread.value() == Some(true) => Some(("iothread", Bus::Sata)),
            _ => None,
        };
        if let Some((key, bus)) = lacking {
            let mistake = Mistake::new(format!("a disk with `bus: {bus}` cannot have `{key}`")).help("use `bus: scsi`");
            self.report.add(merged.origin.locate(&format!("{path}.{key}")), mistake);
        }
        let options = DiskOptions {
            bus: disk.bus.value().map(Into::into),
            discard: disk.discard.value(),
            ssd: disk.ssd.value(),
            iothread: disk.iothread.value(),
            cache: disk.cache.value().map(Into::into),
            replicate: disk.replicate.value(),
            backup: disk.backup.value(),
        };
        (options != DiskOptions::default()).then_some(options)
    }

    pub(super) fn extra_disks(&mut self, merged: &Merged) -> (Vec<spec::Disk>, Vec<HostDisk>) {
        let Merged { settings, origin, .. } = merged;
        let disks = settings.extra_disks.items();
        if disks.len() > limits::EXTRA_DISKS {
            self.report.add(origin.locate("extra_disks"), too_many());
        }
        let (mut volumes, mut host_disks) = (Vec::new(), Vec::new());
        for (name, disk) in disks {
            let (name, path) = (name.clone(), format!("extra_disks.{name}"));
            let options = self.disk_options(merged, &path, disk);
            if disk.device.is_absent() {
                if disk.size.is_absent() {
                    self.report.add(origin.locate(&path), Mistake::new("a disk needs a `size`, or a `device`"));
                }
                let (size, keep) = (disk.size.value().unwrap_or_default(), disk.keep.value().unwrap_or(true));
                let storage = disk.storage.value().or_else(|| settings.storage.value());
                volumes.push(spec::Disk { name, size, storage, keep, options, adopt: disk.adopt.value() });
            } else if let Some(device) = disk.device.value() {
                self.check_is_taken_whole(merged, &path, disk);
                host_disks.push(HostDisk { name, path: device, options });
            }
        }
        (volumes, host_disks)
    }

    fn check_is_taken_whole(&mut self, merged: &Merged, path: &str, disk: &Disk) {
        let given = [
            ("size", disk.size.given().is_some()),
            ("storage", disk.storage.given().is_some()),
            ("keep", disk.keep.given().is_some()),
            ("adopt", disk.adopt.given().is_some()),
        ];
        for (key, _) in given.into_iter().filter(|(_, is_given)| *is_given) {
            let mistake =
                Mistake::new(format!("a `device` is attached as it is and never deleted, so it has no `{key}`"));
            let help = format!("remove it, or unset an inherited one with `{key}: null`");
            self.report.add(merged.origin.locate(&format!("{path}.{key}")), mistake.help(help));
        }
    }
}

/// The host disks that are taken so far. Two writers would ruin one.
#[derive(Default)]
pub struct TakenDevices(HashMap<(Place, String), String>);

/// Where a path means one disk. A machine that names no host may be on any.
#[derive(PartialEq, Eq, Hash)]
enum Place {
    Host(String),
    Machine(String),
}

impl TakenDevices {
    pub fn take(&mut self, machine: &spec::Machine, disk: &HostDisk) -> Result<(), Mistake> {
        let place = machine.host.clone().map_or_else(|| Place::Machine(machine.name.clone()), Place::Host);
        let user = format!("{}/{}", machine.name, disk.name);
        match self.0.entry((place, disk.path.clone())).or_insert_with(|| user.clone()) {
            first if *first == user => Ok(()),
            first => Err(Mistake::new(format!("{} is already attached as `{first}`", disk.path))),
        }
    }
}

fn device_path(text: &str) -> Result<String, Mistake> {
    let is_plain =
        |path: &String| path.len() <= 255 && path.chars().all(|c| c.is_ascii_graphic() && !",;=".contains(c));
    pools::normal_path(text).ok().filter(|path| path.starts_with("/dev/") && is_plain(path)).ok_or_else(|| {
        names::is_not(text, "the path of a device under /dev", "write it like `/dev/disk/by-id/ata-MODEL_SERIAL`")
    })
}
