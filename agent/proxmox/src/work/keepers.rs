//! Kept disks. Proxmox deletes a VM's volumes with it, so a disk that outlives its machine is first reassigned to a
//! stopped VM of its own. That renames the volume and copies nothing.

use super::{Job, Work};
use crate::inventory::read_all;
use crate::node::{Loose, Method, Node, Result, escape, parameters};
use crate::settings::disks::Wanted;
use crate::vm::drive::Drive;
use crate::vm::mark::Mark;
use crate::vm::{As, Vm};
use serde_json::Value;
use steading_driver::DriverError;
use steading_model::route::{KEEPER_VMIDS, derived_vmid};
use steading_model::target::Object;

use super::birth::{Newborn, Stock};

/// Where a keeper has its disk.
const SLOT: &str = "scsi0";

fn keeper_vmid(disk_id: &str) -> u32 {
    derived_vmid(KEEPER_VMIDS, disk_id)
}

/// The VM that has an extra disk now. `owner` is the VM of its machine, if there is one.
pub async fn locate_disk(node: &Node, disk: &Object, owner: Option<&Vm>) -> Result<Option<(Vm, Drive)>> {
    if let Some((vm, drive)) = owner.and_then(|vm| Some((vm, vm.disk(&disk.id)?))) {
        return Ok(Some((vm.clone(), drive)));
    }
    let keeper = node.find(keeper_vmid(&disk.id)).await?.filter(|keeper| keeper.is(&disk.id));
    Ok(keeper.and_then(|keeper| keeper.drive(SLOT).map(|drive| (keeper, drive))))
}

impl Work<'_> {
    pub(super) async fn keeper(&self, disk_id: &str) -> Result<Option<Vm>> {
        Ok(self.settled(keeper_vmid(disk_id), disk_id).await?.filter(|keeper| keeper.is(disk_id)))
    }

    /// The VM must be off and have no snapshot.
    pub(super) async fn hand_to_keeper(&self, vm: &mut Vm, disk_id: &str) -> Result<()> {
        let (Some(drive), Some(held)) = (vm.disk(disk_id), vm.mark.disks.get(disk_id)) else { return Ok(()) };
        let object = self.step.object();
        let name = steading_model::name_from(&format!("kept-{}-{}", object.name, held.name()));
        let notes = format!(
            "Holds the disk `{}` of Steading's machine {}/{} until that returns. `steading disk remove` deletes it.",
            held.name(),
            object.stack,
            object.name
        );
        let (mut keeper, is_adopted) = (self.keeper_beside(vm, disk_id, &name, &notes).await?, held.adopted.is_some());
        self.give(vm, &drive, &mut keeper, SLOT).await?;
        if let Some(kept) = keeper.drive(SLOT).filter(|_| is_adopted) {
            self.step.remark(format!("{} is now {} of VM {} ({name})", drive.volume(), kept.volume(), keeper.vmid));
        }
        Ok(())
    }

    /// Finds or makes the keeper that is marked with `id`, and brings it to the VM's node.
    pub(super) async fn keeper_beside(&self, vm: &Vm, id: &str, name: &str, notes: &str) -> Result<Vm> {
        let vmid = keeper_vmid(id);
        let mut keeper = match self.settled(vmid, id).await? {
            Some(found) if found.is(id) => found,
            Some(found) => return Err(found.not_ours()),
            None => {
                let mark = Mark::new(id, vmid, &self.step.object().stack);
                self.bear(&Newborn { name, notes, mark, storage: "" }, &Stock::Blank).await?
            }
        };
        // The flag guards it against a slip in the web interface.
        let mark = Mark { built: true, ..keeper.mark.clone() };
        self.node.write_mark(&mut keeper, &mark, parameters([("protection", &1)])).await?;
        self.migrate(&mut keeper, &vm.node, parameters([])).await.map(|()| keeper)
    }

    pub(super) async fn give(&self, vm: &mut Vm, drive: &Drive, keeper: &mut Vm, slot: &str) -> Result<()> {
        if self.finish_killed_reassignment(drive, keeper, slot, "").await? {
            return Ok(());
        }
        let mut drive = drive.clone();
        // Proxmox would refuse, after it has renamed the volume, an option that the keeper's bus lacks.
        if drive.properties.get("model").is_some() && drive.slot != slot {
            drive.properties.unset("model");
            self.node.write(vm, parameters([(&drive.slot, &drive.properties)]), As::Token).await?;
        }
        self.reassign(vm, &drive, keeper, slot).await
    }

    async fn reassign(&self, from: &mut Vm, drive: &Drive, to: &mut Vm, slot: &str) -> Result<()> {
        let request = parameters([
            ("disk", &drive.slot),
            ("target-vmid", &to.vmid),
            ("target-disk", &slot),
            ("target-digest", &to.get("digest")),
        ]);
        self.change(from, drive.storage(), (Method::POST, "/move_disk"), request, "handing over a kept disk").await?;
        self.node.reload(to).await
    }

    /// Proxmox renames the volume, and then writes the two configs in turn. Returns whether it had got as far as the first.
    async fn finish_killed_reassignment(&self, drive: &Drive, to: &mut Vm, slot: &str, options: &str) -> Result<bool> {
        let content = self.node.get(&format!("/nodes/{}/storage/{}/content", to.node, escape(drive.storage()))).await?;
        if content.items().iter().any(|volume| volume["volid"] == drive.volume()) {
            return Ok(false);
        }
        self.adopt_unlisted(content.items(), to, slot, options).await
    }

    /// Attaches the one of `volumes` that bears the VM's ID and is not in its config. Returns whether the slot is filled.
    async fn adopt_unlisted(&self, volumes: &[Value], to: &mut Vm, slot: &str, options: &str) -> Result<bool> {
        let borne = volumes.iter().filter(|volume| volume["vmid"].number() == u64::from(to.vmid));
        let mut unlisted: Vec<_> = borne.map(|volume| volume["volid"].text()).collect();
        unlisted.retain(|volume| to.drives().all(|listed| listed.volume() != volume));
        if let [renamed] = unlisted.as_slice() {
            self.node.write(to, parameters([(slot, &format!("{renamed}{options}"))]), As::Token).await?;
        }
        Ok(to.drive(slot).is_some())
    }

    /// Deletes it, with its disk if it still has that.
    pub(super) async fn dismiss(&self, mut keeper: Vm) -> Result<()> {
        if let Some(foreign) = keeper.foreign_volumes().iter().find(|drive| drive.slot != SLOT) {
            return Err(DriverError::InUse { name: format!("VM {}", keeper.vmid), user: foreign.volume().into() });
        }
        self.node.write(&mut keeper, parameters([("protection", &0)]), As::Token).await?;
        self.destroy(&keeper, false).await
    }
}

