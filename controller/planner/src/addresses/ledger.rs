//! Who holds which address and MAC. An address is unique on its network in its site, and a MAC in its site.

use super::slot::Slot;
use crate::draft::Draft;
use crate::networks::{Segments, wire};
use crate::placement::Hosts;
use crate::world::World;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use steading_model::spec::Mode;
use steading_model::target::Object;

/// Site, network or bridge with its VLAN, and address.
type Place = (String, String, IpAddr);

#[derive(Default)]
pub(super) struct Ledger {
    addresses: BTreeMap<Place, String>,
    /// By site and MAC.
    macs: BTreeMap<(String, String), String>,
    /// Site, network and MAC of the reservations that others made.
    reserved_macs: BTreeSet<[String; 3]>,
    /// The host and name of each machine that is to be deleted, by the addresses that it may still be using.
    leaving: BTreeMap<Place, (String, String)>,
    /// What any of the stack's machines may be using, even if it is about to be given another.
    in_use: BTreeSet<Place>,
}

impl Ledger {
    /// Everything that is held by something other than this spec's machines.
    pub fn of_others(draft: &Draft<'_>, hosts: &Hosts, segments: &Segments) -> Self {
        let (mut ledger, world) = (Self::default(), draft.world);
        let others = world.state.stacks.iter().filter(|(name, _)| **name != draft.spec.name);
        for object in others.flat_map(|(_, stack)| stack.target().objects.values()) {
            for nic in object.machine().iter().flat_map(|machine| &machine.nics) {
                let (addresses, holder) =
                    (nic.addresses.iter().map(|held| &held.ip), format!("{}/{}", object.stack, object.name));
                ledger.note(world, &object.host, &wire(nic.device(), nic.vlan), &nic.mac, addresses, holder);
            }
        }
        let ours: Vec<_> = draft.stored_objects().collect();
        for object in ours.iter().filter(|object| object.remnant_of.is_empty()) {
            ledger.note_own(draft, object, hosts.contains_key(draft.name_of(object)));
        }
        ledger.note_hosts(draft, &ours, segments);
        for ((_, host), segment) in segments {
            let gateways: Vec<_> =
                segment.subnets.iter().filter_map(|subnet| Some(subnet.gateway?.to_string())).collect();
            ledger.note(world, host, &segment.wire(), "", &gateways, "the network's gateway".into());
        }
        ledger
    }

    fn note_own(&mut self, draft: &Draft<'_>, object: &Object, stays: bool) {
        let Some(machine) = object.machine().filter(|_| draft.is_pinned(object)) else { return };
        for nic in &machine.nics {
            for address in nic.addresses.iter().filter_map(|held| held.ip.parse().ok()) {
                let place = (draft.world.site(&object.host).into(), wire(nic.device(), nic.vlan), address);
                if !stays {
                    self.leaving.insert(Place::clone(&place), (object.host.clone(), object.name.clone()));
                }
                self.in_use.insert(place);
            }
        }
        // An adopted machine may have a lease that Steading did not give it.
        for nic in draft.seen.machine(object).filter(|_| object.is_adopted()).into_iter().flat_map(|found| &found.nics)
        {
            for address in nic.addresses.iter().filter_map(|text| text.split('/').next()?.parse().ok()) {
                self.avoid(draft.world, &object.host, &wire(&nic.device, nic.vlan), address);
            }
        }
    }

    fn note_hosts(&mut self, draft: &Draft<'_>, ours: &[&Object], segments: &Segments) {
        let world = draft.world;
        let our_machines: BTreeSet<_> = ours.iter().map(|object| object.identity()).collect();
        let mut our_reservations = BTreeSet::new();
        for (id, network) in ours.iter().filter_map(|object| Some((&object.id, object.network()?))) {
            let held = network.reservations.iter().chain(&network.released);
            our_reservations.extend(held.map(|held| (id, &held.address, &held.mac)));
        }
        for (host, seen) in world.answers() {
            // A cloud lets another network have the name of ours, whose own record tells all that is on it.
            let private =
                segments.iter().filter(|((_, at), segment)| at == host && segment.spec.mode() == Mode::Private);
            let private: BTreeSet<_> = private.map(|(_, segment)| &segment.device).collect();
            let is_ours = |id: &String| our_machines.contains(id.as_str());
            for machine in seen.machines.iter().filter(|found| !draft.seen.id_of(host, found).is_some_and(is_ours)) {
                let place = if machine.node.is_empty() { host } else { &machine.node };
                for nic in machine.nics.iter().filter(|nic| !private.contains(&nic.device)) {
                    let holder = format!("the VM {} on {place}", machine.platform_name);
                    self.note(world, host, &wire(&nic.device, nic.vlan), &nic.mac, &nic.addresses, holder);
                }
            }
            for network in seen.networks.iter().filter(|it| is_ours(&it.id) || !private.contains(&it.platform_name)) {
                for held in &network.reservations {
                    if !our_reservations.contains(&(&network.id, &held.address, &held.mac)) {
                        self.note(world, host, &network.platform_name, "", [&held.address], reserved_for(&held.mac));
                        self.reserved_macs
                            .insert([world.site(host), &network.platform_name, &held.mac].map(Into::into));
                    }
                }
            }
            for interface in &seen.interfaces {
                self.note(world, host, &interface.name, "", &interface.addresses, format!("host {host}"));
            }
        }
    }

