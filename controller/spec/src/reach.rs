//! Whether a spec leaves a controller any way to a server's SSH port.

use crate::report::Mistake;
use steading_model::spec::{Addressing, Machine, Mode, Spec};
use steading_model::target::SecurityRule;

const SSH: u32 = 22;

pub struct Obstacle {
    /// What stands in the way, and how to clear it.
    pub mistake: Mistake,
    /// Otherwise the cloud may have a rule or a route that the spec does not show.
    pub is_certain: bool,
}

/// None for a machine that is not in OpenStack.
pub fn obstacle(spec: &Spec, machine: &Machine) -> Option<Obstacle> {
    let server = machine.openstack.as_ref()?;
    let found = |message: String, help: &str, is_certain| {
        Some(Obstacle { mistake: Mistake::new(message).help(help), is_certain })
    };
    let rule = "`{protocol: tcp, ports: 22, from: SUBNET}`, with the subnet that the controllers come from";
    if server.security_groups.is_empty() {
        let message = "it has only the project's default security group, which usually lets nobody else in".into();
        return found(message, &format!("give it a group with the rule {rule}"), false);
    }
    let admits_ssh = |rule| opens(rule, "tcp", SSH);
    let may_admit = |name| spec.security_groups.get(name).is_none_or(|group| group.rules.iter().any(admits_ssh));
    if !server.security_groups.iter().any(may_admit) {
        let message = format!("no rule of `{}` lets TCP port {SSH} in", server.security_groups.join("` or `"));
        return found(message, &format!("add the rule {rule}"), true);
    }
    let addressed = machine.nics.iter().filter(|nic| nic.addressing() != Addressing::None);
    let mut networks = addressed.filter_map(|nic| spec.networks.get(&nic.network));
    if server.floating_ip.is_none() && networks.all(|network| network.mode() == Mode::Private) {
        let message = "it is only on private networks, to which no route leads from outside".into();
        return found(message, "give its network a `router`, and it `openstack: {floating_ip: true}`", false);
    }
    None
}

/// To anyone at all.
pub fn opens(rule: &SecurityRule, protocol: &str, port: u32) -> bool {
    ["", protocol].contains(&rule.protocol.as_str())
        && (rule.last_port == 0 || (rule.first_port..=rule.last_port).contains(&port))
}
