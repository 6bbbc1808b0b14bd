//! Which host each machine is on.

use crate::draft::{Draft, listed};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use steading_model::inventory::Inventory;
use steading_model::spec::{Machine, Mode, Problem, Spec};
use steading_model::target::image::Source;
use steading_spec::defaults;

/// The host of each machine that could be placed, by name.
pub(crate) type Hosts = BTreeMap<String, String>;

pub(crate) fn place(draft: &mut Draft<'_>) -> Hosts {
    let spec = draft.spec;
    let free = draft.world.answers().map(|(host, seen)| (host, crate::capacity::free_memory(seen)));
    let mut placer = Placer { free: free.collect(), nat_hosts: BTreeMap::new() };

    // Those with the least choice go first, so that they decide where their NAT networks are.
    let mut machines: Vec<_> = spec.machines.iter().map(|machine| (machine, anchors(draft, machine))).collect();
    machines.sort_by_key(|(machine, anchors)| {
        (anchors.is_empty(), machine.host.is_none(), machine.site.is_none(), Reverse(machine.nics.len()))
    });
    let mut hosts = Hosts::new();
    for (machine, anchors) in machines {
        match placer.choose(draft, machine, anchors) {
            Ok(host) => drop(hosts.insert(machine.name.clone(), host)),
            Err(problem) => draft.refuse(problem),
        }
    }
    hosts
}

/// A host that the machine cannot leave, and why.
type Anchor = (String, String);

fn anchors(draft: &Draft<'_>, machine: &Machine) -> Vec<Anchor> {
    let pinned = |kind, name: &str| draft.prior_anywhere(kind, name).filter(|prior| draft.is_pinned(prior));
    let made = pinned("machine", &machine.name)
        .map(|prior| (prior.host.clone(), "it was made there, and moving a machine is not supported yet".into()));
    let disks = machine.extra_disks.iter().filter_map(|disk| {
        let kept = pinned("disk", &format!("{}/{}", machine.name, disk.name))?;
        Some((kept.host.clone(), format!("its disk `{}` is there", disk.name)))
    });
    made.into_iter().chain(disks).collect()
}

struct Placer<'a> {
    /// Of the hosts that answered.
    free: BTreeMap<&'a str, u64>,
    nat_hosts: BTreeMap<&'a str, String>,
}

impl<'a> Placer<'a> {
    fn choose(&mut self, draft: &Draft<'a>, machine: &'a Machine, anchors: Vec<Anchor>) -> Result<String, Problem> {
        let state = draft.world.state;
        let fault = |key, message: String| Problem::new("machines", &machine.name, key, message);
        if let Some(host) = machine.host.as_ref().filter(|host| !state.hosts.contains_key(*host)) {
            return Err(
                fault("host", format!("there is no host named `{host}`")).help(listed("hosts", state.hosts.keys()))
            );
        }
        let is_new = anchors.is_empty();
        let nats = || machine.nics.iter().map(|nic| nic.network.as_str()).filter(|name| is_nat(draft.spec, name));
        let by_network = nats()
            .filter_map(|name| Some((self.nat_hosts.get(name)?.clone(), format!("its NAT network `{name}` is there"))));
        let by_key = machine.host.iter().map(|host| (host.clone(), "`host` says so".to_owned()));
        let mut demands = anchors.into_iter().chain(by_network).chain(by_key);

        let host = match demands.next() {
            Some((host, reason)) => {
                if let Some((other, other_reason)) = demands.find(|(other, _)| *other != host) {
                    let message = format!("{} cannot be on both {host} and {other}", machine.name);
                    return Err(fault("host", message).help(format!("{host}: {reason}; {other}: {other_reason}")));
                }
                let site = draft.world.site(&host);
                if let Some(wanted) = machine.site.as_ref().filter(|wanted| *wanted != site) {
                    let message =
                        format!("{} must be on host {host}, which is in site {site} and not in {wanted}", machine.name);
                    return Err(fault("site", message).help(reason));
                }
                host
            }
            None => match nats().find_map(|name| silent_home(draft, machine, name)) {
                Some(host) => host,
                None => self.roomiest(draft, machine)?,
            },
        };
        self.nat_hosts.extend(nats().map(|name| (name, host.clone())));
        if let Some(free) = self.free.get_mut(host.as_str()).filter(|_| is_new) {
            *free = free.saturating_sub(machine.memory.unwrap_or(defaults::MEMORY));
        }
        Ok(host)
    }

