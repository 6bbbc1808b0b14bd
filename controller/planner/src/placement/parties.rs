//! Gathers the machines that NAT networks tie to one host, and what limits their choice of it.

use super::ties::{Demand, Ties};
use super::{needs, refusals};
use crate::draft::{Draft, listed};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use steading_model::spec::{Machine, Nic, Problem};
use steading_model::target::Spread;
use steading_spec::defaults;

/// Machines that share a host. One that is on no NAT network is a party by itself.
#[derive(Default)]
pub(super) struct Party<'a> {
    /// Never empty.
    pub members: Vec<Ties<'a>>,
    /// The members that have a `spread`, each of a different group.
    pub spread: Vec<&'a Machine>,
    pub fixed: Option<Demand<'a>>,
    /// The first member that has a `site`.
    pub sited: Option<&'a Machine>,
    /// The first member that is to leave its host, and that host.
    pub leaving: Option<(&'a Machine, &'a str)>,
    /// Of the members that are not running there.
    pub memory: u64,
    /// Unless it is fixed: the hosts that are open to it and answered.
    pub candidates: Rc<[Candidate<'a>]>,
}

pub(super) struct Candidate<'a> {
    pub host: &'a str,
    /// Among all hosts, by name.
    pub position: usize,
    /// What it lacks, if anything.
    pub lack: Option<String>,
    /// An earlier plan put a member or its network there, and asking again should give the same answer.
    /// For a party that moves, it is in the same Proxmox cluster, or the same site.
    pub is_familiar: bool,
}

impl Candidate<'_> {
    pub fn is_equipped(&self) -> bool {
        self.lack.is_none()
    }
}

