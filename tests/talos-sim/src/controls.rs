//! What a hypervisor or a test does to nodes, and sees of them. These methods block.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use crate::simulator::{Sim, held};
use crate::world::{Boot, Disk, Node};
use crate::{Ailment, Delays, Effect, Entry, Fact, Fault, Machine, Release, Stage, Violation, boot, kubernetes};

/// A handle on a running simulator, which can be cloned into a hook or another thread.
#[derive(Clone)]
pub struct Controls {
    pub(crate) sim: Arc<Sim>,
}

#[derive(Debug, Clone)]
pub struct NodeReport {
    pub name: String,
    pub hostname: String,
    pub address: Option<IpAddr>,
    pub stage: Stage,
    /// What it runs, if it is on.
    pub release: Option<Release>,
    /// The active one.
    pub config: Option<String>,
    /// It has switched itself off, which its hypervisor should notice.
    pub halted: bool,
    pub leads_etcd: bool,
}

/// What a hypervisor does.
impl Controls {
    /// Makes the node if the name is new. If it is on, this is a hard reset.
    pub fn power_on(&self, name: &str, machine: Machine) {
        self.sim.update(|world| {
            let disk = Disk { release: Some(machine.release.clone()), ..Disk::default() };
            let (boot, registered_as) = (Boot::default(), None);
            let new = Node { machine: machine.clone(), disk, boot, halted: false, has_served: false, registered_as };
            world.nodes.entry(name.into()).or_insert(new).machine = machine;
            boot::begin(&self.sim, world, name);
        });
    }

    pub fn power_off(&self, name: &str) {
        if self.sim.runtime.block_on(kubernetes::is_undrained(&self.sim, name)) {
            self.sim.note(name, Fact::Violation(Violation::Undrained));
        }
        self.kill(name);
    }

    /// Deletes it with its disk.
    pub fn remove(&self, name: &str) {
        let has_node = self.sim.runtime.block_on(kubernetes::has_node(&self.sim, name));
        self.power_off(name);
        self.sim.update(|world| {
            if world.clusters.iter().flat_map(|cluster| &cluster.members).any(|member| member.node == name) {
                world.note(name, Fact::Violation(Violation::DeletedWhileInEtcd));
            }
            if has_node {
                world.note(name, Fact::Violation(Violation::DeletedBeforeItsNode));
            }
            world.nodes.remove(name);
            world.note(name, Fact::Removed);
        });
    }

    /// Counts work that is done on the nodes' behalf into [`Self::time_taken`].
    pub fn on_their_time<T>(&self, work: impl FnOnce() -> T) -> T {
        let _busy = self.sim.busy();
        work()
    }
}

/// Looking.
impl Controls {
    pub fn factory_url(&self) -> String {
        format!("http://{}", self.sim.factory.address)
    }

    pub fn nodes(&self) -> Vec<NodeReport> {
        self.sim.read(|world| {
            let report = |(name, Node { boot, halted, .. }): (&String, &Node)| NodeReport {
                name: name.clone(),
                hostname: boot.hostname.clone(),
                address: boot.address,
                stage: boot.stage,
                release: boot.release.clone(),
                config: boot.config.as_ref().map(|config| config.text.clone()),
                halted: *halted,
                leads_etcd: world.member(name).is_some_and(|(cluster, member)| cluster.leader == Some(member.id)),
            };
            world.nodes.iter().map(report).collect()
        })
    }

    #[track_caller]
    pub fn node(&self, name: &str) -> NodeReport {
        self.nodes().into_iter().find(|node| node.name == name).expect("there is no such node")
    }

    /// The voters of each etcd that has any, by their sorted host names.
    pub fn etcd_clusters(&self) -> Vec<Vec<String>> {
        let voters = |cluster: &crate::etcd::Cluster| {
            let voters = cluster.members.iter().filter(|member| !member.is_learner);
            let mut names: Vec<_> = voters.map(|member| member.hostname.clone()).collect();
            names.sort();
            names
        };
        self.sim.read(|world| world.clusters.iter().map(voters).filter(|names| !names.is_empty()).collect())
    }

    pub fn journal(&self) -> Vec<Entry> {
        self.sim.read(|world| world.journal.clone())
    }

    /// Takes them out of the journal.
    pub fn take_violations(&self) -> Vec<(String, Violation)> {
        let taken = |entry: Entry| if let Fact::Violation(it) = entry.fact { Some((entry.node, it)) } else { None };
        self.sim.update(|world| {
            world.journal.extract_if(.., |entry| matches!(entry.fact, Fact::Violation(_))).filter_map(taken).collect()
        })
    }

    /// For how long, so far, at least one node was at work rather than waiting to be told something.
    pub fn time_taken(&self) -> Duration {
        held(&self.sim.stopwatch).total()
    }
}

/// Faults.
impl Controls {
    /// It dies, and stays so until it is powered on again.
    pub fn kill(&self, name: &str) {
        self.sim.update(|world| world.cut_power(name));
    }

    /// Goes by the name, so it also befalls a node that is made later.
    pub fn afflict(&self, name: &str, ailment: Ailment) {
        self.sim.update(|world| world.ailments.insert((name.into(), ailment)));
    }

    pub fn cure(&self, name: &str, ailment: Ailment) {
        self.sim.update(|world| world.ailments.remove(&(name.into(), ailment)));
    }

    pub fn set_delays(&self, delays: Delays) {
        *held(&self.sim.delays) = delays;
    }

    /// Strikes the next call of a method, named as in [`Fact::Call`], on any node.
    pub fn on_call(&self, method: &str, effect: Effect) -> Fault {
        let fault = Fault::default();
        held(&self.sim.faults).waiting.push((method.into(), effect, fault.clone()));
        fault
    }

    /// Runs with the node and the method after each call that succeeds, before it is answered. Replaces an earlier hook.
    pub fn after_each_call(&self, hook: impl Fn(&str, &str) + Send + Sync + 'static) {
        held(&self.sim.faults).after_each_call = Some(Arc::new(hook));
    }
}
