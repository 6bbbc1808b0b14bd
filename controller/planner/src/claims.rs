//! What no two stacks may share. This needs only stored state, so it is checked again as a plan is committed.

use crate::changes::storage_of;
use crate::draft::{nic_key, problem};
use crate::networks::{overlap, parse};
use crate::world::site;
use std::collections::BTreeMap;
use steading_model::spec::Problem;
use steading_model::state::{State, Target};
use steading_model::target::Object;

/// Where it holds, and the thing in words.
type Claim = (String, String);

/// What the object claims, each with the spec's key for it.
fn claims(object: &Object, state: &State) -> Vec<(Claim, String)> {
    let on_host = |what: String| (format!("on host {}", object.host), what);
    let in_site = |what: String| (format!("in site {}", site(state, &object.host)), what);
    let mut claims = vec![(on_host(format!("the {} name {}", object.kind(), object.platform_name)), String::new())];
    claims.extend(object.pool().map(|pool| (on_host(format!("the folder {}", pool.path)), "path".into())));
    for nic in object.machine().iter().flat_map(|machine| &machine.nics) {
        claims.push((in_site(format!("the MAC {}", nic.mac)), nic_key(&nic.name, "mac")));
        let addresses = nic.addresses.iter().map(|address| format!("the address {} of {}", address.ip, nic.device()));
        claims.extend(addresses.map(|address| (in_site(address), nic_key(&nic.name, "ip"))));
    }
    claims
}

/// The ways in which `target` clashes with the other stacks in `state`.
pub fn conflicts(target: &Target, state: &State) -> Vec<Problem> {
    let (leaving, staying): (Vec<_>, Vec<_>) = target.objects.values().partition(|object| object.tombstone);
    let ours: BTreeMap<_, _> = staying
        .iter()
        .flat_map(|object| claims(object, state).into_iter().map(|(claim, key)| (claim, (*object, key))))
        .collect();
    let networks: Vec<_> = staying.iter().filter(|object| object.network().is_some()).collect();
    let shared: Vec<_> = leaving.into_iter().filter(|object| storage_of(object).is_none()).collect();

    let mut problems = Vec::new();
    let others = state.stacks.iter().filter(|(name, _)| **name != target.name);
    for other in others.flat_map(|(_, stack)| stack.target().objects.values()) {
        let holder = format!("{} {} of stack {}", other.kind(), other.name, other.stack);
        for (claim, _) in claims(other, state) {
            if let Some((object, key)) = ours.get(&claim) {
                problems.push(problem(object, key, format!("{} is taken {} by {holder}", claim.1, claim.0)));
            }
        }
        for object in networks.iter().filter(|object| object.host == other.host) {
            let subnets = |object: &Object| {
                object
                    .network()
                    .iter()
                    .flat_map(|network| &network.gateways)
                    .filter_map(|text| parse(text))
                    .collect::<Vec<_>>()
            };
            let theirs = subnets(other);
            for subnet in
                subnets(object).into_iter().filter(|subnet| theirs.iter().any(|theirs| overlap(subnet, theirs)))
            {
                let key = if subnet.addr().is_ipv4() { "ipv4" } else { "ipv6" };
                problems.push(
                    problem(object, key, format!("{} overlaps {holder}", subnet.trunc())).help("choose another subnet"),
                );
            }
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
