//! Snapshots. Only taking one was recorded; the rest is from the source. Saved RAM is noted, but has no volume.

use serde_json::{Value, json};

use super::power;
use crate::api::present;
use crate::call::Call;
use crate::cluster::unix_time;
use crate::error::Result;
use crate::storage::image::copy_sparse;
use crate::storage::{StorageKind, Volume};
use crate::text;
use crate::vm::{Config, Vm, drives, is_unused, read_back};

pub fn find<'a>(vm: &'a Vm, name: &str) -> Result<&'a Config> {
    vm.snapshots.get(name).map_or_else(|| fail!("snapshot '{name}' does not exist"), Ok)
}

fn disks(call: &Call, config: &Config) -> Result<Vec<(String, Volume)>> {
    let disks = drives(config).into_iter().filter(|(_, drive)| !drive.is_cdrom());
    disks.map(|(key, drive)| Ok((key, call.volume(&drive.file)?))).collect()
}

/// What a rollback leaves as it is.
fn is_timeless(key: &str) -> bool {
    is_unused(key) || key == "description"
}

/// Changes the config under the VM's file lock. Between such steps, only the `lock:` key guards the VM.
fn step<T>(call: &Call, vmid: u32, change: impl FnOnce(&mut Vm) -> Result<T>) -> Result<T> {
    let _lock = call.lock_vm(vmid)?;
    let mut vm = call.vm(vmid)?;
    let outcome = change(&mut vm)?;
    call.save(&vm).map(|()| outcome)
}

pub fn list(call: &Call) -> Result<Value> {
    let vm = call.vm(call.vmid()?)?;
    let describe = |(name, config): (&String, &Config)| {
        present(json!({
            "name": name, "description": config.get("description").map_or("", String::as_str),
            "snaptime": config.get("snaptime").map(|time| read_back("snaptime", time)),
            "vmstate": u8::from(config.contains_key("vmstate")),
            "parent": config.get("parent"), "snapstate": config.get("snapstate"),
        }))
    };
    let current = json!({
        "name": "current", "description": "You are here!", "digest": vm.digest(), "parent": vm.get("parent"),
        "running": u8::from(call.is_running(vm.id)),
    });
    Ok(vm.snapshots.iter().map(describe).chain([present(current)]).collect())
}

pub fn create(call: &Call) -> Result<Value> {
    let (vmid, name) = (call.vmid()?, call.need("snapname")?.to_owned());
    ensure!(
        name != "current" && !name.eq_ignore_ascii_case("pending"),
        "unable to use snapshot name '{name}' (reserved name)"
    );
    call.fork("qmsnapshot", vmid, move |call| {
        let disks = step(call, vmid, |vm| prepare(call, vm, &name))?;
        let taken = disks.iter().try_for_each(|(key, volume)| {
            call.log(format!("snapshotting 'drive-{key}' ({})", volume.id));
            call.spend(0.5)?;
            copy_sparse(&volume.file, &volume.snapshot_file(&name))
        });
        step(call, vmid, |vm| {
            vm.config.remove("lock");
            match vm.snapshots.get_mut(&name).filter(|_| taken.is_ok()) {
                Some(snapshot) => {
                    snapshot.remove("snapstate");
                    vm.set("parent", &name);
                }
                None => forget(vm, &name, &disks),
            }
            Ok(())
        })?;
        taken
    })
}

fn prepare(call: &Call, vm: &mut Vm, name: &str) -> Result<Vec<(String, Volume)>> {
    ensure!(!vm.is_template(), "you can't take a snapshot if it's a template");
    vm.require_unlocked()?;
    ensure!(!vm.snapshots.contains_key(name), "snapshot name '{name}' already used");
    let disks = disks(call, &vm.config).ok().filter(|disks| disks.iter().all(|(_, volume)| volume.can_snapshot()));
    let Some(disks) = disks else { fail!("snapshot feature is not available") };
    let mut snapshot = vm.config.clone();
    snapshot.retain(|key, _| !is_timeless(key));
    let notes = [
        ("snapstate", Some("prepare".to_owned())),
        ("snaptime", Some(unix_time().to_string())),
        ("description", call.get("description").map(str::to_owned)),
        ("vmstate", (call.flag("vmstate") && call.is_running(vm.id)).then(|| format!("vm-{}-state-{name}", vm.id))),
    ];
    snapshot.extend(notes.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))));
    vm.snapshots.insert(name.to_owned(), snapshot);
    vm.set("lock", "snapshot");
    Ok(disks)
}

