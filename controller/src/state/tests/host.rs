//! A hypervisor and its agent in memory, with the libvirt driver's habits.

use std::collections::{BTreeMap, BTreeSet};
use steading_model::GIB;
use steading_model::inventory::{self, Interface, Inventory, Power, Storage, Volume};
use steading_model::state::Stack;
use steading_model::target::{Object, Outcome, Progress, Reference, nic::Attachment, object::Body};

#[derive(Clone, Copy, PartialEq)]
pub enum Luck {
    Good,
    FailsAtOnce,
    /// A definition is left stopped; a deletion takes the files and leaves the definition.
    FailsHalfWay,
}

pub struct Defined {
    pub object: Object,
    pub active: bool,
}

/// A folder, and the ID of the machine or disk that the file belongs to.
pub type File = (String, String);

const USUAL_FOLDER: &str = "/var/lib/libvirt/images";

#[derive(Default)]
pub struct Host {
    pub silent: bool,
    /// Pools, networks and machines, by ID.
    pub defined: BTreeMap<String, Defined>,
    /// With each one's name.
    pub files: BTreeMap<File, String>,
    /// The files that a guest has written to.
    pub data: BTreeSet<File>,
    /// Outcomes that the controllers have not been told yet.
    pub outbox: Vec<Progress>,
    done: BTreeSet<(String, u64)>,
}

impl Host {
    pub fn inventory(&self) -> Result<Inventory, String> {
        let storage = |id: &str, name: &str, path: &str, active| Storage {
            id: id.into(),
            platform_name: name.into(),
            active,
            path: path.into(),
            free: 1000 * GIB,
            usual: name == "default",
        };
        let mut seen = Inventory {
            memory: 64 * GIB,
            storages: vec![storage("usual", "default", USUAL_FOLDER, true)],
            interfaces: vec![Interface { name: "br0".into(), bridge: true, addresses: Vec::new() }],
            ..Default::default()
        };
        for &Defined { ref object, active } in self.defined.values() {
            let (id, platform_name) = (object.id.clone(), object.platform_name.clone());
            match object.body.clone().unwrap() {
                Body::Pool(pool) => seen.storages.push(storage(&id, &platform_name, &pool.path, active)),
                Body::Network(network) => {
                    let (gateways, reservations, bridge) = (network.gateways, network.reservations, String::new());
                    seen.networks.push(inventory::Network {
                        id,
                        platform_name,
                        active,
                        gateways,
                        reservations,
                        bridge,
                    });
                }
                Body::Machine(machine) => {
                    let (power, memory) = (if active { Power::Running } else { Power::Stopped }.into(), machine.memory);
                    seen.machines.push(inventory::Machine {
                        id,
                        platform_name,
                        marked: true,
                        power,
                        memory,
                        nics: Vec::new(),
                    });
                }
                Body::Disk(_) | Body::Cluster(_) => {}
            }
        }
        for pool in seen.storages.iter().filter(|pool| pool.active) {
            let names = self.files.iter().filter(|((folder, _), _)| *folder == pool.path).map(|(_, name)| name.clone());
            seen.volumes.extend(names.map(|name| Volume {
                pool: pool.platform_name.clone(),
                name,
                ..Default::default()
            }));
        }
        if self.silent { Err("it is offline".into()) } else { Ok(seen) }
    }

    /// One pass over the host's unfinished objects.
    pub fn work(&mut self, name: &str, stack: &Stack, mut luck: impl FnMut() -> Luck) {
        let unsettled = |object: &&Object| object.host == name && stack.facts_of(object).settled < object.generation;
        let mut tasks: Vec<_> = stack.target().objects.values().filter(unsettled).collect();
        tasks.retain(|object| self.done.insert((object.id.clone(), object.generation)));
        tasks.sort_by_key(|object| {
            let rank = ["pool", "network", "disk", "machine"].iter().position(|kind| *kind == object.kind()).unwrap();
            if object.tombstone { 3 - rank } else { 4 + rank }
        });
        let mut failed: Vec<&Object> = Vec::new();
        for object in tasks {
            let luck = if failed.iter().any(|culprit| blocks(culprit, object)) { Luck::FailsAtOnce } else { luck() };
            let done = match luck {
                Luck::FailsAtOnce => None,
                _ if object.tombstone => self.remove(object, luck),
                _ => self.ensure(object, stack.facts_of(object).complete, luck),
            };
            failed.extend(done.is_none().then_some(object));
            let outcome = if done.is_some() { Outcome::Reached } else { Outcome::Failed };
            self.outbox.push(Progress { created: done.is_some() && !object.tombstone, ..report(object, outcome) });
        }
    }

