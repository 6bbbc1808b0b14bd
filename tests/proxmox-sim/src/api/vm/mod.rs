//! Everything below `/nodes/{node}/qemu`.

pub mod agent;
pub mod clone;
pub mod create;
pub mod destroy;
pub mod disks;
mod drives;
pub mod migrate;
mod pending;
pub mod power;
pub mod read;
mod reassign;
mod settings;
pub mod snapshot;
pub mod update;

use serde_json::Value;

use crate::call::{Call, ROOT};
use crate::error::Result;
use crate::vm::Vm;

impl Call {
    /// The VM, unless it has a `lock:` that the request does not skip.
    fn unlocked_vm(&self, vmid: u32) -> Result<Vm> {
        let vm = self.vm(vmid)?;
        if !self.flag("skiplock") {
            vm.require_unlocked()?;
        }
        Ok(vm)
    }

    fn require_digest(&self, vm: &Vm) -> Result<()> {
        let unchanged = self.get("digest").is_none_or(|digest| digest == vm.digest());
        ensure!(unchanged, "checksum mismatch (file change by other user?)");
        Ok(())
    }

    /// Forks `work` for the request's VM. If HA manages the VM, the task is of `ha_kind` and only files a request,
    /// which is carried out in the manager's next round (source only).
    fn fork_or_ask_ha(
        &self,
        kind: &'static str,
        ha_kind: &'static str,
        work: fn(&Call, u32) -> Result<()>,
    ) -> Result<Value> {
        let vmid = self.vmid()?;
        if !self.cluster.state().ha_resources.contains(&vmid) {
            return self.fork(kind, vmid, move |call| work(call, vmid));
        }
        let mut manager = Call { who: ROOT.to_owned(), terminal: None, task: None, ..self.clone() };
        manager.params.retain(|name, _| !matches!(name.as_str(), "targetstorage" | "with-local-disks"));
        self.fork(ha_kind, vmid, move |_| {
            std::thread::spawn(move || {
                manager.cluster.sleep(10.0);
                manager.fork(kind, vmid, move |call| work(call, vmid))
            });
            Ok(())
        })
    }
}
