//! Every NIC's addresses and MAC.

use crate::draft::{Draft, hash, nic_key};
use crate::networks::{Segment, Segments, Subnet, parse};
use crate::placement::Hosts;
use crate::world::find_machine;
use ipnet::{IpAddrRange, IpNet, Ipv4AddrRange, Ipv6AddrRange};
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use steading_model::spec::{self, Addressing, Mode, Problem};
use steading_model::target::{Address, Nic, Object};

/// By machine name.
pub(crate) type Nics = BTreeMap<String, Vec<Nic>>;

/// Allocation starts here, which leaves the lowest addresses for the user to assign.
const FIRST_OFFSET: usize = 10;

/// One NIC while its addresses are being settled.
struct Slot<'s> {
    machine: &'s spec::Machine,
    spec: &'s spec::Nic,
    segment: &'s Segment<'s>,
    host: &'s str,
    site: &'s str,
    prior: Option<&'s Nic>,
    pinned: bool,
    addresses: Vec<IpNet>,
    mac: Option<String>,
}

impl Slot<'_> {
    fn problem(&self, key: &str, message: String) -> Problem {
        Problem::new("machines", &self.machine.name, &nic_key(&self.spec.name, key), message)
    }

    fn lacks(&self, family_of: IpAddr) -> bool {
        self.spec.addressing() != Addressing::None
            && !self.addresses.iter().any(|own| own.addr().is_ipv4() == family_of.is_ipv4())
    }

    fn subnet(&self, address: IpAddr) -> Option<&Subnet> {
        self.segment.subnets.iter().find(|subnet| subnet.net.contains(&address))
    }

    /// Where Steading may hand out addresses in `subnet`, in order of preference.
    fn ranges(&self, subnet: &Subnet) -> Vec<IpAddrRange> {
        let given = self.segment.spec.ranges.iter().filter_map(|range| {
            match (range.first.parse().ok()?, range.last.parse().ok()?) {
                (first, _) if !subnet.net.contains(&first) => None,
                (IpAddr::V4(first), IpAddr::V4(last)) => Some(Ipv4AddrRange::new(first, last).into()),
                (IpAddr::V6(first), IpAddr::V6(last)) => Some(Ipv6AddrRange::new(first, last).into()),
                _ => None,
            }
        });
        match (self.segment.spec.mode(), self.spec.addressing(), given.collect::<Vec<_>>()) {
            (Mode::Nat, _, given) if given.is_empty() => {
                let mut upper = subnet.net.hosts();
                // Hexadecimal 10 in IPv6, to look the same. Only IPv6 counts the network's own address as a host.
                upper.nth(if subnet.net.addr().is_ipv4() { FIRST_OFFSET - 2 } else { 0x10 - 1 });
                vec![upper, subnet.net.hosts()]
            }
            (Mode::Nat, _, given) | (_, Addressing::Auto, given) => given,
            _ => Vec::new(),
        }
    }
}

/// Who holds what. An address is unique on its network in its site, and a MAC in its site.
#[derive(Default)]
struct Ledger {
    addresses: BTreeMap<(String, String, IpAddr), String>,
    macs: BTreeMap<(String, String), String>,
    /// Held by machines that this plan deletes. They may be asked for by name, but are not handed out.
    leaving: BTreeSet<IpAddr>,
    /// What is left of each subnet's ranges, so that filling a subnet takes one pass over it.
    cursors: BTreeMap<(String, String, IpNet), Box<dyn Iterator<Item = IpAddr>>>,
}

pub(crate) fn assign<'a>(draft: &mut Draft<'a>, hosts: &Hosts, segments: &Segments<'a>) -> Nics {
    let mut ledger = Ledger::of_others(draft, hosts, segments);
    let mut slots = slots(draft, hosts, segments);
    // What exists has the first claim, then what the spec asks for, then what an earlier plan chose.
    for slot in slots.iter_mut().filter(|slot| slot.pinned) {
        ledger.claim_given(draft, slot);
        ledger.retain(slot);
    }
    slots.iter_mut().filter(|slot| !slot.pinned).for_each(|slot| ledger.claim_given(draft, slot));
    slots.iter_mut().filter(|slot| !slot.pinned).for_each(|slot| ledger.retain(slot));

    let mut nics = Nics::new();
    for mut slot in slots {
        ledger.allocate(draft, &mut slot);
        slot.addresses.sort();
        let mac = slot.mac.take().unwrap_or_else(|| ledger.new_mac(&draft.stack_id, &slot));
        nics.entry(slot.machine.name.clone()).or_default().push(nic(&slot, mac));
    }
    nics
}

