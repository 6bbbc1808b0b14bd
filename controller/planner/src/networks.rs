//! What each network of the spec means on each host that uses it.

use crate::addresses::Nics;
use crate::cloud;
use crate::draft::{Draft, hash};
use crate::placement::{Hosts, home_of_unused};
use crate::world::all_objects;
use ipnet::{IpNet, Ipv4Net};
use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};
use steading_model::is_cloud;
use steading_model::spec::{self, Mode, Problem};
use steading_model::target::{Network, Nic, Object, Reference, Reservation, nic::Attachment, object::Body};

/// The bridge that a Proxmox node is installed with.
pub(crate) const PROXMOX_BRIDGE: &str = "vmbr0";

pub(crate) struct Segment {
    /// As it is meant on this host.
    pub spec: spec::Network,
    pub attachment: Attachment,
    /// The hypervisor's name for it.
    pub device: String,
    /// IPv4 first.
    pub subnets: Vec<Subnet>,
    pub domain: String,
}

#[derive(Clone, Copy)]
pub(crate) struct Subnet {
    pub net: IpNet,
    pub gateway: Option<IpAddr>,
}

impl Subnet {
    pub fn gateway_with_length(&self) -> Option<String> {
        Some(format!("{}/{}", self.gateway?, self.net.prefix_len()))
    }
}

/// By the network's name and the host.
pub(crate) type Segments = BTreeMap<(String, String), Segment>;

/// Each VLAN of a bridge has addresses of its own. It is written as Linux names its interface.
pub(crate) fn wire(device: &str, vlan: u32) -> Cow<'_, str> {
    if vlan == 0 { device.into() } else { format!("{device}.{vlan}").into() }
}

impl Segment {
    pub fn wire(&self) -> String {
        wire(&self.device, self.spec.vlan).into()
    }
}

/// What a network means on a Proxmox node, which has only bridges. `None` for a NAT network that the spec declares.
pub(crate) fn on_proxmox(network: &spec::Network) -> Option<spec::Network> {
    let device = match network.mode() {
        Mode::Nat if network.implicit => PROXMOX_BRIDGE,
        Mode::Nat | Mode::Private => return None,
        Mode::Bridge | Mode::Existing => &network.device,
    };
    Some(spec::Network { mode: Mode::Bridge.into(), device: device.into(), ..network.clone() })
}

pub(crate) fn resolve(draft: &mut Draft<'_>, hosts: &Hosts) -> Segments {
    let spec = draft.spec;
    let (mut uses, mut left) = (BTreeSet::new(), BTreeMap::new());
    for machine in &spec.machines {
        let Some(host) = hosts.get(&machine.name) else { continue };
        uses.extend(machine.nics.iter().map(|nic| (nic.network.clone(), host.clone())));
        let moving = draft.pinned("machine", &machine.name).filter(|prior| prior.host != *host);
        let networks = moving.into_iter().flat_map(|prior| own_networks(draft, prior));
        left.extend(networks.map(|network| (network.name.as_str(), network)));
    }
    let used: BTreeSet<_> = spec.machines.iter().flat_map(|machine| &machine.nics).map(|nic| &nic.network).collect();
    // Machines with no NIC have not asked for the implicit one.
    let is_wanted = |it: &spec::Network| it.mode() == Mode::Nat && (!it.implicit || spec.machines.is_empty());
    for (name, _) in spec.networks.iter().filter(|(name, network)| is_wanted(network) && !used.contains(name)) {
        uses.extend(home_of_unused(draft, "network", name).map(|host| (name.clone(), host)));
    }

    let mut segments = Segments::new();
    for (name, host) in uses {
        let Some(network) = spec.networks.get(&name) else { continue };
        let meant = match () {
            () if is_cloud(&host) => Some(cloud::networks::meaning(draft, &name, network, &host)),
            () if draft.world.is_proxmox(&host) => on_proxmox(network),
            () => Some(network.clone()),
        };
        let Some(network) = meant else {
            let message = format!("host {host} is a Proxmox node, where Steading makes no NAT networks");
            let help =
                "write `{mode: bridge, bridge: vmbr0}` for a bridge, or `{mode: existing, name: VNET}` for an SDN vnet";
            draft.refuse(Problem::new("networks", &name, "", message).help(help));
            continue;
        };
        let segment = match network.mode() {
            Mode::Nat | Mode::Private => {
                nat(draft, &name, &network, &host, left.get(name.as_str()).copied(), &segments)
            }
            Mode::Bridge | Mode::Existing => provided(draft, &network, &host),
        };
        segments.insert((name, host), segment);
    }
    segments
}

/// The stack's NAT networks that a stored machine is on.
pub(crate) fn own_networks<'a>(draft: &Draft<'a>, machine: &Object) -> Vec<&'a Object> {
    let nics = machine.machine().into_iter().flat_map(|machine| &machine.nics);
    let own = nics.filter_map(|nic| match &nic.attachment {
        Some(Attachment::Network(network)) => draft.stored_object(&network.id),
        _ => None,
    });
    own.collect()
}

