//! Which versions of Talos, Kubernetes and the config format a cluster has, and the steps that it can take.

use crate::kubernetes::problem;
use steading_model::spec::{Problem, Talos};
use steading_model::state::ClusterFacts;
use steading_model::target::Cluster;
use steading_spec::Mistake;
use steading_talos_config::{Contract, Version, compatibility};

pub(super) struct Versions {
    pub talos: Version,
    pub kubernetes: Version,
    pub contract: Contract,
}

impl Versions {
    pub fn of(cluster: &Cluster) -> Option<Self> {
        let talos = cluster.talos()?;
        let kubernetes = cluster.kubernetes.parse().ok()?;
        Some(Self { talos: talos.version.parse().ok()?, kubernetes, contract: talos.contract.parse().ok()? })
    }

    /// What the spec leaves open stays as the running cluster has it.
    pub fn choose(name: &str, spec: &Talos, running: Option<&Cluster>) -> Result<Self, Problem> {
        let at = |key: &'static str| move |mistake| problem(name, key, mistake);
        let old = running.and_then(Self::of);
        let talos: Version = spec.version.parse().map_err(at("talos.version"))?;
        let newest = Contract::for_talos(&talos).map_err(at("talos.version"))?;
        if let Some(old) = old.as_ref().filter(|old| old.talos != talos) {
            // Talos would take a longer step, but is only tested from one minor version to the next.
            if talos.minor > old.talos.minor + 1 {
                let mistake =
                    Mistake::new(format!("going from Talos {} to {talos} would skip a minor version", old.talos));
                return Err(at("talos.version")(mistake.help(format!("go to 1.{} first", old.talos.minor + 1))));
            }
            compatibility::check_talos_upgrade(&old.talos, &talos).map_err(at("talos.version"))?;
        }

        let given = spec.contract.as_deref().map(str::parse).transpose().map_err(at("talos.contract"))?;
        let pinned = old.as_ref().map(|old| old.contract);
        let contract = given.or(pinned).unwrap_or(newest);
        if let Some(pinned) = pinned.filter(|pinned| *pinned != contract) {
            let message = format!("cluster {name} was made with contract {pinned}, and keeps it across upgrades");
            return Err(at("talos.contract")(Mistake::new(message).help(format!("write `contract: {pinned}`"))));
        }
        if !contract.runs_on(&talos) {
            let (key, help) = match pinned {
                Some(_) => ("talos.version", "a cluster cannot go back beyond the contract that it was made with"),
                None => ("talos.contract", "leave `contract` out"),
            };
            return Err(at(key)(
                Mistake::new(format!("Talos {talos} cannot read configs of contract {contract}")).help(help),
            ));
        }

        let given = spec.kubernetes.as_deref().map(str::parse).transpose().map_err(at("talos.kubernetes"))?;
        let kubernetes = given.or(old.map(|old| old.kubernetes));
        let kubernetes = kubernetes.unwrap_or_else(|| compatibility::default_kubernetes(&talos));
        compatibility::check_kubernetes(&talos, &kubernetes).map_err(at("talos.kubernetes"))?;
        Ok(Self { talos, kubernetes, contract })
    }

    /// The members may have the stored versions, or still those from before an upgrade that was not finished.
    pub fn check_step(&self, name: &str, old: &Self, facts: &ClusterFacts) -> Result<(), Problem> {
        let at = |key: &'static str| move |mistake| problem(name, key, mistake);
        if facts.behind && facts.bootstrapped && self.talos.minor > old.talos.minor {
            let message = format!("some members of cluster {name} may not have {} yet, and would skip it", old.talos);
            let help =
                format!("first apply the spec with `version: {}` to the end, with every member running", old.talos);
            return Err(at("talos.version")(Mistake::new(message).help(help)));
        }
        let settled = facts.kubernetes.parse().unwrap_or_else(|_| old.kubernetes.clone());
        if self.kubernetes != old.kubernetes && self.kubernetes != settled {
            compatibility::check_kubernetes_upgrade(&settled, &self.kubernetes).map_err(at("talos.kubernetes"))?;
        }
        if self.talos != old.talos && compatibility::check_kubernetes(&self.talos, &settled).is_err() {
            let message =
                format!("Talos {} does not run Kubernetes {settled}, which cluster {name} has now", self.talos);
            return Err(at("talos.version")(
                Mistake::new(message).help("upgrade Kubernetes first, in an apply of its own"),
            ));
        }
        Ok(())
    }
}
