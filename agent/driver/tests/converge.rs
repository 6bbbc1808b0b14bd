//! The order of a pass, and what a failure stops, against a driver that only records its calls.

use async_trait::async_trait;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Mutex;
use steading_driver::{Driver, DriverError, Reporter, converge};
use steading_model::inventory::{Finding, Inventory, Query};
use steading_model::target::{
    Address, Machine, Network, Nic, Object, Outcome, Pool, Progress, Reference, Task, object::Body,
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
    async fn stage(&self, task: &Task, _: &Reporter<'_>) -> Result<Option<String>, DriverError> {
        self.call("stage", task.object()).map(|()| None)
    }
    async fn ensure(&self, task: &Task, _: Option<&str>) -> Result<(), DriverError> {
        self.call("ensure", task.object())
    }
    async fn start(&self, machine: &Object) -> Result<(), DriverError> {
        self.call("start", machine)
    }
    async fn remove(&self, tasks: &[&Task]) -> Result<Vec<Result<String, DriverError>>, DriverError> {
        Ok(tasks.iter().map(|task| self.call("remove", task.object()).map(|()| String::new())).collect())
    }
    async fn observe(&self, _: &Query) -> Result<Inventory, DriverError> {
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
    async fn console_tail(&self, _: &Object) -> String {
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
    task(name, Body::Machine(Machine { storage: Some(storage), nics: vec![nic], ..Default::default() }))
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
