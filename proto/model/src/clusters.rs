//! Accessors for clusters and their members.

use crate::state::{ClusterFacts, Stack};
use crate::target::{Cluster, Member, Membership, Object, Role, Talos, cluster::Distribution, object::Body};
use std::fmt;
use std::sync::LazyLock;

impl Object {
    pub fn cluster_mut(&mut self) -> Option<&mut Cluster> {
        if let Some(Body::Cluster(cluster)) = &mut self.body { Some(cluster) } else { None }
    }

    pub fn membership(&self) -> Option<&Membership> {
        self.machine()?.membership.as_ref()
    }
}

impl Cluster {
    pub fn talos(&self) -> Option<&Talos> {
        self.distribution.as_ref().map(|Distribution::Talos(talos)| talos)
    }

    pub fn control_planes(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.role() == Role::ControlPlane)
    }
}

impl Stack {
    pub fn cluster_facts(&self, id: &str) -> &ClusterFacts {
        static NONE: LazyLock<ClusterFacts> = LazyLock::new(Default::default);
        self.facts.get(id).and_then(|facts| facts.cluster.as_ref()).unwrap_or(&NONE)
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::ControlPlane => "control plane",
            Self::Worker => "worker",
        })
    }
}
