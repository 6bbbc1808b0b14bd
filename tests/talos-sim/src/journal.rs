//! What has happened, and how long the nodes took over it.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tonic::Code;

use crate::simulator::held;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    pub at: Instant,
    /// The machine's name, or for what is seen in Kubernetes, the Node's.
    pub node: String,
    pub fact: Fact,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Fact {
    /// With the version of Talos.
    Booted(String),
    Maintenance,
    Down,
    Removed,
    /// A reset took something off its disk.
    Wiped,
    /// The method is named as in `Bootstrap`, or `LifecycleService/Upgrade` if it is another service's.
    Call {
        method: String,
        code: Code,
    },
    FoundedEtcd,
    JoinedEtcd,
    LeftEtcd,
    /// With its version.
    KubeletStarted(String),
    /// With its image.
    StaticPodStarted(String),
    Registered,
    Ready,
    Cordoned,
    Uncordoned,
    PodEnded(String),
    NodeDeleted,
    /// What a real node would say on its console.
    Trouble(String),
    Violation(Violation),
}

/// What a careful operator never does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Violation {
    SecondBootstrap,
    TwoControlPlanesDown,
    /// It was taken down or out while it took pods or had some.
    Undrained,
    DeletedWhileInEtcd,
    DeletedBeforeItsNode,
}

/// Adds up the time during which any node was at work.
#[derive(Default)]
pub struct Stopwatch {
    workers: usize,
    since: Option<Instant>,
    total: Duration,
}

pub struct Busy(Arc<Mutex<Stopwatch>>);

impl Stopwatch {
    pub fn start(this: &Arc<Mutex<Self>>) -> Busy {
        let mut watch = held(this);
        watch.workers += 1;
        watch.since.get_or_insert_with(Instant::now);
        Busy(this.clone())
    }

    pub fn total(&self) -> Duration {
        self.total + self.since.map(|since| since.elapsed()).unwrap_or_default()
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let mut watch = held(&self.0);
        watch.workers -= 1;
        if watch.workers == 0 {
            (watch.total, watch.since) = (watch.total(), None);
        }
    }
}
