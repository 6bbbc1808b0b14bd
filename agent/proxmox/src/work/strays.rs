//! Finding a VM that may be half born. A clone bears no mark until its first disk is done, and one that is killed stays
//! locked for ever.

use super::Work;
use crate::failed;
use crate::node::{Loose, Method, Node, Result, parameters};
use crate::vm::Vm;
use crate::vm::mark::Mark;
use serde_json::Value;
use std::path::PathBuf;
use std::time::Duration;
use steading_driver::DriverError;
use steading_proto::daemon::now;
use steading_proto::files::Format;

const FORMAT: Format = Format { kind: "proxmox-birth", version: 1 };
const KILLED: &str = "unexpected status";
/// Another node's clock stamps the task.
const CLOCK_SKEW: i64 = 5;
const PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone, prost::Message)]
struct Birth {
    #[prost(string, tag = "1")]
    id: String,
    /// Seconds since 1970.
    #[prost(int64, tag = "2")]
    began: i64,
}

/// A note for each VM that has been asked for and has not been seen whole, by VMID.
pub struct Births(PathBuf);

/// Whose a locked VM is.
#[derive(PartialEq, Eq)]
pub enum Origin {
    /// It is not known while the task runs, but that may be ours.
    BeingMade,
    OursAndKilled,
    Foreign,
}

impl Births {
    pub fn new(folder: PathBuf) -> Self {
        Self(folder)
    }

    pub fn begin(&self, vmid: u32, id: &str) -> Result<()> {
        let birth = Birth { id: id.into(), began: now() };
        tokio::task::block_in_place(|| FORMAT.write(&self.0.join(vmid.to_string()), &birth)).map_err(failed)
    }

    pub fn end(&self, vmid: u32) {
        let _ = std::fs::remove_file(self.0.join(vmid.to_string()));
    }

    /// `None` if the VM is not locked by its birth.
    pub async fn origin(&self, node: &Node, vm: &Vm, id: &str) -> Result<Option<Origin>> {
        // A VM that has run is locked by `create` while a backup is restored over it.
        if !["clone", "create"].contains(&vm.get("lock")) || vm.mark.built {
            return Ok(None);
        }
        let birth = FORMAT.read::<Birth>(&self.0.join(vm.vmid.to_string())).map_err(failed)?;
        let birth = birth.filter(|birth| birth.id == id && !vm.saved.contains_key("name"));
        let since = match (vm.is(id), birth) {
            (true, _) => 0,
            (false, Some(birth)) => birth.began - CLOCK_SKEW,
            (false, None) => return Ok(Some(Origin::Foreign)),
        };
        let kind = format!("qm{}", vm.get("lock"));
        let filter = parameters([("source", &"all"), ("typefilter", &kind), ("since", &since), ("limit", &500)]);
        let (tasks, token) = (node.tasks(&vm.node, filter).await?, node.token_id().await?);
        // A clone's task does not say which VM it makes, so any other that came to no good end could have made this.
        let is_ours = |task: &Value| task["upid"].text().split(':').nth(7) == Some(&token);
        let any = |ours: bool, status: &str| tasks.iter().any(|task| is_ours(task) == ours && task["status"] == status);
        Ok(Some(if any(true, "RUNNING") || (any(false, "RUNNING") && !vm.is(id)) {
            Origin::BeingMade
        } else if vm.is(id) || (any(true, KILLED) && !any(false, KILLED)) {
            Origin::OursAndKilled
        } else {
            Origin::Foreign
        }))
    }
}

impl Work<'_> {
    /// The VM with this VMID once nothing is being done to it. It may be someone else's. What a killed clone of ours left
    /// is cleared away.
    pub(super) async fn settled(&self, vmid: u32, id: &str) -> Result<Option<Vm>> {
        let births = &self.proxmox.births;
        loop {
            let Some(vm) = self.node.find(vmid).await? else { return Ok(None) };
            let origin = births.origin(self.node, &vm, id).await?;
            // The task may have ended well since the config was read.
            if origin.is_some() && self.node.find(vmid).await?.is_none_or(|now| now.saved != vm.saved) {
                continue;
            }
            match origin {
                Some(Origin::BeingMade) => {
                    self.step.doing("waiting for its clone");
                    tokio::time::sleep(PAUSE).await;
                }
                Some(Origin::OursAndKilled) => self.scrap(vm, id).await?,
                None if vm.is(id) && self.node.await_tasks(&vm.node, vmid, Some(self.step)).await? => {}
                None if vm.is(id) && vm.mark.scrap => self.destroy(&vm, true).await?,
                _ => return Ok(Some(vm)),
            }
        }
    }

    /// Unlocking and marking are one write, so that a crash in between leaves nothing that looks whole or foreign.
    async fn scrap(&self, vm: Vm, id: &str) -> Result<()> {
        tracing::warn!(vm.vmid, "clearing away a clone that was killed");
        let mark = Mark { scrap: true, ..Mark::new(id, vm.vmid, &self.step.object().stack) };
        let unlock = parameters([
            ("delete", &"lock"),
            ("skiplock", &1),
            ("description", &mark.notes("")),
            ("digest", &vm.get("digest")),
        ]);
        self.node.as_root("set", &vm.path("/config"), &unlock).await.map(drop)
    }

    /// With `unlisted`, also the volumes that bear its ID and are not in its config. That is safe only for a VM that has
    /// never been whole, as there were none when it was born.
    pub(super) async fn destroy(&self, vm: &Vm, unlisted: bool) -> Result<()> {
        let storage = vm.first_bootable().map(|disk| disk.storage().to_owned()).unwrap_or_default();
        let _turn = self.proxmox.queues.for_storage(&storage).await;
        let options = parameters([("purge", &1), ("destroy-unreferenced-disks", &u8::from(unlisted))]);
        let is_the_object = self.step.object().tombstone && vm.is(&self.step.object().id);
        self.run(Method::DELETE, &vm.path(""), &options, if is_the_object { "deleting" } else { "tidying up" }).await?;
        self.proxmox.births.end(vm.vmid);
        Ok(())
    }

    /// Proxmox would delete such a volume along with the VM.
    pub(super) async fn check_no_stray_volume(&self, node: &str, vmid: u32) -> Result<()> {
        let volumes = if node == self.here {
            self.node.volumes(self.storages().await?, Some(vmid)).await?
        } else {
            self.node.volumes(&self.node.storages(node).await?, Some(vmid)).await?
        };
        match volumes.iter().find(|volume| volume["vmid"].number() == u64::from(vmid)) {
            // A clone that was asked for before a crash may have begun only now.
            Some(_) if self.node.place_of(vmid)?.is_some() => {
                Err(DriverError::Unavailable(format!("VM {vmid} has just appeared")))
            }
            Some(stray) => Err(DriverError::Failed(format!(
                "the volume {} bears the VMID {vmid}; it is not Steading's, and is left alone",
                stray["volid"].text()
            ))),
            None => Ok(()),
        }
    }
}
