//! Starting and stopping.

use std::time::Instant;

use serde_json::Value;

use super::pending;
use crate::Version;
use crate::call::{Call, ROOT};
use crate::error::Result;
use crate::text::{family, properties};
use crate::vm::{Vm, drives};

pub fn start(call: &Call) -> Result<Value> {
    call.reserve_for_root(&[
        "skiplock",
        "stateuri",
        "migratedfrom",
        "migration_type",
        "migration_network",
        "force-cpu",
    ])?;
    call.require_quorum()?;
    call.fork_or_ask_ha("qmstart", "hastart", |call, vmid| {
        let _lock = call.lock_vm(vmid)?;
        boot(call, vmid)
    })
}

/// The caller holds the VM's file lock.
pub fn boot(call: &Call, vmid: u32) -> Result<()> {
    ensure!(!call.vm(vmid)?.is_template(), "you can't start a vm if it's a template");
    let mut vm = call.unlocked_vm(vmid)?;
    ensure!(!call.is_running(vmid), "VM {vmid} already running");
    apply_pending(call, &mut vm);
    check_startable(call, &vm)?;
    call.spend(1.0)?;
    call.launch(&vm, Instant::now())
}

fn apply_pending(call: &Call, vm: &mut Vm) {
    if !(vm.pending.is_empty() && vm.deletions.is_empty())
        && let Err(error) = pending::apply(call, vm)
    {
        call.log(error.to_string());
    }
}

/// Everything that the config names must be on this node. Only the checks of snippets, bridges and `iothread` were
/// recorded.
pub fn check_startable(call: &Call, vm: &Vm) -> Result<()> {
    let require_volume = |id: &str| {
        let volume = call.volume(id)?;
        let (storage, content) = (&volume.storage, volume.content);
        ensure!(storage.holds(content), "storage '{}' does not support content-type '{content}'", storage.name);
        volume.size()
    };
    let drives = drives(&vm.config);
    if drives.iter().any(|(_, drive)| drive.is_cloud_init()) {
        call.log("generating cloud-init ISO");
        for snippet in properties(vm.get("cicustom").unwrap_or_default(), "").values() {
            require_volume(snippet)?;
        }
    }
    let most = call.cluster.options.cpus;
    ensure!(vm.cpus() <= most.into(), "MAX {most} vcpus allowed per VM on this node");
    if vm.get("bios") == Some("ovmf") && vm.get("efidisk0").is_none() {
        call.warn("no efidisk configured! Using temporary efivars disk.");
    }
    for (key, drive) in &drives {
        if drive.is_on_storage() && !drive.is_cloud_init() {
            require_volume(&drive.file)?;
        }
        ensure!(
            !drive.file.starts_with('/') || call.host_file(&drive.file).is_some(),
            "start failed: QEMU exited with code 1"
        );
        if family(key) == "scsi" && drive.get("iothread") == Some("1") && vm.get("scsihw") != Some("virtio-scsi-single")
        {
            call.warn("iothread is only valid with virtio disk or virtio-scsi-single controller, ignoring");
        }
    }
    for (key, value) in vm.config.iter().filter(|(key, _)| matches!(family(key), "usb" | "hostpci")) {
        let (kind, device) = (family(key).trim_start_matches("host"), properties(value, "host"));
        if let Some(id) = device.get("mapping") {
            let map = call.cluster.state().mappings.get(&(kind.to_owned(), id.clone())).cloned().unwrap_or_default();
            let here = map.iter().any(|entry| properties(entry, "").get("node") == Some(&call.node));
            ensure!(here, "{} device mapping not found for '{id}'", kind.to_uppercase());
        }
        let q35 = vm.get("machine").is_some_and(|machine| machine.contains("q35"));
        ensure!(q35 || device.get("pcie").is_none_or(|pcie| pcie == "0"), "q35 machine model is not enabled");
    }
    for bridge in vm.nics().iter().filter_map(|(_, nic)| nic.get("bridge")) {
        if !call.cluster.options.bridges.iter().any(|other| other == bridge) {
            ensure!(call.version() == Version::V8, "bridge '{bridge}' does not exist");
            call.log(format!("bridge '{bridge}' does not exist"));
            fail!("start failed: QEMU exited with code 1");
        }
    }
    Ok(())
}

pub fn stop(call: &Call) -> Result<Value> {
    call.reserve_for_root(&["skiplock", "keepActive", "migratedfrom"])?;
    if call.flag("overrule-shutdown") {
        let (vmid, state) = (call.vmid()?, call.cluster.state());
        let shutdowns = state.tasks.iter().filter(|task| task.kind == "qmshutdown" && task.subject == Some(vmid));
        shutdowns.for_each(|task| task.cancel());
    }
    call.fork_or_ask_ha("qmstop", "hastop", |call, vmid| halt(call, vmid, false))
}

pub fn shutdown(call: &Call) -> Result<Value> {
    call.reserve_for_root(&["skiplock", "keepActive"])?;
    call.vm(call.vmid()?)?;
    call.fork_or_ask_ha("qmshutdown", "hastop", |call, vmid| halt(call, vmid, true))
}

/// The task ends when the VM is down. qmeventd then starts it, in a task of root's (source only).
pub fn reboot(call: &Call) -> Result<Value> {
    let vmid = call.vm(call.vmid()?)?.id;
    ensure!(call.is_running(vmid), "VM {vmid} not running");
    call.fork("qmreboot", vmid, move |call| {
        halt(call, vmid, true)?;
        start(&Call::new(&call.cluster, &call.node, ROOT).with(&[("vmid", vmid.to_string().as_str())])).map(drop)
    })
}

fn halt(call: &Call, vmid: u32, gently: bool) -> Result<()> {
    let _lock = call.lock_vm(vmid)?;
    call.vm(vmid)?;
    let Some(process) = call.process(vmid) else { return Ok(()) };
    let mut vm = call.unlocked_vm(vmid)?;
    if gently && !call.power_down(vmid, &process, call.number("timeout").unwrap_or(60.0))? {
        ensure!(call.flag("forceStop"), "VM quit/powerdown failed - got timeout");
        call.log("VM still running - terminating now with SIGTERM");
    }
    call.spend(0.3)?;
    process.kill();
    apply_pending(call, &mut vm);
    Ok(())
}
