//! What holds one machine to a host, or drives it from one.

use super::needs;
use crate::draft::Draft;
use crate::machines::ignores;
use crate::operations::Operation;
use crate::sightings::Presence;
use std::collections::BTreeMap;
use steading_model::spec::{Machine, Mode, Spec};
use steading_model::target::{Object, Spread};
use steading_spec::defaults;

/// A host that a machine must be on.
#[derive(Clone)]
pub(super) struct Demand<'a> {
    pub host: &'a str,
    pub machine: &'a str,
    pub reason: String,
}

pub(super) struct Ties<'a> {
    pub machine: &'a Machine,
    /// Its stored form if it exists, and the host that it is on.
    pub prior: Option<&'a Object>,
    pub home: Option<&'a str>,
    /// The spec's `host` and `site`, where they count.
    pub named: Option<&'a str>,
    pub site: Option<&'a str>,
    /// Of its kept disks, which do not travel unless they are attached.
    pub disks: Vec<Demand<'a>>,
    /// The networks that tie it to other machines.
    pub nats: Vec<&'a str>,
    pub needs_proxmox: bool,
}

pub(super) fn of_all<'a>(draft: &mut Draft<'a>, free: &BTreeMap<&'a str, u64>) -> Vec<Ties<'a>> {
    let (spec, world) = (draft.spec, draft.world);
    let on_hosts: Vec<_> = spec.machines.iter().filter(|machine| !crate::cloud::concerns(draft, machine)).collect();
    let mut all: Vec<_> = on_hosts.into_iter().map(|machine| Ties::of(draft, machine)).collect();
    let has_implicit_nat = all.iter().any(|ties| {
        is_on_implicit(spec, ties.machine) && ties.likely_host().is_some_and(|host| !world.is_proxmox(host))
    });
    let has_proxmox = world.state.hosts.keys().any(|host| world.is_proxmox(host));
    for ties in &mut all {
        ties.needs_proxmox = match ties.likely_host() {
            Some(host) => world.is_proxmox(host),
            None => has_proxmox && ties.is_bound_for_proxmox(draft, free, has_implicit_nat),
        };
        if !ties.needs_proxmox {
            let names = ties.machine.nics.iter().map(|nic| nic.network.as_str());
            ties.nats =
                names.filter(|name| spec.networks.get(*name).is_some_and(|it| it.mode() == Mode::Nat)).collect();
        }
    }
    all
}

fn is_on_implicit(spec: &Spec, machine: &Machine) -> bool {
    machine.nics.iter().any(|nic| spec.networks.get(&nic.network).is_some_and(|network| network.implicit))
}

impl<'a> Ties<'a> {
    fn of(draft: &mut Draft<'a>, machine: &'a Machine) -> Self {
        let prior = draft.pinned("machine", &machine.name);
        let home = prior.map(|prior| draft.whereabouts(prior));
        let is_free = prior.is_some() && ignores(machine, "host");
        let mut named = machine.host.as_deref().filter(|_| !is_free);
        let mut site = machine.site.as_deref().filter(|_| !is_free);
        if let Some((home, drained)) = home.zip(named.filter(|host| draft.world.is_drained(host))) {
            if home != drained && draft.operation.is_none() {
                draft.notice(format!("machine {} stays on {home} while its host {drained} is drained", machine.name));
                site = None;
            }
            named = None;
        }
        let attached = prior.and_then(Object::machine).map_or(&[][..], |prior| &prior.extra_disks);
        let disks = machine.extra_disks.iter().filter_map(|disk| {
            let kept = draft.pinned("disk", &format!("{}/{}", machine.name, disk.name))?;
            let reason = format!("its disk `{}` is there", disk.name);
            let is_loose = attached.iter().all(|attached| attached.id != kept.id);
            // A cluster hands a disk from node to node.
            let can_follow = named
                .or(home)
                .is_some_and(|host| host != kept.host && draft.seen.clusters.are_together(host, &kept.host));
            (is_loose && !can_follow).then(|| Demand { host: &kept.host, machine: &machine.name, reason })
        });
        Self { machine, prior, home, named, site, disks: disks.collect(), nats: Vec::new(), needs_proxmox: false }
    }

    fn likely_host(&self) -> Option<&'a str> {
        self.named.or(self.home).or(self.disks.first().map(|disk| disk.host))
    }

    /// The implicit network is NAT on libvirt and a bridge on Proxmox, so the platform is chosen before the host.
    fn is_bound_for_proxmox(&self, draft: &Draft<'a>, free: &BTreeMap<&'a str, u64>, has_implicit_nat: bool) -> bool {
        let (spec, world, machine) = (draft.spec, draft.world, self.machine);
        let open =
            world.state.hosts.iter().filter(|(_, it)| !it.drained && self.site.is_none_or(|site| site == it.site));
        let (nodes, others): (Vec<_>, Vec<_>) =
            open.map(|(host, _)| host.as_str()).partition(|it| world.is_proxmox(it));
        let asks = needs::has_template(spec, machine) || machine.proxmox.as_ref().is_some_and(|it| it.vmid.is_some());
        if nodes.is_empty() || others.is_empty() || asks || !is_on_implicit(spec, machine) {
            return !nodes.is_empty() && (others.is_empty() || asks);
        }
        let suits =
            |host: &&&str| world.inventory(host).is_some_and(|it| needs::lack(spec, machine, false, it).is_none());
        let most_free = |hosts: &[&str]| hosts.iter().filter(suits).map(|host| free[host]).max();
        match (most_free(&nodes), most_free(&others)) {
            (Some(_), Some(_)) if machine.spread() != Spread::None => true,
            (Some(_), Some(_)) if has_implicit_nat => false,
            (on_node, elsewhere) => on_node > elsewhere,
        }
    }

    /// It names the host that it was drained from, or that HA took it from.
    pub fn is_returning(&self) -> bool {
        let named_before = self.prior.and_then(Object::machine).map(|prior| prior.placement().host.as_str());
        self.named.is_some() && self.named == named_before && self.named != self.home
    }

    /// Whether it exists and is to leave its host. `follows` is set if the machines that it is tied to return home.
    pub fn is_leaving(&self, draft: &Draft<'_>, follows: bool) -> bool {
        let (Some(home), Some(false)) = (self.home, self.prior.map(|prior| prior.tombstone)) else { return false };
        let is_evicted = draft.operation == Some(Operation::Rehouse) && draft.world.is_drained(home);
        match self.named {
            Some(named) => named != home,
            None => is_evicted || follows || self.site.is_some_and(|site| site != draft.world.site(home)),
        }
    }

    /// It is where it is by no doing of this spec's `spread`.
    pub fn was_spread_alike(&self) -> bool {
        let placement = self.prior.and_then(Object::machine).map(|prior| prior.placement());
        placement.is_some_and(|it| it.spread == self.machine.spread && it.group == self.machine.group)
    }

    /// A running machine's memory is in its host's inventory already.
    pub fn memory_to_find(&self, draft: &Draft<'_>, is_leaving: bool) -> u64 {
        let is_running = self.prior.is_some_and(|prior| draft.presence(prior) == Presence::Present { active: true });
        let stored = self.prior.and_then(Object::machine);
        let command = stored.and_then(|stored| stored.stopped_by_command);
        if (is_running && !is_leaving) || command.unwrap_or(self.machine.stopped) {
            return 0;
        }
        self.machine.memory.or(stored.map(|stored| stored.memory)).unwrap_or(defaults::memory(self.machine))
    }
}
