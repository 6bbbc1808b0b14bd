//! A hypervisor and its agent in memory, with the libvirt driver's habits.

use crate::state::{is_held, is_unsettled};
use std::collections::{BTreeMap, BTreeSet};
use steading_model::GIB;
use steading_model::inventory::{self, Difference, Interface, Inventory, Power, Storage, Volume};
use steading_model::state::Stack;
use steading_model::target::{Machine, Object, Outcome, Progress, Reference, nic::Attachment, object::Body};

#[derive(Clone, Copy, PartialEq)]
pub enum Luck {
    Good,
    FailsAtOnce,
    /// A definition is saved and no more; a deletion takes the files and leaves the definition.
    FailsHalfWay,
}

#[derive(Clone)]
pub struct Defined {
    /// As it is saved.
    pub object: Object,
    /// As it runs.
    pub live: Option<Object>,
    /// What `restarts` was when the machine was last seen off.
    restarts: u64,
}

/// A folder, and the ID of the machine or disk that the file belongs to.
pub type File = (String, String);

pub const USUAL_FOLDER: &str = "/var/lib/libvirt/images";

#[derive(Default)]
pub struct Host {
    pub silent: bool,
    /// Pools, networks and machines, by ID.
    pub defined: BTreeMap<String, Defined>,
    /// With each one's name.
    pub files: BTreeMap<File, String>,
    /// The files that a guest has written to.
    pub data: BTreeSet<File>,
    /// The running machines that it has stopped, by ID.
    pub interrupted: Vec<String>,
    /// Outcomes that the controllers have not been told yet.
    pub outbox: Vec<Progress>,
    done: BTreeSet<(String, u64)>,
}

impl Host {
    pub fn inventory(&self, assigned: &BTreeMap<&str, &Object>) -> Result<Inventory, String> {
        let storage = |id: &str, name: &str, path: &str, active| Storage {
            id: id.into(),
            platform_name: name.into(),
            active,
            path: path.into(),
            free: 1000 * GIB,
            usual: name == "default",
            holds_disks: true,
            ..Default::default()
        };
        let mut seen = Inventory {
            memory: 64 * GIB,
            storages: vec![storage("usual", "default", USUAL_FOLDER, true)],
            interfaces: vec![Interface { name: "br0".into(), bridge: true, addresses: Vec::new() }],
            ..Default::default()
        };
        for (id, defined) in &self.defined {
            let (active, platform_name) = (defined.live.is_some(), defined.object.platform_name.clone());
            match defined.object.body.clone().unwrap() {
                Body::Pool(pool) => seen.storages.push(storage(id, &platform_name, &pool.path, active)),
                Body::Network(network) => seen.networks.push(inventory::Network {
                    id: id.clone(),
                    platform_name,
                    active,
                    gateways: network.gateways,
                    reservations: network.reservations,
                    ..Default::default()
                }),
                Body::Machine(_) => seen.machines.push(defined.observe(assigned.get(id.as_str()).copied())),
                Body::Disk(_)
                | Body::Cluster(_)
                | Body::LoadBalancer(_)
                | Body::SecurityGroup(_)
                | Body::ServerGroup(_) => {}
            }
        }
        for pool in seen.storages.iter().filter(|pool| pool.active) {
            for ((_, id), name) in self.files.iter().filter(|((folder, _), _)| *folder == pool.path) {
                let writer = self.user_of(id).map(|user| user.platform_name.clone()).unwrap_or_default();
                seen.volumes.push(Volume {
                    pool: pool.platform_name.clone(),
                    name: name.clone(),
                    writer,
                    ..Default::default()
                });
            }
        }
        if self.silent { Err("it is offline".into()) } else { Ok(seen) }
    }

    /// The running machine that has this disk, pool or network.
    fn user_of(&self, id: &str) -> Option<&Object> {
        self.defined.values().filter_map(|defined| defined.live.as_ref()).find(|live| uses(live, id))
    }

