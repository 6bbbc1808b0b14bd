//! Who holds which address and MAC. An address is unique on its network in its site, and a MAC in its site.

use crate::draft::Draft;
use crate::networks::{Segments, wire};
use crate::world::World;
use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;
use steading_model::spec::Mode;
use steading_model::target::Object;

/// Address, site, and network or bridge with its VLAN.
pub(super) type Place = (IpAddr, String, String);

/// A fleet has many, so each is put in words only if it is in the way.
pub(super) enum Holder<'a> {
    Machine(&'a Object),
    /// Its name, and its host or node.
    Vm(&'a str, &'a str),
    /// For this MAC.
    Reservation(&'a str),
    Host(&'a str),
    Other(String),
}

impl fmt::Display for Holder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Machine(object) => write!(f, "{}/{}", object.stack, object.name),
            Self::Vm(name, place) => write!(f, "the VM {name} on {place}"),
            Self::Reservation(mac) => write!(f, "the network's reservation for {mac}"),
            Self::Host(host) => write!(f, "host {host}"),
            Self::Other(words) => f.write_str(words),
        }
    }
}

pub(super) struct Holding<'a> {
    pub holder: Holder<'a>,
    pub host: Cow<'a, str>,
    pub wire: Cow<'a, str>,
}

impl Holding<'_> {
    pub fn new(holder: String, host: &str, wire: &str) -> Self {
        Self { holder: Holder::Other(holder), host: host.to_owned().into(), wire: wire.to_owned().into() }
    }

    fn is_on(&self, world: World<'_>, name: &str) -> bool {
        // A hypervisor's network and its bridge are two names for one wire.
        let networks = || world.inventory(&self.host).into_iter().flat_map(|seen| &seen.networks);
        let joins = |pair: [&str; 2]| pair.contains(&&*self.wire) && pair.contains(&name);
        !name.is_empty() && (self.wire == name || networks().any(|it| joins([&it.platform_name, &it.bridge])))
    }
}

#[derive(Default)]
pub(super) struct Holders<'a> {
    holdings: Vec<Holding<'a>>,
    /// Each with a position in `holdings`, like the next. The earliest holder is the one that is named.
    addresses: BTreeSet<(IpAddr, usize)>,
    macs: BTreeSet<(u64, usize)>,
    /// Site, network and MAC of the reservations that others made.
    pub reserved_macs: BTreeSet<[&'a str; 3]>,
}

impl<'a> Holders<'a> {
    /// Everything that is held by something other than this spec's machines.
    pub fn of_others(draft: &Draft<'a>, segments: &Segments) -> Self {
        let mut holders = Self::default();
        let others = draft.world.state.stacks.iter().filter(|(name, _)| **name != draft.spec.name);
        for object in others.flat_map(|(_, stack)| stack.target().objects.values()) {
            for nic in object.machine().iter().flat_map(|machine| &machine.nics) {
                let (on, addresses) = (wire(nic.device(), nic.vlan), nic.addresses.iter().map(|held| &held.ip));
                holders.note(Holder::Machine(object), &object.host, on, &nic.mac, addresses);
            }
        }
        holders.note_hosts(draft, &Vec::from_iter(draft.stored_objects()), segments);
        for ((_, host), segment) in segments {
            let gateways = segment.subnets.iter().filter_map(|subnet| subnet.gateway);
            holders.add(Holding::new("the network's gateway".into(), host, &segment.wire()), gateways, "");
        }
        holders
    }

    fn note_hosts(&mut self, draft: &Draft<'a>, ours: &[&Object], segments: &Segments) {
        let world = draft.world;
        let our_machines: BTreeSet<_> = ours.iter().map(|object| object.identity()).collect();
        let mut our_reservations = BTreeSet::new();
        for (id, network) in ours.iter().filter_map(|object| Some((&object.id, object.network()?))) {
            let held = network.reservations.iter().chain(&network.released);
            our_reservations.extend(held.map(|held| (id, &held.address, &held.mac)));
        }
        // A cloud lets another network have the name of ours, whose own record tells all that is on it.
        let private = segments.iter().filter(|(_, segment)| segment.spec.mode() == Mode::Private);
        let private: BTreeSet<_> = private.map(|((_, at), segment)| (at.as_str(), &segment.device)).collect();
        let is_ours = |id: &String| our_machines.contains(id.as_str());
        for (host, seen) in world.answers() {
            let is_private = |device| private.contains(&(host, device));
            for machine in seen.machines.iter().filter(|found| !draft.seen.id_of(host, found).is_some_and(is_ours)) {
                let place = if machine.node.is_empty() { host } else { &machine.node };
                for nic in machine.nics.iter().filter(|nic| !is_private(&nic.device)) {
                    let holder = Holder::Vm(&machine.platform_name, place);
                    self.note(holder, host, wire(&nic.device, nic.vlan), &nic.mac, &nic.addresses);
                }
            }
            for network in seen.networks.iter().filter(|it| is_ours(&it.id) || !is_private(&it.platform_name)) {
                let name = network.platform_name.as_str();
                for held in &network.reservations {
                    if !our_reservations.contains(&(&network.id, &held.address, &held.mac)) {
                        self.note(Holder::Reservation(&held.mac), host, name.into(), "", [&held.address]);
                        self.reserved_macs.insert([world.site(host), name, &held.mac]);
                    }
                }
            }
            for interface in &seen.interfaces {
                self.note(Holder::Host(host), host, Cow::from(&interface.name), "", &interface.addresses);
            }
        }
    }

    fn note(
        &mut self,
        holder: Holder<'a>,
        host: &'a str,
        wire: Cow<'a, str>,
        mac: &str,
        addresses: impl IntoIterator<Item = &'a String>,
    ) {
        let addresses = addresses.into_iter().filter_map(|text| text.split('/').next()?.parse().ok());
        self.add(Holding { holder, host: host.into(), wire }, addresses, mac);
    }

    pub fn add(&mut self, holding: Holding<'a>, addresses: impl IntoIterator<Item = IpAddr>, mac: &str) {
        let position = self.holdings.len();
        self.holdings.push(holding);
        self.addresses.extend(addresses.into_iter().map(|address| (address, position)));
        self.macs.extend((!mac.is_empty()).then(|| (number(mac), position)));
    }

    fn in_site<K: Ord + Copy>(
        &self,
        index: &BTreeSet<(K, usize)>,
        key: K,
        world: World<'_>,
        site: &str,
    ) -> impl Iterator<Item = &Holding<'a>> {
        let all = index.range((key, 0)..(key, usize::MAX)).map(|(_, position)| &self.holdings[*position]);
        all.filter(move |holding| world.site(&holding.host) == site)
    }

    pub fn of_address(&self, world: World<'_>, (address, site, wire): &Place) -> Option<&Holder<'a>> {
        self.in_site(&self.addresses, *address, world, site).find(|it| it.is_on(world, wire)).map(|it| &it.holder)
    }

    pub fn of_mac(&self, world: World<'_>, mac: &str, site: &str) -> Option<&Holder<'a>> {
        self.in_site(&self.macs, number(mac), world, site).next().map(|it| &it.holder)
    }
}

fn number(mac: &str) -> u64 {
    mac.chars().filter_map(|digit| digit.to_digit(16)).fold(0, |number, digit| number << 4 | u64::from(digit))
}
