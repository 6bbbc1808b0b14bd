//! A cluster's virtual IPs: which network each is on, and whether its control planes can hold it there.

use super::endpoint::address_of;
use super::reach::peer_nic;
use super::{members, problem};
use crate::addresses::Nics;
use crate::draft::Draft;
use crate::networks::{Segment, Segments, parse, wire};
use crate::placement::Hosts;
use crate::world::site;
use std::collections::BTreeMap;
use std::net::IpAddr;
use steading_model::spec::{self, Machine, Mode, endpoint::Kind};
use steading_model::state::{State, Target};
use steading_model::target::{EndpointKind, Object, Role, Spread};
use steading_spec::Mistake;

#[derive(Clone, Copy)]
pub(crate) struct Vip<'v> {
    pub address: IpAddr,
    /// The site whose control planes hold it. None for the endpoint, which all of them do.
    pub site: Option<&'v str>,
}

impl Vip<'_> {
    pub fn key(&self) -> String {
        self.site.map_or("endpoint.vip".into(), |site| format!("endpoint.site_vips.{site}"))
    }
}

fn with_sites(endpoint: Option<IpAddr>, by_site: Option<&BTreeMap<String, String>>) -> impl Iterator<Item = Vip<'_>> {
    let by_site = by_site.into_iter().flatten();
    let by_site = by_site.filter_map(|(site, address)| Some(Vip { address: address.parse().ok()?, site: Some(site) }));
    endpoint.map(|address| Vip { address, site: None }).into_iter().chain(by_site)
}

pub(crate) fn all(cluster: &spec::Cluster) -> impl Iterator<Item = Vip<'_>> {
    with_sites(of_spec(cluster), cluster.endpoint.as_ref().map(|endpoint| &endpoint.site_vips))
}

pub(crate) fn of_spec(cluster: &spec::Cluster) -> Option<IpAddr> {
    if let Some(Kind::Vip(vip)) = &cluster.endpoint.as_ref()?.kind { vip.parse().ok() } else { None }
}

pub(crate) fn of_object(object: &Object) -> impl Iterator<Item = Vip<'_>> {
    let cluster = object.cluster();
    let endpoint = cluster.filter(|it| it.endpoint_kind() == EndpointKind::Vip).and_then(|it| address_of(&it.endpoint));
    with_sites(endpoint, cluster.map(|cluster| &cluster.site_vips))
}

/// A stored cluster's VIPs, each with a host and the network there that it is on.
pub(crate) fn held<'t>(object: &'t Object, target: &'t Target, state: &State) -> Vec<(&'t str, String, Vip<'t>)> {
    let held = of_object(object).filter_map(|vip| {
        let mut members = object.cluster()?.control_planes().filter_map(|member| target.objects.get(&member.id));
        let member = members.find(|member| vip.site.is_none_or(|name| name == site(state, &member.host)))?;
        let nics = &member.machine()?.nics;
        let nic = nics.iter().find(|nic| nic.address_pairs.contains(&vip.address.to_string())).or(nics.first())?;
        Some((member.host.as_str(), wire(nic.device(), nic.vlan).into(), vip))
    });
    held.collect()
}

/// Where a machine would hold a VIP.
pub(crate) struct Berth<'b> {
    machine: &'b Machine,
    /// An index into its NICs.
    nic: usize,
    pub host: &'b str,
    pub segment: &'b Segment,
}

impl Berth<'_> {
    fn network(&self) -> &str {
        &self.machine.nics[self.nic].network
    }
}

pub(crate) fn berths<'a: 'b, 'b>(
    draft: &Draft<'a>,
    cluster: &spec::Cluster,
    vip: Vip<'_>,
    hosts: &'b Hosts,
    segments: &'b Segments,
) -> Vec<Berth<'b>> {
    let spec = draft.spec;
    let control_planes = members(spec, cluster).into_iter().filter(|machine| machine.role() == Role::ControlPlane);
    let mut berths = berths_of(spec, control_planes, hosts, segments);
    let site = |berth: &Berth<'b>| berth.machine.site.as_deref().unwrap_or(draft.world.site(berth.host));
    berths.retain(|berth| vip.site.is_none_or(|wanted| wanted == site(berth)));
    berths
}

pub(crate) fn berths_of<'b>(
    spec: &spec::Spec,
    machines: impl Iterator<Item = &'b Machine>,
    hosts: &'b Hosts,
    segments: &'b Segments,
) -> Vec<Berth<'b>> {
    let berths = machines.filter_map(|machine| {
        let (host, nic) = (hosts.get(&machine.name)?, peer_nic(spec, machine));
        let segment = segments.get(&(machine.nics.get(nic)?.network.clone(), host.clone()))?;
        Some(Berth { machine, nic, host, segment })
    });
    berths.collect()
}

/// How messages speak of those who hold a VIP.
pub(crate) struct Holders {
    name: &'static str,
    /// What to do if they cannot be together.
    otherwise: &'static str,
}

const CONTROL_PLANES: Holders = Holders { name: "control planes", otherwise: "use `endpoint: {address: HOST}`" };
pub(crate) const RUNNERS: Holders =
    Holders { name: "balancer's machines", otherwise: "give each place its own balancer" };

