//! The choices that only a Proxmox machine needs: its VMID, and the way that its disk comes to its storage.

pub(crate) mod routes;
pub(crate) mod vmids;

use crate::draft::Draft;
use steading_model::target::{Object, Proxmox};

pub(crate) fn of(object: &Object) -> Option<&Proxmox> {
    object.machine()?.proxmox.as_ref()
}

/// Whether a kept disk is one of the volumes of the machine's VM, so that Proxmox migrates it too, attached or not.
pub(crate) fn carries(draft: &Draft<'_>, machine: &Object, disk: &Object) -> bool {
    let Some((vm, kept)) = of(machine).zip(disk.disk()) else { return false };
    let is_its_own = || draft.seen.volumes_of(disk).any(|found| found.location.contains(&format!("vm-{}-", vm.vmid)));
    let is_near = draft.seen.clusters.are_together(&machine.host, &disk.host);
    kept.keep && kept.vmid == vm.vmid && !machine.tombstone && !disk.tombstone && is_near && is_its_own()
}

pub(crate) fn of_mut(object: &mut Object) -> Option<&mut Proxmox> {
    object.machine_mut()?.proxmox.as_mut()
}
