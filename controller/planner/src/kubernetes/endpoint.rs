//! Where a cluster's API is found.

use super::vip;
use crate::addresses::Nics;
use std::net::IpAddr;
use steading_model::spec::{self, endpoint::Kind};
use steading_model::target::EndpointKind;
use steading_spec::Mistake;

const API_PORT: u16 = 6443;

/// The host of an endpoint, if it is an address.
pub(super) fn address_of(endpoint: &str) -> Option<IpAddr> {
    endpoint.strip_prefix("https://")?.parse::<std::net::SocketAddr>().ok().map(|socket| socket.ip())
}

pub(super) fn kind(spec: &spec::Cluster) -> EndpointKind {
    match spec.endpoint.as_ref().and_then(|endpoint| endpoint.kind.as_ref()) {
        Some(Kind::Vip(_)) => EndpointKind::Vip,
        Some(Kind::Address(_)) => EndpointKind::Address,
        Some(Kind::LoadBalancer(_)) => EndpointKind::Balancer,
        None => EndpointKind::Member,
    }
}

/// `https://HOST:PORT`.
pub(super) fn url(stack: &spec::Spec, name: &str, nics: &Nics) -> Result<String, Mistake> {
    let spec = &stack.clusters[name];
    if let Some(Kind::Address(address)) = spec.endpoint.as_ref().and_then(|endpoint| endpoint.kind.as_ref()) {
        let has_port = address.contains(':') && !address.ends_with(']');
        return Ok(if has_port { format!("https://{address}") } else { format!("https://{address}:{API_PORT}") });
    }
    if let Some(balancer) = spec.load_balancer() {
        let port = stack.load_balancers.get(balancer).and_then(|balancer| balancer.api_port(spec)).unwrap_or(API_PORT);
        let address = crate::balancers::address(stack, balancer, nics).ok_or_else(|| {
            Mistake::new(format!("load balancer {balancer} has no address that is known before it exists"))
                .help("give it a `vip`, or give its machine an `ip`")
        })?;
        return Ok(format!("https://{}", std::net::SocketAddr::new(address, port)));
    }
    let first = spec.control_plane.first().map_or("", String::as_str);
    let own = || nics.get(first)?.iter().flat_map(|nic| &nic.addresses).next()?.ip.parse().ok();
    let address = vip::of_spec(spec).or_else(own).ok_or_else(|| {
        Mistake::new(format!(
            "with no `endpoint`, the cluster is found at the address of {first}, which has no fixed one"
        ))
        .help("give it an `ip`, give its network a `range`, or add an `endpoint`")
    })?;
    Ok(format!("https://{}", std::net::SocketAddr::new(address, API_PORT)))
}
