//! What no two things may share. This needs only stored state, so it is checked again as a plan is committed.

mod index;

use crate::balancers;
use crate::checks::passed_through;
use crate::draft::problem;
use crate::kubernetes::vip;
use crate::networks::{overlap, parse, wire};
use crate::proxmox;
use crate::storage::storage_of;
use crate::world::site;
use index::{Cue, Cues};
use ipnet::IpNet;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use steading_model::spec::Problem;
use steading_model::state::{State, Target};
use steading_model::target::{Nic, Object};

/// It borrows, and is put in words only if it clashes.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Claim<'a> {
    value: Cow<'a, str>,
    thing: Thing<'a>,
    place: Place<'a>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Thing<'a> {
    /// Of an object of this kind.
    Name(&'static str),
    Folder,
    Vmid,
    Device,
    Mac,
    /// On this wire, like the next.
    Address(Cow<'a, str>),
    RouterId(Cow<'a, str>),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place<'a> {
    Host(&'a str),
    Cluster(&'a str),
    Site(&'a str),
}

impl fmt::Display for Claim<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = &self.value;
        match &self.thing {
            Thing::Name(kind) => write!(f, "the {kind} name {value}"),
            Thing::Folder => write!(f, "the folder {value}"),
            Thing::Vmid => write!(f, "VMID {value}"),
            Thing::Device => write!(f, "the device {value}"),
            Thing::Mac => write!(f, "the MAC {value}"),
            Thing::Address(wire) => write!(f, "the address {value} of {wire}"),
            Thing::RouterId(wire) => write!(f, "the VRRP router ID {value} of {wire}"),
        }
    }
}

impl fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(host) => write!(f, "on host {host}"),
            Self::Cluster(cluster) => write!(f, "in the Proxmox cluster {cluster}"),
            Self::Site(site) => write!(f, "in site {site}"),
        }
    }
}

/// The spec's key for a claim, which may be within a NIC.
type Key<'a> = (Option<&'a Nic>, Cow<'a, str>);

fn claims<'a>(object: &'a Object, target: &'a Target, state: &'a State) -> Vec<(Claim<'a>, Key<'a>)> {
    let mut claims = Vec::new();
    let mut claim = |thing, value, place, key| claims.push((Claim { value, thing, place }, key));
    let (in_site, key) = (|host| Place::Site(site(state, host)), |key: &'a str| (None, key.into()));
    if object.cluster().is_some() {
        for (host, wire, vip) in vip::held(object, target, state) {
            claim(Thing::Address(wire.into()), vip.address.to_string().into(), in_site(host), (None, vip.key().into()));
        }
        return claims;
    }
    if let Some(balancer) = object.load_balancer() {
        let Some((host, wire, address)) = balancers::held(object, target) else { return claims };
        claim(Thing::Address(wire.clone().into()), address.to_string().into(), in_site(host), key("vip"));
        if let Some(haproxy) = balancer.haproxy() {
            claim(Thing::RouterId(wire.into()), haproxy.router_id.to_string().into(), in_site(host), key("router_id"));
        }
        return claims;
    }
    let (on_host, proxmox) = (Place::Host(&object.host), proxmox::of(object));
    let in_cluster = proxmox.filter(|it| !it.cluster.is_empty()).map_or(on_host, |it| Place::Cluster(&it.cluster));
    // What was adopted may have had namesakes all along.
    if !object.is_adopted() {
        claim(Thing::Name(object.kind()), Cow::from(&object.platform_name), in_cluster, key(""));
    }
    if let Some(pool) = object.pool() {
        claim(Thing::Folder, Cow::from(&pool.path), on_host, key("path"));
    }
    if let Some(proxmox) = proxmox.filter(|proxmox| proxmox.vmid != 0) {
        claim(Thing::Vmid, proxmox.vmid.to_string().into(), in_cluster, key("proxmox.vmid"));
    }
    let Some(machine) = object.machine() else { return claims };
    for (key, name) in passed_through(machine) {
        claim(Thing::Device, name.into(), on_host, (None, key.into()));
    }
    for nic in &machine.nics {
        let place = in_site(&object.host);
        if !nic.mac.is_empty() {
            claim(Thing::Mac, Cow::from(&nic.mac), place, (Some(nic), "mac".into()));
        }
        for address in &nic.addresses {
            let wire = wire(nic.device(), nic.vlan);
            claim(Thing::Address(wire), Cow::from(&address.ip), place, (Some(nic), "ip".into()));
        }
    }
    claims
}

/// Where and what an object claims, in words, for telling whether it can exist beside another.
pub(crate) fn claimed(object: &Object, target: &Target, state: &State) -> Vec<(String, String)> {
    claims(object, target, state).iter().map(|(claim, _)| (claim.place.to_string(), claim.to_string())).collect()
}

fn taken(object: &Object, (nic, key): &Key<'_>, claim: &Claim<'_>, holder: &str) -> Problem {
    let key = nic.map_or_else(|| key.to_string(), |nic| nic.key(key));
    problem(object, &key, format!("{claim} is taken {} by {holder}", claim.place))
}

fn subnets(object: &Object) -> impl Iterator<Item = IpNet> {
    object.network().into_iter().flat_map(|network| &network.gateways).filter_map(|text| parse(text))
}

fn overlaps(object: &Object, other: &Object, holder: impl Fn() -> String) -> Vec<Problem> {
    if object.host != other.host {
        return Vec::new();
    }
    let clashes = |ours: &IpNet| subnets(other).any(|theirs| overlap(ours, &theirs));
    let describe = |ours: IpNet| {
        let key = if ours.addr().is_ipv4() { "ipv4" } else { "ipv6" };
        problem(object, key, format!("{} overlaps {}", ours.trunc(), holder())).help("choose another subnet")
    };
    subnets(object).filter(clashes).map(describe).collect()
}

/// The ways in which `target` clashes with itself, as it can where the spec meets what earlier plans chose or kept.
pub(crate) fn duplicates(target: &Target, state: &State) -> Vec<Problem> {
    let stored = state.stack(&target.name).map(|stack| &stack.target().objects);
    // A pool or network that is deleted after its users have left is still there when they arrive at another.
    let lingers = |object: &Object| storage_of(object).is_none() && !object.is_hostless() && !object.after.is_empty();
    let mut staying: Vec<_> = target.objects.values().filter(|object| !object.tombstone || lingers(object)).collect();
    // What has not changed comes first, so that the blame falls on what has.
    staying.sort_by_cached_key(|object| {
        !object.tombstone && stored.and_then(|objects| objects.get(&object.id)) != Some(*object)
    });
    let holder = |object: &Object| format!("this stack's {} {}", object.noun(), object.name);
    let (mut holders, mut networks, mut problems) = (BTreeMap::new(), Vec::new(), Vec::new());
    for object in staying {
        for (claim, key) in claims(object, target, state) {
            match holders.get(&claim) {
                Some(&first) => problems.push(taken(object, &key, &claim, &holder(first))),
                None => drop(holders.insert(claim, object)),
            }
        }
        if object.network().is_some() {
            problems.extend(networks.iter().flat_map(|&first| overlaps(object, first, || holder(first))));
            networks.push(object);
        }
    }
    problems
}

/// The ways in which `target` clashes with the other stacks in `state`.
pub fn conflicts(target: &Target, state: &State) -> Vec<Problem> {
    let (leaving, staying): (Vec<_>, Vec<_>) = target.objects.values().partition(|object| object.tombstone);
    let ours: BTreeMap<_, _> = staying
        .iter()
        .flat_map(|object| claims(object, target, state).into_iter().map(|(claim, key)| (claim, (*object, key))))
        .collect();
    let adopted: BTreeMap<_, _> = target.objects.iter().filter(|(_, object)| object.is_adopted()).collect();
    let networks: Vec<_> = staying.iter().filter(|object| object.network().is_some()).collect();
    let shared: Vec<_> = leaving.into_iter().filter(|object| storage_of(object).is_none()).collect();

    let mut problems = Vec::new();
    let hosts = staying.iter().map(|object| object.host.as_str()).chain(shared.iter().map(|it| it.host.as_str()));
    let cues = ours.keys().map(|claim| Cue::Value(&claim.value)).chain(adopted.keys().map(|id| Cue::Id(id)));
    let cues = cues.chain(hosts.map(Cue::SharedOn)).chain(shared.iter().map(|object| Cue::On(&object.host)));
    let cues = Cues::from_iter(cues.chain([Cue::Hostless]));
    let others = state.stacks.iter().filter(|(name, _)| **name != target.name);
    for (theirs, other) in others.flat_map(|(_, it)| cues.find_in(it).map(|other| (it.target(), other))) {
        let holder = || format!("{} {} of stack {}", other.noun(), other.name, other.stack);
        for (claim, _) in claims(other, theirs, state) {
            if let Some((object, key)) = ours.get(&claim) {
                problems.push(taken(object, key, &claim, &holder()));
            }
        }
        if let Some(object) = adopted.get(&other.id) {
            problems.push(problem(object, "adopt", format!("{} is {}", object.adopted, holder())));
        }
        if other.network().is_some() {
            problems.extend(networks.iter().flat_map(|object| overlaps(object, other, holder)));
        }
        if other.tombstone && storage_of(other).is_none() {
            let key = if other.pool().is_some() { "storage" } else { "network" };
            let users = staying.iter().filter(|object| object.host == other.host && uses(object, other));
            problems.extend(users.map(|user| problem(user, key, format!("{} is being deleted", holder()))));
        }
        for object in shared.iter().filter(|object| object.host == other.host && uses(other, object)) {
            problems.push(Problem::new(
                "",
                "",
                "",
                format!("{} {} cannot be deleted while {} uses it", object.kind(), object.name, holder()),
            ));
        }
    }
    problems
}

fn uses(user: &Object, thing: &Object) -> bool {
    match thing.pool() {
        Some(_) => storage_of(user) == Some(&thing.platform_name),
        None => {
            user.machine().is_some_and(|machine| machine.nics.iter().any(|nic| nic.device() == thing.platform_name))
        }
    }
}
