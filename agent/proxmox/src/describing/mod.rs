//! This node's guests, as the objects that would match them. Nothing here changes anything.

mod machine;
mod remarks;

use crate::inventory::READS_AT_ONCE;
use crate::node::{Loose, Node, Result};
use crate::settings::{self, adopted};
use crate::storages::Storages;
use crate::vm::Vm;
use crate::vm::drive::Drive;
use futures::{StreamExt, TryStreamExt};
use serde_json::Value;
use steading_model::Hasher;
use steading_model::inventory::{Description, Query};
use steading_model::target::{Disk, Machine, Object, Proxmox, object::Body};

/// What Proxmox allows, less room for the mark to grow.
const LONGEST_NOTES: usize = 8192 - 512;

pub struct Surroundings<'a> {
    pub cluster: &'a str,
    pub here: &'a str,
    pub guests: &'a [Value],
    /// They include all of this node's.
    pub vms: &'a [Vm],
    pub storages: &'a Storages,
}

fn uuid_from(subject: &str) -> String {
    let mut hasher = Hasher::like("");
    hasher.update(subject.as_bytes());
    let digest = hasher.finish();
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digest["sha256:".len()..][group]).join("-")
}

/// A later VM with the same VMID has another.
pub fn id_of(cluster: &str, vm: &Vm) -> String {
    let (smbios, meta) = (vm.properties("smbios1"), vm.properties("meta"));
    let (uuid, made) = (smbios.get("uuid").unwrap_or_default(), meta.get("ctime").unwrap_or_default());
    uuid_from(&format!("{cluster} {} {uuid} {made}", vm.vmid))
}

pub async fn describe(node: &Node, query: &Query, around: &Surroundings<'_>) -> Result<Vec<Description>> {
    let is_asked = |vmid: u32, name: &str| {
        query.describe_all || query.describe.iter().any(|asked| asked == name || *asked == vmid.to_string())
    };
    let vms = around.vms.iter().filter(|vm| vm.node == around.here && is_asked(vm.vmid, vm.get("name")));
    let reads: Vec<_> = vms.map(|vm| around.read(node, vm)).collect();
    let mut described: Vec<_> = futures::stream::iter(reads).buffered(READS_AT_ONCE).try_concat().await?;
    for guest in around.guests.iter().filter(|guest| guest["type"] != "qemu" && guest["node"] == around.here) {
        let (vmid, name) = (guest["vmid"].number() as u32, guest["name"].text());
        if is_asked(vmid, &name) {
            let vm = Vm { vmid, saved: [("name".into(), name)].into(), ..Vm::default() };
            let object = Some(around.object(&vm, Machine::default()));
            described.push(Description { object, obstacle: "it is a container".into(), ..Description::default() });
        }
    }
    Ok(described)
}

