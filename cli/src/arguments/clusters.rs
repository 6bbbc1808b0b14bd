//! The commands for one Kubernetes cluster.

use clap::{Args, Subcommand};
use std::path::PathBuf;

#[derive(Clone, Subcommand)]
pub enum ClusterCommand {
    /// Print an admin's kubeconfig, good for a year
    Kubeconfig(ConfigOptions),
    /// Print an admin's talosconfig, good for a year
    Talosconfig(ConfigOptions),
    /// Print a k0sctl.yaml for a k0s cluster, and save the stack's SSH key for it
    K0sctl {
        /// STACK/NAME, or NAME where that is unique [default: the only cluster]
        cluster: Option<String>,
        /// Write it to a file that only you can read
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Check every node, etcd and the Kubernetes API
    Health {
        /// STACK/NAME, or NAME where that is unique [default: the only cluster]
        cluster: Option<String>,
    },
    /// Save a snapshot of etcd
    #[command(override_usage = "steading cluster backup [CLUSTER] <FILE>", allow_missing_positional = true)]
    Backup(SnapshotFile),
    /// Put etcd back as it was in a snapshot. The control planes are wiped
    #[command(override_usage = "steading cluster restore [OPTIONS] [CLUSTER] <FILE>", allow_missing_positional = true)]
    Restore {
        #[command(flatten)]
        snapshot: SnapshotFile,
        /// The age key that opens a scheduled backup
        #[arg(long, value_name = "FILE")]
        key: Option<PathBuf>,
        /// Do not ask for the cluster's name
        #[arg(long, short)]
        yes: bool,
    },
}

#[derive(Clone, Args)]
pub struct ConfigOptions {
    /// STACK/NAME, or NAME where that is unique [default: the only cluster]
    pub cluster: Option<String>,
    /// Write it to a file that only you can read
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Add it to your own configuration, or to that in --output, and make it the current context
    #[arg(long)]
    pub merge: bool,
}

#[derive(Clone, Args)]
pub struct SnapshotFile {
    /// STACK/NAME, or NAME where that is unique [default: the only cluster]
    pub cluster: Option<String>,
    pub file: PathBuf,
}
