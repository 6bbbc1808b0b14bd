//! Taking a stopped machine to a node of another cluster, from one standalone node to another, or to or from libvirt.

mod crossing;
mod windows;

pub use crossing::content_role;

use crate::node::{Node, Parameters, Result, parameters};
use crate::settings::disks::{self, EFI, TPM};
use crate::vm::drive::Drive;
use crate::vm::mark::{Fence, Mark};
use crate::vm::{As, Config, Vm};
use crate::work::Job;
use crate::{Proxmox, failed, parts};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use steading_driver::carrier::{Carrier, contents};
use steading_driver::{DriverError, Step};
use steading_model::target::Task;
use steading_proto::rpc::{Manifest, MoveStanding, Part};
use windows::Volume;

const PLATFORM: &str = "proxmox";
/// Proxmox starts no VM that has a lock, whoever asks.
const LOCK: &str = "migrate";

#[derive(Serialize, Deserialize)]
pub struct Definition {
    pub config: Config,
    pub notes: String,
    pub mark: Mark,
    /// The slot of each of the mark's disks that goes along.
    pub slots: BTreeMap<String, String>,
}

pub fn role(slot: &str) -> String {
    format!("disk {slot}")
}

impl Node {
    /// Notes where a VM stands in a move, and locks or unlocks it.
    pub async fn fence(&self, vm: &mut Vm, fence: Option<Fence>, locked: bool) -> Result<()> {
        let is_locked = vm.mark.fence.is_some() && vm.get("lock") == LOCK;
        let mut changes = Parameters::new();
        if fence != vm.mark.fence {
            changes.insert("description".into(), Mark { fence, ..vm.mark.clone() }.notes(&vm.notes));
        }
        match (is_locked, locked) {
            (false, true) => changes.extend(parameters([("lock", &LOCK)])),
            (true, false) => changes.extend(parameters([("delete", &"lock")])),
            _ => {}
        }
        changes.extend((is_locked && !changes.is_empty()).then(|| ("skiplock".into(), "1".into())));
        self.write(vm, changes, if is_locked || locked { As::Root } else { As::Token }).await
    }
}

/// What has a place in the mark, by its key there.
fn own_drives(vm: &Vm) -> BTreeMap<String, Drive> {
    let keys = vm.mark.disks.keys().map(String::as_str).chain([EFI, TPM]);
    keys.filter_map(|key| Some((key.to_owned(), vm.disk(key).filter(Drive::is_attached)?))).collect()
}

impl Proxmox {
    /// Only the node that has a VM can read its volumes.
    async fn local(&self, task: &Task) -> Result<Vm> {
        let vm = self.existing(task.object()).await?;
        if vm.node != self.node.quorate_members()?.name {
            return Err(DriverError::Failed(format!("VM {} is on the node {} now; apply again", vm.vmid, vm.node)));
        }
        Ok(vm)
    }

    async fn part(&self, task: &Task, vm: &Vm, part: &Part) -> Result<Volume<'_>> {
        let mut own = own_drives(vm);
        let drive = if part.is_content {
            let wanted = disks::wanted(parts(task.object())?.0).find(|disk| content_role(disk) == part.role);
            wanted.and_then(|disk| own.remove(disk.id))
        } else {
            own.into_values().find(|drive| role(&drive.slot) == part.role)
        };
        Volume::of(self, vm, &drive.ok_or_else(|| DriverError::Missing { kind: "volume", name: part.role.clone() })?)
            .await
    }
}

#[async_trait]
impl Carrier for Proxmox {
    async fn can_reach(&self, _: &str) -> bool {
        false
    }

    async fn follow(&self, _: &Task, _: String) -> Result<MoveStanding> {
        Ok(MoveStanding::default())
    }

    async fn describe(&self, task: &Task, _: bool) -> Result<Manifest> {
        let (vm, (machine, _)) = (self.local(task).await?, parts(task.object())?);
        let own = own_drives(&vm);
        let stays = |drive: &Drive| drive.is_disk() && own.values().all(|ours| ours.slot != drive.slot);
        if let Some(foreign) = vm.drives().find(stays) {
            return Err(DriverError::Failed(format!(
                "it has the disk {}, which Steading did not make",
                foreign.volume()
            )));
        }
        if !crate::work::list_snapshots(&self.node, &vm).await?.is_empty() {
            return Err(DriverError::Failed("its snapshots cannot go along; delete them first".into()));
        }
        let mut parts = Vec::new();
        for drive in own.values() {
            let size = match (drive.slot.as_str(), drive.properties.get("efitype")) {
                // Each storage pads these in its own way.
                (EFI, Some("4m")) => 528 << 10,
                (EFI, _) => 128 << 10,
                (TPM, _) => 4 << 20,
                _ => Volume::of(self, &vm, drive).await?.size,
            };
            parts.push(Part { role: role(&drive.slot), size, changes: true, ..Part::default() });
        }
        let contents = Some(crossing::describe(machine, &vm, &own, &parts));
        let slots = own.into_iter().map(|(key, drive)| (key, drive.slot)).collect();
        let definition = Definition { config: vm.saved, notes: vm.notes, mark: vm.mark, slots };
        let definition = serde_json::to_string(&definition).map_err(failed)?;
        Ok(Manifest { platform: PLATFORM.into(), definition, parts, contents, ..Manifest::default() })
    }

