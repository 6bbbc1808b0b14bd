//! How a private network, its subnets, its router and the ports that hold its VIPs differ from its object.

use crate::compare::{Mismatches, canonical, set};
use crate::mark::{self, Marked, owned};
use crate::resources::{HostRoute, Network, Port, Subnet};
use crate::survey::Survey;
use ipnet::IpNet;
use serde_json::{Value, json};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use steading_model::target::{self, Object, PrivateNetwork};

/// In the order in which they are made.
#[derive(Debug, PartialEq)]
pub enum Fix {
    Network(Value),
    DeleteRouter(String),
    DeletePort(String),
    Unplug { router: String, subnet: String },
    DeleteSubnet(String),
    Subnet(String, Value),
    AddSubnet(Value),
    AddRouter,
    Router(String),
    Plug { router: String, subnet: String },
    AddVip(String),
}

struct Wish<'a> {
    object: &'a Object,
    network: &'a target::Network,
    private: PrivateNetwork,
    /// The router's address on each, whether or not there is one.
    subnets: Vec<IpNet>,
}

pub fn compare(survey: &Survey, object: &Object, found: &Network) -> Mismatches<Fix> {
    let mut mismatches = Mismatches::new();
    let Some(network) = object.network() else { return mismatches };
    let subnets = network.gateways.iter().filter_map(|gateway| gateway.parse().ok()).collect();
    let wish = Wish { object, network, private: network.private.clone().unwrap_or_default(), subnets };
    mismatches.check("name", &found.name, &object.platform_name, Fix::Network(json!({"name": object.platform_name})));
    mismatches.check("enabled", found.admin_state_up, true, Fix::Network(json!({"admin_state_up": true})));
    let subnets: Vec<_> =
        owned(&survey.subnets, &object.id).into_iter().filter(|it| it.network_id == found.id).collect();
    wish.removals(survey, &subnets, &mut mismatches);
    wish.subnets(found, &subnets, &mut mismatches);
    wish.router(survey, &subnets, &mut mismatches);
    let held: Vec<_> = owned(&survey.ports, &object.id).into_iter().flat_map(Port::addresses).map(canonical).collect();
    for vip in wish.private.vips.iter().filter(|vip| !held.contains(&canonical(vip))) {
        mismatches.add("vips", "", vip, Fix::AddVip(vip.clone()));
    }
    mismatches
}

/// The subnets that a router is on.
pub fn plugged<'a>(survey: &'a Survey, router: &str) -> Vec<&'a String> {
    let is_interface = |port: &&Port| {
        port.device_id == router
            && port.device_owner.contains("interface")
            && !port.device_owner.contains("ha_interface")
    };
    survey.ports.iter().filter(is_interface).flat_map(|port| &port.fixed_ips).map(|it| &it.subnet_id).collect()
}

