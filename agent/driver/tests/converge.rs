//! The order of a pass, and what a failure stops, against a driver that only records its calls.

use async_trait::async_trait;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Mutex;
use steading_driver::{Driver, DriverError, Ensured, SnapshotAction, Step, converge};
use steading_model::inventory::{Finding, Inventory, Query, Snapshot};
use steading_model::target::{
    Address, AttachedDisk, Disk, Handover, Machine, Network, Nic, Object, Outcome, Pool, Progress, Reference, Task,
    object::Body,
};
use tokio::io::DuplexStream;
use tokio_util::sync::CancellationToken;

#[derive(Default)]
struct Recorder {
    calls: Mutex<Vec<String>>,
    /// Each is returned once, by the call of that name.
    faults: Mutex<Vec<(&'static str, DriverError)>>,
    supersede_at: &'static str,
    superseded: CancellationToken,
}

impl Recorder {
    fn failing(faults: Vec<(&'static str, DriverError)>) -> Self {
        Self { faults: Mutex::new(faults), ..Default::default() }
    }

    fn call(&self, verb: &str, object: &Object) -> Result<(), DriverError> {
        let call = format!("{verb} {}", object.name);
        if call == self.supersede_at {
            self.superseded.cancel();
        }
        let mut faults = self.faults.lock().unwrap();
        let fault = faults.iter().position(|(at, _)| *at == call).map(|index| faults.remove(index).1);
        self.calls.lock().unwrap().extend(Some(call).filter(|_| verb != "stage"));
        fault.map_or(Ok(()), Err)
    }

    /// The calls that change something, and each outcome by name.
    async fn run(self, tasks: &[Task]) -> (Vec<String>, BTreeMap<String, String>) {
        let outcomes = Mutex::new(BTreeMap::new());
        let sink = |progress: &Progress| {
            if progress.outcome() != Outcome::Pending {
                outcomes
                    .lock()
                    .unwrap()
                    .insert(progress.id.clone(), format!("{} {}", progress.outcome(), progress.message).trim().into());
            }
        };
        converge(&self, tasks, &sink, &self.superseded).await;
        (self.calls.into_inner().unwrap(), outcomes.into_inner().unwrap())
    }
}

#[async_trait]
impl Driver for Recorder {
    async fn stage(&self, step: &Step<'_>) -> Result<bool, DriverError> {
        self.call("stage", step.object()).map(|()| false)
    }
    async fn ensure(&self, step: &Step<'_>) -> Result<Ensured, DriverError> {
        self.call("ensure", step.object())?;
        let stops = self.calls.lock().unwrap().iter().filter(|call| call.starts_with("stop")).count() as u64;
        Ok(match &step.object().body {
            Some(Body::Disk(_)) => Ensured::WithMachine,
            Some(Body::Machine(machine)) if machine.restarts > stops => Ensured::MustStop,
            _ => Ensured::Done,
        })
    }
    async fn stop(&self, step: &Step<'_>) -> Result<(), DriverError> {
        self.call("stop", step.object())
    }
    async fn start(&self, step: &Step<'_>) -> Result<(), DriverError> {
        self.call("start", step.object())
    }
    async fn remove(&self, steps: &[&Step<'_>]) -> Result<Vec<Result<String, DriverError>>, DriverError> {
        Ok(steps.iter().map(|step| self.call("remove", step.object()).map(|()| String::new())).collect())
    }
    async fn hand_over(&self, step: &Step<'_>) -> Result<(), DriverError> {
        self.call("hand over", step.object())
    }
    async fn observe(&self, _: &Query, _: &[&Object]) -> Result<Inventory, DriverError> {
        unreachable!()
    }
    async fn snapshot(&self, _: &Object, _: SnapshotAction<'_>) -> Result<Vec<Snapshot>, DriverError> {
        unreachable!()
    }
    async fn addresses(&self, _: &Object) -> Result<Vec<IpAddr>, DriverError> {
        unreachable!()
    }
    async fn check_running(&self, _: &Object) -> Result<(), DriverError> {
        unreachable!()
    }
    async fn console(&self, _: &Object) -> Result<DuplexStream, DriverError> {
        unreachable!()
    }
    async fn console_log(&self, _: &Object, _: usize) -> Result<String, DriverError> {
        unreachable!()
    }
    async fn diagnose(&self) -> Vec<Finding> {
        unreachable!()
    }
}

/// A name that starts with `old` is a tombstone.
fn task(name: &str, body: Body) -> Task {
    let object = Object {
        id: name.into(),
        name: name.into(),
        tombstone: name.starts_with("old"),
        body: Some(body),
        ..Default::default()
    };
    Task { object: Some(object), ..Default::default() }
}

fn machine(name: &str, pool: &str, ip: &str) -> Task {
    let nic = Nic { addresses: vec![Address { ip: ip.into(), ..Default::default() }], ..Default::default() };
    let storage = Reference { id: pool.into(), ..Default::default() };
    task(name, Body::Machine(Machine { storage: Some(storage), nics: vec![nic], ..Default::default() }.into()))
}

fn tasks() -> Vec<Task> {
    vec![
        machine("a", "pool", "10.0.0.1"),
        machine("b", "", "10.0.0.2"),
        task("pool", Body::Pool(Pool::default())),
        task("net", Body::Network(Network::default())),
        task("old-pool", Body::Pool(Pool::default())),
        machine("old", "old-pool", "10.0.0.2"),
    ]
}

fn broken() -> DriverError {
    DriverError::Failed("broken".into())
}

#[tokio::test]
async fn deletions_come_first_and_no_machine_starts_until_all_are_prepared() {
    let (calls, outcomes) = Recorder::default().run(&tasks()).await;
    assert_eq!(
        calls,
        ["remove old", "remove old-pool", "ensure net", "ensure pool", "ensure a", "ensure b", "start a", "start b"]
    );
    assert_eq!(Vec::from_iter(outcomes.values()), ["reached"; 6]);
}

#[tokio::test]
async fn a_failure_in_staging_stops_everything() {
    let (calls, outcomes) = Recorder::failing(vec![("stage b", broken())]).run(&tasks()).await;
    assert!(calls.is_empty());
    assert_eq!([&outcomes["b"], &outcomes["old"]], ["failed broken", "failed not attempted, because machine b failed"]);
}

#[tokio::test]
async fn a_later_failure_stops_only_what_depends_on_it() {
    let (calls, outcomes) = Recorder::failing(vec![("ensure pool", broken())]).run(&tasks()).await;
    assert!(!calls.contains(&"ensure a".into()));
    assert_eq!([&outcomes["a"], &outcomes["b"]], ["failed not attempted, because pool pool failed", "reached"]);
}

#[tokio::test]
async fn a_machine_that_could_not_be_deleted_keeps_its_pool_and_its_address() {
    let (calls, _) = Recorder::failing(vec![("remove old", broken())]).run(&tasks()).await;
    assert_eq!(calls, ["remove old", "ensure net", "ensure pool", "ensure a", "start a"]);
}

#[tokio::test(start_paused = true)]
async fn a_platform_that_is_away_is_waited_for_but_not_for_ever() {
    let away = |times| vec![("start a", DriverError::Unavailable("away".into())); times];
    assert_eq!(Recorder::failing(away(3)).run(&tasks()).await.1["a"], "reached");
    assert_eq!(Recorder::failing(away(1000)).run(&tasks()).await.1["a"], "failed away");
}

#[tokio::test]
async fn a_superseded_pass_makes_no_further_call_and_fails_nothing() {
    let (calls, outcomes) = Recorder { supersede_at: "ensure a", ..Default::default() }.run(&tasks()).await;
    assert_eq!(calls.last().unwrap(), "ensure a");
    assert!(!outcomes.contains_key("a") && !outcomes.contains_key("b"));
}

#[tokio::test(start_paused = true)]
async fn a_cluster_with_no_quorum_is_waited_for_as_long_as_it_takes() {
    let faults = vec![("start a", DriverError::NoQuorum); 1000];
    assert_eq!(Recorder::failing(faults).run(&tasks()).await.1["a"], "reached");
}

#[tokio::test]
async fn a_restart_changes_the_machine_while_it_is_off_and_a_guest_that_will_not_stop_is_left() {
    let tasks = [task("a", Body::Machine(Machine { restarts: 1, ..Default::default() }.into()))];
    assert_eq!(Recorder::default().run(&tasks).await.0, ["ensure a", "stop a", "ensure a", "start a"]);
    assert_eq!(Recorder::failing(vec![("stop a", broken())]).run(&tasks).await.0, ["ensure a", "stop a"]);
}

#[tokio::test]
async fn a_disk_that_comes_with_its_machine_shares_its_fate() {
    let extra_disks = vec![AttachedDisk { id: "disk".into(), ..Default::default() }];
    let machine = Machine { extra_disks, stopped: true, ..Default::default() };
    let tasks = [task("disk", Body::Disk(Disk::default())), task("a", Body::Machine(machine.into()))];
    let (calls, outcomes) = Recorder::default().run(&tasks).await;
    assert_eq!((calls, &*outcomes["disk"]), (vec!["ensure disk".into(), "ensure a".into()], "reached"));
    let (_, outcomes) = Recorder::failing(vec![("ensure a", broken())]).run(&tasks).await;
    assert_eq!(outcomes["disk"], "failed not attempted, because machine a failed");
}

#[tokio::test]
async fn a_machine_that_is_found_running_again_after_its_stop_has_not_been_restarted() {
    let tasks = [task("a", Body::Machine(Machine { restarts: 2, ..Default::default() }.into()))];
    assert!(Recorder::default().run(&tasks).await.1["a"].starts_with("failed something started it again"));
}

#[tokio::test]
async fn a_machine_is_adopted_after_its_disk_and_released_before_it_and_nothing_else_is_done() {
    let tasks = |handover| {
        let extra_disks = vec![AttachedDisk { id: "disk".into(), ..Default::default() }];
        let machine = Machine { extra_disks, restarts: 1, ..Default::default() };
        let mut tasks = [task("disk", Body::Disk(Disk::default())), task("a", Body::Machine(machine.into()))];
        tasks.iter_mut().flat_map(|task| &mut task.object).for_each(|object| object.set_handover(handover));
        tasks
    };
    for (handover, order) in
        [(Handover::Adopt, ["hand over disk", "hand over a"]), (Handover::Release, ["hand over a", "hand over disk"])]
    {
        let (calls, outcomes) = Recorder::failing(vec![("stage a", broken())]).run(&tasks(handover)).await;
        assert_eq!(
            (calls, &*outcomes["a"], &*outcomes["disk"]),
            (order.map(String::from).into(), "reached", "reached")
        );
        let (calls, outcomes) = Recorder::failing(vec![(order[0], broken())]).run(&tasks(handover)).await;
        assert_eq!(calls, order[..1]);
        assert!(outcomes.len() == 2 && outcomes.values().all(|outcome| outcome.starts_with("failed")));
    }
}