    async fn prepare(&self, task: &Task, mut manifest: Manifest) -> Result<Manifest> {
        let steps = Step::for_each(std::slice::from_ref(task), &|_| {});
        let job = Job::new(self, &steps[0])?;
        let vm = if manifest.platform == PLATFORM {
            let definition = serde_json::from_str(&manifest.definition).map_err(failed)?;
            job.make_room(&definition, &manifest.parts).await?
        } else {
            let contents = contents::accept(&manifest, parts(task.object())?.0)?.clone();
            manifest.parts = contents.disks.clone();
            job.make_room_for(&contents).await?
        };
        for part in &manifest.parts {
            self.part(task, &vm, part).await?;
        }
        Ok(Manifest { landed: matches!(vm.mark.fence, Some(Fence::Landed { .. })), ..manifest })
    }

    /// A locked VM cannot be shut down either, so the lock comes with the first read.
    async fn hold(&self, task: &Task) -> Result<()> {
        let mut vm = self.local(task).await?;
        if vm.mark.fence.is_some() {
            return Ok(());
        }
        let mark =
            Mark { fence: Some(Fence::Leaving { was_running: self.node.is_running(&vm).await? }), ..vm.mark.clone() };
        self.node.write_mark(&mut vm, &mark, parameters([("onboot", &0)])).await
    }

    async fn migrate(&self, _: &Task, _: Manifest, _: &str) -> Result<()> {
        Err(DriverError::Failed("Proxmox migrates a running machine only within its cluster".into()))
    }

    async fn read(&self, task: &Task, part: Part, offset: u64) -> Result<Vec<u8>> {
        let mut vm = self.local(task).await?;
        let fence = vm.mark.fence.ok_or_else(|| DriverError::Unavailable("it has not been halted".into()))?;
        if vm.get("lock") != LOCK {
            self.node.fence(&mut vm, Some(fence), true).await?;
            if self.node.is_running(&vm).await? {
                self.node.fence(&mut vm, Some(fence), false).await?;
                return Err(DriverError::Unavailable("it has been started again".into()));
            }
        }
        self.part(task, &vm, &part).await?.activate().await?.read(&part, offset).await
    }

    async fn write(&self, task: &Task, part: Part, offset: u64, bytes: Vec<u8>) -> Result<()> {
        let (vm, end) = (self.local(task).await?, offset + bytes.len() as u64);
        if vm.mark.fence != Some(Fence::Arriving { generation: task.object().generation }) {
            return Err(DriverError::Failed(format!("VM {} is not waiting for its disks", vm.vmid)));
        }
        self.part(task, &vm, &part).await?.activate().await?.write(offset, bytes).await?;
        self.copied.note(task, &part, end);
        Ok(())
    }

    async fn flush(&self, task: &Task, part: Part) -> Result<u64> {
        Ok(self.copied.of(task, &part))
    }

    async fn land(&self, task: &Task) -> Result<()> {
        let (mut vm, object) = (self.local(task).await?, task.object());
        self.copied.forget(task);
        self.node.fence(&mut vm, Some(Fence::Landed { generation: object.generation }), true).await
    }

    async fn stay(&self, task: &Task) -> Result<MoveStanding> {
        let (mut vm, (machine, _)) = (self.existing(task.object()).await?, parts(task.object())?);
        let Some(fence @ Fence::Leaving { was_running }) = vm.mark.fence else { return Ok(MoveStanding::default()) };
        self.node.fence(&mut vm, Some(fence), false).await?;
        if was_running {
            Job::new(self, &Step::for_each(std::slice::from_ref(task), &|_| {})[0])?.start().await?;
            self.node.reload(&mut vm).await?;
        }
        let mark = Mark { fence: None, ..vm.mark.clone() };
        self.node
            .write_mark(&mut vm, &mark, parameters([("onboot", &u8::from(machine.autostart && machine.is_to_run()))]))
            .await?;
        Ok(MoveStanding::default())
    }
}
