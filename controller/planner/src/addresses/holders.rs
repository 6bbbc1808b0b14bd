//! Who holds which address and MAC. An address is unique on its network in its site, and a MAC in its site.

use crate::draft::Draft;
use crate::networks::{Segments, wire};
use crate::world::World;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use steading_model::spec::Mode;
use steading_model::target::Object;

/// Address, site, and network or bridge with its VLAN.
pub(super) type Place = (IpAddr, String, String);

#[derive(Default)]
pub(super) struct Holders {
    pub addresses: BTreeMap<Place, String>,
    /// By MAC and site.
    pub macs: BTreeMap<(String, String), String>,
    /// Site, network and MAC of the reservations that others made.
    pub reserved_macs: BTreeSet<[String; 3]>,
}

impl Holders {
    /// Everything that is held by something other than this spec's machines.
    pub fn of_others(draft: &Draft<'_>, segments: &Segments) -> Self {
        let (mut holders, world) = (Self::default(), draft.world);
        let others = world.state.stacks.iter().filter(|(name, _)| **name != draft.spec.name);
        for object in others.flat_map(|(_, stack)| stack.target().objects.values()) {
            for nic in object.machine().iter().flat_map(|machine| &machine.nics) {
                let (addresses, holder) =
                    (nic.addresses.iter().map(|held| &held.ip), format!("{}/{}", object.stack, object.name));
                holders.note(world, &object.host, &wire(nic.device(), nic.vlan), &nic.mac, addresses, holder);
            }
        }
        holders.note_hosts(draft, &Vec::from_iter(draft.stored_objects()), segments);
        for ((_, host), segment) in segments {
            let gateways: Vec<_> =
                segment.subnets.iter().filter_map(|subnet| Some(subnet.gateway?.to_string())).collect();
            holders.note(world, host, &segment.wire(), "", &gateways, "the network's gateway".into());
        }
        holders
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

    pub fn note<'t>(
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
                self.addresses.entry((address, site.into(), name.into())).or_insert_with(|| holder.clone());
            }
        }
        if !mac.is_empty() {
            self.macs.entry((mac.into(), site.into())).or_insert(holder);
        }
    }
}

pub(super) fn reserved_for(mac: &str) -> String {
    format!("the network's reservation for {mac}")
}
