//! What kind of cluster to simulate.

use std::path::{Path, PathBuf};

use crate::{Guest, Storage};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Version {
    #[value(name = "8")]
    V8,
    #[value(name = "9")]
    V9,
}

impl Version {
    pub const ALL: [Self; 2] = [Self::V8, Self::V9];

    pub fn major(self) -> u8 {
        self.pick(8, 9)
    }

    /// The official schema, if it lies in [`reference_folder`].
    pub fn schema(self) -> Option<PathBuf> {
        Some(reference_folder().join(format!("api-schema-pve{}.json", self.major()))).filter(|file| file.exists())
    }

    pub(crate) fn pick<T>(self, on_8: T, on_9: T) -> T {
        match self {
            Self::V8 => on_8,
            Self::V9 => on_9,
        }
    }
}

/// `../shared/proxmox` beside the repository, which holds the official schemas and the recorded exchanges.
pub fn reference_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/proxmox")
}

#[derive(Debug, Clone)]
pub struct Options {
    pub version: Version,
    pub nodes: Vec<String>,
    /// `None` for a standalone node.
    pub cluster_name: Option<String>,
    pub storages: Vec<Storage>,
    pub bridges: Vec<String>,
    /// Real seconds for each simulated second.
    pub time_scale: f64,
    /// Without a schema, parameters are checked only as far as the handlers need them.
    pub schema: Option<PathBuf>,
    /// Serves a self-signed `pveproxy-ssl.pem` for this DNS name instead of the node's certificate.
    pub custom_certificate: Option<String>,
    /// How make-believe guests behave, unless [`crate::Simulator::set_guest`] says otherwise.
    pub guest: Guest,
    /// Starts an emulated QEMU for each VM instead of a make-believe guest.
    pub real_guests: bool,
    /// Of each node.
    pub cpus: u32,
    /// Whether the nodes report hardware virtualisation.
    pub virtualisation: bool,
    /// Of each node, in bytes.
    pub memory: u64,
    /// An empty folder with a short path, as sockets live below it. By default a temporary one.
    pub dir: Option<PathBuf>,
    /// The first node's port, with the others following. By default free ones.
    pub first_port: Option<u16>,
}

impl Options {
    /// Stock nodes with `local`, `local-lvm`, `vmbr0` and `vmbr1`. One node is standalone; more are a cluster.
    pub fn new(version: Version, nodes: &[&str]) -> Self {
        let content = version.pick("iso,vztmpl,backup", "iso,vztmpl,backup,import");
        Self {
            version,
            nodes: nodes.iter().map(|&name| name.to_owned()).collect(),
            cluster_name: (nodes.len() > 1).then(|| "lab".to_owned()),
            storages: vec![Storage::dir("local", "/var/lib/vz").content(content), Storage::lvm_thin("local-lvm")],
            bridges: vec!["vmbr0".to_owned(), "vmbr1".to_owned()],
            time_scale: 0.02,
            schema: version.schema(),
            custom_certificate: None,
            guest: Guest::default(),
            real_guests: false,
            cpus: 32,
            virtualisation: true,
            memory: 256 << 30,
            dir: None,
            first_port: None,
        }
    }

    /// Adds a storage, or replaces the one of that name.
    pub fn with_storage(mut self, storage: Storage) -> Self {
        self.storages.retain(|other| other.name != storage.name);
        self.storages.push(storage);
        self
    }
}
