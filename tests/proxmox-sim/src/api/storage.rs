//! Storages and their content.

use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};

use super::{DATASTORE_READ, merged, present};
use crate::call::Call;
use crate::error::{Error, Result};
use crate::storage::{Storage, StorageKind, Volume};
use crate::text;

impl Call {
    /// Whether the caller may use a volume, for the VM `user` if there is one.
    pub fn require_volume(&self, volume: &Volume, user: Option<u32>) -> Result<()> {
        let path = format!("/storage/{}", volume.storage.name);
        match (volume.content, volume.owner) {
            _ if self.may(&path, "Datastore.Allocate") => Ok(()),
            ("iso" | "vztmpl" | "import", _) => self.require(&path, "Datastore.AllocateSpace|Datastore.Audit"),
            (_, Some(owner)) if user == Some(owner) => Ok(()),
            (_, Some(owner)) => self.require(&path, "Datastore.Audit").and(self.require_on_vm(owner, "VM.Config.Disk")),
            (_, None) => fail!("missing privileges to access {}", volume.id),
        }
    }
}

fn visible(call: &Call) -> impl Iterator<Item = &Storage> {
    call.cluster
        .options
        .storages
        .iter()
        .filter(|storage| call.may(&format!("/storage/{}", storage.name), DATASTORE_READ))
}

pub fn definitions(call: &Call) -> Result<Value> {
    let digest = text::sha1(&format!("{:?}", call.cluster.options.storages));
    let describe = |storage: &Storage| {
        let (path, group) = (&storage.path, storage.group());
        let place = match storage.kind {
            StorageKind::Dir => json!({"path": path}),
            StorageKind::Nfs => json!({"path": path, "server": "nas.example.test", "export": "/export"}),
            StorageKind::LvmThin => json!({"vgname": group, "thinpool": "data"}),
            StorageKind::Lvm => json!({"vgname": group}),
            StorageKind::Zfs => json!({"pool": group, "sparse": 1}),
            StorageKind::Rbd => json!({"pool": group, "krbd": 0}),
        };
        let common = json!({
            "storage": storage.name, "type": storage.type_name(), "content": storage.content, "digest": digest,
            "shared": storage.shared.then_some(1), "nodes": storage.nodes.as_ref().map(|nodes| nodes.join(",")),
        });
        merged(present(common), place)
    };
    let wanted = |storage: &&Storage| call.get("type").is_none_or(|kind| kind == storage.type_name());
    Ok(visible(call).filter(wanted).map(describe).collect())
}

fn usage(call: &Call, storage: &Storage) -> Value {
    let here = storage.is_on(&call.node);
    let (total, used) = if here { (storage.capacity, call.used_space(storage)) } else { (0, 0) };
    json!({
        "type": storage.type_name(), "content": storage.content, "shared": u8::from(storage.shared),
        "enabled": u8::from(here), "active": u8::from(here), "total": total, "used": used, "avail": total - used,
    })
}

pub fn list(call: &Call) -> Result<Value> {
    let wanted = |storage: &&Storage| {
        call.get("storage").is_none_or(|name| name == storage.name)
            && call.get("content").is_none_or(|contents| text::list(contents).any(|content| storage.holds(content)))
            && (!call.flag("enabled") || storage.is_on(&call.node))
            && call.get("target").is_none_or(|node| node == call.node || (storage.shared && storage.is_on(node)))
    };
    let describe = |storage: &Storage| {
        let usage = usage(call, storage);
        let fraction =
            usage["used"].as_f64().filter(|_| usage["total"] != 0).map(|used| used / storage.capacity as f64);
        merged(usage, present(json!({"storage": storage.name, "used_fraction": fraction})))
    };
    Ok(visible(call).filter(wanted).map(describe).collect())
}

pub fn status(call: &Call) -> Result<Value> {
    let storage = call.storage(call.need("storage")?).map_err(|_| Error::parameter("storage", "No such storage."))?;
    Ok(usage(call, &storage))
}

