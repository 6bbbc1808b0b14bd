//! Reading a VM's config and state.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::snapshot;
use crate::Version;
use crate::api::{merged, present};
use crate::call::Call;
use crate::error::Result;
use crate::guest::Process;
use crate::vm::{Vm, drives, read_back};

pub fn summary(version: Version, vm: &Vm, process: Option<&Process>) -> Value {
    let boot_drives = vm.boot_devices().into_iter().filter_map(|key| vm.drive(&key));
    let boot_size = boot_drives.filter(|drive| !drive.is_cdrom()).find_map(|drive| drive.size());
    present(json!({
        "vmid": vm.id, "name": vm.get("name").map_or(format!("VM {}", vm.id), str::to_owned),
        "status": if process.is_some() { "running" } else { "stopped" }, "pid": process.map(|_| 10_000 + vm.id),
        "uptime": process.map_or(0, |process| process.started.elapsed().as_secs()),
        "cpus": vm.cpus(), "maxmem": vm.memory_mib() << 20, "maxdisk": boot_size.unwrap_or(0),
        "cpu": 0, "mem": 0, "disk": 0, "netin": 0, "netout": 0, "memhost": version.pick(None, Some(0)),
        "template": vm.is_template().then_some(1), "tags": vm.get("tags"), "lock": vm.get("lock"),
        "serial": vm.config.keys().any(|key| key.starts_with("serial")).then_some(1),
    }))
}

pub fn list(call: &Call) -> Result<Value> {
    let vms: Vec<_> = call.cluster.state().vms.values().filter(|vm| vm.node == call.node).cloned().collect();
    let visible = vms.iter().filter(|vm| call.may(&format!("/vms/{}", vm.id), "VM.Audit"));
    Ok(visible.map(|vm| summary(call.version(), vm, call.process(vm.id).as_deref())).collect())
}

pub fn status(call: &Call) -> Result<Value> {
    let vm = call.vm(call.vmid()?)?;
    let (process, managed) = (call.process(vm.id), call.cluster.state().ha_resources.contains(&vm.id));
    let mut status = summary(call.version(), &vm, process.as_deref());
    let agent = vm.has_agent().then_some(1);
    let more = json!({"qmpstatus": status["status"], "ha": {"managed": u8::from(managed)}, "agent": agent});
    status = merged(status, present(more));
    if process.is_some() {
        status["clipboard"] = Value::Null;
        for (index, _) in vm.nics() {
            status["nics"][format!("tap{}i{index}", vm.id)] = json!({"netin": 0, "netout": 0});
        }
        for resource in call.version().pick(&[][..], &["cpu", "io", "memory"]) {
            status[format!("pressure{resource}some")] = 0.into();
            status[format!("pressure{resource}full")] = 0.into();
        }
    }
    Ok(status)
}

/// Shows pending values as if they were applied, unless `current` is set.
pub fn config(call: &Call) -> Result<Value> {
    let vm = call.vm(call.vmid()?)?;
    let mut config = vm.config.clone();
    if let Some(name) = call.get("snapshot") {
        config = snapshot::find(&vm, name)?.clone();
    } else if !call.flag("current") {
        config.extend(vm.pending.clone());
        config.retain(|key, _| !vm.deletions.contains_key(key));
    }
    config.insert("digest".to_owned(), vm.digest());
    Ok(config.iter().map(|(key, value)| (key.clone(), read_back(key, value))).collect::<Map<_, _>>().into())
}

pub fn pending(call: &Call) -> Result<Value> {
    let vm = call.vm(call.vmid()?)?;
    let keys: BTreeSet<_> = vm.config.keys().chain(vm.pending.keys()).collect();
    let describe = |key: &String| {
        present(json!({
            "key": key,
            "value": vm.get(key).map(|value| read_back(key, value)),
            "pending": vm.pending.get(key).map(|value| read_back(key, value)),
            "delete": vm.deletions.get(key).map(|&frees| 1 + u8::from(frees)),
        }))
    };
    Ok(keys.into_iter().map(describe).chain([json!({"key": "digest", "value": vm.digest()})]).collect())
}

/// Source only.
pub fn feature(call: &Call) -> Result<Value> {
    let (vm, feature) = (call.vm(call.vmid()?)?, call.need("feature")?);
    let config = call.get("snapname").map_or(Ok(&vm.config), |name| snapshot::find(&vm, name))?;
    let disks: Vec<_> = drives(config).into_iter().map(|(_, drive)| drive).filter(|drive| !drive.is_cdrom()).collect();
    let has_it = disks.iter().all(|drive| match (call.volume(&drive.file), feature) {
        (Ok(volume), "clone") => volume.can_link(),
        (Ok(volume), "snapshot") => volume.can_snapshot(),
        (volume, _) => volume.is_ok(),
    });
    let reaches = |node: &&String| {
        let shared = |file: &str| call.on(node).volume(file).is_ok_and(|volume| volume.storage.shared);
        **node == call.node || drives(config).iter().all(|(_, drive)| !drive.is_on_storage() || shared(&drive.file))
    };
    let nodes: Vec<_> = call.cluster.options.nodes.iter().filter(reaches).collect();
    Ok(json!({"hasFeature": u8::from(has_it), "nodes": nodes}))
}
