//! Storages and what each type can do. Only directories were recorded; the other types rest on the source alone.
//!
//! The files are the only state, so whatever a client puts into a storage's folder is there.

pub mod image;
mod operations;
mod volume;

pub use volume::Volume;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum StorageKind {
    Dir,
    Nfs,
    #[value(name = "lvmthin")]
    LvmThin,
    Lvm,
    #[value(name = "zfspool")]
    Zfs,
    Rbd,
}

const FOLDERS: [(&str, &str); 6] = [
    ("images", "images"),
    ("iso", "template/iso"),
    ("vztmpl", "template/cache"),
    ("backup", "dump"),
    ("snippets", "snippets"),
    ("import", "import"),
];

#[derive(Debug, Clone)]
pub struct Storage {
    pub(crate) name: String,
    pub(crate) kind: StorageKind,
    /// Where a node sees its volumes.
    pub(crate) path: String,
    pub(crate) content: String,
    pub(crate) shared: bool,
    pub(crate) capacity: u64,
    pub(crate) nodes: Option<Vec<String>>,
}

impl Storage {
    /// With 1 TiB. File storages take every content but snippets and imports.
    pub fn new(name: &str, kind: StorageKind) -> Self {
        let path = match kind {
            StorageKind::Dir | StorageKind::Nfs => format!("/mnt/pve/{name}"),
            StorageKind::LvmThin if name == "local-lvm" => "/dev/pve".to_owned(),
            StorageKind::LvmThin | StorageKind::Lvm => format!("/dev/{name}"),
            StorageKind::Zfs => format!("/dev/zvol/{name}"),
            StorageKind::Rbd => format!("/dev/rbd-pve/{name}"),
        };
        let content = if path.starts_with("/dev/") { "images,rootdir" } else { "images,rootdir,iso,vztmpl,backup" };
        let shared = matches!(kind, StorageKind::Nfs | StorageKind::Rbd);
        Self { name: name.to_owned(), kind, path, content: content.to_owned(), shared, capacity: 1 << 40, nodes: None }
    }

    pub fn dir(name: &str, path: &str) -> Self {
        Self { path: path.to_owned(), ..Self::new(name, StorageKind::Dir) }
    }

    pub fn nfs(name: &str) -> Self {
        Self::new(name, StorageKind::Nfs)
    }

    pub fn lvm_thin(name: &str) -> Self {
        Self::new(name, StorageKind::LvmThin)
    }

    pub fn lvm(name: &str) -> Self {
        Self::new(name, StorageKind::Lvm)
    }

    pub fn zfs(name: &str) -> Self {
        Self::new(name, StorageKind::Zfs)
    }

    pub fn rbd(name: &str) -> Self {
        Self::new(name, StorageKind::Rbd)
    }

    /// Such as `images,iso`.
    pub fn content(self, content: &str) -> Self {
        Self { content: content.to_owned(), ..self }
    }

    pub fn shared(self) -> Self {
        Self { shared: true, ..self }
    }

    pub fn capacity(self, bytes: u64) -> Self {
        Self { capacity: bytes, ..self }
    }

    pub fn only_on(self, nodes: &[&str]) -> Self {
        Self { nodes: Some(nodes.iter().map(|&node| node.to_owned()).collect()), ..self }
    }

    pub(crate) fn is_on(&self, node: &str) -> bool {
        self.nodes.as_ref().is_none_or(|nodes| nodes.iter().any(|other| other == node))
    }

    pub(crate) fn holds(&self, content: &str) -> bool {
        self.content.split(',').any(|other| other == content)
    }

    pub(crate) fn has_files(&self) -> bool {
        matches!(self.kind, StorageKind::Dir | StorageKind::Nfs)
    }

    pub(crate) fn supports(&self, format: &str) -> bool {
        format == "raw" || (self.has_files() && matches!(format, "qcow2" | "vmdk"))
    }

    pub(crate) fn type_name(&self) -> &'static str {
        match self.kind {
            StorageKind::Dir => "dir",
            StorageKind::Nfs => "nfs",
            StorageKind::LvmThin => "lvmthin",
            StorageKind::Lvm => "lvm",
            StorageKind::Zfs => "zfspool",
            StorageKind::Rbd => "rbd",
        }
    }

    /// The volume group or pool.
    pub(crate) fn group(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// The size that a volume gets when this one is asked for.
    pub(crate) fn round_up(&self, bytes: u64) -> u64 {
        bytes.next_multiple_of(match self.kind {
            StorageKind::Dir | StorageKind::Nfs => 512,
            StorageKind::LvmThin | StorageKind::Lvm => 4 << 20,
            StorageKind::Zfs | StorageKind::Rbd => 1 << 20,
        })
    }

    /// Each content type that is switched on, with its folder.
    pub(crate) fn content_folders(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        FOLDERS.into_iter().filter(|(content, _)| self.has_files() && self.holds(content))
    }
}