pub fn content(call: &Call) -> Result<Value> {
    let storage = call.storage(call.need("storage")?)?;
    // `vmid` leaves ISOs and templates out, but not snippets and imports.
    let of_vm = |volume: &Volume, vmid| volume.owner == Some(vmid) || matches!(volume.content, "snippets" | "import");
    let wanted = |volume: &&Volume| {
        call.get("content").is_none_or(|content| content == volume.content)
            && call.number("vmid").is_none_or(|vmid| of_vm(volume, vmid))
            && call.require_volume(volume, None).is_ok()
    };
    let describe = |volume: &Volume| {
        let (image, metadata) = (volume.image(), volume.file.metadata().ok()?);
        let entry = json!({"volid": volume.id, "content": volume.content, "format": volume.format});
        let (size, ctime) = (image.size(), metadata.ctime());
        let details = match storage.kind {
            _ if volume.owner.is_none() => json!({"size": metadata.len(), "ctime": ctime}),
            StorageKind::Dir | StorageKind::Nfs => {
                json!({"size": size?, "ctime": ctime, "used": image.allocated(), "parent": image.backing()})
            }
            StorageKind::Lvm | StorageKind::LvmThin => json!({"size": size?, "ctime": ctime.to_string()}),
            StorageKind::Zfs | StorageKind::Rbd => {
                let parent = volume.base.as_ref().map(|base| format!("{base}@__base__"));
                json!({"size": size?, "name": volume.name, "parent": parent})
            }
        };
        Some(merged(merged(entry, details), present(json!({"vmid": volume.owner}))))
    };
    Ok(call.volumes(&storage).iter().filter(wanted).filter_map(describe).collect())
}

pub fn allocate(call: &Call) -> Result<Value> {
    let (storage, name, size) = (call.storage(call.need("storage")?)?, call.need("filename")?, call.need("size")?);
    let bytes = size.parse::<u64>().ok().map(|kib| kib << 10).or(text::parse_size(size));
    let bytes = bytes.ok_or_else(|| Error::parameter("size", format!("unable to parse size '{size}'")))?;
    let extension = text::groups(r".*\.(raw|qcow2|vmdk)", name).map(|[extension]| extension);
    if let (Some(asked), Some(named)) = (call.get("format"), extension) {
        ensure_parameter!(asked == named, "format", "different storage formats ({asked} != {named})");
    }
    ensure!(
        !storage.has_files() || (extension.is_some() && !name.contains('/')),
        "unable to parse volume filename '{name}'"
    );
    let format = extension.or(call.get("format")).unwrap_or("raw");
    Ok(call.allocate(&storage, call.vmid()?, Some(name), format, bytes)?.id.into())
}

fn named_volume(call: &Call) -> Result<Volume> {
    let (storage, volume) = (call.need("storage")?, call.need("volume")?);
    let (named, volname) = volume.split_once(':').unwrap_or((storage, volume));
    ensure_parameter!(named == storage, "volume", "storage ID mismatch ({named} != {storage})");
    call.volume(&format!("{storage}:{volname}"))
}

pub fn volume(call: &Call) -> Result<Value> {
    let volume = named_volume(call)?;
    call.require_volume(&volume, None)?;
    let image = volume.image();
    let Some(size) = image.size() else { fail!("volume_size_info on '{}' failed - no format", volume.id) };
    let format = if volume.storage.has_files() { image.format } else { "raw" };
    Ok(json!({"path": volume.path, "size": size, "used": image.allocated(), "format": format}))
}

pub fn remove(call: &Call) -> Result<Value> {
    let volume = named_volume(call)?;
    let id = format!("{}{}", volume.owner.map(|owner| format!("{owner}@")).unwrap_or_default(), volume.storage.name);
    let upid = call.fork("imgdel", id, move |call| {
        call.free(&volume)?;
        call.log(format!("Removed volume '{}'", volume.id));
        Ok(())
    })?;
    call.linger(upid, call.number("delay"))
}
