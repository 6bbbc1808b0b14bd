//! The `clusters` section.

use super::content::Reference;
use super::fields::Fields;
use super::groups::Draft;
use super::members::Roster;
use super::{Reader, addresses, names, scalars};
use crate::keys;
use crate::report::{Mistake, Quoted};
use crate::yaml::Node;
use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr};
use steading_model::spec::{Cluster, Content, Endpoint, Talos, cluster::Distribution, endpoint::Kind};
use steading_model::target::Role;

impl Reader<'_> {
    /// The roster also has the members of the clusters that have mistakes.
    pub(super) fn read_clusters(&mut self, top: &Fields, drafts: &[Draft]) -> (BTreeMap<String, Cluster>, Roster) {
        let are_groups_whole = self.report.is_empty();
        let mut roster = Roster::new(top.get("machines"), drafts);
        let entries = self.named(top.get("clusters"));
        roster.is_open = entries.is_none() || top.has_refused && top.entry("clusters").is_some();
        let mut clusters = BTreeMap::new();
        for (name, entry) in entries.into_iter().flatten() {
            self.report.check(entry.key_span, names::name(name));
            // What Talos asks of its members does not hold for a kind of cluster that was refused.
            let is_talos = |fields: &Fields| fields.get("talos").is_some() || !fields.has_refused;
            let Some(fields) = self.fields(&entry.value, &keys::CLUSTER).filter(is_talos) else {
                roster.is_open = true;
                continue;
            };
            let control_plane = self.enlist(&mut roster, name, Role::ControlPlane, fields.get("control_plane"));
            let workers = self.enlist(&mut roster, name, Role::Worker, fields.get("workers"));
            if control_plane.as_ref().is_some_and(Vec::is_empty) {
                roster.is_open = true;
                self.lacks_control_plane(name, &fields, are_groups_whole);
            }
            let cluster = self.cluster(&fields, control_plane, workers);
            clusters.extend(cluster.map(|cluster| (name.to_owned(), cluster)));
        }
        (clusters, roster)
    }

    fn lacks_control_plane(&mut self, name: &str, fields: &Fields, are_groups_whole: bool) {
        let mistake = Mistake::new(format!("cluster {} has no control plane", Quoted(name)));
        match fields.get("control_plane") {
            None => {
                self.report.add(fields.span, mistake.help("add `control_plane: GROUP`, with a name from `machines`"))
            }
            Some(node) if are_groups_whole => {
                self.report.add(node.span, mistake.help("it needs one machine, or three"))
            }
            Some(_) => {}
        }
    }

    fn cluster(
        &mut self,
        fields: &Fields,
        control_plane: Option<Vec<String>>,
        workers: Option<Vec<String>>,
    ) -> Option<Cluster> {
        let talos = match fields.get("talos") {
            Some(node) => self.talos(node),
            None => self.refuse(
                fields.span,
                Mistake::new("a cluster needs `talos`").help("write it like `talos: {version: v1.12.6}`"),
            ),
        };
        let endpoint = fields.get("endpoint").map_or(Some(None), |node| self.endpoint(node).map(Some));
        let manifests = self.contents(fields.get("manifests"), "manifests");
        let (control_plane, endpoint) = (control_plane?, endpoint?);
        if control_plane.len() > 1 && endpoint.is_none() {
            let mistake = Mistake::new("a cluster with several control planes needs an `endpoint`");
            let help =
                "add `endpoint: {vip: ADDRESS}` with a free address on their network, or `endpoint: {address: HOST}`";
            return self.refuse(fields.span, mistake.help(help));
        }
        let distribution = Some(Distribution::Talos(talos?));
        Some(Cluster {
            distribution,
            endpoint,
            control_plane,
            workers: workers?,
            manifests: manifests?,
            ..Default::default()
        })
    }

    fn endpoint(&mut self, node: &Node) -> Option<Endpoint> {
        let needed = Mistake::new("an endpoint needs a `vip` or an `address`");
        if node.as_str().is_some() {
            return self.refuse(node.span, needed.help("write `{vip: ADDRESS}` or `{address: HOST}`"));
        }
        let fields = self.fields(node, &keys::ENDPOINT)?;
        let kind = match (fields.get("vip"), fields.get("address")) {
            (Some(vip), None) => Kind::Vip(self.scalar(vip, addresses::address)?.to_string()),
            (None, Some(address)) => Kind::Address(self.scalar(address, host_and_port)?),
            (Some(_), Some(address)) => {
                return self.refuse(address.span, Mistake::new("an endpoint has a `vip` or an `address`, not both"));
            }
            (None, None) if fields.has_refused => return None,
            (None, None) => return self.refuse(fields.span, needed),
        };
        Some(Endpoint { kind: Some(kind), ..Default::default() })
    }

    /// Which versions there are, and which go together, is for the planner: a running cluster has a say in it.
    fn talos(&mut self, node: &Node) -> Option<Talos> {
        let fields = self.fields(node, &keys::TALOS)?;
        let version = self.require(&fields, "version", with_v);
        let kubernetes = self.optional(&fields, "kubernetes", with_v);
        let contract = self.optional(&fields, "contract", |text| Ok(with_v(text)?[1..].to_owned()));
        let extensions = self.words(fields.get("extensions"), extension);
        let kernel_args = self.words(fields.get("kernel_args"), kernel_argument);
        let factory = fields.get("factory").map_or(Some(None), |node| self.factory(node).map(Some));
        let secrets = fields.get("secrets").map_or(Some(None), |node| self.secrets_bundle(node).map(Some));
        let kubespan = self.optional(&fields, "kubespan", scalars::boolean);
        let [patches, control_plane_patches, worker_patches] = ["patches", "control_plane_patches", "worker_patches"]
            .map(|key| self.contents(fields.get(key), &format!("talos.{key}")));
        Some(Talos {
            version: version?,
            kubernetes: kubernetes?,
            contract: contract?,
            extensions: extensions?,
            kernel_args: kernel_args?,
            factory: factory?,
            secrets: secrets?,
            patches: patches?,
            control_plane_patches: control_plane_patches?,
            worker_patches: worker_patches?,
            kubespan: kubespan?.unwrap_or(false),
        })
    }

    /// In the order written, on which the ID of a schematic depends.
    fn words(&mut self, node: Option<&Node>, parse: fn(&str) -> Result<String, Mistake>) -> Option<Vec<String>> {
        node.map_or(Some(Vec::new()), |node| self.many(node, |reader, item| reader.scalar(item, parse)))
    }

    fn factory(&mut self, node: &Node) -> Option<String> {
        if node.as_str().is_some_and(|text| text.contains('@')) {
            self.report.concealed.push(node.span);
            return self.refuse(
                node.span,
                Mistake::new("a URL cannot hold a user or password, since URLs are stored unsealed"),
            );
        }
        self.scalar(node, |text| Ok(text.trim_end_matches('/').to_owned()))
    }

    fn secrets_bundle(&mut self, node: &Node) -> Option<Content> {
        if Reference::of_document(node).is_some() {
            let document = self.document(node)?;
            return Some(self.publish(&document, "talos.secrets".into()));
        }
        self.conceal(node);
        self.mismatch(node, "`{file: PATH}` or `{secret: NAME}`")
    }

    fn conceal(&mut self, node: &Node) {
        match &node.kind {
            crate::yaml::Kind::Map(map) => map.values().for_each(|entry| self.conceal(&entry.value)),
            crate::yaml::Kind::Scalar(..) => self.report.concealed.push(node.span),
            _ => {}
        }
    }
}

