//! Plays all kubelets of a cluster, and the controllers that notice when one is gone.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use reqwest::StatusCode;
use serde_json::{Value, json};
use steading_talos_api::resources::STATIC_PODS;
use tokio::{sync::Notify, time::Instant};

use super::client::{Client, Refused};
use super::{manifests, objects::*};
use crate::config::{Config, items, text};
use crate::simulator::{Sim, System};
use crate::world::{Kubelet, Node, StaticPod, World};
use crate::{Ailment, Fact, Violation};

const NODES: &str = "/api/v1/nodes";
const PODS: &str = "/api/v1/pods";
const CNI_NAMES: [&str; 4] = ["flannel", "cilium", "calico", "canal"];
const RETRY: Duration = Duration::from_millis(100);

/// A node whose kubelet runs, at the start of a pass.
struct Running {
    system: System,
    kubelet: Kubelet,
    config: Arc<Config>,
    hostname: String,
    address: IpAddr,
    boot_id: String,
    talos: String,
    static_pods: [StaticPod; 3],
    is_going_down: bool,
    is_sick: bool,
}

struct Kubelets<'a> {
    sim: &'a Arc<Sim>,
    cluster: usize,
    client: &'a Client,
    created: BTreeSet<String>,
    /// When each thing that takes a while will be over.
    deadlines: BTreeMap<String, Instant>,
    awaited: BTreeMap<String, Instant>,
    has_pods_in_motion: bool,
}

pub async fn run(sim: &Arc<Sim>, cluster: usize, client: &Client) -> Result<()> {
    let stirred = Notify::new();
    let mut cordoned = BTreeSet::new();
    let nodes = client.watch(NODES, |line| {
        note_event(sim, &serde_json::from_slice(line).unwrap_or_default(), &mut cordoned);
        stirred.notify_one();
    });
    let (created, deadlines, awaited) = Default::default();
    let kubelets = Kubelets { sim, cluster, client, created, deadlines, awaited, has_pods_in_motion: false };
    tokio::select! {
        ended = nodes => ended,
        ended = client.watch(PODS, |_| stirred.notify_one()) => ended,
        ended = kubelets.keep_up(&stirred) => ended,
    }
}

fn note_event(sim: &Sim, event: &Value, cordoned: &mut BTreeSet<String>) {
    let (node, name) = (&event["object"], name_of(&event["object"]));
    if event["type"] == "DELETED" {
        sim.note(name, Fact::NodeDeleted);
        let is_working = |node: &Node| node.boot.hostname == name && node.boot.kubelet.is_some();
        if !cordoned.remove(name) && sim.read(|world| world.nodes.values().any(is_working)) {
            sim.note(name, Fact::Violation(Violation::Undrained));
        }
    } else if node["spec"]["unschedulable"] == true {
        cordoned.insert(name.into()).then(|| sim.note(name, Fact::Cordoned));
    } else if cordoned.remove(name) {
        sim.note(name, Fact::Uncordoned);
    }
}

