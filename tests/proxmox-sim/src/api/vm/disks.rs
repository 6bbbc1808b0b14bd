//! Moving a disk to another storage, and growing it.

use serde_json::Value;

use super::drives::{Made, duplicate};
use super::reassign;
use crate::call::Call;
use crate::error::{Error, Result};
use crate::storage::{Storage, Volume};
use crate::text;
use crate::vm::{Drive, Vm, is_unused};

pub fn move_disk(call: &Call) -> Result<Value> {
    let problem = match (call.get("storage"), call.get("target-vmid")) {
        (None, Some(_)) => return reassign::reassign(call),
        (Some(storage), None) => {
            call.require_on_storage(storage, "Datastore.AllocateSpace")?;
            let vmid = check_move(call)?.0.id;
            return call.fork("qmmove", vmid, move |call| carry_out_move(call, vmid));
        }
        (Some(_), Some(_)) => "either set 'storage' or 'target-vmid', but not both",
        (None, None) => "both 'storage' and 'target-vmid' missing, either needs to be set",
    };
    Err(Error::parameters(["storage", "target-vmid"].map(|name| (name.to_owned(), problem.to_owned())).into()))
}

fn check_move(call: &Call) -> Result<(Vm, Drive, Volume, Storage)> {
    let (vm, key, storage) = (call.unlocked_vm(call.vmid()?)?, call.need("disk")?, call.need("storage")?);
    let unchanged = call.require_digest(&vm).is_ok();
    ensure!(unchanged, "detected modified configuration - file changed by other user? Try again.");
    let Some(drive) = vm.drive(key) else { fail!("disk '{key}' does not exist") };
    ensure!(!drive.is_removable(), "you can't move a cdrom");
    let volume = call.volume(&drive.file)?;
    let changes = volume.storage.name != storage || call.get("format").is_some_and(|format| format != volume.format);
    ensure!(changes, "you can't move to the same storage with same format");
    let storage = call.storage_for_disks(storage)?;
    ensure!(
        !(call.flag("delete") && vm.uses(&volume.id, key)),
        "you can't move a disk with snapshots and delete the source"
    );
    Ok((vm, drive, volume, storage))
}

fn carry_out_move(call: &Call, vmid: u32) -> Result<()> {
    let _lock = call.lock_vm(vmid)?;
    let ((mut vm, drive, old, storage), key) = (check_move(call)?, call.need("disk")?);
    call.log(format!(
        "copying volume '{}' from current storage '{}' to target storage '{}'",
        old.id, old.storage.name, storage.name
    ));
    let mut made = Made::new();
    let mut attempt = || {
        call.log(format!("create full clone of drive {key} ({})", old.id));
        if let Some(process) = call.process(vmid).filter(|_| !is_unused(key)) {
            process.require_make_believe("move a disk of")?;
            ensure!(key != "tpmstate0", "cannot move TPM state while VM is running");
        }
        let mut new = duplicate(call, &old, vmid, &storage, call.get("format"), &mut made)?;
        if vm.is_template() && !drive.is_cdrom() {
            new = call.make_base(new)?;
        }
        vm.set(key, if is_unused(key) { new.id } else { drive.moved_to(&new)?.to_string() });
        if !call.flag("delete") {
            vm.add_unused(&old.id);
        }
        call.save(&vm)
    };
    attempt().inspect_err(|_| call.discard(&made)).map_err(|error| error.prefixed("storage migration failed: "))?;
    if call.flag("delete") {
        call.log(format!("removing source volume '{}' after successful copy", old.id));
        call.discard([&old]);
    }
    Ok(())
}

pub fn resize(call: &Call) -> Result<Value> {
    call.reserve_for_root(&["skiplock"])?;
    let vmid = call.vmid()?;
    call.fork("resize", vmid, move |call| {
        let _lock = call.lock_vm(vmid)?;
        call.require_digest(&call.vm(vmid)?)?;
        let (mut vm, key, asked) = (call.unlocked_vm(vmid)?, call.need("disk")?, call.need("size")?);
        let Some(mut drive) = vm.drive(key) else { fail!("disk '{key}' does not exist") };
        ensure!(!drive.is_cdrom(), "you can't resize a cdrom");
        let volume = call.volume(&drive.file)?;
        call.require_on_storage(&volume.storage.name, "Datastore.AllocateSpace")?;
        let old = volume.size()?;
        let new = text::parse_size(asked).unwrap_or(0) + if asked.starts_with('+') { old } else { 0 };
        ensure!(new >= old, "shrinking disks is not supported");
        if new == old {
            return Ok(());
        }
        call.spend(0.3)?;
        let real = volume.storage.round_up(new);
        if !call.process(vmid).map_or(Ok(false), |process| process.grow(key, real))? {
            volume.image().resize(real)?;
        }
        drive.set_size(new);
        vm.set(key, drive);
        call.save(&vm)
    })
}
