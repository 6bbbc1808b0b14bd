//! The config that `talosctl gen config` makes.

use crate::config::Document;
use crate::typed::Kind;
use crate::url::Url;
use crate::value::{Value, list, map};
use crate::{Component, Config, Contract, Error, Patch, Result, Role, Secrets, Version};
use std::net::IpAddr;
use std::sync::LazyLock;

/// What all the nodes of a cluster share.
#[derive(Debug, Clone, Copy)]
pub struct Cluster<'a> {
    pub secrets: &'a Secrets,
    pub contract: Contract,
    pub talos: &'a Version,
    pub kubernetes: &'a Version,
    pub name: &'a str,
    /// The URL of the Kubernetes API.
    pub endpoint: &'a str,
    /// An address that the control planes share.
    pub vip: Option<IpAddr>,
    pub installer: &'a str,
    /// Further names for the certificates of both APIs.
    pub sans: &'a [String],
    pub kubespan: bool,
}

static WORKER: LazyLock<Config> = LazyLock::new(|| Config::parse(include_str!("node.yaml")).expect("a valid template"));

static CONTROL_PLANE: LazyLock<Config> = LazyLock::new(|| {
    let patch = Patch::parse("control-plane.yaml", include_str!("control-plane.yaml"));
    patch.and_then(|patch| WORKER.patched(&patch)).expect("a valid template")
});

pub fn generate(cluster: &Cluster, role: Role, install_disk: &str) -> Result<Config> {
    let endpoint = Url::parse(cluster.endpoint).filter(|url| url.has_scheme(&["https"]) && !url.host().is_empty());
    let endpoint = endpoint.ok_or_else(|| {
        Error::new("the cluster's endpoint is not an HTTPS URL").help("write it like https://host:6443")
    })?;
    let (is_control_plane, is_recent) = (role == Role::ControlPlane, cluster.contract.has_several_documents());

    let mut config = if is_control_plane { CONTROL_PLANE.clone() } else { WORKER.clone() };
    let main = config.main_mut();
    main.set("machine.type", if is_control_plane { "controlplane" } else { "worker" });
    main.set("machine.certSANs", list(cluster.sans));
    main.set("machine.install.disk", install_disk);
    main.set("machine.install.image", cluster.installer);
    main.set("cluster.clusterName", cluster.name);
    main.set("cluster.controlPlane.endpoint", endpoint.to_string());
    cluster.secrets.fill(main, role);
    for component in Component::UPGRADE_ORDER.into_iter().filter(|part| is_control_plane || *part == Component::Kubelet)
    {
        main.set(component.image_path(), component.default_image(cluster.kubernetes));
    }
    if cluster.kubespan {
        main.set("machine.network.kubespan.enabled", true);
    }
    if is_control_plane {
        let host = (!is_recent).then(|| endpoint.host()).filter(|host| cluster.sans.iter().all(|san| san != host));
        main.set("cluster.apiServer.certSANs", list(host.into_iter().chain(cluster.sans.iter().map(String::as_str))));
        main.set("cluster.apiServer.disablePodSecurityPolicy", (!is_recent).then_some(true));
    }
    if is_recent {
        main.set("machine.install.grubUseUKICmdline", true);
        let kind = Kind::named("HostnameConfig").expect("it is in the schema");
        config.documents.push(Document { kind, body: map([("auto", "stable".into())]) });
    } else {
        for feature in ["rbac", "stableHostname", "apidCheckExtKeyUsage"] {
            main.place("machine.features").set(feature, true);
        }
    }
    config.verbatim = Some(with_placeholders(config.written_main(), is_control_plane, is_recent));
    Ok(config)
}

/// talosctl writes these although they are empty, and JSON patches add to them.
fn with_placeholders(mut main: Value, is_control_plane: bool, is_recent: bool) -> Value {
    if is_control_plane {
        main.place("cluster.extraManifests").as_list();
        main.place("cluster.inlineManifests").as_list();
    }
    if !(is_control_plane && is_recent) {
        main.place("machine.registries").as_map();
    }
    main
}
