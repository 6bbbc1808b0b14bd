//! The cluster, with what it takes to choose a route from a template.

use super::read_all;
use crate::node::{Loose, Node, Result};
use crate::storages::Storages;
use crate::vm::Vm;
use serde_json::Value;
use steading_model::Hasher;
use steading_model::inventory::{self, Cluster, Storage, Template};
use steading_model::route::BASE_VMIDS;
use steading_model::target::Firmware;

impl Node {
    /// Joining a cluster gives a node that cluster's CA, and no two others have the same.
    pub fn cluster_id(&self) -> Result<String> {
        let mut id = Hasher::like("");
        id.update(&self.cluster_file("pve-root-ca.pem")?);
        Ok(id.finish()["sha256:".len()..][..16].into())
    }
}

/// `names` are those of the templates to look for, or their VMIDs. `storages` are this node's.
pub async fn cluster_for(node: &Node, guests: &[Value], names: &[String], storages: &Storages) -> Result<Cluster> {
    let members = node.members()?;
    let vmids = guests.iter().map(|guest| guest["vmid"].number() as u32);
    let mut cluster = Cluster {
        id: node.cluster_id()?,
        node: members.name.clone(),
        quorate: members.quorate,
        bases: vmids.filter(|vmid| BASE_VMIDS.contains(vmid)).collect(),
        ..Cluster::default()
    };
    // The list learns a VM's name only some seconds after it is made or renamed.
    let by_name = names.iter().any(|name| name.parse::<u32>().is_err());
    let may_match = |guest: &&Value| {
        let unnamed = by_name && guest["name"].is_null();
        guest["type"] == "qemu"
            && (unnamed || names.contains(&guest["name"].text()) || names.contains(&guest["vmid"].text()))
    };
    let candidates = guests.iter().filter(may_match).map(|guest| (guest["node"].text(), guest["vmid"].number() as u32));
    let found = read_all(node, candidates.filter(|(place, _)| members.is_online(place)).collect()).await?;
    let is_asked_for = |vm: &&Vm| names.iter().any(|name| name == vm.get("name") || *name == vm.vmid.to_string());
    for vm in found.iter().filter(|vm| vm.is_template()).filter(is_asked_for) {
        if vm.node != members.name && !cluster.other_nodes.contains_key(&vm.node) {
            cluster
                .other_nodes
                .insert(vm.node.clone(), inventory::Storages { storages: node.storages(&vm.node).await?.all });
        }
        let there = cluster.other_nodes.get(&vm.node).map_or(&storages.all, |other| &other.storages);
        cluster.templates.push(template(vm, there));
    }
    Ok(cluster)
}

fn template(vm: &Vm, storages: &[Storage]) -> Template {
    let boot = vm.first_bootable();
    let (media, disks): (Vec<_>, Vec<_>) = vm
        .drives()
        .filter(|drive| drive.is_attached() && !drive.storage().is_empty())
        .partition(|drive| drive.is_cdrom());
    let is_on = |name: &str, fits: fn(&Storage) -> bool| {
        storages.iter().any(|found| found.platform_name == name && fits(found))
    };
    Template {
        vmid: vm.vmid,
        name: vm.get("name").into(),
        node: vm.node.clone(),
        digest: vm.get("digest").into(),
        storages: boot.iter().chain(&disks).map(|disk| disk.storage().to_owned()).collect(),
        size: boot.map_or(0, |boot| boot.size()),
        can_link: disks
            .iter()
            .all(|disk| is_on(disk.storage(), Storage::can_link) && (disk.is_base() || !disk.is_disk())),
        firmware: if vm.get("bios") == "ovmf" { Firmware::Uefi } else { Firmware::Bios }.into(),
        has_local_medium: media.iter().any(|medium| !is_on(medium.storage(), |found| found.shared)),
    }
}