fn slots<'s>(draft: &Draft<'s>, hosts: &'s Hosts, segments: &'s Segments<'s>) -> Vec<Slot<'s>> {
    let mut slots = Vec::new();
    for machine in &draft.spec.machines {
        let Some(host) = hosts.get(&machine.name) else { continue };
        let prior = draft.prior("machine", &machine.name, host);
        let pinned = prior.is_some_and(|prior| draft.is_pinned(prior));
        let priors = prior.and_then(Object::machine).map_or(&[][..], |prior| &prior.nics);
        // The guest numbers its NICs by slot, so their order is that of the first plan.
        let mut nics: Vec<_> = machine.nics.iter().collect();
        nics.sort_by_key(|nic| priors.iter().position(|prior| prior.name == nic.name).unwrap_or(usize::MAX));
        for spec in nics {
            let Some(segment) = segments.get(&(spec.network.clone(), host.clone())) else { continue };
            let prior = priors.iter().find(|prior| prior.name == spec.name && prior.device() == segment.device);
            let site = draft.world.site(host);
            slots.push(Slot { machine, spec, segment, host, site, prior, pinned, addresses: Vec::new(), mac: None });
        }
    }
    slots
}

fn nic(slot: &Slot<'_>, mac: String) -> Nic {
    let network = slot.segment.spec;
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
    let mut addresses: Vec<_> = addresses.collect();
    let gateway = addresses.iter().map(|address| address.gateway.clone()).find(|gateway| !gateway.is_empty());
    let mut dns = match network.mode() {
        Mode::Bridge | Mode::Existing if !network.dns.is_empty() => network.dns.clone(),
        _ => gateway.into_iter().collect(),
    };
    // What an existing network told us about itself still holds while its host is silent.
    if let Some(prior) = slot.prior.filter(|prior| {
        network.mode() == Mode::Existing && slot.segment.subnets.is_empty() && same_ips(prior, &addresses)
    }) {
        (addresses, dns) = (prior.addresses.clone(), prior.dns.clone());
    }
    let dhcp = match (slot.spec.addressing(), network.mode()) {
        (Addressing::None, _) => false,
        (_, Mode::Nat) => network.dhcp,
        _ => slot.lacks(IpAddr::from([0; 4])),
    };
    let (name, attachment) = (slot.spec.name.clone(), Some(slot.segment.attachment.clone()));
    Nic { name, mac, attachment, addresses, dhcp, dns, domain: slot.segment.domain.clone() }
}

fn same_ips(prior: &Nic, addresses: &[Address]) -> bool {
    prior.addresses.iter().map(|address| &address.ip).eq(addresses.iter().map(|address| &address.ip))
}

fn stored(address: &Address) -> Option<IpNet> {
    parse(&format!("{}/{}", address.ip, address.prefix_length))
}