    /// If no host has what the machine needs this still names one, so that the checks can say what it lacks.
    fn roomiest(&self, draft: &Draft<'a>, machine: &Machine) -> Result<String, Problem> {
        let world = draft.world;
        let in_site = |host: &&String| machine.site.as_ref().is_none_or(|site| world.site(host) == site);
        let candidates: Vec<_> = world.state.hosts.keys().filter(in_site).collect();
        let memory = machine.memory.unwrap_or(defaults::MEMORY);
        let best =
            candidates.iter().filter_map(|host| Some((*host, world.inventory(host)?))).max_by_key(|(host, seen)| {
                let free = self.free[host.as_str()];
                // Where an earlier plan put the machine or its network, so that asking again gives the same answer.
                let familiar = draft.prior("machine", &machine.name, host).is_some()
                    || machine.nics.iter().any(|nic| draft.prior("network", &nic.network, host).is_some());
                (has_what_it_needs(draft.spec, machine, seen), free >= memory, familiar, free, Reverse(*host))
            });
        let key = if machine.site.is_some() { "site" } else { "" };
        best.map(|(host, _)| host.clone()).ok_or_else(|| match (&machine.site, candidates.is_empty()) {
            (Some(site), true) => {
                let sites: std::collections::BTreeSet<_> = world.state.hosts.values().map(|host| &host.site).collect();
                Problem::new("machines", &machine.name, key, format!("no host is in site `{site}`"))
                    .help(listed("sites", sites))
            }
            (None, true) => Problem::new("", "", "", "there is no host to put machines on")
                .help("`steading token create agent` and `steading-agent join` add one"),
            (_, false) => {
                let reasons: Vec<_> =
                    candidates.iter().map(|host| format!("{host}: {}", world.why_unknown(host))).collect();
                Problem::new("", "", "", format!("no host can take new machines now ({})", reasons.join("; ")))
                    .help("`steading doctor` looks for the cause; a machine that names its `host` waits for it")
            }
        })
    }
}

/// A NAT network is not made again elsewhere merely because its host does not answer.
fn silent_home(draft: &Draft<'_>, machine: &Machine, network: &str) -> Option<String> {
    let host = &draft.prior_anywhere("network", network).filter(|prior| !prior.tombstone)?.host;
    let in_site = machine.site.as_ref().is_none_or(|site| draft.world.site(host) == site);
    (in_site && draft.world.inventory(host).is_none()).then(|| host.clone())
}

fn is_nat(spec: &Spec, network: &str) -> bool {
    spec.networks.get(network).is_some_and(|network| network.mode() == Mode::Nat)
}

fn has_what_it_needs(spec: &Spec, machine: &Machine, seen: &Inventory) -> bool {
    let mut networks = machine.nics.iter().filter_map(|nic| spec.networks.get(&nic.network));
    let mut storages = machine.storage.iter().chain(machine.extra_disks.iter().flat_map(|disk| &disk.storage));
    let image = machine.image.as_ref().and_then(|name| spec.images.get(name)?.source.as_ref());
    networks.all(|network| match network.mode() {
        Mode::Nat => true,
        Mode::Bridge => seen.interfaces.iter().any(|found| found.name == network.device),
        Mode::Existing => seen.networks.iter().any(|found| found.platform_name == network.device),
    }) && storages
        .all(|name| spec.pools.contains_key(name) || seen.storages.iter().any(|found| found.platform_name == *name))
        && match image {
            Some(Source::Volume(volume)) => {
                seen.volumes.iter().any(|found| found.pool == volume.pool && found.name == volume.name)
            }
            _ => true,
        }
}

/// Where a pool or network that no machine uses belongs: where it is, or else on the only host.
pub(crate) fn home_of_unused(draft: &mut Draft<'_>, kind: &'static str, name: &str) -> Option<String> {
    let hosts = &draft.world.state.hosts;
    let home =
        draft.prior_anywhere(kind, name).map(|prior| &prior.host).or(hosts.keys().next().filter(|_| hosts.len() == 1));
    if home.is_none() {
        draft.notice(format!("{kind} {name} will be made once a machine uses it, on that machine's host"));
    }
    home.cloned()
}
