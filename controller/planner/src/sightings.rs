//! The inventories, indexed for looking up many objects. On Proxmox, the whole cluster is searched.

use crate::clusters::Clusters;
use crate::proxmox;
use crate::world::World;
use std::collections::{BTreeMap, BTreeSet};
use steading_model::inventory::{self, Difference, Inventory, Power};
use steading_model::target::{Disk, Machine, Object, Reference, object::Body};

/// Only `Absent` allows something to be made anew.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    Present { active: bool },
    Absent,
    Unknown,
}

type ByHostAnd<'a, T> = BTreeMap<(&'a str, &'a str), T>;

pub struct Sightings<'a> {
    world: World<'a>,
    pub(crate) clusters: Clusters<'a>,
    /// By ID.
    machines: ByHostAnd<'a, &'a inventory::Machine>,
    /// By name, which Proxmox lets repeat.
    names: ByHostAnd<'a, Vec<&'a inventory::Machine>>,
    /// By name.
    volumes: ByHostAnd<'a, Vec<&'a inventory::Volume>>,
    /// By host: the VMs whose nodes did not answer it.
    unreachable: BTreeSet<(&'a str, u32)>,
    /// By cluster and VMID: the ID of each of Steading's VMs. Only the host that is assigned one reads its mark.
    ids: BTreeMap<(&'a str, u32), &'a String>,
    /// By ID: the VMs of silent hosts, which their siblings know only by VMID and name.
    presumed: BTreeMap<&'a str, &'a inventory::Machine>,
}

impl<'a> Sightings<'a> {
    pub fn new(world: World<'a>) -> Self {
        let (mut machines, mut names, mut volumes) = (BTreeMap::new(), ByHostAnd::default(), ByHostAnd::default());
        let mut unreachable = BTreeSet::new();
        for (host, seen) in world.answers() {
            for found in &seen.machines {
                machines.insert((host, found.id.as_str()), found);
                Vec::push(names.entry((host, &found.platform_name)).or_default(), found);
                unreachable.extend((found.power() == Power::Unknown).then_some((host, found.vmid)));
            }
            for found in &seen.volumes {
                Vec::push(volumes.entry((host, &found.name)).or_default(), found);
            }
        }
        let (clusters, ids, presumed) = (Clusters::new(world), BTreeMap::new(), BTreeMap::new());
        let mut sightings = Self { world, clusters, machines, names, volumes, unreachable, ids, presumed };
        sightings.identify();
        sightings
    }

    fn identify(&mut self) {
        let has_absence = self.clusters.has_witnessed_absence();
        for stack in self.world.state.all_stacks().filter(|_| has_absence) {
            for object in stack.target().objects.values().filter(|it| self.world.inventory(&it.host).is_none()) {
                let Some((proxmox, cluster)) = proxmox::of(object).zip(self.clusters.id(&object.host)) else {
                    continue;
                };
                let found =
                    self.with_name_of(object).into_iter().find(|found| found.vmid == proxmox.vmid && !found.marked);
                if let Some(found) = found.filter(|_| stack.facts_of(object).created) {
                    self.presumed.insert(&object.id, found);
                    self.ids.insert((cluster, found.vmid), &object.id);
                }
            }
        }
        for (seen, cluster) in self.world.answers().filter_map(|(_, seen)| Some((seen, seen.cluster.as_ref()?))) {
            let marked = seen.machines.iter().filter(|found| found.marked);
            self.ids.extend(marked.map(|found| ((cluster.id.as_str(), found.vmid), &found.id)));
        }
    }

    /// Whether a VM in `host`'s inventory takes that host's memory. A Proxmox node lists the other nodes' VMs too.
    pub fn runs_on(&self, host: &str, found: &inventory::Machine) -> bool {
        found.power() != Power::Stopped && !self.clusters.is_other_node(host, &found.node)
    }

    /// The ID of the object that a VM in `host`'s inventory is, if it is Steading's.
    pub(crate) fn id_of(&self, host: &str, found: &'a inventory::Machine) -> Option<&'a String> {
        let by_vmid = || self.ids.get(&(self.clusters.id(host)?, found.vmid)).copied();
        found.marked.then_some(&found.id).or_else(by_vmid)
    }

    /// The hypervisor's machine that is this object. Its name proves nothing; its ID and mark do.
    pub fn machine(&self, object: &Object) -> Option<&'a inventory::Machine> {
        self.with_id_of(object).filter(|found| found.marked).or_else(|| self.presumed.get(object.id.as_str()).copied())
    }

    /// A cloud's security group or server group that is this object.
    fn group(&self, object: &Object) -> Option<&'a inventory::Group> {
        let region = self.world.inventory(&object.host)?.region.as_ref()?;
        region.security_groups.iter().chain(&region.server_groups).find(|found| found.id == object.id)
    }

    /// How the thing differs from this generation of its object, in the keys that are not ignored.
    pub fn differences(&self, object: &Object) -> Vec<&'a Difference> {
        if object.machine().is_none() {
            let mut networks = self.world.inventory(&object.host).into_iter().flat_map(|seen| &seen.networks);
            let of_network = networks.find(|found| found.id == object.id).map(|found| &found.differences);
            return of_network.or(self.group(object).map(|found| &found.differences)).into_iter().flatten().collect();
        }
        let found = self.machine(object).filter(|found| found.compared_with == object.generation);
        let counts = |difference: &&Difference| object.machine().is_some_and(|it| !it.ignores(&difference.key));
        found.into_iter().flat_map(|found| &found.differences).filter(counts).collect()
    }

    pub fn presence(&self, object: &Object) -> Presence {
        let seen = self.world.inventory(&object.host);
        let found = |active: Option<bool>| active.map_or(Presence::Absent, |active| Presence::Present { active });
        match (&object.body, seen) {
            (Some(Body::Machine(machine)), _) => self.machine_presence(object, machine),
            (Some(Body::Disk(disk)), _) => self.disk_presence(object, disk),
            (Some(Body::Network(_)), Some(seen)) => {
                found(seen.networks.iter().find(|found| found.id == object.id).map(|found| found.active))
            }
            (Some(Body::Pool(_)), Some(seen)) => {
                found(seen.storages.iter().find(|found| found.id == object.id).map(|found| found.active))
            }
            (Some(Body::SecurityGroup(_) | Body::ServerGroup(_)), Some(_)) => found(self.group(object).map(|_| true)),
            _ => Presence::Unknown,
        }
    }

    fn machine_presence(&self, object: &Object, machine: &Machine) -> Presence {
        let vmid = machine.proxmox.as_ref().map_or(0, |proxmox| proxmox.vmid);
        match self.machine(object).map(inventory::Machine::power) {
            Some(Power::Unknown) => Presence::Unknown,
            Some(power) => Presence::Present { active: power != Power::Stopped },
            None if self.full_view(object, vmid).is_some() => Presence::Absent,
            None => Presence::Unknown,
        }
    }

    fn disk_presence(&self, object: &Object, disk: &Disk) -> Presence {
        if self.volumes_of(object).next().is_some() {
            return Presence::Present { active: true };
        }
        let Some(seen) = self.full_view(object, disk.vmid) else { return Presence::Unknown };
        // A pool that is not running says nothing about its files, and nor does a stranger that has its name.
        let is_readable = |pool: &Reference| {
            let named = seen.storages.iter().find(|found| found.platform_name == pool.platform_name);
            named.is_some_and(|found| found.active && (pool.id.is_empty() || found.id == pool.id))
        };
        let facts = self.world.state.stack(&object.stack).map(|stack| stack.facts_of(object));
        let may_be_moving = facts.is_some_and(|facts| facts.failed || facts.settled < object.generation);
        let mut storages = disk.earlier_storages.iter().filter(|_| may_be_moving).chain([disk.storage()]);
        if seen.region.is_some() || storages.all(is_readable) { Presence::Absent } else { Presence::Unknown }
    }

    /// The inventory of the object's host, if what is missing from it is missing indeed.
    fn full_view(&self, object: &Object, vmid: u32) -> Option<&'a Inventory> {
        let is_hidden = self.unreachable.contains(&(object.host.as_str(), vmid));
        let seen = self.world.inventory(&object.host)?;
        (!is_hidden && seen.cluster.as_ref().is_none_or(|cluster| cluster.quorate)).then_some(seen)
    }

    pub(crate) fn with_id_of(&self, object: &Object) -> Option<&'a inventory::Machine> {
        let witnesses = self.clusters.witnesses(&object.host);
        let found = witnesses.filter_map(|(host, _)| self.machines.get(&(host, object.identity())).copied());
        found.min_by_key(|found| found.power() == Power::Unknown)
    }

    pub(crate) fn with_name_of(&self, object: &Object) -> Vec<&'a inventory::Machine> {
        let witness = self.clusters.witnesses(&object.host).next();
        witness
            .and_then(|(host, _)| self.names.get(&(host, object.platform_name.as_str())))
            .cloned()
            .unwrap_or_default()
    }

    /// An extra disk's volumes. There are two while it is being copied.
    pub(crate) fn volumes_of(&self, object: &Object) -> impl Iterator<Item = &'a inventory::Volume> + use<'a> {
        let mut witnesses = self.clusters.witnesses(&object.host);
        let found = witnesses.find_map(|(host, _)| self.volumes.get(&(host, object.platform_name.as_str())));
        found.cloned().into_iter().flatten()
    }

    /// The hosts outside the machine's own cluster that have a VM with its ID and mark.
    pub(crate) fn strays(&self, object: &Object) -> Vec<&'a str> {
        let has_it = |host: &&str| self.machines.get(&(*host, object.identity())).is_some_and(|found| found.marked);
        let hosts = self.world.answers().map(|(host, _)| host).filter(has_it);
        hosts.filter(|host| !self.clusters.are_together(host, &object.host)).collect()
    }

    /// The Proxmox node that the machine is on, if that is not `host`.
    pub(crate) fn node_other_than(&self, host: &str, object: &Object) -> Option<&'a str> {
        self.machine(object).map(|found| found.node.as_str()).filter(|node| self.clusters.is_other_node(host, node))
    }
}
