//! The settings that only OpenStack has.

use super::{Edit, Settings, joined};
use std::collections::BTreeMap;
use steading_model::target::{Network, Nic, PrivateNetwork, Route, SecurityGroup, Server, security_rule::From};

fn route(Route { destination, next_hop }: &Route) -> String {
    if next_hop.is_empty() { format!("{destination} on-link") } else { format!("{destination} via {next_hop}") }
}

impl Settings {
    pub(super) fn server(&mut self, server: &Server) {
        self.add("openstack.flavor", &server.flavor, Edit::Restart, false);
        self.add("openstack.boot_volume", server.boot_volume, Edit::NextBuild, !server.boot_volume);
        self.add("image ID", &server.image_id, Edit::NextBuild, false);
        let groups = server.security_groups.iter().map(|group| &group.platform_name);
        self.add("openstack.security_groups", joined(groups), Edit::Live, false);
        self.add("openstack.floating_ip", &server.floating_ip, Edit::Live, false);
        self.optional("server group", server.server_group.as_ref().map(|group| &group.platform_name), Edit::NextBuild);
        self.add("openstack.availability_zone", &server.availability_zone, Edit::NextBuild, false);
        self.add("openstack.config_drive", server.config_drive, Edit::NextBuild, !server.config_drive);
        for (key, value) in &server.metadata {
            // Quoted, since an empty value is a value.
            self.add(format!("openstack.metadata.{key}"), format!("{value:?}"), Edit::Live, false);
        }
    }

    /// A guest with first-boot data sets its NICs up at boot. All else about one is its network's to change.
    pub(super) fn port(&mut self, nic: &Nic, has_first_boot: bool) {
        let edit = if has_first_boot { Edit::Restart } else { Edit::Live };
        let addresses = joined(nic.addresses.iter().map(|address| &address.ip));
        self.part(edit, |settings| {
            settings.add(nic.key("network"), nic.device(), edit, false);
            settings.add(nic.key("ip"), if addresses.is_empty() { "dhcp" } else { &addresses }, edit, false);
            settings.add(nic.key("mac"), &nic.mac, edit, true);
            settings.add(nic.key("address_pairs"), joined(&nic.address_pairs), Edit::Live, false);
        });
    }

    pub(super) fn private_network(&mut self, network: &Network, private: &PrivateNetwork) {
        for gateway in &network.gateways {
            self.add(if gateway.contains(':') { "ipv6" } else { "ipv4" }, gateway, Edit::Definition, false);
        }
        // Floating IPs hang on a router, so one can only be added.
        if !private.router.is_empty() {
            self.part(Edit::Live, |settings| settings.add("router", &private.router, Edit::Definition, false));
        }
        self.add("dhcp", network.dhcp, Edit::Live, network.dhcp);
        self.add("dns", joined(&network.forwarders), Edit::Live, false);
        self.add("routes", joined(private.routes.iter().map(route)), Edit::Live, false);
        self.add("VIPs", joined(&private.vips), Edit::Live, false);
    }

    pub(super) fn security_group(&mut self, group: &SecurityGroup) {
        let mut sources: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for rule in &group.rules {
            let source = rule.from.as_ref().map(|from| match from {
                From::Subnet(subnet) => subnet,
                From::Group(group) => &group.platform_name,
            });
            sources.entry((&rule.protocol, rule.first_port, rule.last_port)).or_default().extend(source);
        }
        for ((protocol, first, last), mut sources) in sources {
            let what = match (first, last) {
                _ if protocol.is_empty() => "anything".into(),
                (0, 0) => protocol.clone(),
                _ if first == last => format!("{protocol} {first}"),
                _ => format!("{protocol} {first}-{last}"),
            };
            sources.sort();
            self.add(format!("{what} from"), joined(sources), Edit::Live, false);
        }
    }
}