impl Ledger {
    /// Everything that is held by something other than this spec's machines.
    fn of_others(draft: &Draft<'_>, hosts: &Hosts, segments: &Segments<'_>) -> Self {
        let mut ledger = Self::default();
        let world = draft.world;
        let (mut ours, mut our_reservations) = (BTreeSet::new(), BTreeSet::new());
        for (name, stack) in &world.state.stacks {
            for object in stack.target().objects.values() {
                let Some(machine) = object.machine() else {
                    let network = object.network().filter(|_| *name == draft.spec.name);
                    let held =
                        network.into_iter().flat_map(|network| network.reservations.iter().chain(&network.released));
                    our_reservations.extend(held.map(|held| (&object.id, &held.address)));
                    continue;
                };
                if *name != draft.spec.name {
                    for nic in &machine.nics {
                        let addresses = nic.addresses.iter().map(|address| &address.ip);
                        ledger.note(
                            world.site(&object.host),
                            nic.device(),
                            &nic.mac,
                            addresses,
                            format!("{name}/{}", object.name),
                        );
                    }
                    continue;
                }
                ours.extend(
                    world.inventory(&object.host).and_then(|seen| find_machine(seen, object)).map(|found| &found.id),
                );
                if hosts.get(&object.name) != Some(&object.host) {
                    ledger.leaving.extend(machine.addresses().filter_map(|text| text.parse::<IpAddr>().ok()));
                }
            }
        }
        for (host, seen) in world.inventories.iter().filter_map(|(host, seen)| Some((host, seen.as_ref().ok()?))) {
            let site = world.site(host);
            for machine in seen.machines.iter().filter(|machine| !ours.contains(&machine.id)) {
                for nic in &machine.nics {
                    ledger.note(
                        site,
                        &nic.device,
                        &nic.mac,
                        &nic.addresses,
                        format!("the VM {} on {host}", machine.platform_name),
                    );
                }
            }
            for network in &seen.networks {
                for held in
                    network.reservations.iter().filter(|held| !our_reservations.contains(&(&network.id, &held.address)))
                {
                    ledger.note(site, &network.platform_name, "", [&held.address], reserved_for(&held.mac));
                }
            }
            for interface in &seen.interfaces {
                ledger.note(site, &interface.name, "", &interface.addresses, format!("host {host}"));
            }
        }
        for ((_, host), segment) in segments {
            let gateways: Vec<_> =
                segment.subnets.iter().filter_map(|subnet| Some(subnet.gateway?.to_string())).collect();
            ledger.note(world.site(host), &segment.device, "", &gateways, "the network's gateway".into());
        }
        ledger
    }

