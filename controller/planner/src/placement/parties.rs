//! Gathers the machines that NAT networks tie to one host, and what limits their choice of it.

use super::{needs, refusals};
use crate::draft::{Draft, listed};
use crate::world::Presence;
use std::collections::{BTreeMap, BTreeSet};
use steading_model::spec::{Machine, Mode, Problem, Spec};
use steading_model::target::{Object, Spread};
use steading_spec::defaults;

/// Machines that share a host. One that is on no NAT network is a party by itself.
#[derive(Default)]
pub(super) struct Party<'a> {
    /// Never empty.
    pub members: Vec<&'a Machine>,
    /// The members that have a `spread`, each of a different group.
    pub spread: Vec<&'a Machine>,
    pub fixed: Option<Demand<'a>>,
    /// The first member that has a `site`.
    pub sited: Option<&'a Machine>,
    /// Of the members that are not running.
    pub memory: u64,
    /// Unless it is fixed: the hosts of its site that answered.
    pub candidates: Vec<Candidate<'a>>,
}

/// A host that a machine must be on.
#[derive(Clone)]
pub(super) struct Demand<'a> {
    pub host: &'a str,
    pub machine: &'a str,
    pub reason: String,
}

pub(super) struct Candidate<'a> {
    pub host: &'a str,
    pub is_equipped: bool,
    /// An earlier plan put a member or its network there, and asking again should give the same answer.
    pub is_familiar: bool,
}

pub(super) fn gather<'a>(draft: &mut Draft<'a>) -> Vec<Party<'a>> {
    let mut parties = Vec::new();
    for machines in tied_together(draft.spec) {
        let mut machines: Vec<_> = machines.into_iter().map(|machine| (machine, anchors(draft, machine))).collect();
        // What exists decides, and what contradicts it is at fault.
        machines.sort_by_key(|(machine, anchors)| (anchors.is_empty(), machine.host.is_none()));
        let mut party = Party::default();
        let mut groups: BTreeMap<_, &Machine> = BTreeMap::new();
        for (machine, anchors) in machines {
            let is_spread = machine.spread() != Spread::None;
            let outcome = match groups.get(&machine.group) {
                Some(other) if is_spread => Err(refusals::tied(machine, other)),
                _ => party.admit(draft, machine, anchors),
            };
            match outcome {
                Ok(()) => drop(groups.insert(&machine.group, machine)),
                Err(problem) => draft.refuse(problem),
            }
        }
        if !party.members.is_empty() {
            party.survey(draft);
            parties.push(party);
        }
    }
    parties
}

