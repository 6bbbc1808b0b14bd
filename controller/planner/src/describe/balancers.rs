//! A load balancer's settings.

use super::{Edit, Settings, joined};
use steading_model::target::{Backend, LoadBalancer};

impl Settings {
    /// The machines that HAProxy runs on are known here only by ID, so `changes` shows them.
    pub(super) fn load_balancer(&mut self, balancer: &LoadBalancer) {
        self.add("kind", if balancer.octavia().is_some() { "Octavia" } else { "HAProxy" }, Edit::Definition, false);
        if let Some(haproxy) = balancer.haproxy() {
            let has_vip = !haproxy.vip.is_empty();
            self.add(if has_vip { "vip" } else { "address" }, &balancer.address, Edit::Live, false);
            self.optional("router_id", has_vip.then_some(haproxy.router_id), Edit::Live);
        }
        if let Some(octavia) = balancer.octavia() {
            self.add("site", octavia.cloud.rsplit('/').next().unwrap_or_default(), Edit::Definition, false);
            self.optional("network", octavia.network.as_ref().map(|it| &it.platform_name), Edit::Definition);
            self.add("vip", &balancer.address, Edit::Definition, false);
            self.add("openstack.floating_ip", &octavia.floating_ip, Edit::Live, false);
        }
        for listener in &balancer.listeners {
            let (key, name) = (format!("ports.{}", listener.port), |it: &Backend| it.name.clone());
            let members = Some(joined(listener.backends.iter().map(name))).filter(|names| !names.is_empty());
            let port = Some(listener.to_port).filter(|port| *port != listener.port);
            let port = port.map(|port| format!("port {port}, ")).unwrap_or_default();
            let members = members.unwrap_or_else(|| "no members".into());
            self.add(key, format!("{members} ({port}{} check)", listener.check()), Edit::Live, false);
        }
        self.add("drain", format!("{}s", balancer.drain_seconds), Edit::Live, true);
    }
}
