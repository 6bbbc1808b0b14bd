//! Clusters, and their health.

use super::{one_line, table};
use serde_json::{Value, json};
use steading_model::state::{Action, Run};
use steading_model::target::Role;
use steading_proto::rpc::{Health, Overview, health::Node};

/// `run show` has the rest.
const LONGEST_NOTE: usize = 100;

pub fn clusters_text(overview: &Overview) -> String {
    let clusters = overview.clusters.iter().map(|it| {
        [
            format!("{}/{}", it.stack, it.name),
            it.state.clone(),
            format!("{} + {}", it.control_planes, it.workers),
            if it.kubernetes.is_empty() {
                it.distribution.clone()
            } else {
                format!("{}, Kubernetes {}", it.distribution, it.kubernetes)
            },
            it.endpoint.clone(),
            console::truncate_str(&one_line(&it.note), LONGEST_NOTE, "…").into(),
        ]
    });
    table(["CLUSTER", "STATE", "NODES", "VERSIONS", "ENDPOINT", "NOTE"], clusters)
}

pub fn clusters_json(overview: &Overview) -> Value {
    let clusters = overview.clusters.iter().map(|it| {
        json!({
            "stack": it.stack,
            "name": it.name,
            "state": it.state,
            "endpoint": it.endpoint,
            "distribution": it.distribution,
            "kubernetes": it.kubernetes,
            "control_planes": it.control_planes,
            "workers": it.workers,
            "note": it.note,
            "running": it.running,
            "quorum": it.quorum,
            "backed_up": super::runs::time(it.backed_up),
        })
    });
    clusters.collect()
}

/// For the clusters that a run has made.
pub fn advice(overview: &Overview, run: &Run) -> Vec<String> {
    let changes = || run.steps.values().filter_map(|step| step.change.as_ref());
    let is_made =
        |name: &String| changes().any(|it| it.kind == "cluster" && it.name == *name && it.action() == Action::Create);
    overview
        .clusters
        .iter()
        .filter(|cluster| is_made(&cluster.name))
        .flat_map(|cluster| cluster.advice.clone())
        .collect()
}

pub fn is_healthy(health: &Health) -> bool {
    health.problems.is_empty() && health.nodes.iter().all(|node| node.problems.is_empty())
}

fn state(node: &Node) -> String {
    let word = match node {
        Node { stopped: true, .. } => "stopped",
        Node { problems, .. } if !problems.is_empty() => "unhealthy",
        Node { ready: true, .. } => "ready",
        Node { kubelet, .. } if kubelet.is_empty() => "up",
        _ => "healthy, awaits a CNI",
    };
    format!("{word}{}", if node.cordoned { ", cordoned" } else { "" })
}

pub fn health_text(health: &Health) -> String {
    let nodes = health.nodes.iter().map(|node| {
        let problems: Vec<_> = node.problems.iter().map(|problem| one_line(problem)).collect();
        [
            node.name.clone(),
            node.role().to_string(),
            state(node),
            node.version.clone(),
            node.kubelet.clone(),
            problems.join("\n"),
        ]
    });
    let problems: String = health.problems.iter().map(|problem| format!("  {}\n", one_line(problem))).collect();
    let verdict = if is_healthy(health) { "healthy" } else { "not healthy" };
    let nodes = table(["NODE", "ROLE", "STATE", "VERSION", "KUBELET", "PROBLEM"], nodes);
    format!(
        "{nodes}\nCluster {} is {verdict}{}\n{problems}",
        health.cluster,
        if problems.is_empty() { "." } else { ":" }
    )
}

pub fn health_json(health: &Health) -> Value {
    let nodes = health.nodes.iter().map(|node| {
        json!({
            "name": node.name,
            "role": if node.role() == Role::ControlPlane { "control_plane" } else { "worker" },
            "healthy": node.problems.is_empty() && !node.stopped,
            "version": node.version,
            "kubelet": node.kubelet,
            "ready": node.ready,
            "cordoned": node.cordoned,
            "stopped": node.stopped,
            "problems": node.problems,
        })
    });
    json!({"cluster": health.cluster, "healthy": is_healthy(health), "problems": health.problems, "nodes": nodes.collect::<Value>()})
}
