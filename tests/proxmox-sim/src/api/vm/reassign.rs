//! Giving a disk to another VM, from the source alone.

use serde_json::Value;

use super::update::Update;
use crate::call::Call;
use crate::error::Result;
use crate::faults::Stage;
use crate::storage::Volume;
use crate::vm::{Drive, Vm, boot_order, is_unused};

pub fn reassign(call: &Call) -> Result<Value> {
    let (from, to, (key, new_key)) = (call.vmid()?, call.id("target-vmid")?, keys(call)?);
    call.require_on_vm(to, "VM.Config.Disk")?;
    ensure_parameter!(from != to, "target-vmid", "must be different than source VMID to reassign disk");
    let (.., volume) = check(call, from, to)?;
    call.require_on_storage(&volume.storage.name, "Datastore.AllocateSpace")?;
    call.fork("qmmove", format!("{from}-{key}>{to}-{new_key}"), move |call| carry_out(call, from, to))
}

fn keys(call: &Call) -> Result<(&str, &str)> {
    call.need("disk").map(|key| (key, call.get("target-disk").unwrap_or(key)))
}

fn check(call: &Call, from: u32, to: u32) -> Result<(Vm, Vm, Drive, Volume)> {
    let (key, new_key) = keys(call)?;
    let Some(here) = call.node_of(from) else { fail!("could not find VM {from}") };
    let Some(there) = call.node_of(to) else { fail!("could not find target VM {to}") };
    ensure!(here == there, "Both VMs need to be on the same node ({here} != {there})");
    let (source, target) = (call.unlocked_vm(from)?, call.unlocked_vm(to)?);
    ensure!(!source.is_template() && !target.is_template(), "Can't move disks from or to template VMs");
    for (name, vm) in [("digest", &source), ("target-digest", &target)] {
        let unchanged = call.get(name).is_none_or(|digest| digest == vm.digest());
        ensure!(unchanged, "VM {}: detected modified configuration - file changed by other user? Try again.", vm.id);
    }
    let Some(drive) = source.drive(key) else { fail!("Disk '{key}' for VM '{from}' does not exist") };
    ensure!(target.get(new_key).is_none(), "Target disk key '{new_key}' is already in use for VM '{to}'");
    ensure!(!drive.is_removable(), "CD drive contents can't be moved to another VM");
    ensure!(drive.is_on_storage(), "Volume '{}' not managed by PVE", drive.file);
    ensure!(!source.uses(&drive.file, key), "Can't move disk used by a snapshot to another VM");
    let volume = call.volume(&drive.file)?;
    ensure!(!volume.is_base(), "Storage does not support moving of this disk to another VM");
    let idle = is_unused(key) || !call.is_running(from);
    ensure!(idle, "Cannot move disk to another VM while the source VM is running - detach first");
    Ok((source, target, drive, volume))
}

fn carry_out(call: &Call, from: u32, to: u32) -> Result<()> {
    let _locks = (call.lock_vm(from)?, call.lock_vm(to)?);
    let ((mut source, mut target, mut drive, volume), (key, new_key)) = (check(call, from, to)?, keys(call)?);
    call.log(format!("reassign disk '{key}' from VM '{from}' as '{new_key}' to VM '{to}'"));
    drive.file = call.hand_over(&volume, to)?.id;
    call.reach(Stage::Renamed)?;

    let (gone, boot): (Vec<_>, Vec<_>) = source.boot_devices().into_iter().partition(|device| device == key);
    if !gone.is_empty() {
        source.set("boot", boot_order(&boot));
    }
    source.config.remove(key);
    call.log(format!("removing disk '{key}' from VM '{from}' config"));
    call.save(&source)?;

    if is_unused(new_key) {
        target.set(new_key, drive.file);
        return call.save(&target);
    }
    let write = call.with(&[("vmid", to.to_string().as_str()), (new_key, drive.to_string().as_str())]);
    Update::from_request(&write)?.apply(&write)
}
