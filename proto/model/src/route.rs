//! How a disk gets from a Proxmox template to its storage. The planner shows the route that the driver will take.

use crate::Hasher;
use crate::inventory::{Cluster, Storage, Template};
use std::ops::Range;

/// Far above the VMIDs that Proxmox suggests, which end at a million.
pub const KEEPER_VMIDS: Range<u32> = 800_000_000..900_000_000;
pub const BASE_VMIDS: Range<u32> = 900_000_000..1_000_000_000;

impl Storage {
    /// Whether disks on it may be linked clones.
    pub fn can_link(&self) -> bool {
        !self.ties_clones && ["dir", "nfs", "cifs", "btrfs", "lvmthin", "zfspool", "rbd"].contains(&self.kind.as_str())
    }
}

impl Cluster {
    /// The node's own template of this name or VMID, else the only one. The error holds all that match.
    pub fn template(&self, name: &str) -> Result<&Template, Vec<&Template>> {
        let matches = |found: &&Template| found.name == name || found.vmid.to_string() == name;
        let named: Vec<_> = self.templates.iter().filter(matches).collect();
        let own: Vec<_> = named.iter().copied().filter(|found| found.node == self.node).collect();
        match (own.as_slice(), named.as_slice()) {
            ([only], _) | (_, [only]) => Ok(only),
            _ => Err(named),
        }
    }

    /// The VMID of the base that holds `content`, an image's or a template's digest, on one of this node's storages.
    pub fn base_vmid(&self, storage: &str, content: &str) -> u32 {
        derived_vmid(BASE_VMIDS, &format!("{} {storage} {content}", self.node))
    }

    /// `storages` are this node's, and `storage` is the one of them that the disk belongs on.
    pub fn route(&self, template: &Template, storages: &[Storage], storage: &Storage) -> Route {
        let is_here = template.node == self.node;
        let there = self.other_nodes.get(&template.node).map_or(storages, |node| &node.storages);
        let find = |name: &String| there.iter().find(|found| found.platform_name == *name && found.active);
        let all_shared = template.storages.iter().all(|name| find(name).is_some_and(|found| found.shared));
        let on_storage = template.storages.first() == Some(&storage.platform_name);
        let wanted = Some(storage.platform_name.clone());
        let migration = if !is_here && template.has_local_medium { Migration::WithoutCopy } else { Migration::None };
        let linked = Route { linked: template.can_link, migration, ..Route::default() };

        if on_storage && (is_here || all_shared) {
            linked
        } else if is_here || (all_shared && storage.shared) {
            Route { clone_storage: wanted, migration, ..Route::default() }
        } else if all_shared {
            Route { moves_disk: true, ..linked }
        } else if find(&storage.platform_name).is_some_and(|found| found.holds_disks) {
            // Two storages of one type always have a stream format in common.
            let migration = if storage.shared { Migration::WithoutCopy } else { Migration::WithCopy };
            Route { clone_storage: wanted, migration, ..Route::default() }
        } else {
            Route { migration: Migration::WithCopy, ..Route::default() }
        }
    }
}

/// A VMID that follows from `subject`, so that the VM can be found again with no record of it.
pub fn derived_vmid(range: Range<u32>, subject: &str) -> u32 {
    let mut hasher = Hasher::like("");
    hasher.update(subject.as_bytes());
    let digest = hasher.finish();
    range.start + u32::from_str_radix(&digest[digest.len() - 8..], 16).unwrap_or(0) % (range.end - range.start)
}

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Route {
    pub linked: bool,
    /// Where a full clone goes. Unset for the template's own storage.
    pub clone_storage: Option<String>,
    pub migration: Migration,
    pub moves_disk: bool,
}

/// No clone call leaves a node if the template has a local volume, so the clone is then migrated.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub enum Migration {
    #[default]
    None,
    WithoutCopy,
    WithCopy,
}

impl Route {
    pub fn copies(&self) -> usize {
        [!self.linked, self.migration == Migration::WithCopy, self.moves_disk]
            .into_iter()
            .filter(|copies| *copies)
            .count()
    }
}
