//! A node's NICs, for the nocloud platform and in its config. They are found by MAC address wherever that is known,
//! as their names depend on the image and on kernel arguments.

use crate::value::{Value, list, map};
use crate::{Config, Node, Role};
use ipnet::IpNet;
use std::net::IpAddr;
use steading_model::target::{Address, Nic};

/// Above the 1024 of the first NIC's default route, and the 2048 of its IPv6 one.
const LATER_NIC_METRIC: u32 = 3000;

fn is_ipv6(address: &Address) -> bool {
    address.ip.contains(':')
}

/// With DHCP, an IPv4 address is only a reservation.
fn static_addresses(nic: &Nic) -> impl Iterator<Item = &Address> {
    nic.addresses.iter().filter(|address| is_ipv6(address) || !nic.dhcp)
}

fn with_prefix(address: &Address) -> String {
    format!("{}/{}", address.ip, address.prefix_length)
}

/// Only the first NIC has default routes.
fn routed(index: usize, nic: &Nic) -> impl Iterator<Item = &Address> {
    static_addresses(nic).filter(move |address| index == 0 && !address.gateway.is_empty())
}

fn name_servers(nic: &Nic) -> &[String] {
    if static_addresses(nic).next().is_some() { &nic.dns } else { &[] }
}

fn if_filled(value: impl Into<Value>) -> Value {
    Some(value.into()).filter(Value::is_filled).into()
}

/// network-config version 2, in the part of it that Talos reads.
pub fn platform_config(nics: &[Nic]) -> Value {
    let mut ethernets = map([]);
    for (index, nic) in nics.iter().enumerate() {
        let mut ethernet = map([
            ("match", map([("macaddress", (&nic.mac).into())])),
            ("dhcp4", nic.dhcp.into()),
            ("mtu", if_filled(nic.mtu)),
            ("addresses", if_filled(list(static_addresses(nic).map(with_prefix)))),
            ("nameservers", if_filled(map([("addresses", if_filled(list(name_servers(nic))))]))),
        ]);
        for address in routed(index, nic) {
            ethernet.set(if is_ipv6(address) { "gateway6" } else { "gateway4" }, &address.gateway);
        }
        ethernets.set(&format!("eth{index}"), ethernet);
    }
    map([("version", 2.into()), ("ethernets", ethernets)])
}

/// Adds what the platform cannot carry, or everything for a node that reads no platform data. An entry of ours stands
/// beside any that a patch has for the same NIC; Talos applies both.
pub fn fill(config: &mut Config, node: &Node, vip: Option<IpAddr>) {
    let vip = vip.filter(|vip| !config.has_vip(*vip));
    for (index, nic) in node.nics.iter().enumerate() {
        let mut device = if node.seeded { map([]) } else { addressing(index, nic) };
        if nic.dhcp && index > 0 {
            device.set("dhcp", true);
            device.set("dhcpOptions.routeMetric", LATER_NIC_METRIC + index as u32);
        }
        for route in &nic.routes {
            let route = map([("network", (&route.destination).into()), ("gateway", if_filled(&route.next_hop))]);
            device.place("routes").as_list().push(route);
        }
        if let Some(vip) = vip.filter(|_| index == node.peer_nic) {
            device.set("vip.ip", vip.to_string());
        }
        if device.is_filled() {
            match nic.mac.as_str() {
                // The cloud chooses it. Images for OpenStack number their NICs in order.
                "" => device.set("interface", format!("eth{index}")),
                // A VLAN or bond on the NIC has its MAC address too.
                mac => device.set("deviceSelector", map([("hardwareAddr", mac.into()), ("physical", true.into())])),
            }
            config.main_mut().place("machine.network.interfaces").as_list().push(device);
        }
    }
    if !node.seeded {
        fill_name_servers(config, node.nics);
    }
    if node.nics.len() > 1 {
        prefer(config, &node.nics[node.peer_nic], node.role);
    }
}

fn addressing(index: usize, nic: &Nic) -> Value {
    let route = |address: &Address| {
        let everywhere = if is_ipv6(address) { "::/0" } else { "0.0.0.0/0" };
        map([("network", everywhere.into()), ("gateway", (&address.gateway).into())])
    };
    map([
        ("dhcp", nic.dhcp.into()),
        ("mtu", nic.mtu.into()),
        ("addresses", list(static_addresses(nic).map(with_prefix))),
        ("routes", list(routed(index, nic).map(route))),
    ])
}

impl Config {
    /// The devices of the main document, and their VLANs.
    fn links(&self) -> impl Iterator<Item = &Value> {
        let devices = self.main().at("machine.network.interfaces").items().iter();
        devices.flat_map(|device| device.get("vlans").items().iter().chain([device]))
    }

    pub fn has_vip(&self, vip: IpAddr) -> bool {
        let documents = self.all("Layer2VIPConfig").map(|body| body.get("name"));
        self.links().map(|link| link.at("vip.ip")).chain(documents).any(|ip| ip.text().parse() == Ok(vip))
    }

    /// With its prefix length, if the config gives it to a link.
    pub fn fixed_address(&self, address: IpAddr) -> Option<IpNet> {
        let links = self.links().chain(self.documents.iter().map(|document| &document.body));
        let given = links.flat_map(|link| link.get("addresses").items()).flat_map(|it| [it, it.get("address")]);
        given.filter_map(|it| it.text().parse::<IpNet>().ok()).find(|net| net.addr() == address)
    }
}

fn fill_name_servers(config: &mut Config, nics: &[Nic]) {
    let servers: indexmap::IndexSet<_> = nics.iter().flat_map(name_servers).collect();
    // Talos refuses name servers in the main document beside any ResolverConfig.
    let (place, ours) = match config.documents.iter_mut().find(|document| document.kind.name == "ResolverConfig") {
        _ if servers.is_empty() => return,
        Some(document) => {
            (document.body.slot("nameservers"), list(servers.iter().map(|&ip| map([("address", ip.into())]))))
        }
        None => (config.main_mut().place("machine.network.nameservers"), list(servers)),
    };
    if !place.is_filled() {
        *place = ours;
    }
}

/// Left alone, the kubelet and etcd take the lowest address of any NIC, which other nodes may be unable to reach.
fn prefer(config: &mut Config, nic: &Nic, role: Role) {
    let subnets: Vec<IpNet> = nic.addresses.iter().filter_map(|address| with_prefix(address).parse().ok()).collect();
    let text = |subnet: &IpNet| subnet.trunc().to_string();
    let main = config.main_mut();
    let services = main.at("cluster.network.serviceSubnets").items();
    let for_service = |service: &Value| subnets.iter().find(|net| net.addr().is_ipv6() == service.text().contains(':'));
    let for_kubelet = list(services.iter().filter_map(for_service).map(text));
    let is_chosen = ["nodeIP", "extraArgs.node-ip"].map(|key| main.at("machine.kubelet").at(key).is_set());
    if for_kubelet.is_filled() && !is_chosen.contains(&true) {
        main.set("machine.kubelet.nodeIP.validSubnets", for_kubelet);
    }
    let is_chosen =
        ["subnet", "advertisedSubnets", "listenSubnets"].map(|key| main.at("cluster.etcd").get(key).is_filled());
    if role == Role::ControlPlane && !is_chosen.contains(&true) {
        main.set("cluster.etcd.advertisedSubnets", list(subnets.first().map(text)));
    }
}
