//! Snapshots of a machine's own disks, and of nothing else.
//!
//! libvirt's would not do: it refuses them to a machine with UEFI, a host disk or a passed-through device, and a
//! rollback would bring back an old definition and rewind other people's disks. So each of our qcow2 volumes holds its
//! share, and the domain's notes say which those are.

use super::definition::{self, file_name};
use super::disks::{self, Disk, Located};
use super::drives::Drive;
use super::notes::{Metadata, Notes, Snapshot};
use super::snapshot_data::{self, Images};
use super::{Context, Fault, domains, freezing, power};
use std::time::{SystemTime, UNIX_EPOCH};
use steading_driver::SnapshotAction;
use steading_model::inventory;
use steading_model::target::{Machine, Object};
use virt::connect::Connect;
use virt::domain::Domain;
use virt::sys;

/// The tag of the snapshot that the disks are being rewound to, one after the other.
const ROLLING_BACK: Metadata = Metadata { name: "rollback", namespace: "urn:steading:rollback:1" };

pub enum Change {
    Take(String),
    RollBackTo(String),
    Delete(String),
}

impl Change {
    pub fn of(action: SnapshotAction<'_>) -> Option<Self> {
        match action {
            SnapshotAction::List => None,
            SnapshotAction::Take(name) => Some(Self::Take(name.into())),
            SnapshotAction::RollBackTo(name) => Some(Self::RollBackTo(name.into())),
            SnapshotAction::Delete(name) => Some(Self::Delete(name.into())),
        }
    }
}

pub fn list(libvirt: &Connect, object: &Object) -> Result<Vec<inventory::Snapshot>, Fault> {
    let notes = Notes::of(&definition::saved(&domains::existing(libvirt, object)?.0)?);
    Ok(notes.whole_snapshots().map(|it| inventory::Snapshot { name: it.name.clone(), taken: it.taken }).collect())
}

/// The snapshot that only some of the disks may have been rewound to.
pub fn unfinished_rollback(domain: &Domain) -> Result<Option<String>, Fault> {
    let saved = definition::saved(domain)?;
    let (begun, notes) = (ROLLING_BACK.read(&saved), Notes::of(&saved));
    Ok(notes.whole_snapshots().find(|it| Some(tag(it)) == begun).map(|it| it.name.clone()))
}

pub fn change(context: &Context, libvirt: &Connect, object: &Object, change: Change) -> Result<(), Fault> {
    let machine = object.machine().ok_or_else(|| Fault::failed("only a machine has snapshots"))?;
    let (domain, description) = domains::existing(libvirt, object)?;
    if domain.has_managed_save(0)? {
        return Err(Fault::failed("the machine is suspended to disk; start it first"));
    }
    let mut snapshots = Snapshots::of(libvirt, object, &domain)?;
    snapshots.sweep()?;
    match change {
        Change::Take(name) => snapshots.take(context, machine, &name, description.guest_agent_connected),
        Change::RollBackTo(name) => snapshots.roll_back(machine, &name),
        Change::Delete(name) => {
            snapshots.notes.snapshots.iter_mut().for_each(|snapshot| snapshot.void |= snapshot.name == name);
            if !snapshots.notes.snapshots.iter().any(|snapshot| snapshot.void) {
                return Err(unknown(&name));
            }
            snapshots.notes.write(&domain)?;
            snapshots.sweep()
        }
    }
}

/// For a machine that is being deleted: frees the space that its snapshots take in the disks that outlive it.
pub fn release_kept_disks(libvirt: &Connect, object: &Object, domain: &Domain, boot_disk: &str) -> Result<(), Fault> {
    let mut snapshots = Snapshots::of(libvirt, object, domain)?;
    if snapshots.notes.snapshots.is_empty() {
        return Ok(());
    }
    for snapshot in &mut snapshots.notes.snapshots {
        snapshot.disks.retain(|path| file_name(path) != boot_disk);
        snapshot.void = true;
    }
    snapshots.notes.write(domain)?;
    snapshots.sweep()
}

fn unknown(name: &str) -> Fault {
    Fault::failed(format!("the machine has no snapshot named `{name}`"))
}

/// Its name inside a volume, which may still hold an earlier machine's snapshot of the same name.
fn tag(snapshot: &Snapshot) -> String {
    format!("steading-{}-{}", snapshot.taken, snapshot.name)
}

struct Snapshots<'a> {
    libvirt: &'a Connect,
    object: &'a Object,
    domain: &'a Domain,
    notes: Notes,
}

impl<'a> Snapshots<'a> {
    fn of(libvirt: &'a Connect, object: &'a Object, domain: &'a Domain) -> Result<Self, Fault> {
        snapshot_data::remove_stand_in(libvirt, object)?;
        Ok(Self { libvirt, object, domain, notes: Notes::of(&definition::saved(domain)?) })
    }

