//! The addresses and MACs that a plan gives out, and whether it may.

use super::holders::{Holder, Holders, Holding, Place};
use super::slot::Slot;
use crate::draft::Draft;
use crate::networks::{Segments, wire};
use crate::placement::Hosts;
use crate::world::World;
use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use steading_model::target::Object;

pub(super) struct Ledger<'s, 'a> {
    segments: &'s Segments,
    given: Holders<'a>,
    /// This is as large as the fleet, and is gathered only once something needs to know what is free.
    others: OnceCell<Holders<'a>>,
    /// The host and name of each machine that is to be deleted, by the addresses that it may still be using.
    leaving: BTreeMap<Place, (String, String)>,
    /// What any of the stack's machines may be using, even if it is about to be given another.
    in_use: BTreeSet<Place>,
}

impl<'s, 'a> Ledger<'s, 'a> {
    pub fn new(draft: &Draft<'_>, hosts: &Hosts, segments: &'s Segments) -> Self {
        let (given, others) = (Holders::default(), OnceCell::new());
        let mut ledger = Self { segments, given, others, leaving: BTreeMap::new(), in_use: BTreeSet::new() };
        for object in draft.stored_objects().filter(|object| object.remnant_of.is_empty()) {
            ledger.note_own(draft, object, hosts.contains_key(draft.name_of(object)));
        }
        ledger
    }

    fn note_own(&mut self, draft: &Draft<'_>, object: &Object, stays: bool) {
        let Some(machine) = object.machine().filter(|_| draft.is_pinned(object)) else { return };
        for nic in &machine.nics {
            for address in nic.addresses.iter().filter_map(|held| held.ip.parse().ok()) {
                let place = (address, draft.world.site(&object.host).into(), wire(nic.device(), nic.vlan).into());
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

    fn others(&self, draft: &Draft<'a>) -> &Holders<'a> {
        self.others.get_or_init(|| Holders::of_others(draft, self.segments))
    }

    fn holder(&self, draft: &Draft<'a>, place: &Place) -> Option<&Holder<'a>> {
        self.given.of_address(draft.world, place).or_else(|| self.others(draft).of_address(draft.world, place))
    }

    /// Sets an address aside for something that is no NIC.
    pub fn set_aside(&mut self, host: &str, wire: &str, address: IpAddr, holder: String) {
        self.given.add(Holding::new(holder, host, wire), [address], "");
    }

    /// As [`Self::set_aside`], and returns who had it already.
    pub fn reserve(
        &mut self,
        draft: &Draft<'a>,
        host: &str,
        wire: &str,
        address: IpAddr,
        holder: String,
    ) -> Option<String> {
        let rival = self.holder(draft, &(address, draft.world.site(host).into(), wire.into())).map(Holder::to_string);
        self.set_aside(host, wire, address, holder);
        rival
    }

    pub fn avoid(&mut self, world: World<'_>, host: &str, wire: &str, address: IpAddr) {
        self.in_use.insert((address, world.site(host).into(), wire.into()));
    }

    /// Such an address may be asked for by name, but is not handed out.
    pub fn is_in_use(&self, slot: &Slot<'_>, address: IpAddr) -> bool {
        self.in_use.contains(&place(slot, address))
    }

    /// Gives the address to the NIC, or returns who has it. One that `has_it` keeps it, whatever has turned up since.
    pub fn take(&mut self, draft: &Draft<'a>, slot: &Slot<'_>, address: IpAddr, has_it: bool) -> Option<String> {
        let place = place(slot, address);
        let rival = if has_it { None } else { self.rival(draft, slot, &place) };
        if rival.is_none() {
            self.given.add(holding(slot), [address], "");
        }
        rival
    }

    fn rival(&self, draft: &Draft<'a>, slot: &Slot<'_>, place: &Place) -> Option<String> {
        // A host deletes before it creates, but nothing orders the work of two hosts.
        if let Some((host, name)) = self.leaving.get(place).filter(|(host, _)| host != slot.host && !slot.is_nat()) {
            return Some(format!("{name}, until host {host} has deleted it"));
        }
        // A reservation that the network's owner made for this very NIC is no rival, unless ours must go beside it.
        let mac = slot.spec.mac.as_deref().or(slot.prior.map(|prior| prior.mac.as_str()));
        let is_its_own = |holder: &Holder<'_>| matches!(holder, Holder::Reservation(its) if Some(*its) == mac);
        self.holder(draft, place).filter(|holder| slot.is_nat() || !is_its_own(holder)).map(Holder::to_string)
    }

    /// As [`Self::take`], for a MAC.
    pub fn take_mac(&mut self, draft: &Draft<'a>, slot: &Slot<'_>, mac: &str, has_it: bool) -> Option<String> {
        if !has_it {
            let others = self.others(draft);
            if slot.is_nat() && others.reserved_macs.contains(&[slot.site, &slot.segment.device, mac]) {
                return Some("a reservation that was added to the network by hand".into());
            }
            if let Some(holder) = [others, &self.given].iter().find_map(|it| it.of_mac(draft.world, mac, slot.site)) {
                return Some(holder.to_string());
            }
        }
        self.given.add(holding(slot), [], mac);
        None
    }
}

fn holding(slot: &Slot<'_>) -> Holding<'static> {
    Holding::new(slot.machine.name.clone(), slot.host, &slot.segment.wire())
}

fn place(slot: &Slot<'_>, address: IpAddr) -> Place {
    (address, slot.site.into(), slot.segment.wire())
}
