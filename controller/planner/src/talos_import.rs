//! The part of a printed spec that adopts a running Talos cluster.

use steading_spec::import::{Cluster, Import, map, tidy_name};
use steading_talos_config::{Config, Error, Role, Secrets};

pub struct Node {
    /// The ID of its machine's description.
    pub machine: String,
    pub address: String,
    /// The YAML that it was last given.
    pub config: String,
}

#[derive(Default)]
pub struct Added {
    /// Each name and value that the spec needs to be stored.
    pub secrets: Vec<(String, String)>,
    pub remarks: Vec<String>,
}

/// Without a `bundle`, the secrets are those in a control plane's config. An error quotes none, and adds nothing.
pub fn add(import: &mut Import, bundle: Option<&str>, nodes: &[Node]) -> Result<Added, String> {
    let parse = |node: &Node| Config::parse(&node.config).map_err(|why| format!("{}: {}", node.address, why.message));
    let configs = nodes.iter().map(parse).collect::<Result<Vec<_>, _>>()?;
    let first =
        configs.iter().find(|it| it.role() == Role::ControlPlane).ok_or("none of its nodes is a control plane")?;
    let secrets = bundle.map_or_else(|| first.secrets(), Secrets::parse).map_err(|why: Error| why.message)?;

    let name = tidy_name(first.text("cluster.clusterName").unwrap_or_default());
    let secret = tidy_name(&format!("{:.28}-{name:.28}-talos", import.stack));
    let tag = |path: &str| {
        let tag = first.text(path).and_then(|image| image.split('@').next()?.rsplit_once(':'));
        tag.map(|(_, tag)| tag).ok_or(format!("its config has no version in `{path}`"))
    };
    let talos = map([
        ("version", tag("machine.install.image")?.into()),
        ("kubernetes", tag("machine.kubelet.image")?.into()),
        ("secrets", map([("secret", secret.as_str().into())]).into()),
    ]);
    let endpoint = map([("address", first.endpoint().unwrap_or_default().trim_start_matches("https://").into())]);
    let with = |role| {
        nodes.iter().zip(&configs).filter(|(_, it)| it.role() == role).map(|(node, _)| node.machine.clone()).collect()
    };
    import.clusters.push(Cluster {
        name,
        control_plane: with(Role::ControlPlane),
        workers: with(Role::Worker),
        keys: map([("adopt", true.into()), ("talos", talos.into()), ("endpoint", endpoint.into())]),
    });
    Ok(Added { secrets: vec![(secret, secrets.to_yaml())], ..Default::default() })
}
