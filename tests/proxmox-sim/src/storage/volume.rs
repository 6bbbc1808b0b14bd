//! Volume names, and the files that they stand for.

use std::path::{Path, PathBuf};

use super::image::Image;
use super::{FOLDERS, Storage, StorageKind};
use crate::call::Call;
use crate::error::Result;
use crate::text::{groups, matches};

#[derive(Debug, Clone)]
pub struct Volume {
    pub storage: Storage,
    /// `STORAGE:NAME`, as configs have it.
    pub id: String,
    pub content: &'static str,
    /// The last part of the id.
    pub name: String,
    pub owner: Option<u32>,
    /// What comes before the name proper in a linked clone's id.
    pub base: Option<String>,
    /// As Proxmox reports it.
    pub format: &'static str,
    /// As the node sees it.
    pub path: String,
    pub file: PathBuf,
}

impl Volume {
    pub fn image(&self) -> Image {
        let detected = Image::detect(&self.file);
        match self.format {
            format @ ("qcow2" | "vmdk") => Image { format, ..detected },
            _ if !self.storage.has_files() && detected.backing().is_some() => detected,
            _ => Image { format: "raw", ..detected },
        }
    }

    pub fn size(&self) -> Result<u64> {
        self.image().size().map_or_else(|| fail!("volume '{}' does not exist", self.id), Ok)
    }

    /// The id without the storage.
    pub fn volname(&self) -> &str {
        &self.id[self.storage.name.len() + 1..]
    }

    pub fn is_base(&self) -> bool {
        self.name.starts_with("base-")
    }

    pub fn can_link(&self) -> bool {
        self.is_base() && self.storage.kind != StorageKind::Lvm
    }

    pub fn can_snapshot(&self) -> bool {
        match self.storage.kind {
            _ if self.is_base() => false,
            StorageKind::Dir | StorageKind::Nfs => self.format == "qcow2",
            kind => kind != StorageKind::Lvm,
        }
    }

    /// Every type's snapshots are hidden copies beside the volume.
    pub fn snapshot_file(&self, snapshot: &str) -> PathBuf {
        self.file.with_file_name(format!(".{}@{snapshot}", self.name))
    }

    /// Oldest first.
    pub fn snapshots(&self) -> Vec<String> {
        let prefix = format!(".{}@", self.name);
        let names = names_in(self.file.parent().unwrap_or(&self.file));
        let mut snapshots: Vec<_> = names.iter().filter_map(|n| n.strip_prefix(&prefix)).map(str::to_owned).collect();
        snapshots.sort_by_key(|name| self.snapshot_file(name).metadata().and_then(|file| file.modified()).ok());
        snapshots
    }
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

fn format_of(name: &str) -> &'static str {
    ["qcow2", "vmdk"].into_iter().find(|format| name.ends_with(&format!(".{format}"))).unwrap_or("raw")
}

/// The content type, name and format of a file that is no VM's disk.
fn parse_file(volname: &str) -> Option<(&'static str, &str, &'static str)> {
    let (content, name) = volname.split_once('/').filter(|(_, name)| !name.contains('/'))?;
    let (content, pattern, format) = match content {
        "iso" => ("iso", r".+\.(iso|img|ISO|IMG)", "iso"),
        "vztmpl" => ("vztmpl", r".+\.tar(\.(gz|xz|zst|bz2))?", "tgz"),
        "backup" => ("backup", r".+\.(tar|vma).*", "vma"),
        "snippets" => ("snippets", r".*[^.].*", "snippet"),
        "import" => ("import", r"[a-zA-Z0-9.+=_-]+\.(qcow2|raw|vmdk)", format_of(name)),
        _ => return None,
    };
    matches(pattern, name).then_some((content, name, format))
}

/// The base, owner and name of a VM's disk.
fn parse_disk(kind: StorageKind, volname: &str) -> Option<[&str; 3]> {
    let pattern = match kind {
        StorageKind::Dir | StorageKind::Nfs => {
            return groups(r"(?:(\d+/[^/\s]+)/)?(\d+)/([^/\s]+\.(?:raw|qcow2|vmdk))", volname);
        }
        StorageKind::Lvm => r"()(vm-(\d+)-[^/\s]+)",
        StorageKind::LvmThin => r"()((?:vm|base)-(\d+)-[^/\s]+)",
        StorageKind::Zfs | StorageKind::Rbd => r"(?:(base-\d+-[^/\s]+)/)?((?:vm|base)-(\d+)-[^/\s]+)",
    };
    groups(pattern, volname).map(|[base, name, owner]| [base, owner, name])
}