    fn note<'t>(
        &mut self,
        world: World<'_>,
        host: &str,
        device: &str,
        mac: &str,
        addresses: impl IntoIterator<Item = &'t String>,
        holder: String,
    ) {
        let site = world.site(host);
        // A hypervisor's network and its bridge are two names for one wire.
        let networks = world.inventory(host).into_iter().flat_map(|seen| &seen.networks);
        let pairs = networks.map(|found| [found.platform_name.as_str(), &found.bridge]);
        let names: BTreeSet<_> = pairs.filter(|pair| pair.contains(&device)).flatten().chain([device]).collect();
        for address in addresses.into_iter().filter_map(|text| text.split('/').next()?.parse().ok()) {
            for name in names.iter().copied().filter(|name| !name.is_empty()) {
                self.addresses.entry((site.into(), name.into(), address)).or_insert_with(|| holder.clone());
            }
        }
        if !mac.is_empty() {
            self.macs.entry((site.into(), mac.into())).or_insert(holder);
        }
    }

    /// Sets an address aside for something that is no NIC, and returns who had it already.
    pub fn reserve(
        &mut self,
        world: World<'_>,
        host: &str,
        wire: &str,
        address: IpAddr,
        holder: String,
    ) -> Option<String> {
        let rival = self.addresses.get(&(world.site(host).into(), wire.into(), address)).cloned();
        self.note(world, host, wire, "", [&address.to_string()], holder);
        rival
    }

    pub fn avoid(&mut self, world: World<'_>, host: &str, wire: &str, address: IpAddr) {
        self.in_use.insert((world.site(host).into(), wire.into(), address));
    }

    /// Such an address may be asked for by name, but is not handed out.
    pub fn is_in_use(&self, slot: &Slot<'_>, address: IpAddr) -> bool {
        self.in_use.contains(&place(slot, address))
    }

    /// Gives the address to the NIC, or returns who has it.
    pub fn take(&mut self, slot: &Slot<'_>, address: IpAddr) -> Option<String> {
        let place = place(slot, address);
        // A host deletes before it creates, but nothing orders the work of two hosts.
        if let Some((host, name)) = self.leaving.get(&place).filter(|(host, _)| host != slot.host && !slot.is_nat()) {
            return Some(format!("{name}, until host {host} has deleted it"));
        }
        // A reservation that the network's owner made for this very NIC is no rival, unless ours must go beside it.
        let mac = slot.spec.mac.as_deref().or(slot.prior.map(|prior| prior.mac.as_str()));
        let own_reservation = mac.filter(|_| !slot.is_nat()).map(reserved_for);
        let rival = self.addresses.get(&place).filter(|holder| Some(*holder) != own_reservation.as_ref()).cloned();
        if rival.is_none() {
            self.addresses.insert(place, slot.machine.name.clone());
        }
        rival
    }

    /// Gives the MAC to the NIC, or returns who has it.
    pub fn take_mac(&mut self, slot: &Slot<'_>, mac: &str) -> Option<String> {
        if slot.is_nat() && self.reserved_macs.contains(&[slot.site, &slot.segment.device, mac].map(Into::into)) {
            return Some("a reservation that was added to the network by hand".into());
        }
        let key = (slot.site.to_owned(), mac.to_owned());
        let holder = self.macs.get(&key).cloned();
        self.macs.entry(key).or_insert_with(|| slot.machine.name.clone());
        holder
    }
}

fn place(slot: &Slot<'_>, address: IpAddr) -> Place {
    (slot.site.into(), slot.segment.wire(), address)
}

fn reserved_for(mac: &str) -> String {
    format!("the network's reservation for {mac}")
}
