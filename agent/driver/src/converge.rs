//! One pass over one stack's unfinished objects, in the order that their dependencies ask for.

use crate::{Driver, DriverError, Ensured, Recovery, Sink, Step, ready};
use futures::future::join_all;
use futures::stream::{FuturesUnordered, StreamExt};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use steading_model::target::{Activity, Handover, Machine, Object, Outcome, Task, nic::Attachment, object::Body};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

/// Long enough for a hypervisor's daemon to be upgraded.
const RETRY_PATIENCE: Duration = Duration::from_secs(120);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
const WAIT_PAUSE: Duration = Duration::from_secs(2);

/// The kinds that machines use, besides pools.
const PARTS: [&str; 4] = ["disk", "network", "security_group", "server_group"];

/// Gives every task an outcome, unless `superseded` fires: then it returns as soon as the calls in flight have ended.
pub async fn converge(driver: &dyn Driver, tasks: &[Task], sink: Sink<'_>, superseded: &CancellationToken) {
    let mut steps = Step::for_each(tasks, sink);
    steps.iter_mut().for_each(|step| step.superseded = superseded.clone());
    Pass { driver, steps, superseded, calls: Semaphore::new(driver.calls_in_flight()) }.run().await;
}

struct Pass<'a> {
    driver: &'a dyn Driver,
    steps: Vec<Step<'a>>,
    superseded: &'a CancellationToken,
    calls: Semaphore,
}

impl<'a> Pass<'a> {
    async fn run(&self) {
        for kinds in [&["machine"][..], &PARTS, &["pool"]] {
            self.hand_over(kinds, Handover::Release).await;
        }
        for kinds in [&["pool"][..], &PARTS, &["machine"]] {
            self.hand_over(kinds, Handover::Adopt).await;
        }
        self.superseded.run_until_cancelled(self.stage()).await;
        // What goes makes room (names, subnets, addresses, memory) for what comes.
        self.remove("machine").await;
        join_all(PARTS.map(|kind| self.remove(kind))).await;
        self.remove("pool").await;
        futures::join!(join_all(["network", "security_group", "server_group"].map(|kind| self.ensure(kind))), async {
            self.ensure("pool").await;
            self.ensure("disk").await;
        });
        // Preparing every machine and then starting them is quicker than letting the first boots slow the rest.
        let machines = self.unblocked("machine", false);
        let prepared = join_all(machines.iter().map(|machine| self.prepare(machine))).await;
        self.finish_disks();
        let machines = machines.into_iter().zip(prepared);
        join_all(machines.filter_map(|(machine, ensured)| Some(self.boot(machine, ensured?)))).await;
    }

