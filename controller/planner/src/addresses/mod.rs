//! Every NIC's addresses and MAC.

mod holders;
mod ledger;
mod slot;
mod vips;

use crate::cloud;
use crate::draft::{Draft, hash};
use crate::machines::ignores;
use crate::networks::{Segments, parse};
use crate::placement::Hosts;
use ipnet::IpNet;
use ledger::Ledger;
use slot::{Slot, nic, slots};
use std::collections::BTreeMap;
use std::net::IpAddr;
use steading_model::spec::{self, Addressing, Mode, Problem};
use steading_model::target::{Nic, Object};

/// By machine name.
pub(crate) type Nics = BTreeMap<String, Vec<Nic>>;

pub(crate) fn assign(draft: &mut Draft<'_>, hosts: &Hosts, segments: &Segments) -> Nics {
    let mut allocator = Allocator { ledger: Ledger::new(draft, hosts, segments), cursors: BTreeMap::new() };
    vips::reserve(draft, &mut allocator.ledger, hosts, segments);
    for (host, wire, address) in cloud::vips::places(draft.spec, segments) {
        allocator.ledger.avoid(draft.world, host, &wire, address);
    }
    let mut slots = slots(draft, hosts, segments);
    // What exists has the first claim, then what the spec asks for, then what an earlier plan chose.
    for slot in slots.iter_mut().filter(|slot| slot.pinned) {
        allocator.claim_given(draft, slot);
        allocator.retain(draft, slot);
    }
    slots.iter_mut().filter(|slot| !slot.pinned).for_each(|slot| allocator.claim_given(draft, slot));
    slots.iter_mut().filter(|slot| !slot.pinned).for_each(|slot| allocator.retain(draft, slot));

    let mut nics = Nics::new();
    for mut slot in slots {
        if !slot.is_as_adopted() {
            allocator.allocate(draft, &mut slot);
        }
        slot.addresses.sort();
        let mac = slot.mac.take().unwrap_or_else(|| allocator.new_mac(draft, &slot));
        nics.entry(slot.machine.name.clone()).or_default().push(nic(&slot, mac));
    }
    cloud::networks::wire_up(draft, hosts, segments, &mut nics);
    for machine in draft.spec.machines.iter().filter(|machine| !machine.ignore.is_empty()) {
        let prior = draft.pinned("machine", &machine.name).filter(|prior| draft.is_whole(prior));
        let stays = |prior: &&Object| {
            hosts.get(&machine.name).is_some_and(|it| draft.seen.clusters.are_together(it, &prior.host))
        };
        if let Some((prior, nics)) = prior.filter(stays).and_then(Object::machine).zip(nics.get_mut(&machine.name)) {
            keep_ignored(machine, &prior.nics, nics);
        }
    }
    nics
}

/// A NIC that `ignore` covers stays in the record as it was made, since that is where the machine is to be found.
fn keep_ignored(machine: &spec::Machine, earlier: &[Nic], nics: &mut Vec<Nic>) {
    let is_ignored = |nic: &Nic| ignores(machine, &nic.key("network"));
    // Its addresses stay the spec's to say, since the hypervisor does not hold them.
    let device = |nic: &Nic| (nic.attachment.clone(), nic.vlan, nic.mac.clone(), nic.mtu);
    let is_rewired = |old: &Nic| nics.first().is_some_and(|new| device(new) != device(old));
    let kept: Vec<_> =
        earlier.iter().filter(|old| is_ignored(old) && (!old.name.is_empty() || is_rewired(old))).collect();
    nics.retain(|nic| if nic.name.is_empty() { kept.iter().all(|old| old.name != nic.name) } else { !is_ignored(nic) });
    nics.extend(kept.into_iter().cloned());
    nics.sort_by_key(|nic| earlier.iter().position(|old| old.name == nic.name).unwrap_or(usize::MAX));
}

struct Allocator<'s, 'a> {
    ledger: Ledger<'s, 'a>,
    /// What is left of each subnet's ranges, so that filling a subnet takes one pass over it.
    cursors: BTreeMap<(String, String, IpNet), Box<dyn Iterator<Item = IpAddr>>>,
}

