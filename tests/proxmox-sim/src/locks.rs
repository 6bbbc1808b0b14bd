//! File locks and cluster locks, with the waits of the real ones.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::call::Call;
use crate::cluster::{Cluster, held};
use crate::error::Result;
use crate::storage::Storage;

/// In seconds, for all locks but those of a clone.
pub const USUAL_WAIT: f64 = 10.0;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Shared,
    Exclusive,
}

/// The mode and the number of holders of each lock that is held.
#[derive(Default)]
pub struct Locks(Mutex<BTreeMap<String, (Mode, usize)>>);

/// Releases its lock when dropped.
#[must_use]
pub struct LockGuard {
    cluster: Arc<Cluster>,
    name: String,
}

impl Drop for LockGuard {
    fn drop(&mut self) {
        held(&self.cluster.locks.0).retain(|name, (_, holders)| {
            *holders -= usize::from(*name == self.name);
            *holders > 0
        });
    }
}

impl Locks {
    fn try_take(&self, name: &str, wanted: Mode) -> bool {
        let mut locks = held(&self.0);
        let (mode, holders) = locks.entry(name.to_owned()).or_insert((wanted, 0));
        let free = *holders == 0 || (*mode, wanted) == (Mode::Shared, Mode::Shared);
        *holders += usize::from(free);
        free
    }
}

impl Call {
    pub fn lock_vm(&self, vmid: u32) -> Result<LockGuard> {
        self.lock_vm_as(vmid, Mode::Exclusive, USUAL_WAIT)
    }

    pub fn lock_vm_as(&self, vmid: u32, mode: Mode, wait: f64) -> Result<LockGuard> {
        self.lock_file(&format!("/var/lock/qemu-server/lock-{vmid}.conf"), mode, wait)
    }

    pub fn lock_storage(&self, storage: &Storage) -> Result<LockGuard> {
        if !storage.shared {
            let file = format!("/var/lock/pve-manager/pve-storage-{}", storage.name);
            return self.lock_file(&file, Mode::Exclusive, USUAL_WAIT);
        }
        let name = format!("storage-{}", storage.name);
        ensure!(self.cluster.state().quorate(), "cfs-lock '{name}' error: no quorum!");
        let notice = format!("trying to acquire cfs lock '{name}' ...");
        match self.take(name.clone(), Mode::Exclusive, USUAL_WAIT, &notice)? {
            Some(guard) => Ok(guard),
            None => fail!("cfs-lock '{name}' error: got lock request timeout"),
        }
    }

    fn lock_file(&self, file: &str, mode: Mode, wait: f64) -> Result<LockGuard> {
        match self.take(format!("{}:{file}", self.node), mode, wait, "trying to acquire lock...")? {
            Some(guard) => Ok(guard),
            None => fail!("can't lock file '{file}' - got timeout"),
        }
    }

    fn take(&self, name: String, mode: Mode, wait: f64, notice: &str) -> Result<Option<LockGuard>> {
        let attempt = || self.cluster.locks.try_take(&name, mode);
        if !attempt() {
            self.log(notice);
            if !self.wait_for(self.cluster.scaled(wait), attempt)? {
                return Ok(None);
            }
        }
        Ok(Some(LockGuard { cluster: self.cluster.clone(), name }))
    }
}
