//! A node's whole config: what talosctl would generate, then the user's patches, then what Steading knows.
//!
//! Steading comes last, and fills in only what the patches left open. So a patch meets the very config that it was
//! written for, and nothing of ours can collide with it.

use crate::validate::{self, Mode};
use crate::value::{Value, map};
use crate::write::write;
use crate::{Cluster, Config, Error, Patch, Role, generate, network};
use std::fmt;
use steading_model::target::{FirstBoot, Nic};

#[derive(Debug, Clone, Copy)]
pub struct Node<'a> {
    pub role: Role,
    /// Empty to leave it to the node.
    pub hostname: &'a str,
    pub nics: &'a [Nic],
    /// The index of the NIC that etcd, the kubelet and a VIP use.
    pub peer_nic: usize,
    pub install_disk: &'a str,
    pub labels: &'a [(String, String)],
    pub patches: &'a [&'a Patch],
    /// It is sure to read the network-config of [`first_boot`]. Otherwise its config carries the addresses.
    pub seeded: bool,
    pub cloud_controller: CloudController,
}

/// talosctl's default.
pub const USUAL_DISK: &str = "/dev/sda";

impl Node<'_> {
    /// One that was set up without Steading, and so has nothing but what talosctl generates and its patches.
    pub fn as_found(role: Role) -> Self {
        Self {
            role,
            hostname: "",
            nics: &[],
            peer_nic: 0,
            install_disk: USUAL_DISK,
            labels: &[],
            patches: &[],
            seeded: true,
            cloud_controller: CloudController::None,
        }
    }
}

/// What its cluster's cloud controller manager has to do with a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CloudController {
    None,
    Manages,
    /// The node is outside the cloud.
    Elsewhere,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal {
    /// The index of the patch that is to blame, which the error names.
    pub patch: Option<usize>,
    pub error: Error,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl std::error::Error for Refusal {}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self { patch: None, error }
    }
}

pub fn render(cluster: &Cluster, node: &Node) -> Result<Config, Refusal> {
    let config = build(cluster, node, node.patches)?;
    let Some(error) = problems(cluster, &config).into_iter().next() else { return Ok(config) };
    // The patch to blame is the one from which on the problem never went away.
    let has_it = |count| {
        build(cluster, node, &node.patches[..count]).is_ok_and(|config| problems(cluster, &config).contains(&error))
    };
    match (0..node.patches.len()).rfind(|&count| !has_it(count)) {
        Some(index) => Err(Refusal { patch: Some(index), error: error.within(node.patches[index].name()) }),
        None => Err(error.into()),
    }
}

/// The stricter mode is used since its one extra rule, on kernel arguments, refuses what would be silently ignored.
fn problems(cluster: &Cluster, config: &Config) -> Vec<Error> {
    let mut problems = validate::problems(config, Mode::Metal, Some(cluster.talos));
    // Talos would take these, but Steading could not manage the node.
    if config.text("machine.type") == Some("init") {
        problems.push(Error::new("a node with `machine.type: init` bootstraps etcd by itself").help("remove the key"));
    }
    if let Some(path) = cluster.secrets.foreign_authority(config) {
        let error = Error::new(format!("`{path}` is not that of the cluster's secrets"));
        problems.push(error.help("give your own authorities in `secrets`, not in a patch"));
    }
    problems
}

fn build(cluster: &Cluster, node: &Node, patches: &[&Patch]) -> Result<Config, Refusal> {
    let mut config = generate(cluster, node.role, node.install_disk)?;
    for (index, patch) in patches.iter().enumerate() {
        patch.apply(&mut config).map_err(|error| Refusal { patch: Some(index), error })?;
    }
    name(&mut config, node.hostname);
    network::fill(&mut config, node, cluster.vip.filter(|_| node.role == Role::ControlPlane));
    for (key, value) in node.labels {
        config.main_mut().place("machine.nodeLabels").as_map().entry(key.as_str().into()).or_insert(value.into());
    }
    let own = config.hostname().filter(|_| node.hostname.is_empty());
    let provider_id = format!("steading://{}", own.unwrap_or(node.hostname));
    let mut fill = |path: &str, value: Value| {
        if !config.main().at(path).is_set() {
            config.main_mut().set(path, value);
        }
    };
    match node.cloud_controller {
        CloudController::None => {}
        CloudController::Manages => fill("cluster.externalCloudProvider.enabled", true.into()),
        // The manager deletes a Node that is down if it has no provider's ID and no server has its name.
        CloudController::Elsewhere => {
            fill("machine.kubelet.extraConfig.providerID", provider_id.into());
        }
    }
    Ok(config)
}

/// The platform's host name is not enough: one from a DHCP server would win over it.
fn name(config: &mut Config, hostname: &str) {
    if hostname.is_empty() || config.hostname().is_some() {
        return;
    }
    match config.documents.iter_mut().find(|document| document.kind.name == "HostnameConfig") {
        Some(document) => document.body = map([("auto", "off".into()), ("hostname", hostname.into())]),
        None => config.main_mut().set("machine.network.hostname", hostname),
    }
}

/// The files that the nocloud platform reads.
pub fn first_boot(config: &Config, node: &Node, instance_id: &str) -> FirstBoot {
    let hostname = Value::from(config.hostname().unwrap_or(node.hostname));
    FirstBoot {
        user_data: config.to_yaml(),
        meta_data: write(&map([("instance-id", instance_id.into()), ("local-hostname", hostname)])),
        network_config: write(&network::platform_config(node.nics)),
    }
}