impl Call {
    /// The storage, if this node has it.
    pub fn storage(&self, name: &str) -> Result<Storage> {
        let Some(storage) = self.cluster.options.storages.iter().find(|storage| storage.name == name) else {
            fail!("storage '{name}' does not exist");
        };
        ensure!(storage.is_on(&self.node), "storage '{name}' is not available on node '{}'", self.node);
        Ok(storage.clone())
    }

    pub fn storages(&self) -> impl Iterator<Item = &Storage> {
        self.cluster.options.storages.iter().filter(|storage| storage.is_on(&self.node))
    }

    pub fn storage_for_disks(&self, name: &str) -> Result<Storage> {
        let storage = self.storage(name)?;
        ensure_parameter!(storage.holds("images"), "storage", "storage '{name}' does not support vm images");
        Ok(storage)
    }

    /// Parses an id. The volume need not exist.
    pub fn volume(&self, id: &str) -> Result<Volume> {
        let Some((storage, volname)) = id.split_once(':').filter(|_| !id.starts_with('/')) else {
            fail!("unable to parse volume ID '{id}'");
        };
        let storage = self.storage(storage)?;
        let (content, name, owner, base, format, below);
        if let Some([b, o, n]) = parse_disk(storage.kind, volname) {
            (content, name, owner, base) = ("images", n, o.parse().ok(), (!b.is_empty()).then(|| b.to_owned()));
            (format, below) =
                if storage.has_files() { (format_of(n), format!("images/{o}/{n}")) } else { ("raw", n.into()) };
        } else if let Some(file) = parse_file(volname).filter(|_| storage.has_files()) {
            ((content, name, format), owner, base) = (file, None, None);
            let folder = FOLDERS.iter().find(|(other, _)| *other == content).map_or("", |(_, folder)| folder);
            below = format!("{folder}/{name}");
        } else {
            let kind = match storage.kind {
                StorageKind::Dir | StorageKind::Nfs => "directory",
                StorageKind::Lvm | StorageKind::LvmThin => "lvm",
                StorageKind::Zfs => "zfs",
                StorageKind::Rbd => "rbd",
            };
            fail!("unable to parse {kind} volume name '{volname}'");
        }
        let path = format!("{}/{below}", storage.path);
        let file = self.cluster.file(&self.node, &path);
        Ok(Volume { storage, id: id.to_owned(), content, name: name.to_owned(), owner, base, format, path, file })
    }

    pub fn disk_named(&self, storage: &Storage, base: Option<&str>, owner: u32, name: &str) -> Result<Volume> {
        let base = base.map(|base| format!("{base}/")).unwrap_or_default();
        let folder = if storage.has_files() { format!("{owner}/") } else { String::new() };
        self.volume(&format!("{}:{base}{folder}{name}", storage.name))
    }

    pub fn volumes(&self, storage: &Storage) -> Vec<Volume> {
        let top = self.cluster.file(&self.node, &storage.path);
        let mut volnames = if storage.has_files() { Vec::new() } else { names_in(&top) };
        for (content, folder) in storage.content_folders() {
            for entry in names_in(&top.join(folder)) {
                match content {
                    "images" => {
                        volnames.extend(names_in(&top.join(folder).join(&entry)).iter().map(|n| format!("{entry}/{n}")))
                    }
                    _ => volnames.push(format!("{content}/{entry}")),
                }
            }
        }
        let parse = |volname: &str| self.volume(&format!("{}:{volname}", storage.name)).ok();
        let with_base = |volume: Volume| match volume.image().backing() {
            Some(backing) if storage.kind != StorageKind::LvmThin && volume.owner.is_some() => {
                parse(&format!("{}/{}", backing.trim_start_matches("../"), volume.volname())).unwrap_or(volume)
            }
            _ => volume,
        };
        volnames.iter().filter_map(|name| parse(name)).filter(|v| !v.name.starts_with('.')).map(with_base).collect()
    }

    pub fn has_linked_clones(&self, base: &Volume) -> bool {
        base.is_base() && self.volumes(&base.storage).iter().any(|other| other.base.as_deref() == Some(base.volname()))
    }

    pub fn used_space(&self, storage: &Storage) -> u64 {
        if self.cluster.state().full_storages.contains(&storage.name) {
            return storage.capacity;
        }
        let taken = |volume: &Volume| match storage.kind {
            StorageKind::Lvm => volume.size().unwrap_or(0),
            _ => volume.image().allocated(),
        };
        self.volumes(storage).iter().map(taken).sum::<u64>().min(storage.capacity)
    }

    /// A file that root names by its path. It is looked for below the node's root, and then, since a client's own
    /// files need not be there, as it is. Only regular files count, so no real device is ever opened.
    pub fn host_file(&self, path: &str) -> Option<PathBuf> {
        let outside = (!path.starts_with("/dev/")).then(|| PathBuf::from(path));
        [self.cluster.file(&self.node, path)].into_iter().chain(outside).find(|file| file.is_file())
    }
}
