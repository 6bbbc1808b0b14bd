//! A cluster's real programs, and the nodes' part in it.

mod client;
mod kubelets;
mod manifests;
mod objects;
mod servers;

pub use manifests::manifests;
pub use objects::serving_request;
pub use servers::Servers;

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use steading_talos_api::machine::BootstrapRequest;
use tokio::{net::TcpStream, process::Command, task::JoinSet};

use crate::Fact;
use crate::config::Config;
use crate::pki::Authority;
use crate::simulator::{Sim, System, listen};
use crate::world::{Node, World};
use objects::{CORDONED_BY_TALOS, is_evictable, name_of, path_of};

const PORT: u16 = 6443;

/// Starts a new cluster with this node as its only member. Its programs outlive the node.
pub fn found(system: &System, request: BootstrapRequest) -> Result<()> {
    let (config, uploaded) = (system.config()?, system.edit(|node| node.boot.snapshot.take())?);
    let snapshot = request.recover_etcd.then(|| uploaded.context("no snapshot has been uploaded")).transpose()?;
    let (cluster, stop) = system.update(|world, name| {
        let cluster = world.found(name, config.clone(), request.recover_etcd);
        (cluster, world.clusters[cluster].stop.clone())
    })?;
    let System { sim, name, .. } = system.clone();
    tokio::spawn(async move {
        let run = async {
            let busy = sim.busy();
            let snapshot = snapshot.map(|bytes| (bytes, request.recover_skip_hash_check));
            let (servers, _programs) = Servers::start(&sim.tools, &config, snapshot).await?;
            sim.update(|world| world.clusters[cluster].servers = Some(servers.clone()));
            drop(busy);
            kubelets::run(&sim, cluster, &servers.client).await
        };
        if let Some(Err(error)) = stop.run_until_cancelled(run).await {
            sim.note(&name, Fact::Trouble(format!("{error:#}")));
        }
    });
    Ok(())
}

/// Leads a control plane's port, and the VIP's while it has that, to the real API server.
pub fn expose(system: &System) {
    system.spawn(|system| {
        forward_while(system, |world, name, node| node.boot.address.filter(|_| world.serves_kubernetes(name)))
    });
    system.spawn(|system| {
        forward_while(system, |world, name, node| {
            world.member(name)?.0.vip_holder.as_ref().filter(|holder| *holder == name)?;
            node.vip()
        })
    });
}

async fn forward_while(system: System, address: fn(&World, &str, &Node) -> Option<IpAddr>) -> Result<()> {
    let route = |world: &World, node: &Node| {
        Some((address(world, &system.name, node)?, world.member(&system.name)?.0.servers.as_ref()?.address))
    };
    loop {
        let (from, to) = system.wait_for(route).await?;
        tokio::select! {
            forwarded = forward(from, to) => match forwarded? {},
            ended = system.until(|world, node| route(world, node) != Some((from, to))) => ended?,
        }
    }
}

async fn forward(from: IpAddr, to: SocketAddr) -> Result<Infallible> {
    let (listener, mut connections) = (listen((from, PORT).into()).await?, JoinSet::new());
    loop {
        let (mut client, _) = listener.accept().await?;
        while connections.try_join_next().is_some() {}
        connections.spawn(async move {
            let mut server = TcpStream::connect(to).await?;
            client.set_nodelay(true).and(server.set_nodelay(true))?;
            tokio::io::copy_bidirectional(&mut client, &mut server).await
        });
    }
}

pub async fn packed_kubeconfig(config: &Config) -> Result<Vec<u8>> {
    let (admin, cluster) =
        (Authority::at(config, "cluster.ca")?.kubernetes_admin()?, config.text("cluster.clusterName"));
    let user = format!("admin@{cluster}");
    let kubeconfig = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": user,
        "contexts": [{"name": user, "context": {"cluster": cluster, "namespace": "default", "user": user}}],
        "clusters": [{"name": cluster, "cluster": {
            "server": config.text("cluster.controlPlane.endpoint"),
            "certificate-authority-data": config.text("cluster.ca.crt"),
        }}],
        "users": [{"name": user, "user": {
            "client-certificate-data": BASE64_STANDARD.encode(admin.certificate.pem()),
            "client-key-data": BASE64_STANDARD.encode(admin.key.serialize_pem()),
        }}],
    });
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("kubeconfig"), serde_saphyr::to_string(&kubeconfig)?)?;
    let mut tar = Command::new("tar");
    Ok(tar.args(["--create", "--gzip", "--mode=600", "kubeconfig"]).current_dir(&folder).output().await?.stdout)
}

/// The API server of a node's cluster, if that answers, and the node's Node in it.
async fn look_up(sim: &Sim, name: &str) -> Option<(Arc<Servers>, Value)> {
    let (servers, hostname) = sim.read(|world| {
        let (earlier, hostname) = world.nodes[name].registered_as.clone()?;
        let cluster = world.cluster_of(name).unwrap_or(earlier);
        Some((world.clusters[cluster].servers.clone().filter(|_| world.has_api(cluster))?, hostname))
    })?;
    let node = servers.client.get(&format!("/api/v1/nodes/{hostname}")).await.ok()?;
    Some((servers, node))
}

pub async fn has_node(sim: &Sim, name: &str) -> bool {
    look_up(sim, name).await.is_some()
}

async fn evictable_pods(servers: &Servers, node: &Value) -> Result<Vec<Value>> {
    let pods = servers.client.list(&format!("/api/v1/pods?fieldSelector=spec.nodeName={}", name_of(node))).await?;
    Ok(pods.into_iter().filter(is_evictable).collect())
}

pub async fn is_undrained(sim: &Sim, name: &str) -> bool {
    let is_working = sim.read(|world| world.nodes[name].boot.kubelet.is_some());
    let Some((servers, node)) = look_up(sim, name).await.filter(|_| is_working) else { return false };
    node["spec"]["unschedulable"] != true || evictable_pods(&servers, &node).await.is_ok_and(|pods| !pods.is_empty())
}

/// As Talos does it by itself. It marks its own cordon, and after the next boot lifts only that.
pub async fn drain(system: &System) -> Result<()> {
    let (servers, node) = look_up(&system.sim, &system.name).await.context("no Node")?;
    if node["spec"]["unschedulable"] != true {
        let cordon = json!({"metadata": {"annotations": {CORDONED_BY_TALOS: "true"}}, "spec": {"unschedulable": true}});
        servers.client.patch(&format!("/api/v1/nodes/{}", name_of(&node)), &cordon).await?;
    }
    loop {
        let pods = evictable_pods(&servers, &node).await?;
        if pods.is_empty() {
            return Ok(());
        }
        for pod in pods {
            let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name_of(&pod)}});
            servers.client.create(&format!("{}/eviction", path_of(&pod)), &eviction).await.ok();
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
