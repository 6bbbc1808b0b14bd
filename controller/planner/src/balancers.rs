//! Load balancers as the spec wants them. Generations and turns are decided later, in `changes`.

use crate::addresses::Nics;
use crate::draft::Draft;
use crate::kubernetes::vip;
use crate::machines::Drafted;
use crate::networks::{Segments, parse, wire};
use crate::placement::Hosts;
use std::collections::BTreeMap;
use std::net::IpAddr;
use steading_model::spec::{self, Machine, Mode, Problem, Spec};
use steading_model::state::Target;
use steading_model::target::{
    Backend, Check, Flavour, Haproxy, Listener, LoadBalancer, Nic, Object, Octavia, Role, load_balancer::Provider,
    nic::Attachment, object::Body,
};

pub(crate) const KIND: &str = "load_balancer";
const DRAIN_SECONDS: u32 = 30;

pub(crate) fn problem(name: &str, key: &str, message: String) -> Problem {
    Problem::new("load_balancers", name, key, message)
}

fn named<'s>(spec: &'s Spec, names: &'s [String]) -> impl Iterator<Item = &'s Machine> {
    spec.machines.iter().filter(|machine| names.contains(&machine.name))
}

fn members<'s>(spec: &'s Spec, balancer: &'s spec::LoadBalancer) -> impl Iterator<Item = &'s Machine> {
    balancer.listeners.iter().flat_map(|listener| named(spec, &listener.members))
}

/// The spec's name for the network of an Octavia balancer, and a member that is on it.
fn octavia_home<'s>(spec: &'s Spec, balancer: &'s spec::LoadBalancer) -> Option<(&'s String, &'s Machine)> {
    let first = members(spec, balancer).next().filter(|_| balancer.runs_on.is_empty())?;
    let network = balancer.network.as_ref().or(first.nics.first().map(|nic| &nic.network))?;
    let is_on_it = |it: &&Machine| it.site == first.site && it.nics.iter().any(|nic| nic.network == *network);
    Some((network, spec.machines.iter().find(is_on_it)?))
}

/// The address that is the balancer's alone. A cluster's endpoint must be known before Octavia could choose one, so
/// on a private network it gets the last of those that Steading gives out.
pub(crate) fn own_address(spec: &Spec, name: &str) -> Option<IpAddr> {
    let balancer = spec.load_balancers.get(name)?;
    if let Some(vip) = &balancer.vip {
        return vip.parse().ok();
    }
    spec.clusters.values().find(|cluster| cluster.load_balancer() == Some(name))?;
    let network = spec.networks.get(octavia_home(spec, balancer)?.0).filter(|it| it.mode() == Mode::Private)?;
    let subnet = parse(network.ipv4.as_ref()?)?;
    Some(subnet.subnets(subnet.prefix_len() + 1).ok()?.next()?.broadcast())
}

/// Where clients find it, if that is known before it exists.
pub(crate) fn address(spec: &Spec, name: &str, nics: &Nics) -> Option<IpAddr> {
    let machine =
        || nics.get(spec.load_balancers.get(name)?.runs_on.first()?)?.first()?.addresses.first()?.ip.parse().ok();
    own_address(spec, name).or_else(machine)
}

/// The host and the network there on which [`own_address`] is.
pub(crate) fn wanted_place<'h>(
    spec: &Spec,
    name: &str,
    hosts: &'h Hosts,
    segments: &Segments,
) -> Option<(&'h str, String)> {
    let balancer = &spec.load_balancers[name];
    let runner = || named(spec, &balancer.runs_on).find_map(|it| Some((&it.nics.first()?.network, it)));
    let (network, machine) = octavia_home(spec, balancer).or_else(runner)?;
    let host = hosts.get(&machine.name)?;
    Some((host, segments.get(&(network.clone(), host.clone()))?.wire()))
}

/// A stored balancer's own address, with a host and the network there that it is on.
pub(crate) fn held<'t>(object: &'t Object, target: &'t Target) -> Option<(&'t str, String, IpAddr)> {
    let balancer = object.load_balancer()?;
    let address = balancer.address.parse().ok()?;
    if let Some(octavia) = balancer.octavia() {
        return Some((&octavia.cloud, octavia.network.as_ref()?.platform_name.clone(), address));
    }
    let haproxy = balancer.haproxy().filter(|haproxy| !haproxy.vip.is_empty())?;
    let runner = haproxy.machines.iter().find_map(|id| target.objects.get(id))?;
    let nic = runner.machine()?.nics.first()?;
    Some((&runner.host, wire(nic.device(), nic.vlan).into(), address))
}

/// Whether all of a balancer's machines can hold its VIP.
pub(crate) fn check(draft: &mut Draft<'_>, hosts: &Hosts, segments: &Segments, nics: &Nics, is_offline: bool) {
    let spec = draft.spec;
    for (name, balancer) in &spec.load_balancers {
        let Some(address) = own_address(spec, name) else { continue };
        let mistake = match octavia_home(spec, balancer) {
            Some((network, _)) => {
                let network = spec.networks.get(network);
                let subnets = network.into_iter().flat_map(|it| [&it.ipv4, &it.ipv6]).flatten();
                let subnets: Vec<_> = subnets.filter_map(|text| parse(text)).collect();
                let outside = subnets.first().filter(|_| !subnets.iter().any(|net| net.contains(&address)));
                outside
                    .map(|net| steading_spec::Mistake::new(format!("{address} is outside the network's subnet, {net}")))
            }
            None => {
                let berths = vip::berths_of(spec, named(spec, &balancer.runs_on), hosts, segments);
                vip::mistake(draft, &berths, address, nics, is_offline, &vip::RUNNERS)
            }
        };
        if let Some(mistake) = mistake {
            draft.refuse(problem(name, "vip", mistake.message).help(mistake.help.unwrap_or_default()));
        }
    }
}

