//! Gives each party a host, keeping the machines of a spread group apart.
//!
//! That is a bipartite matching: where a party's hosts are all taken, another of its group is asked to move. The search
//! visits one party for each host at most, so its cost does not grow with the number of machines.

use super::parties::{Candidate, Party};
use crate::world::World;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use steading_model::spec::Machine;
use steading_model::target::Spread;

pub(super) struct Seating<'p, 'a> {
    world: World<'a>,
    parties: &'p [Party<'a>],
    /// For each party.
    hosts: Vec<Option<&'a str>>,
    /// Of all hosts, by name. Below zero where too much is promised. It is read for each machine and host.
    free: Vec<(&'a str, i128)>,
    /// By spread group and host or site: the party that is there, and its member of that group.
    taken: BTreeMap<(&'a str, &'a str), (usize, &'a Machine)>,
}

/// The host or site that the machine may not share with another of its group.
pub(super) fn domain<'a>(world: World<'a>, machine: &Machine, host: &'a str) -> &'a str {
    if machine.spread() == Spread::Site { world.site(host) } else { host }
}

impl<'p, 'a> Seating<'p, 'a> {
    pub fn new(world: World<'a>, parties: &'p [Party<'a>], free: BTreeMap<&'a str, u64>) -> Self {
        let free =
            world.state.hosts.keys().map(|host| (&**host, free.get(&**host).map_or(0, |it| (*it).into()))).collect();
        Self { world, parties, hosts: vec![None; parties.len()], free, taken: BTreeMap::new() }
    }

    /// If no host has what the party needs it still gets one, so that the checks can say what that lacks.
    pub fn seat(&mut self, index: usize) -> bool {
        let party = &self.parties[index];
        match &party.fixed {
            Some(fixed) if self.is_vacant(party, fixed.host) => {
                self.put(index, fixed.host);
                true
            }
            Some(_) => false,
            // What exists is better left where it is than sent where it does not fit.
            None if party.leaving.is_some() => self.search(index, true, &mut [index].into()),
            None => [true, false].into_iter().any(|must_fit| self.search(index, must_fit, &mut [index].into())),
        }
    }

    pub fn put_anyway(&mut self, index: usize) {
        if let Some(fixed) = &self.parties[index].fixed {
            self.put(index, fixed.host);
        }
    }

    pub fn seated(&self) -> impl Iterator<Item = (&'p Party<'a>, &'a str)> {
        self.parties.iter().zip(&self.hosts).filter_map(|(party, host)| Some((party, (*host)?)))
    }

    /// The machine that keeps `member` off `host`, and its party.
    pub fn rival(&self, member: &'a Machine, host: &'a str) -> Option<(&'a Machine, &'p Party<'a>)> {
        self.taken.get(&self.key(member, host)).map(|&(index, rival)| (rival, &self.parties[index]))
    }

    fn key(&self, member: &'a Machine, host: &'a str) -> (&'a str, &'a str) {
        (&member.group, domain(self.world, member, host))
    }

    fn is_vacant(&self, party: &Party<'a>, host: &'a str) -> bool {
        party.spread.iter().all(|member| self.rival(member, host).is_none())
    }

    fn rivals(&self, party: &Party<'a>, host: &'a str) -> BTreeSet<usize> {
        party.spread.iter().filter_map(|member| Some(self.taken.get(&self.key(member, host))?.0)).collect()
    }

    /// Changes nothing if it fails.
    fn search(&mut self, index: usize, must_fit: bool, asked: &mut BTreeSet<usize>) -> bool {
        let party = &self.parties[index];
        let will_do = |seating: &Self, it: &Candidate<'_>| !must_fit || it.is_equipped() && seating.has_room(party, it);
        let rank = |it: &&Candidate<'_>| {
            let free = self.free[it.position].1;
            Reverse((it.is_equipped(), free >= party.memory.into(), it.is_familiar, free))
        };
        // Those that fit rank above all that do not.
        let vacant = party.candidates.iter().filter(|it| self.is_vacant(party, it.host)).min_by_key(rank);
        if let Some(vacant) = vacant.filter(|it| will_do(self, it)) {
            self.put(index, vacant.host);
            return true;
        }
        let mut ranked: Vec<_> = party.candidates.iter().collect();
        ranked.sort_by_cached_key(rank);
        for candidate in ranked {
            let mut rivals = self.rivals(party, candidate.host).into_iter();
            let (Some(rival), None) = (rivals.next(), rivals.next()) else { continue };
            let Some(former) = self.hosts[rival].filter(|_| self.parties[rival].is_movable()) else { continue };
            self.lift(rival);
            if will_do(self, candidate) && asked.insert(rival) {
                self.put(index, candidate.host);
                if self.search(rival, must_fit, asked) {
                    return true;
                }
                self.lift(index);
            }
            self.put(rival, former);
        }
        false
    }

    pub fn has_room(&self, party: &Party<'_>, candidate: &Candidate<'_>) -> bool {
        self.free[candidate.position].1 >= party.memory.into()
    }

    fn add_free(&mut self, host: &str, memory: i128) {
        if let Ok(position) = self.free.binary_search_by_key(&host, |(name, _)| name) {
            self.free[position].1 += memory;
        }
    }

    fn put(&mut self, index: usize, host: &'a str) {
        let party = &self.parties[index];
        self.hosts[index] = Some(host);
        self.add_free(host, -i128::from(party.memory));
        for member in &party.spread {
            self.taken.insert(self.key(member, host), (index, member));
        }
    }

    fn lift(&mut self, index: usize) {
        let party = &self.parties[index];
        let Some(host) = self.hosts[index].take() else { return };
        self.add_free(host, party.memory.into());
        for member in &party.spread {
            self.taken.remove(&self.key(member, host));
        }
    }
}
