//! The arguments of the commands for machines, their disks and their hosts.

use super::{Handback, RunOptions, duration};
use clap::{Args, Subcommand};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

#[derive(Clone, Args)]
pub struct MachineName {
    /// STACK/NAME, or NAME where that is unique
    pub machine: String,
}

#[derive(Clone, Subcommand)]
pub enum MachineCommand {
    /// Show a machine's state, settings and snapshots
    Show(MachineName),
    /// Start a machine, whatever its `power` says
    Start {
        #[command(flatten)]
        name: MachineName,
        #[command(flatten)]
        run: RunOptions,
    },
    /// Shut a machine down, and keep it off until `machine start`
    Stop(Shutdown),
    /// Shut a machine down and start it, with any changes that await a restart
    Reboot(Shutdown),
    /// Build a machine anew from its image. Its addresses and kept disks stay
    Replace {
        #[command(flatten)]
        name: MachineName,
        /// Delete a cluster's member at once, without draining it or checking the cluster's health
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        run: RunOptions,
    },
    /// Take, list or delete snapshots of a machine's disks
    Snapshot {
        #[command(flatten)]
        name: MachineName,
        /// [default: the date and time]
        #[arg(value_name = "NAME", group = "action")]
        snapshot: Option<String>,
        /// Show its snapshots, and take none
        #[arg(long, group = "action")]
        list: bool,
        /// Delete a snapshot, and take none
        #[arg(long, value_name = "NAME", group = "action")]
        delete: Option<String>,
    },
    /// Put a machine's disks back as they were at a snapshot
    Rollback {
        #[command(flatten)]
        name: MachineName,
        /// [default: the latest]
        #[arg(value_name = "NAME")]
        snapshot: Option<String>,
        /// Do not ask for confirmation
        #[arg(long, short)]
        yes: bool,
    },
    /// Print what a machine has written to its serial console
    Log {
        #[command(flatten)]
        name: MachineName,
        /// Only the last N lines
        #[arg(long, short = 'n', value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
        lines: Option<u32>,
    },
    /// Hand a machine and its extra disks back: they stay as they are, and are no longer Steading's
    Forget {
        #[command(flatten)]
        name: MachineName,
        #[command(flatten)]
        options: Handback,
    },
}

#[derive(Clone, Args)]
pub struct Shutdown {
    #[command(flatten)]
    pub name: MachineName,
    /// Pull the plug, without asking the guest to shut down
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub run: RunOptions,
}

#[derive(Clone, Subcommand)]
pub enum DiskCommand {
    /// Show the disks that have outlived their machines
    List { stack: Option<String> },
    /// Delete a kept disk
    Remove {
        /// STACK/MACHINE/DISK, or MACHINE/DISK where that is unique
        disk: String,
        #[command(flatten)]
        run: RunOptions,
    },
}

#[derive(Clone, Subcommand)]
pub enum HostCommand {
    /// Install the agent on a computer and enrol it, over ssh
    Add(NewHost),
    /// Show the hosts
    List,
    /// Move a host's machines to other hosts, and place no more on it
    Drain(Rehousing),
    /// End a drain, and bring back the machines that name the host
    Resume(Rehousing),
    /// Remove a host, and revoke its agent
    Remove {
        name: String,
        /// Also forget the machines, disks, networks and pools on it
        #[arg(long)]
        forget: bool,
        /// Do not ask for confirmation
        #[arg(long, short)]
        yes: bool,
    },
}

#[derive(Clone, Args)]
pub struct NewHost {
    /// As ssh takes it. The user is root, or may use sudo
    #[arg(value_name = "USER@HOST")]
    pub destination: String,
    /// The place that the host is in
    #[arg(long)]
    pub site: String,
    /// Its name in specs [default: its host name]
    #[arg(long)]
    pub name: Option<String>,
    /// The agent's Debian package, or a folder to choose it from. Not needed if the host has it
    #[arg(long, value_name = "PATH")]
    pub package: Option<std::path::PathBuf>,
}

#[derive(Clone, Args)]
pub struct Rehousing {
    pub name: String,
    /// Do not ask for confirmation
    #[arg(long, short)]
    pub yes: bool,
    /// How long each machine may take to become ready [default: 10m], and how long to wait for each stack
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub timeout: Option<Duration>,
}

/// Where `forward` listens, and the machine's port.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ports {
    pub local: SocketAddr,
    pub remote: u16,
}

impl FromStr for Ports {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (local, remote) = text.rsplit_once(':').unwrap_or((text, text));
        let on_loopback = local.parse().map(|port| SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), port));
        match (on_loopback.or_else(|_| local.parse()), remote.parse()) {
            (Ok(local), Ok(remote @ 1..)) => Ok(Self { local, remote }),
            _ => Err("write LOCAL:REMOTE, such as 8080:80, or 0.0.0.0:8080:80 to let other computers in"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_forwarded_from_loopback_unless_an_address_is_given() {
        let read = |text: &str| text.parse().ok().map(|Ports { local, remote }| format!("{local} {remote}"));
        assert_eq!(read("8080:80").unwrap(), "127.0.0.1:8080 80");
        assert_eq!(read("5432").unwrap(), "127.0.0.1:5432 5432");
        assert_eq!(read("[::]:0:22").unwrap(), "[::]:0 22");
        assert_eq!(["", "0", "80:0", "80:", "70000:80", "80:web:80"].map(read), [const { None }; 6]);
    }
}