    fn folder(&self, pool: &Reference) -> Option<String> {
        if pool.id.is_empty() {
            return Some(USUAL_FOLDER.into());
        }
        Some(self.defined.get(&pool.id)?.object.pool()?.path.clone())
    }

    fn remove(&mut self, object: &Object, luck: Luck) -> Option<()> {
        if let Some(folder) = pool_of(object).and_then(|pool| self.folder(pool)) {
            let file = (folder, object.id.clone());
            self.files.remove(&file);
            self.data.remove(&file);
        }
        self.defined.entry(object.id.clone()).and_modify(|defined| defined.active = false);
        (luck == Luck::Good).then(|| drop(self.defined.remove(&object.id)))
    }

    fn ensure(&mut self, object: &Object, complete: bool, luck: Luck) -> Option<()> {
        let mut files = Vec::new();
        let found = self.defined.get(&object.id);
        let built = found.is_some_and(|found| complete || found.active || object.pool().is_some());
        let was_active = found.is_some_and(|found| found.active);
        if let Some(pool) = pool_of(object).filter(|_| !built) {
            files.push((self.folder(pool)?, object.id.clone()));
            self.files.insert(files[0].clone(), object.platform_name.clone());
        }
        if object.disk().is_some() {
            return (luck == Luck::Good).then_some(());
        }
        if !built {
            self.defined.insert(object.id.clone(), Defined { object: object.clone(), active: false });
        }
        (luck == Luck::Good).then_some(())?;
        for disk in object.machine().iter().flat_map(|machine| &machine.extra_disks).filter(|_| !was_active) {
            files.push(Some((self.folder(disk.storage())?, disk.id.clone())).filter(|it| self.files.contains_key(it))?);
        }
        let defined = self.defined.get_mut(&object.id)?;
        if let (Some(Body::Network(network)), Some(wanted)) = (&mut defined.object.body, object.network()) {
            network.reservations.retain(|held| !wanted.released.contains(held) && !wanted.reservations.contains(held));
            network.reservations.extend(wanted.reservations.clone());
        }
        defined.active = true;
        self.data.extend(files);
        Some(())
    }
}

pub fn report(object: &Object, outcome: Outcome) -> Progress {
    let (id, stack, generation) = (object.id.clone(), object.stack.clone(), object.generation);
    Progress { id, stack, generation, outcome: outcome.into(), ..Default::default() }
}

pub fn pool_of(object: &Object) -> Option<&Reference> {
    object.machine().map(|machine| machine.storage()).or(object.disk().map(|disk| disk.storage()))
}

fn uses(user: &Object, id: &str) -> bool {
    let on_it = user.machine().is_some_and(|machine| {
        let mut networks = machine.nics.iter().map(|nic| &nic.attachment);
        networks.any(|it| matches!(it, Some(Attachment::Network(network)) if network.id == id))
            || machine.extra_disks.iter().any(|disk| disk.id == id)
    });
    on_it || pool_of(user).is_some_and(|pool| pool.id == id)
}

fn blocks(failed: &Object, object: &Object) -> bool {
    let namesake = failed.kind() == object.kind() && failed.platform_name == object.platform_name;
    match (failed.tombstone, object.tombstone) {
        (true, true) => uses(failed, &object.id),
        (true, false) => namesake,
        (false, _) => uses(object, &failed.id),
    }
}
