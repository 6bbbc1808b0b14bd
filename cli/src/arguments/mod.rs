//! The command line.

mod backups;
mod clusters;
mod controller;
mod import;
mod machines;

pub use backups::BackupsCommand;
pub use clusters::{ClusterCommand, ConfigOptions, SnapshotFile};
pub use controller::{ControllerCommand, SeatOptions};
pub use import::{Handback, ImportOptions};
pub use machines::{DiskCommand, HostCommand, MachineCommand, NewHost, Ports, Rehousing};

use clap::{Args, Parser, Subcommand, ValueEnum};
use std::path::PathBuf;
use std::time::Duration;

/// Builds virtual machines from one YAML file, and looks after them.
#[derive(Parser)]
#[command(name = "steading", version, after_help = "Start with `steading init`, then `steading apply steading.yaml`.")]
pub struct Arguments {
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Clone, Subcommand)]
pub enum Command {
    /// Write an example spec to steading.yaml
    Init {
        #[arg(default_value = "single")]
        example: Example,
    },
    /// Print the JSON Schema of a spec, for editors
    Schema,
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages to a folder
    #[command(hide = true)]
    Manual { folder: PathBuf },
    /// Check a spec, offline
    Validate(SpecFile),
    /// Print a machine's first-boot data, offline, with stand-ins for what only a controller knows
    Render {
        #[command(flatten)]
        spec: SpecFile,
        machine: String,
        /// Which of cloud-init's files to print
        #[arg(long, default_value = "user-data")]
        part: Part,
    },
    /// Show what applying a spec would change
    Plan {
        #[command(flatten)]
        spec: SpecFile,
        /// Save the plan, for `steading apply PLAN`
        #[arg(long, value_name = "PLAN")]
        out: Option<PathBuf>,
    },
    /// Carry out a spec or a saved plan
    Apply {
        #[command(flatten)]
        spec: SpecFile,
        /// Also allow changes that destroy data
        #[arg(long)]
        allow_destroy: bool,
        #[command(flatten)]
        run: RunOptions,
    },
    /// Delete a stack's machines, networks and pools
    Destroy {
        stack: String,
        /// Also delete its kept disks
        #[arg(long)]
        include_kept: bool,
        #[command(flatten)]
        run: RunOptions,
    },
    /// Print a spec that adopts machines which are there already. It changes nothing
    Import(ImportOptions),
    /// Hand a stack back: all of it stays as it is, and is no longer Steading's
    Release {
        stack: String,
        #[command(flatten)]
        options: Handback,
    },
    /// Show hosts, machines and clusters
    Status {
        stack: Option<String>,
        /// Keep showing them as they change
        #[arg(long)]
        watch: bool,
    },
    /// Serve the dashboard to a browser on this computer
    Ui {
        /// The port on 127.0.0.1 [default: a free one]
        #[arg(long)]
        port: Option<u16>,
        /// Only print its address, and start no browser
        #[arg(long)]
        no_open: bool,
    },
    /// Log in to a machine, or run a command in it
    Ssh {
        /// STACK/NAME, or NAME where that is unique
        machine: String,
        /// Record the machine's host key afresh, as after reinstalling it
        #[arg(long)]
        forget_host_key: bool,
        /// One argument is a shell command line; several are passed word for word
        #[arg(last = true)]
        command: Vec<String>,
    },
    /// Attach to a machine's serial console; Ctrl-] detaches
    Console {
        /// STACK/NAME, or NAME where that is unique
        machine: String,
    },
    /// Pass connections to a local port on to a port of a machine
    Forward {
        /// STACK/NAME, or NAME where that is unique
        machine: String,
        /// Such as 8080:80. It listens on 127.0.0.1 unless an address comes first, and on a free port for 0
        #[arg(value_name = "LOCAL:REMOTE")]
        ports: Ports,
    },
    /// Print a configuration with which ssh, scp and Ansible reach a stack's machines
    SshConfig { stack: String },
    /// Connect standard input and output to a port of a machine
    #[command(hide = true)]
    Proxy { machine: String, port: u16 },
    /// List, follow or cancel runs
    #[command(subcommand)]
    Run(RunCommand),
    /// Keep secrets for specs to use
    #[command(subcommand)]
    Secret(SecretCommand),
    /// Show, start, stop, replace or snapshot one machine
    #[command(subcommand)]
    Machine(MachineCommand),
    /// Get into a Kubernetes cluster, check it, back it up or restore it
    #[command(subcommand)]
    Cluster(ClusterCommand),
    /// List or delete the disks that have outlived their machines
    #[command(subcommand)]
    Disk(DiskCommand),
    /// Add, list, drain or remove hosts
    #[command(subcommand)]
    Host(HostCommand),
    /// Enrol as a user of other controllers
    Login {
        /// From `steading token create admin` or `viewer`; `-` reads it from standard input
        token: String,
        /// [default: your account's name]
        #[arg(long)]
        name: Option<String>,
    },
    /// Show which controllers commands use, and as whom
    Context,
    /// List or revoke users and agents
    #[command(subcommand)]
    Identity(IdentityCommand),
    /// Make a token that enrols a host, a controller or a user
    #[command(subcommand)]
    Token(TokenCommand),
    /// Set up, run and recover controllers
    #[command(subcommand)]
    Controller(ControllerCommand),
    /// Back up the controllers and the clusters on a schedule
    #[command(subcommand)]
    Backups(BackupsCommand),
    /// Look for faults in the set-up, and say how to mend them
    Doctor,
    /// Manage the controller and agent that start on demand
    #[command(subcommand)]
    Local(LocalCommand),
}

