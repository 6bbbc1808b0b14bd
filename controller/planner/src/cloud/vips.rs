//! Addresses that move between servers. A cloud drops what a port sends from an address that it does not know.

use crate::addresses::Nics;
use crate::draft::Draft;
use crate::networks::{Segment, Segments};
use crate::placement::Hosts;
use std::net::IpAddr;
use steading_model::is_cloud;
use steading_model::spec::{Problem, Spec, endpoint::Kind};

struct Vip<'s> {
    address: IpAddr,
    /// The machines that may have it.
    holders: Vec<&'s String>,
    /// Section, name and key.
    place: (&'static str, &'s str, String),
}

fn all(spec: &Spec) -> Vec<Vip<'_>> {
    let mut vips = Vec::new();
    let mut add = |text: &str, holders, place| {
        let address = text.split('/').next().and_then(|address| address.parse().ok());
        vips.extend(address.map(|address| Vip { address, holders, place }));
    };
    for (name, cluster) in &spec.clusters {
        let Some(endpoint) = &cluster.endpoint else { continue };
        if let Some(Kind::Vip(vip)) = &endpoint.kind {
            add(vip, cluster.control_plane.iter().collect(), ("clusters", name.as_str(), "endpoint.vip".into()));
        }
        for (site, vip) in &endpoint.site_vips {
            let local = spec.machines.iter().filter(|machine| machine.site.as_ref() == Some(site)).map(|it| &it.name);
            let holders = local.filter(|machine| cluster.control_plane.contains(machine)).collect();
            add(vip, holders, ("clusters", name, format!("endpoint.site_vips.{site}")));
        }
    }
    for (name, balancer) in &spec.load_balancers {
        if let Some(vip) = &balancer.vip {
            add(vip, balancer.runs_on.iter().collect(), ("load_balancers", name, "vip".into()));
        }
    }
    vips
}

fn holds(segment: &Segment, address: IpAddr) -> bool {
    segment.subnets.iter().any(|subnet| subnet.net.contains(&address))
}

/// The host, network and address of all that no server may be given.
pub(crate) fn places<'s>(spec: &Spec, segments: &'s Segments) -> Vec<(&'s str, String, IpAddr)> {
    let places = all(spec).into_iter().flat_map(|Vip { address, .. }| {
        let around = segments.iter().filter(move |((_, host), segment)| is_cloud(host) && holds(segment, address));
        around.map(move |((_, host), segment)| (host.as_str(), segment.wire(), address))
    });
    places.collect()
}

/// Lets each holder send from the VIP, on the NIC whose subnet has it or else on one whose subnet is not known.
pub(super) fn pair(draft: &mut Draft<'_>, hosts: &Hosts, segments: &Segments, nics: &mut Nics) {
    let spec = draft.spec;
    for Vip { address, holders, place: (section, name, key) } in all(spec) {
        let text = address.to_string();
        for machine in spec.machines.iter().filter(|machine| holders.contains(&&machine.name)) {
            let Some(host) = hosts.get(&machine.name).filter(|host| is_cloud(host)) else { continue };
            let wired =
                || machine.nics.iter().filter_map(|it| Some((it, segments.get(&(it.network.clone(), host.clone()))?)));
            let found = wired().find(|(_, segment)| holds(segment, address));
            let Some((given, segment)) = found.or_else(|| wired().find(|(_, it)| it.subnets.is_empty())) else {
                continue;
            };

            let neighbours = nics.iter().filter(|(other, _)| hosts.get(*other) == Some(host));
            let mut on_it = neighbours.flat_map(|(other, nics)| nics.iter().map(move |nic| (other, nic)));
            let rival =
                on_it.find(|(_, nic)| nic.device() == segment.device && nic.addresses.iter().any(|it| it.ip == text));
            let is_gateway = segment.subnets.iter().any(|subnet| subnet.gateway == Some(address));
            if let Some(rival) =
                rival.map(|(other, _)| other.as_str()).or(is_gateway.then_some("the network's gateway"))
            {
                let problem = Problem::new(section, name, &key, format!("{address} is taken by {rival}"));
                draft.refuse(problem.help("choose another address"));
            }
            let own = nics.get_mut(&machine.name).into_iter().flatten().find(|nic| nic.name == given.name);
            if let Some(nic) = own.filter(|nic| !nic.address_pairs.contains(&text)) {
                nic.address_pairs.push(text.clone());
                nic.address_pairs.sort();
            }
        }
    }
}
