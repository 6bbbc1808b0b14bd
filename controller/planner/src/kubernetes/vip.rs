//! A cluster's virtual IP: which network it is on, and whether all control planes can hold it there.

use super::endpoint::address_of;
use super::{members, problem};
use crate::addresses::Nics;
use crate::draft::Draft;
use crate::networks::{Segment, Segments, parse, wire};
use crate::placement::Hosts;
use std::net::IpAddr;
use steading_model::spec::{self, Machine, Mode, endpoint::Kind};
use steading_model::state::Target;
use steading_model::target::{EndpointKind, Object, Role, Spread};
use steading_spec::Mistake;

pub(crate) const KEY: &str = "endpoint.vip";

pub(crate) fn of_spec(cluster: &spec::Cluster) -> Option<IpAddr> {
    if let Some(Kind::Vip(vip)) = &cluster.endpoint.as_ref()?.kind { vip.parse().ok() } else { None }
}

pub(crate) fn of_object(object: &Object) -> Option<IpAddr> {
    address_of(&object.cluster().filter(|cluster| cluster.endpoint_kind() == EndpointKind::Vip)?.endpoint)
}

/// A stored cluster's VIP, with a host and the network there that it is on.
pub(crate) fn held<'t>(object: &Object, target: &'t Target) -> Option<(&'t str, String, IpAddr)> {
    let vip = of_object(object)?;
    let member = object.cluster()?.control_planes().find_map(|member| target.objects.get(&member.id))?;
    let nic = member.machine()?.nics.first()?;
    Some((&member.host, wire(nic.device(), nic.vlan), vip))
}

/// Where a control plane would hold the VIP, which is on its first NIC.
pub(crate) struct Berth<'b> {
    machine: &'b Machine,
    nic: &'b spec::Nic,
    pub host: &'b str,
    pub segment: &'b Segment,
}

pub(crate) fn berths<'b>(
    spec: &'b spec::Spec,
    cluster: &spec::Cluster,
    hosts: &'b Hosts,
    segments: &'b Segments,
) -> Vec<Berth<'b>> {
    let control_planes = members(spec, cluster).into_iter().filter(|machine| machine.role() == Role::ControlPlane);
    let berths = control_planes.filter_map(|machine| {
        let (host, nic) = (hosts.get(&machine.name)?, machine.nics.first()?);
        Some(Berth { machine, nic, host, segment: segments.get(&(nic.network.clone(), host.clone()))? })
    });
    berths.collect()
}

/// Offline, hosts are stand-ins, and so is what they would make of a spec that declares no network.
pub(crate) fn check(draft: &mut Draft<'_>, hosts: &Hosts, segments: &Segments, nics: &Nics, is_offline: bool) {
    let spec = draft.spec;
    for (name, cluster, vip) in spec.clusters.iter().filter_map(|(name, it)| Some((name, it, of_spec(it)?))) {
        let berths = berths(spec, cluster, hosts, segments);
        let mut known = berths.iter().filter(|berth| !(is_offline && berth.segment.spec.implicit));
        let mistake = apart(draft, &berths, is_offline).or_else(|| known.find_map(|berth| misfit(berth, vip, nics)));
        mistake.into_iter().for_each(|mistake| draft.refuse(problem(name, KEY, mistake)));
    }
}

/// The VIP moves by ARP, which reaches no further than one segment.
fn apart(draft: &Draft<'_>, berths: &[Berth<'_>], is_offline: bool) -> Option<Mistake> {
    const OTHERWISE: &str = "or use `endpoint: {address: HOST}`";
    let site = |berth: &Berth<'_>| match is_offline {
        true => berth.machine.site.clone(),
        false => Some(draft.world.site(berth.host).to_owned()),
    };
    let (first, others) = berths.split_first()?;
    others.iter().find_map(|other| {
        let (one, two) = (&first.machine.name, &other.machine.name);
        let sites = site(first).zip(site(other)).filter(|(here, there)| here != there);
        let is_spread = other.machine.spread() == Spread::Site && other.machine.group == first.machine.group;
        let (message, help) = if let Some((here, there)) = sites {
            (format!("sites, and {one} is in {here} and {two} in {there}"), "give the control planes one `site`")
        } else if is_spread {
            ("sites, and the control planes have `spread: site`".into(), "use `spread: host` in one `site`")
        } else if first.segment.wire() != other.segment.wire() {
            let (here, there) = (&first.nic.network, &other.nic.network);
            (format!("networks, and {one} is on `{here}` and {two} on `{there}`"), "put them on one network")
        } else if first.host != other.host && is_routed_by_host(draft, first) {
            let (here, there) = (first.host, other.host);
            (format!("the NAT networks of two hosts, and {one} is on {here} and {two} on {there}"), "use a bridge")
        } else {
            return None;
        };
        Some(Mistake::new(format!("a VIP cannot span {message}")).help(format!("{help}, {OTHERWISE}")))
    })
}

fn is_routed_by_host(draft: &Draft<'_>, berth: &Berth<'_>) -> bool {
    let mut networks = draft.world.inventory(berth.host).into_iter().flat_map(|seen| &seen.networks);
    berth.segment.spec.mode() != Mode::Bridge
        && networks.any(|found| found.platform_name == berth.segment.device && !found.gateways.is_empty())
}

fn misfit(berth: &Berth<'_>, vip: IpAddr, nics: &Nics) -> Option<Mistake> {
    let (name, network) = (&berth.nic.network, &berth.segment.spec);
    let given = if vip.is_ipv4() { &network.ipv4 } else { &network.ipv6 };
    if network.mode() == Mode::Nat && given.is_none() {
        let key = if vip.is_ipv4() { "ipv4" } else { "ipv6" };
        let mistake = Mistake::new(format!("a VIP needs a fixed subnet, and network `{name}` has no `{key}`"));
        return Some(mistake.help(format!("give the network its `{key}` under `networks`")));
    }
    let own = nics.get(&berth.machine.name)?.first()?.addresses.iter();
    let own = own.filter_map(|own| parse(&format!("{}/{}", own.ip, own.prefix_length)));
    let own = own.filter(|net| net.prefix_len() < net.max_prefix_len()).map(|net| net.trunc());
    let mut nets = berth.segment.subnets.iter().map(|subnet| subnet.net).chain(own);
    let net = nets.find(|net| net.addr().is_ipv4() == vip.is_ipv4());
    if let Some(net) = net.filter(|net| !net.contains(&vip) || [net.network(), net.broadcast()].contains(&vip)) {
        let message = format!("the VIP {vip} is not an address of the control planes' subnet, {net}");
        return Some(Mistake::new(message).help("choose a free address in it"));
    }
    let bounds = network.ranges.iter().filter_map(|it| Some(it.first.parse().ok()?..=it.last.parse().ok()?));
    let range = bounds.into_iter().find(|range: &std::ops::RangeInclusive<IpAddr>| range.contains(&vip))?;
    let (first, last) = (range.start(), range.end());
    let message = format!("the VIP {vip} is in the `range` that network `{name}` hands out, {first}-{last}");
    Some(Mistake::new(message).help("choose an address outside it"))
}
