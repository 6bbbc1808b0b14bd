//! A lock for each key, which exists while somebody holds it or waits for it.

use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError, Weak};
use tokio::sync::{Mutex, OwnedMutexGuard};

#[derive(Default)]
pub struct Keyed<T>(std::sync::Mutex<BTreeMap<String, Weak<Mutex<T>>>>);

impl<T: Default> Keyed<T> {
    pub async fn lock(&self, key: &str) -> OwnedMutexGuard<T> {
        let lock = {
            let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            all.retain(|_, lock| lock.strong_count() > 0);
            let lock = all.get(key).and_then(Weak::upgrade).unwrap_or_default();
            all.insert(key.into(), Arc::downgrade(&lock));
            lock
        };
        lock.lock_owned().await
    }
}
