//! Knows which images somebody holds, so that none is removed under its reader.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
};

/// An image stays for as long as one of these, or a clone of it, lives.
#[derive(Clone, Debug)]
pub struct Lease {
    _shared: Arc<()>,
}

/// By digest.
#[derive(Default)]
pub struct Leases(Mutex<HashMap<String, Weak<()>>>);

impl Leases {
    /// To be taken before the file is looked at.
    pub fn take(&self, digest: &str) -> Lease {
        let mut leases = self.lock();
        let shared = leases.get(digest).and_then(Weak::upgrade).unwrap_or_default();
        leases.insert(digest.to_owned(), Arc::downgrade(&shared));
        Lease { _shared: shared }
    }

    /// Does nothing if the image is held. Nobody can take it while `work` runs.
    pub fn unless_held<T>(&self, digest: &str, work: impl FnOnce() -> T) -> Option<T> {
        let leases = self.lock();
        (!leases.contains_key(digest)).then(work)
    }

    /// Without those that have ended.
    fn lock(&self) -> MutexGuard<'_, HashMap<String, Weak<()>>> {
        let mut leases = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        leases.retain(|_, lease| lease.strong_count() > 0);
        leases
    }
}