impl<'a> Party<'a> {
    pub fn site(&self) -> Option<&'a str> {
        self.sited?.site.as_deref()
    }

    pub fn allows(&self, site: &str) -> bool {
        self.site().is_none_or(|wanted| wanted == site)
    }

    /// Whether it may give way to another. Moving one that is in several groups could set off a search through all.
    pub fn is_movable(&self) -> bool {
        self.fixed.is_none() && self.spread.len() < 2
    }

    fn admit(&mut self, draft: &Draft<'a>, machine: &'a Machine, anchors: Vec<Demand<'a>>) -> Result<(), Problem> {
        let hosts = &draft.world.state.hosts;
        let fault = |key, message: String| Problem::new("machines", &machine.name, key, message);
        if let Some(host) = machine.host.as_ref().filter(|host| !hosts.contains_key(*host)) {
            return Err(fault("host", format!("there is no host named `{host}`")).help(listed("hosts", hosts.keys())));
        }
        let network = nats(draft.spec, machine).next().unwrap_or_default();
        let demand = |host, reason| Demand { host, machine: &machine.name, reason };
        let by_network = self.fixed.iter().map(|fixed| {
            demand(fixed.host, format!("its NAT network `{network}` is there, because of {}", fixed.machine))
        });
        let by_key = machine.host.iter().map(|host| demand(host, "`host` says so".into()));
        let demands: Vec<_> = anchors.into_iter().chain(by_network).chain(by_key).collect();
        let or_untie = |reasons: String| match self.members.is_empty() {
            true => reasons,
            false => format!("{reasons}. To span hosts, {}", defaults::SPANNING_NETWORKS),
        };

        if let Some(Demand { host, reason, .. }) = demands.first() {
            if let Some(other) = demands.iter().find(|other| other.host != *host) {
                let message = format!("{} cannot be on both {host} and {}", machine.name, other.host);
                let reasons = format!("{host}: {reason}; {}: {}", other.host, other.reason);
                return Err(fault("host", message).help(or_untie(reasons)));
            }
            let site = draft.world.site(host);
            if let Some(wanted) = machine.site.as_ref().filter(|wanted| *wanted != site) {
                let message =
                    format!("{} must be on host {host}, which is in site {site} and not in {wanted}", machine.name);
                return Err(fault("site", message).help(or_untie(reason.clone())));
            }
        }
        if let Some(other) = self.sited.filter(|_| machine.site.as_ref().is_some_and(|site| !self.allows(site))) {
            let message = format!("{} and {} cannot be in different sites", other.name, machine.name);
            return Err(fault("site", message).help(or_untie("NAT networks tie them to one host".into())));
        }

        self.fixed = self.fixed.take().or(demands.into_iter().next());
        self.sited = self.sited.or(machine.site.is_some().then_some(machine));
        self.memory = self.memory.saturating_add(memory_to_find(draft, machine));
        self.members.push(machine);
        self.spread.extend((machine.spread() != Spread::None).then_some(machine));
        Ok(())
    }

    fn survey(&mut self, draft: &Draft<'a>) {
        self.fixed = self.fixed.take().or_else(|| self.silent_home(draft));
        if self.fixed.is_some() {
            return;
        }
        let hosts = draft.world.state.hosts.iter().filter(|(_, host)| self.allows(&host.site));
        let candidates = hosts.filter_map(|(host, _)| {
            let seen = draft.world.inventory(host)?;
            let has = |kind, name| draft.prior(kind, name, host).is_some();
            Some(Candidate {
                host,
                is_equipped: self.members.iter().all(|member| needs::are_met(draft.spec, member, seen)),
                is_familiar: self.members.iter().any(|member| {
                    has("machine", &member.name) || nats(draft.spec, member).any(|name| has("network", name))
                }),
            })
        });
        self.candidates = candidates.collect();
    }

    /// A NAT network is not made again elsewhere merely because its host does not answer.
    fn silent_home(&self, draft: &Draft<'a>) -> Option<Demand<'a>> {
        let mut uses = self.members.iter().flat_map(|&member| nats(draft.spec, member).map(move |name| (member, name)));
        uses.find_map(|(member, name)| {
            let host = &draft.prior_anywhere("network", name).filter(|prior| !prior.tombstone)?.host;
            let is_home = self.allows(draft.world.site(host)) && draft.world.inventory(host).is_none();
            is_home.then(|| Demand {
                host,
                machine: &member.name,
                reason: format!("its NAT network `{name}` is there"),
            })
        })
    }
}

/// The hosts that the machine cannot leave.
fn anchors<'a>(draft: &Draft<'a>, machine: &'a Machine) -> Vec<Demand<'a>> {
    let anchor = |kind, name: &str, reason| {
        let prior = draft.prior_anywhere(kind, name).filter(|prior| draft.is_pinned(prior))?;
        Some(Demand { host: &prior.host, machine: &machine.name, reason })
    };
    let made = anchor("machine", &machine.name, "it was made there, and moving a machine is not supported yet".into());
    let disks = machine.extra_disks.iter().filter_map(|disk| {
        anchor("disk", &format!("{}/{}", machine.name, disk.name), format!("its disk `{}` is there", disk.name))
    });
    made.into_iter().chain(disks).collect()
}

/// A running machine's memory is in its host's inventory already.
fn memory_to_find(draft: &Draft<'_>, machine: &Machine) -> u64 {
    let prior = draft.prior_anywhere("machine", &machine.name).filter(|prior| draft.is_pinned(prior));
    if prior.is_some_and(|prior| draft.presence(prior) == Presence::Present { active: true }) {
        return 0;
    }
    machine.memory.or(prior.and_then(Object::machine).map(|prior| prior.memory)).unwrap_or(defaults::MEMORY)
}

fn nats<'a>(spec: &'a Spec, machine: &'a Machine) -> impl Iterator<Item = &'a str> {
    let names = machine.nics.iter().map(|nic| nic.network.as_str());
    names.filter(|name| spec.networks.get(*name).is_some_and(|network| network.mode() == Mode::Nat))
}

/// The machines that reach each other over NAT networks, directly or through a machine that is on several.
fn tied_together(spec: &Spec) -> Vec<Vec<&Machine>> {
    let mut users: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for (index, machine) in spec.machines.iter().enumerate() {
        nats(spec, machine).for_each(|name| users.entry(name).or_default().push(index));
    }
    let mut left: BTreeSet<_> = (0..spec.machines.len()).collect();
    let mut sets = Vec::new();
    while let Some(first) = left.pop_first() {
        let (mut found, mut queue) = (BTreeSet::new(), vec![first]);
        while let Some(index) = queue.pop() {
            found.insert(index);
            let neighbours = nats(spec, &spec.machines[index]).filter_map(|name| users.remove(name)).flatten();
            queue.extend(neighbours.filter(|neighbour| left.remove(neighbour)));
        }
        sets.push(found.into_iter().map(|index| &spec.machines[index]).collect());
    }
    sets
}
