//! A NIC's settings, for NetworkManager (Fedora CoreOS) and for systemd-networkd (Flatcar). Each passes over the
//! other's files.

use super::Fault;
use super::additions::File;
use crate::report::Mistake;
use steading_model::target::{Address, Nic};

pub const NETWORK_MANAGER: &str = "/etc/NetworkManager/system-connections/";
pub const NETWORKD: &str = "/etc/systemd/network/";

/// None for a first NIC that only asks DHCP, which is what the images do by themselves.
pub fn profiles(nics: &[&Nic]) -> Result<Vec<File>, Fault> {
    let mut files = Vec::new();
    for nic in nics.iter().filter(|nic| !(is_first(nic) && nic.dhcp && nic.mtu == 0 && statics(nic).is_empty())) {
        let is_alone = |it: &&Address| it.prefix_length == if is_ipv6(&it.ip) { 128 } else { 32 };
        if let Some(address) = statics(nic).into_iter().find(is_alone) {
            let mistake = Mistake::new(format!("the prefix length of {} is not known", address.ip));
            return Err((nic.key("ip"), mistake.help("add it to the address, or give the network its subnet")));
        }
        let name = format!("steading-{}", nic.mac.replace(':', ""));
        // NetworkManager passes over a file that others can read.
        files.push(File {
            path: format!("{NETWORK_MANAGER}{name}.nmconnection"),
            mode: 0o600,
            text: keyfile(&name, nic),
        });
        files.push(File { path: format!("{NETWORKD}10-{name}.network"), mode: 0o644, text: unit(nic) });
    }
    Ok(files)
}

fn is_first(nic: &Nic) -> bool {
    nic.name.is_empty()
}

fn is_ipv6(address: &str) -> bool {
    address.contains(':')
}

/// With DHCP, an IPv4 address is only a reservation.
fn statics(nic: &Nic) -> Vec<&Address> {
    nic.addresses.iter().filter(|address| is_ipv6(&address.ip) || !nic.dhcp).collect()
}

fn gateway<'n>(nic: &Nic, address: &'n Address) -> Option<&'n str> {
    Some(address.gateway.as_str()).filter(|gateway| is_first(nic) && !gateway.is_empty())
}

fn keyfile(name: &str, nic: &Nic) -> String {
    let mut lines = vec![format!("[connection]\nid={name}\ntype=ethernet\n[ethernet]\nmac-address={}", nic.mac)];
    lines.extend((nic.mtu != 0).then(|| format!("mtu={}", nic.mtu)));
    for (section, ipv6) in [("ipv4", false), ("ipv6", true)] {
        let address = statics(nic).into_iter().find(|address| is_ipv6(&address.ip) == ipv6);
        let is_automatic = if ipv6 { is_first(nic) && (nic.dhcp || !nic.addresses.is_empty()) } else { nic.dhcp };
        let method = address.map_or(if is_automatic { "auto" } else { "disabled" }, |_| "manual");
        lines.push(format!("[{section}]\nmethod={method}"));
        lines.extend((!is_first(nic)).then(|| "never-default=true".into()));
        let Some(address) = address else { continue };
        lines.push(format!("address1={}/{}", address.ip, address.prefix_length));
        lines.extend(gateway(nic, address).map(|gateway| format!("gateway={gateway}")));
        let servers: Vec<_> = nic.dns.iter().filter(|server| is_ipv6(server) == ipv6).cloned().collect();
        lines.extend((!servers.is_empty()).then(|| format!("dns={};", servers.join(";"))));
        lines.extend((!nic.domain.is_empty()).then(|| format!("dns-search={};", nic.domain)));
    }
    lines.join("\n") + "\n"
}

fn unit(nic: &Nic) -> String {
    let statics = statics(nic);
    let is_unconfigured = !nic.dhcp && statics.is_empty();
    let mut lines = vec![format!("[Match]\nMACAddress={}\nType=ether\n[Link]", nic.mac)];
    lines.extend((nic.mtu != 0).then(|| format!("MTUBytes={}", nic.mtu)));
    lines.extend(is_unconfigured.then(|| "RequiredForOnline=no".into()));
    lines.push(format!("[Network]\nDHCP={}", if nic.dhcp { "ipv4" } else { "no" }));
    if !is_first(nic) || is_unconfigured || statics.iter().any(|address| is_ipv6(&address.ip)) {
        lines.push("IPv6AcceptRA=no".into());
    }
    for address in &statics {
        lines.push(format!("Address={}/{}", address.ip, address.prefix_length));
        lines.extend(gateway(nic, address).map(|gateway| format!("Gateway={gateway}")));
    }
    if !statics.is_empty() {
        lines.extend(nic.dns.iter().map(|server| format!("DNS={server}")));
        lines.extend((!nic.domain.is_empty()).then(|| format!("Domains={}", nic.domain)));
    }
    lines.extend((nic.dhcp && !is_first(nic)).then(|| "[DHCPv4]\nUseRoutes=no\nUseGateway=no".into()));
    lines.join("\n") + "\n"
}