impl<'a> Allocator<'_, 'a> {
    fn claim_given(&mut self, draft: &mut Draft<'a>, slot: &mut Slot<'_>) {
        for text in &slot.spec.addresses {
            let Ok(address) = text.split('/').next().unwrap_or(text).parse::<IpAddr>() else { continue };
            let held = slot.earlier_addresses().into_iter().find(|held| held.addr() == address);
            let in_subnet = slot.subnet(address).and_then(|subnet| IpNet::new(address, subnet.net.prefix_len()).ok());
            let family = slot.subnet_of_family(address);
            // Where first-boot data does not carry it, the address is only where the machine is to be found.
            let is_untold = slot.machine.cloud_init.is_none() || slot.machine.openstack.is_some();
            let alone = is_untold.then(|| IpNet::from(address));
            // An adopted NIC may be on a further subnet of its network.
            let in_subnet = in_subnet.or(held.filter(|_| slot.is_as_adopted()));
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
            if let Some(holder) = self.ledger.take(draft, slot, address, slot.keeps_wire() && held.is_some()) {
                draft.refuse(
                    slot.problem("ip", format!("{address} is taken by {holder}")).help("choose another address"),
                );
            }
            slot.addresses.push(known);
        }
        if let Some(mac) = &slot.spec.mac {
            let held = slot.pinned && slot.prior.is_some_and(|prior| prior.mac == *mac);
            if let Some(holder) = self.ledger.take_mac(draft, slot, mac, held) {
                draft.refuse(
                    slot.problem("mac", format!("{mac} is taken by {holder}")).help("choose another, or leave it out"),
                );
            }
            slot.mac = Some(mac.clone());
        }
    }

    /// Keeps what an earlier plan chose, wherever it is still a possible choice.
    fn retain(&mut self, draft: &Draft<'a>, slot: &mut Slot<'_>) {
        let Some(prior) = slot.prior else { return };
        let network = &slot.segment.spec;
        for address in slot.earlier_addresses() {
            let fits = match (slot.subnet(address.addr()), network.mode()) {
                _ if slot.is_as_adopted() && slot.spec.addressing() == Addressing::Auto => true,
                (Some(subnet), _) => !slot.ranges(subnet).is_empty(),
                (None, Mode::Existing) if prior.device() == slot.segment.device => {
                    slot.subnet_of_family(address.addr()).is_none() && !network.ranges.is_empty()
                }
                (None, _) => false,
            };
            if fits
                && slot.lacks(address.addr())
                && self.ledger.take(draft, slot, address.addr(), slot.keeps_wire()).is_none()
            {
                let length = slot.subnet(address.addr()).map_or(address.prefix_len(), |subnet| subnet.net.prefix_len());
                slot.addresses.extend(IpNet::new(address.addr(), length));
            }
        }
        if slot.mac.is_none()
            && !prior.mac.is_empty()
            && self.ledger.take_mac(draft, slot, &prior.mac, slot.pinned).is_none()
        {
            slot.mac = Some(prior.mac.clone());
        }
    }

    fn allocate(&mut self, draft: &mut Draft<'a>, slot: &mut Slot<'_>) {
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
                usable(address)
                    && !self.ledger.is_in_use(slot, *address)
                    && self.ledger.take(draft, slot, *address, false).is_none()
            }) {
                Some(address) => slot.addresses.extend(IpNet::new(address, subnet.net.prefix_len())),
                None => {
                    let family = if subnet.net.addr().is_ipv4() { "ipv4" } else { "ipv6" };
                    let key = if segment.spec.ranges.is_empty() { family } else { "range" };
                    let message = format!("no address is left in {} for {}", subnet.net, slot.machine.name);
                    draft.refuse(
                        Problem::new("networks", &slot.spec.network, key, message).help(format!(
                            "give the network `{}` a wider `{key}`, under `networks`",
                            slot.spec.network
                        )),
                    );
                }
            }
            self.cursors.insert(key, cursor);
        }
    }

    /// An address always gets the same MAC: a DHCP server would not give it to another while the old lease lasts.
    fn new_mac(&mut self, draft: &Draft<'a>, slot: &Slot<'_>) -> String {
        let subject = slot
            .addresses
            .first()
            .map_or_else(|| format!("{}/{}", slot.machine.name, slot.spec.name), ToString::to_string);
        let mut attempt = 0u32;
        loop {
            let [a, b, c, ..] = hash(&attempt.to_be_bytes(), &[&draft.stack_id, &slot.segment.wire(), &subject]);
            let mac = format!("52:54:00:{a:02x}:{b:02x}:{c:02x}");
            if self.ledger.take_mac(draft, slot, &mac, false).is_none() {
                return mac;
            }
            attempt += 1;
        }
    }
}
