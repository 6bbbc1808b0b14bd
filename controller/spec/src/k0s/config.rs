//! The user's `ClusterConfig`, and what Steading adds to it. What else is in it, k0s itself checks.

use crate::report::{Mistake, Quoted};
use crate::{suggest, value, yaml};
use std::net::IpAddr;
use steading_model::spec::Value;
use steading_model::spec::value::Kind;

const API_VERSION: &str = "k0s.k0sproject.io/v1beta1";
const API_PORT: &str = "6443";
/// Later versions may have more, so only a near miss is refused.
const SECTIONS: [&str; 13] = [
    "api",
    "controllerManager",
    "extensions",
    "featureGates",
    "images",
    "installConfig",
    "konnectivity",
    "metricsServer",
    "network",
    "scheduler",
    "storage",
    "telemetry",
    "workerProfiles",
];
const PER_CONTROLLER: &str = "remove it; each controller gets its own address";
const OWN_ETCD: &str = "remove it; the controllers run etcd themselves";
/// A path, the one value that it may have, and help.
const RESERVED: [(&str, Option<&str>, &str); 10] = [
    ("apiVersion", Some(API_VERSION), "remove it"),
    ("kind", Some("ClusterConfig"), "give k0s's own config, not k0sctl's"),
    ("spec.api.address", None, PER_CONTROLLER),
    ("spec.api.externalAddress", None, "give the cluster an `endpoint` instead"),
    ("spec.api.port", Some(API_PORT), "remove it; an `endpoint` may have another port"),
    ("spec.storage.type", Some("etcd"), OWN_ETCD),
    ("spec.storage.etcd.externalCluster", None, OWN_ETCD),
    ("spec.storage.etcd.peerAddress", None, PER_CONTROLLER),
    ("spec.storage.etcd.extraArgs.name", None, "remove it; each member of etcd has its host name"),
    ("spec.storage.etcd.extraArgs.data-dir", None, "remove it; mount a disk at /var/lib/k0s instead"),
];
/// What a running cluster cannot change, and k0s's defaults.
const FIXED: [(&str, &str); 4] = [
    ("spec.network.provider", "kuberouter"),
    ("spec.network.podCIDR", "10.244.0.0/16"),
    ("spec.network.serviceCIDR", "10.96.0.0/12"),
    ("spec.network.clusterDomain", "cluster.local"),
];

#[derive(Clone, PartialEq)]
pub struct Config(Value);

/// A path, and the text there.
pub type Setting = (String, String);

fn nested(path: &str, leaf: Value) -> Value {
    path.rsplit('.').fold(leaf, |inner, key| value::map([(key, inner)]))
}

/// An empty key, which YAML reads as null, takes nothing away.
fn overlay(lower: &Value, upper: &Value) -> Option<Value> {
    Some(match upper {
        _ if value::is_null(upper) => lower.clone(),
        _ if value::is_map(lower) && value::is_map(upper) => value::merge(lower, upper, overlay),
        _ => upper.clone(),
    })
}

impl Default for Config {
    fn default() -> Self {
        let header = value::map([("apiVersion", value::text(API_VERSION)), ("kind", value::text("ClusterConfig"))]);
        Self(header).with("metadata.name", value::text("k0s")).with("spec.telemetry.enabled", value::literal(false))
    }
}

impl Config {
    /// Reads a whole `ClusterConfig`, or a part of one.
    pub fn parse(text: &str) -> Result<Self, Mistake> {
        let own = value::from_node(&yaml::parse_content(text)?, &mut |_| None)?;
        if !value::is_map(&own) && !value::is_null(&own) {
            return Err(
                Mistake::new("a k0s config is a map").help("write it like `spec: {network: {provider: calico}}`")
            );
        }
        let config = Self(overlay(&Self::default().0, &own).unwrap_or(own));
        config.check().map(|()| config)
    }

    fn check(&self) -> Result<(), Mistake> {
        for (path, allowed, help) in RESERVED {
            let is_other =
                |found: &Value| value::as_str(found).is_none_or(|text| !text.is_empty() && Some(text) != allowed);
            if self.at(path).is_some_and(is_other) {
                let what = allowed.map_or("cannot be set".into(), |allowed| format!("can only be `{allowed}`"));
                return Err(Mistake::new(format!("`{path}` {what}")).help(help));
            }
        }
        if let Some((key, _)) =
            value::entries(&self.0).find(|(key, _)| !["apiVersion", "kind", "metadata", "spec"].contains(key))
        {
            return Err(Mistake::new(format!("{} is not a key of a ClusterConfig", Quoted(key)))
                .help("settings go under `spec`"));
        }
        for (key, _) in self.at("spec").into_iter().flat_map(value::entries).filter(|(key, _)| !SECTIONS.contains(key))
        {
            if let Some(meant) = suggest::nearest(key, SECTIONS.into_iter()) {
                return Err(
                    Mistake::new(format!("{} is not a key of `spec`", Quoted(key))).help(suggest::did_you_mean(meant))
                );
            }
        }
        let mut sections = ["spec", "spec.api", "spec.storage", "spec.storage.etcd"].into_iter();
        let flat = sections.find(|path| self.at(path).is_some_and(|found| !value::is_map(found)));
        flat.map_or(Ok(()), |path| Err(Mistake::new(format!("`{path}` must be a map"))))
    }

    fn at(&self, path: &str) -> Option<&Value> {
        path.split('.').try_fold(&self.0, value::get).filter(|found| !value::is_null(found))
    }

