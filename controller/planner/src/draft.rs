//! The plan while it is being made.

use crate::kubernetes::Wish;
use crate::operations::Operation;
use crate::renames;
use crate::sightings::{Presence, Sightings};
use crate::world::World;
use ring::digest::{Context, SHA256};
use std::collections::{BTreeMap, BTreeSet};
use steading_model::spec::{Problem, Spec};
use steading_model::state::{Cloud, Facts, Move, Stack};
use steading_model::target::{CloudLogin, ClusterData, FirstBoot, Object, object::Body};

/// Kind, name and host: what makes a wanted object the same as a stored one.
type Key = (&'static str, String, String);

pub(crate) struct Draft<'a> {
    pub spec: &'a Spec,
    /// Set if the plan follows from a command rather than from a spec of the user's.
    pub operation: Option<Operation<'a>>,
    /// Pull the plug rather than ask the guest.
    pub force: bool,
    /// A cluster's member goes down without waiting for its turn.
    pub skips_turn: bool,
    pub world: World<'a>,
    pub seen: Sightings<'a>,
    pub stored: Option<&'a Stack>,
    pub stack_id: String,
    /// By ID.
    pub wanted: BTreeMap<String, Object>,
    /// The IDs of the stored objects that are none of this plan's business.
    pub untouched: BTreeSet<&'a str>,
    /// The IDs of what is in the target though the plan did not ask for it, and so is not checked.
    pub held: BTreeSet<String>,
    /// The IDs of the objects in `stored` that are only descriptions, and that this plan adopts.
    pub adopting: BTreeSet<String>,
    /// The IDs of the machines that this plan gives changes which wait for a reboot.
    pub postponed: BTreeSet<String>,
    /// By machine ID.
    pub moves: BTreeMap<String, Move>,
    /// Where libvirt hosts that machines are to move to can be reached.
    pub migration_uris: BTreeSet<String>,
    /// How each Proxmox machine that is yet to be built gets its disk, by ID.
    pub routes: BTreeMap<String, String>,
    /// Of every machine's first-boot data, by ID.
    pub fingerprints: BTreeMap<String, Vec<u8>>,
    pub changed_first_boot: BTreeMap<String, FirstBoot>,
    pub first_boot_bytes: u64,
    /// By ID: the Kubernetes clusters that the spec has.
    pub clusters: BTreeMap<String, Wish>,
    pub changed_clusters: BTreeMap<String, ClusterData>,
    /// By site: those whose login is new or has changed.
    pub new_clouds: BTreeMap<String, (Cloud, CloudLogin)>,
    /// The names of the bootstrap machines that the spec still has, though their work is done.
    pub spent: Vec<String>,
    pub problems: Vec<Problem>,
    pub notices: Vec<String>,
    priors: BTreeMap<Key, &'a Object>,
    new_names: BTreeMap<&'a str, String>,
    /// By the ID of what they are remnants of.
    remnants: BTreeMap<&'a str, Vec<&'a Object>>,
    faulted: BTreeSet<[String; 3]>,
    noticed: BTreeSet<String>,
    seed: [u8; 32],
}

impl<'a> Draft<'a> {
    pub fn new(spec: &'a Spec, world: World<'a>, seed: [u8; 32]) -> Self {
        let stored = world.state.stack(&spec.name);
        let mut problems = Vec::new();
        let new_names = stored.map(|stack| renames::new_names(spec, stack.target(), &mut problems));
        let mut draft = Self {
            spec,
            operation: None,
            force: false,
            skips_turn: false,
            world,
            seen: Sightings::new(world),
            stored,
            stack_id: stored.map_or_else(|| new_stack_id(&seed), |stack| stack.target().id.clone()),
            wanted: BTreeMap::new(),
            untouched: BTreeSet::new(),
            held: BTreeSet::new(),
            adopting: BTreeSet::new(),
            postponed: BTreeSet::new(),
            moves: BTreeMap::new(),
            migration_uris: BTreeSet::new(),
            routes: BTreeMap::new(),
            fingerprints: BTreeMap::new(),
            changed_first_boot: BTreeMap::new(),
            first_boot_bytes: 0,
            clusters: BTreeMap::new(),
            changed_clusters: BTreeMap::new(),
            new_clouds: BTreeMap::new(),
            spent: Vec::new(),
            problems,
            notices: Vec::new(),
            priors: BTreeMap::new(),
            new_names: new_names.unwrap_or_default(),
            remnants: BTreeMap::new(),
            faulted: BTreeSet::new(),
            noticed: BTreeSet::new(),
            seed,
        };
        // Something that is put back before its deletion was done is the same thing, but a live one comes first,
        // and then one that may hold data.
        let mut objects: Vec<_> = draft.stored_objects().collect();
        objects.sort_by_cached_key(|object| (!object.tombstone, draft.facts(object).created));
        for object in objects {
            if object.remnant_of.is_empty() {
                draft.priors.insert((object.kind(), draft.name_of(object).into(), object.host.clone()), object);
            } else {
                draft.remnants.entry(&object.remnant_of).or_default().push(object);
            }
        }
        draft
    }

