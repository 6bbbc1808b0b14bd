//! A node from power to running services.

use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result};
use steading_talos_api::resources::STATIC_PODS;

use crate::config::{Config, text};
use crate::etcd::Etcd;
use crate::pki::{self, Authority};
use crate::simulator::{Sim, System, random_uuid};
use crate::world::{Boot, Kubelet, Node, Revision, World};
use crate::{Ailment, Fact, Seed, Stage, api, kubernetes};

/// The sections of the config for [`STATIC_PODS`].
const POD_SETTINGS: [&str; 3] = ["cluster.apiServer", "cluster.controllerManager", "cluster.scheduler"];

pub fn begin(sim: &Arc<Sim>, world: &mut World, name: &str) {
    world.cut_power(name);
    let node = world.node(name);
    node.halted = false;
    node.boot = Boot {
        id: random_uuid(),
        since: Some(SystemTime::now()),
        release: node.disk.release.clone(),
        ..Boot::default()
    };
    System { sim: sim.clone(), name: name.into(), stop: node.boot.stop.clone() }.spawn(start);
}

async fn start(system: System) -> Result<()> {
    let release = system.read(|_, node| node.boot.release.clone())?.context("no bootable device")?;
    system.until(|world, _| !world.suffers(&system.name, Ailment::NoBoot)).await?;
    system.sim.spend(|delays| delays.boot).await;
    system.sim.note(&system.name, Fact::Booted(release.version));
    let config = acquire_config(&system).await?;
    system.edit(|node| {
        node.boot.activate(config.clone());
        (node.disk.config, node.boot.stage) = (Some(config.clone()), Stage::Booting);
        configure_network(node);
    })?;
    system.spawn(run_apid);

    system.sim.spend(|delays| delays.services).await;
    system.edit(|node| node.boot.allows_bootstrap = true)?;
    system.sim.spend(|delays| delays.services).await;
    system.until(|world, _| !world.suffers(&system.name, Ailment::NoTime)).await?;
    system.edit(|node| node.boot.has_time = true)?;

    system.spawn(run_kubelet);
    if config.is_control_plane() {
        system.spawn(run_etcd);
        system.spawn(render_manifests);
        (0..POD_SETTINGS.len()).for_each(|index| system.spawn(|system| run_static_pod(system, index)));
        kubernetes::expose(&system);
    }
    Ok(())
}

fn configure_network(Node { machine, boot, .. }: &mut Node) {
    let (config, seed) = (boot.config.as_deref(), machine.seed.as_ref());
    let fixed = config.and_then(|it| it.address(&machine.mac)).or(seed.and_then(|it| it.address(&machine.mac)));
    boot.address = fixed.or(machine.lease);
    let chosen = config.and_then(Config::hostname).map(str::to_owned).or(seed.and_then(Seed::hostname));
    let invented = || format!("talos-{}", boot.address.map(|it| it.to_string().replace('.', "-")).unwrap_or_default());
    boot.hostname = chosen.unwrap_or_else(invented);
}

/// A stored config wins over user-data, and with neither the node waits to be sent one.
async fn acquire_config(system: &System) -> Result<Arc<Config>> {
    let (stored, seed) = system.read(|_, node| (node.disk.config.clone(), node.machine.seed.clone()))?;
    if let Some(config) = stored {
        return Ok(config);
    } else if let Some(text) = seed.as_ref().and_then(Seed::config) {
        let _busy = system.sim.busy();
        return Ok(Config::load(&system.sim.tools, text).await.context("user-data is no valid config")?.into());
    }
    let address = system.edit(|node| {
        node.boot.stage = Stage::Maintenance;
        configure_network(node);
        node.boot.address
    })?;
    let address = address.context("no address")?;
    system.sim.note(&system.name, Fact::Maintenance);
    let applied = async {
        let config = system.wait_for(|_, node| node.disk.config.clone()).await?;
        system.sim.spend(|delays| delays.linger).await;
        Ok(config)
    };
    tokio::select! {
        served = api::serve(system, address, pki::maintenance(address.to_string())?) => match served? {},
        config = applied => config,
    }
}

/// A worker gets its certificate from a control plane, which it finds through the Kubernetes API.
async fn run_apid(system: System) -> Result<()> {
    let config = system.config()?;
    let signer = system.wait_for(|world, _| {
        if config.is_control_plane() {
            return Some(config.clone());
        }
        let cluster = world.cluster_of(&system.name).filter(|cluster| world.has_api(*cluster))?;
        Some(world.clusters[cluster].config.clone())
            .filter(|it| it.agrees(&config, ["machine.ca.crt", "machine.token"]))
    });
    let authority = Authority::at(&*signer.await?, "machine.ca")?;
    let (address, hostname) = system.read(|_, node| (node.boot.address, node.boot.hostname.clone()))?;
    let address = address.context("no address")?;
    let tls = authority.apid(config.names("machine.certSANs").chain([address.to_string(), hostname]).collect())?;
    system.edit(|node| node.boot.apid = true)?;
    match api::serve(&system, address, tls).await? {}
}