    fn pending(&self, kind: &str, is_leaving: bool) -> Vec<&Step<'a>> {
        let wanted = |object: &Object| object.kind() == kind && object.is_leaving() == is_leaving;
        self.steps.iter().filter(|each| wanted(each.object()) && each.outcome() == Outcome::Pending).collect()
    }

    /// Calls the driver, again if that may help. `None` once the pass is superseded.
    async fn call<T, F>(
        &self,
        steps: &[&Step<'_>],
        doing: Activity,
        call: impl Fn() -> F,
    ) -> Option<Result<T, DriverError>>
    where
        F: Future<Output = Result<T, DriverError>>,
    {
        let _turn = self.calls.acquire().await;
        let mut deadline = None;
        for step in steps {
            step.begin(doing);
            step.doing(match doing {
                Activity::Checking => String::new(),
                Activity::Stopping => "shutting down".into(),
                other => other.to_string(),
            });
        }
        while !self.superseded.is_cancelled() {
            let error = match call().await {
                Ok(done) => {
                    steps.iter().for_each(|each| each.rest());
                    return Some(Ok(done));
                }
                Err(error) => error,
            };
            let pause = match error.recovery() {
                Recovery::Retry if Instant::now() < *deadline.get_or_insert(Instant::now() + RETRY_PATIENCE) => {
                    RETRY_PAUSE
                }
                Recovery::Wait => {
                    deadline = None;
                    WAIT_PAUSE
                }
                Recovery::Retry | Recovery::AskOperator => return Some(Err(error)),
            };
            steps.iter().for_each(|each| each.doing(format!("waiting: {error}")));
            self.superseded.run_until_cancelled(sleep(pause)).await;
        }
        None
    }

    /// A failure is the step's outcome.
    async fn attempt<T, F>(&self, step: &Step<'_>, doing: Activity, call: impl Fn() -> F) -> Option<T>
    where
        F: Future<Output = Result<T, DriverError>>,
    {
        self.call(&[step], doing, call).await?.map_err(|error| step.finish(Err(error))).ok()
    }

    /// These come first and end with an outcome, so that nothing else is ever done to such an object.
    async fn hand_over(&self, kinds: &[&str], handover: Handover) {
        let is_release = handover == Handover::Release;
        let steps = kinds.iter().flat_map(|kind| self.unblocked(kind, is_release));
        join_all(steps.filter(|each| each.object().handover() == handover).map(|each| async move {
            let doing = if is_release { Activity::Releasing } else { Activity::Adopting };
            match self.attempt(each, doing, || self.driver.hand_over(each)).await {
                Some(()) if is_release => each.finish(Ok(String::new())),
                Some(()) => each.finish_created(),
                None => {}
            }
        }))
        .await;
    }

    /// If anything fails here, nothing else is attempted, so a bad image leaves the platform as it was.
    async fn stage(&self) {
        let wanted = self.steps.iter().filter(|each| !each.object().tombstone && each.outcome() == Outcome::Pending);
        let mut staging: FuturesUnordered<_> = wanted
            .map(|each| async move { (each, self.call(&[each], Activity::Checking, || self.driver.stage(each)).await) })
            .collect();
        while let Some((each, Some(result))) = staging.next().await {
            match result {
                Ok(new_disk) => each.update(|progress| progress.new_disk = new_disk),
                Err(error) => {
                    drop(staging);
                    each.finish(Err(error));
                    let others = self.steps.iter().filter(|other| other.outcome() == Outcome::Pending);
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
        // One object's passing trouble repeats the call for all, which is harmless.
        let remove = || async {
            let results = self.driver.remove(&doomed).await?;
            let passing = results
                .iter()
                .filter_map(|result| result.as_ref().err())
                .find(|error| error.recovery() != Recovery::AskOperator);
            passing.cloned().map_or(Ok(results), Err)
        };
        match self.call(&doomed, Activity::Deleting, remove).await {
            Some(Ok(results)) => doomed.iter().zip(results).for_each(|(each, result)| each.finish(result)),
            Some(Err(error)) => doomed.iter().for_each(|each| each.finish(Err(error.clone()))),
            None => {}
        }
    }

    async fn ensure(&self, kind: &str) {
        join_all(self.unblocked(kind, false).into_iter().map(|each| async move {
            match self.prepare(each).await {
                Some(Ensured::Done) => each.finish_created(),
                Some(_) => each.doing("waiting for its machine"),
                None => {}
            }
        }))
        .await;
    }

    async fn prepare(&self, step: &Step<'_>) -> Option<Ensured> {
        self.attempt(step, Activity::Preparing, || self.driver.ensure(step)).await
    }

    /// Those that were left to their machines.
    fn finish_disks(&self) {
        let machines = self.steps.iter().filter(|each| !each.object().tombstone);
        let owners: BTreeMap<_, _> =
            machines.flat_map(|each| uses(each.object()).into_iter().map(move |id| (id, each))).collect();
        for disk in self.pending("disk", false).into_iter().filter(|_| !self.superseded.is_cancelled()) {
            match owners.get(disk.object().id.as_str()) {
                Some(machine) if machine.outcome() == Outcome::Failed => disk.skip(machine.object()),
                Some(_) => disk.finish_created(),
                // Its machine's turn comes later.
                None => disk.finish(Ok(String::new())),
            }
        }
    }

    async fn boot(&self, step: &Step<'_>, ensured: Ensured) -> Option<()> {
        if ensured == Ensured::MustStop {
            self.attempt(step, Activity::Stopping, || self.driver.stop(step)).await?;
            if self.prepare(step).await? == Ensured::MustStop {
                step.finish(Err(DriverError::Failed("something started it again as soon as it had shut down".into())));
                return None;
            }
        }
        if !step.object().machine().is_some_and(Machine::is_to_run) {
            step.finish_created();
            return Some(());
        }
        self.attempt(step, Activity::Starting, || self.driver.start(step)).await?;
        step.update(|progress| progress.created = true);
        step.begin(Activity::Booting);
        let began = Instant::now();
        let result = self.superseded.run_until_cancelled(ready::wait(self.driver, step)).await?;
        step.update(|progress| progress.waited_seconds = began.elapsed().as_secs() as u32);
        step.finish(result.map(|()| String::new()));
        Some(())
    }

    /// The pending objects that no failure stands in the way of. The others are reported as not attempted.
    fn unblocked(&self, kind: &str, is_leaving: bool) -> Vec<&Step<'a>> {
        // A thing that was not made blocks its users. A thing that was not deleted blocks the deletion of what it
        // uses, and whatever would take its address.
        let mut blocked: BTreeMap<&str, &Object> = BTreeMap::new();
        for failed in self.steps.iter().filter(|each| each.outcome() == Outcome::Failed).map(Step::object) {
            match (failed.is_leaving(), is_leaving) {
                (true, true) => blocked.extend(uses(failed).into_iter().map(|id| (id, failed))),
                (true, false) => blocked.extend(addresses(failed).map(|address| (address, failed))),
                (false, _) => blocked.extend([(failed.id.as_str(), failed)]),
            }
        }
        let mut pending = self.pending(kind, is_leaving);
        pending.retain(|each| {
            let object = each.object();
            let needs = if is_leaving { BTreeSet::from([object.id.as_str()]) } else { uses(object) };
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
            let groups = machine.server.iter().flat_map(|it| it.security_groups.iter().chain(&it.server_group));
            networks
                .chain(disks)
                .chain(groups.map(|group| &group.id))
                .chain([&machine.storage().id])
                .map(String::as_str)
                .collect()
        }
        _ => BTreeSet::new(),
    }
}
