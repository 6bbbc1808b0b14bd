//! The arguments of the commands for moving in and out.

use super::RunOptions;
use clap::Args;
use std::path::PathBuf;

#[derive(Clone, Args)]
pub struct ImportOptions {
    /// The name of the stack that is to have them
    #[arg(long, value_name = "NAME", value_parser = name)]
    pub stack: String,
    /// Take the VMs of a terraform.tfstate, or of what `terraform show -json` prints; `-` is standard input
    #[arg(long, value_name = "STATE")]
    pub terraform: Option<PathBuf>,
    /// A libvirt host or Proxmox node to look at; it may be repeated [default: the only host; with --terraform, all]
    #[arg(long = "host", value_name = "HOST")]
    pub hosts: Vec<String>,
    /// Look at an OpenStack region, which the spec is to know by this name [default with --cloud: the region's name]
    #[arg(long, value_name = "NAME", value_parser = name)]
    pub site: Option<String>,
    /// The site's entry of clouds.yaml [default: the one that the environment names]
    #[arg(long, value_name = "ENTRY")]
    pub cloud: Option<String>,
    /// The site's region [default: the entry's]
    #[arg(long)]
    pub region: Option<String>,
    /// Adopt the Talos cluster that this admin's file opens, too. Its endpoints and nodes are read from this computer
    #[arg(long, value_name = "FILE", conflicts_with = "terraform")]
    pub talosconfig: Option<PathBuf>,
    /// A node of that cluster that the file does not name; it may be repeated
    #[arg(long = "talos-node", value_name = "ADDRESS", requires = "talosconfig")]
    pub talos_nodes: Vec<String>,
    /// VMs, each by name, UUID or VMID [default: all that no stack has]
    #[arg(value_name = "VM")]
    pub machines: Vec<String>,
}

#[derive(Clone, Args)]
pub struct Handback {
    /// The folder for its SSH key and cluster secrets [default: one under Steading's own]
    #[arg(long, value_name = "FOLDER")]
    pub keys: Option<PathBuf>,
    #[command(flatten)]
    pub run: RunOptions,
}

fn name(text: &str) -> Result<String, String> {
    let help = "use up to 63 lower-case letters, digits and inner hyphens";
    steading_model::is_name(text).then(|| text.into()).ok_or_else(|| help.into())
}
