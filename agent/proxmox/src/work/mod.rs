//! Bringing a VM to what its machine says. Every step looks first, so any can be cut short and run again.
//!
//! A VM is born (`birth`, from `bases` where that saves copies), brought to its node (`migration`), and given its
//! disks (`disks`, `keepers`, `seed`, `cdroms`) and its settings (`machine`). One that Steading did not make comes,
//! and any may go, by `handover`. `removal` deletes one, but for its `leftovers`.

mod arrival;
mod bases;
mod birth;
mod cdroms;
mod disks;
mod handover;
mod keepers;
mod leftovers;
mod machine;
mod migration;
mod power;
mod removal;
mod seed;
mod snapshots;
mod strays;

pub use bases::Bases;
pub use cdroms::iso_name;
pub use handover::hand_over;
pub use keepers::locate_disk;
pub use leftovers::Awaited;
pub use removal::remove;
pub use snapshots::{list_snapshots, snapshot};
pub use strays::{Births, Origin};

use crate::node::{Method, Node, Parameters, Result};
use crate::storages::Storages;
use crate::vm::Vm;
use crate::{Proxmox, parts};
use steading_driver::Step;
use steading_model::target::{self, Machine, Object};
use tokio::sync::OnceCell;

/// One call of the driver, for one object.
pub struct Work<'a> {
    proxmox: &'a Proxmox,
    node: &'a Node,
    step: &'a Step<'a>,
    /// This node's name.
    here: String,
    storages: OnceCell<Storages>,
}

/// [`Work`] on a machine.
pub struct Job<'a> {
    work: Work<'a>,
    object: &'a Object,
    machine: &'a Machine,
    plan: &'a target::Proxmox,
}

impl<'a> Job<'a> {
    pub fn new(proxmox: &'a Proxmox, step: &'a Step<'a>) -> Result<Self> {
        let (machine, plan) = parts(step.object())?;
        Ok(Self { work: Work::new(proxmox, step)?, object: step.object(), machine, plan })
    }
}

impl<'a> std::ops::Deref for Job<'a> {
    type Target = Work<'a>;

    fn deref(&self) -> &Work<'a> {
        &self.work
    }
}

impl<'a> Work<'a> {
    fn new(proxmox: &'a Proxmox, step: &'a Step<'a>) -> Result<Self> {
        Ok(Self {
            proxmox,
            node: &proxmox.node,
            step,
            here: proxmox.node.quorate_members()?.name,
            storages: OnceCell::new(),
        })
    }

    /// This node's.
    async fn storages(&self) -> Result<&Storages> {
        self.storages.get_or_try_init(|| self.node.storages(&self.here)).await
    }

    /// Follows a task to its end.
    async fn run(&self, method: Method, path: &str, parameters: &Parameters, doing: &str) -> Result<String> {
        self.node.run(method, path, parameters, Some(self.step), doing).await
    }

    /// Runs a task that changes one of the VM's volumes on `storage`, unless its config has changed.
    async fn change(
        &self,
        vm: &mut Vm,
        storage: &str,
        call: (Method, &str),
        mut parameters: Parameters,
        doing: &str,
    ) -> Result<()> {
        let _turn = self.proxmox.queues.for_storage(storage).await;
        parameters.insert("digest".into(), vm.get("digest").into());
        self.run(call.0, &vm.path(call.1), &parameters, doing).await?;
        self.node.reload(vm).await
    }
}
