//! A VM as Proxmox describes it: finding it, reading its config, and writing to that.

mod adopted;
pub mod drive;
pub mod mark;
pub mod properties;

use crate::node::{Loose, Method, Node, Parameters, Result, parameters, unless};
use drive::{BUSES, Drive};
use mark::{Held, Mark};
use properties::{Properties, family};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use steading_driver::DriverError;
use steading_model::target::Disk;

pub type Config = BTreeMap<String, String>;

#[derive(Debug, Clone, Default)]
pub struct Vm {
    pub node: String,
    pub vmid: u32,
    /// What the next start will use.
    pub saved: Config,
    /// What it runs with.
    pub live: Config,
    /// Without the mark.
    pub notes: String,
    /// Empty unless it bears one that is bound to its VMID.
    pub mark: Mark,
}

impl Vm {
    /// From the answer to `pending`.
    fn parse(node: &str, vmid: u32, entries: &Value) -> Self {
        let mut vm = Self { node: node.into(), vmid, ..Self::default() };
        for entry in entries.items() {
            let (key, value) = (entry["key"].text(), entry.get("value"));
            let next = entry.get("pending").or(value).filter(|_| !entry["delete"].flag());
            vm.live.extend(value.map(|value| (key.clone(), value.text())));
            vm.saved.extend(next.map(|next| (key, next.text())));
        }
        let (notes, mark) = Mark::split(vm.get("description"));
        Self { notes, mark: mark.filter(|mark| mark.vmid == vmid).unwrap_or_default(), ..vm }
    }

    pub fn path(&self, below: &str) -> String {
        format!("/nodes/{}/qemu/{}{below}", self.node, self.vmid)
    }

    /// Empty if it is not set.
    pub fn get(&self, key: &str) -> &str {
        self.saved.get(key).map_or("", String::as_str)
    }

    pub fn properties(&self, key: &str) -> Properties {
        Properties::parse(key, self.get(key))
    }

    pub fn is(&self, id: &str) -> bool {
        self.mark.id == id
    }

    pub fn is_template(&self) -> bool {
        self.get("template") == "1"
    }

    pub fn not_ours(&self) -> DriverError {
        DriverError::NotOurs { kind: "VM", name: format!("{} {}", self.vmid, self.get("name")).trim().into() }
    }

    /// Those that it has or will have, so also one whose removal is pending.
    pub fn drives(&self) -> impl Iterator<Item = Drive> {
        let leaving = self.live.iter().filter(|(slot, _)| !self.saved.contains_key(*slot));
        self.saved.iter().chain(leaving).filter_map(|(slot, text)| Drive::parse(slot, text))
    }

    pub fn drive(&self, slot: &str) -> Option<Drive> {
        Drive::parse(slot, self.saved.get(slot)?)
    }

    /// The disk that has this volume.
    pub fn attached(&self, volume: &str) -> Result<Drive> {
        let found = self.drives().find(|drive| drive.is_disk() && drive.volume() == volume);
        found.ok_or_else(|| DriverError::Failed(format!("VM {} no longer has the disk {volume}", self.vmid)))
    }

    /// In lower case. A datacenter can have them kept in any order and case.
    pub fn tags(&self) -> BTreeSet<String> {
        self.get("tags").split([';', ',', ' ']).filter(|tag| !tag.is_empty()).map(str::to_ascii_lowercase).collect()
    }

    /// The disk that the mark has under this key.
    pub fn disk(&self, key: &str) -> Option<Drive> {
        // The EFI disk and the TPM have no serial number, and no other place to be attached.
        if let Some(drive) = self.drive(key) {
            return Some(drive);
        }
        let held = self.mark.disks.get(key)?;
        let own =
            || self.drives().filter(|drive| drive.belongs_to(self.vmid) && (drive.is_disk() || !drive.is_attached()));
        let has_serial = |drive: &Drive, held: &Held| !held.serial.is_empty() && drive.serial() == held.serial;
        let mut nameless = own().filter(|drive| !self.mark.disks.values().any(|held| has_serial(drive, held)));
        if held.adopted.is_some() {
            return own().find(|drive| has_serial(drive, held)).or_else(|| self.adopted_disk(held, nameless.collect()));
        }
        // A migration hands the names out afresh, so that one may come to mean another volume. It keeps the slots.
        let is_it = |drive: &Drive| {
            if self.mark.node == self.node { drive.volume() == held.volume } else { drive.slot == held.slot }
        };
        own().find(|drive| has_serial(drive, held)).or_else(|| nameless.find(is_it))
    }

