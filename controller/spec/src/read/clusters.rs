//! The `clusters` section.

mod sites;

use super::fields::Fields;
use super::groups::Draft;
use super::members::Roster;
use super::{Reader, addresses, names, scalars};
use crate::report::{Mistake, Quoted};
use crate::yaml::Node;
use crate::{keys, suggest};
use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr};
use steading_model::spec::{Cluster, Endpoint, cluster::Distribution, endpoint::Kind};
use steading_model::target::{Flavour, Role};

/// The key that says what a cluster runs.
const FLAVOURS: &[(&str, Flavour)] = &[("talos", Flavour::Talos), ("k0s", Flavour::K0s), ("okd", Flavour::Okd)];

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
            let fields = self.fields(&entry.value, &keys::CLUSTER);
            let flavour = fields.as_ref().and_then(|fields| self.flavour(fields));
            // What is asked of members depends on the distribution.
            roster.is_open |= flavour.is_none();
            let Some(fields) = fields.as_ref().filter(|fields| flavour.is_some() || !fields.has_refused) else {
                continue;
            };
            roster.flavours.extend(flavour.map(|(flavour, _)| (name.into(), flavour)));
            let distribution = flavour.and_then(|(flavour, node)| match flavour {
                Flavour::Talos => self.talos(node).map(Distribution::Talos),
                Flavour::K0s => self.k0s(node).map(Distribution::K0s),
                Flavour::Okd => self.okd(node, drafts).map(Distribution::Okd),
            });
            let control_plane = self.enlist(&mut roster, name, Role::ControlPlane, fields.get("control_plane"));
            let workers = self.enlist(&mut roster, name, Role::Worker, fields.get("workers"));
            if control_plane.as_ref().is_some_and(Vec::is_empty) {
                roster.is_open = true;
                self.lacks_control_plane(name, fields, are_groups_whole);
            }
            let cluster = self.cluster(fields, distribution, control_plane, workers);
            clusters.extend(cluster.map(|cluster| (name.to_owned(), cluster)));
        }
        (clusters, roster)
    }

    fn flavour<'f>(&mut self, fields: &'f Fields) -> Option<(Flavour, &'f Node)> {
        let given: Vec<_> = FLAVOURS.iter().filter_map(|(key, it)| Some((key, *it, fields.get(key)?))).collect();
        match given[..] {
            [(_, flavour, node)] => Some((flavour, node)),
            [(one, ..), (other, _, node), ..] => {
                self.refuse(node.span, Mistake::new(format!("a cluster has `{one}` or `{other}`, not both")))
            }
            [] if fields.has_refused => None,
            [] => {
                let mistake =
                    Mistake::new(format!("a cluster needs {}", suggest::one_of(FLAVOURS.iter().map(|it| it.0))));
                self.refuse(fields.span, mistake.help("write it like `talos: {version: v1.12.6}`"))
            }
        }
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
        distribution: Option<Distribution>,
        control_plane: Option<Vec<String>>,
        workers: Option<Vec<String>>,
    ) -> Option<Cluster> {
        let endpoint = fields.get("endpoint").map_or(Some(None), |node| self.endpoint(node).map(Some));
        let manifests = self.contents(fields.get("manifests"), "manifests");
        let adopt = self.optional(fields, "adopt", super::scalars::boolean);
        let survive = self.optional(fields, "survive", |text| scalars::word(text, keys::SPREADS));
        let cloud_controller =
            fields.get("cloud_controller").map_or(Some(None), |node| self.cloud_controller(node).map(Some));
        let (control_plane, endpoint) = (control_plane?, endpoint?);
        let site_vips = fields.get("endpoint").and_then(|endpoint| endpoint.get("site_vips"));
        let only_for_talos = [("cloud_controller", fields.get("cloud_controller")), ("site_vips", site_vips)];
        for (key, node) in only_for_talos
            .into_iter()
            .filter(|_| distribution.as_ref().is_some_and(|it| !matches!(it, Distribution::Talos(_))))
        {
            node.into_iter()
                .for_each(|node| self.report.add(node.span, Mistake::new(format!("`{key}` is only for Talos"))));
        }
        let is_k0s = matches!(distribution, Some(Distribution::K0s(_)));
        if control_plane.len() > 1 && endpoint.is_none() && !is_k0s {
            let mistake = Mistake::new("a cluster with several control planes needs an `endpoint`");
            let help =
                "add `endpoint: {vip: ADDRESS}` with a free address on their network, or `endpoint: {address: HOST}`";
            return self.refuse(fields.span, mistake.help(help));
        }
        Some(Cluster {
            distribution: Some(distribution?),
            endpoint,
            control_plane,
            workers: workers?,
            manifests: manifests?,
            survive: survive?.unwrap_or_default().into(),
            cloud_controller: cloud_controller?,
            adopt: adopt?.unwrap_or(false),
        })
    }

    fn endpoint(&mut self, node: &Node) -> Option<Endpoint> {
        let needed = Mistake::new("an endpoint needs a `vip`, an `address` or a `load_balancer`");
        if node.as_str().is_some() {
            return self.refuse(
                node.span,
                needed.help("write `{vip: ADDRESS}`, `{address: HOST}` or `{load_balancer: NAME}`"),
            );
        }
        let fields = self.fields(node, &keys::ENDPOINT)?;
        let kind = match (fields.get("vip"), fields.get("address"), fields.get("load_balancer")) {
            (Some(vip), None, None) => Kind::Vip(self.scalar(vip, addresses::address)?.to_string()),
            (None, Some(address), None) => Kind::Address(self.scalar(address, host_and_port)?),
            (None, None, Some(name)) => Kind::LoadBalancer(self.scalar(name, |text| Ok(text.to_owned()))?),
            (None, None, None) if fields.has_refused => return None,
            (None, None, None) => return self.refuse(fields.span, needed),
            (_, _, Some(second)) | (_, Some(second), _) => {
                let mistake = Mistake::new("an endpoint has only one of `vip`, `address` and `load_balancer`");
                return self.refuse(second.span, mistake);
            }
        };
        if let Some(node) = fields.get("site_vips").filter(|_| matches!(kind, Kind::Vip(_))) {
            let mistake = Mistake::new("a `vip` keeps the control planes in one site, which needs no `site_vips`");
            return self.refuse(node.span, mistake.help("use `address` for a cluster over several sites"));
        }
        Some(Endpoint { kind: Some(kind), site_vips: self.site_vips(fields.get("site_vips"))? })
    }

    pub(super) fn conceal(&mut self, node: &Node) {
        match &node.kind {
            crate::yaml::Kind::Map(map) => map.values().for_each(|entry| self.conceal(&entry.value)),
            crate::yaml::Kind::Scalar(..) => self.report.concealed.push(node.span),
            _ => {}
        }
    }
}

pub(super) fn with_v(text: &str) -> Result<String, Mistake> {
    Ok(format!("v{}", text.strip_prefix(['v', 'V']).unwrap_or(text)))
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
