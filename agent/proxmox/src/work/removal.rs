//! Deleting machines and extra disks, and nothing else.

use super::snapshots::list_snapshots;
use super::{Job, Work};
use crate::Proxmox;
use crate::node::{Method, Parameters, Result, escape, parameters};
use crate::vm::As;
use futures::StreamExt;
use std::collections::BTreeSet;
use steading_driver::{DriverError, Step};
use steading_model::target::{Disk, object::Body};
use tokio::sync::Mutex;

const AT_ONCE: usize = 16;

pub async fn remove(proxmox: &Proxmox, steps: &[&Step<'_>]) -> Result<Vec<Result<String>>> {
    let forsaken = Mutex::default();
    let removals: Vec<_> = steps.iter().map(|step| remove_one(proxmox, step, &forsaken)).collect();
    let results: Vec<_> = futures::stream::iter(removals).buffered(AT_ONCE).collect().await;
    if let Some(step) = steps.first().filter(|step| step.object().machine().is_some())
        && let Err(error) = Work::new(proxmox, step)?.collect_unused(&*forsaken.lock().await).await
    {
        step.remark(format!("an unused base stays: {error}"));
    }
    Ok(results)
}

async fn remove_one(proxmox: &Proxmox, step: &Step<'_>, forsaken: &Mutex<BTreeSet<u32>>) -> Result<String> {
    match &step.object().body {
        Some(Body::Machine(_)) => Job::new(proxmox, step)?.remove(forsaken).await,
        Some(Body::Disk(disk)) => Work::new(proxmox, step)?.remove_disk(disk).await.map(|()| String::new()),
        // No pool or network can have been made here.
        _ => Ok(String::new()),
    }
}

impl Job<'_> {
    /// Adds the VMID of its base to `forsaken`.
    async fn remove(&self, forsaken: &Mutex<BTreeSet<u32>>) -> Result<String> {
        let _turn = self.proxmox.queues.for_vm(self.plan.vmid).await;
        self.proxmox.bases.release(&self.object.id);
        let mut vm = match self.settled(self.plan.vmid, &self.object.id).await {
            Ok(Some(vm)) if vm.is(&self.object.id) => vm,
            Ok(Some(vm)) => return Ok(vm.not_ours().to_string()),
            Ok(None) => return Ok(String::new()),
            Err(not_ours @ DriverError::NotOurs { .. }) => return Ok(not_ours.to_string()),
            Err(error) => return Err(error),
        };
        if !self.object.remnant_of.is_empty() && vm.mark.fence.is_none() {
            return Err(DriverError::Failed(format!(
                "VM {} was not fenced off by a move, and may be the only copy",
                vm.vmid
            )));
        }
        if vm.get("protection") == "1" {
            return Err(DriverError::Failed(format!(
                "VM {} has Proxmox's `protection` on, and is left as it is",
                vm.vmid
            )));
        }
        self.check_loses_no_snapshot(&vm).await?;
        let fence = vm.mark.fence;
        self.node.fence(&mut vm, fence, false).await?;
        self.wind_down(&vm).await?;
        self.pull_plug(&vm).await?;
        forsaken.lock().await.insert(vm.mark.base);
        // A remnant's attached disks have gone along with the machine.
        let has_left = |id: &String| {
            !self.object.remnant_of.is_empty() && self.machine.extra_disks.iter().any(|disk| disk.id == *id)
        };
        let is_kept = |id: &String| !has_left(id) && !self.step.leaving().contains(id) && vm.disk(id).is_some();
        let kept: Vec<_> =
            vm.mark.disks.iter().filter(|(id, held)| held.extra && is_kept(id)).map(|(id, _)| id.clone()).collect();
        if self.stays_whole(&vm) {
            self.node.reload(&mut vm).await?;
            return self.abandon(vm).await;
        }
        if kept.is_empty() && !self.keeps_boot_disk(&vm) && vm.foreign_volumes().is_empty() {
            return self.destroy(&vm, !vm.mark.built).await.map(|()| String::new());
        }
        // A volume that a snapshot has can be neither reassigned nor deleted by itself.
        for snapshot in list_snapshots(self.node, &vm).await?.iter().rev() {
            let path = vm.path(&format!("/snapshot/{}", escape(&snapshot.name)));
            self.run(Method::DELETE, &path, &Parameters::new(), "deleting its snapshots").await?;
        }
        self.node.reload(&mut vm).await?;
        if vm.saved != vm.live {
            // Any write to a stopped VM applies what is pending.
            let request = parameters([("onboot", &u8::from(vm.get("onboot") != "1"))]);
            self.node.write(&mut vm, request, As::Token).await?;
        }
        if vm.mark.adopted.is_some() {
            // Once one disk has left, the others are known by their names alone.
            let mark = vm.with_volumes_noted();
            self.node.write_mark(&mut vm, &mark, Parameters::new()).await?;
        }
        for id in kept {
            self.hand_to_keeper(&mut vm, &id).await?;
        }
        if self.must_vacate(&vm) {
            self.vacate(vm).await
        } else if self.sort_volumes(&vm).0.is_empty() {
            self.destroy(&vm, false).await.map(|()| String::new())
        } else {
            self.abandon(vm).await
        }
    }
}

impl Work<'_> {
    async fn remove_disk(&self, disk: &Disk) -> Result<()> {
        let object = self.step.object();
        let _turn = self.proxmox.queues.for_vm(disk.vmid).await;
        if let Some(keeper) = self.keeper(&object.id).await? {
            self.dismiss(keeper).await?;
        }
        let Some(mut vm) = self.node.owner(disk).await?.filter(|vm| vm.mark.disks.contains_key(&object.id)) else {
            return Ok(());
        };
        if let Some(drive) = vm.disk(&object.id).filter(|drive| drive.is_attached()) {
            if self.node.is_running(&vm).await? {
                return Err(DriverError::InUse { name: drive.volume().into(), user: format!("VM {}", vm.vmid) });
            }
            self.detach(&mut vm, &[drive]).await?;
        }
        if let Some(unused) = vm.disk(&object.id) {
            self.node.write(&mut vm, parameters([("delete", &unused.slot)]), As::Token).await?;
        }
        let mut mark = vm.mark.clone();
        mark.disks.remove(&object.id);
        self.node.write_mark(&mut vm, &mark, Parameters::new()).await
    }
}
