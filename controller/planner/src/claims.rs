//! What no two things may share. This needs only stored state, so it is checked again as a plan is committed.

use crate::balancers;
use crate::checks::passed_through;
use crate::draft::problem;
use crate::kubernetes::vip;
use crate::networks::{overlap, parse, wire};
use crate::proxmox;
use crate::storage::storage_of;
use crate::world::site;
use ipnet::IpNet;
use std::collections::BTreeMap;
use steading_model::spec::Problem;
use steading_model::state::{State, Target};
use steading_model::target::Object;

/// Where it holds, and the thing in words.
type Claim = (String, String);

/// What the object claims, each with the spec's key for it.
fn claims(object: &Object, target: &Target, state: &State) -> Vec<(Claim, String)> {
    let address_at = |host: &str, wire: &str, address: &str| {
        (format!("in site {}", site(state, host)), format!("the address {address} of {wire}"))
    };
    if object.cluster().is_some() {
        let held = vip::held(object, target, state).into_iter();
        return held.map(|(host, wire, vip)| (address_at(host, &wire, &vip.address.to_string()), vip.key())).collect();
    }
    if let Some(balancer) = object.load_balancer() {
        let Some((host, wire, address)) = balancers::held(object, target) else { return Vec::new() };
        let (place, address) = address_at(host, &wire, &address.to_string());
        let router =
            balancer.haproxy().map(|it| (format!("the VRRP router ID {} of {wire}", it.router_id), "router_id"));
        let claims = [(address, "vip")].into_iter().chain(router);
        return claims.map(|(what, key)| ((place.clone(), what), key.into())).collect();
    }
    let on_host = |what: String| (format!("on host {}", object.host), what);
    let in_site = |what: String| (format!("in site {}", site(state, &object.host)), what);
    let proxmox = proxmox::of(object);
    let in_cluster = |what: String| match proxmox.filter(|proxmox| !proxmox.cluster.is_empty()) {
        Some(proxmox) => (format!("in the Proxmox cluster {}", proxmox.cluster), what),
        None => on_host(what),
    };
    // What was adopted may have had namesakes all along.
    let name = in_cluster(format!("the {} name {}", object.kind(), object.platform_name));
    let mut claims = Vec::from_iter((!object.is_adopted()).then(|| (name, String::new())));
    claims.extend(object.pool().map(|pool| (on_host(format!("the folder {}", pool.path)), "path".into())));
    let vmid = proxmox.map(|proxmox| proxmox.vmid).filter(|vmid| *vmid != 0);
    claims.extend(vmid.map(|vmid| (in_cluster(format!("VMID {vmid}")), "proxmox.vmid".into())));
    let Some(machine) = object.machine() else { return claims };
    claims.extend(passed_through(machine).into_iter().map(|(key, name)| (on_host(format!("the device {name}")), key)));
    for nic in &machine.nics {
        claims.extend((!nic.mac.is_empty()).then(|| (in_site(format!("the MAC {}", nic.mac)), nic.key("mac"))));
        let wire = wire(nic.device(), nic.vlan);
        claims
            .extend(nic.addresses.iter().map(|address| (address_at(&object.host, &wire, &address.ip), nic.key("ip"))));
    }
    claims
}

/// The things in words that an object claims, for telling whether it can exist beside another.
pub(crate) fn claimed(object: &Object, target: &Target, state: &State) -> Vec<Claim> {
    claims(object, target, state).into_iter().map(|(claim, _)| claim).collect()
}

fn taken(object: &Object, key: &str, (place, what): &Claim, holder: &str) -> Problem {
    problem(object, key, format!("{what} is taken {place} by {holder}"))
}

fn subnets(object: &Object) -> impl Iterator<Item = IpNet> {
    object.network().into_iter().flat_map(|network| &network.gateways).filter_map(|text| parse(text))
}

fn overlaps(object: &Object, other: &Object, holder: &str) -> Vec<Problem> {
    let clashes = |ours: &IpNet| object.host == other.host && subnets(other).any(|theirs| overlap(ours, &theirs));
    let describe = |ours: IpNet| {
        let key = if ours.addr().is_ipv4() { "ipv4" } else { "ipv6" };
        problem(object, key, format!("{} overlaps {holder}", ours.trunc())).help("choose another subnet")
    };
    subnets(object).filter(clashes).map(describe).collect()
}

/// The ways in which `target` clashes with itself, as it can where the spec meets what earlier plans chose or kept.
pub(crate) fn duplicates(target: &Target, state: &State) -> Vec<Problem> {
    let stored = state.stacks.get(&target.name).map(|stack| &stack.target().objects);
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
            problems.extend(networks.iter().flat_map(|&first| overlaps(object, first, &holder(first))));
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
    let networks: Vec<_> = staying.iter().filter(|object| object.network().is_some()).collect();
    let shared: Vec<_> = leaving.into_iter().filter(|object| storage_of(object).is_none()).collect();

    let mut problems = Vec::new();
    let others = state.stacks.iter().filter(|(name, _)| **name != target.name);
    for (theirs, other) in others.flat_map(|(_, it)| it.target().objects.values().map(|other| (it.target(), other))) {
        let holder = format!("{} {} of stack {}", other.noun(), other.name, other.stack);
        for (claim, _) in claims(other, theirs, state) {
            if let Some((object, key)) = ours.get(&claim) {
                problems.push(taken(object, key, &claim, &holder));
            }
        }
        if let Some(object) = target.objects.get(&other.id).filter(|object| object.is_adopted()) {
            problems.push(problem(object, "adopt", format!("{} is {holder}", object.adopted)));
        }
        problems.extend(networks.iter().flat_map(|object| overlaps(object, other, &holder)));
        if other.tombstone && storage_of(other).is_none() {
            let key = if other.pool().is_some() { "storage" } else { "network" };
            let users = staying.iter().filter(|object| object.host == other.host && uses(object, other));
            problems.extend(users.map(|user| problem(user, key, format!("{holder} is being deleted"))));
        }
        for object in shared.iter().filter(|object| object.host == other.host && uses(other, object)) {
            problems.push(Problem::new(
                "",
                "",
                "",
                format!("{} {} cannot be deleted while {holder} uses it", object.kind(), object.name),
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