/// The machines in `staying`, and those tied to them, are left where they are whatever else speaks against it.
pub(super) fn gather<'a>(draft: &mut Draft<'a>, all: Vec<Ties<'a>>, staying: &BTreeSet<String>) -> Vec<Party<'a>> {
    let mut parties = Vec::new();
    for mut members in tied_together(all) {
        let stays = members.iter().any(|ties| staying.contains(&ties.machine.name));
        if stays {
            members.iter_mut().for_each(|ties| (ties.named, ties.site) = (None, None));
        }
        let returns = members.iter().any(Ties::is_returning);
        let members = members.into_iter().map(|ties| (!stays && ties.is_leaving(draft, returns), ties));
        let mut members: Vec<_> = members.collect();
        // What exists and stays decides, and what contradicts it is at fault.
        members.sort_by_key(|(is_leaving, ties)| {
            ((ties.home.is_none() || *is_leaving) && ties.disks.is_empty(), ties.named.is_none())
        });
        let mut party = Party::default();
        let mut groups: BTreeMap<_, &Machine> = BTreeMap::new();
        for (is_leaving, ties) in members {
            let machine = ties.machine;
            let outcome = match groups.get(&machine.group) {
                Some(other) if machine.spread() != Spread::None => Err(refusals::tied(machine, other)),
                _ => party.admit(draft, ties, is_leaving),
            };
            match outcome {
                Ok(()) => drop(groups.insert(&machine.group, machine)),
                Err(problem) => draft.refuse(problem),
            }
        }
        if !party.members.is_empty() {
            party.survey(draft, parties.last());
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

    /// Nothing about its place is new, so if that breaks `spread`, it is not the spec that is at fault.
    pub fn is_settled(&self) -> bool {
        let mut spread = self.members.iter().filter(|ties| ties.machine.spread() != Spread::None);
        self.leaving.is_none() && spread.all(Ties::was_spread_alike)
    }

    /// Whether the host is of a kind and in a state that could take it.
    pub fn is_open(&self, draft: &Draft<'_>, host: &str) -> bool {
        let world = draft.world;
        let is_within_reach = |(_, home): (_, &str)| home != host && world.is_proxmox(home) == world.is_proxmox(host);
        self.allows(world.site(host))
            && !world.is_drained(host)
            && self.leaving.is_none_or(is_within_reach)
            && (world.is_proxmox(host) || !self.members.iter().any(|ties| ties.needs_proxmox))
    }

    fn admit(&mut self, draft: &Draft<'a>, ties: Ties<'a>, is_leaving: bool) -> Result<(), Problem> {
        let (hosts, machine) = (&draft.world.state.hosts, ties.machine);
        let fault = |key, message: String| Problem::new("machines", &machine.name, key, message);
        if let Some(host) = ties.named.filter(|host| !hosts.contains_key(*host)) {
            return Err(fault("host", format!("there is no host named `{host}`")).help(listed("hosts", hosts.keys())));
        }
        let network = ties.nats.first().copied().unwrap_or_default();
        let demand = |host, reason| Demand { host, machine: &machine.name, reason };
        let by_home = ties.home.filter(|_| !is_leaving).map(|home| demand(home, "it is there already".into()));
        let by_network = self.fixed.iter().map(|fixed| {
            demand(fixed.host, format!("its NAT network `{network}` is there, because of {}", fixed.machine))
        });
        let by_key = ties.named.map(|host| demand(host, "`host` says so".into()));
        let demands: Vec<_> = by_home.into_iter().chain(ties.disks.clone()).chain(by_network).chain(by_key).collect();
        let or_untie = |reasons: String| match (self.members.is_empty(), is_leaving) {
            (true, _) => reasons,
            (false, true) => format!("{reasons}. A NAT network moves when all of its machines are given the new host"),
            (false, false) => format!("{reasons}. To span hosts, {}", defaults::SPANNING_NETWORKS),
        };

        if let Some(Demand { host, reason, .. }) = demands.first() {
            if let Some(other) = demands.iter().find(|other| other.host != *host) {
                let message = format!("{} cannot be on both {host} and {}", machine.name, other.host);
                let reasons = format!("{host}: {reason}; {}: {}", other.host, other.reason);
                return Err(fault("host", message).help(or_untie(reasons)));
            }
            let site = draft.world.site(host);
            if let Some(wanted) = ties.site.filter(|wanted| *wanted != site) {
                let message =
                    format!("{} must be on host {host}, which is in site {site} and not in {wanted}", machine.name);
                return Err(fault("site", message).help(or_untie(reason.clone())));
            }
            if draft.world.is_drained(host) && ties.home != Some(host) {
                let message = format!("{} must be on host {host}, which is drained", machine.name);
                return Err(
                    fault("host", message).help(format!("{reason}; `steading host resume {host}` opens it again"))
                );
            }
        }
        if let Some(other) = self.sited.filter(|_| ties.site.is_some_and(|site| !self.allows(site))) {
            let message = format!("{} and {} cannot be in different sites", other.name, machine.name);
            return Err(fault("site", message).help(or_untie("NAT networks tie them to one host".into())));
        }

        self.fixed = self.fixed.take().or(demands.into_iter().next());
        self.sited = self.sited.or(ties.site.map(|_| machine));
        self.leaving = self.leaving.or(ties.home.filter(|_| is_leaving).map(|home| (machine, home)));
        self.memory = self.memory.saturating_add(ties.memory_to_find(draft, is_leaving));
        self.spread.extend((machine.spread() != Spread::None).then_some(machine));
        self.members.push(ties);
        Ok(())
    }

    fn survey(&mut self, draft: &Draft<'a>, previous: Option<&Self>) {
        self.fixed = self.fixed.take().or_else(|| self.silent_home(draft));
        if self.fixed.is_some() {
            return;
        }
        // A thousand machines of one group would otherwise ask each host the same a thousand times.
        let wishes = self.wishes(draft);
        if let Some(alike) = previous.filter(|previous| wishes.is_some() && previous.wishes(draft) == wishes) {
            self.candidates = alike.candidates.clone();
            return;
        }
        let world = draft.world;
        let hosts = world.state.hosts.keys().enumerate().filter(|(_, host)| self.is_open(draft, host));
        let candidates = hosts.filter_map(|(position, host)| {
            let seen = world.inventory(host)?;
            let has = |kind, name| draft.prior(kind, name, host).is_some();
            let has_been =
                |it: &Ties<'a>| has("machine", &it.machine.name) || it.nats.iter().any(|name| has("network", name));
            Some(Candidate {
                host,
                position,
                lack: self.members.iter().find_map(|it| needs::lack(draft.spec, it.machine, it.home.is_some(), seen)),
                is_familiar: match self.leaving {
                    Some((_, home)) if world.is_proxmox(home) => draft.seen.clusters.are_together(home, host),
                    Some((_, home)) => world.site(home) == world.site(host),
                    None => self.members.iter().any(has_been),
                },
            })
        });
        self.candidates = candidates.collect();
    }

    /// Of a lone machine with no past: the machine without what names it, and whether it needs Proxmox.
    fn wishes(&self, draft: &Draft<'_>) -> Option<(Machine, bool)> {
        let [Ties { machine, nats, needs_proxmox, .. }] = self.members.as_slice() else { return None };
        if self.fixed.is_some() || !nats.is_empty() || draft.prior_anywhere("machine", &machine.name).is_some() {
            return None;
        }
        let nics = machine.nics.iter().map(|nic| Nic { addresses: Vec::new(), mac: None, ..nic.clone() }).collect();
        Some((
            Machine { name: String::new(), hostname: String::new(), nics, ..Machine::clone(machine) },
            *needs_proxmox,
        ))
    }

    /// A NAT network is not made again elsewhere merely because its host does not answer.
    fn silent_home(&self, draft: &Draft<'a>) -> Option<Demand<'a>> {
        let members = self.members.iter().filter(|_| self.leaving.is_none());
        let mut uses = members.flat_map(|ties| ties.nats.iter().map(|name| (ties.machine, name)));
        uses.find_map(|(member, name)| {
            let host = &draft.prior_anywhere("network", name).filter(|prior| !prior.tombstone)?.host;
            let is_home = self.is_open(draft, host) && draft.world.inventory(host).is_none();
            is_home.then(|| Demand {
                host,
                machine: &member.name,
                reason: format!("its NAT network `{name}` is there"),
            })
        })
    }
}

/// The machines that reach each other over NAT networks, directly or through a machine that is on several.
fn tied_together(all: Vec<Ties<'_>>) -> Vec<Vec<Ties<'_>>> {
    let mut users: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for (index, ties) in all.iter().enumerate() {
        ties.nats.iter().for_each(|name| users.entry(name).or_default().push(index));
    }
    let mut left: BTreeMap<_, _> = all.into_iter().enumerate().collect();
    let mut sets = Vec::new();
    while let Some(first) = left.pop_first() {
        let (mut found, mut queue) = (BTreeMap::new(), vec![first]);
        while let Some((index, ties)) = queue.pop() {
            let neighbours = ties.nats.iter().filter_map(|name| users.remove(name)).flatten();
            queue.extend(neighbours.filter_map(|neighbour| left.remove_entry(&neighbour)));
            found.insert(index, ties);
        }
        sets.push(found.into_values().collect());
    }
    sets
}
