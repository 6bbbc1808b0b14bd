//! A NIC, from the spec's wishes to its final form.

use crate::cloud::networks::lower_half;
use crate::draft::Draft;
use crate::networks::{Segment, Segments, Subnet, parse, wire};
use crate::placement::Hosts;
use ipnet::{IpAddrRange, IpNet, Ipv4AddrRange, Ipv6AddrRange};
use std::net::IpAddr;
use steading_model::spec::{self, Addressing, Mode, Problem};
use steading_model::target::{Address, Nic, Object};

/// Allocation starts here, which leaves the lowest addresses for the user to assign.
const FIRST_OFFSET: usize = 10;

/// One NIC while its addresses are being settled.
pub(super) struct Slot<'s> {
    pub machine: &'s spec::Machine,
    pub spec: &'s spec::Nic,
    pub segment: &'s Segment,
    pub host: &'s str,
    pub site: &'s str,
    pub prior: Option<&'s Nic>,
    pub pinned: bool,
    /// Its machine was adopted.
    pub adopted: bool,
    pub addresses: Vec<IpNet>,
    pub mac: Option<String>,
}

impl Slot<'_> {
    pub fn problem(&self, key: &str, message: String) -> Problem {
        Problem::new(
            "machines",
            &self.machine.name,
            &Nic { name: self.spec.name.clone(), ..Default::default() }.key(key),
            message,
        )
    }

    pub fn lacks(&self, family_of: IpAddr) -> bool {
        self.spec.addressing() != Addressing::None
            && !self.addresses.iter().any(|own| own.addr().is_ipv4() == family_of.is_ipv4())
    }

    pub fn subnet(&self, address: IpAddr) -> Option<&Subnet> {
        self.segment.subnets.iter().find(|subnet| subnet.net.contains(&address))
    }

    pub fn subnet_of_family(&self, address: IpAddr) -> Option<&Subnet> {
        self.segment.subnets.iter().find(|subnet| subnet.net.addr().is_ipv4() == address.is_ipv4())
    }

    /// It exists, and stays on its network.
    pub fn keeps_wire(&self) -> bool {
        self.pinned && self.prior.is_some_and(|prior| wire(prior.device(), prior.vlan) == self.segment.wire())
    }

    /// Its guest has set it up by itself, and would not learn of an address that was chosen for it.
    pub fn is_as_adopted(&self) -> bool {
        self.adopted && self.keeps_wire()
    }

    pub fn is_nat(&self) -> bool {
        self.segment.spec.mode() == Mode::Nat
    }

    /// The addresses that an earlier plan gave it.
    pub fn earlier_addresses(&self) -> Vec<IpNet> {
        let addresses = self.prior.iter().flat_map(|prior| &prior.addresses);
        addresses.filter_map(|held| parse(&format!("{}/{}", held.ip, held.prefix_length))).collect()
    }

    /// Where Steading may hand out addresses in `subnet`, in order of preference.
    pub fn ranges(&self, subnet: &Subnet) -> Vec<IpAddrRange> {
        let given = self.segment.spec.ranges.iter().filter_map(|range| {
            match (range.first.parse().ok()?, range.last.parse().ok()?) {
                (first, _) if !subnet.net.contains(&first) => None,
                (IpAddr::V4(first), IpAddr::V4(last)) => Some(Ipv4AddrRange::new(first, last).into()),
                (IpAddr::V6(first), IpAddr::V6(last)) => Some(Ipv6AddrRange::new(first, last).into()),
                _ => None,
            }
        });
        match (self.segment.spec.mode(), self.spec.addressing(), given.collect::<Vec<_>>()) {
            (mode @ (Mode::Nat | Mode::Private), _, given) if given.is_empty() => {
                let all = if mode == Mode::Nat { subnet.net.hosts() } else { lower_half(subnet.net) };
                let mut upper = all;
                // Hexadecimal 10 in IPv6, to look the same. Only IPv6 counts the network's own address as a host.
                upper.nth(if subnet.net.addr().is_ipv4() { FIRST_OFFSET - 2 } else { 0x10 - 1 });
                vec![upper, all]
            }
            (Mode::Nat | Mode::Private, _, given) | (_, Addressing::Auto, given) => given,
            _ => Vec::new(),
        }
    }
}

pub(super) fn slots<'s>(draft: &Draft<'s>, hosts: &'s Hosts, segments: &'s Segments) -> Vec<Slot<'s>> {
    let mut slots = Vec::new();
    for machine in &draft.spec.machines {
        let Some(host) = hosts.get(&machine.name) else { continue };
        let prior = draft.forerunner("machine", &machine.name, host);
        let pinned = prior.is_some_and(|prior| draft.is_pinned(prior));
        let adopted = prior.is_some_and(Object::is_adopted);
        let priors = prior.and_then(Object::machine).map_or(&[][..], |prior| &prior.nics);
        // The guest numbers its NICs by slot, so their order is that of the first plan.
        let mut nics: Vec<_> = machine.nics.iter().collect();
        nics.sort_by_key(|nic| priors.iter().position(|prior| prior.name == nic.name).unwrap_or(usize::MAX));
        for spec in nics {
            let Some(segment) = segments.get(&(spec.network.clone(), host.clone())) else { continue };
            let prior = priors.iter().find(|prior| prior.name == spec.name);
            // A running machine changes its network with the same MAC.
            let prior = prior.filter(|prior| pinned || prior.device() == segment.device);
            let site = draft.world.site(host);
            slots.push(Slot {
                machine,
                spec,
                segment,
                host,
                site,
                prior,
                pinned,
                adopted,
                addresses: Vec::new(),
                mac: None,
            });
        }
    }
    slots
}

pub(super) fn nic(slot: &Slot<'_>, mac: String) -> Nic {
    let network = &slot.segment.spec;
    let addresses = slot.addresses.iter().map(|address| {
        let gateway = slot.subnet(address.addr()).and_then(|subnet| subnet.gateway).map(|gateway| gateway.to_string());
        let gateway = gateway.or_else(|| {
            let given = network
                .gateways
                .iter()
                .find(|text| text.parse().is_ok_and(|gateway: IpAddr| address.contains(&gateway)));
            given.cloned()
        });
        Address {
            ip: address.addr().to_string(),
            prefix_length: address.prefix_len().into(),
            gateway: gateway.unwrap_or_default(),
        }
    });
    let addresses: Vec<_> = addresses.collect();
    let gateway = addresses.iter().map(|address| address.gateway.clone()).find(|gateway| !gateway.is_empty());
    let dns = match network.mode() {
        Mode::Bridge | Mode::Existing if !network.dns.is_empty() => network.dns.clone(),
        _ => gateway.into_iter().collect(),
    };
    let dhcp = match (slot.spec.addressing(), network.mode()) {
        (Addressing::None, _) => false,
        (_, Mode::Nat) => network.dhcp,
        _ => slot.lacks(IpAddr::from([0; 4])),
    };
    let (name, attachment) = (slot.spec.name.clone(), Some(slot.segment.attachment.clone()));
    Nic {
        name,
        mac,
        attachment,
        addresses,
        dhcp,
        dns,
        domain: slot.segment.domain.clone(),
        vlan: network.vlan,
        mtu: slot.spec.mtu,
        portgroup: slot.spec.portgroup.clone().or(network.portgroup.clone()).unwrap_or_default(),
        ..Default::default()
    }
}
