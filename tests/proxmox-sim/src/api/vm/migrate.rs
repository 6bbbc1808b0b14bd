//! Migration. One offline run between directories and two refusals were recorded; the rest is from the source.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::drives::{Made, duplicate};
use super::power;
use crate::Version;
use crate::api::present;
use crate::call::Call;
use crate::error::{Error, Result};
use crate::storage::image::copy_sparse;
use crate::storage::{StorageKind, Volume};
use crate::text::{self, family, properties};
use crate::vm::{Drive, Vm, is_drive, is_unused};

/// How a config refers to a volume.
struct Reference {
    drive: Drive,
    /// Its slot, if it is attached now.
    key: Option<String>,
    in_snapshot: bool,
}

fn references(vm: &Vm) -> BTreeMap<String, Reference> {
    let mut all = BTreeMap::new();
    for (position, config) in [&vm.config, &vm.pending].into_iter().chain(vm.snapshots.values()).enumerate() {
        for (key, value) in config.iter().filter(|(key, _)| is_drive(key) || is_unused(key)) {
            let (drive, key) = (Drive::parse(value), (position == 0 && is_drive(key)).then(|| key.clone()));
            all.entry(drive.file.clone()).or_insert(Reference { drive, key, in_snapshot: false }).in_snapshot |=
                position > 1;
        }
    }
    all.retain(|file, _| file != "none");
    all
}

/// The host's devices that the VM uses, with or without a mapping.
fn devices(vm: &Vm, mapped: bool) -> Vec<&str> {
    let selected = |key: &str, value: &str| match family(key) {
        "usb" | "hostpci" => !value.contains("spice") && properties(value, "host").contains_key("mapping") == mapped,
        "serial" | "parallel" => !mapped && value != "socket",
        _ => false,
    };
    vm.config.iter().filter(|(key, value)| selected(key, value)).map(|(key, _)| key.as_str()).collect()
}

pub fn preconditions(call: &Call) -> Result<Value> {
    let vm = call.unlocked_vm(call.vmid()?)?;
    let local = |(id, Reference { drive, key, .. }): (String, Reference)| {
        call.volume(&id).ok().filter(|volume| !volume.storage.shared)?;
        Some(present(json!({
            "volid": id, "drivename": key, "size": drive.size(), "shared": 0, "replicate": 1, "is_vmstate": 0,
            "cdrom": u8::from(drive.is_cdrom()),
            "is_cloudinit": call.version().pick(None, Some(u8::from(drive.is_cloud_init()))),
            "is_attached": u8::from(key.is_some()), "is_unused": u8::from(key.is_none()),
            "is_tpmstate": u8::from(key.as_deref() == Some("tpmstate0")),
        })))
    };
    let mut answer = json!({
        "running": u8::from(call.is_running(vm.id)), "allowed_nodes": [], "not_allowed_nodes": {},
        "local_disks": references(&vm).into_iter().filter_map(local).collect::<Vec<_>>(),
        "local_resources": devices(&vm, false), "mapped-resources": devices(&vm, true), "mapped-resource-info": {},
    });
    let mut allowed = Vec::new();
    for node in call.cluster.options.nodes.iter().filter(|node| **node != call.node) {
        let storages = references(&vm).into_keys().filter_map(|id| Some(call.volume(&id).ok()?.storage));
        let missing: Vec<_> = storages.filter(|storage| !storage.is_on(node)).map(|storage| storage.name).collect();
        answer["not_allowed_nodes"][node] =
            if missing.is_empty() { json!({}) } else { json!({"unavailable_storages": missing}) };
        allowed.extend(missing.is_empty().then_some(node));
    }
    answer["allowed_nodes"] = json!(allowed);
    if call.version() == Version::V9 {
        answer["has-dbus-vmstate"] = 1.into();
    }
    Ok(answer)
}

pub fn migrate(call: &Call) -> Result<Value> {
    let target = call.need("target")?;
    ensure_parameter!(target != call.node, "target", "target is local node.");
    call.require_quorum()?;
    call.require_node(target)?;
    call.reserve_for_root(&["force", "migration_type", "migration_network"])?;
    let (vm, there) = (call.unlocked_vm(call.vmid()?)?, call.on(target));
    ensure!(call.flag("online") || !call.is_running(vm.id), "can't migrate running VM without --online");
    match call.get("targetstorage").filter(|&map| map != "1") {
        Some(map) => {
            for name in text::list(map).filter_map(|pair| pair.rsplit(':').next()) {
                ensure!(there.storage(name)?.holds("images"), "storage '{name}' does not support vm images");
                call.require_on_storage(name, "Datastore.AllocateSpace")?;
            }
        }
        None => {
            for reference in references(&vm).values().filter(|r| r.key.is_some() && r.drive.is_on_storage()) {
                there.volume(&reference.drive.file)?;
            }
        }
    }
    call.fork_or_ask_ha("qmigrate", "hamigrate", carry_out)
}

