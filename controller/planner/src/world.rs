//! What the planner knows: the stored state, and what each host said when asked.

use std::collections::{BTreeMap, BTreeSet};
use steading_model::inventory::{Cluster, Inventory, Query};
use steading_model::spec::Spec;
use steading_model::state::State;
use steading_model::target::{Object, Volume, image::Source};

/// By host: its inventory, or why there is none.
pub type Inventories = BTreeMap<String, Result<Inventory, String>>;

#[derive(Clone, Copy)]
pub struct World<'a> {
    pub state: &'a State,
    pub inventories: &'a Inventories,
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

    pub fn site<'h>(self, host: &'h str) -> &'h str
    where
        'a: 'h,
    {
        site(self.state, host)
    }

    pub(crate) fn cluster(self, host: &str) -> Option<&'a Cluster> {
        self.inventory(host)?.cluster.as_ref()
    }

    pub(crate) fn is_proxmox(self, host: &str) -> bool {
        self.state.hosts.get(host).is_some_and(|host| host.proxmox) || self.cluster(host).is_some()
    }

    pub(crate) fn is_drained(self, host: &str) -> bool {
        is_drained(self.state, host)
    }
}

pub(crate) fn site<'a>(state: &'a State, host: &'a str) -> &'a str {
    let of_cloud = steading_model::cloud_of(host).map(|(_, site)| site);
    of_cloud.unwrap_or_else(|| state.hosts.get(host).map_or("", |host| &host.site))
}

pub(crate) fn is_drained(state: &State, host: &str) -> bool {
    state.hosts.get(host).is_some_and(|host| host.drained)
}

/// The objects of every stack.
pub(crate) fn all_objects(state: &State) -> impl Iterator<Item = &Object> {
    state.all_stacks().flat_map(|stack| stack.target().objects.values())
}

/// What to ask the hosts about before planning `stack`. With no spec, the stored target stands in for it.
pub fn query(stack: &str, spec: Option<&Spec>, state: &State) -> Query {
    let objects = || state.stack(stack).into_iter().flat_map(|stack| stack.target().objects.values());
    let standing_in = || objects().filter(|_| spec.is_none());
    let machines = || standing_in().filter_map(Object::machine);

    let (mut volumes, mut templates) = (BTreeSet::new(), BTreeSet::new());
    let servers = objects().filter_map(|object| object.machine()?.server.as_ref());
    let mut glance_images: BTreeSet<_> = servers.map(|server| &server.image_id).filter(|id| !id.is_empty()).collect();
    let images = machines().flat_map(|machine| machine.image.iter().chain(&machine.cdrom));
    for image in images.chain(spec.iter().flat_map(|spec| spec.images.values())) {
        match &image.source {
            Some(Source::Volume(volume)) => drop(volumes.insert((&volume.pool, &volume.name))),
            Some(Source::ProxmoxTemplate(template)) => drop(templates.insert(template)),
            Some(Source::Glance(image)) => drop(glance_images.insert(image)),
            _ => {}
        }
    }
    for (object, disk) in objects().filter_map(|object| Some((object, object.disk()?))) {
        let storages = disk.earlier_storages.iter().chain([disk.storage()]);
        volumes.extend(storages.map(|storage| (&storage.platform_name, &object.platform_name)));
    }
    let declared = spec.iter().flat_map(|spec| spec.pools.values()).map(|pool| &pool.path);
    let pools = declared.chain(objects().filter_map(Object::pool).map(|pool| &pool.path));
    let directories: BTreeSet<_> = pools.cloned().chain([crate::storage::fallback_path(stack)]).collect();
    let declared = spec.iter().flat_map(|spec| &spec.machines).flat_map(|machine| &machine.host_disks);
    let host_disks = declared.chain(machines().flat_map(|machine| &machine.host_disks));
    Query {
        volumes: volumes.into_iter().map(|(pool, name)| Volume { pool: pool.clone(), name: name.clone() }).collect(),
        directories: directories.into_iter().collect(),
        host_disks: host_disks.map(|disk| disk.path.clone()).collect::<BTreeSet<_>>().into_iter().collect(),
        templates: templates.into_iter().cloned().collect(),
        glance_images: glance_images.into_iter().cloned().collect(),
        describe: spec.map(|spec| crate::adoption::to_describe(spec, state)).unwrap_or_default(),
        for_plan: true,
        ..Default::default()
    }
}