#[derive(Clone, Args)]
pub struct SpecFile {
    pub file: PathBuf,
    /// Give a var another value, for this command
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = assignment)]
    pub vars: Vec<(String, String)>,
}

#[derive(Clone, Args)]
pub struct RunOptions {
    /// Do not ask for confirmation
    #[arg(long, short)]
    pub yes: bool,
    /// Start the run and return at once
    #[arg(long)]
    pub detach: bool,
    /// How long each machine may take to become ready [default: 10m], and how long to wait for the run
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub timeout: Option<Duration>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Example {
    /// One Debian machine
    Single,
    /// Groups of machines on a network of their own
    Cluster,
    /// Machines on the LAN, through a bridge
    Bridged,
    /// Machines on a Proxmox cluster
    Proxmox,
    /// Machines from an installer or a vendor's image, with host disks and devices
    Appliances,
    /// Web servers behind a pair of load balancers
    LoadBalancer,
    /// Servers in an OpenStack region
    Openstack,
    /// A Kubernetes cluster on Talos
    Talos,
    /// A Talos cluster over a LAN, a host behind NAT and an OpenStack region
    ThreeSites,
    /// A Kubernetes cluster on k0s
    K0s,
    /// Fedora CoreOS machines, set up by Ignition
    Coreos,
    /// An OKD cluster, from the files of openshift-install
    Okd,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Part {
    UserData,
    MetaData,
    NetworkConfig,
}

#[derive(Clone, Subcommand)]
pub enum RunCommand {
    /// Show who applied what
    List,
    /// Show a run's steps
    Show { id: u64 },
    /// Stop a run. What is done stays done, and the next apply takes up the rest
    Cancel { id: u64 },
    /// Follow a run to its end
    Watch {
        /// [default: the latest]
        id: Option<u64>,
        /// How long to wait for it
        #[arg(long, value_name = "DURATION", value_parser = duration)]
        timeout: Option<Duration>,
    },
}

#[derive(Clone, Subcommand)]
pub enum SecretCommand {
    /// Store a secret, read from standard input
    Set { name: String },
    /// Show the secrets' names
    List,
    /// Delete a secret
    Remove { name: String },
}

#[derive(Clone, Subcommand)]
pub enum TokenCommand {
    /// Print a token that can be used once, within an hour
    Create { role: TokenRole },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum TokenRole {
    Agent,
    Controller,
    /// A user who may do everything
    Admin,
    /// A user who may only look
    Viewer,
}

#[derive(Clone, Subcommand)]
pub enum IdentityCommand {
    /// Show who is enrolled
    List,
    /// Shut a user or an agent out at once
    Revoke {
        /// ROLE/NAME
        identity: String,
    },
}

#[derive(Clone, Subcommand)]
pub enum LocalCommand {
    /// Stop them now. Machines keep running, and the next command starts both again
    Stop,
}

fn assignment(text: &str) -> Result<(String, String), String> {
    text.split_once('=')
        .map(|(name, value)| (name.trim().into(), value.into()))
        .ok_or_else(|| "write NAME=VALUE".into())
}

fn duration(text: &str) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
    let parsed = text
        .to_ascii_lowercase()
        .parse::<jiff::SignedDuration>()
        .ok()
        .and_then(|signed| Duration::try_from(signed).ok());
    parsed
        .filter(|duration| (Duration::from_secs(1)..=LONGEST).contains(duration))
        .ok_or_else(|| "write a time such as 90s, 10m or 48h".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_line_is_consistent() {
        <Arguments as clap::CommandFactory>::command().debug_assert();
    }

    #[test]
    fn a_duration_needs_a_unit() {
        assert_eq!(["90s", "10M", "1h 30m"].map(|text| duration(text).unwrap().as_secs()), [90, 600, 5400]);
        assert!(["10", "-1m", "0s", "999999h"].iter().all(|text| duration(text).is_err()));
    }
}
