//! Accessors for clusters and their members.

use crate::spec;
use crate::state::{ClusterFacts, Stack};
use crate::target::{
    Cluster, Flavour, K0s, Member, Membership, Object, Okd, Role, Talos, cluster::Distribution, object::Body,
};
use std::fmt;
use std::sync::LazyLock;

impl Object {
    pub fn cluster_mut(&mut self) -> Option<&mut Cluster> {
        if let Some(Body::Cluster(cluster)) = &mut self.body { Some(cluster) } else { None }
    }

    pub fn membership(&self) -> Option<&Membership> {
        self.machine()?.membership.as_ref()
    }

    /// The ID of the cluster or load balancer whose turn this generation of a machine waits for.
    pub fn arbiter(&self) -> Option<&str> {
        let machine = self.machine().filter(|_| self.remnant_of.is_empty())?;
        let cluster = machine.membership.as_ref().filter(|it| it.needs_turn).map(|it| it.cluster.as_str());
        cluster.or(Some(machine.balancer_turn.as_str()).filter(|id| !id.is_empty()))
    }
}

impl Cluster {
    pub fn talos(&self) -> Option<&Talos> {
        if let Some(Distribution::Talos(talos)) = &self.distribution { Some(talos) } else { None }
    }

    pub fn k0s(&self) -> Option<&K0s> {
        if let Some(Distribution::K0s(k0s)) = &self.distribution { Some(k0s) } else { None }
    }

    pub fn okd(&self) -> Option<&Okd> {
        if let Some(Distribution::Okd(okd)) = &self.distribution { Some(okd) } else { None }
    }

    pub fn control_planes(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.role() == Role::ControlPlane)
    }
}

impl K0s {
    /// Empty for a release, which its version names.
    pub fn digest(&self) -> &str {
        self.binary.as_ref().map_or("", |binary| &binary.digest)
    }
}

impl spec::Machine {
    /// Talos has no login and no cloud-init. The members of other clusters are machines like any other.
    pub fn runs_talos(&self) -> bool {
        self.flavour == Some(Flavour::Talos.into())
    }
}

impl crate::target::Machine {
    pub fn runs_talos(&self) -> bool {
        self.membership.as_ref().is_some_and(|seat| seat.flavour() == Flavour::Talos)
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

impl Talos {
    pub fn installer_of(&self, member: &Object) -> &str {
        if crate::is_cloud(&member.host) { &self.openstack_installer } else { &self.installer }
    }
}