impl Job<'_> {
    /// Returns whether there was one. `options` are those that it is to be attached with.
    pub(super) async fn take_from_keeper(
        &self,
        vm: &mut Vm,
        disk: &Wanted<'_>,
        slot: &str,
        options: &str,
    ) -> Result<bool> {
        if !self.step.task().inherits_disks {
            return Ok(false);
        }
        let Some(mut keeper) = self.keeper(disk.id).await? else {
            return self.check_held_by_no_other(vm, disk).await.map(|()| false);
        };
        if keeper.drive(SLOT).is_none() {
            // A reassignment in either direction was killed with the volume in neither config, or never began.
            let volumes = self.node.volumes(&self.node.storages(&keeper.node).await?, None).await?;
            if !self.adopt_unlisted(&volumes, &mut keeper, SLOT, "").await? {
                self.check_held_by_no_other(vm, disk).await?;
                return self.adopt_unlisted(&volumes, vm, slot, options).await;
            }
        }
        self.migrate(&mut keeper, &vm.node, parameters([])).await?;
        if let Some(drive) = keeper.drive(SLOT)
            && self.finish_killed_reassignment(&drive, vm, slot, options).await?
        {
            // Its config still names the volume, so it would never seem empty.
            return self.dismiss(keeper).await.map(|()| true);
        }
        // The options go with it, so the VM knows it by its serial number whenever we are cut short.
        let volume = keeper.drive(SLOT).map(|drive| drive.volume().to_owned()).unwrap_or_default();
        self.node.write(&mut keeper, parameters([(SLOT, &format!("{volume}{options}"))]), As::Token).await?;
        let drive = keeper.drive(SLOT).ok_or(DriverError::Missing { kind: "volume", name: volume })?;
        self.reassign(&mut keeper, &drive, vm, slot).await.map(|()| true)
    }

    /// Those that have given their disks back.
    pub(super) async fn dismiss_empty_keepers(&self) -> Result<()> {
        for disk in &self.machine.extra_disks {
            if let Some(keeper) = self.keeper(&disk.id).await?.filter(|keeper| keeper.drives().next().is_none()) {
                self.dismiss(keeper).await?;
            }
        }
        Ok(())
    }

    /// An empty disk must not take the place of one that an earlier machine has yet to give up.
    async fn check_held_by_no_other(&self, vm: &Vm, disk: &Wanted<'_>) -> Result<()> {
        let (guests, members) = (self.node.guests().await?, self.node.members()?);
        let others = guests.iter().filter(|guest| guest["type"] == "qemu" && members.is_online(&guest["node"].text()));
        let others = others
            .map(|guest| (guest["node"].text(), guest["vmid"].number() as u32))
            .filter(|(_, vmid)| *vmid != vm.vmid);
        match read_all(self.node, others.collect()).await?.iter().find(|other| other.disk(disk.id).is_some()) {
            Some(other) => Err(DriverError::InUse {
                name: format!("the disk {}", disk.serial),
                user: format!("VM {}", other.vmid),
            }),
            None => Ok(()),
        }
    }
}