    fn text(&self, path: &str) -> Option<&str> {
        self.at(path).and_then(value::as_str)
    }

    fn with(&self, path: &str, leaf: Value) -> Self {
        Self(value::merge(&self.0, &nested(path, leaf), overlay))
    }

    /// Whether k0s brings a CNI.
    pub fn has_network(&self) -> bool {
        self.text("spec.network.provider") != Some("custom")
    }

    /// Workers then find the controllers by themselves, and k0s takes no external address.
    pub fn balances_on_nodes(&self) -> bool {
        self.text("spec.network.nodeLocalLoadBalancing.enabled").and_then(yaml::boolean) == Some(true)
    }

    pub fn join_port(&self) -> u16 {
        self.text("spec.api.k0sApiPort").and_then(|port| port.parse().ok()).unwrap_or(9443)
    }

    pub fn konnectivity_port(&self) -> u32 {
        self.text("spec.konnectivity.agentPort").and_then(|port| port.parse().ok()).unwrap_or(8132)
    }

    /// Those of the pods and the services.
    pub fn subnets(&self) -> impl Iterator<Item = &str> {
        FIXED
            .into_iter()
            .filter(|(path, _)| path.ends_with("CIDR"))
            .map(|(path, usual)| self.text(path).unwrap_or(usual))
    }

    /// The paths that differ in `new`, though a running cluster cannot follow.
    pub fn forbidden_changes(&self, new: &Self) -> Vec<&'static str> {
        let differs =
            |(path, usual): &(&str, &str)| self.text(path).unwrap_or(usual) != new.text(path).unwrap_or(usual);
        FIXED.into_iter().filter(differs).map(|(path, _)| path).collect()
    }

    /// For a cluster whose nodes reach the API at `https://HOST:PORT`.
    pub fn behind(&self, endpoint: &str) -> Self {
        let authority = endpoint.trim_start_matches("https://");
        let (host, port) = authority.rsplit_once(':').unwrap_or((authority, API_PORT));
        let host = host.trim_matches(['[', ']']);
        if self.balances_on_nodes() {
            let names = self.at("spec.api.sans").map(value::items).unwrap_or_default();
            return self.with("spec.api.sans", value::list(names.iter().cloned().chain([value::text(host)])));
        }
        self.with("spec.api.externalAddress", value::text(if port == API_PORT { host } else { authority }))
    }

    /// For one controller. k0s would take the first address that it finds, on whichever NIC.
    pub fn at_address(&self, address: IpAddr) -> Self {
        let address = value::text(address.to_string());
        self.with("spec.api.address", address.clone()).with("spec.storage.etcd.peerAddress", address)
    }

    /// In the order written.
    pub fn settings(&self) -> Vec<Setting> {
        fn leaves(path: String, found: &Value) -> Vec<Setting> {
            match &found.kind {
                Some(Kind::Map(_)) => {
                    value::entries(found).flat_map(|(key, it)| leaves(format!("{path}.{key}"), it)).collect()
                }
                Some(Kind::List(list)) => list
                    .items
                    .iter()
                    .enumerate()
                    .flat_map(|(index, it)| leaves(format!("{path}[{index}]"), it))
                    .collect(),
                _ => vec![(path, value::as_str(found).unwrap_or_default().into())],
            }
        }
        value::entries(&self.0).flat_map(|(key, found)| leaves(key.into(), found)).collect()
    }

    pub fn to_yaml(&self) -> String {
        yaml::write(&self.0)
    }

    pub(super) fn value(&self) -> Value {
        self.0.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_settings_stay_beside_ours() {
        let own = Config::parse("spec: {api: {sans: [a.example.net]}, storage: , telemetry: {enabled: true}}").unwrap();
        let config = own.behind("https://[2001:db8::1]:6443").at_address([192, 0, 2, 7].into());
        for (path, text) in [
            ("spec.api.sans[0]", "a.example.net"),
            ("spec.telemetry.enabled", "true"),
            ("spec.api.externalAddress", "2001:db8::1"),
            ("spec.api.address", "192.0.2.7"),
            ("spec.storage.etcd.peerAddress", "192.0.2.7"),
        ] {
            assert!(config.settings().contains(&(path.into(), text.into())), "{path}");
        }
        assert_eq!(own.behind("https://k.example.net:443").text("spec.api.externalAddress"), Some("k.example.net:443"));
    }

    #[test]
    fn with_balancing_on_the_nodes_the_endpoint_is_only_certified() {
        let own = Config::parse("spec: {network: {nodeLocalLoadBalancing: {enabled: true}}}").unwrap();
        let yaml = own.behind("https://k.example.net:6443").to_yaml();
        assert!(yaml.contains("k.example.net") && !yaml.contains("externalAddress"), "{yaml}");
    }

    #[test]
    fn what_cannot_work_is_refused() {
        for (text, words) in [
            ("network: {}", "not a key of a ClusterConfig"),
            ("spec: {netwrk: {}}", "not a key of `spec`"),
            ("spec: {api: {address: 192.0.2.7}}", "cannot be set"),
            ("spec: {storage: {type: kine}}", "can only be `etcd`"),
            ("spec: {storage: {etcd: {extraArgs: {data-dir: /data}}}}", "cannot be set"),
            ("kind: Cluster", "can only be `ClusterConfig`"),
            ("spec: {api: 7}", "must be a map"),
            ("- a", "is a map"),
        ] {
            assert!(Config::parse(text).is_err_and(|mistake| mistake.message.contains(words)), "{text}");
        }
    }
}
