//! Starting and stopping a simulated cluster.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::cluster::Cluster;
use crate::pki::Authority;
use crate::schema::Schema;
use crate::{Controls, Options, cli, http};

/// A running cluster, with all methods of [`Controls`]. Dropping it stops its guests, workers and listeners.
pub struct Simulator {
    controls: Controls,
    addresses: BTreeMap<String, SocketAddr>,
    _temporary: Option<tempfile::TempDir>,
}

impl Simulator {
    pub fn start(options: Options) -> io::Result<Self> {
        let (dir, temporary) = match &options.dir {
            Some(dir) => (std::path::absolute(dir)?, None),
            None => tempfile::Builder::new().prefix("pve").tempdir().map(|dir| (dir.path().to_owned(), Some(dir)))?,
        };
        std::fs::create_dir_all(&dir)?;
        if dir.read_dir()?.next().is_some() {
            return Err(io::Error::other(format!("{} is not empty, and a cluster cannot be resumed", dir.display())));
        }
        let schema = options.schema.as_ref().map(|file| Schema::load(file, options.version)).transpose()?;
        let authority = Authority::new(options.version)?;
        let cluster = Arc::new(Cluster::new(options, dir, schema));
        let controls = Controls { cluster: cluster.clone() };
        let mut simulator = Self { controls, addresses: BTreeMap::new(), _temporary: temporary };

        for (node, index) in cluster.options.nodes.iter().zip(0..) {
            cluster.create_node_files(node)?;
            let tls = authority.equip(&cluster, node)?;
            let port = cluster.options.first_port.map_or(0, |first| first + index);
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
            simulator.addresses.insert(node.clone(), listener.local_addr()?);
            let (cluster, node) = (cluster.clone(), node.clone());
            std::thread::spawn(move || http::serve(cluster, node, listener, tls));
        }
        cluster.publish(&cluster.state());
        let (commands, served) = (UnixListener::bind(cluster.dir.join(cli::SOCKET))?, cluster.clone());
        std::thread::spawn(move || cli::serve(served, commands));
        std::thread::spawn(move || run_pvestatd(&cluster));
        Ok(simulator)
    }

    pub fn dir(&self) -> &Path {
        &self.cluster.dir
    }

    pub fn address(&self, node: &str) -> SocketAddr {
        self.addresses[node]
    }

    pub fn url(&self, node: &str) -> String {
        format!("https://{}", self.address(node))
    }

    /// The folder that stands for the node's `/`.
    pub fn root(&self, node: &str) -> PathBuf {
        self.cluster.root(node)
    }

    /// The variables that point an agent at a node.
    pub fn environment(&self, node: &str) -> [(&'static str, String); 2] {
        [("STEADING_PROXMOX_ROOT", self.root(node).display().to_string()), ("STEADING_PROXMOX_URL", self.url(node))]
    }
}

fn run_pvestatd(cluster: &Cluster) {
    while !cluster.is_stopping() {
        cluster.sleep(10.0);
        if !cluster.state().statistics_paused {
            cluster.gather_statistics();
        }
    }
}

impl std::ops::Deref for Simulator {
    type Target = Controls;

    fn deref(&self) -> &Controls {
        &self.controls
    }
}

impl Drop for Simulator {
    fn drop(&mut self) {
        self.cluster.stop();
        // Each listener notices the stop at its next connection.
        self.addresses.values().for_each(|address| drop(TcpStream::connect(address)));
        drop(UnixStream::connect(self.dir().join(cli::SOCKET)));
        // A worker may be in the middle of writing to the folder that is about to go.
        let deadline = Instant::now() + Duration::from_secs(30);
        while !self.is_idle() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}