impl Wish<'_> {
    fn wanted(&self, subnet: &Subnet) -> Option<&IpNet> {
        self.subnets.iter().find(|wanted| subnet.cidr.parse() == Ok(wanted.trunc()))
    }

    fn has_router(&self) -> bool {
        !self.private.router.is_empty()
    }

    fn removals(&self, survey: &Survey, subnets: &[&Subnet], mismatches: &mut Mismatches<Fix>) {
        let routers = owned(&survey.routers, &self.object.id);
        for router in routers.iter().skip(self.has_router().into()) {
            let outside = survey.network_name(&router.external_gateway_info.network_id);
            mismatches.add("router", outside, "", Fix::DeleteRouter(router.id.clone()));
        }
        for port in owned(&survey.ports, &self.object.id) {
            if !self.private.vips.iter().any(|vip| canonical(vip) == port.part()) || port.fixed_ips.is_empty() {
                mismatches.add("vips", port.part(), "", Fix::DeletePort(port.id.clone()));
            }
        }
        for subnet in subnets {
            let wanted = self.wanted(subnet);
            let keeps_gateway = wanted.is_some_and(|it| canonical(&subnet.gateway_ip) == it.addr().to_string());
            let router =
                routers.first().filter(|it| self.has_router() && plugged(survey, &it.id).contains(&&subnet.id));
            if let Some(router) = router.filter(|_| !keeps_gateway) {
                let fix = Fix::Unplug { router: router.id.clone(), subnet: subnet.id.clone() };
                mismatches.add("router", &subnet.gateway_ip, "", fix);
            }
            if wanted.is_none() {
                mismatches.add("subnets", &subnet.cidr, "", Fix::DeleteSubnet(subnet.id.clone()));
            }
        }
    }

    fn subnets(&self, network: &Network, subnets: &[&Subnet], mismatches: &mut Mismatches<Fix>) {
        for wanted in &self.subnets {
            let is_ipv4 = wanted.addr().is_ipv4();
            let gateway = self.has_router().then(|| wanted.addr().to_string());
            let dhcp = self.network.dhcp && is_ipv4;
            let dns: Vec<_> = self
                .network
                .forwarders
                .iter()
                .filter(|it| it.contains(':') != is_ipv4)
                .map(|it| canonical(it))
                .collect();
            let routes = self.routes(is_ipv4);
            let Some(found) = subnets.iter().find(|found| self.wanted(found) == Some(wanted)) else {
                let fields = json!({
                    "name": self.object.platform_name,
                    "description": mark::text(&self.object.id, ""),
                    "network_id": network.id,
                    "cidr": wanted.trunc().to_string(),
                    "ip_version": if is_ipv4 { 4 } else { 6 },
                    "gateway_ip": gateway,
                    "enable_dhcp": dhcp,
                    "dns_nameservers": dns,
                    "host_routes": routes,
                    "allocation_pools": pools(*wanted),
                });
                mismatches.add("subnets", "", wanted.trunc(), Fix::AddSubnet(fields));
                continue;
            };
            let edit = |fields| Fix::Subnet(found.id.clone(), fields);
            let fix = edit(json!({"gateway_ip": gateway, "allocation_pools": pools(*wanted)}));
            // Neutron gives a subnet a gateway even if no router is to have it.
            if self.has_router() || !self.object.is_adopted() {
                mismatches.check("gateway", canonical(&found.gateway_ip), gateway.unwrap_or_default(), fix);
            }
            mismatches.check("dhcp", found.enable_dhcp, dhcp, edit(json!({"enable_dhcp": dhcp})));
            mismatches.check("dns", set(&found.dns_nameservers), set(&dns), edit(json!({"dns_nameservers": dns})));
            let shown = |routes: &[HostRoute]| {
                set(routes.iter().map(|it| format!("{} via {}", canonical(&it.destination), canonical(&it.nexthop))))
            };
            mismatches.check("routes", shown(&found.host_routes), shown(&routes), edit(json!({"host_routes": routes})));
        }
    }

    fn routes(&self, is_ipv4: bool) -> Vec<HostRoute> {
        let on_link = if is_ipv4 { "0.0.0.0" } else { "::" };
        let route = |route: &target::Route| HostRoute {
            destination: route.destination.clone(),
            nexthop: if route.next_hop.is_empty() { on_link.into() } else { route.next_hop.clone() },
        };
        self.private.routes.iter().filter(|route| route.destination.contains(':') != is_ipv4).map(route).collect()
    }

    fn router(&self, survey: &Survey, subnets: &[&Subnet], mismatches: &mut Mismatches<Fix>) {
        if !self.has_router() {
            return;
        }
        let wanted = &self.private.router;
        let Some(router) = owned(&survey.routers, &self.object.id).into_iter().next() else {
            mismatches.add("router", "", wanted, Fix::AddRouter);
            return;
        };
        let outside = &router.external_gateway_info.network_id;
        if !survey.external_network(wanted).is_ok_and(|network| network.id == *outside) {
            mismatches.add("router", survey.network_name(outside), wanted, Fix::Router(router.id.clone()));
        }
        let plugged = plugged(survey, &router.id);
        for subnet in subnets.iter().filter(|it| self.wanted(it).is_some() && !plugged.contains(&&it.id)) {
            let fix = Fix::Plug { router: router.id.clone(), subnet: subnet.id.clone() };
            mismatches.add("router", format!("not on {}", subnet.cidr), wanted, fix);
        }
    }
}

/// The cloud takes addresses for its DHCP servers and load balancers from the upper half of a subnet. Steading
/// allocates from the bottom.
fn pools(gateway: IpNet) -> Vec<Value> {
    let number = |address: IpAddr| match address {
        IpAddr::V4(address) => u128::from(address.to_bits()),
        IpAddr::V6(address) => address.to_bits(),
    };
    let text = |number: u128| match gateway {
        IpNet::V4(_) => Ipv4Addr::from_bits(number as u32).to_string(),
        IpNet::V6(_) => Ipv6Addr::from_bits(number).to_string(),
    };
    let (bottom, top, taken) = (number(gateway.network()), number(gateway.broadcast()), number(gateway.addr()));
    let (first, last) = (bottom + (top - bottom).div_ceil(2), top.saturating_sub(1));
    let ranges = [(first, last.min(taken.saturating_sub(1))), (first.max(taken.saturating_add(1)), last)];
    let ranges = ranges.into_iter().filter(|(start, end)| start <= end);
    ranges.map(|(start, end)| json!({"start": text(start), "end": text(end)})).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clouds_pool_is_the_upper_half_without_the_gateway() {
        let shown = |gateway: &str| {
            set(pools(gateway.parse().unwrap())
                .iter()
                .map(|it| format!("{}-{}", it["start"], it["end"]).replace('"', "")))
        };
        assert_eq!(shown("10.0.0.1/24"), "10.0.0.128-10.0.0.254");
        assert_eq!(shown("10.0.0.254/24"), "10.0.0.128-10.0.0.253");
        assert_eq!(shown("10.0.0.200/24"), "10.0.0.128-10.0.0.199, 10.0.0.201-10.0.0.254");
        assert_eq!(shown("fd00::1/64"), "fd00::8000:0:0:0-fd00::ffff:ffff:ffff:fffe");
    }
}
