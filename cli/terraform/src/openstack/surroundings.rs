//! The networks, security groups and server groups of a region.

use super::Cloud;
use crate::guest::{description, reference};
use crate::state::{Resource, Values};
use ipnet::IpNet;
use steading_model::inventory::Description;
use steading_model::target::{Network, PrivateNetwork, Reference, Route, SecurityGroup, SecurityRule, ServerGroup};
use steading_model::target::{object::Body, security_rule::From};

const SECURITY_GROUPS: [&str; 2] = ["networking_secgroup", "compute_secgroup"];

/// What has no name, or is not in the state, goes by its ID.
fn refer(resource: Option<&Resource>, otherwise: &str) -> Reference {
    match resource {
        Some(it) => reference(it.values().any_text(&["name", "id"]), if it.is_data { "" } else { it.text("id") }),
        None => reference(otherwise, ""),
    }
}

pub fn network(cloud: &Cloud<'_>, id: &str, name: &str) -> Reference {
    refer(cloud.one("networking_network", "id", id), if name.is_empty() { id } else { name })
}

/// By its ID or its name.
pub fn security_group(cloud: &Cloud<'_>, known_by: &str) -> Reference {
    let known = ["id", "name"].into_iter().flat_map(|key| cloud.state.with(key, known_by));
    refer(cloud.among(&SECURITY_GROUPS, known).first().copied(), known_by)
}

pub fn describe(cloud: &Cloud<'_>) -> Vec<Description> {
    let networks = cloud.all("networking_network").map(|it| (it, private_network(cloud, it.text("id"))));
    let security_groups =
        SECURITY_GROUPS.into_iter().flat_map(|kind| cloud.all(kind)).map(|it| (it, rules(cloud, it.values())));
    let server_groups = cloud.all("compute_servergroup").map(|it| {
        let is_strict = it.values().texts("policies").eq(["anti-affinity"]);
        (it, (Body::ServerGroup(ServerGroup {}), (!is_strict).then_some("its policy is not anti-affinity")))
    });
    let managed = networks.chain(security_groups).chain(server_groups).filter(|(it, _)| !it.is_data);
    let described = managed.map(|(it, (body, obstacle))| Description {
        obstacle: obstacle.unwrap_or_default().into(),
        ..description(it.text("id"), it.text("id"), it.text("name"), &cloud.host, body)
    });
    described.collect()
}

/// With its obstacle.
fn private_network(cloud: &Cloud<'_>, id: &str) -> (Body, Option<&'static str>) {
    let mut subnets = cloud.with("networking_subnet", "network_id", id);
    subnets.retain(|subnet| !subnet.is_data);
    subnets.sort_by_key(|subnet| subnet.text("cidr").contains(':'));
    let (mut network, mut private) = (Network::default(), PrivateNetwork::default());
    for subnet in &subnets {
        let Ok(cidr) = subnet.text("cidr").parse::<IpNet>() else { continue };
        let gateway = subnet.text("gateway_ip").parse().ok().or_else(|| cidr.hosts().find(|it| *it != cidr.network()));
        network.gateways.extend(gateway.map(|gateway| format!("{gateway}/{}", cidr.prefix_len())));
        network.dhcp |= cidr.addr().is_ipv4() && subnet.values().is_on("enable_dhcp");
        network.forwarders.extend(subnet.values().texts("dns_nameservers").map(Into::into));

        let routes =
            cloud.with("networking_subnet_route", "subnet_id", subnet.text("id")).into_iter().map(Resource::values);
        for route in subnet.values().all("host_routes").into_iter().chain(routes) {
            let next_hop =
                Some(route.text("next_hop")).filter(|hop| !["0.0.0.0", "::"].contains(hop)).unwrap_or_default();
            private
                .routes
                .push(Route { destination: route.text("destination_cidr").into(), next_hop: next_hop.into() });
        }
        let interface = cloud.one("networking_router_interface", "subnet_id", subnet.text("id"));
        if let Some(router) = interface.and_then(|it| cloud.one("networking_router", "id", it.text("router_id"))) {
            let external = router.values().any_text(&["external_network_id", "external_gateway"]);
            private.router = self::network(cloud, external, "").platform_name;
        }
    }
    let families: Vec<_> = network.gateways.iter().map(|gateway| gateway.contains(':')).collect();
    let is_usual = matches!(families[..], [false] | [false, true]);
    let obstacle = (!is_usual).then_some("it has not one IPv4 subnet and at most one for IPv6");
    (Body::Network(Network { private: Some(private), ..network }), obstacle)
}

/// With its obstacle. Nova's groups, which 3.0 dropped, have their rules in them.
fn rules(cloud: &Cloud<'_>, group: Values<'_>) -> (Body, Option<&'static str>) {
    let separate = cloud.with("networking_secgroup_rule", "security_group_id", group.text("id"));
    let all = separate.into_iter().map(Resource::values).chain(group.all("rule"));
    let (outward, inward): (Vec<_>, Vec<_>) = all.partition(|rule| rule.text("direction") == "egress");
    let is_for_icmp = |rule: &Values<'_>| rule.any_text(&["protocol", "ip_protocol"]).contains("icmp");
    let obstacles = [
        (group.is_on("delete_default_rules") || !outward.is_empty(), "it has rules of its own for what goes out"),
        (inward.iter().any(|rule| rule.has("remote_address_group_id")), "a rule has an address group"),
        (
            inward.iter().any(|it| is_for_icmp(it) && it.amount(&["port_range_min", "from_port"]).is_some()),
            "a rule has an ICMP type",
        ),
    ];
    let rules = inward.iter().map(|rule| {
        let source =
            if rule.is_on("self") { group.text("id") } else { rule.any_text(&["remote_group_id", "from_group_id"]) };
        let from = match rule.any_text(&["remote_ip_prefix", "cidr"]) {
            _ if !source.is_empty() => From::Group(security_group(cloud, source)),
            "" => From::Subnet(if rule.text("ethertype") == "IPv6" { "::/0" } else { "0.0.0.0/0" }.into()),
            subnet => From::Subnet(subnet.parse().map_or(subnet.into(), |subnet: IpNet| subnet.trunc().to_string())),
        };
        SecurityRule {
            protocol: rule.any_text(&["protocol", "ip_protocol"]).to_ascii_lowercase(),
            first_port: rule.amount(&["port_range_min", "from_port"]).unwrap_or(0),
            last_port: rule.amount(&["port_range_max", "to_port"]).unwrap_or(0),
            from: Some(from),
        }
    });
    let obstacle = obstacles.into_iter().find_map(|(is_there, why)| is_there.then_some(why));
    (Body::SecurityGroup(SecurityGroup { rules: rules.collect() }), obstacle)
}