fn forget(vm: &mut Vm, name: &str, disks: &[(String, Volume)]) {
    let parent = vm.snapshots.remove(name).and_then(|mut snapshot| snapshot.remove_entry("parent"));
    for config in vm.snapshots.values_mut().chain([&mut vm.config]) {
        if config.get("parent").is_some_and(|old| old == name) {
            config.remove("parent");
            config.extend(parent.clone());
        }
    }
    for (_, volume) in disks {
        // A snapshot that failed midway has no file for some disks.
        let _ = std::fs::remove_file(volume.snapshot_file(name));
        if volume.owner == Some(vm.id) && !vm.uses(&volume.id, "") {
            vm.add_unused(&volume.id);
        }
    }
}

pub fn delete(call: &Call) -> Result<Value> {
    let (vmid, name) = (call.vmid()?, call.need("snapname")?.to_owned());
    call.fork("qmdelsnapshot", vmid, move |call| {
        let disks = step(call, vmid, |vm| {
            let disks = disks(call, find(vm, &name)?)?;
            vm.require_unlocked()?;
            vm.set("lock", "snapshot-delete");
            Ok(disks)
        })?;
        call.spend(0.5)?;
        step(call, vmid, |vm| {
            forget(vm, &name, &disks);
            vm.config.remove("lock");
            Ok(())
        })
    })
}

pub fn rollback(call: &Call) -> Result<Value> {
    let (vmid, name) = (call.vmid()?, call.need("snapname")?.to_owned());
    if call.flag("start") {
        call.require_on_vm(vmid, "VM.PowerMgmt")?;
    }
    call.fork("qmrollback", vmid, move |call| {
        for (_, volume) in step(call, vmid, |vm| prepare_rollback(call, vm, &name))? {
            call.spend(0.5)?;
            copy_sparse(&volume.snapshot_file(&name), &volume.file)?;
        }
        if step(call, vmid, |vm| restore_config(call, vm, &name))? {
            let _lock = call.lock_vm(vmid)?;
            power::boot(call, vmid)?;
        } else if call.flag("start") {
            power::start(&Call { task: None, ..call.clone() })?;
        }
        Ok(())
    })
}

fn prepare_rollback(call: &Call, vm: &mut Vm, name: &str) -> Result<Vec<(String, Volume)>> {
    let snapshot = find(vm, name)?;
    let disks = disks(call, snapshot)?;
    for (_, volume) in disks.iter().filter(|(_, volume)| volume.storage.kind == StorageKind::Zfs) {
        let newest = volume.snapshots().last().is_some_and(|last| last == name);
        ensure!(newest, "can't rollback, '{name}' is not most recent snapshot on '{}'", volume.id);
    }
    if let Some(state) = snapshot.get("snapstate") {
        fail!("unable to rollback to incomplete snapshot (snapstate = {state})");
    }
    vm.require_unlocked()?;
    call.process(vm.id).inspect(|process| process.kill());
    vm.set("lock", "rollback");
    Ok(disks)
}

/// Whether the snapshot has saved RAM.
fn restore_config(call: &Call, vm: &mut Vm, name: &str) -> Result<bool> {
    let mut restored = find(vm, name)?.clone();
    let had_ram = restored.remove("vmstate").is_some();
    restored.retain(|key, _| key != "snaptime" && key != "description");
    let returning: Vec<_> = drives(&restored).into_iter().map(|(_, drive)| drive.file).collect();
    for (_, drive) in
        drives(&vm.config).iter().filter(|(_, drive)| !drive.is_cdrom() && !returning.contains(&drive.file))
    {
        super::drives::detach(call, vm, drive);
    }
    vm.config.retain(|key, _| is_timeless(key));
    vm.config.extend(restored);
    vm.set("parent", name);
    vm.config.entry("vmgenid".to_owned()).and_modify(|id| *id = text::random_uuid());
    vm.pending.clear();
    vm.deletions.clear();
    Ok(had_ram)
}
