//! Faults that wait for a request or a task. Each strikes once.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::call::Call;
use crate::cluster::held;
use crate::counters::Request;
use crate::error::Result;

/// Selects a request, whether it comes over HTTPS or through `pvesh`, `qm` or `pveum`.
#[derive(Debug, Clone)]
pub struct Matching {
    method: Option<String>,
    path: String,
    nth: usize,
}

impl Matching {
    /// The next request with this method whose path contains `path`.
    pub fn next(method: &str, path: &str) -> Self {
        Self { method: Some(method.to_owned()), path: path.to_owned(), nth: 1 }
    }

    /// The next request that is not a poll.
    pub fn any_call() -> Self {
        Self { method: None, path: String::new(), nth: 1 }
    }

    /// The n-th such request from now on, counted from 1.
    pub fn nth(self, nth: usize) -> Self {
        Self { nth, ..self }
    }

    fn selects(&self, request: &Request) -> bool {
        self.method.as_ref().map_or(!request.poll, |method| *method == request.method)
            && request.path.contains(&self.path)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum RequestFault {
    /// Waits for the release, and is then carried out.
    Hold,
    /// Is carried out, and the answer waits for the release.
    HoldAnswer,
    /// Is not carried out, and answers with this status and text.
    Fail(u16, String),
    /// Is carried out, and answers 596.
    DropAnswer,
}

/// A point in a worker's life.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Stage {
    /// Before it has taken a lock or changed anything.
    Begun,
    /// A clone has its stub config, with `lock: clone` but not yet the description.
    Stub,
    /// A clone has its first drive and its description, and is still locked.
    Described,
    /// A target volume is allocated, and the data is on its way.
    Copying,
    /// A reassigned volume has its new name, and neither config knows it yet.
    Renamed,
    /// After all of its work.
    Done,
}

#[derive(Debug, Clone, PartialEq)]
pub enum TaskFault {
    /// Waits for the release.
    Hold,
    /// Dies without cleaning up, and ends with `unexpected status`.
    Kill,
    /// Fails with this text, and cleans up.
    Fail(String),
    /// Goes on, and ends with `WARNINGS: 1`.
    Warn(String),
}

/// A handle on an injected fault. Dropping it changes nothing.
#[derive(Debug, Clone, Default)]
pub struct Fault {
    reached: Arc<AtomicBool>,
    released: Arc<AtomicBool>,
}

impl Fault {
    /// Whether it has struck, or is holding something now.
    pub fn reached(&self) -> bool {
        self.reached.load(Ordering::SeqCst)
    }

    /// Lets go of what it holds, or disarms it if it has not struck.
    pub fn release(&self) {
        self.released.store(true, Ordering::SeqCst);
    }

    fn is_released(&self) -> bool {
        self.released.load(Ordering::SeqCst)
    }

    pub(crate) fn strike(&self) {
        self.reached.store(true, Ordering::SeqCst);
    }

    pub(crate) fn hold(&self, call: &Call) -> Result<()> {
        self.strike();
        call.wait_for(Duration::MAX, || self.is_released()).map(drop)
    }
}

type Hook = Arc<dyn Fn(&Request) + Send + Sync>;

#[derive(Default)]
pub struct Faults {
    requests: Mutex<Vec<(Matching, RequestFault, Fault)>>,
    tasks: Mutex<Vec<(String, Stage, TaskFault, Fault)>>,
    pub hook: Mutex<Option<Hook>>,
}

impl Faults {
    pub fn on_request(&self, matching: Matching, effect: RequestFault) -> Fault {
        let fault = Fault::default();
        held(&self.requests).push((matching, effect, fault.clone()));
        fault
    }

    pub fn on_task(&self, kind: &str, stage: Stage, effect: TaskFault) -> Fault {
        let fault = Fault::default();
        held(&self.tasks).push((kind.to_owned(), stage, effect, fault.clone()));
        fault
    }

    pub fn due_for(&self, request: &Request) -> Option<(RequestFault, Fault)> {
        let mut armed = held(&self.requests);
        armed.retain(|(.., fault)| !fault.is_released());
        for (matching, ..) in armed.iter_mut().filter(|(matching, ..)| matching.selects(request)) {
            matching.nth = matching.nth.saturating_sub(1);
        }
        let due = armed.iter().position(|(matching, ..)| matching.nth == 0 && matching.selects(request))?;
        let (_, effect, fault) = armed.remove(due);
        Some((effect, fault))
    }

    fn due_at(&self, kind: &str, stage: Stage) -> Option<(TaskFault, Fault)> {
        let mut armed = held(&self.tasks);
        let due = armed.iter().position(|(k, s, _, fault)| k == kind && *s == stage && !fault.is_released())?;
        let (.., effect, fault) = armed.remove(due);
        Some((effect, fault))
    }
}

impl Call {
    /// Lets a fault strike that waits for this point of the task.
    pub fn reach(&self, stage: Stage) -> Result<()> {
        let Some(task) = &self.task else { return Ok(()) };
        let Some((effect, fault)) = self.cluster.faults.due_at(task.kind, stage) else { return Ok(()) };
        fault.strike();
        match effect {
            TaskFault::Hold => fault.hold(self)?,
            TaskFault::Kill => task.kill(),
            TaskFault::Fail(text) => fail!("{text}"),
            TaskFault::Warn(text) => self.warn(text),
        }
        self.alive()
    }
}
