//! Waiting here rather than at Proxmox's locks, which give up after 10 s.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A storage is locked while a volume is allocated but not while it is filled, so a few tasks can overlap.
const TASKS_PER_STORAGE: usize = 3;

/// The turn lasts until it is dropped.
pub type Turn = Option<OwnedSemaphorePermit>;

#[derive(Default)]
pub struct Queues(Mutex<BTreeMap<String, Arc<Semaphore>>>);

impl Queues {
    pub async fn for_vm(&self, vmid: u32) -> Turn {
        self.join(vmid.to_string(), 1).await
    }

    /// Taken after any turn for a VM, and never two at once.
    pub async fn for_storage(&self, storage: &str) -> Turn {
        // A storage's name begins with a letter.
        self.join(storage.into(), TASKS_PER_STORAGE).await
    }

    pub async fn for_file(&self, volume: &str) -> Turn {
        self.join(volume.into(), 1).await
    }

    async fn join(&self, key: String, at_once: usize) -> Turn {
        let queue = {
            let mut queues = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            queues.retain(|_, queue| Arc::strong_count(queue) > 1);
            queues.entry(key).or_insert_with(|| Arc::new(Semaphore::new(at_once))).clone()
        };
        queue.acquire_owned().await.ok()
    }
}