    /// The mark, with each disk's name and slot as they are now.
    pub fn with_volumes_noted(&self) -> Mark {
        let mut mark = Mark { node: self.node.clone(), ..self.mark.clone() };
        for (key, held) in &mut mark.disks {
            let drive = self.disk(key);
            if let Some((adopted, drive)) = held.adopted.as_mut().zip(drive.as_ref().filter(|it| it.is_attached())) {
                adopted.size = drive.size();
            }
            (held.volume, held.slot) = drive.map(|drive| (drive.volume().into(), drive.slot)).unwrap_or_default();
        }
        mark
    }

    /// The volumes that would be deleted with it, and that Steading did not make.
    pub fn foreign_volumes(&self) -> Vec<Drive> {
        let keys = self.mark.disks.keys().map(String::as_str).chain(["efidisk0", "tpmstate0"]);
        let ours: Vec<_> = keys.filter_map(|key| self.disk(key)).map(|drive| drive.slot).collect();
        self.drives()
            .filter(|drive| drive.belongs_to(self.vmid) && !drive.is_cdrom() && !ours.contains(&drive.slot))
            .collect()
    }

    /// The disk that a template boots from.
    pub fn first_bootable(&self) -> Option<Drive> {
        let boot = self.properties("boot");
        let ordered = boot
            .get("order")
            .unwrap_or_default()
            .split(';')
            .chain([self.get("bootdisk")])
            .filter_map(|slot| self.drive(slot));
        let others = BUSES.into_iter().flat_map(|bus| self.drives().filter(move |drive| family(&drive.slot) == bus));
        ordered.chain(others).find(|drive| drive.is_disk() && !drive.storage().is_empty())
    }

    /// The keys of a family, such as `net` or `scsi`, that are not in use, lowest first.
    pub fn free_slots(&self, family: &str) -> impl DoubleEndedIterator<Item = String> {
        let count = match family {
            "ide" => 4,
            "sata" => 6,
            "usb" => 14,
            "virtio" | "hostpci" => 16,
            "scsi" => 31,
            _ => 32,
        };
        let slots = (0..count).map(move |index| format!("{family}{index}"));
        slots.filter(|slot| !self.saved.contains_key(slot) && !self.live.contains_key(slot))
    }

    pub fn no_slot(&self, family: &str) -> DriverError {
        DriverError::Failed(format!("VM {} has no free {family} slot", self.vmid))
    }
}

/// Who writes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum As {
    Token,
    Root,
}

impl Node {
    /// `None` if it is not on that node, though it may be on another.
    pub async fn read(&self, node: &str, vmid: u32) -> Result<Option<Vm>> {
        let entries = unless(self.get(&format!("/nodes/{node}/qemu/{vmid}/pending")).await, "does not exist")?;
        Ok(entries.map(|entries| Vm::parse(node, vmid, &entries)))
    }

    /// Every VM and container of the cluster. One that is new is listed at once, but with little more than its ID.
    pub async fn guests(&self) -> Result<Vec<Value>> {
        let before = self.vmlist()?;
        let listed = self.call(Method::GET, "/cluster/resources", &parameters([("type", &"vm")])).await?;
        // The API leaves out what the token may not see, and that would seem to be gone.
        let (after, shown) = (self.vmlist()?, BTreeSet::from_iter(listed.items().iter().map(|it| it["vmid"].text())));
        let mut lasting = before.as_object().into_iter().flatten().filter(|(vmid, entry)| after[vmid] == **entry);
        match lasting.find(|(vmid, _)| !shown.contains(*vmid)) {
            Some((vmid, _)) => Err(DriverError::Failed(format!("the API token lacks VM.Audit on /vms/{vmid}"))),
            None => Ok(listed.items().to_vec()),
        }
    }