pub(crate) fn want(draft: &mut Draft<'_>, machines: &Drafted<'_>, nics: &Nics) {
    let spec = draft.spec;
    let ids: BTreeMap<_, _> = machines.iter().map(|(machine, id)| (&machine.name, id)).collect();
    for (name, balancer) in &spec.load_balancers {
        // A machine that could not be drafted has its problem already.
        if named(spec, &balancer.runs_on).chain(members(spec, balancer)).any(|it| !ids.contains_key(&it.name)) {
            continue;
        }
        let address = address(spec, name, nics);
        let (provider, home) = if balancer.runs_on.is_empty() {
            let Some((network, neighbour)) = octavia_home(spec, balancer) else {
                let message = "no machine of the members' site is on this network".into();
                draft.refuse(problem(name, "network", message).help("leave it out for the members' own"));
                continue;
            };
            let Some((neighbour_id, own)) = ids.get(&neighbour.name).zip(nics.get(&neighbour.name)) else { continue };
            let is_home = |nic: &&Nic| neighbour.nics.iter().any(|it| it.name == nic.name && it.network == *network);
            let home: Vec<_> = own.iter().filter(is_home).take(1).collect();
            (octavia(draft, name, &draft.wanted[*neighbour_id].host.clone(), &home), home)
        } else {
            let machines = balancer.runs_on.iter().map(|runner| ids[runner].clone()).collect();
            let home: Vec<_> = nics[&balancer.runs_on[0]].iter().collect();
            (haproxy(balancer, machines, &home), home)
        };
        let listener = |listener: &spec::Listener| {
            let backend = |member: &Machine| Backend {
                id: ids[&member.name].clone(),
                name: member.name.clone(),
                address: member_address(&nics[&member.name], &home),
            };
            Listener {
                port: listener.port,
                to_port: listener.to_port,
                backends: named(spec, &listener.members).map(backend).collect(),
                check: listener.check.unwrap_or_else(|| usual_check(spec, listener).into()),
                leaving: Vec::new(),
            }
        };
        let body = LoadBalancer {
            provider: Some(provider),
            address: address.map(|address| address.to_string()).unwrap_or_default(),
            listeners: balancer.listeners.iter().map(listener).collect(),
            drain_seconds: balancer.drain_seconds.unwrap_or(DRAIN_SECONDS),
        };
        let prior = draft.prior(KIND, name, "");
        let platform_name = prior.map_or_else(|| format!("{}{name}", spec.prefix), |it| it.platform_name.clone());
        draft.want(draft.id(KIND, name, ""), name, platform_name, "", Body::LoadBalancer(body));
    }
}

fn haproxy(balancer: &spec::LoadBalancer, machines: Vec<String>, nics: &[&Nic]) -> Provider {
    let mut haproxy = Haproxy { machines, ..Default::default() };
    if let Some(vip) = balancer.vip.as_ref().and_then(|vip| vip.parse::<IpAddr>().ok()) {
        let (last_byte, alone) = match vip {
            IpAddr::V4(vip) => (vip.octets()[3], 32),
            IpAddr::V6(vip) => (vip.octets()[15], 128),
        };
        let mut own = nics.iter().take(1).flat_map(|nic| &nic.addresses);
        let length = own.find(|own| own.ip.contains(':') == vip.is_ipv6()).map_or(alone, |own| own.prefix_length);
        haproxy.vip = format!("{vip}/{length}");
        haproxy.router_id = balancer.router_id.unwrap_or(if last_byte == 0 { 255 } else { last_byte.into() });
    }
    Provider::Haproxy(haproxy)
}

fn octavia(draft: &mut Draft<'_>, name: &str, cloud: &str, home: &[&Nic]) -> Provider {
    let region = draft.world.inventory(cloud).and_then(|seen| seen.region.as_ref());
    if region.is_some_and(|region| !region.services.contains_key("load-balancer")) {
        let message = format!("site {} has no Octavia", draft.world.site(cloud));
        draft.refuse(problem(name, "", message).help("add a machine for HAProxy, and name it in `runs_on`"));
    }
    let network = home.iter().find_map(|nic| match &nic.attachment {
        Some(Attachment::Network(network)) => Some(network.clone()),
        _ => None,
    });
    let floating_ip = draft.spec.load_balancers[name].floating_ip.clone().unwrap_or_default();
    Provider::Octavia(Octavia { cloud: cloud.into(), network, floating_ip })
}

/// On a network that it shares with the balancer, or else on its first. Empty if it is not known before boot.
fn member_address(nics: &[Nic], home: &[&Nic]) -> String {
    let is_shared = |nic: &&Nic| home.iter().any(|own| (own.device(), own.vlan) == (nic.device(), nic.vlan));
    let nic = nics.iter().find(is_shared).or(nics.first());
    nic.and_then(|nic| nic.addresses.first()).map(|address| address.ip.clone()).unwrap_or_default()
}

/// Talos and k0s answer an anonymous `/readyz` with 401.
fn usual_check(spec: &Spec, listener: &spec::Listener) -> Check {
    let control_planes = named(spec, &listener.members).filter(|it| it.role() == Role::ControlPlane);
    match (control_planes.map(Machine::flavour).next(), listener.to_port) {
        (Some(Flavour::Okd), 6443) => Check::Readyz,
        (Some(_), 6443) | (Some(Flavour::Okd), 22623) | (Some(Flavour::K0s), 8132 | 9443) => Check::Tls,
        _ => Check::Tcp,
    }
}
