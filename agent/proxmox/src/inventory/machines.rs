//! The cluster's VMs and containers, and how those of the assignment differ from their machines.

use super::read_all;
use crate::Proxmox;
use crate::node::{Loose, Result};
use crate::settings::{self, Facts};
use crate::vm::Vm;
use crate::vm::properties::{Properties, family};
use crate::work::{Origin, iso_name, list_snapshots};
use futures::future::try_join_all;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use steading_model::inventory::{self, Difference, Nic, Power};
use steading_model::target::{Machine, Object};

pub struct Survey {
    pub machines: Vec<inventory::Machine>,
    /// Those whose configs were read.
    pub vms: Vec<Vm>,
}

/// Reading a config is a call, so it is done for the assignment's VMs and, if `thorough`, for this node's.
pub async fn survey(proxmox: &Proxmox, guests: &[Value], objects: &[&Object], thorough: bool) -> Result<Survey> {
    let (node, members) = (&proxmox.node, proxmox.node.members()?);
    let mut assigned: BTreeMap<u32, Vec<&Object>> = BTreeMap::new();
    for (object, plan) in objects.iter().filter_map(|object| Some((*object, object.machine()?.proxmox.as_ref()?))) {
        assigned.entry(plan.vmid).or_default().push(object);
    }
    let place = |guest: &Value| (guest["node"].text(), guest["vmid"].number() as u32);
    let to_read = guests.iter().filter(|guest| guest["type"] == "qemu").map(place).filter(|(node, vmid)| {
        members.is_online(node) && (assigned.contains_key(vmid) || (thorough && *node == members.name))
    });
    let to_read: Vec<_> = to_read.collect();
    // The cluster's list is up to 10 s old, and a node's own is not.
    let nodes: BTreeSet<_> = to_read.iter().map(|(node, _)| node.clone()).collect();
    let lists =
        try_join_all(nodes.into_iter().map(|name| async move { node.get(&format!("/nodes/{name}/qemu")).await }));
    let (vms, lists) = futures::try_join!(read_all(node, to_read), lists)?;
    let fresh: BTreeMap<_, _> =
        lists.iter().flat_map(Loose::items).map(|entry| (entry["vmid"].number() as u32, entry)).collect();
    let by_vmid: BTreeMap<_, _> = vms.iter().map(|vm| (vm.vmid, vm)).collect();

    let machines = guests.iter().map(|guest| {
        let (node, vmid) = place(guest);
        let latest = fresh.get(&vmid).copied().unwrap_or(guest);
        let power = match &*latest["status"].text() {
            _ if !members.is_online(&node) => Power::Unknown,
            "running" => Power::Running,
            _ => Power::Stopped,
        };
        let (id, platform_name, memory) = (format!("vmid:{vmid}"), latest["name"].text(), latest["maxmem"].number());
        let listed =
            inventory::Machine { id, platform_name, power: power.into(), memory, vmid, node, ..Default::default() };
        identify(proxmox, listed, guest, by_vmid.get(&vmid).copied(), assigned.get(&vmid).map_or(&[], Vec::as_slice))
    });
    Ok(Survey { machines: try_join_all(machines.collect::<Vec<_>>()).await?, vms })
}

