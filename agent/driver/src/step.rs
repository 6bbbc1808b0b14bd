//! One task while a pass works on it: what a driver may ask about it, and report.

use crate::DriverError;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use steading_images::{Cache, Cached};
use steading_model::target::{Activity, Image, Machine, Object, Outcome, Progress, Span, Task};
use steading_model::{NOT_ATTEMPTED, Size};
use steading_proto::daemon::{chain, now_ms};
use tokio_util::sync::CancellationToken;

/// systemd gives each service 90 s to stop.
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(180);

/// Receives every change of progress.
pub type Sink<'a> = &'a (dyn Fn(&Progress) + Send + Sync);

pub struct Step<'a> {
    task: Task,
    leaving: Arc<BTreeSet<String>>,
    progress: Mutex<Progress>,
    remarks: Mutex<Vec<String>>,
    images: Mutex<Vec<(Image, Cached)>>,
    sink: Sink<'a>,
    /// Fires when a newer target waits for this pass to end. A long wait should then give up with [`Self::overtaken`].
    pub superseded: CancellationToken,
}

impl<'a> Step<'a> {
    /// A driver sees each object under the ID that it bears on the host.
    pub fn for_each(tasks: &[Task], sink: Sink<'a>) -> Vec<Self> {
        let tombstones = tasks.iter().map(Task::object).filter(|object| object.tombstone);
        let leaving: Arc<BTreeSet<_>> = Arc::new(tombstones.map(|object| object.identity().to_owned()).collect());
        let step = |task: &Task| {
            let object = task.object();
            let (id, stack, generation) = (object.id.clone(), object.stack.clone(), object.generation);
            Self {
                task: Task { object: Some(Object { id: object.identity().into(), ..object.clone() }), ..task.clone() },
                leaving: leaving.clone(),
                progress: Mutex::new(Progress { id, stack, generation, ..Default::default() }),
                remarks: Mutex::default(),
                images: Mutex::default(),
                sink,
                superseded: CancellationToken::new(),
            }
        };
        tasks.iter().map(step).collect()
    }

    pub fn task(&self) -> &Task {
        &self.task
    }

    pub fn object(&self) -> &Object {
        self.task.object()
    }

    /// The IDs of what this pass deletes. Their names are free by the time that anything is made.
    pub fn leaving(&self) -> &Arc<BTreeSet<String>> {
        &self.leaving
    }

    pub fn shutdown_patience(&self) -> Duration {
        SHUTDOWN_PATIENCE.min(Duration::from_secs(self.task.ready_timeout_seconds.into()))
    }

    /// What to fail with when that has run out.
    pub fn would_not_shut_down(&self) -> DriverError {
        DriverError::Failed(format!(
            "the guest did not shut down within {} s, and is left running; `steading machine stop --force` or \
             `reboot --force` pulls the plug",
            self.shutdown_patience().as_secs()
        ))
    }

    /// It leaves the task to the next pass.
    pub fn overtaken() -> DriverError {
        DriverError::Unavailable("a newer plan has taken over".into())
    }

    pub fn doing(&self, what: impl Into<String>) {
        self.transferring(what, 0, 0);
    }

    /// `total` is 0 if it is not known.
    pub fn transferring(&self, what: impl Into<String>, done: u64, total: u64) {
        self.update(|progress| {
            (progress.message, progress.bytes_done, progress.bytes_total) = (what.into(), done, total)
        });
    }

    /// Shown with the outcome, if that is a success.
    pub fn remark(&self, remark: impl Into<String>) {
        let (remark, mut remarks) = (remark.into(), lock(&self.remarks));
        if !remark.is_empty() && !remarks.contains(&remark) {
            remarks.push(remark);
            self.update(|progress| progress.remark = remarks.join("; "));
        }
    }

    /// Brings the machine's image or CD-ROM into the cache. Asking again costs nothing.
    pub async fn fetch(&self, cache: &Cache, image: &Image) -> Result<Cached, DriverError> {
        if let Some((_, cached)) = lock(&self.images).iter().find(|(known, _)| known == image) {
            return Ok(cached.clone());
        }
        let is_for_boot_disk = self.object().machine().is_some_and(|machine| machine.image.as_ref() == Some(image));
        let digest = if image.digest.is_empty() && is_for_boot_disk { &self.task.pinned_digest } else { &image.digest };
        let cached = match image.url() {
            Some(url) => {
                let progress = |done, total| {
                    self.begin(Activity::Downloading);
                    self.transferring("downloading the image", done, total);
                };
                let fetched = cache.fetch(url, digest, progress).await;
                self.doing("");
                fetched.map_err(|error| format!("image {image}: {}", chain(&error)))
            }
            None => cache
                .get(digest)
                .ok_or_else(|| format!("the image {image} has not been sent to the host; apply again to send it")),
        };
        let cached = cached.map_err(DriverError::Failed)?;
        if is_for_boot_disk {
            self.update(|progress| progress.image_digest = cached.digest.clone());
        }
        lock(&self.images).push((image.clone(), cached.clone()));
        Ok(cached)
    }

