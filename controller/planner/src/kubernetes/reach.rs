//! Whether a cluster's members can reach each other across sites and NAT, and what that takes.

use super::{Wish, problem};
use crate::draft::Draft;
use crate::machines::Drafted;
use crate::networks::{overlap as overlaps, parse};
use ipnet::IpNet;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;
use steading_model::spec::{self, Mode, Problem, Spec};
use steading_model::target::{Machine, Nic, Object, nic::Attachment};
use steading_model::{inventory, is_cloud};
use steading_spec::Mistake;
use steading_spec::reach::opens;

const KUBESPAN_PORT: u32 = 51820;

/// The NIC by which a member's peers know it. A server's first NIC is often a public one, with no fixed address.
pub(super) fn peer_nic(spec: &Spec, machine: &spec::Machine) -> usize {
    let is_server = machine.site.as_ref().is_some_and(|site| spec.clouds.contains_key(site));
    let is_fixed = |nic: &spec::Nic| {
        !nic.addresses.is_empty() || spec.networks.get(&nic.network).is_some_and(|it| it.mode() == Mode::Private)
    };
    machine.nics.iter().position(is_fixed).filter(|_| is_server).unwrap_or(0)
}

/// A part of the world inside which members reach each other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Pocket<'p> {
    site: &'p str,
    /// Set behind a host's NAT.
    host: Option<&'p str>,
}

impl fmt::Display for Pocket<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host {
            Some(host) => write!(f, "site {} (behind the NAT of host {host})", self.site),
            None => write!(f, "site {}", self.site),
        }
    }
}

struct Peer<'p> {
    object: &'p Object,
    machine: &'p Machine,
    /// The spec's name for the network of `nic`.
    network: &'p str,
    nic: &'p Nic,
    /// Those that are not public.
    subnets: Vec<IpNet>,
    is_public: bool,
}

type Pockets<'p> = BTreeMap<Pocket<'p>, Vec<Peer<'p>>>;

pub(super) fn check(draft: &mut Draft<'_>, name: &str, members: &Drafted<'_>, wish: &Wish) -> Result<(), Problem> {
    let pockets = survey(draft, members);
    let is_one_lan = !wish.has_mesh && is_one_lan(&pockets);
    if let Some(mistake) = overlap(&pockets).filter(|_| !is_one_lan).or_else(|| shadowed(&pockets, &wish.inner_subnets))
    {
        return Err(problem(name, "", mistake));
    }
    let remarks = match wish.has_mesh {
        true => forwards(&pockets).into_iter().chain(closed_ports(draft, &pockets)).collect(),
        false => Vec::from_iter(unjoined(&pockets).filter(|_| !is_one_lan)),
    };
    remarks.into_iter().for_each(|remark| draft.notice(format!("cluster {name}: {remark}")));
    Ok(())
}

fn survey<'p>(draft: &'p Draft<'_>, members: &'p Drafted<'_>) -> Pockets<'p> {
    let mut pockets = Pockets::new();
    for (written, id) in members {
        let (object, index) = (&draft.wanted[id], peer_nic(draft.spec, written));
        let Some((machine, nic)) = object.machine().and_then(|it| Some((it, it.nics.get(index)?))) else { continue };
        let found = |nic: &Nic| -> Option<&inventory::Network> {
            let networks = &draft.world.inventory(&object.host)?.networks;
            let is_named = |it: &&inventory::Network| it.platform_name == nic.device() || it.id == nic.device();
            networks.iter().find(is_named).filter(|_| matches!(nic.attachment, Some(Attachment::Network(_))))
        };
        let is_external = |nic: &Nic| found(nic).is_some_and(|network| network.external);
        let own = nic.addresses.iter().map(|address| format!("{}/{}", address.ip, address.prefix_length));
        let subnets = own.chain(found(nic).into_iter().flat_map(|network| network.gateways.clone()));
        let subnets = subnets.filter_map(|subnet| Some(parse(&subnet)?.trunc())).filter(|_| !is_external(nic));
        let is_public = machine.server.as_ref().is_some_and(|server| !server.floating_ip.is_empty())
            || machine.nics.iter().any(is_external)
            || machine.addresses().filter_map(|address| address.parse().ok()).any(is_public);
        let is_ours = matches!(&nic.attachment, Some(Attachment::Network(network)) if !network.id.is_empty());
        let is_nat = !is_cloud(&object.host) && (is_ours || found(nic).is_some_and(|it| !it.gateways.is_empty()));
        let pocket = Pocket { site: draft.world.site(&object.host), host: is_nat.then_some(&object.host) };
        let network = &written.nics[index].network;
        let peer = Peer { object, machine, network, nic, subnets: subnets.collect(), is_public };
        pockets.entry(pocket).or_default().push(peer);
    }
    pockets
}

/// Routers at home let nothing in by IPv6 either.
fn is_public(address: IpAddr) -> bool {
    let IpAddr::V4(address) = address else { return false };
    let is_carrier_nat = matches!(address.octets(), [100, 64..128, ..]);
    !(address.is_private()
        || address.is_loopback()
        || address.is_link_local()
        || address.is_documentation()
        || is_carrier_nat)
}