fn carry_out(call: &Call, vmid: u32) -> Result<()> {
    let _lock = call.lock_vm(vmid)?;
    let there = call.on(call.need("target")?);
    let abort = |error: Error| {
        note(call, format!("ERROR: migration aborted (duration 00:00:00): {error}"));
        Error::new(500, "migration aborted")
    };
    let original = prepare(call, &there, vmid).map_err(abort)?;
    let mut vm = original.clone();
    note(
        call,
        format!(
            "starting migration of VM {vmid} to node '{}' ({})",
            there.node,
            call.cluster.node_address(&there.node)
        ),
    );
    vm.set("lock", "migrate");
    call.save(&vm)?;

    let mut made = Made::new();
    let transferred = scan(call, &there, &vm)
        .map_err(|error| error.prefixed("Problem found while scanning volumes - "))
        .and_then(|local| transfer_offline(call, &there, &mut vm, &local, &mut made).map(|()| local))
        .map_err(abort)
        .and_then(|local| {
            transfer_live(call, &there, &mut vm, &local, &mut made).map(|()| local).map_err(|error| {
                note(call, format!("ERROR: online migrate failure - {error}"));
                Error::new(500, "migration problems")
            })
        });
    let local = transferred.or_else(|error| {
        there.discard(&made);
        call.save(&original).and(Err(error))
    })?;

    vm.node = there.node.clone();
    call.save(&vm)?;
    if let Some(process) = call.process(vmid) {
        there.launch(&vm, process.started)?;
        process.kill();
    }
    // The VM is already on its new node, and still locked, while its old volumes go.
    call.discard(local.iter().map(|(volume, _)| volume));
    vm.config.remove("lock");
    there.save(&vm)?;
    note(call, "migration finished successfully (duration 00:00:08)");
    Ok(())
}

/// A migration's log lines begin with a date, which is a fixed one here.
fn note(call: &Call, line: impl std::fmt::Display) {
    call.log(format!("2027-01-01 00:00:00 {line}"));
}

fn prepare(call: &Call, there: &Call, vmid: u32) -> Result<Vm> {
    let vm = call.unlocked_vm(vmid)?;
    let (local, mapped) = (devices(&vm, false).join(", "), devices(&vm, true).join(", "));
    ensure!(local.is_empty() || call.flag("force"), "can't migrate VM which uses local devices: {local}");
    if let Some(process) = call.process(vmid) {
        process.require_make_believe("migrate")?;
        ensure!(mapped.is_empty(), "can't live migrate running VM which uses following mapped devices: {mapped}");
    }
    ensure!(call.cluster.state().online(&there.node), "Can't connect to destination address using public key");
    Ok(vm)
}

fn target_storage<'a>(call: &'a Call, volume: &'a Volume) -> &'a str {
    let (name, map) = (volume.storage.name.as_str(), call.get("targetstorage").unwrap_or_default());
    let paired = text::list(map).find_map(|pair| pair.strip_prefix(name)?.strip_prefix(':'));
    let default = text::list(map).find(|entry| !entry.contains(':') && *entry != "1");
    paired.or(default).filter(|_| !volume.storage.shared).unwrap_or(name)
}

/// The volumes that have to be copied.
fn scan(call: &Call, there: &Call, vm: &Vm) -> Result<Vec<(Volume, Reference)>> {
    let (mut local, mut blocked) = (Vec::new(), false);
    for (id, reference) in references(vm) {
        match examine(call, there, vm, &reference) {
            Ok(volume) => local.extend(volume.map(|volume| (volume, reference))),
            Err(error) => {
                note(call, format!("can't migrate local disk '{id}': {error}"));
                blocked = true;
            }
        }
    }
    ensure!(!blocked, "can't migrate VM - check log");
    for (volume, _) in &local {
        note(call, format!("found local disk '{}'", volume.id));
        if let Some(base) = volume.base.as_ref().and_then(|base| base.rsplit('/').next()) {
            fail!("can't migrate '{}' as it's a clone of '{base}'", volume.id);
        }
    }
    Ok(local)
}

