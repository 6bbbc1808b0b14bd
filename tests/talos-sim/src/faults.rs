//! What a test can make go wrong.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use tonic::{Code, Status};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ailment {
    /// It never gets as far as its network.
    NoBoot,
    NoTime,
    /// etcd is asked to start, and does not; or stops.
    NoEtcd,
    NotReady,
    /// The installer fails, and the old version stays.
    NoInstall,
}

#[derive(Debug, Clone)]
pub enum Effect {
    /// Until the fault is released. If the caller leaves meanwhile, the call is never carried out.
    Hold,
    /// Instead of carrying it out.
    Fail(Code, &'static str),
    /// Carries it out, and answers Unavailable.
    LoseReply,
}

/// Strikes once.
#[derive(Clone, Default)]
pub struct Fault {
    reached: CancellationToken,
    released: CancellationToken,
}

impl Fault {
    pub fn reached(&self) -> bool {
        self.reached.is_cancelled()
    }

    pub fn release(&self) {
        self.released.cancel();
    }
}

/// Takes the node and the method.
pub type Hook = Arc<dyn Fn(&str, &str) + Send + Sync>;

#[derive(Default)]
pub struct Faults {
    pub waiting: Vec<(String, Effect, Fault)>,
    pub after_each_call: Option<Hook>,
}

impl Faults {
    /// What comes before the call. It yields what to answer in place of the call's own reply, if anything.
    pub fn strike(&mut self, method: &str) -> impl Future<Output = Result<Option<Status>, Status>> + use<> {
        let found = self.waiting.iter().position(|(wanted, ..)| wanted == method).map(|at| self.waiting.remove(at));
        async move {
            let Some((_, effect, fault)) = found else { return Ok(None) };
            fault.reached.cancel();
            match effect {
                Effect::Hold => fault.released.cancelled().await,
                Effect::Fail(code, message) => return Err(Status::new(code, message)),
                Effect::LoseReply => return Ok(Some(Status::unavailable("connection reset by peer"))),
            }
            Ok(None)
        }
    }
}
