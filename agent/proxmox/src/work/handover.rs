//! Adopting and releasing. Only the notes are written, and only if the config is as it was read.

use super::{Job, Work};
use crate::Proxmox;
use crate::describing;
use crate::node::{Method, Node, Parameters, Result, parameters};
use crate::settings::adopted;
use crate::vm::Vm;
use steading_driver::{DriverError, Step};
use steading_model::target::{Disk, Handover, object::Body};

pub async fn hand_over(proxmox: &Proxmox, step: &Step<'_>) -> Result<()> {
    match (&step.object().body, step.object().handover() == Handover::Adopt) {
        (Some(Body::Machine(_)), true) => Job::new(proxmox, step)?.adopt().await,
        (Some(Body::Machine(_)), false) => Job::new(proxmox, step)?.release().await,
        // Its machine's mark will list it.
        (Some(Body::Disk(disk)), true) => {
            let owner = proxmox.node.owner(disk).await?.ok_or_else(|| missing(disk.vmid))?;
            owner.disk(&step.object().id).map_or_else(|| owner.attached(&step.object().adopted), Ok).map(drop)
        }
        (Some(Body::Disk(disk)), false) => Work::new(proxmox, step)?.release_disk(disk).await,
        _ => Ok(()),
    }
}

pub(super) fn missing(vmid: u32) -> DriverError {
    DriverError::Missing { kind: "VM", name: vmid.to_string() }
}

impl Node {
    /// Replaces the notes, and so the mark, along with any other changes.
    pub(super) async fn disown(&self, vm: &Vm, notes: &str, mut changes: Parameters) -> Result<()> {
        changes.extend(parameters([("description", &notes), ("digest", &vm.get("digest"))]));
        self.call(Method::PUT, &vm.path("/config"), &changes).await.map(drop)
    }
}

impl Job<'_> {
    async fn adopt(&self) -> Result<()> {
        let _turn = self.proxmox.queues.for_vm(self.plan.vmid).await;
        let vm = self.node.find(self.plan.vmid).await?.ok_or_else(|| missing(self.plan.vmid))?;
        if vm.is(&self.object.id) && vm.mark.stack == self.object.stack && self.is_listed_in(&vm) {
            return Ok(());
        }
        let is_another = describing::id_of(&self.node.cluster_id()?, &vm) != self.object.id;
        let obstacle = is_another.then(|| "it is not the one that was planned for".into());
        if let Some(obstacle) = obstacle.or_else(|| describing::obstacle(&vm)) {
            return Err(DriverError::Failed(format!("VM {} cannot be adopted: {obstacle}", vm.vmid)));
        }
        let notes = adopted::mark(self.object, self.machine, &vm)?.notes(&vm.notes);
        let request = parameters([("description", &notes), ("digest", &vm.get("digest"))]);
        self.node.call(Method::PUT, &vm.path("/config"), &request).await.map(drop)
    }

    /// The mark of an earlier adoption may know the disks by other IDs.
    fn is_listed_in(&self, vm: &Vm) -> bool {
        let listed = vm.mark.disks.iter().filter(|(_, held)| held.extra).map(|(id, _)| id);
        listed.eq(std::collections::BTreeSet::from_iter(self.machine.extra_disks.iter().map(|disk| &disk.id)))
    }

    async fn release(&self) -> Result<()> {
        let _turn = self.proxmox.queues.for_vm(self.plan.vmid).await;
        match self.node.find(self.plan.vmid).await {
            Ok(Some(vm)) if vm.is(&self.object.id) => self.node.disown(&vm, &vm.notes, Parameters::new()).await,
            Ok(_) | Err(DriverError::NotOurs { .. }) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

impl Work<'_> {
    async fn release_disk(&self, disk: &Disk) -> Result<()> {
        let id = &self.step.object().id;
        let _turn = self.proxmox.queues.for_vm(disk.vmid).await;
        if let Some(keeper) = self.keeper(id).await? {
            self.node.disown(&keeper, "", Parameters::new()).await?;
            self.step.remark(format!("it stays with VM {} ({})", keeper.vmid, keeper.get("name")));
        }
        let Some(mut vm) = self.node.owner(disk).await? else { return Ok(()) };
        let mut mark = vm.mark.clone();
        mark.disks.remove(id);
        self.node.write_mark(&mut vm, &mark, Parameters::new()).await
    }
}
