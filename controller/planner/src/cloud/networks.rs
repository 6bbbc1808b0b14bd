//! Private networks, and what a cloud makes of a server's NICs.

use super::{in_words, neighbours, vips};
use crate::addresses::Nics;
use crate::draft::{Draft, listed};
use crate::networks::{Segments, Subnet};
use crate::placement::Hosts;
use ipnet::{IpAddrRange, IpNet};
use std::collections::BTreeSet;
use steading_model::is_cloud;
use steading_model::spec::{self, Mode, Problem};
use steading_model::target::{Network, Nic, Object, PrivateNetwork, object::Body};

/// What a network means in a cloud. A spec with none gets what Nova would choose: the project's only one.
pub(crate) fn meaning(draft: &mut Draft<'_>, name: &str, network: &spec::Network, host: &str) -> spec::Network {
    if !network.implicit {
        return network.clone();
    }
    let nics = neighbours(draft, host).into_iter().filter_map(|machine| machine.nics.first());
    let is_ours = |device: &str| draft.stored_objects().any(|it| it.network().is_some() && it.platform_name == device);
    let pinned = nics.map(Nic::device).find(|device| !is_ours(device));
    let device = pinned.or_else(|| only_network(draft, host)).unwrap_or(name);
    spec::Network { mode: Mode::Existing.into(), device: device.into(), ..Default::default() }
}

fn only_network<'a>(draft: &mut Draft<'a>, host: &str) -> Option<&'a str> {
    let all = &draft.world.inventory(host)?.networks;
    // What a stack has made goes with that stack.
    let is_free = |id: &String| draft.world.state.all_stacks().all(|it| !it.target().objects.contains_key(id));
    let (external, internal): (Vec<_>, Vec<_>) = all.iter().filter(|it| is_free(&it.id)).partition(|it| it.external);
    if let ([only], _) | ([], [only]) = (&internal[..], &external[..]) {
        return Some(&only.platform_name);
    }
    let known = listed("project's networks", all.iter().map(|found| &found.platform_name));
    let message = format!("the spec has no networks, and {} has no single one to take; {known}", in_words(host));
    let help = "write `networks: {net: {mode: existing, name: NAME}}`, or `mode: private` for a new one";
    draft.refuse(Problem::new("sites", draft.world.site(host), "openstack", message).help(help));
    None
}

/// Where Steading hands out addresses. The upper half is for the cloud's own ports, such as a DHCP server's.
pub(crate) fn lower_half(subnet: IpNet) -> IpAddrRange {
    let half = IpNet::new(subnet.network(), subnet.prefix_len() + 1).unwrap_or(subnet);
    half.hosts()
}

/// The cloud sets a server's NICs up, and tells the guest.
pub(crate) fn wire_up(draft: &mut Draft<'_>, hosts: &Hosts, segments: &Segments, nics: &mut Nics) {
    for machine in &draft.spec.machines {
        let Some(host) = hosts.get(&machine.name).filter(|host| is_cloud(host)) else { continue };
        for nic in nics.get_mut(&machine.name).into_iter().flatten() {
            let Some(given) = machine.nics.iter().find(|given| given.name == nic.name) else { continue };
            let network = &segments[&(given.network.clone(), host.clone())].spec;
            let is_private = network.mode() == Mode::Private;
            nic.dhcp = network.dhcp || !is_private;
            nic.dns.clone_from(&network.dns);
            nic.routes.clone_from(&network.routes);
            nic.domain = network.domain.clone().unwrap_or_default();
            if !is_private {
                nic.mac = given.mac.clone().unwrap_or_default();
            } else if network.router.is_none() {
                nic.addresses.iter_mut().for_each(|address| address.gateway.clear());
            }
        }
    }
    vips::pair(draft, hosts, segments, nics);
}

/// Whether a VIP was in use when its network was adopted, with no port to hold it.
fn is_inherited(draft: &Draft<'_>, network: &Object, vip: &String) -> bool {
    let is_held = network.network().and_then(|it| it.private.as_ref()).is_some_and(|it| it.vips.contains(vip));
    let mut nics = neighbours(draft, &network.host).into_iter().flat_map(|machine| &machine.nics);
    draft.adopting.contains(&network.id) || (!is_held && nics.any(|nic| nic.address_pairs.contains(vip)))
}

pub(crate) fn want(draft: &mut Draft<'_>, segments: &Segments, nics: &Nics) {
    for ((name, host), segment) in segments.iter().filter(|(_, segment)| segment.spec.mode() == Mode::Private) {
        let on_it = nics.values().flatten().filter(|nic| nic.attachment.as_ref() == Some(&segment.attachment));
        let mut vips: BTreeSet<_> = on_it.flat_map(|nic| nic.address_pairs.clone()).collect();
        if let Some(prior) = draft.prior("network", name, host).filter(|prior| prior.is_adopted()) {
            vips.retain(|vip| !is_inherited(draft, prior, vip));
        }
        let network = Network {
            gateways: segment.subnets.iter().filter_map(Subnet::gateway_with_length).collect(),
            dhcp: segment.spec.dhcp,
            forwarders: segment.spec.dns.clone(),
            private: Some(PrivateNetwork {
                routes: segment.spec.routes.clone(),
                router: segment.spec.router.clone().unwrap_or_default(),
                vips: vips.into_iter().collect(),
            }),
            ..Default::default()
        };
        draft.want(draft.id("network", name, host), name, segment.device.clone(), host, Body::Network(network));
    }
    let spec = draft.spec;
    let used: BTreeSet<_> = spec.machines.iter().flat_map(|machine| &machine.nics).map(|nic| &nic.network).collect();
    for (name, _) in spec.networks.iter().filter(|(name, it)| it.mode() == Mode::Private && !used.contains(name)) {
        draft.notice(format!("network {name} will be made once a machine uses it, in that machine's site"));
    }
}
