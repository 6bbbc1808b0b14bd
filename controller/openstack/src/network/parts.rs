//! What hangs on a network, whoever made it.

use super::comparison::plugged;
use crate::resources::{Port, Router, Subnet};
use crate::survey::Survey;
use ipnet::IpNet;

/// IPv4 first.
pub fn subnets_of<'a>(survey: &'a Survey, network: &str) -> Vec<&'a Subnet> {
    let mut subnets: Vec<_> = survey.subnets.iter().filter(|it| it.network_id == network).collect();
    subnets.sort_by_key(|it| it.cidr.contains(':'));
    subnets
}

fn is_among(subnets: &[&Subnet], id: &str) -> bool {
    subnets.iter().any(|it| it.id == id)
}

pub fn routers_on<'a>(survey: &'a Survey, subnets: &[&Subnet]) -> Vec<&'a Router> {
    survey.routers.iter().filter(|it| plugged(survey, &it.id).iter().any(|id| is_among(subnets, id))).collect()
}

pub fn serves_only(survey: &Survey, router: &Router, subnets: &[&Subnet]) -> bool {
    plugged(survey, &router.id).iter().all(|id| is_among(subnets, id))
}

/// Whether the port is the cloud's own, or one of these routers'.
pub fn is_fixture(port: &Port, routers: &[&Router]) -> bool {
    ["network:dhcp", "network:distributed"].contains(&port.device_owner.as_str())
        || routers.iter().any(|router| router.id == port.device_id)
}

/// Its first address stands in where it has no gateway.
pub fn gateway(subnet: &Subnet) -> Option<IpNet> {
    let range: IpNet = subnet.cidr.parse().ok()?;
    let given = subnet.gateway_ip.parse().ok().filter(|address| range.contains(address));
    let first = || range.hosts().find(|address| *address != range.network());
    IpNet::new(given.or_else(first)?, range.prefix_len()).ok()
}
