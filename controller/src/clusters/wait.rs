//! Waiting for conditions, each with a deadline.

use super::Cluster;
use crate::Controller;
use crate::seal::Unsealable;
use crate::store::StoreError;
use futures::future::join_all;
use std::time::Duration;
use steading_model::state::{Stack, State};
use tokio::time::{Instant, sleep};

pub(super) const DEFAULT_PATIENCE: Duration = Duration::from_secs(600);
/// How long bad health may last before it fails a run that has not caused it.
pub const GATE: Duration = Duration::from_secs(60);
/// A poll comes after a fiftieth of the time waited so far, within these.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// What is in the way changes quickly at first, and is worth telling only once it lasts.
const QUIET: Duration = Duration::from_secs(3);

/// Its text may be shown to anyone.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// It may pass.
    #[error("{0}")]
    NotYet(String),
    #[error("{0}")]
    Failed(String),
}

pub type Result<T, E = Fault> = std::result::Result<T, E>;

impl Fault {
    pub fn map(self, reword: impl FnOnce(String) -> String) -> Self {
        match self {
            Self::NotYet(text) => Self::NotYet(reword(text)),
            Self::Failed(text) => Self::Failed(reword(text)),
        }
    }
}

/// A refusal means that the record has moved on, and the next attempt will see how.
impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Self {
        Self::NotYet(error.to_string())
    }
}

impl From<Unsealable> for Fault {
    fn from(error: Unsealable) -> Self {
        Self::Failed(error.to_string())
    }
}

/// Not yet, unless the condition holds.
pub fn require(condition: bool, otherwise: impl Into<String>) -> Result<()> {
    if condition { Ok(()) } else { Err(Fault::NotYet(otherwise.into())) }
}

/// The first that will not pass, or else the first.
pub fn gravest(faults: impl Iterator<Item = Fault>) -> Result<()> {
    faults.min_by_key(|fault| !matches!(fault, Fault::Failed(_))).map_or(Ok(()), Err)
}

/// Unlike `try_join_all`, it lets none be cut short by another's fault.
pub async fn finish_all<T>(steps: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    let ended = join_all(steps).await;
    gravest(ended.iter().filter_map(|step| step.as_ref().err().cloned()))?;
    ended.into_iter().collect()
}

/// How long one machine may take over one thing in the stack's latest run, such as booting.
pub fn patience(state: &State, stack: &Stack) -> Duration {
    let seconds = state.run(stack.run).map_or(0, |run| run.ready_timeout_seconds);
    if seconds == 0 { DEFAULT_PATIENCE } else { Duration::from_secs(seconds.into()) }
}

impl Cluster<'_> {
    pub(super) async fn until<T, F>(&self, what: &str, limit: Duration, probe: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        until(|message| self.report(message), what, limit, probe).await
    }
}

/// Waits, for as long as hosts take, until `look` finds what it wants in the record. "Not yet" says what for.
pub async fn watch<T>(controller: &Controller, report: impl Fn(String), look: impl Fn() -> Result<T>) -> Result<T> {
    let (mut states, mut links) = (controller.store.subscribe(), controller.links.subscribe());
    loop {
        states.mark_unchanged();
        match look() {
            Err(Fault::NotYet(what)) => report(format!("waiting for {what}")),
            ended => return ended,
        }
        let changed = tokio::select! {
            changed = states.changed() => changed,
            changed = links.changed() => changed,
        };
        changed.map_err(|_| Fault::NotYet("the controller is stopping".into()))?;
    }
}

/// Repeats the probe, which must limit its own time, while it says "not yet". `what` follows "waiting for".
pub async fn until<T, F>(report: impl Fn(String), what: &str, limit: Duration, probe: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let began = Instant::now();
    let mut told = None;
    loop {
        let why = match probe().await {
            Err(Fault::NotYet(why)) => why,
            ended => return ended,
        };
        let waited = began.elapsed();
        if waited >= limit {
            return Err(Fault::Failed(format!("gave up after {} s of waiting for {what}: {why}", waited.as_secs())));
        }
        let message = if waited < QUIET { format!("waiting for {what}") } else { format!("waiting for {what}: {why}") };
        if told.as_ref() != Some(&message) {
            report(told.insert(message).clone());
        }
        sleep(pause(waited)).await;
    }
}

pub fn pause(waited: Duration) -> Duration {
    (waited / 50).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
}