impl Surroundings<'_> {
    /// The machine comes first, and then its extra disks.
    async fn read(&self, node: &Node, vm: &Vm) -> Result<Vec<Description>> {
        let status = node.get(&vm.path("/status/current")).await?;
        let machine = machine::describe(self, vm, status["status"] == "running");
        let disks = machine.extra_disks.iter().map(|disk| {
            let (storage, size) = (disk.storage.clone(), disk.size);
            let object = Object {
                id: disk.id.clone(),
                name: format!("{}/{}", vm.get("name"), disk.name),
                platform_name: disk.platform_name.clone(),
                adopted: disk.adopted.clone(),
                body: Some(Body::Disk(Disk { storage, size, keep: true, vmid: vm.vmid, ..Disk::default() })),
                ..Object::default()
            };
            Description { object: Some(object), ..Description::default() }
        });
        let object = self.object(vm, machine.clone());
        let mut description = Description { marked_as: vm.mark.id.clone(), ..Description::default() };
        match self.obstacle(vm).map_or_else(|| marked(&object, &machine, vm), Err) {
            Ok(marked) => description.remarks = remarks::of(&marked, &machine, status["ha"]["managed"].flag()),
            Err(obstacle) => description.obstacle = obstacle,
        }
        Ok([Description { object: Some(object), ..description }].into_iter().chain(disks).collect())
    }

    fn object(&self, vm: &Vm, machine: Machine) -> Object {
        let listed = self.guests.iter().find(|guest| guest["vmid"].number() == u64::from(vm.vmid));
        let pool = listed.map(|guest| guest["pool"].text()).unwrap_or_default();
        let proxmox = Some(Proxmox { cluster: self.cluster.into(), vmid: vm.vmid, pool, ..Proxmox::default() });
        let name = if vm.get("name").is_empty() { format!("VM {}", vm.vmid) } else { vm.get("name").into() };
        Object {
            id: id_of(self.cluster, vm),
            platform_name: name.clone(),
            name,
            adopted: vm.vmid.to_string(),
            body: Some(Body::Machine(Machine { proxmox, ..machine }.into())),
            ..Object::default()
        }
    }

    /// Why a disk is not the VM's alone to grow, move or delete.
    fn tie(&self, vm: &Vm, drive: &Drive) -> Option<String> {
        let is_near = |other: &&Vm| other.node == vm.node || self.storages.is_shared(drive.storage());
        let mut others = self.vms.iter().filter(|other| other.vmid != vm.vmid).filter(is_near);
        if !drive.belongs_to(vm.vmid) {
            Some("belongs to another VM".into())
        } else if drive.is_base() {
            Some("is a base for linked clones".into())
        } else if ["shared", "ro"].iter().any(|flag| drive.properties.flag(flag) == Some(true)) {
            Some("is shared or read-only".into())
        } else if drive.size() == 0 {
            Some("has no size in the config, which `qm disk rescan` mends".into())
        } else {
            let user = others.find(|other| other.drives().any(|it| it.volume() == drive.volume()));
            user.map(|other| format!("is VM {}'s too", other.vmid))
        }
    }

    fn obstacle(&self, vm: &Vm) -> Option<String> {
        let of_boot_disk = || match vm.first_bootable() {
            Some(boot) => self.tie(vm, &boot).map(|tie| format!("its boot disk {} {tie}", boot.volume())),
            None => Some("it has no disk on a storage".into()),
        };
        obstacle(vm).or_else(of_boot_disk)
    }
}

/// What keeps a VM from being given a mark now.
pub fn obstacle(vm: &Vm) -> Option<String> {
    let mut keys = vm.saved.keys().chain(vm.live.keys());
    if vm.is_template() {
        Some("it is a template".into())
    } else if !vm.get("lock").is_empty() {
        Some(format!("it is locked ({})", vm.get("lock")))
    } else if !vm.mark.id.is_empty() && (!vm.mark.built || vm.mark.fence.is_some()) {
        Some("Steading has not finished making or moving it".into())
    } else if let Some(key) = keys.find(|key| vm.saved.get(*key) != vm.live.get(*key)) {
        // Writing the mark could apply it, and the next apply would restart the VM for it.
        Some(format!("a change of its `{key}` is pending; restart it, or revert that"))
    } else if vm.get("name").is_empty() {
        Some("it has no name; give it one".into())
    } else {
        (!["", "x86_64"].contains(&vm.get("arch"))).then(|| "Steading runs only x86 machines".into())
    }
}

/// The VM as it would be once adopted, if it would then need no change.
fn marked(object: &Object, machine: &Machine, vm: &Vm) -> Result<Vm, String> {
    let mark = adopted::mark(object, machine, vm).map_err(|error| error.to_string())?;
    if mark.notes(&vm.notes).chars().count() > LONGEST_NOTES {
        return Err("its notes leave no room for the mark; shorten them".into());
    }
    let vm = Vm { mark, ..vm.clone() };
    let wishes = settings::wishes(object, machine, &vm, &adopted::facts(&vm)).map_err(|error| error.to_string())?;
    let unmet = wishes.iter().filter_map(|wish| wish.difference(&vm, false));
    let difference = unmet.chain(settings::disks::differences(machine, &vm, false)).next();
    match difference {
        Some(it) => Err(format!("no spec can say its `{}`, which is {}", it.key, it.found)),
        None => Ok(vm),
    }
}