/// Sites may share a LAN, as a house and its garage do.
fn is_one_lan(pockets: &Pockets<'_>) -> bool {
    let peers = || pockets.values().flatten();
    let mut seen = BTreeSet::new();
    pockets.keys().all(|pocket| pocket.host.is_none())
        && peers().all(|peer| !is_cloud(&peer.object.host) && peers().take(1).all(|it| it.network == peer.network))
        && peers().flat_map(|peer| &peer.nic.addresses).all(|address| seen.insert(&address.ip))
}

/// Each subnet of each pocket once, with a member that is on it.
fn subnets<'s>(pockets: &'s Pockets<'s>) -> BTreeMap<(IpNet, Pocket<'s>), &'s Peer<'s>> {
    let peers = pockets.iter().flat_map(|(pocket, peers)| peers.iter().rev().map(move |peer| (*pocket, peer)));
    peers.flat_map(|(pocket, peer)| peer.subnets.iter().map(move |net| ((*net, pocket), peer))).collect()
}

/// A node would take a peer in the other place for a neighbour, or a neighbour for that peer.
fn overlap(pockets: &Pockets<'_>) -> Option<Mistake> {
    let subnets = subnets(pockets);
    let pairs = subnets.iter().flat_map(|one| subnets.iter().map(move |other| (one, other)));
    let mut clashes = pairs.filter(|(((net, here), _), ((other, there), _))| here < there && overlaps(net, other));
    let (((net, here), one), ((other_net, there), other)) = clashes.next()?;
    let message = format!(
        "the subnets of its members overlap: {} is on `{}`, {net}, in {here}, and {} is on `{}`, {other_net}, in {there}",
        one.object.name, one.network, other.object.name, other.network
    );
    Some(
        Mistake::new(message)
            .help("give each a subnet of its own; if the sites share one LAN, give each member an `ip` of its own"),
    )
}

fn shadowed(pockets: &Pockets<'_>, inner: &[IpNet]) -> Option<Mistake> {
    subnets(pockets).into_iter().find_map(|((net, _), peer)| {
        let inner = inner.iter().find(|inner| overlaps(inner, &net))?;
        let message = format!("network `{}`, {net}, overlaps {inner}, which its pods or services use", peer.network);
        Some(Mistake::new(message).help("move the network, or give the pods and services other subnets"))
    })
}

fn unjoined(pockets: &Pockets<'_>) -> Option<String> {
    let is_hidden = |peers: &[Peer<'_>]| peers.iter().any(|peer| !peer.is_public);
    let (hidden, _) = pockets.iter().find(|(_, peers)| is_hidden(peers)).filter(|_| pockets.len() > 1)?;
    Some(format!("the others need a route to its members in {hidden}; give them one, or on Talos set `kubespan: true`"))
}

/// Of every two nodes, one must be reachable by the other. So all the hidden pockets but one need a way in.
fn forwards(pockets: &Pockets<'_>) -> Vec<String> {
    let hidden = pockets.iter().map(|(pocket, peers)| (pocket, peers.iter().filter(|peer| !peer.is_public).collect()));
    let mut hidden: Vec<(_, Vec<_>)> = hidden.collect();
    hidden.retain(|(_, peers)| !peers.is_empty());
    hidden.sort_by_key(|(pocket, peers)| (peers.len(), pocket.host.is_none()));
    let mut remarks = Vec::new();
    for (index, (here, peers)) in hidden.iter().enumerate() {
        // What is behind a host's NAT reaches the rest of that host's site.
        let is_cut_off = |there: &Pocket<'_>| here.site != there.site || (here.host.is_some() && there.host.is_some());
        let Some((there, _)) = hidden[index + 1..].iter().find(|(there, _)| is_cut_off(there)) else { continue };
        let named = peers.iter().map(|peer| match peer.nic.addresses.first() {
            Some(address) => format!("{} ({})", peer.object.name, address.ip),
            None => peer.object.name.clone(),
        });
        let named = named.collect::<Vec<_>>().join(", ");
        let how = match peers.len() {
            1 => format!("forward UDP port {KUBESPAN_PORT} to {named}"),
            _ => format!(
                "forward a UDP port each to port {KUBESPAN_PORT} of {named}, and announce it in a \
                 KubeSpanEndpointsConfig patch"
            ),
        };
        remarks.push(format!("{here} and {there} are both hidden, and KubeSpan needs a way into one: {how}"));
    }
    remarks
}

/// Groups that are not the stack's own are not judged.
fn closed_ports(draft: &Draft<'_>, pockets: &Pockets<'_>) -> Option<String> {
    let is_closed = |peer: &&Peer<'_>| {
        let groups = peer.machine.server.iter().flat_map(|server| &server.security_groups);
        let groups: Option<Vec<_>> = groups.map(|group| draft.wanted.get(&group.id)?.security_group()).collect();
        groups.filter(|groups| !groups.is_empty()).is_some_and(|groups| {
            !groups.iter().flat_map(|group| &group.rules).any(|rule| opens(rule, "udp", KUBESPAN_PORT))
        })
    };
    let closed = pockets.values().flatten().find(is_closed)?;
    Some(format!(
        "no security group of {} lets KubeSpan in; add `{{protocol: udp, ports: {KUBESPAN_PORT}, from: 0.0.0.0/0}}`",
        closed.object.name
    ))
}
