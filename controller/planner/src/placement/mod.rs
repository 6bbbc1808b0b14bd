//! Which host each machine is on.
//!
//! `ties` says what holds each machine, `parties` gathers those that must share a host, and `seating` finds each party
//! one that has what it `needs`. `refusals` explains why there is none.

mod needs;
mod parties;
mod refusals;
mod seating;
mod ties;

pub(crate) use needs::has_template;

use crate::draft::Draft;
use seating::Seating;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// The host of each machine that could be placed, by name.
pub(crate) type Hosts = BTreeMap<String, String>;

/// The machines in `staying` are left where they are.
pub(crate) fn place(draft: &mut Draft<'_>, staying: &BTreeSet<String>) -> Hosts {
    // No command moves a server.
    let servers = if draft.operation.is_none() { crate::cloud::place(draft) } else { Hosts::new() };
    let free = crate::capacity::free_memory(draft);
    let ties = ties::of_all(draft, &free);
    let mut parties = parties::gather(draft, ties, staying);
    // Those with the least choice go first, and then the largest, so that small ones fill the gaps.
    parties.sort_by_cached_key(|party| {
        let choices = party.candidates.iter().filter(|candidate| candidate.is_equipped()).count();
        let is_new = party.fixed.is_some() && !party.is_settled();
        (party.fixed.is_none(), is_new, choices, party.is_movable(), Reverse(party.memory), party.spread.is_empty())
    });

    let mut seating = Seating::new(draft.world, &parties, free);
    let mut refused_groups = BTreeSet::new();
    for (index, party) in parties.iter().enumerate() {
        // One message says that a group does not fit.
        let is_refused = party.leaving.is_none() && party.spread.iter().any(|it| refused_groups.contains(&it.group));
        if is_refused || seating.seat(index) {
            continue;
        }
        if let Some(notice) = refusals::drifted_together(draft, &seating, party) {
            seating.put_anyway(index);
            draft.notice(notice);
            continue;
        }
        refused_groups.extend(party.spread.iter().map(|member| &member.group));
        draft.refuse(refusals::no_host(draft, &seating, party));
    }
    let members = seating.seated().flat_map(|(party, host)| party.members.iter().map(move |member| (member, host)));
    members.map(|(member, host)| (member.machine.name.clone(), host.to_owned())).chain(servers).collect()
}

/// Where a pool or network that no machine uses belongs: where it is, or else on the only host.
pub(crate) fn home_of_unused(draft: &mut Draft<'_>, kind: &'static str, name: &str) -> Option<String> {
    let hosts = &draft.world.state.hosts;
    let home =
        draft.prior_anywhere(kind, name).map(|prior| &prior.host).or(hosts.keys().next().filter(|_| hosts.len() == 1));
    let is_implicit = kind == "network" && draft.spec.networks.get(name).is_some_and(|network| network.implicit);
    if home.is_none() && !is_implicit {
        draft.notice(format!("{kind} {name} will be made once a machine uses it, on that machine's host"));
    }
    home.cloned()
}