    /// One pass over the host's objects whose turn it is.
    pub fn work(&mut self, name: &str, stack: &Stack, mut luck: impl FnMut() -> Luck) {
        let is_due = |object: &&Object| object.host == name && is_unsettled(stack, object) && !is_held(stack, object);
        let mut tasks: Vec<_> = stack.target().objects.values().filter(is_due).collect();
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
                _ => self.ensure(object, luck),
            };
            failed.extend(done.is_none().then_some(object));
            let outcome = if done.is_some() { Outcome::Reached } else { Outcome::Failed };
            self.outbox.push(Progress { created: done.is_some() && !object.tombstone, ..report(object, outcome) });
        }
    }

    pub fn folder(&self, pool: &Reference) -> Option<String> {
        if pool.id.is_empty() {
            return Some(USUAL_FOLDER.into());
        }
        Some(self.defined.get(&pool.id)?.object.pool()?.path.clone())
    }

    fn remove(&mut self, object: &Object, luck: Luck) -> Option<()> {
        let id = object.identity();
        if object.disk().is_some() && self.user_of(id).is_some() {
            return None;
        }
        for folder in pools_of(object).filter_map(|pool| self.folder(pool)).collect::<Vec<_>>() {
            let file = (folder, id.to_owned());
            self.files.remove(&file);
            self.data.remove(&file);
        }
        self.defined.entry(id.into()).and_modify(|defined| defined.live = None);
        (luck == Luck::Good).then(|| drop(self.defined.remove(id)))
    }

    /// Moves the disk from wherever it was. It is made empty only if it is known to be nowhere.
    fn place(&mut self, object: &Object) -> Option<()> {
        let file = |pool| Some((self.folder(pool)?, object.id.clone()));
        let files: Vec<_> = pools_of(object).map(file).collect();
        let Some(wanted) = files.first().cloned() else { return Some(()) };
        let wanted = wanted?;
        let found = files.iter().flatten().find(|file| self.files.contains_key(file));
        if let Some(found) = found {
            self.files.remove(found);
            if self.data.remove(found) {
                self.data.insert(wanted.clone());
            }
        } else if files.contains(&None) {
            return None;
        }
        self.files.insert(wanted, object.platform_name.clone());
        Some(())
    }

    fn ensure(&mut self, object: &Object, luck: Luck) -> Option<()> {
        self.place(object)?;
        if object.disk().is_some() {
            return (luck == Luck::Good).then_some(());
        }
        let fresh = Defined { object: object.clone(), live: None, restarts: 0 };
        let defined = self.defined.entry(object.id.clone()).or_insert(fresh);
        match (&mut defined.object.body, object.network()) {
            (Some(Body::Network(network)), Some(wanted)) if defined.live.is_some() => {
                network.reservations.retain(|it| !wanted.released.contains(it) && !wanted.reservations.contains(it));
                network.reservations.extend(wanted.reservations.clone());
            }
            (Some(Body::Pool(_)), _) => {}
            _ => defined.object = object.clone(),
        }
        (luck == Luck::Good).then_some(())?;
        match object.machine() {
            Some(machine) => self.run(object, machine),
            None => {
                defined.live = Some(object.clone());
                Some(())
            }
        }
    }

    fn run(&mut self, object: &Object, machine: &Machine) -> Option<()> {
        let mut files = vec![(self.folder(machine.storage())?, object.id.clone())];
        for disk in &machine.extra_disks {
            files.push(Some((self.folder(disk.storage())?, disk.id.clone())).filter(|it| self.files.contains_key(it))?);
        }
        let defined = self.defined.get_mut(&object.id)?;
        if (defined.restarts != machine.restarts || !machine.is_to_run()) && defined.live.take().is_some() {
            self.interrupted.push(object.id.clone());
        }
        match defined.live.as_mut().and_then(Object::machine_mut) {
            Some(live) => {
                live.extra_disks.retain(|disk| machine.extra_disks.iter().all(|wanted| wanted.id != disk.id));
                live.extra_disks.extend(machine.extra_disks.clone());
            }
            None => (defined.restarts, defined.live) = (machine.restarts, machine.is_to_run().then(|| object.clone())),
        }
        self.data.extend(files.into_iter().filter(|_| machine.is_to_run()));
        Some(())
    }

    /// Takes in a copy of a machine or disk from `source`, where a machine is stopped first.
    pub fn receive(&mut self, source: &mut Self, old: &Object, new: &Object, is_whole: bool) -> Option<()> {
        let from = (source.folder(pools_of(old).next()?)?, new.id.clone());
        let to = (self.folder(pools_of(new).next()?)?, new.id.clone());
        self.files.insert(to.clone(), source.files.get(&from)?.clone());
        is_whole.then_some(())?;
        self.data.extend(source.data.contains(&from).then_some(to));
        if source.defined.get_mut(&new.id).is_some_and(|defined| defined.live.take().is_some()) {
            source.interrupted.push(new.id.clone());
        }
        Some(())
    }
}