/// Why they cannot hold it.
pub(crate) fn mistake(
    draft: &Draft<'_>,
    berths: &[Berth<'_>],
    vip: IpAddr,
    nics: &Nics,
    is_offline: bool,
    holders: &Holders,
) -> Option<Mistake> {
    let mut known = berths.iter().filter(|berth| !(is_offline && berth.segment.spec.implicit));
    apart(draft, berths, is_offline, holders).or_else(|| known.find_map(|berth| misfit(berth, vip, nics, holders)))
}

/// Offline, hosts are stand-ins, and so is what they would make of a spec that declares no network.
pub(crate) fn check(draft: &mut Draft<'_>, hosts: &Hosts, segments: &Segments, nics: &Nics, is_offline: bool) {
    let spec = draft.spec;
    for (name, cluster) in &spec.clusters {
        let is_sited =
            |machine: &&Machine| if is_offline { machine.site.is_some() } else { hosts.contains_key(&machine.name) };
        let are_sites_known = members(spec, cluster).iter().all(is_sited);
        for vip in all(cluster) {
            let berths = berths(draft, cluster, vip, hosts, segments);
            let unheld =
                vip.site.filter(|_| berths.is_empty() && are_sites_known && draft.problems.is_empty()).map(|site| {
                    Mistake::new(format!("site {site} has no control plane to hold this VIP")).help("take the VIP out")
                });
            let mistake = unheld.or_else(|| mistake(draft, &berths, vip.address, nics, is_offline, &CONTROL_PLANES));
            mistake.into_iter().for_each(|mistake| draft.refuse(problem(name, &vip.key(), mistake)));
        }
    }
}

/// The VIP moves by ARP, which reaches no further than one segment.
fn apart(draft: &Draft<'_>, berths: &[Berth<'_>], is_offline: bool, holders: &Holders) -> Option<Mistake> {
    let Holders { name: who, otherwise } = holders;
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
            (format!("sites, and {one} is in {here} and {two} in {there}"), "give them one `site`")
        } else if is_spread {
            (format!("sites, and the {who} have `spread: site`"), "use `spread: host` in one `site`")
        } else if first.segment.wire() != other.segment.wire() {
            let (here, there) = (first.network(), other.network());
            (format!("networks, and {one} is on `{here}` and {two} on `{there}`"), "put them on one network")
        } else if first.host != other.host && is_routed_by_host(draft, first) {
            let (here, there) = (first.host, other.host);
            (format!("the NAT networks of two hosts, and {one} is on {here} and {two} on {there}"), "use a bridge")
        } else {
            return None;
        };
        Some(Mistake::new(format!("a VIP cannot span {message}")).help(format!("{help}, or {otherwise}")))
    })
}

fn is_routed_by_host(draft: &Draft<'_>, berth: &Berth<'_>) -> bool {
    let mut networks = draft.world.inventory(berth.host).into_iter().flat_map(|seen| &seen.networks);
    berth.segment.spec.mode() != Mode::Bridge
        && networks.any(|found| found.platform_name == berth.segment.device && !found.gateways.is_empty())
}

fn misfit(berth: &Berth<'_>, vip: IpAddr, nics: &Nics, holders: &Holders) -> Option<Mistake> {
    let (name, network) = (berth.network(), &berth.segment.spec);
    let given = if vip.is_ipv4() { &network.ipv4 } else { &network.ipv6 };
    if network.mode() == Mode::Nat && given.is_none() {
        let key = if vip.is_ipv4() { "ipv4" } else { "ipv6" };
        let mistake = Mistake::new(format!("a VIP needs a fixed subnet, and network `{name}` has no `{key}`"));
        return Some(mistake.help(format!("give the network its `{key}` under `networks`")));
    }
    let own = nics.get(&berth.machine.name)?.get(berth.nic)?.addresses.iter();
    let own = own.filter_map(|own| parse(&format!("{}/{}", own.ip, own.prefix_length)));
    let own = own.filter(|net| net.prefix_len() < net.max_prefix_len()).map(|net| net.trunc());
    let mut nets = berth.segment.subnets.iter().map(|subnet| subnet.net).chain(own);
    let net = nets.find(|net| net.addr().is_ipv4() == vip.is_ipv4());
    if let Some(net) = net.filter(|net| !net.contains(&vip) || [net.network(), net.broadcast()].contains(&vip)) {
        let message = format!("the VIP {vip} is not an address of the {}' subnet, {net}", holders.name);
        return Some(Mistake::new(message).help("choose a free address in it"));
    }
    let bounds = network.ranges.iter().filter_map(|it| Some(it.first.parse().ok()?..=it.last.parse().ok()?));
    let range = bounds.into_iter().find(|range: &std::ops::RangeInclusive<IpAddr>| range.contains(&vip))?;
    let (first, last) = (range.start(), range.end());
    let message = format!("the VIP {vip} is in the `range` that network `{name}` hands out, {first}-{last}");
    Some(Mistake::new(message).help("choose an address outside it"))
}
