//! The state of all nodes, and what follows from it at once.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use prost::Message;
use steading_talos_api::machine::{BootstrapRequest, Event, MachineStatusEvent, machine_status_event};
use steading_talos_api::{MachineStatusSpec, MachineStatusStatus, UnmetCondition};
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::etcd::{Cluster, Etcd, Seat};
use crate::{Ailment, Entry, Fact, Machine, Release, Stage};

#[derive(Default)]
pub struct World {
    pub nodes: BTreeMap<String, Node>,
    /// One for each time that etcd was founded.
    pub clusters: Vec<Cluster>,
    pub ailments: BTreeSet<(String, Ailment)>,
    pub journal: Vec<Entry>,
}

pub struct Node {
    pub machine: Machine,
    pub disk: Disk,
    pub boot: Boot,
    /// It has switched itself off.
    pub halted: bool,
    /// It has been part of a cluster, whatever has been wiped since.
    pub has_served: bool,
    /// The cluster in which it last made its Node, and the name of that.
    pub registered_as: Option<(usize, String)>,
}

#[derive(Default)]
pub struct Disk {
    pub release: Option<Release>,
    pub config: Option<Arc<Config>>,
    pub etcd: Option<Seat>,
}

/// What is lost with the power. The default is a node that is off.
#[derive(Default)]
pub struct Boot {
    pub id: String,
    pub since: Option<SystemTime>,
    pub stop: CancellationToken,
    pub release: Option<Release>,
    pub stage: Stage,
    pub hostname: String,
    pub address: Option<IpAddr>,
    pub config: Option<Arc<Config>>,
    pub config_version: u64,
    pub apid: bool,
    pub allows_bootstrap: bool,
    pub has_time: bool,
    pub bootstrap: Option<BootstrapRequest>,
    pub snapshot: Option<Vec<u8>>,
    pub etcd: Etcd,
    pub kubelet: Option<Kubelet>,
    pub static_pods: [StaticPod; 3],
    /// The config that a control plane's bootstrap manifests were last rendered from.
    pub manifests: Option<Arc<Config>>,
    pub pulled: BTreeSet<String>,
    pub status: MachineStatusSpec,
    pub events: Vec<Event>,
}

#[derive(Clone)]
pub struct Kubelet {
    pub version: String,
    pub since: SystemTime,
    /// It does that once.
    pub has_registered: bool,
    pub is_ready: bool,
}

#[derive(Clone, Default)]
pub struct StaticPod {
    pub wanted: Option<Revision>,
    pub running: Option<Revision>,
}

#[derive(Clone, PartialEq)]
pub struct Revision {
    pub version: u64,
    pub image: String,
}

impl Node {
    pub fn vip(&self) -> Option<IpAddr> {
        self.boot.config.as_ref()?.vip(&self.machine.mac)
    }
}

impl Boot {
    pub fn is_control_plane(&self) -> bool {
        self.config.as_ref().is_some_and(|config| config.is_control_plane())
    }

    pub fn is_going_down(&self) -> bool {
        matches!(self.stage, Stage::Rebooting | Stage::ShuttingDown | Stage::Resetting | Stage::Upgrading)
    }

    pub fn minor(&self) -> u32 {
        self.release.as_ref().map_or(0, Release::minor)
    }

    pub fn activate(&mut self, config: Arc<Config>) {
        self.config = Some(config);
        self.config_version += 1;
    }

    pub fn publish(&mut self, kind: &str, event: &impl Message, actor: &str) {
        let data = prost_types::Any { type_url: format!("talos/runtime/machine.{kind}"), value: event.encode_to_vec() };
        let id = format!("{:020}", self.events.len() * 10);
        self.events.push(Event { metadata: None, data: Some(data), id, actor_id: actor.into() });
    }
}

impl World {
    pub fn node(&mut self, name: &str) -> &mut Node {
        self.nodes.get_mut(name).unwrap_or_else(|| panic!("there is no node {name}"))
    }

    pub fn note(&mut self, node: &str, fact: Fact) {
        self.journal.push(Entry { at: Instant::now(), node: node.into(), fact });
    }

    pub fn suffers(&self, name: &str, ailment: Ailment) -> bool {
        self.ailments.contains(&(name.into(), ailment))
    }

    pub fn cut_power(&mut self, name: &str) {
        let boot = std::mem::take(&mut self.node(name).boot);
        boot.stop.cancel();
        if !boot.id.is_empty() {
            self.note(name, Fact::Down);
        }
    }

    pub fn settle(&mut self) {
        self.settle_etcd();
        for name in self.nodes.keys().cloned().collect::<Vec<_>>() {
            let has_services = self.missing_services(&name).is_empty();
            let boot = &mut self.node(&name).boot;
            if boot.stage == Stage::Booting && has_services {
                boot.stage = Stage::Running;
            }
            let status = self.machine_status(&name);
            let boot = &mut self.node(&name).boot;
            if status != boot.status {
                let ready = status.status.as_ref().map(|it| machine_status_event::MachineStatus { ready: it.ready });
                boot.publish("MachineStatusEvent", &MachineStatusEvent { stage: status.stage, status: ready }, "");
                boot.status = status;
            }
        }
    }

    fn missing_services(&self, name: &str) -> Vec<&'static str> {
        let boot = &self.nodes[name].boot;
        let etcd = !boot.is_control_plane() || self.etcd_is_healthy(name);
        let services = [("apid", boot.apid), ("etcd", etcd), ("kubelet", boot.kubelet.is_some())];
        services.into_iter().filter(|(_, is_up)| !is_up).map(|(service, _)| service).collect()
    }

    fn machine_status(&self, name: &str) -> MachineStatusSpec {
        let (boot, missing) = (&self.nodes[name].boot, self.missing_services(name));
        let has_pods = !boot.is_control_plane() || boot.static_pods.iter().all(|pod| pod.running.is_some());
        let is_ready = boot.kubelet.as_ref().is_some_and(|kubelet| kubelet.is_ready);
        let conditions = [
            ("time", boot.has_time, "time is not synced".into()),
            ("services", missing.is_empty(), format!("{} not healthy", missing.join(", "))),
            ("staticPods", has_pods, "kube-system/kube-apiserver not ready".into()),
            ("nodeReady", is_ready, format!("node {:?} is not ready", boot.hostname)),
        ];
        let is_judged = matches!(boot.stage, Stage::Booting | Stage::Running);
        let unmet = conditions.into_iter().filter(|(_, is_met, _)| is_judged && !is_met);
        let unmet_conditions: Vec<_> =
            unmet.map(|(name, _, reason)| UnmetCondition { name: name.into(), reason }).collect();
        let status = MachineStatusStatus { ready: unmet_conditions.is_empty(), unmet_conditions };
        MachineStatusSpec { stage: boot.stage.into(), status: Some(status) }
    }
}
