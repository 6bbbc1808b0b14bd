use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError, RwLock};

/// A lock for each name, which may guard a value.
#[derive(Default)]
pub struct Locks<T = ()>(Mutex<BTreeMap<String, Arc<RwLock<T>>>>);

impl<T: Default> Locks<T> {
    fn of(&self, name: &str) -> Arc<RwLock<T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(name.into()).or_default().clone()
    }

    pub fn exclusive<R>(&self, name: &str, work: impl FnOnce(&mut T) -> R) -> R {
        work(&mut self.of(name).write().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn shared<R>(&self, name: &str, work: impl FnOnce() -> R) -> R {
        let lock = self.of(name);
        let _held = lock.read().unwrap_or_else(PoisonError::into_inner);
        work()
    }
}
