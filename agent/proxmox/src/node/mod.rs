//! The node that the agent runs on, and the ways of talking to it.

mod api;
mod loose;
mod pvesh;
mod tasks;
mod tls;
mod token;

pub use api::{Parameters, escape, parameters};
pub use loose::Loose;
pub use reqwest::Method;

use serde_json::Value;
use std::path::{Path, PathBuf};
use steading_driver::DriverError;
use tokio::sync::{Mutex, Semaphore};

pub type Result<T, E = DriverError> = std::result::Result<T, E>;

/// Each takes a core for a second, to compile Perl.
const COMMANDS_AT_ONCE: usize = 4;

/// Where Proxmox is. The defaults are right on a node.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "On a Proxmox node")]
#[group(id = "proxmox")]
pub struct Options {
    /// This node's API
    #[arg(long = "proxmox-url", env = "STEADING_PROXMOX_URL", default_value = "https://127.0.0.1:8006", global = true)]
    pub url: String,
    /// The CA to trust for it [default: the cluster's, or the node's custom certificate]
    #[arg(long = "proxmox-ca", env = "STEADING_PROXMOX_CA", value_name = "FILE", global = true)]
    pub ca: Option<PathBuf>,
    /// A file that holds an API token, as USER@REALM!ID=SECRET [default: the agent makes its own]
    #[arg(long = "proxmox-token-file", env = "STEADING_PROXMOX_TOKEN_FILE", value_name = "FILE", global = true)]
    pub token_file: Option<PathBuf>,
    /// The folder below which /etc/pve, pvesh, storages and serial sockets are
    #[arg(
        long = "proxmox-root",
        env = "STEADING_PROXMOX_ROOT",
        value_name = "DIR",
        default_value = "/",
        global = true
    )]
    pub root: PathBuf,
}

impl Options {
    /// By a program rather than by `/etc/pve`, which is empty until pve-cluster has started.
    pub fn is_on_node(&self) -> bool {
        self.path(pvesh::PROGRAM).exists()
    }

    pub(crate) fn path(&self, absolute: &str) -> PathBuf {
        self.root.join(absolute.trim_start_matches('/'))
    }
}

pub struct Node {
    pub options: Options,
    client: reqwest::Client,
    own_token_file: PathBuf,
    session: Mutex<token::Session>,
    commands: Semaphore,
}

/// What the cluster's file system says of its nodes. Reading it costs no API call.
pub struct Members {
    /// This node's.
    pub name: String,
    pub quorate: bool,
    pub clustered: bool,
    nodes: Value,
}

impl Members {
    pub fn is_online(&self, node: &str) -> bool {
        node == self.name || self.nodes[node]["online"].flag()
    }
}

impl Node {
    pub fn new(options: Options, state_directory: &Path) -> Result<Self> {
        Ok(Self {
            client: api::client(&options)?,
            own_token_file: state_directory.join("token"),
            session: Mutex::default(),
            commands: Semaphore::new(COMMANDS_AT_ONCE),
            options,
        })
    }

    /// A file below `/etc/pve`.
    pub fn cluster_file(&self, name: &str) -> Result<Vec<u8>> {
        let path = self.options.path("/etc/pve").join(name);
        std::fs::read(&path).map_err(|error| {
            let cause = "the agent must run as root, and pve-cluster must be running";
            DriverError::Unavailable(format!("cannot read {}: {error}; {cause}", path.display()))
        })
    }

    pub fn members(&self) -> Result<Members> {
        let mut members: Value = serde_json::from_slice(&self.cluster_file(".members")?)
            .map_err(|error| DriverError::Unavailable(format!("/etc/pve/.members cannot be understood: {error}")))?;
        let clustered = members["cluster"].is_object();
        Ok(Members {
            name: members["nodename"].text(),
            quorate: !clustered || members["cluster"]["quorate"].flag(),
            clustered,
            nodes: members["nodelist"].take(),
        })
    }

    /// Without quorum nothing can be changed, and what is read may be out of date.
    pub fn quorate_members(&self) -> Result<Members> {
        Some(self.members()?).filter(|members| members.quorate).ok_or(DriverError::NoQuorum)
    }

    /// What an error's text means. Proxmox answers 500 to nearly everything, so there is nothing else to go by.
    fn judge(&self, text: &str) -> DriverError {
        const PASSING: [&str; 6] = [
            "can't lock file",
            "got lock request timeout",
            "locked command timed out",
            "VM is locked (",
            "checksum mismatch",
            "detected modified configuration",
        ];
        let text = text.split(" at /usr/share/perl5/").next().unwrap_or(text).trim();
        if text.contains("no quorum") || self.members().is_ok_and(|members| !members.quorate) {
            DriverError::NoQuorum
        } else if PASSING.iter().any(|words| text.contains(words)) {
            DriverError::Unavailable(format!("Proxmox is busy: {text}"))
        } else {
            DriverError::Failed(format!("Proxmox says: {text}"))
        }
    }
}

/// Whether Proxmox refused with these words.
pub fn says(error: &DriverError, words: &str) -> bool {
    matches!(error, DriverError::Failed(text) if text.to_ascii_lowercase().contains(words))
}

/// A refusal with these words means that there is nothing to do, or nothing there.
pub fn unless<T>(result: Result<T>, words: &str) -> Result<Option<T>> {
    match result {
        Err(error) if says(&error, words) => Ok(None),
        other => other.map(Some),
    }
}
