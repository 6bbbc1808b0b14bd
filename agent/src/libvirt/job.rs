//! A step, in a form that can go to the thread where libvirt's calls block.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;
use steading_driver::{DriverError, Step};
use steading_images::Cached;
use steading_model::target::{Object, Task};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

pub struct Job {
    pub task: Task,
    pub leaving: Arc<BTreeSet<String>>,
    /// What a new boot disk is made from, if that comes from the cache.
    pub image: Option<Cached>,
    /// Set if the CD-ROM's volume is still to be made.
    pub cdrom: Option<Cached>,
    pub shutdown_patience: Duration,
    pub would_not_shut_down: DriverError,
    pub superseded: tokio_util::sync::CancellationToken,
    reports: UnboundedSender<Report>,
}

enum Report {
    Transferring(String, u64, u64),
    Remark(String),
}

pub struct Reports(UnboundedReceiver<Report>);

impl Job {
    pub fn new(step: &Step<'_>) -> (Self, Reports) {
        let (reports, received) = unbounded_channel();
        let job = Self {
            task: step.task().clone(),
            leaving: step.leaving().clone(),
            image: None,
            cdrom: None,
            shutdown_patience: step.shutdown_patience(),
            would_not_shut_down: step.would_not_shut_down(),
            superseded: step.superseded.clone(),
            reports,
        };
        (job, Reports(received))
    }

    pub fn object(&self) -> &Object {
        self.task.object()
    }

    pub fn transferring(&self, what: impl Into<String>, done: u64, total: u64) {
        let _ = self.reports.send(Report::Transferring(what.into(), done, total));
    }

    pub fn remark(&self, remark: impl Into<String>) {
        let _ = self.reports.send(Report::Remark(remark.into()));
    }
}

impl Reports {
    /// Ends when the job is dropped.
    pub async fn pass_on(mut self, step: &Step<'_>) {
        while let Some(report) = self.0.recv().await {
            match report {
                Report::Transferring(what, done, total) => step.transferring(what, done, total),
                Report::Remark(remark) => step.remark(remark),
            }
        }
    }
}