    /// On whichever node.
    pub async fn find(&self, vmid: u32) -> Result<Option<Vm>> {
        let members = self.members()?;
        let Some((node, kind)) = self.place_of(vmid)? else { return Ok(None) };
        if kind != "qemu" {
            return Err(DriverError::NotOurs { kind: "container", name: vmid.to_string() });
        }
        if !members.is_online(&node) {
            return Err(DriverError::Unavailable(format!("VM {vmid} is on the node {node}, which is offline")));
        }
        match self.read(&node, vmid).await? {
            None if self.place_of(vmid)?.is_some() => {
                Err(DriverError::Unavailable(format!("VM {vmid} is changing nodes")))
            }
            found => Ok(found),
        }
    }

    /// The VM that an extra disk was last given to.
    pub async fn owner(&self, disk: &Disk) -> Result<Option<Vm>> {
        match self.find(disk.vmid).await {
            Err(DriverError::NotOurs { .. }) => Ok(None),
            found => found,
        }
    }

    /// The node and the type. Unlike the API's lists, this one hides nothing from a token and costs no call.
    pub fn place_of(&self, vmid: u32) -> Result<Option<(String, String)>> {
        Ok(self.vmlist()?.get(vmid.to_string()).map(|entry| (entry["node"].text(), entry["type"].text())))
    }

    /// By VMID.
    fn vmlist(&self) -> Result<Value> {
        let mut list: Value = serde_json::from_slice(&self.cluster_file(".vmlist")?)
            .map_err(|error| DriverError::Unavailable(format!("/etc/pve/.vmlist cannot be understood: {error}")))?;
        Ok(list["ids"].take())
    }

    /// Fails unless it is still there, with the mark that it had.
    pub async fn reload(&self, vm: &mut Vm) -> Result<()> {
        let gone = || DriverError::Missing { kind: "VM", name: vm.vmid.to_string() };
        let fresh = self.find(vm.vmid).await?.ok_or_else(gone)?;
        if !fresh.is(&vm.mark.id) {
            return Err(fresh.not_ours());
        }
        *vm = fresh;
        Ok(())
    }

    /// Writes only if the config is still as it was read, and so still ours.
    pub async fn write(&self, vm: &mut Vm, mut changes: Parameters, writer: As) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        changes.insert("digest".into(), vm.get("digest").into());
        let path = vm.path("/config");
        match writer {
            As::Token => drop(self.call(Method::PUT, &path, &changes).await?),
            As::Root => drop(self.as_root("set", &path, &changes).await?),
        }
        self.reload(vm).await
    }

    /// Changes the mark, along with anything else.
    pub async fn write_mark(&self, vm: &mut Vm, mark: &Mark, mut changes: Parameters) -> Result<()> {
        if *mark != vm.mark {
            changes.insert("description".into(), mark.notes(&vm.notes));
        }
        self.write(vm, changes, As::Token).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn disks_are_told_apart_after_a_migration_has_shuffled_their_names() {
        let at = |node: &str, numbers: [u8; 4], mark: Mark| {
            let slots =
                [("scsi0", ",serial=BOOT"), ("scsi30", ",serial=SEED"), ("scsi1", ",serial=data"), ("unused0", "")];
            let entry =
                |((slot, serial), number): ((&str, _), _)| (slot.into(), format!("s:vm-7-disk-{number}{serial}"));
            Vm {
                node: node.into(),
                vmid: 7,
                saved: slots.into_iter().zip(numbers).map(entry).collect(),
                mark,
                ..Vm::default()
            }
        };
        let held =
            |serial: &str, volume: &str| Held { serial: serial.into(), volume: volume.into(), ..Held::default() };
        let disks = [
            ("boot", held("BOOT", "")),
            ("seed", held("SEED", "")),
            ("a", held("data", "")),
            ("b", held("old", "s:vm-7-disk-3")),
        ];
        let mark =
            Mark { node: "one".into(), disks: disks.map(|(key, held)| (key.into(), held)).into(), ..Mark::default() };
        let migrated = at("two", [1, 3, 2, 0], at("one", [0, 1, 2, 3], mark).with_volumes_noted());
        let slots = ["boot", "seed", "a", "b"].map(|key| migrated.disk(key).unwrap().slot);
        assert_eq!(slots, ["scsi0", "scsi30", "scsi1", "unused0"]);
        assert!(migrated.foreign_volumes().is_empty());
    }
}