fn with_v(text: &str) -> Result<String, Mistake> {
    Ok(format!("v{}", text.strip_prefix(['v', 'V']).unwrap_or(text)))
}

fn extension(text: &str) -> Result<String, Mistake> {
    let is_valid = text.contains('/') && names::is_token(text, "/._-");
    names::checked(
        text,
        is_valid,
        "the name of an extension",
        "write it like `siderolabs/iscsi-tools`, with no version",
    )
}

fn kernel_argument(text: &str) -> Result<String, Mistake> {
    let is_valid = !text.is_empty() && text.chars().all(|c| c.is_ascii_graphic());
    names::checked(text, is_valid, "one kernel argument", "give each as an item of a list")
}

/// `HOST` or `HOST:PORT`, with an IPv6 address in brackets. A URL, as talosctl takes it, is the same.
fn host_and_port(text: &str) -> Result<String, Mistake> {
    let bare = text.strip_prefix("https://").unwrap_or(text).trim_end_matches('/');
    let (host, port) = match bare.rsplit_once(':').filter(|_| bare.parse::<Ipv6Addr>().is_err() && !bare.ends_with(']'))
    {
        Some((host, port)) => (host, port.parse().ok().filter(|port: &u16| *port != 0).map(|port| format!(":{port}"))),
        None => (bare, Some(String::new())),
    };
    let host = match host.trim_matches(['[', ']']).parse() {
        Ok(IpAddr::V4(address)) => Some(address.to_string()),
        Ok(IpAddr::V6(address)) => Some(format!("[{address}]")),
        Err(_) => names::domain(host).ok().filter(|name| name.contains(|c: char| c.is_ascii_alphabetic())),
    };
    let help = "write it like `k8s.example.net` or `192.0.2.10:6443`";
    host.zip(port)
        .map(|(host, port)| host + &port)
        .ok_or_else(|| names::is_not(text, "a host name or an address", help))
}
