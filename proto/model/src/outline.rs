//! What is asked of all stacks for every plan or commit. Each stack keeps its answers until it changes, so work on one
//! does not cost more as the others grow.

use crate::state::{Stack, State};
use crate::target::Object;
use std::collections::{BTreeMap, BTreeSet};

/// The objects' IDs, like the next.
struct Hostless(Vec<String>);

struct Unsettled(Vec<String>);

struct Hosts {
    all: BTreeSet<String>,
    /// By host: the Proxmox cluster that its machines were planned in.
    clusters: BTreeMap<String, String>,
}

/// It awaits an outcome.
pub fn is_unsettled(stack: &Stack, object: &Object) -> bool {
    stack.facts.get(&object.id).map_or(0, |facts| facts.settled) < object.generation
}

fn ids(stack: &Stack, is_wanted: impl Fn(&Object) -> bool) -> Vec<String> {
    stack.target().objects.iter().filter(|(_, object)| is_wanted(object)).map(|(id, _)| id.clone()).collect()
}

fn objects<'a>(stack: &'a Stack, ids: &'a [String]) -> impl Iterator<Item = (&'a Stack, &'a Object)> {
    ids.iter().map(move |id| (stack, &stack.target().objects[id]))
}

impl From<&Stack> for Hostless {
    fn from(stack: &Stack) -> Self {
        Self(ids(stack, Object::is_hostless))
    }
}

impl From<&Stack> for Unsettled {
    fn from(stack: &Stack) -> Self {
        Self(ids(stack, |object| is_unsettled(stack, object)))
    }
}

impl From<&Stack> for Hosts {
    fn from(stack: &Stack) -> Self {
        let objects = || stack.target().objects.values();
        let clusters = objects().filter_map(|it| Some((&it.host, &it.machine()?.proxmox.as_ref()?.cluster)));
        let known = clusters.filter(|(_, cluster)| !cluster.is_empty());
        Self {
            all: objects().map(|object| object.host.clone()).collect(),
            clusters: known.map(|(host, cluster)| (host.clone(), cluster.clone())).collect(),
        }
    }
}

impl State {
    /// Every cluster and load balancer.
    pub fn hostless(&self) -> impl Iterator<Item = (&Stack, &Object)> {
        self.stacks.values().flat_map(|stack| objects(stack, &stack.derived::<Hostless>().0))
    }

    pub fn unsettled(&self) -> impl Iterator<Item = (&Stack, &Object)> {
        self.stacks.values().flat_map(|stack| objects(stack, &stack.derived::<Unsettled>().0))
    }

    pub fn has_objects_on(&self, host: &str) -> bool {
        self.stacks.values().any(|stack| stack.derived::<Hosts>().all.contains(host))
    }

    /// Hosts, each with a Proxmox cluster that machines on it were planned in.
    pub fn proxmox_clusters(&self) -> impl Iterator<Item = (&str, &str)> {
        let clusters = self.stacks.values().flat_map(|stack| &stack.derived::<Hosts>().clusters);
        clusters.map(|(host, cluster)| (host.as_str(), cluster.as_str()))
    }
}
