//! What the planner knows: the stored state, and what each host said when asked.

use std::collections::{BTreeMap, BTreeSet};
use steading_model::inventory::{self, Inventory, Power, Query};
use steading_model::spec::Spec;
use steading_model::state::State;
use steading_model::target::{Object, Volume, image::Source, object::Body};

/// By host: its inventory, or why there is none.
pub type Inventories = BTreeMap<String, Result<Inventory, String>>;

#[derive(Clone, Copy)]
pub struct World<'a> {
    pub state: &'a State,
    pub inventories: &'a Inventories,
}

/// Only `Absent` allows something to be made anew.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    Present { active: bool },
    Absent,
    Unknown,
}

impl<'a> World<'a> {
    pub fn inventory(self, host: &str) -> Option<&'a Inventory> {
        self.inventories.get(host)?.as_ref().ok()
    }

    /// The hosts that answered.
    pub(crate) fn answers(self) -> impl Iterator<Item = (&'a str, &'a Inventory)> {
        self.inventories.iter().filter_map(|(host, seen)| Some((host.as_str(), seen.as_ref().ok()?)))
    }

    pub(crate) fn why_unknown(self, host: &str) -> &'a str {
        self.inventories.get(host).and_then(|seen| seen.as_ref().err()).map_or("it was not asked", String::as_str)
    }

    pub(crate) fn site(self, host: &str) -> &'a str {
        site(self.state, host)
    }

    /// Searches the host's lists. For many objects, use [`Sightings`].
    pub fn presence(self, object: &Object) -> Presence {
        let Some(seen) = self.inventory(&object.host) else { return Presence::Unknown };
        let has_volume = |pool: &str, name: &str| seen.volumes.iter().any(|it| it.pool == pool && it.name == name);
        presence(seen, object, || find_machine(seen, object), has_volume)
    }
}

/// The inventories, indexed for looking up many objects.
pub struct Sightings<'a> {
    world: World<'a>,
    /// By host and ID.
    machines: BTreeMap<(&'a str, &'a str), &'a inventory::Machine>,
    /// By host and name.
    names: BTreeMap<(&'a str, &'a str), &'a inventory::Machine>,
    /// Host, pool and name.
    volumes: BTreeSet<[&'a str; 3]>,
}

impl<'a> Sightings<'a> {
    pub fn new(world: World<'a>) -> Self {
        let mut index = Self { world, machines: BTreeMap::new(), names: BTreeMap::new(), volumes: BTreeSet::new() };
        for (host, seen) in world.answers() {
            index.machines.extend(seen.machines.iter().map(|found| ((host, found.id.as_str()), found)));
            index.names.extend(seen.machines.iter().map(|found| ((host, found.platform_name.as_str()), found)));
            index.volumes.extend(seen.volumes.iter().map(|found| [host, &found.pool, &found.name]));
        }
        index
    }

    /// The hypervisor's machine that is this object.
    pub fn machine(&self, object: &Object) -> Option<&'a inventory::Machine> {
        self.with_id_of(object).filter(|found| found.marked)
    }

    pub fn presence(&self, object: &Object) -> Presence {
        let Some(seen) = self.world.inventory(&object.host) else { return Presence::Unknown };
        presence(seen, object, || self.machine(object), |pool, name| self.volumes.contains(&[&object.host, pool, name]))
    }

    pub(crate) fn with_id_of(&self, object: &Object) -> Option<&'a inventory::Machine> {
        self.machines.get(&(object.host.as_str(), object.id.as_str())).copied()
    }

    pub(crate) fn with_name_of(&self, object: &Object) -> Option<&'a inventory::Machine> {
        self.names.get(&(object.host.as_str(), object.platform_name.as_str())).copied()
    }
}

fn presence<'a>(
    seen: &Inventory,
    object: &Object,
    machine: impl FnOnce() -> Option<&'a inventory::Machine>,
    has_volume: impl FnOnce(&str, &str) -> bool,
) -> Presence {
    let active = match &object.body {
        Some(Body::Machine(_)) => machine().map(|found| found.power() != Power::Stopped),
        Some(Body::Network(_)) => seen.networks.iter().find(|found| found.id == object.id).map(|found| found.active),
        Some(Body::Pool(_)) => seen.storages.iter().find(|found| found.id == object.id).map(|found| found.active),
        Some(Body::Disk(disk)) => {
            let pool = disk.storage();
            // A pool that is not running says nothing about its files, and nor does a stranger that has its name.
            let named = seen.storages.iter().find(|found| found.platform_name == pool.platform_name);
            if !named.is_some_and(|found| found.active && (pool.id.is_empty() || found.id == pool.id)) {
                return Presence::Unknown;
            }
            has_volume(&pool.platform_name, &object.platform_name).then_some(true)
        }
        None => return Presence::Unknown,
    };
    active.map_or(Presence::Absent, |active| Presence::Present { active })
}

pub(crate) fn site<'a>(state: &'a State, host: &str) -> &'a str {
    state.hosts.get(host).map_or("", |host| &host.site)
}

/// The hypervisor's machine that is this object. Its name proves nothing; its ID and mark do.
fn find_machine<'a>(inventory: &'a Inventory, object: &Object) -> Option<&'a inventory::Machine> {
    inventory.machines.iter().find(|found| found.id == object.id && found.marked)
}

/// What to ask the hosts about before planning `stack`.
pub fn query(stack: &str, spec: Option<&Spec>, state: &State) -> Query {
    let images = spec.iter().flat_map(|spec| spec.images.values()).filter_map(|image| match &image.source {
        Some(Source::Volume(volume)) => Some(volume.clone()),
        _ => None,
    });
    let objects = state.stacks.get(stack).into_iter().flat_map(|stack| stack.target().objects.values());
    let disks = objects.filter_map(|object| {
        Some(Volume { pool: object.disk()?.storage().platform_name.clone(), name: object.platform_name.clone() })
    });
    let pools = spec.iter().flat_map(|spec| spec.pools.values()).map(|pool| pool.path.clone());
    let directories: BTreeSet<_> = pools.chain([crate::storage::fallback_path(stack)]).collect();
    Query {
        volumes: images.chain(disks).collect(),
        directories: directories.into_iter().collect(),
        for_plan: true,
        ..Default::default()
    }
}
