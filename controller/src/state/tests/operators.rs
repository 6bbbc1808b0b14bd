//! Cancelling, forgetting and recovering.

use super::lab::{Lab, spec};
use crate::state::{Rejected, prepare_recovery};
use steading_model::state::command::{ForgetMachine, Kind, Readopt, RemoveHost, Resume};
use steading_model::state::{Action, RunState, State};
use steading_model::target::{Assignment, Task};

const WEB: &str = "machines: {web: {host: a, extra_disks: {data: 1GiB}}}";
const DB: &str = "machines: {db: {host: a, extra_disks: {data: 1GiB}}}";

fn with(body: &str) -> Lab {
    let mut lab = Lab::new();
    lab.begin(body);
    lab.settle();
    lab
}

fn names(lab: &Lab) -> Vec<&str> {
    let mut names: Vec<_> = lab.objects().map(|object| object.name.as_str()).collect();
    names.sort_unstable();
    names
}

/// What host `a` holds once it has been sent this state.
fn journal(state: &State) -> Kind {
    let tasks = state.all_stacks().flat_map(|stack| {
        stack.target().objects.values().map(|object| {
            let (facts, stack_id) = (stack.facts_of(object), stack.target().id.clone());
            let settled = facts.settled >= object.generation;
            Task { object: Some(object.clone()), stack_id, settled, complete: facts.complete, ..Default::default() }
        })
    });
    let assignment =
        Assignment { epoch: state.epoch, generation: state.revision, tasks: tasks.collect(), ..Default::default() };
    Kind::Readopt(Readopt { host: "a".into(), assignment: Some(assignment), ..Default::default() })
}

fn recover(lab: &mut Lab, backup: State) {
    lab.state = backup;
    prepare_recovery(&mut lab.state, 1000);
}

#[test]
fn what_a_cancelled_run_left_is_taken_up_by_the_next() {
    let mut lab = Lab::new();
    let run = lab.begin(WEB);
    lab.send(Kind::CancelRun(run)).unwrap();
    lab.settle();
    assert_eq!(lab.state.runs[&run].state(), RunState::Cancelled);
    assert!(lab.hosts["a"].defined.is_empty() && lab.send(Kind::CancelRun(run)).is_err());
    let next = lab.begin(WEB);
    lab.settle();
    assert_eq!(lab.state.runs[&next].state(), RunState::Succeeded);
}

#[test]
fn a_forgotten_machine_keeps_its_disks_and_its_reservation_and_no_old_plan_brings_it_back() {
    let mut lab = with(WEB);
    let earlier =
        lab.plan(&spec("lab", "machines: {web: {host: a, extra_disks: {data: 1GiB}}, db: {host: a}}")).unwrap();
    lab.send(Kind::ForgetMachine(ForgetMachine { stack: "lab".into(), id: lab.object("web").id })).unwrap();
    assert_eq!(names(&lab), ["default"]);
    assert_eq!(lab.accept(earlier), Err(Rejected::Stale { stack: "lab".into() }));

    lab.begin(DB);
    assert!(lab.object("default").network().unwrap().released.is_empty());
    assert!(lab.object("db").machine().unwrap().addresses().all(|address| !address.ends_with(".10")));
}

#[test]
fn a_host_is_removed_only_empty_or_with_all_on_it_forgotten() {
    let mut lab = with(WEB);
    let remove = |name: &str, forget| Kind::RemoveHost(RemoveHost { name: name.into(), forget });
    assert!(matches!(lab.send(remove("a", false)), Err(Rejected::Unsafe(_))));
    lab.send(remove("b", false)).unwrap();
    lab.send(remove("a", true)).unwrap();
    assert!(lab.state.hosts.is_empty() && lab.state.stacks.is_empty());
}

#[test]
fn recovery_follows_what_a_host_was_told_after_the_backup_and_accepts_nothing_until_resumed() {
    let mut lab = with(WEB);
    let backup = lab.state.clone();
    lab.begin(DB);
    lab.settle();
    let (held, db) = (journal(&lab.state), lab.object("db"));

    recover(&mut lab, backup);
    lab.send(held.clone()).unwrap();
    assert_eq!((names(&lab), lab.object("db")), (vec!["db", "db/data", "default", "web/data"], db));
    assert!(lab.send(held).is_err(), "a host is believed once");

    let plan = lab.plan(&spec("lab", DB)).unwrap();
    assert!(plan.changes.iter().all(|change| change.action() == Action::Update), "{:?}", plan.changes);
    assert_eq!(lab.accept(plan.clone()), Err(Rejected::Paused));
    assert!(matches!(lab.send(Kind::Resume(Resume::default())), Err(Rejected::Unsafe(_))), "host b has not been asked");
    lab.send(Kind::Resume(Resume { without: vec!["b".into()] })).unwrap();
    lab.accept(plan).unwrap();
}

#[test]
fn a_host_that_is_behind_the_backup_or_has_lost_its_journal_changes_nothing() {
    let mut lab = with(WEB);
    let behind = journal(&lab.state);
    lab.begin(DB);
    let backup = lab.state.clone();
    for held in [behind, journal(&State::default())] {
        recover(&mut lab, backup.clone());
        let recovered = lab.state.stacks.clone();
        lab.send(held).unwrap();
        assert_eq!(lab.state.stacks, recovered);
        assert!(lab.state.runs.values().all(|run| run.state() != RunState::Running), "nothing pending is revived");
    }
}

#[test]
fn a_host_cannot_claim_anothers_machine_or_replace_a_shared_stacks_key() {
    let mut lab = with("machines: {web: {host: b}}");
    let (backup, mut claimed) = (lab.state.clone(), lab.state.clone());
    claimed.revision += 1;
    let target = claimed.stacks.get_mut("lab").unwrap().target.as_mut().unwrap();
    target.id = "other".into();
    target.objects.values_mut().for_each(|object| (object.host, object.generation) = ("a".into(), 9));
    recover(&mut lab, backup.clone());
    lab.send(journal(&claimed)).unwrap();
    assert_eq!(lab.state.stacks, backup.stacks);
}
