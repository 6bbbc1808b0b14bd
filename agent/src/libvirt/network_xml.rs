//! A NAT network's definition, and what any network's definition says.

use super::dns;
use super::xml::{Element, attribute, element, identity, select, text};
use ipnet::IpNet;
use roxmltree::Node;
use std::net::IpAddr;
use steading_model::inventory;
use steading_model::target::{Network, Reservation, Task};

/// DHCPv6 knows clients by DUID. This makes one from a MAC: type "link-layer address", hardware "Ethernet".
const DUID_PREFIX: &str = "00:03:00:01:";

fn is_ipv6(address: &str) -> bool {
    address.contains(':')
}

pub fn dhcp_host(held: &Reservation) -> Element {
    let host = element("host").with("ip", &held.address);
    let host = if is_ipv6(&held.address) {
        host.with("id", format!("{DUID_PREFIX}{}", held.mac))
    } else {
        host.with("mac", &held.mac)
    };
    if held.hostname.is_empty() { host } else { host.with("name", &held.hostname) }
}

pub fn definition(task: &Task, network: &Network, controller_set: &str) -> String {
    let masquerade_ipv6 =
        network.gateways.iter().any(|gateway| is_ipv6(gateway)).then(|| element("nat").with("ipv6", "yes"));
    let forwarders = network.forwarders.iter().map(|address| element("forwarder").with("addr", address));
    // There is no dynamic range: dnsmasq takes 3 s over each free address, and could give away one that we will need.
    let subnets = network.gateways.iter().filter_map(|gateway| gateway.split_once('/')).map(|(address, length)| {
        let hosts = network.reservations.iter().filter(|held| is_ipv6(&held.address) == is_ipv6(address));
        let ip = element("ip")
            .with("family", if is_ipv6(address) { "ipv6" } else { "ipv4" })
            .with("address", address)
            .with("prefix", length);
        ip.children(network.dhcp.then(|| element("dhcp").children(hosts.map(dhcp_host))))
    });
    let mut definition = element("network")
        .children(identity(task, controller_set))
        .child(element("forward").with("mode", "nat").children(masquerade_ipv6))
        // A name of its own, since libvirt can give two new networks the same. With STP a new port is deaf for 4 s.
        .child(element("bridge").with("name", format!("virbr-{}", task.object().short_id())).with("stp", "off"))
        .child(element("domain").with("name", &network.domain).with("localOnly", "yes"))
        .child(element("dns").children(forwarders).children(dns::hosts(network)))
        .children(subnets);
    dns::add_wildcards(&mut definition, network);
    definition.to_string()
}

pub fn describe(network: Node<'_, '_>, active: bool) -> inventory::Network {
    let gateway = |ip: Node<'_, '_>| {
        let address: IpAddr = ip.attribute("address")?.parse().ok()?;
        match (ip.attribute("prefix"), ip.attribute("netmask")) {
            (Some(length), _) => IpNet::new(address, length.parse().ok()?).ok(),
            (None, Some(mask)) => IpNet::with_netmask(address, mask.parse().ok()?).ok(),
            (None, None) => IpNet::new(address, if address.is_ipv4() { 24 } else { 64 }).ok(),
        }
    };
    let reservation = |host: Node<'_, '_>| {
        let mac = host.attribute("mac").or(host.attribute("id").and_then(|id| id.strip_prefix(DUID_PREFIX)));
        let [address, mac, hostname] =
            [host.attribute("ip"), mac, host.attribute("name")].map(|value| value.unwrap_or_default().to_owned());
        Reservation { address, mac: mac.to_ascii_lowercase(), hostname }
    };
    inventory::Network {
        id: text(network, "uuid"),
        platform_name: text(network, "name"),
        active,
        gateways: select(network, "ip").into_iter().filter_map(gateway).map(|net| net.to_string()).collect(),
        reservations: select(network, "ip/dhcp/host").into_iter().map(reservation).collect(),
        bridge: attribute(network, "bridge", "name"),
        portgroups: select(network, "portgroup").iter().filter_map(|it| it.attribute("name")).map(Into::into).collect(),
        ..Default::default()
    }
}
