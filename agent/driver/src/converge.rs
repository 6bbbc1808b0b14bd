//! One pass over one stack's unfinished objects, in the order that their dependencies ask for.

use crate::{Driver, DriverError, Recovery, ready};
use futures::future::join_all;
use futures::stream::{FuturesUnordered, StreamExt};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use steading_model::NOT_ATTEMPTED;
use steading_model::target::{Object, Outcome, Progress, Task, nic::Attachment, object::Body};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

/// Long enough for a hypervisor's daemon to be upgraded.
const RETRY_PATIENCE: Duration = Duration::from_secs(120);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// Bounds what a new target must wait for, and leaves the platform room to answer questions.
const CALLS_IN_FLIGHT: usize = 16;

/// Receives every change of progress.
pub type Sink<'a> = &'a (dyn Fn(&Progress) + Send + Sync);

/// Reports on one task.
pub struct Reporter<'a> {
    task: &'a Task,
    progress: Mutex<Progress>,
    sink: Sink<'a>,
}

impl Reporter<'_> {
    pub fn doing(&self, what: impl Into<String>) {
        self.transferring(what, 0, 0);
    }

    /// `total` is 0 if it is not known.
    pub fn transferring(&self, what: impl Into<String>, done: u64, total: u64) {
        self.update(|progress| {
            (progress.message, progress.bytes_done, progress.bytes_total) = (what.into(), done, total)
        });
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update(&self, change: impl FnOnce(&mut Progress)) {
        let mut progress = self.progress();
        let before = progress.clone();
        change(&mut progress);
        if *progress != before {
            (self.sink)(&progress);
        }
    }

    fn finish(&self, result: Result<String, DriverError>) {
        let object = self.object();
        let (outcome, message) = match result {
            Ok(remark) => (Outcome::Reached, remark),
            Err(error) => (Outcome::Failed, error.to_string()),
        };
        tracing::info!(stack = object.stack, kind = object.kind(), name = object.name, %outcome, "{message}");
        self.update(|progress| {
            progress.set_outcome(outcome);
            (progress.message, progress.bytes_done, progress.bytes_total) = (message, 0, 0);
        });
    }

    fn skip(&self, culprit: &Object) {
        let reason = format!("{NOT_ATTEMPTED}, because {} {} failed", culprit.kind(), culprit.name);
        self.finish(Err(DriverError::Failed(reason)));
    }

    fn object(&self) -> &Object {
        self.task.object()
    }

    fn outcome(&self) -> Outcome {
        self.progress().outcome()
    }
}

/// Gives every task an outcome, unless `superseded` fires: then it returns as soon as the calls in flight have ended.
pub async fn converge(driver: &dyn Driver, tasks: &[Task], sink: Sink<'_>, superseded: &CancellationToken) {
    let reporters = tasks.iter().map(|task| {
        let object = task.object();
        let (id, stack, generation) = (object.id.clone(), object.stack.clone(), object.generation);
        Reporter { task, progress: Mutex::new(Progress { id, stack, generation, ..Default::default() }), sink }
    });
    let pass = Pass { driver, reporters: reporters.collect(), superseded, calls: Semaphore::new(CALLS_IN_FLIGHT) };
    pass.run().await;
}

struct Pass<'a> {
    driver: &'a dyn Driver,
    reporters: Vec<Reporter<'a>>,
    superseded: &'a CancellationToken,
    calls: Semaphore,
}

impl<'a> Pass<'a> {
    async fn run(&self) {
        self.superseded.run_until_cancelled(self.stage()).await;
        // What goes makes room (names, subnets, addresses, memory) for what comes.
        for kind in ["machine", "disk", "network", "pool"] {
            self.remove(kind).await;
        }
        // Preparing every machine and then starting them is quicker than letting the first boots slow the rest.
        futures::join!(self.ensure("network"), async {
            self.ensure("pool").await;
            self.ensure("disk").await;
        });
        self.ensure("machine").await;
        join_all(self.pending("machine", false).into_iter().map(|machine| self.boot(machine))).await;
    }