    fn images(&self, paths: &[String]) -> Result<Images<'a>, Fault> {
        Images::of(self.libvirt, self.object, self.domain, paths)
    }

    /// Clears away what has been deleted, and what a crash or a failure left half taken.
    fn sweep(&mut self) -> Result<(), Fault> {
        let void: Vec<_> = self.notes.snapshots.extract_if(.., |snapshot| snapshot.void).collect();
        if void.is_empty() {
            return Ok(());
        }
        void.iter().try_for_each(|snapshot| self.images(&snapshot.disks)?.delete(&tag(snapshot)))?;
        self.notes.write(self.domain)
    }

    /// The disks that the machine has now, each with the size that a rollback must leave it at least.
    fn disks(&self, machine: &Machine) -> Result<Vec<(Drive<'a>, u64)>, Fault> {
        let saved = definition::saved(self.domain)?;
        let mut drives = Vec::new();
        for disk in Disk::all_of(self.object, machine) {
            let find = if disk.is_adopted() { Drive::at } else { Drive::find };
            match find(self.domain, &disk.name)? {
                Some(drive) if drive.mirror().is_some() => {
                    return Err(Fault::failed(format!("{} is being copied", drive.path)));
                }
                Some(drive) => drives.push((drive, if disk.is_adopted() { 0 } else { disk.size })),
                None if disk.part.find(&saved).is_some() => {
                    return Err(Fault::failed(format!("another file has been put in the place of {}", disk.name)));
                }
                None => {}
            }
        }
        Ok(drives)
    }

    /// Our own disks are always such that they can hold a snapshot.
    fn check_adopted(&self, machine: &Machine) -> Result<(), Fault> {
        let (saved, mut volumes) = (definition::saved(self.domain)?, Vec::new());
        for Disk { name: path, .. } in Disk::all_of(self.object, machine).into_iter().filter(Disk::is_adopted) {
            let Some(drive) = definition::devices(&saved).find(|it| definition::path(it) == path) else { continue };
            let is_plain = drive.attribute("driver", "type") == "qcow2"
                && drive.find("encryption").or(drive.find("source/encryption")).is_none()
                && !path.starts_with("/dev/");
            volumes.push(disks::locate(self.libvirt, &path)?.filter(|_| is_plain).ok_or_else(|| {
                Fault::failed(format!("{path} cannot hold a snapshot, as it is not a plain qcow2 file in a pool"))
            })?);
        }
        disks::check_unused(self.libvirt, Some(self.domain), &volumes)
    }

    fn take(&mut self, context: &Context, machine: &Machine, name: &str, can_freeze: bool) -> Result<(), Fault> {
        if self.notes.snapshots.iter().any(|snapshot| snapshot.name == name) {
            return Err(Fault::failed(format!("the machine already has a snapshot named `{name}`")));
        }
        self.check_adopted(machine)?;
        let disks = self.disks(machine)?.into_iter().map(|(drive, _)| drive.path).collect();
        let taken = SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs().cast_signed());
        let snapshot = Snapshot { name: name.into(), taken, disks, void: true };
        let images = self.images(&snapshot.disks)?;
        self.notes.snapshots.push(snapshot.clone());
        self.notes.write(self.domain)?;
        let take = || images.take(&tag(&snapshot));
        // Without the guest's help, the snapshot is what a power cut would have left.
        let taken = if can_freeze { freezing::while_frozen(context, self.domain, take) } else { take() };
        taken.inspect_err(|_| drop(self.sweep()))?;
        self.notes.snapshots.iter_mut().for_each(|snapshot| snapshot.void = false);
        self.notes.write(self.domain)
    }

    /// Only the disks that the snapshot covers, and that the machine still has, are rewound.
    fn roll_back(&self, machine: &Machine, name: &str) -> Result<(), Fault> {
        let snapshot = self.notes.whole_snapshots().find(|it| it.name == name).ok_or_else(|| unknown(name))?;
        let mut drives = self.disks(machine)?;
        for (drive, _) in drives.iter().filter(|(drive, _)| !snapshot.disks.contains(&drive.path)) {
            let moved = |path: &&String| file_name(path) == file_name(&drive.path) && **path != drive.path;
            if let Some(path) = snapshot.disks.iter().find(moved) {
                return Err(Fault::failed(format!(
                    "the snapshot is of {path}, and the machine now has {}",
                    drive.path
                )));
            }
        }
        drives.retain(|(drive, _)| snapshot.disks.contains(&drive.path));
        let locate = |path: &str| -> Result<Located, Fault> {
            disks::locate(self.libvirt, path)?
                .ok_or_else(|| Fault::failed(format!("{path} is in no pool that is running")))
        };
        let volumes = drives.iter().map(|(drive, _)| locate(&drive.path)).collect::<Result<Vec<_>, _>>()?;
        disks::check_unused(self.libvirt, Some(self.domain), &volumes)?;
        let paths: Vec<_> = drives.iter().map(|(drive, _)| drive.path.clone()).collect();
        self.images(&paths)?.check_held(&tag(snapshot))?;

        let was_running = self.domain.is_active()?;
        power::keep_defined(self.domain)?;
        power::pull_plug(self.domain)?;
        ROLLING_BACK.write(self.domain, &tag(snapshot), sys::VIR_DOMAIN_AFFECT_CONFIG)?;
        self.images(&paths)?.revert(&tag(snapshot))?;
        ROLLING_BACK.erase(self.domain, sys::VIR_DOMAIN_AFFECT_CONFIG)?;
        // A snapshot remembers the size too.
        for ((drive, wanted), before) in drives.iter().zip(&volumes) {
            let (volume, size) = (locate(&drive.path)?.volume, before.volume.size.max(*wanted));
            if volume.size < size {
                volume.handle.resize(size, 0)?;
            }
        }
        if was_running {
            self.domain.create()?;
        }
        Ok(())
    }
}
