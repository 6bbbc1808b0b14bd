//! terraform-provider-openstack, from 1.x to 3.x.

mod servers;
mod surroundings;

use crate::guest::Guest;
use crate::links::{Link, keys};
use crate::state::{Resource, State};
use std::collections::BTreeMap;
use steading_model::cloud_host;
use steading_model::inventory::Description;
use steading_spec::import::tidy_name;

pub const MACHINES: [&str; 1] = ["openstack_compute_instance_v2"];

/// For each kind, without `openstack_` and its version: the attributes that name what it is a part of, and those that
/// name what it needs in turn.
const PARTS: [(&str, &[&str], &[&str]); 26] = [
    ("blockstorage_volume", &["attachment.instance_id"], &[]),
    ("blockstorage_volume_attach", &["volume_id"], &[]),
    ("compute_volume_attach", &["instance_id"], &["volume_id"]),
    ("compute_interface_attach", &["instance_id"], &["port_id", "network_id"]),
    ("compute_servergroup", &["members"], &[]),
    ("compute_secgroup", &[], &["rule.from_group_id"]),
    ("compute_floatingip", &["instance_id", "address"], &[]),
    ("compute_floatingip_associate", &["instance_id"], &["floating_ip"]),
    ("networking_network", &[], &["qos_policy_id"]),
    ("networking_subnet", &["network_id"], &["id", "subnetpool_id"]),
    ("networking_subnetpool", &[], &[]),
    ("networking_subnet_route", &["subnet_id"], &[]),
    ("networking_rbac_policy", &["object_id"], &[]),
    ("networking_router", &[], &["external_network_id"]),
    ("networking_router_interface", &["subnet_id"], &["router_id", "port_id"]),
    ("networking_router_route", &["router_id"], &[]),
    ("networking_router_routes", &["router_id"], &[]),
    (
        "networking_port",
        &["device_id"],
        &["id", "network_id", "security_group_ids", "all_security_group_ids", "qos_policy_id"],
    ),
    ("networking_port_secgroup_associate", &["port_id"], &["security_group_ids"]),
    ("networking_trunk", &["port_id"], &["sub_port.port_id"]),
    ("networking_floatingip", &["port_id", "address"], &[]),
    ("networking_floatingip_associate", &["port_id"], &["floating_ip"]),
    ("networking_portforwarding", &["internal_port_id"], &["floatingip_id"]),
    ("networking_secgroup", &[], &[]),
    ("networking_secgroup_rule", &["security_group_id"], &["remote_group_id", "remote_address_group_id"]),
    ("networking_address_group", &[], &[]),
];

/// A region in which the state has servers.
#[derive(Debug, PartialEq, Eq)]
pub struct Region {
    /// Empty if the provider was given none.
    pub name: String,
    /// Empty if no resource of the region tells.
    pub project_id: String,
}

/// By the name of its site, which is `site` if that is given and there is only one.
pub fn regions(state: &State, site: Option<&str>) -> BTreeMap<String, Region> {
    let mut names: Vec<_> = state.managed(&MACHINES).map(|server| server.text("region")).collect();
    names.sort_unstable();
    names.dedup();
    let mut regions = BTreeMap::new();
    for name in &names {
        let own = state
            .resources
            .iter()
            .filter(|it| !it.is_data && it.text("region") == *name)
            .map(|it| it.text("tenant_id"));
        let scopes = state.of_kind(&["openstack_identity_auth_scope_v3"]).map(|scope| scope.text("project_id"));
        let project_id = own.chain(scopes).find(|id| !id.is_empty()).unwrap_or_default().into();
        let mut site =
            tidy_name(site.filter(|_| names.len() == 1).unwrap_or(if name.is_empty() { "cloud" } else { name }));
        if regions.contains_key(&site) {
            site = tidy_name(&format!("region-{}-{site}", regions.len()));
        }
        regions.insert(site, Region { name: (*name).into(), project_id });
    }
    regions
}

/// The servers, and their networks and groups.
pub fn read<'s>(
    state: &'s State,
    stack: &str,
    regions: &BTreeMap<String, Region>,
) -> (Vec<Guest<'s>>, Vec<Description>) {
    let (mut guests, mut descriptions) = (Vec::new(), Vec::new());
    for (site, region) in regions {
        let cloud = Cloud { state, region: region.name.clone(), host: cloud_host(stack, site) };
        guests
            .extend(cloud.all("compute_instance").filter(|it| !it.is_data).map(|server| servers::read(server, &cloud)));
        descriptions.extend(surroundings::describe(&cloud));
    }
    (guests, descriptions)
}

fn short_kind(resource: &Resource) -> Option<&str> {
    Some(resource.kind.strip_prefix("openstack_")?.rsplit_once("_v")?.0)
}

pub fn link(resource: &Resource) -> Option<Link> {
    let (values, kind) = (resource.values(), short_kind(resource)?);
    let quality = kind.starts_with("networking_qos_").then_some((kind, ["qos_policy_id"].as_slice(), [].as_slice()));
    let (_, owners, needs) = PARTS.into_iter().find(|(known, ..)| *known == kind).or(quality)?;
    let mut link =
        Link { keys: [keys("", values, &["id"]), keys("", values, owners)].concat(), needs: keys("", values, needs) };
    // A port with no server holds the VIP that others may send from.
    if kind == "networking_port" {
        let on_network = format!("{} ", values.text("network_id"));
        let is_vacant = !values.text("device_owner").starts_with("compute:");
        link.keys.extend(keys(&on_network, values, &["all_fixed_ips"]).into_iter().filter(|_| is_vacant));
        link.needs.extend(keys(&on_network, values, &["allowed_address_pairs.ip_address"]));
    }
    Some(link)
}

/// One region's resources and data sources. Kinds are short, and what is managed comes before what is only read.
struct Cloud<'s> {
    state: &'s State,
    region: String,
    host: String,
}

impl<'s> Cloud<'s> {
    fn among(&self, kinds: &[&str], resources: impl Iterator<Item = &'s Resource>) -> Vec<&'s Resource> {
        let is_here = |it: &Resource| it.text("region") == self.region || it.is_data && it.text("region").is_empty();
        let mut found: Vec<_> =
            resources.filter(|it| short_kind(it).is_some_and(|kind| kinds.contains(&kind)) && is_here(it)).collect();
        found.sort_by_key(|resource| resource.is_data);
        found
    }

    fn all(&self, kind: &str) -> std::vec::IntoIter<&'s Resource> {
        self.among(&[kind], self.state.current()).into_iter()
    }

    fn with(&self, kind: &str, key: &'static str, value: &str) -> Vec<&'s Resource> {
        self.among(&[kind], self.state.with(key, value))
    }

    fn one(&self, kind: &str, key: &'static str, value: &str) -> Option<&'s Resource> {
        self.with(kind, key, value).first().copied()
    }
}