    fn pending(&self, kind: &str, tombstone: bool) -> Vec<&Reporter<'a>> {
        let wanted = |object: &Object| object.kind() == kind && object.tombstone == tombstone;
        self.reporters.iter().filter(|each| wanted(each.object()) && each.outcome() == Outcome::Pending).collect()
    }

    /// Calls the driver, again if that may help. `None` once the pass is superseded.
    async fn call<T, F>(
        &self,
        reporters: &[&Reporter<'_>],
        doing: &str,
        call: impl Fn() -> F,
    ) -> Option<Result<T, DriverError>>
    where
        F: Future<Output = Result<T, DriverError>>,
    {
        let _turn = self.calls.acquire().await;
        let deadline = Instant::now() + RETRY_PATIENCE;
        reporters.iter().for_each(|each| each.doing(doing));
        while !self.superseded.is_cancelled() {
            match call().await {
                Err(error) if error.recovery() == Recovery::Retry && Instant::now() < deadline => {
                    reporters.iter().for_each(|each| each.doing(format!("waiting: {error}")));
                    self.superseded.run_until_cancelled(sleep(RETRY_PAUSE)).await;
                }
                result => return Some(result),
            }
        }
        None
    }

    /// If anything fails here, nothing else is attempted, so a bad image leaves the platform as it was.
    async fn stage(&self) {
        let wanted = self.reporters.iter().filter(|each| !each.object().tombstone);
        let mut staging: FuturesUnordered<_> = wanted
            .map(|each| async move { (each, self.call(&[each], "", || self.driver.stage(each.task, each)).await) })
            .collect();
        while let Some((each, Some(result))) = staging.next().await {
            match result {
                Ok(digest) => each.update(|progress| {
                    (progress.new_disk, progress.image_digest) = (digest.is_some(), digest.unwrap_or_default())
                }),
                Err(error) => {
                    drop(staging);
                    each.finish(Err(error));
                    let others = self.reporters.iter().filter(|other| other.outcome() == Outcome::Pending);
                    return others.for_each(|other| other.skip(each.object()));
                }
            }
        }
    }

    async fn remove(&self, kind: &str) {
        let doomed = self.unblocked(kind, true);
        if doomed.is_empty() {
            return;
        }
        let tasks: Vec<_> = doomed.iter().map(|each| each.task).collect();
        // One object's passing trouble repeats the call for all, which is harmless.
        let remove = || async {
            let results = self.driver.remove(&tasks).await?;
            let passing = results
                .iter()
                .filter_map(|result| result.as_ref().err())
                .find(|error| error.recovery() == Recovery::Retry);
            passing.cloned().map_or(Ok(results), Err)
        };
        match self.call(&doomed, "deleting", remove).await {
            Some(Ok(results)) => doomed.iter().zip(results).for_each(|(each, result)| each.finish(result)),
            Some(Err(error)) => doomed.iter().for_each(|each| each.finish(Err(error.clone()))),
            None => {}
        }
    }

    async fn ensure(&self, kind: &str) {
        join_all(self.unblocked(kind, false).into_iter().map(|each| async move {
            let digest = Some(each.progress().image_digest.clone()).filter(|digest| !digest.is_empty());
            match self.call(&[each], "preparing", || self.driver.ensure(each.task, digest.as_deref())).await {
                Some(Ok(())) if kind != "machine" => {
                    each.update(|progress| progress.created = true);
                    each.finish(Ok(String::new()));
                }
                Some(Err(error)) => each.finish(Err(error)),
                Some(Ok(())) | None => {}
            }
        }))
        .await;
    }

    async fn boot(&self, machine: &Reporter<'_>) {
        let object = machine.object();
        match self.call(&[machine], "starting", || self.driver.start(object)).await {
            Some(Ok(())) => machine.update(|progress| progress.created = true),
            Some(Err(error)) => return machine.finish(Err(error)),
            None => return,
        }
        let patience = Duration::from_secs(machine.task.ready_timeout_seconds.into());
        let began = Instant::now();
        let waiting = ready::wait(self.driver, object, patience, machine);
        let Some(result) = self.superseded.run_until_cancelled(waiting).await else { return };
        machine.update(|progress| progress.waited_seconds = began.elapsed().as_secs() as u32);
        machine.finish(result.map(|()| String::new()));
    }

    /// The pending objects that no failure stands in the way of. The others are reported as not attempted.
    fn unblocked(&self, kind: &str, tombstone: bool) -> Vec<&Reporter<'a>> {
        // A thing that was not made blocks its users. A thing that was not deleted blocks the deletion of what it
        // uses, and whatever would take its address.
        let mut blocked: BTreeMap<&str, &Object> = BTreeMap::new();
        for failed in self.reporters.iter().filter(|each| each.outcome() == Outcome::Failed).map(Reporter::object) {
            match (failed.tombstone, tombstone) {
                (true, true) => blocked.extend(uses(failed).into_iter().map(|id| (id, failed))),
                (true, false) => blocked.extend(addresses(failed).map(|address| (address, failed))),
                (false, _) => blocked.extend([(failed.id.as_str(), failed)]),
            }
        }
        let mut pending = self.pending(kind, tombstone);
        pending.retain(|each| {
            let object = each.object();
            let needs = if tombstone { BTreeSet::from([object.id.as_str()]) } else { uses(object) };
            let culprit = needs.into_iter().chain(addresses(object)).find_map(|need| blocked.get(need));
            culprit.inspect(|culprit| each.skip(culprit)).is_none()
        });
        pending
    }
}

fn addresses(object: &Object) -> impl Iterator<Item = &str> {
    object.machine().into_iter().flat_map(|machine| machine.addresses())
}

/// The IDs of the objects that this one cannot do without.
fn uses(object: &Object) -> BTreeSet<&str> {
    match &object.body {
        Some(Body::Disk(disk)) => [disk.storage().id.as_str()].into(),
        Some(Body::Machine(machine)) => {
            let networks = machine.nics.iter().filter_map(|nic| match &nic.attachment {
                Some(Attachment::Network(network)) => Some(&network.id),
                _ => None,
            });
            let disks = machine.extra_disks.iter().map(|disk| &disk.id);
            networks.chain(disks).chain([&machine.storage().id]).map(String::as_str).collect()
        }
        _ => BTreeSet::new(),
    }
}