    /// Ends the span that is open, unless that is for the same.
    pub(crate) fn begin(&self, activity: Activity) {
        if lock(&self.progress).spans.last().is_some_and(|span| span.ended_ms == 0 && span.activity() == activity) {
            return;
        }
        let (run, it) = (self.task.run, self.object());
        tracing::debug!(run, stack = it.stack, machine = it.machine_name(), object = it.part_name(), "{activity}");
        self.update(|progress| {
            end_span(progress);
            progress.spans.push(Span { activity: activity.into(), began_ms: now_ms(), ended_ms: 0 });
        });
    }

    pub(crate) fn rest(&self) {
        self.update(end_span);
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut Progress)) {
        let mut progress = lock(&self.progress);
        let before = progress.clone();
        change(&mut progress);
        if *progress != before {
            (self.sink)(&progress);
        }
    }

    pub(crate) fn finish(&self, result: Result<String, DriverError>) {
        let (outcome, message) = match result.map(|remark| self.remark(remark)) {
            Ok(()) => (Outcome::Reached, lock(&self.remarks).join("; ")),
            Err(error) => (Outcome::Failed, error.to_string()),
        };
        let (run, it, said) = (self.task.run, self.object(), outcome.in_words(&message));
        tracing::info!(run, stack = it.stack, machine = it.machine_name(), object = it.part_name(), "{said}");
        self.update(|progress| {
            end_span(progress);
            progress.set_outcome(outcome);
            (progress.message, progress.bytes_done, progress.bytes_total) = (message, 0, 0);
        });
    }

    pub(crate) fn finish_created(&self) {
        self.update(|progress| progress.created = true);
        self.finish(Ok(String::new()));
    }

    pub(crate) fn skip(&self, culprit: &Object) {
        let reason = format!("{NOT_ATTEMPTED}, because {} {} failed", culprit.kind(), culprit.name);
        self.finish(Err(DriverError::Failed(reason)));
    }

    pub(crate) fn outcome(&self) -> Outcome {
        lock(&self.progress).outcome()
    }
}

fn end_span(progress: &mut Progress) {
    if let Some(span) = progress.spans.last_mut().filter(|span| span.ended_ms == 0) {
        span.ended_ms = now_ms();
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// For a new boot disk that is made from an image of that size.
pub fn boot_disk_size(machine: &Machine, image_size: u64) -> Result<u64, DriverError> {
    if image_size > machine.disk_size && !machine.disk_size_is_minimum {
        let (disk, image) = (Size(machine.disk_size), Size(image_size));
        return Err(DriverError::Failed(format!(
            "a disk of {disk} cannot hold the image, which is {image}; make it at least as large"
        )));
    }
    Ok(machine.disk_size.max(image_size))
}

/// For a running machine whose `restarts` was `when_last_off` then. That count is kept with the VM, so it goes back
/// when someone restores an old definition, which is no reason for a restart that no plan has announced.
pub fn must_stop(machine: &Machine, when_last_off: u64) -> bool {
    !machine.is_to_run() || (machine.restart_due && when_last_off < machine.restarts)
}

/// How long a guest that leaves disks behind gets to shut down before it is deleted. Short, since a guest that hangs is a
/// common reason for a replacement.
pub const WIND_DOWN_PATIENCE: Duration = Duration::from_secs(60);
pub const POWER_CUT: &str = "the guest did not shut down, so its disks are as after a power cut";

/// Whether it is a machine with disks that outlive it. A remnant's copies of them do not.
pub fn leaves_disks(object: &Object, leaving: &BTreeSet<String>) -> bool {
    object.machine().filter(|_| object.remnant_of.is_empty()).is_some_and(|machine| {
        machine.keeps_disk
            || object.is_adopted()
            || !machine.host_disks.is_empty()
            || machine.extra_disks.iter().any(|disk| !leaving.contains(&disk.id))
    })
}
