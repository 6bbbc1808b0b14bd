//! Creating a VM, and turning one into a template.

use serde_json::Value;

use super::drives::{Made, realise};
use super::{power, settings};
use crate::call::Call;
use crate::cluster::unix_time;
use crate::error::{Error, Result};
use crate::locks::Mode;
use crate::vm::{Config, Vm, boot_order, drives, is_drive};
use crate::{Version, text};

pub fn create(call: &Call) -> Result<Value> {
    let vmid = call.vmid()?;
    call.require_quorum()?;
    call.require_pool()?;
    call.require_on_vm(vmid, "VM.Allocate").map_err(|_| Error::new(403, "Permission check failed"))?;
    if call.flag("start") {
        call.require_on_vm(vmid, "VM.PowerMgmt")?;
    }
    let mut settings = settings::from_request(call)?;
    if let (Version::V8, Some(tags)) = (call.version(), call.get("tags")) {
        // Only a config write sorts them there.
        settings.insert("tags".to_owned(), tags.to_owned());
    }
    settings::authorise(call, vmid, &settings)?;
    for (key, value) in settings.iter().filter(|(key, _)| !is_drive(key)) {
        settings::authorise_device(call, vmid, key, value)?;
    }

    let refusal = move |error: Error| error.prefixed(format!("unable to create VM {vmid} - "));
    claim(call, vmid).map_err(refusal)?;
    call.fork("qmcreate", vmid, move |call| {
        let mut made = Made::new();
        if let Err(error) = build(call, vmid, settings, &mut made) {
            call.discard(&made);
            call.remove_config(vmid)?;
            return Err(refusal(error));
        }
        if call.flag("start") {
            call.log("Execute autostart");
            power::start(&Call { task: None, ..call.clone() })?;
        }
        Ok(())
    })
}

fn claim(call: &Call, vmid: u32) -> Result<()> {
    let _lock = call.lock_vm_as(vmid, Mode::Exclusive, 5.0)?;
    if let Some(node) = call.node_of(vmid) {
        fail!("VM {vmid} already exists on node '{node}'");
    }
    call.save(&Vm::new(vmid, &call.node, &[("lock", "create")]))
}

fn build(call: &Call, vmid: u32, settings: Config, made: &mut Made) -> Result<()> {
    let _lock = call.lock_vm_as(vmid, Mode::Exclusive, 1.0)?;
    let mut vm = Vm { config: settings, ..Vm::new(vmid, &call.node, &[]) };
    for (key, drive) in drives(&vm.config) {
        let drive = realise(call, &vm, &key, drive, made)?;
        vm.set(&key, drive);
    }
    vm.set("meta", format!("creation-qemu=10.0.13,ctime={}", unix_time()));
    let defaults = [
        ("boot", boot_order(&vm.default_boot_devices())),
        ("smbios1", format!("uuid={}", text::random_uuid())),
        ("vmgenid", text::random_uuid()),
    ];
    for (key, value) in defaults {
        vm.config.entry(key.to_owned()).or_insert(value);
    }
    call.save(&vm)?;
    call.join_pool(vmid)
}

pub fn template(call: &Call) -> Result<Value> {
    let check = |call: &Call| {
        let vm = call.unlocked_vm(call.vmid()?)?;
        ensure!(vm.snapshots.is_empty(), "unable to create template, because VM contains snapshots");
        ensure!(!vm.is_template() || call.get("disk").is_some(), "you can't convert a template to a template");
        ensure!(!call.is_running(vm.id), "you can't convert a VM to template if VM is running");
        Ok(vm)
    };
    let vmid = check(call)?.id;
    call.fork("qmtemplate", vmid, move |call| {
        let _lock = call.lock_vm(vmid)?;
        let mut vm = check(call)?;
        vm.set("template", 1);
        call.save(&vm)?;
        for (key, mut drive) in drives(&vm.config) {
            if drive.is_on_storage() && !drive.is_cdrom() && call.get("disk").is_none_or(|only| only == key) {
                drive.file = call.make_base(call.volume(&drive.file)?)?.id;
                vm.set(&key, drive);
                call.save(&vm)?;
            }
        }
        Ok(())
    })
}