async fn run_etcd(system: System) -> Result<()> {
    let name = &system.name;
    let is_well = |world: &World| !world.suffers(name, Ailment::NoEtcd);
    while system.read(|_, node| node.disk.etcd.is_none())? {
        let can_start = |world: &World, node: &Node| node.boot.bootstrap.is_some() || world.would_admit(name).is_some();
        system.until(|world, node| is_well(world) && can_start(world, node)).await?;
        match system.edit(|node| node.boot.bootstrap.take())? {
            Some(request) => kubernetes::found(&system, request)?,
            None => drop(system.update(World::join)?),
        }
    }
    loop {
        system.sim.spend(|delays| delays.etcd).await;
        system.until(|world, _| world.member(name).is_some_and(|(cluster, _)| cluster.servers.is_some())).await?;
        system.edit(|node| node.boot.etcd = Etcd::Running)?;
        if system.read(|world, _| world.member(name).is_some_and(|(_, member)| member.is_learner))? {
            system.sim.spend(|delays| delays.etcd).await;
            system.until(|world, _| world.reach(name, true).is_ok()).await?;
            system.update(World::promote)?;
        }
        system.until(|world, node| node.boot.etcd == Etcd::Failed && is_well(world)).await?;
    }
}

async fn until_changed(system: &System, old: &Config, path: &str) -> Result<()> {
    system.until(|_, node| node.boot.config.as_ref().is_some_and(|new| new.at(path) != old.at(path))).await?;
    system.sim.spend(|delays| delays.reaction).await;
    Ok(())
}

async fn render_manifests(system: System) -> Result<()> {
    loop {
        let config = system.config()?;
        system.edit(|node| node.boot.manifests = Some(config.clone()))?;
        until_changed(&system, &config, "cluster").await?;
    }
}

async fn run_kubelet(system: System) -> Result<()> {
    loop {
        system.sim.spend(|delays| delays.pod).await;
        let config = system.config()?;
        let version = config.text("machine.kubelet.image").rsplit(':').next().unwrap_or_default().to_owned();
        system.sim.note(&system.name, Fact::KubeletStarted(version.clone()));
        system.edit(|node| {
            node.boot.kubelet =
                Some(Kubelet { version, since: SystemTime::now(), has_registered: false, is_ready: false })
        })?;
        until_changed(&system, &config, "machine.kubelet").await?;
        system.edit(|node| node.boot.kubelet = None)?;
    }
}

async fn run_static_pod(system: System, index: usize) -> Result<()> {
    let path = POD_SETTINGS[index];
    for version in 1.. {
        let config = system.config()?;
        let revision = Revision { version, image: text(&config.at(path)["image"]).into() };
        system.edit(|node| node.boot.static_pods[index].wanted = Some(revision.clone()))?;
        if version > 1 {
            system.sim.spend(|delays| delays.reaction).await;
            system.edit(|node| node.boot.static_pods[index].running = None)?;
        }
        let servers = system.wait_for(|world, node| {
            let can_start = node.boot.kubelet.is_some() && world.etcd_is_healthy(&system.name);
            world.member(&system.name).filter(|_| can_start)?.0.servers.clone()
        });
        let servers = servers.await?;
        let busy = system.sim.busy();
        system.sim.spend(|delays| delays.pod).await;
        if let Some(flag) = servers.unknown_flag(STATIC_PODS[index].0, &config.at(path)["extraArgs"]).await? {
            system.sim.note(&system.name, Fact::Trouble(format!("{}: unknown flag: --{flag}", revision.image)));
            drop(busy);
            until_changed(&system, &config, path).await?;
            continue;
        }
        if index == 0 {
            let own =
                system.read(|_, node| (node.boot.address.map(|it| it.to_string()), node.boot.hostname.clone()))?;
            let names = config.names("cluster.apiServer.certSANs").chain(config.endpoint_host());
            servers.answer_as(names.chain(own.0).chain([own.1]).collect()).await?;
        }
        system.sim.note(&system.name, Fact::StaticPodStarted(revision.image.clone()));
        system.edit(|node| node.boot.static_pods[index].running = Some(revision))?;
        drop(busy);
        until_changed(&system, &config, path).await?;
    }
    Ok(())
}