    fn note<'t>(
        &mut self,
        site: &str,
        device: &str,
        mac: &str,
        addresses: impl IntoIterator<Item = &'t String>,
        holder: String,
    ) {
        for address in addresses.into_iter().filter_map(|text| text.split('/').next()?.parse().ok()) {
            self.addresses.entry((site.into(), device.into(), address)).or_insert_with(|| holder.clone());
        }
        if !mac.is_empty() {
            self.macs.entry((site.into(), mac.into())).or_insert(holder);
        }
    }

    /// The holder, if it is somebody else.
    fn take(&mut self, slot: &Slot<'_>, address: IpAddr) -> Option<String> {
        let key = (slot.site.into(), slot.segment.device.clone(), address);
        let holder = self.addresses.insert(key.clone(), slot.machine.name.clone())?;
        // A reservation that the network's owner made for this very NIC is no rival.
        if slot.spec.mac.as_deref().or(slot.prior.map(|prior| prior.mac.as_str())).map(reserved_for).as_ref()
            == Some(&holder)
        {
            return None;
        }
        self.addresses.insert(key, holder.clone());
        Some(holder)
    }

    fn take_mac(&mut self, slot: &Slot<'_>, mac: &str) -> Option<String> {
        let key = (slot.site.to_owned(), mac.to_owned());
        let holder = self.macs.get(&key).cloned();
        self.macs.entry(key).or_insert_with(|| slot.machine.name.clone());
        holder
    }

    fn claim_given(&mut self, draft: &mut Draft<'_>, slot: &mut Slot<'_>) {
        for text in &slot.spec.addresses {
            let Ok(address) = text.split('/').next().unwrap_or(text).parse::<IpAddr>() else { continue };
            let held = slot
                .prior
                .iter()
                .flat_map(|prior| &prior.addresses)
                .filter_map(stored)
                .find(|held| held.addr() == address);
            let in_subnet = slot.subnet(address).and_then(|subnet| IpNet::new(address, subnet.net.prefix_len()).ok());
            let family = slot.segment.subnets.iter().find(|subnet| subnet.net.addr().is_ipv4() == address.is_ipv4());
            // With no first-boot data the address is only where the machine is to be found.
            let alone = slot.machine.cloud_init.is_none().then(|| IpNet::from(address));
            let known = if family.is_some() { in_subnet } else { parse(text).or(held).or(alone) };
            let Some(known) = known else {
                draft.refuse(match family {
                    Some(subnet) => {
                        slot.problem("ip", format!("{address} is outside the network's subnet, {}", subnet.net))
                    }
                    None => slot
                        .problem("ip", format!("the subnet of {address} is not known"))
                        .help("give the network its subnet, or add a prefix length"),
                });
                continue;
            };
            // A machine that has its address keeps it, whatever has turned up beside it since.
            if let Some(holder) = self.take(slot, address).filter(|_| !(slot.pinned && held.is_some())) {
                draft.refuse(
                    slot.problem("ip", format!("{address} is taken by {holder}")).help("choose another address"),
                );
            }
            slot.addresses.push(known);
        }
        if let Some(mac) = &slot.spec.mac {
            let held = slot.pinned && slot.prior.is_some_and(|prior| prior.mac == *mac);
            if let Some(holder) = self.take_mac(slot, mac).filter(|_| !held) {
                draft.refuse(
                    slot.problem("mac", format!("{mac} is taken by {holder}")).help("choose another, or leave it out"),
                );
            }
            slot.mac = Some(mac.clone());
        }
    }

    /// Keeps what an earlier plan chose, wherever it is still a possible choice.
    fn retain(&mut self, slot: &mut Slot<'_>) {
        let Some(prior) = slot.prior else { return };
        let network = slot.segment.spec;
        for address in prior.addresses.iter().filter_map(stored) {
            let fits = match (slot.subnet(address.addr()), network.mode()) {
                (Some(subnet), _) => !slot.ranges(subnet).is_empty(),
                (None, Mode::Existing) => slot.segment.subnets.is_empty() && !network.ranges.is_empty(),
                (None, _) => false,
            };
            if fits && slot.lacks(address.addr()) && (self.take(slot, address.addr()).is_none() || slot.pinned) {
                let length = slot.subnet(address.addr()).map_or(address.prefix_len(), |subnet| subnet.net.prefix_len());
                slot.addresses.extend(IpNet::new(address.addr(), length));
            }
        }
        if slot.mac.is_none() && (self.take_mac(slot, &prior.mac).is_none() || slot.pinned) {
            slot.mac = Some(prior.mac.clone());
        }
    }

    fn allocate(&mut self, draft: &mut Draft<'_>, slot: &mut Slot<'_>) {
        let segment = slot.segment;
        if segment.subnets.is_empty()
            && !segment.spec.ranges.is_empty()
            && slot.spec.addressing() == Addressing::Auto
            && slot.addresses.is_empty()
        {
            let message = format!("the subnet of this range is not known on host {}", slot.host);
            draft.refuse(
                Problem::new("networks", &slot.spec.network, "range", message).help("give the network an `ipv4`"),
            );
        }
        for subnet in &segment.subnets {
            let ranges = slot.ranges(subnet);
            if ranges.is_empty() || !slot.lacks(subnet.net.addr()) {
                continue;
            }
            let key = (slot.site.to_owned(), slot.spec.network.clone(), subnet.net);
            let mut cursor = self.cursors.remove(&key).unwrap_or_else(|| Box::new(ranges.into_iter().flatten()));
            let usable = |address: &IpAddr| ![subnet.net.network(), subnet.net.broadcast()].contains(address);
            match cursor.find(|address| {
                usable(address) && !self.leaving.contains(address) && self.take(slot, *address).is_none()
            }) {
                Some(address) => slot.addresses.extend(IpNet::new(address, subnet.net.prefix_len())),
                None => {
                    let key = if segment.spec.ranges.is_empty() { "ipv4" } else { "range" };
                    let message = format!("no address is left in {} for {}", subnet.net, slot.machine.name);
                    draft.refuse(
                        Problem::new("networks", &slot.spec.network, key, message).help(format!("widen `{key}`")),
                    );
                }
            }
            self.cursors.insert(key, cursor);
        }
    }

    /// An address always gets the same MAC: a DHCP server would not give it to another while the old lease lasts.
    fn new_mac(&mut self, stack_id: &str, slot: &Slot<'_>) -> String {
        let subject = slot
            .addresses
            .first()
            .map_or_else(|| format!("{}/{}", slot.machine.name, slot.spec.name), ToString::to_string);
        let mut attempt = 0u32;
        loop {
            let [a, b, c, ..] = hash(&attempt.to_be_bytes(), &[stack_id, &slot.segment.device, &subject]);
            let mac = format!("52:54:00:{a:02x}:{b:02x}:{c:02x}");
            if self.take_mac(slot, &mac).is_none() {
                return mac;
            }
            attempt += 1;
        }
    }
}

fn reserved_for(mac: &str) -> String {
    format!("the network's reservation for {mac}")
}