impl Defined {
    fn observe(&self, assigned: Option<&Object>) -> inventory::Machine {
        let running = self.live.as_ref().unwrap_or(&self.object);
        let mut differences = Vec::new();
        for (key, wanted) in assigned.into_iter().flat_map(shape) {
            let value = |object| shape(object).into_iter().find(|(found, _)| *found == key).unwrap().1;
            let (found, saved) = (value(running), value(&self.object));
            if found != wanted || saved != wanted {
                let needs_restart = self.live.is_some() && found != wanted;
                differences.push(Difference {
                    key: key.into(),
                    is_saved: saved == wanted,
                    found,
                    wanted,
                    needs_restart,
                });
            }
        }
        let machine = running.machine().unwrap();
        let nics = machine.nics.iter().map(|nic| inventory::Nic { device: nic.device().into(), ..Default::default() });
        inventory::Machine {
            id: running.id.clone(),
            platform_name: running.platform_name.clone(),
            marked: true,
            power: if self.live.is_some() { Power::Running } else { Power::Stopped }.into(),
            memory: machine.memory,
            nics: nics.collect(),
            compared_with: assigned.map_or(0, |object| object.generation),
            differences,
            ..Default::default()
        }
    }
}

/// What is compared of a machine, by key.
pub fn shape(object: &Object) -> Vec<(&'static str, String)> {
    let Some(machine) = object.machine() else { return Vec::new() };
    let disks = machine.extra_disks.iter().map(|disk| disk.id.as_str());
    vec![
        ("name", object.platform_name.clone()),
        ("cpus", machine.cpus.to_string()),
        ("network", machine.nics.iter().map(|nic| format!("{} {:?}", nic.device(), nic.addresses)).collect()),
        ("extra_disks.data", disks.collect()),
    ]
}

pub fn report(object: &Object, outcome: Outcome) -> Progress {
    let (id, stack, generation) = (object.id.clone(), object.stack.clone(), object.generation);
    Progress { id, stack, generation, outcome: outcome.into(), ..Default::default() }
}

/// The pool that it belongs in, and then those that it may still be in.
pub fn pools_of(object: &Object) -> impl Iterator<Item = &Reference> {
    let of_machine = object.machine().map(|machine| (machine.storage(), &machine.earlier_storages));
    let pools = of_machine.or(object.disk().map(|disk| (disk.storage(), &disk.earlier_storages)));
    pools.into_iter().flat_map(|(pool, earlier)| std::iter::once(pool).chain(earlier))
}

fn uses(user: &Object, id: &str) -> bool {
    let on_it = user.machine().is_some_and(|machine| {
        let mut networks = machine.nics.iter().map(|nic| &nic.attachment);
        networks.any(|it| matches!(it, Some(Attachment::Network(network)) if network.id == id))
            || machine.extra_disks.iter().any(|disk| disk.id == id)
    });
    on_it || pools_of(user).next().is_some_and(|pool| pool.id == id)
}

fn blocks(failed: &Object, object: &Object) -> bool {
    let namesake = failed.kind() == object.kind() && failed.platform_name == object.platform_name;
    match (failed.tombstone, object.tombstone) {
        (true, true) => uses(failed, object.identity()),
        (true, false) => namesake,
        (false, _) => uses(object, &failed.id),
    }
}
