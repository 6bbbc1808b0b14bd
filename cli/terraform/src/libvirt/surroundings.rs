//! The networks, pools and volumes of a state.

use super::{VOLUMES, bytes, volume_keys};
use crate::guest::{description, reference};
use crate::state::{Resource, State, Values};
use ipnet::IpNet;
use std::collections::BTreeMap;
use steading_model::inventory::Description;
use steading_model::target::{Network, Pool, Reference, object::Body};

pub struct Surroundings<'s> {
    pub state: &'s State,
    volumes: BTreeMap<String, &'s Resource>,
    networks: Vec<&'s Resource>,
    pools: Vec<&'s Resource>,
}

impl<'s> Surroundings<'s> {
    pub fn of(state: &'s State) -> Self {
        let volumes = state.managed(&VOLUMES).flat_map(|it| volume_keys(it).into_iter().map(move |key| (key, it)));
        Self {
            state,
            volumes: volumes.collect(),
            networks: state.managed(&["libvirt_network"]).collect(),
            pools: state.managed(&["libvirt_pool"]).collect(),
        }
    }

    pub fn volume(&self, key: &str) -> Option<&'s Resource> {
        self.volumes.get(key).copied()
    }

    /// An overlay that was given no size has its base's. 0 if the state does not say.
    pub fn size(&self, volume: &Resource) -> u64 {
        let own = |volume: &Resource| {
            let values = volume.values();
            bytes(values.number("size").or(values.number("capacity")), values.text("capacity_unit"))
        };
        let base = || self.volume(volume.values().any_text(&["base_volume_id", "backing_store.path"])).map_or(0, own);
        Some(own(volume)).filter(|size| *size > 0).unwrap_or_else(base)
    }

    /// Hosts may have pools of one name, and then the one that holds `path` is meant.
    pub fn pool(&self, name: &str, path: &str) -> Reference {
        let named = || self.pools.iter().filter(|pool| pool.text("name") == name);
        let pool = named().find(|pool| path.starts_with(folder(pool))).or_else(|| named().next());
        reference(name, pool.map_or("", |pool| pool.text("id")))
    }

    pub fn network(&self, id: &str, name: &str) -> Option<&'s Resource> {
        let mut known = if id.is_empty() { self.state.with("name", name) } else { self.state.with("id", id) };
        known.find(|it| it.is_managed(&["libvirt_network"]))
    }

    pub fn describe(&self) -> Vec<Description> {
        let describe = |resource: &Resource, body, obstacle: Option<&str>| Description {
            obstacle: obstacle.unwrap_or_default().into(),
            ..description(resource.text("id"), resource.text("id"), resource.text("name"), "", body)
        };
        let pools = self.pools.iter().map(|pool| {
            let obstacle = (pool.text("type") != "dir").then_some("it is not a plain folder");
            describe(pool, Body::Pool(Pool { path: folder(pool).into() }), obstacle)
        });
        let networks = self.networks.iter().map(|resource| {
            let (values, network) = (resource.values(), network(resource.values()));
            let is_nat = values.any_text(&["mode", "forward.mode"]) == "nat";
            let has_dns = values.switch("dns.enabled").or(values.switch("dns.enable")) != Some(false);
            let obstacles = [(is_nat, "it is not a NAT network"), (has_dns, "it has no DNS server")];
            describe(resource, Body::Network(network), obstacles.into_iter().find(|(is_met, _)| !is_met).map(|it| it.1))
        });
        pools.chain(networks).collect()
    }
}

fn folder(pool: &Resource) -> &str {
    pool.values().any_text(&["target.path", "path"])
}

fn network(values: Values<'_>) -> Network {
    // Up to 0.8, the host gets each subnet's first address.
    let first =
        |subnet: IpNet| IpNet::new(subnet.hosts().find(|it| *it != subnet.network())?, subnet.prefix_len()).ok();
    let old = values.texts("addresses").filter_map(|subnet| first(subnet.parse().ok()?));
    let new =
        values.all("ips").into_iter().filter_map(|ip| match (ip.text("address").parse().ok()?, ip.number("prefix")) {
            (address, Some(prefix)) => IpNet::new(address, prefix).ok(),
            (address, None) => IpNet::with_netmask(address, ip.text("netmask").parse().ok()?).ok(),
        });
    let mut gateways: Vec<_> = old.chain(new).collect();
    gateways.sort_by_key(|gateway| gateway.addr().is_ipv6());
    let forwarders = values.all("dns.forwarders").into_iter().filter(|forwarder| !forwarder.has("domain"));
    Network {
        gateways: gateways.iter().map(ToString::to_string).collect(),
        domain: values.any_text(&["domain", "domain.name"]).into(),
        dhcp: values.switch("dhcp.enabled").unwrap_or(values.has("addresses") || values.has("ips.dhcp")),
        forwarders: forwarders.map(|forwarder| forwarder.any_text(&["address", "addr"]).into()).collect(),
        ..Default::default()
    }
}
