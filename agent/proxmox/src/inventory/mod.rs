//! What is in the cluster, as this node sees it.

mod devices;
mod machines;
mod templates;

pub use templates::cluster_for;

use crate::Proxmox;
use crate::describing::{self, Surroundings};
use crate::node::{Loose, Method, Node, Result, parameters};
use crate::storages::Storages;
use crate::vm::Vm;
use futures::{StreamExt, TryStreamExt};
use serde_json::Value;
use std::collections::BTreeSet;
use steading_model::inventory::{Interface, Inventory, Query, Volume};
use steading_model::target::{Handover, Object};

/// pveproxy has three workers.
pub const READS_AT_ONCE: usize = 4;

impl Node {
    pub async fn status(&self, node: &str) -> Result<Value> {
        self.get(&format!("/nodes/{node}/status")).await
    }
}

/// Why machines must be emulated on a node with this status, if they must.
pub fn emulation(status: &Value) -> Option<&'static str> {
    (!status["cpuinfo"]["hvm"].flag()).then_some("its CPU offers no hardware virtualisation (no vmx or svm flag)")
}

/// Given by node and VMID. One that has just gone is left out.
pub async fn read_all(node: &Node, vms: Vec<(String, u32)>) -> Result<Vec<Vm>> {
    let reads = vms.into_iter().map(|(place, vmid)| async move { node.read(&place, vmid).await });
    let read: Vec<_> = futures::stream::iter(reads.collect::<Vec<_>>()).buffered(READS_AT_ONCE).try_collect().await?;
    Ok(read.into_iter().flatten().collect())
}

pub async fn observe(proxmox: &Proxmox, query: &Query, objects: &[&Object]) -> Result<Inventory> {
    let (node, here) = (&proxmox.node, proxmox.node.members()?.name);
    let (guests, status, storages) = futures::try_join!(node.guests(), node.status(&here), node.storages(&here))?;
    let describes = query.describe_all || !query.describe.is_empty();
    let (survey, cluster) = futures::try_join!(
        machines::survey(proxmox, &guests, objects, query.for_plan || describes),
        cluster_for(node, &guests, &query.templates, &storages)
    )?;
    let around =
        Surroundings { cluster: &cluster.id, here: &here, guests: &guests, vms: &survey.vms, storages: &storages };
    let mut inventory = Inventory {
        descriptions: describing::describe(node, query, &around).await?,
        cpus: status["cpuinfo"]["cpus"].number() as u32,
        memory: status["memory"]["total"].number(),
        emulation: emulation(&status).unwrap_or_default().into(),
        images: proxmox.images.list().into_iter().map(|image| (image.digest, image.virtual_size)).collect(),
        volumes: volumes(node, query, objects, &survey.vms, &storages).await?,
        machines: survey.machines,
        cluster: Some(cluster),
        ..Inventory::default()
    };
    if query.for_plan {
        let (interfaces, devices, volumes, next) = futures::try_join!(
            bridges(node, &here),
            devices::list(node, query, &survey.vms),
            node.volumes(&storages, None),
            node.get("/cluster/nextid")
        )?;
        let in_use: BTreeSet<_> = guests.iter().map(|guest| guest["vmid"].number()).collect();
        let borne: BTreeSet<_> = volumes.iter().map(|volume| volume["vmid"].number()).collect();
        let cluster = inventory.cluster.get_or_insert_default();
        cluster.stray_vmids = borne.difference(&in_use).map(|vmid| *vmid as u32).collect();
        cluster.lowest_vmid = next.number() as u32;
        (inventory.interfaces, inventory.devices) = (interfaces, devices);
    }
    Ok(Inventory { storages: storages.all, ..inventory })
}

/// Linux and Open vSwitch bridges, and SDN's vnets.
async fn bridges(node: &Node, here: &str) -> Result<Vec<Interface>> {
    let found =
        node.call(Method::GET, &format!("/nodes/{here}/network"), &parameters([("type", &"any_bridge")])).await?;
    let bridge = |entry: &Value| Interface {
        name: entry["iface"].text(),
        bridge: true,
        addresses: ["cidr", "cidr6"].map(|key| entry[key].text()).into_iter().filter(|it| !it.is_empty()).collect(),
    };
    Ok(found.items().iter().map(bridge).collect())
}

/// The extra disks of the assignment, and the images that were asked for.
async fn volumes(
    node: &Node,
    query: &Query,
    objects: &[&Object],
    vms: &[Vm],
    storages: &Storages,
) -> Result<Vec<Volume>> {
    let mut volumes = Vec::new();
    for (object, disk) in objects.iter().filter_map(|object| Some((object, object.disk()?))) {
        let owner = match vms.iter().find(|vm| vm.disk(&object.id).is_some()) {
            Some(owner) => Ok(Some(owner.clone())),
            None => node.owner(disk).await,
        };
        let located = match owner {
            // It is adopted before its machine, whose mark is the first to list it.
            Ok(Some(owner)) if object.handover() == Handover::Adopt && owner.mark.id.is_empty() => {
                Ok(owner.attached(&object.adopted).ok().map(|drive| (owner, drive)))
            }
            Ok(owner) => crate::work::locate_disk(node, object, owner.as_ref()).await,
            Err(error) => Err(error),
        };
        let name = object.platform_name.clone();
        match located {
            Ok(found) => volumes.extend(found.map(|(_, drive)| Volume {
                pool: drive.storage().into(),
                name,
                size: drive.size(),
                location: drive.volume().into(),
                ..Volume::default()
            })),
            // It is with a VM whose node is silent, and silence is not absence.
            Err(_) => volumes.push(Volume {
                pool: disk.storage().platform_name.clone(),
                name,
                size: disk.size,
                ..Volume::default()
            }),
        }
    }
    let is_disk = |name: &String| objects.iter().any(|object| object.platform_name == *name);
    let is_running = |name: &String| storages.all.iter().any(|found| found.platform_name == *name && found.active);
    for asked in query.volumes.iter().filter(|asked| !is_disk(&asked.name) && is_running(&asked.pool)) {
        let size = node.volume_size(&asked.pool, &asked.name).await?;
        volumes.extend(size.map(|size| Volume {
            pool: asked.pool.clone(),
            name: asked.name.clone(),
            size,
            ..Volume::default()
        }));
    }
    Ok(volumes)
}
