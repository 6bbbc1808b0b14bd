//! The choices that only a Proxmox machine needs: its VMID, and the way that its disk comes to its storage.

pub(crate) mod routes;
pub(crate) mod vmids;

use steading_model::target::{Object, Proxmox};

pub(crate) fn of(object: &Object) -> Option<&Proxmox> {
    object.machine()?.proxmox.as_ref()
}

pub(crate) fn of_mut(object: &mut Object) -> Option<&mut Proxmox> {
    object.machine_mut()?.proxmox.as_mut()
}