fn subnet(network: &spec::Network, net: IpNet, fallback: Option<IpAddr>) -> Subnet {
    let given =
        network.gateways.iter().filter_map(|text| text.parse().ok()).find(|gateway: &IpAddr| net.contains(gateway));
    Subnet { net, gateway: given.or(fallback) }
}

/// `left` is the network on the host that its machines move from, whose choices come along.
fn nat(
    draft: &mut Draft<'_>,
    name: &str,
    network: &spec::Network,
    host: &str,
    left: Option<&Object>,
    others: &Segments,
) -> Segment {
    let prior = draft.prior("network", name, host);
    let stored = left.or(prior).and_then(Object::network);
    // A subnet on which the network could never start is no choice to keep.
    let hopeless = |net: &IpNet| {
        prior.filter(|_| left.is_none()).is_some_and(|prior| {
            draft.is_false_start(prior) && subnets_on(draft, host, &prior.id).any(|other| overlap(net, &other))
        })
    };
    let pinned = stored.and_then(|stored| parse(stored.gateways.first()?)).filter(|net| !hopeless(net));
    let ipv4 = network.ipv4.as_deref().and_then(parse).or(pinned).or_else(|| free_subnet(draft, name, host, others));
    if ipv4.is_none() {
        draft.refuse(
            Problem::new("networks", name, "", format!("no free subnet was found on host {host}"))
                .help("give it an `ipv4`"),
        );
    }
    let nets = ipv4.into_iter().chain(network.ipv6.as_deref().and_then(parse)).map(|net| net.trunc());
    let first_host = |net: IpNet| net.hosts().find(|address| *address != net.network());
    // A network cannot be renamed, so it keeps the prefix that it was made with.
    let named = prior.filter(|prior| !draft.is_false_start(prior)).or(left);
    let device = named.map_or_else(|| format!("{}{name}", draft.spec.prefix), |named| named.platform_name.clone());
    let domain = network.domain.clone().or(stored.map(|stored| stored.domain.clone()));
    Segment {
        spec: network.clone(),
        attachment: Attachment::Network(Reference {
            platform_name: device.clone(),
            id: draft.id("network", name, host),
        }),
        device,
        subnets: nets.map(|net| subnet(network, net, first_host(net))).collect(),
        domain: domain.unwrap_or_else(|| format!("{name}.{}.internal", draft.spec.name)),
    }
}

/// A bridge, or a network that is on the host already and may tell us its subnets.
fn provided(draft: &Draft<'_>, network: &spec::Network, host: &str) -> Segment {
    let device = network.device.clone();
    let seen = match (network.mode(), draft.world.inventory(host)) {
        (Mode::Existing, Some(seen)) => {
            let existing = seen.networks.iter().filter(|found| found.platform_name == device || found.id == device);
            existing.flat_map(|found| &found.gateways).filter_map(|text| parse(text)).collect()
        }
        (Mode::Existing, None) => remembered_gateways(draft, network, host),
        _ => Vec::new(),
    };
    let subnets = [(&network.ipv4, true), (&network.ipv6, false)].into_iter().filter_map(|(given, ipv4)| {
        let own = seen.iter().find(|own| own.addr().is_ipv4() == ipv4);
        let net = given.as_deref().and_then(parse).or(own.map(IpNet::trunc))?;
        Some(subnet(network, net, own.map(IpNet::addr).filter(|own| net.contains(own))))
    });
    let attachment = match network.mode() {
        Mode::Bridge => Attachment::Bridge(device.clone()),
        _ => Attachment::Network(Reference { platform_name: device.clone(), id: String::new() }),
    };
    Segment {
        spec: network.clone(),
        attachment,
        device,
        subnets: subnets.collect(),
        domain: network.domain.clone().unwrap_or_default(),
    }
}

/// What an existing network told us about itself still holds while its host is silent.
fn remembered_gateways(draft: &Draft<'_>, network: &spec::Network, host: &str) -> Vec<IpNet> {
    let nics = draft
        .stored_objects()
        .filter(|object| object.host == host)
        .filter_map(Object::machine)
        .flat_map(|found| &found.nics);
    let addresses = nics.filter(|nic| nic.device() == network.device).flat_map(|nic| &nic.addresses);
    let learnt = addresses.filter(|address| !network.gateways.contains(&address.gateway));
    learnt.filter_map(|address| parse(&format!("{}/{}", address.gateway, address.prefix_length))).collect()
}

/// The subnets that a host has, apart from those of one network.
fn subnets_on<'a>(draft: &Draft<'a>, host: &str, except: &'a str) -> impl Iterator<Item = IpNet> + use<'a> {
    let subnets = draft.world.inventory(host).into_iter().flat_map(move |seen| {
        let networks = seen.networks.iter().filter(move |found| found.id != except);
        seen.interfaces.iter().flat_map(|found| &found.addresses).chain(networks.flat_map(|found| &found.gateways))
    });
    subnets.filter_map(|text| parse(text))
}

