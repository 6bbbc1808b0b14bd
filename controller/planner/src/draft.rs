//! The plan while it is being made.

use crate::world::{Presence, Sightings, World};
use ring::digest::{Context, SHA256};
use std::collections::{BTreeMap, BTreeSet};
use steading_model::spec::{Problem, Spec};
use steading_model::state::{Facts, Stack};
use steading_model::target::{FirstBoot, Object, object::Body};

/// Kind, name and host: what makes a wanted object the same as a stored one.
type Key = (&'static str, String, String);

pub(crate) struct Draft<'a> {
    pub spec: &'a Spec,
    pub world: World<'a>,
    pub seen: Sightings<'a>,
    pub stored: Option<&'a Stack>,
    pub stack_id: String,
    /// By ID.
    pub wanted: BTreeMap<String, Object>,
    /// The IDs of what is wanted only because it outlives its place in the spec.
    pub held: BTreeSet<String>,
    /// Of every machine's first-boot data, by ID.
    pub fingerprints: BTreeMap<String, Vec<u8>>,
    pub changed_first_boot: BTreeMap<String, FirstBoot>,
    pub problems: Vec<Problem>,
    pub notices: Vec<String>,
    priors: BTreeMap<Key, &'a Object>,
    faulted: BTreeSet<[String; 3]>,
    seed: [u8; 32],
}

impl<'a> Draft<'a> {
    pub fn new(spec: &'a Spec, world: World<'a>, seed: [u8; 32]) -> Self {
        let stored = world.state.stacks.get(&spec.name);
        // Something that is put back before its deletion was done is the same thing, but a live one comes first,
        // and then one that may hold data.
        let mut objects: Vec<_> = stored.iter().flat_map(|stack| stack.target().objects.values()).collect();
        objects.sort_by_key(|object| (!object.tombstone, stored.is_some_and(|stack| stack.facts_of(object).created)));
        let priors =
            objects.into_iter().map(|object| ((object.kind(), object.name.clone(), object.host.clone()), object));
        Self {
            spec,
            world,
            seen: Sightings::new(world),
            stored,
            stack_id: stored.map_or_else(|| uuid(&seed, &["stack"]), |stack| stack.target().id.clone()),
            wanted: BTreeMap::new(),
            held: BTreeSet::new(),
            fingerprints: BTreeMap::new(),
            changed_first_boot: BTreeMap::new(),
            problems: Vec::new(),
            notices: Vec::new(),
            priors: priors.collect(),
            faulted: BTreeSet::new(),
            seed,
        }
    }

    pub fn prior(&self, kind: &'static str, name: &str, host: &str) -> Option<&'a Object> {
        self.priors.get(&(kind, name.into(), host.into())).copied()
    }

    /// The stored object of this name on whichever host, preferring one that is pinned.
    pub fn prior_anywhere(&self, kind: &'static str, name: &str) -> Option<&'a Object> {
        let named = self.priors.range((kind, name.into(), String::new())..).map(|(_, object)| *object);
        let named = named.take_while(|object| object.kind() == kind && object.name == name);
        named.max_by_key(|object| (!object.tombstone, self.is_pinned(object)))
    }

    pub fn facts(&self, object: &Object) -> Facts {
        self.stored.map(|stack| stack.facts_of(object)).unwrap_or_default()
    }

    fn stored_object(&self, id: &str) -> Option<&'a Object> {
        self.stored?.target().objects.get(id)
    }

    /// As the host has it, except that there is no disk in a pool of ours that has never run.
    pub fn presence(&self, object: &Object) -> Presence {
        let pool = object.disk().and_then(|disk| self.stored_object(&disk.storage().id));
        match self.seen.presence(object) {
            Presence::Unknown if pool.is_some_and(|pool| self.is_false_start(pool)) && !self.facts(object).created => {
                Presence::Absent
            }
            presence => presence,
        }
    }

    /// Its host has been told to make or start it, and may do so at any moment, whatever the inventory says.
    pub fn is_under_way(&self, object: &Object) -> bool {
        let stored = self.stored_object(&object.id);
        stored.is_some_and(|stored| !stored.tombstone && self.facts(stored).settled < stored.generation)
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

    /// The ID that the object has or will get.
    pub fn id(&self, kind: &'static str, name: &str, host: &str) -> String {
        self.prior(kind, name, host).map_or_else(|| self.fresh_id(kind, name, host), |prior| prior.id.clone())
    }

    pub fn fresh_id(&self, kind: &str, name: &str, host: &str) -> String {
        uuid(&self.seed, &[kind, name, host])
    }

    pub fn want(&mut self, id: String, name: &str, platform_name: String, host: &str, body: Body) {
        let (stack, name, host) = (self.spec.name.clone(), name.into(), host.into());
        let object = Object { id, stack, name, platform_name, host, body: Some(body), ..Default::default() };
        self.wanted.insert(object.id.clone(), object);
    }

    /// Keeps only the first problem with each key, since several checks can trip over one mistake.
    pub fn refuse(&mut self, problem: Problem) {
        let subject = if problem.section.is_empty() { &problem.message } else { &problem.key };
        if self.faulted.insert([problem.section.clone(), problem.name.clone(), subject.clone()]) {
            self.problems.push(problem);
        }
    }

    pub fn notice(&mut self, notice: String) {
        if !self.notices.contains(&notice) {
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

/// The spec's path to a key of a NIC.
pub(crate) fn nic_key(nic: &str, key: &str) -> String {
    if nic.is_empty() { key.into() } else { format!("extra_nics.{nic}.{key}") }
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

fn uuid(seed: &[u8], labels: &[&str]) -> String {
    uuid::Builder::from_random_bytes(hash(seed, labels)).into_uuid().to_string()
}

/// A list for a message.
pub(crate) fn listed<'a>(what: &str, names: impl IntoIterator<Item = &'a String>) -> String {
    let names: Vec<_> = names.into_iter().map(String::as_str).collect();
    if names.is_empty() { format!("there are no {what}") } else { format!("the {what} are: {}", names.join(", ")) }
}
