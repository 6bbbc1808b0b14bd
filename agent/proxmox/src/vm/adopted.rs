//! Finding a disk that Steading did not make. It cannot be given a serial number without the guest noticing, so it is
//! known by its slot, its name and its size: a move or a migration changes the name, and a person may change the slot.

use super::Vm;
use super::drive::Drive;
use super::mark::Held;
use super::properties::family;
use steading_model::MIB;

/// A copy is at most this much larger than its source.
const PADDING: u64 = 4 * MIB;

impl Held {
    fn size(&self) -> u64 {
        self.adopted.as_ref().map_or(0, |adopted| adopted.size)
    }

    fn was_attached(&self) -> bool {
        !self.slot.is_empty() && family(&self.slot) != "unused"
    }

    /// A disk never shrinks.
    fn could_be(&self, drive: &Drive) -> bool {
        drive.slot == self.slot && (!drive.is_attached() || drive.size() >= self.size())
    }

    /// A move to another storage or format leaves its source as an unused disk, unless it is told not to.
    fn was_copied(&self, source: &Drive, copy: &Drive) -> bool {
        let is_elsewhere = source.storage() != copy.storage() || source.is_qcow2() != copy.is_qcow2();
        is_elsewhere && copy.size() < self.size() + PADDING
    }
}

impl Vm {
    /// `own` are its volumes, but for those that another of the mark's disks is known to be by its serial number.
    pub(super) fn adopted_disk(&self, held: &Held, own: Vec<Drive>) -> Option<Drive> {
        let seated = own.iter().find(|drive| held.could_be(drive));
        if self.mark.node != self.node {
            return seated.cloned();
        }
        let attached = || self.mark.disks.values().filter(|it| it.adopted.is_some() && it.was_attached());
        // A migration there and back leaves no other trace than shuffled names.
        let slots_hold = attached().all(|it| self.drives().any(|drive| it.could_be(&drive)));
        let is_anothers = |drive: &Drive| slots_hold && attached().any(|it| it != held && it.slot == drive.slot);
        let named = own.iter().find(|drive| drive.volume() == held.volume && !is_anothers(drive));
        let is_noted = |drive: &Drive| self.mark.disks.values().any(|it| it.volume == drive.volume());
        let found = match (named, seated.filter(|_| held.was_attached())) {
            (Some(named), Some(seated)) if !named.is_attached() => {
                Some(if held.was_copied(named, seated) { seated } else { named })
            }
            (_, Some(seated)) if slots_hold => Some(seated),
            (named, seated) => named.or(seated.filter(|drive| !is_noted(drive))),
        };
        found.cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::vm::mark::{AdoptedDisk, Mark};

    /// The slots of `a`, `b` and the detached `c`. A drive is given as `SLOT STORAGE NUMBER GIB`.
    fn found(node: &str, drives: &str) -> String {
        let held = |slot: &str, number: u8, gib: u64| Held {
            slot: slot.into(),
            volume: format!("s:vm-7-disk-{number}"),
            adopted: Some(AdoptedDisk { size: gib << 30, ..AdoptedDisk::default() }),
            ..Held::default()
        };
        let disks = [("a", held("scsi0", 1, 8)), ("b", held("scsi1", 2, 9)), ("c", held("unused5", 3, 1))];
        let disks = disks.map(|(key, held)| (key.into(), held)).into();
        let entry = |drive: &str| {
            let words: Vec<_> = drive.split(' ').collect();
            (words[0].into(), format!("{}:vm-7-disk-{},size={}G", words[1], words[2], words[3]))
        };
        let (mark, saved) = (Mark { node: "one".into(), disks, ..Mark::default() }, drives.split(", ").map(entry));
        let vm = Vm { node: node.into(), vmid: 7, saved: saved.collect(), mark, ..Vm::default() };
        ["a", "b", "c"].map(|key| vm.disk(key).map_or("-".into(), |drive| drive.slot)).join(" ")
    }

    #[test]
    fn a_disk_with_no_serial_number_is_followed_and_no_other_is_taken_for_it() {
        for (what, node, drives, slots) in [
            ("untouched", "one", "scsi0 s 1 8, scsi1 s 2 9, unused5 s 3 0", "scsi0 scsi1 unused5"),
            ("migrated", "two", "scsi0 s 2 8, scsi1 s 0 9, unused5 s 1 0", "scsi0 scsi1 unused5"),
            ("there and back", "one", "scsi0 s 3 8, scsi1 s 1 9, unused5 s 0 0", "scsi0 scsi1 -"),
            ("moved and grown", "one", "scsi0 s 1 8, scsi1 t 0 20", "scsi0 scsi1 -"),
            ("moved, with its source left", "one", "scsi0 s 1 8, scsi1 t 0 9, unused0 s 2 0", "scsi0 scsi1 -"),
            ("detached for another", "one", "scsi0 s 1 8, scsi1 s 4 9, unused0 s 2 0", "scsi0 unused0 -"),
            ("deleted for a smaller one", "one", "scsi0 s 1 8, scsi1 s 4 2", "scsi0 - -"),
            ("swapped", "one", "scsi0 s 2 9, scsi1 s 1 8", "scsi1 scsi0 -"),
            ("in the place of a deleted one", "one", "scsi0 s 2 9", "- scsi0 -"),
            ("attached by hand", "one", "scsi0 s 1 8, scsi1 s 2 9, sata0 s 3 1, unused5 s 4 0", "scsi0 scsi1 sata0"),
        ] {
            assert_eq!(found(node, drives), slots, "{what}");
        }
    }
}