impl Kubelets<'_> {
    async fn keep_up(mut self, stirred: &Notify) -> Result<()> {
        let mut changed = self.sim.changed.subscribe();
        loop {
            let busy = self.sim.busy();
            self.has_pods_in_motion = false;
            let outcome = self.pass().await;
            self.deadlines = std::mem::take(&mut self.awaited);
            let mut alarm = self.deadlines.values().copied().min();
            if let Err(error) = outcome {
                let status = error.downcast_ref::<Refused>().map(|refused| refused.0);
                if !matches!(status, Some(StatusCode::NOT_FOUND | StatusCode::CONFLICT)) {
                    self.sim.note("kubelets", Fact::Trouble(format!("{error:#}")));
                }
                alarm = Some(Instant::now() + RETRY);
            }
            let _busy = Some(busy).filter(|_| self.has_pods_in_motion);
            tokio::select! {
                () = stirred.notified() => {}
                _ = changed.changed() => {}
                () = tokio::time::sleep_until(alarm.unwrap_or_else(Instant::now)), if alarm.is_some() => {}
            }
        }
    }

    /// Whether this has been asked in every pass for that long.
    fn has_lasted(&mut self, what: String, duration: Duration) -> bool {
        let deadline = self.deadlines.get(&what).copied().unwrap_or_else(|| Instant::now() + duration);
        let is_over = deadline <= Instant::now();
        if !is_over {
            self.awaited.insert(what, deadline);
        }
        is_over
    }

    fn running(&self, world: &World, name: &str) -> Option<Running> {
        let boot = &world.nodes[name].boot;
        world.cluster_of(name).filter(|cluster| *cluster == self.cluster)?;
        Some(Running {
            system: System { sim: self.sim.clone(), name: name.into(), stop: boot.stop.clone() },
            kubelet: boot.kubelet.clone()?,
            config: boot.config.clone()?,
            hostname: boot.hostname.clone(),
            address: boot.address?,
            boot_id: boot.id.clone(),
            talos: boot.release.clone()?.version,
            static_pods: boot.static_pods.clone(),
            is_going_down: boot.is_going_down(),
            is_sick: world.suffers(name, Ailment::NotReady),
        })
    }

    async fn pass(&mut self) -> Result<()> {
        let running: Option<Vec<_>> = self.sim.read(|world| {
            world.has_api(self.cluster).then(|| world.nodes.keys().filter_map(|it| self.running(world, it)).collect())
        });
        let Some(running) = running else { return Ok(()) };
        for it in running.iter().filter(|it| it.static_pods[0].running.is_some()) {
            self.create_manifests(&it.config).await?;
        }
        for it in running.iter().filter(|it| !it.kubelet.has_registered) {
            self.register(it).await?;
        }
        // Pods first, so that none seems to be on a Node that is missing.
        let (pods, nodes) = (self.client.list(PODS).await?, self.client.list(NODES).await?);
        for node in &nodes {
            let own: Vec<_> = pods.iter().filter(|pod| pod["spec"]["nodeName"] == name_of(node)).collect();
            match running.iter().find(|it| it.hostname == name_of(node)) {
                Some(it) => self.tend(it, node, &own).await?,
                None => self.miss(node, &own).await?,
            }
        }
        for pod in &pods {
            let host = text(&pod["spec"]["nodeName"]);
            if !host.is_empty() && !nodes.iter().any(|node| name_of(node) == host) {
                self.client.delete_at_once(&path_of(pod)).await?;
                if is_evictable(pod) && running.iter().any(|it| it.hostname == host) {
                    self.sim.note(host, Fact::Violation(Violation::Undrained));
                }
            }
        }
        Ok(())
    }

    /// Talos creates what is missing, and never updates anything.
    async fn create_manifests(&mut self, config: &Config) -> Result<()> {
        for (id, objects) in manifests(config) {
            if !self.created.contains(&id) {
                for object in objects {
                    self.client.create_object(&object).await?;
                }
                self.created.insert(id);
            }
        }
        Ok(())
    }

    async fn register(&self, it: &Running) -> Result<()> {
        let Running { hostname, system, .. } = it;
        let taints = [json!({"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"})];
        self.client.create(NODES, &json!({"metadata": {"name": hostname}, "spec": {"taints": taints}})).await?;
        let is_first = system.edit(|node| {
            node.boot.kubelet.iter_mut().for_each(|kubelet| kubelet.has_registered = true);
            node.has_served = true;
            node.registered_as.replace((self.cluster, hostname.clone())).is_none()
        });
        if is_first.unwrap_or(false) {
            self.sim.note(hostname, Fact::Registered);
            if it.config.rotates_serving_certificate() {
                // As with a real kubelet, the Node has its addresses by then.
                self.client.patch(&format!("{NODES}/{hostname}/status"), &node_status(it, false)).await?;
                let request = serving_request(hostname, &[hostname, &it.address.to_string()])?;
                let path = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
                self.client.create_as_node(hostname, path, &request).await?;
            }
        }
        Ok(())
    }

    async fn tend(&mut self, it: &Running, node: &Value, pods: &[&Value]) -> Result<()> {
        let is_cni = |pod: &&Value| is_daemon(pod) && CNI_NAMES.iter().any(|cni| name_of(pod).contains(cni));
        let has_cni =
            it.config.cni() == "custom" || pods.iter().copied().filter(is_cni).any(|pod| readiness(pod) == "True");
        let is_ready = has_cni && !it.is_sick;
        let (path, status) = (format!("{NODES}/{}", it.hostname), node_status(it, is_ready));
        let (seen, wanted) = (&node["status"]["nodeInfo"], &status["status"]["nodeInfo"]);
        self.shape(node, Some(it), (!is_ready).then_some("not-ready")).await?;
        if readiness(node) != readiness(&status)
            || ["bootID", "kubeletVersion"].iter().any(|key| seen[key] != wanted[key])
        {
            self.client.patch(&format!("{path}/status"), &status).await?;
            is_ready.then(|| self.sim.note(&it.hostname, Fact::Ready));
        }
        if it.kubelet.is_ready != is_ready {
            it.system.edit(|node| node.boot.kubelet.iter_mut().for_each(|kubelet| kubelet.is_ready = is_ready)).ok();
        }

        let revisions = STATIC_PODS.iter().zip(&it.static_pods);
        let mirrors: Vec<_> =
            revisions.filter_map(|((name, _), pod)| Some(mirror_pod(name, node, pod.running.as_ref()?))).collect();
        for mirror in mirrors.iter().filter(|mirror| !pods.iter().any(|pod| is_same_mirror(pod, mirror))) {
            if pods.iter().any(|pod| name_of(pod) == name_of(mirror)) {
                self.client.delete_at_once(&path_of(mirror)).await?;
            }
            self.client.create("/api/v1/namespaces/kube-system/pods", mirror).await?;
        }
        let has_stopped = |pod: &Value| !mirrors.iter().any(|mirror| name_of(mirror) == name_of(pod));
        for pod in pods {
            let can_run = match is_mirror(pod) {
                true => mirrors.iter().any(|mirror| is_same_mirror(pod, mirror)),
                false => has_cni || pod["spec"]["hostNetwork"] == true,
            };
            if is_terminating(pod) || (can_run && readiness(pod) != "True") {
                self.start_or_end(it, pod).await?;
            } else if is_mirror(pod) && readiness(pod) == "True" && has_stopped(pod) {
                self.client.patch(&format!("{}/status", path_of(pod)), &condition_patch("False", "", "")).await?;
            }
        }
        Ok(())
    }

    async fn start_or_end(&mut self, it: &Running, pod: &Value) -> Result<()> {
        let what = format!("{} {}", pod["metadata"]["uid"], is_terminating(pod));
        if !self.has_lasted(what, self.sim.delays().pod) {
            self.has_pods_in_motion = true;
        } else if is_terminating(pod) {
            self.sim.note(&it.hostname, Fact::PodEnded(name_of(pod).into()));
            self.client.delete_at_once(&path_of(pod)).await?;
        } else {
            self.client.patch(&format!("{}/status", path_of(pod)), &running_status(pod, it.address)).await?;
        }
        Ok(())
    }

    /// Its pods never finish terminating.
    async fn miss(&mut self, node: &Value, pods: &[&Value]) -> Result<()> {
        if readiness(node) == "Unknown" || !self.has_lasted(name_of(node).into(), self.sim.delays().heartbeat) {
            return Ok(());
        }
        self.shape(node, None, Some("unreachable")).await?;
        for pod in pods {
            self.client.patch(&format!("{}/status", path_of(pod)), &condition_patch("False", "", "")).await?;
        }
        let unknown = condition_patch("Unknown", "NodeStatusUnknown", "Kubelet stopped posting node status.");
        self.client.patch(&format!("{NODES}/{}/status", name_of(node)), &unknown).await.map(drop)
    }

    /// Sets the labels and taints that follow from its config and its health, and lifts Talos's own cordon.
    async fn shape(&self, node: &Value, it: Option<&Running>, ill: Option<&str>) -> Result<()> {
        let mut shaped = json!({"metadata": node["metadata"], "spec": node["spec"]});
        let mut keys: BTreeSet<_> =
            items(&node["spec"]["taints"]).map(|taint| text(&taint["key"]).to_owned()).collect();
        let before = (shaped.clone(), keys.clone());
        keys.retain(|key| !key.starts_with("node.kubernetes.io/") && (key != CONTROL_PLANE || it.is_none()));
        keys.extend(ill.map(|condition| format!("node.kubernetes.io/{condition}")));
        if let Some(Running { config, hostname, is_going_down, .. }) = it {
            let labels = &mut shaped["metadata"]["labels"];
            (labels["kubernetes.io/hostname"], labels["kubernetes.io/os"]) = (json!(hostname), json!("linux"));
            for (key, value) in config.at("machine.nodeLabels").as_object().into_iter().flatten() {
                labels[key] = value.as_str().map_or_else(|| value.to_string(), str::to_owned).into();
            }
            if config.is_control_plane() {
                labels[CONTROL_PLANE] = json!("");
                keys.extend(
                    (config.at("cluster.allowSchedulingOnControlPlanes") != true).then(|| CONTROL_PLANE.into()),
                );
            }
            if !is_going_down && !node["metadata"]["annotations"][CORDONED_BY_TALOS].is_null() {
                shaped["metadata"]["annotations"][CORDONED_BY_TALOS] = Value::Null;
                shaped["spec"]["unschedulable"] = false.into();
            }
        }
        if (&shaped, &keys) != (&before.0, &before.1) {
            shaped["spec"]["taints"] = keys.iter().map(|key| json!({"key": key, "effect": "NoSchedule"})).collect();
            self.client.patch(&format!("{NODES}/{}", name_of(node)), &shaped).await?;
        }
        Ok(())
    }
}

fn node_status(it: &Running, is_ready: bool) -> Value {
    let conditions = match is_ready {
        true => ready_condition("True", "KubeletReady", "kubelet is posting ready status"),
        false => ready_condition("False", "KubeletNotReady", "container runtime network not ready"),
    };
    let room = json!({"cpu": "4", "memory": "8Gi", "pods": "110"});
    json!({"status": {
        "conditions": conditions, "capacity": room, "allocatable": room,
        "addresses": [{"type": "InternalIP", "address": it.address}, {"type": "Hostname", "address": it.hostname}],
        "nodeInfo": {"bootID": it.boot_id, "kubeletVersion": it.kubelet.version, "osImage": format!("Talos ({})", it.talos)},
    }})
}