    pub fn stored_objects(&self) -> impl Iterator<Item = &'a Object> + use<'a> {
        self.stored.into_iter().flat_map(|stack| stack.target().objects.values())
    }

    pub fn stored_object(&self, id: &str) -> Option<&'a Object> {
        self.stored?.target().objects.get(id)
    }

    /// What the spec calls a stored object.
    pub fn name_of<'s>(&'s self, object: &'s Object) -> &'s str {
        self.new_names.get(object.id.as_str()).unwrap_or(&object.name)
    }

    pub fn prior(&self, kind: &'static str, name: &str, host: &str) -> Option<&'a Object> {
        self.priors.get(&(kind, name.into(), host.into())).copied()
    }

    /// The stored object of this name on whichever host, preferring one that is pinned.
    pub fn prior_anywhere(&self, kind: &'static str, name: &str) -> Option<&'a Object> {
        let named = self.priors.range((kind, name.into(), String::new())..);
        let named = named.take_while(|(key, _)| key.0 == kind && key.1 == name).map(|(_, object)| *object);
        named.max_by_key(|object| (!object.tombstone, self.is_pinned(object)))
    }

    pub fn pinned(&self, kind: &'static str, name: &str) -> Option<&'a Object> {
        self.prior_anywhere(kind, name).filter(|prior| self.is_pinned(prior))
    }

    /// The stored form of a machine or disk that is wanted on `host`. One that exists takes its ID along.
    pub fn forerunner(&self, kind: &'static str, name: &str, host: &str) -> Option<&'a Object> {
        self.pinned(kind, name).or_else(|| self.prior(kind, name, host))
    }

    pub fn remnants(&self, object: &Object) -> &[&'a Object] {
        self.remnants.get(object.id.as_str()).map_or(&[], Vec::as_slice)
    }

    pub fn facts(&self, object: &Object) -> Facts {
        self.stored.map(|stack| stack.facts_of(object)).unwrap_or_default()
    }

    /// As the host has it, except that there is no disk in a pool of ours that has never run.
    pub fn presence(&self, object: &Object) -> Presence {
        let disk = object.disk().filter(|disk| disk.earlier_storages.is_empty() && object.remnant_of.is_empty());
        let pool = disk.and_then(|disk| self.stored_object(&disk.storage().id));
        match self.seen.presence(object) {
            Presence::Unknown if pool.is_some_and(|pool| self.is_false_start(pool)) && !self.facts(object).created => {
                Presence::Absent
            }
            presence => presence,
        }
    }

    /// This generation of it has no outcome yet.
    pub fn is_pending(&self, object: &Object) -> bool {
        self.facts(object).settled < object.generation
    }

    /// This generation of it has not been reached.
    pub fn is_unfinished(&self, object: &Object) -> bool {
        self.is_pending(object) || self.facts(object).failed
    }

    /// Its host has been told to make or start it, and may do so at any moment, whatever the inventory says.
    pub fn is_under_way(&self, object: &Object) -> bool {
        self.stored_object(&object.id).is_some_and(|stored| !stored.tombstone && self.is_pending(stored))
    }

    /// It has never run, and is not about to. At most its definition is on the host.
    pub fn is_false_start(&self, object: &Object) -> bool {
        let idle = matches!(self.seen.presence(object), Presence::Absent | Presence::Present { active: false });
        idle && !self.facts(object).created && !self.is_under_way(object)
    }

    /// It exists, has existed or may exist, so where it is and what it is stored on are settled.
    pub fn is_pinned(&self, object: &Object) -> bool {
        self.facts(object).created || self.is_under_way(object) || self.presence(object) != Presence::Absent
    }

    /// It was made whole, and is not known to be gone.
    pub fn is_whole(&self, object: &Object) -> bool {
        self.facts(object).complete && self.presence(object) != Presence::Absent
    }

    /// The host that a stored machine is on, which on Proxmox need not be the one on record.
    pub fn whereabouts(&self, machine: &'a Object) -> &'a str {
        let node = self.seen.node_other_than(&machine.host, machine).filter(|_| !self.is_under_way(machine));
        node.and_then(|node| self.seen.clusters.host_of(&machine.host, node)).unwrap_or(&machine.host)
    }

    /// The ID that a pool or network has or will get.
    pub fn id(&self, kind: &'static str, name: &str, host: &str) -> String {
        self.prior(kind, name, host).map_or_else(|| self.fresh_id(kind, name, host), |prior| prior.id.clone())
    }

    pub fn fresh_id(&self, kind: &str, name: &str, host: &str) -> String {
        uuid(&self.seed, &[kind, name, host])
    }

    pub fn want(&mut self, id: String, name: &str, platform_name: String, host: &str, body: Body) {
        let (stack, name, host) = (self.spec.name.clone(), name.into(), host.into());
        let object = Object { id, stack, name, platform_name, host, body: Some(body), ..Default::default() };
        self.insert(object);
    }

    pub fn insert(&mut self, object: Object) {
        self.untouched.remove(object.id.as_str());
        self.wanted.insert(object.id.clone(), object);
    }

    /// Forgets what was wanted, so that the plan changes only what is wanted from here on.
    pub fn touch_nothing(&mut self) {
        self.wanted.clear();
        self.clusters.clear();
        self.untouched = self.stored_objects().map(|object| object.id.as_str()).collect();
        let first_boot = self.stored.into_iter().flat_map(|stack| &stack.target().first_boot);
        self.fingerprints = first_boot.map(|(id, data)| (id.clone(), data.fingerprint.clone())).collect();
    }

    /// Keeps only the first problem with each key, since several checks can trip over one mistake.
    pub fn refuse(&mut self, problem: Problem) {
        let subject = if problem.section.is_empty() { &problem.message } else { &problem.key };
        if self.faulted.insert([problem.section.clone(), problem.name.clone(), subject.clone()]) {
            self.problems.push(problem);
        }
    }

    pub fn notice(&mut self, notice: String) {
        if self.noticed.insert(notice.clone()) {
            self.notices.push(notice);
        }
    }
}

/// A problem with a key of the thing that `object` was made from.
pub(crate) fn problem(object: &Object, key: &str, message: String) -> Problem {
    match (object.kind(), object.name.split_once('/')) {
        ("disk", Some((machine, disk))) => {
            Problem::new("machines", machine, &join(&format!("extra_disks.{disk}"), key), message)
        }
        (kind, _) => Problem::new(&format!("{kind}s"), &object.name, key, message),
    }
}

fn join(path: &str, key: &str) -> String {
    if key.is_empty() { path.into() } else { format!("{path}.{key}") }
}

pub(crate) fn hash(seed: &[u8], labels: &[&str]) -> [u8; 16] {
    let mut context = Context::new(&SHA256);
    context.update(seed);
    for label in labels {
        context.update(b"\0");
        context.update(label.as_bytes());
    }
    let digest = context.finish();
    std::array::from_fn(|index| digest.as_ref()[index])
}

pub(crate) fn new_stack_id(seed: &[u8; 32]) -> String {
    uuid(seed, &["stack"])
}

fn uuid(seed: &[u8], labels: &[&str]) -> String {
    uuid::Builder::from_random_bytes(hash(seed, labels)).into_uuid().to_string()
}

/// A list for a message.
pub(crate) fn listed<'a>(what: &str, names: impl IntoIterator<Item = &'a String>) -> String {
    let names: Vec<_> = names.into_iter().map(String::as_str).collect();
    if names.is_empty() { format!("there are no {what}") } else { format!("the {what} are: {}", names.join(", ")) }
}