fn examine(call: &Call, there: &Call, vm: &Vm, reference: &Reference) -> Result<Option<Volume>> {
    let (drive, running) = (&reference.drive, call.is_running(vm.id));
    if !drive.is_on_storage() {
        ensure!(drive.get("shared") == Some("1"), "local file/device");
        return Ok(None);
    }
    let volume = call.volume(&drive.file)?;
    let (target, content) = (there.storage(target_storage(call, &volume))?, volume.content);
    ensure!(
        target.holds(content),
        "{}: content type '{content}' is not available on storage '{}'",
        volume.id,
        target.name
    );
    if volume.storage.shared {
        return Ok(None);
    }
    ensure!(!drive.is_removable(), "local cdrom image");
    if !drive.is_cloud_init() {
        ensure!(volume.owner == Some(vm.id), "owned by other VM (owner = VM {})", volume.owner.unwrap_or(0));
        if reference.in_snapshot {
            ensure!(!running, "online storage migration not possible if non-replicated snapshot exists");
            ensure!(
                volume.storage.kind == StorageKind::Zfs || volume.format == "qcow2",
                "non-migratable snapshot exists"
            );
        }
        ensure!(!call.has_linked_clones(&volume), "referenced by linked clone(s)");
        let allowed = call.flag("with-local-disks") || !is_mirrored(call, vm, reference);
        ensure!(allowed, "can't live migrate attached local disks without with-local-disks option");
    }
    Ok(Some(volume))
}

fn is_mirrored(call: &Call, vm: &Vm, reference: &Reference) -> bool {
    call.is_running(vm.id)
        && !reference.drive.is_cloud_init()
        && reference.key.as_ref().is_some_and(|key| key != "tpmstate0")
}

fn transfer_offline(
    call: &Call,
    there: &Call,
    vm: &mut Vm,
    local: &[(Volume, Reference)],
    made: &mut Made,
) -> Result<()> {
    for (volume, reference) in local {
        if !is_mirrored(call, vm, reference) {
            let name = target_storage(call, volume);
            let failure = format!("storage migration for '{}' to storage '{name}' failed - ", volume.id);
            let copy = stream(there, volume, name, reference, made).map_err(|error| error.prefixed(failure))?;
            note(call, format!("volume '{}' is '{}' on the target", volume.id, copy.id));
            replace(vm, volume, &copy);
        }
    }
    Ok(())
}

/// An export on one node piped into an import on the other, which keeps the format and, if it is free, the name.
fn stream(there: &Call, volume: &Volume, storage: &str, reference: &Reference, made: &mut Made) -> Result<Volume> {
    let (from, to, owner) = (&volume.storage, there.storage(storage)?, volume.owner.unwrap_or(0));
    ensure!(to.supports(volume.format), "unsupported format '{}' for storage type {}", volume.format, to.type_name());
    let common_stream = (from.kind == StorageKind::Zfs) == (to.kind == StorageKind::Zfs);
    ensure!(common_stream, "cannot migrate from storage type '{}' to '{}'", from.type_name(), to.type_name());

    let stem = volume.name.trim_end_matches(&format!(".{}", volume.format)).replacen("base-", "vm-", 1);
    let name = if to.has_files() { format!("{stem}.{}", volume.format) } else { stem };
    let keeps_name = reference.drive.is_cloud_init() || !there.disk_named(&to, None, owner, &name)?.file.exists();
    let copy = there.allocate(&to, owner, keeps_name.then_some(&name), volume.format, volume.size()?)?;
    made.push(copy.clone());
    if !reference.drive.is_cloud_init() {
        there.copy(&volume.image(), &copy, volume.format, false)?;
    }
    volume
        .snapshots()
        .iter()
        .try_for_each(|name| copy_sparse(&volume.snapshot_file(name), &copy.snapshot_file(name)))?;
    if volume.is_base() { there.make_base(copy) } else { Ok(copy) }
}

fn transfer_live(call: &Call, there: &Call, vm: &mut Vm, local: &[(Volume, Reference)], made: &mut Made) -> Result<()> {
    if !call.is_running(vm.id) {
        return Ok(());
    }
    for (volume, reference) in local {
        if is_mirrored(call, vm, reference) {
            let copy = duplicate(there, volume, vm.id, &there.storage(target_storage(call, volume))?, None, made)?;
            replace(vm, volume, &copy);
        }
    }
    power::check_startable(there, vm)?;
    call.spend(2.0 + vm.memory_mib() as f64 / 1000.0)?;
    ensure!(call.cluster.state().online(&there.node), "aborting");
    Ok(())
}

fn replace(vm: &mut Vm, old: &Volume, new: &Volume) {
    let configs = [&mut vm.config, &mut vm.pending].into_iter().chain(vm.snapshots.values_mut());
    for (_, value) in configs.flatten().filter(|(key, _)| is_drive(key) || is_unused(key)) {
        let drive = Drive::parse(value);
        if drive.file == old.id {
            *value = Drive { file: new.id.clone(), ..drive }.to_string();
        }
    }
}