/// `claimants` are the assignment's machines with its VMID: two, while one replaces the other.
async fn identify(
    proxmox: &Proxmox,
    mut found: inventory::Machine,
    guest: &Value,
    vm: Option<&Vm>,
    claimants: &[&Object],
) -> Result<inventory::Machine> {
    let Some(vm) = vm else {
        // Its mark cannot be read now. That it may be ours is enough to keep it from being made again.
        let claimant = claimants.iter().max_by_key(|object| object.tombstone).filter(|_| guest["type"] == "qemu");
        return Ok(match claimant {
            Some(object) => {
                inventory::Machine { id: object.id.clone(), marked: true, power: Power::Unknown.into(), ..found }
            }
            None => found,
        });
    };
    (found.platform_name, found.nics) = (vm.get("name").into(), nics(vm));
    for object in claimants {
        let origin = proxmox.births.origin(&proxmox.node, vm, &object.id).await?;
        found.marked = vm.is(&object.id) || origin.is_some_and(|origin| origin != Origin::Foreign);
        if found.marked || vm.properties("smbios1").get("uuid") == Some(&object.id) {
            found.id = object.id.clone();
        }
        if let Some(machine) = object.machine().filter(|_| found.marked) {
            if vm.mark.built {
                compare(proxmox, &mut found, guest, vm, (object, machine)).await?;
            }
            break;
        }
    }
    Ok(found)
}

async fn compare(
    proxmox: &Proxmox,
    found: &mut inventory::Machine,
    guest: &Value,
    vm: &Vm,
    (object, machine): (&Object, &Machine),
) -> Result<()> {
    let (node, running) = (&proxmox.node, found.power() == Power::Running);
    let facts = Facts {
        cdrom: machine.cdrom.as_ref().map(iso_name).unwrap_or_default(),
        usb_mappings: node.usb_mappings(machine).await?,
    };
    let wishes = settings::wishes(object, machine, vm, &facts).unwrap_or_default();
    let mut differences: Vec<_> = wishes.iter().filter_map(|wish| wish.difference(vm, running)).collect();
    differences.extend(settings::disks::differences(machine, vm, running));
    let mut differs = |key: &str, found: &str, wanted: &str, waits: bool| {
        if found != wanted {
            differences.push(Difference {
                key: key.into(),
                found: found.into(),
                wanted: wanted.into(),
                needs_restart: waits,
                is_saved: waits,
            });
        }
    };
    differs("description", vm.notes.trim(), machine.description.trim(), false);
    if let Some(pool) = machine.proxmox.as_ref().map(|plan| &plan.pool).filter(|pool| !pool.is_empty()) {
        differs("proxmox.pool", &guest["pool"].text(), pool, false);
    }
    if machine.cloud_init && vm.mark.seeded != settings::nics_digest(machine) {
        differs("network", "as it was at the last start", "as in the spec", running);
    }
    differences.retain(|difference| !machine.ignores(&difference.key));
    (found.differences, found.compared_with) = (differences, object.generation);

    if vm.saved.contains_key("parent") {
        found.snapshots = list_snapshots(node, vm).await?.into_iter().map(|snapshot| snapshot.name).collect();
    }
    if running && machine.nics.iter().any(|nic| nic.dhcp) {
        for (nic, addresses) in machine.nics.iter().zip(proxmox.guests.glance(node, vm, machine).await) {
            if let Some(seen) = found.nics.iter_mut().find(|seen| seen.mac == nic.mac) {
                seen.addresses = addresses.iter().map(ToString::to_string).collect();
            }
        }
    }
    Ok(())
}

fn nics(vm: &Vm) -> Vec<Nic> {
    let nic = |(slot, text): (&String, &String)| {
        let (nic, cloud_init) = (Properties::parse(slot, text), vm.properties(&slot.replace("net", "ipconfig")));
        // What Proxmox's own cloud-init gives someone else's VM is an address that is taken.
        let given =
            ["ip", "ip6"].into_iter().filter_map(|key| Some(cloud_init.get(key)?.split_once('/')?.0.to_owned()));
        Nic {
            mac: nic.get("macaddr").unwrap_or_default().to_ascii_lowercase(),
            device: nic.get("bridge").unwrap_or_default().into(),
            vlan: nic.get("tag").and_then(|tag| tag.parse().ok()).unwrap_or(0),
            addresses: given.filter(|_| !vm.is_template() && vm.mark.id.is_empty()).collect(),
        }
    };
    vm.saved.iter().filter(|(slot, _)| family(slot) == "net").map(nic).collect()
}
