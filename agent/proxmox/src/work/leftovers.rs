//! What stays of a deleted machine. A volume cannot be taken off its VM without being renamed or deleted, so the VM
//! stays, stopped and with nothing of ours, unless another machine needs its VMID.

use super::Job;
use super::snapshots::list_snapshots;
use crate::node::{Parameters, Result, parameters};
use crate::vm::drive::Drive;
use crate::vm::mark::SEED;
use crate::vm::properties::family;
use crate::vm::{As, Vm};
use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};
use steading_driver::DriverError;

/// The VMIDs of machines that are being deleted, and that others are about to take.
#[derive(Default)]
pub struct Awaited(Mutex<BTreeSet<u32>>);

impl Awaited {
    pub(super) fn vmids(&self) -> MutexGuard<'_, BTreeSet<u32>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn listed(drives: &[Drive]) -> String {
    drives.iter().filter(|drive| !drive.is_cdrom()).map(Drive::volume).collect::<Vec<_>>().join(", ")
}

impl Job<'_> {
    pub(super) fn keeps_boot_disk(&self, vm: &Vm) -> bool {
        self.machine.keeps_disk && vm.mark.built && self.object.remnant_of.is_empty()
    }

    /// Its own volumes that stay, and those that do not. A boot disk may be of no use without the EFI disk and the TPM.
    pub(super) fn sort_volumes(&self, vm: &Vm) -> (Vec<Drive>, Vec<Drive>) {
        let own = vm.drives().filter(|drive| drive.belongs_to(vm.vmid));
        if self.keeps_boot_disk(vm) {
            let leaving = vm.mark.disks.iter().filter(|(key, held)| held.extra || *key == SEED);
            let leaving: Vec<_> = leaving.filter_map(|(key, _)| vm.disk(key)).map(|drive| drive.slot).collect();
            own.partition(|drive| !leaving.contains(&drive.slot))
        } else {
            let foreign = vm.foreign_volumes();
            own.partition(|drive| foreign.iter().any(|other| other.slot == drive.slot))
        }
    }

    /// Whether the VM stays with all its volumes, so that its snapshots can stay too.
    pub(super) fn stays_whole(&self, vm: &Vm) -> bool {
        self.keeps_boot_disk(vm) && self.sort_volumes(vm).1.is_empty() && !self.must_vacate(vm)
    }

    pub(super) fn must_vacate(&self, vm: &Vm) -> bool {
        self.keeps_boot_disk(vm) && self.proxmox.awaited.vmids().contains(&vm.vmid)
    }

    /// The snapshots of a disk that is to be kept are not Steading's to delete in passing.
    pub(super) async fn check_loses_no_snapshot(&self, vm: &Vm) -> Result<()> {
        if !self.keeps_boot_disk(vm) || self.stays_whole(vm) {
            return Ok(());
        }
        match list_snapshots(self.node, vm).await?.first() {
            Some(snapshot) => Err(DriverError::Failed(format!(
                "VM {} is left as it is, as its disks cannot be kept without losing its snapshots, such as `{}`; \
                 delete those in Proxmox, or hand it back with `steading release`",
                vm.vmid, snapshot.name
            ))),
            None => Ok(()),
        }
    }

    fn farewell(&self) -> String {
        format!("What is left of {}, for the sake of the volumes that it holds.", self.object.platform_name)
    }

    pub(super) async fn abandon(&self, mut vm: Vm) -> Result<String> {
        let (staying, ours) = self.sort_volumes(&vm);
        let nics = vm.saved.keys().filter(|key| family(key) == "net").cloned();
        let ours: Vec<_> = ours.into_iter().map(|drive| drive.slot).chain(nics).collect();
        if !ours.is_empty() {
            let request = parameters([("delete", &ours.join(",")), ("force", &1), ("onboot", &0)]);
            self.node.write(&mut vm, request, As::Token).await?;
        }
        let (name, is_adopted) = (format!("left-{}", vm.vmid), vm.mark.adopted.is_some());
        let mut changes = parameters([("name", &name), ("onboot", &0)]);
        // Ours holds the machine's ID.
        changes.extend((!is_adopted).then(|| ("delete".into(), "smbios1".into())));
        let notes = format!("{}\n\n{}", if is_adopted { &vm.notes } else { "" }, self.farewell());
        self.node.disown(&vm, notes.trim_start_matches('\n'), changes).await?;
        let why = if self.keeps_boot_disk(&vm) { "" } else { ", which Steading did not make" };
        Ok(format!("VM {} stays as {name}, as it holds {}{why}", vm.vmid, listed(&staying)))
    }

    /// Gives what stays to a VM of its own, which bears the machine's mark until it has all of that.
    pub(super) async fn vacate(&self, mut vm: Vm) -> Result<String> {
        let (id, name) = (&self.object.id, format!("left-{}", vm.vmid));
        let mut staying = self.sort_volumes(&vm).0;
        staying.retain(|drive| !drive.is_cdrom());
        let mut holder = self.keeper(id).await?;
        for drive in staying {
            let mut keeper = self.keeper_beside(&vm, id, &name, &self.farewell()).await?;
            self.give(&mut vm, &drive, &mut keeper, &drive.slot).await?;
            holder = Some(keeper);
        }
        let mut remark = String::new();
        if let Some(holder) = holder {
            self.node.disown(&holder, &holder.notes, Parameters::new()).await?;
            let volumes = listed(&Vec::from_iter(holder.drives()));
            remark = format!("its boot disk stays with VM {} ({name}), which holds {volumes}", holder.vmid);
        }
        self.destroy(&vm, false).await?;
        self.proxmox.awaited.vmids().remove(&vm.vmid);
        Ok(remark)
    }
}
