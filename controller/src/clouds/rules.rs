//! Which security rule keeps the leader from a server.

use ipnet::IpNet;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use steading_driver::{AWAITED_SSH, SSH_PORT};
use steading_model::state::Target;
use steading_model::target::{Object, Progress, security_rule::From};
use steading_spec::reach::opens;

/// Adds the obstacle to a report that a server's SSH is, or was, being waited for.
pub fn explain_wait(target: &Target, server: &Object, report: &mut Progress) {
    let awaited = report.message.split_once(AWAITED_SSH).and_then(|(_, address)| address.parse().ok());
    if let Some(why) = awaited.and_then(|address| obstacle(target, server, SocketAddr::new(address, SSH_PORT))) {
        report.message = format!("{}; {why}", report.message);
    }
}

/// `None` if a rule admits the connection, as far as can be told from here.
pub fn obstacle(target: &Target, server: &Object, address: SocketAddr) -> Option<String> {
    judge(target, server, address.port(), source_towards(address))
}

/// Connecting a UDP socket only looks the route up, and sends nothing.
fn source_towards(address: SocketAddr) -> Option<IpAddr> {
    let socket = UdpSocket::bind(if address.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
    socket.connect(address).and_then(|()| socket.local_addr()).map(|own| own.ip()).ok()
}

fn judge(target: &Target, server: &Object, port: u16, source: Option<IpAddr>) -> Option<String> {
    let (mut own, mut others, mut narrow) = (Vec::new(), Vec::new(), Vec::new());
    for reference in &server.machine()?.server.as_ref()?.security_groups {
        let Some((name, group)) =
            target.objects.get(&reference.id).and_then(|it| Some((&it.name, it.security_group()?)))
        else {
            others.push(reference.platform_name.as_str());
            continue;
        };
        own.push(name.as_str());
        for from in
            group.rules.iter().filter(|rule| opens(rule, "tcp", port.into())).filter_map(|rule| rule.from.as_ref())
        {
            let admits = |subnet: IpNet| source.map_or(subnet.prefix_len() == 0, |source| subnet.contains(&source));
            let from = match from {
                From::Subnet(subnet) if subnet.parse().is_ok_and(admits) => return None,
                From::Subnet(subnet) => subnet.clone(),
                From::Group(group) => format!("the members of {}", group.platform_name),
            };
            narrow.push(format!("security group {name} admits TCP port {port} only from {from}"));
        }
    }
    let rule = format!("`{{protocol: tcp, ports: {port}, from: SUBNET}}`");
    Some(if !narrow.is_empty() {
        let source = source.map(|source| format!(", and the leader dials from {source} or, behind NAT, its router"));
        narrow.join("; ") + &source.unwrap_or_default()
    } else if own.is_empty() || !others.is_empty() {
        let groups = if others.is_empty() { "default".into() } else { others.join(" or ") };
        format!("the project's security group {groups} must have a rule like {rule} that covers the controllers")
    } else {
        format!("no rule of security group {} admits TCP port {port}: add {rule} for the controllers", own.join(" or "))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use steading_model::target::{Machine, Reference, SecurityGroup, SecurityRule, Server, object::Body};

    /// The group `web` is the stack's, and admits TCP ports 80 to 90 and all of UDP from one subnet.
    fn verdict(groups: &[&str], port: u16, source: &str) -> Option<String> {
        let from = Some(From::Subnet("198.51.100.0/24".into()));
        let udp = SecurityRule { protocol: "udp".into(), from, ..Default::default() };
        let rules = vec![SecurityRule { protocol: "tcp".into(), first_port: 80, last_port: 90, ..udp.clone() }, udp];
        let body = Some(Body::SecurityGroup(SecurityGroup { rules }));
        let objects = [("web".into(), Object { name: "web".into(), body, ..Default::default() })].into();
        let security_groups = groups.iter().map(|&it| Reference { id: it.into(), platform_name: it.into() }).collect();
        let machine = Machine { server: Some(Server { security_groups, ..Default::default() }), ..Default::default() };
        let server = Object { body: Some(Body::Machine(machine.into())), ..Default::default() };
        judge(&Target { objects, ..Default::default() }, &server, port, source.parse().ok())
    }

    #[test]
    fn the_rule_that_is_missing_or_too_narrow_is_named() {
        assert_eq!(verdict(&["web", "theirs"], 90, "198.51.100.7"), None);
        let says = |groups, port, words| {
            let verdict = verdict(groups, port, "192.0.2.1").unwrap();
            assert!(verdict.contains(words), "{verdict}");
        };
        says(&["web"], 80, "web admits TCP port 80 only from 198.51.100.0/24, and the leader dials from 192.0.2.1");
        says(&["web"], 22, "no rule of security group web admits TCP port 22: add `{protocol: tcp, ports: 22,");
        says(&["web", "theirs"], 22, "the project's security group theirs must have");
        says(&[], 22, "the project's security group default must have");
    }
}
