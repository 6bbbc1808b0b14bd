//! A node's storages.

use crate::node::{Loose, Method, Node, Result, escape, parameters};
use serde_json::Value;
use steading_driver::DriverError;
use steading_model::inventory::Storage;

/// What the installer calls the storage for guests' disks, on each kind of file system.
const STOCK: [&str; 3] = ["local-lvm", "local-zfs", "local-btrfs"];

pub struct Storages {
    node: String,
    pub all: Vec<Storage>,
    /// The running ones that take ISO images, those that are not shared first.
    pub for_isos: Vec<Storage>,
}

/// The format to ask for. On plain files Proxmox would choose raw, which can have no snapshots.
pub fn format(storage: &Storage) -> Option<&'static str> {
    ["dir", "nfs", "cifs"].contains(&storage.kind.as_str()).then_some("qcow2")
}

impl Storages {
    /// One that can take a disk now.
    pub fn get(&self, name: &str) -> Result<&Storage> {
        let unfit = |why| DriverError::Failed(format!("the storage {name} {why} on the node {}", self.node));
        match self.all.iter().find(|found| found.platform_name == name) {
            None => Err(unfit("does not exist")),
            Some(found) if !found.holds_disks => Err(unfit("does not take disk images")),
            Some(found) if !found.active => Err(unfit("is not active")),
            Some(found) => Ok(found),
        }
    }

    pub fn is_shared(&self, name: &str) -> bool {
        self.all.iter().any(|found| found.platform_name == name && found.shared)
    }

    pub fn for_disks(&self) -> impl Iterator<Item = &Storage> {
        self.all.iter().filter(|found| found.holds_disks && found.active)
    }
}

impl Node {
    pub async fn storages(&self, node: &str) -> Result<Storages> {
        let (entries, clustered) = (self.get(&format!("/nodes/{node}/storage")).await?, self.members()?.clustered);
        let takes = |entry: &Value, content| entry["content"].text().split(',').any(|it| it == content);
        let storage = |entry: &Value| Storage {
            id: format!("storage:{}", entry["storage"].text()),
            platform_name: entry["storage"].text(),
            active: entry["active"].flag(),
            free: entry["avail"].number(),
            holds_disks: takes(entry, "images"),
            kind: entry["type"].text(),
            shared: entry["shared"].flag(),
            // Proxmox migrates no linked clone. One on files can be converted first, and one on LVM-thin is a whole disk.
            ties_clones: clustered && ["zfspool", "btrfs"].contains(&&*entry["type"].text()) && !entry["shared"].flag(),
            ..Storage::default()
        };
        let mut all: Vec<_> = entries.items().iter().map(storage).collect();
        all.sort_by(|one, other| one.platform_name.cmp(&other.platform_name));
        let candidates = all.iter_mut().filter(|found| found.holds_disks && found.active);
        if let Some(usual) =
            candidates.max_by_key(|found| (STOCK.contains(&&*found.platform_name), !found.shared, found.free))
        {
            usual.usual = true;
        }
        let for_isos = entries.items().iter().filter(|entry| takes(entry, "iso")).map(storage);
        let mut for_isos: Vec<_> = for_isos.filter(|found| found.active).collect();
        for_isos
            .sort_by_cached_key(|found| (found.shared, found.platform_name != "local", found.platform_name.clone()));
        Ok(Storages { node: node.into(), all, for_isos })
    }

    /// The disk images on all of a node's storages; with a VMID, those that bear it.
    pub async fn volumes(&self, storages: &Storages, vmid: Option<u32>) -> Result<Vec<Value>> {
        let mut filter = parameters([("content", &"images")]);
        filter.extend(vmid.map(|vmid| ("vmid".into(), vmid.to_string())));
        let list = async |storage: &Storage| {
            let path = format!("/nodes/{}/storage/{}/content", storages.node, escape(&storage.platform_name));
            self.call(Method::GET, &path, &filter).await
        };
        let lists = futures::future::try_join_all(storages.for_disks().map(list).collect::<Vec<_>>()).await?;
        Ok(lists.iter().flat_map(Loose::items).cloned().collect())
    }

    /// The size of a volume of this node, if it exists.
    pub async fn volume_size(&self, storage: &str, name: &str) -> Result<Option<u64>> {
        let content = self.get(&format!("/nodes/{}/storage/{}/content", self.members()?.name, escape(storage))).await?;
        let found = content.items().iter().find(|volume| volume["volid"] == format!("{storage}:{name}"));
        Ok(found.map(|volume| volume["size"].number()))
    }
}
