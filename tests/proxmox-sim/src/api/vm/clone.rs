//! Cloning.

use serde_json::Value;

use super::drives::{Made, duplicate};
use super::{settings, snapshot};
use crate::call::Call;
use crate::error::{Error, Result};
use crate::faults::Stage;
use crate::locks::Mode;
use crate::storage::Volume;
use crate::text::{self, family};
use crate::vm::{Drive, Nic, Vm, drives, is_unused};

struct Plan {
    /// Still without the drives that have to be copied or linked.
    vm: Vm,
    /// By key, with whether each is a full copy.
    drives: Vec<(String, Drive, Volume, bool)>,
}

pub fn clone(call: &Call) -> Result<Value> {
    let (vmid, newid) = (call.vmid()?, call.id("newid")?);
    call.require_on_vm(newid, "VM.Allocate").map_err(|_| Error::new(403, "Permission check failed"))?;
    ensure!(call.vm(vmid).is_ok(), "unable to find configuration file for VM {vmid} on node '{}'", call.node);
    plan(call, vmid, newid)?;
    call.fork("qmclone", vmid, move |call| {
        let _source = call.lock_vm_as(vmid, if call.is_running(vmid) { Mode::Exclusive } else { Mode::Shared }, 1.0)?;
        let _target = call.lock_vm_as(newid, Mode::Exclusive, 1.0)?;
        let plan = plan(call, vmid, newid)?;
        call.log(format!("creating a clone of VM {vmid} with ID {newid}"));
        call.save(&Vm::new(newid, &call.node, &[("lock", "clone"), ("description", " qmclone temporary file")]))?;
        let mut made = Made::new();
        carry_out(call, plan, &mut made).or_else(|error| {
            call.spend(1.0)?;
            call.discard(&made);
            call.remove_config(newid)?;
            Err(error.prefixed("clone failed: "))
        })
    })
}

fn other_node(call: &Call) -> Option<&str> {
    call.get("target").filter(|&node| node != call.node && node != "localhost")
}

fn plan(call: &Call, vmid: u32, newid: u32) -> Result<Plan> {
    let target = other_node(call);
    call.require_pool()?;
    target.map_or(Ok(()), |node| call.require_node(node))?;
    if let Some(name) = call.get("storage") {
        let storage = call.storage_for_disks(name)?;
        target.map(|node| call.on(node).storage(name)).transpose()?;
        ensure!(target.is_none() || storage.shared, "can't clone to non-shared storage '{name}'");
    }
    call.require_quorum()?;
    let source = call.unlocked_vm(vmid)?;
    let snapshot = call.get("snapname");
    let config = snapshot.map_or(Ok(&source.config), |name| snapshot::find(&source, name))?;
    let full = call.switch("full").unwrap_or(!source.is_template());
    for option in ["storage", "format"] {
        ensure!(full || call.get(option).is_none(), "parameter '{option}' not allowed for linked clones");
    }

    let mut plan = Plan { vm: Vm { config: config.clone(), ..Vm::new(newid, &call.node, &[]) }, drives: Vec::new() };
    let mut all_shared = true;
    for (key, drive) in drives(config).into_iter().filter(|(_, drive)| !matches!(drive.file.as_str(), "none" | "cdrom"))
    {
        let mut volume = call.volume(&drive.file)?;
        all_shared &= volume.storage.shared;
        if !drive.is_cdrom() {
            call.require_on_storage(call.get("storage").unwrap_or(&volume.storage.name), "Datastore.AllocateSpace")?;
            volume.file = snapshot.map_or(volume.file.clone(), |name| volume.snapshot_file(name));
        }
        if !drive.is_removable() {
            let copied = full || drive.is_cloud_init() || key == "tpmstate0";
            plan.vm.config.remove(&key);
            plan.drives.push((key, drive, volume, copied));
        }
    }
    for (key, value) in config.iter().filter(|(key, _)| matches!(family(key), "usb" | "hostpci")) {
        settings::authorise_device(call, newid, key, value)?;
    }
    settings::authorise_bridges(call, config)?;
    if let Some(node) = target {
        ensure!(all_shared, "can't clone VM to node '{node}' (VM uses local storage)");
    }
    ensure!(call.vm(newid).is_err(), "unable to create VM {newid}: config file already exists");
    plan.drives.sort_by(|a, b| a.0.cmp(&b.0));
    for (key, _, volume, copied) in &plan.drives {
        ensure!(*copied || volume.can_link(), "Linked clone feature is not supported for '{}' ({key})", volume.id);
    }
    give_identity(call, &mut plan.vm, vmid);
    Ok(plan)
}

fn give_identity(call: &Call, vm: &mut Vm, source: u32) {
    vm.config
        .retain(|key, _| !is_unused(key) && !matches!(key.as_str(), "template" | "parent" | "snaptime" | "vmstate"));
    for (index, nic) in vm.nics() {
        vm.set(&format!("net{index}"), Nic { mac: text::random_mac(), ..nic });
    }
    let mut smbios = text::properties(vm.get("smbios1").unwrap_or_default(), "");
    smbios.insert("uuid".to_owned(), text::random_uuid());
    vm.set("smbios1", smbios.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(","));
    if vm.get("vmgenid").is_some() {
        vm.set("vmgenid", text::random_uuid());
    }
    let default_name = format!("Copy-of-VM-{}", vm.get("name").map_or(source.to_string(), str::to_owned));
    vm.set("name", call.get("name").unwrap_or(&default_name));
    if let Some(description) = call.get("description").filter(|text| !text.is_empty()) {
        vm.set("description", description);
    }
    vm.set("lock", "clone");
}

fn carry_out(call: &Call, Plan { mut vm, drives }: Plan, made: &mut Made) -> Result<()> {
    call.reach(Stage::Stub)?;
    for (key, drive, source, copied) in drives {
        call.log(format!("create {} clone of drive {key} ({})", if copied { "full" } else { "linked" }, source.id));
        let volume = if copied {
            let storage = call.storage(call.get("storage").unwrap_or(&source.storage.name))?;
            duplicate(call, &source, vm.id, &storage, call.get("format"), made)?
        } else {
            call.link(&source, vm.id).inspect(|volume| made.push(volume.clone()))?
        };
        vm.set(&key, drive.moved_to(&volume)?);
        call.save(&vm)?;
        call.reach(Stage::Described)?;
    }
    vm.config.remove("lock");
    vm.node = other_node(call).unwrap_or(&call.node).to_owned();
    call.save(&vm)?;
    call.join_pool(vm.id)
}