/// A /24 between 10.128.0.0 and 10.191.255.0, clear of the usual LANs and of Kubernetes' default ranges.
fn free_subnet(draft: &Draft<'_>, name: &str, host: &str, others: &Segments) -> Option<IpNet> {
    const CHOICES: u32 = 64 * 256;
    let stored = all_objects(draft.world.state).filter_map(Object::network).flat_map(|network| &network.gateways);
    let declared = draft.spec.networks.values().flat_map(|network| &network.ipv4);
    let chosen = others.values().flat_map(|segment| &segment.subnets).map(|subnet| subnet.net);
    let taken: Vec<_> = stored
        .chain(declared)
        .filter_map(|text| parse(text))
        .chain(chosen)
        .chain(subnets_on(draft, host, ""))
        .collect();

    // Starting from the names gives a stack the same subnet each time that it is made.
    let [high, low, ..] = hash(&[], &[&draft.spec.name, name]);
    let start = u32::from(u16::from_be_bytes([high, low]));
    let candidate =
        |step: u32| Ipv4Net::new_assert(Ipv4Addr::from_bits(0x0a80_0000 | (((start + step) % CHOICES) << 8)), 24);
    (0..CHOICES).map(|step| candidate(step).into()).find(|net| !taken.iter().any(|other| overlap(net, other)))
}

pub(crate) fn parse(text: &str) -> Option<IpNet> {
    text.parse().ok()
}

pub(crate) fn overlap(one: &IpNet, other: &IpNet) -> bool {
    one.contains(&other.network()) || other.contains(&one.network())
}

/// Adds the stack's networks to the draft. A NAT network has a reservation for every address on it.
pub(crate) fn want(draft: &mut Draft<'_>, segments: &Segments, hosts: &Hosts, nics: &Nics) {
    cloud::networks::want(draft, segments, nics);
    let mut reservations: BTreeMap<(&str, &str), Vec<Reservation>> = BTreeMap::new();
    for machine in &draft.spec.machines {
        let (Some(host), Some(nics)) = (hosts.get(&machine.name), nics.get(&machine.name)) else { continue };
        let adopted = draft.pinned("machine", &machine.name).filter(|prior| prior.is_adopted());
        let mut named = BTreeSet::new();
        for nic in nics.iter().filter(|nic| !nic.addresses.is_empty()) {
            let hostname = if named.insert(nic.device()) { machine.hostname.as_str() } else { "" };
            let wanted = nic.addresses.iter().map(|address| Reservation {
                address: address.ip.clone(),
                mac: nic.mac.clone(),
                hostname: hostname.into(),
            });
            let wanted =
                wanted.filter_map(|it| adopted.map_or(Some(it.clone()), |prior| as_adopted(draft, prior, nic, it)));
            reservations.entry((nic.device(), host)).or_default().extend(wanted);
        }
    }
    for ((name, host), segment) in segments.iter().filter(|(_, segment)| segment.spec.mode() == Mode::Nat) {
        let mut reservations = reservations.remove(&(segment.device.as_str(), host.as_str())).unwrap_or_default();
        reservations.sort_by_cached_key(|reservation| reservation.address.parse::<IpAddr>().ok());
        let network = Network {
            released: released(draft, draft.prior("network", name, host), &reservations),
            gateways: segment.subnets.iter().filter_map(Subnet::gateway_with_length).collect(),
            domain: segment.domain.clone(),
            dhcp: segment.spec.dhcp,
            forwarders: segment.spec.dns.clone(),
            reservations,
            ..Default::default()
        };
        draft.want(draft.id("network", name, host), name, segment.device.clone(), host, Body::Network(network));
    }
}

/// An address that an adopted machine has already keeps the reservation that it has, which may be none.
fn as_adopted(draft: &Draft<'_>, machine: &Object, nic: &Nic, wanted: Reservation) -> Option<Reservation> {
    let networks = own_networks(draft, machine).into_iter().filter(|network| network.platform_name == nic.device());
    let mut held = networks.filter_map(Object::network).flat_map(|network| &network.reservations);
    let had = machine.machine()?.nics.iter().filter(|old| old.mac == nic.mac && old.device() == nic.device());
    let is_new =
        !draft.adopting.contains(&machine.id) && had.flat_map(|old| &old.addresses).all(|it| it.ip != wanted.address);
    held.find(|it| (&it.address, &it.mac) == (&wanted.address, &wanted.mac)).cloned().or(is_new.then_some(wanted))
}

/// The reservations that the host may still hold and that are no longer wanted.
pub(crate) fn released(draft: &Draft<'_>, prior: Option<&Object>, wanted: &[Reservation]) -> Vec<Reservation> {
    let Some((prior, network)) = prior.and_then(|prior| Some((prior, prior.network()?))) else { return Vec::new() };
    let facts = draft.facts(prior);
    let unconfirmed = network.released.iter().filter(|_| facts.failed || facts.settled < prior.generation);
    let wanted: BTreeMap<_, _> = wanted.iter().map(|held| (&held.address, held)).collect();
    unconfirmed.chain(&network.reservations).filter(|held| wanted.get(&held.address) != Some(held)).cloned().collect()
}
