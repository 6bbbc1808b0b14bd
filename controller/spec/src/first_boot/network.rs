//! cloud-init's network-config, version 2, in the subset that its netplan, networkd and ifupdown renderers share.

use crate::value::{self, literal, text};
use steading_model::spec::Value;
use steading_model::target::{Address, Nic};

/// Above what DHCP clients give the first NIC's default route, which is at most 1024.
const LATER_NIC_METRIC: usize = 2000;

pub fn config(nics: &[Nic]) -> Value {
    let ethernets = nics.iter().enumerate().map(|(index, nic)| (format!("nic{index}"), ethernet(index, nic)));
    value::map([("version", literal(2)), ("ethernets", value::map(ethernets))])
}

fn is_ipv6(address: &Address) -> bool {
    address.ip.contains(':')
}

fn ethernet(index: usize, nic: &Nic) -> Value {
    let is_first = index == 0;
    // With DHCP, an IPv4 address is only a reservation.
    let statics: Vec<_> = nic.addresses.iter().filter(|address| is_ipv6(address) || !nic.dhcp).collect();
    let is_unconfigured = !nic.dhcp && statics.is_empty();

    let mut config = vec![("match", value::map([("macaddress", text(&nic.mac))])), ("dhcp4", literal(nic.dhcp))];
    if nic.mtu != 0 {
        config.push(("mtu", literal(nic.mtu)));
    }
    if nic.dhcp && !is_first {
        // ifupdown ignores `use-routes`, so there the metric keeps the first NIC's route in front.
        let overrides = [("use-routes", literal(false)), ("route-metric", literal(LATER_NIC_METRIC + index))];
        config.push(("dhcp4-overrides", value::map(overrides)));
    }
    // A router's advertisement would bring a default route, and addresses of its own.
    if !is_first || is_unconfigured || statics.iter().any(|address| is_ipv6(address)) {
        config.push(("accept-ra", literal(false)));
    }
    if is_unconfigured {
        config.push(("optional", literal(true)));
    }
    if !statics.is_empty() {
        let addresses = statics.iter().map(|address| text(format!("{}/{}", address.ip, address.prefix_length)));
        config.push(("addresses", value::list(addresses)));
        // netplan prefers `routes`, but for ifupdown those become calls of `route`, which Debian no longer installs.
        for address in statics.iter().filter(|address| is_first && !address.gateway.is_empty()) {
            config.push((if is_ipv6(address) { "gateway6" } else { "gateway4" }, text(&address.gateway)));
        }
        config.extend(nameservers(nic).map(|nameservers| ("nameservers", nameservers)));
    }
    value::map(config)
}

fn nameservers(nic: &Nic) -> Option<Value> {
    let servers = (!nic.dns.is_empty()).then(|| ("addresses", value::list(nic.dns.iter().map(text))));
    let search = (!nic.domain.is_empty()).then(|| ("search", value::list([text(&nic.domain)])));
    (servers.is_some() || search.is_some()).then(|| value::map(servers.into_iter().chain(search)))
}
