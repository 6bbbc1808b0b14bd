//! A cluster's founder and its turn. The plans are made by hand, so as to include ones that the planner never makes.

use super::host::report;
use super::lab::Lab;
use crate::state::{Answer, is_held, prepare_recovery};
use steading_model::state::command::{ForgetMachine, Kind, NoteCluster, Resume, note_cluster::Note};
use steading_model::state::turn::{Phase, Purpose};
use steading_model::state::{Action, Change, ClusterFacts, Proposal, Restore, RunState, Target, Turn};
use steading_model::target::{AttachedDisk, Cluster, Disk, Machine, Membership, Object, Outcome, Role, object::Body};

const CLUSTER: &str = "k8s";
const MEMBERS: [&str; 3] = ["one", "two", "worker"];

fn object(name: &str, host: &str, body: Body) -> Object {
    let (id, stack) = (name.into(), "lab".into());
    Object { id, stack, name: name.into(), host: host.into(), body: Some(body), ..Default::default() }
}

fn member(name: &str) -> Object {
    let role = if name == "worker" { Role::Worker } else { Role::ControlPlane };
    let membership = Some(Membership { cluster: CLUSTER.into(), role: role.into(), ..Default::default() });
    let extra_disks = (name == "worker").then(|| AttachedDisk { id: "data".into(), ..Default::default() });
    let extra_disks = extra_disks.into_iter().collect();
    Object {
        platform_name: name.into(),
        ..object(name, "a", Body::Machine(Machine { membership, extra_disks, ..Default::default() }.into()))
    }
}

/// Gives the cluster and the named objects a new generation, for which members need the turn unless they are new.
fn begin(lab: &mut Lab, names: &[&str], edit: impl Fn(&mut Object)) -> u64 {
    let stack = lab.state.stack("lab");
    let fresh = || {
        let others =
            [object(CLUSTER, "", Body::Cluster(Cluster::default())), object("data", "a", Body::Disk(Disk::default()))];
        let objects = MEMBERS.map(member).into_iter().chain(others).map(|it| (it.id.clone(), it)).collect();
        Target { name: "lab".into(), objects, ..Default::default() }
    };
    let mut target = stack.map_or_else(fresh, |stack| stack.target().clone());
    let action = if stack.is_some() { Action::Update } else { Action::Create };
    let changes = names.iter().chain(&[CLUSTER]).map(|name| {
        let object = target.objects.get_mut(*name).unwrap();
        object.generation += 1;
        if let Some(membership) = object.machine_mut().and_then(|machine| machine.membership.as_mut()) {
            membership.needs_turn = stack.is_some();
        }
        edit(object);
        Change { id: object.id.clone(), action: action.into(), ..Default::default() }
    });
    let (changes, parent) = (changes.collect(), stack.map_or(0, |stack| stack.run));
    lab.accept(Proposal { target: Some(target), parent, changes, ..Default::default() }).unwrap()
}

fn unmade() -> (Lab, u64) {
    let mut lab = Lab::new();
    let run = begin(&mut lab, &["one", "two", "worker", "data"], |_| {});
    (lab, run)
}

fn running() -> Lab {
    let (mut lab, run) = unmade();
    for name in ["one", "two", "worker", "data", CLUSTER] {
        end(&mut lab, name, Outcome::Reached);
    }
    assert_eq!(lab.state.runs[&run].state(), RunState::Succeeded);
    lab
}

fn end(lab: &mut Lab, name: &str, outcome: Outcome) {
    let object = lab.object(name);
    lab.record(&object.host, vec![report(&object, outcome)]);
}

fn note(lab: &mut Lab, note: Note) -> Answer {
    let generation = lab.object(CLUSTER).generation;
    lab.send(Kind::NoteCluster(NoteCluster { stack: "lab".into(), id: CLUSTER.into(), generation, note: Some(note) }))
}

fn give(lab: &mut Lab, name: &str, phase: Phase) -> Answer {
    let generation = lab.object(name).generation;
    note(lab, Note::Turn(Turn { machine: name.into(), generation, phase: phase.into(), ..Default::default() }))
}

fn take_back(lab: &mut Lab, name: &str) -> Answer {
    note(lab, Note::EndTurn(name.into()))
}

fn held(lab: &Lab, name: &str) -> bool {
    is_held(&lab.state.stacks["lab"], &lab.object(name))
}

fn failed(lab: &Lab, name: &str) -> bool {
    lab.state.stacks["lab"].facts[name].failed
}

fn facts(lab: &Lab) -> &ClusterFacts {
    lab.state.stacks["lab"].cluster_facts(CLUSTER)
}

fn holder(lab: &Lab) -> Option<&str> {
    facts(lab).turn.as_ref().map(|turn| turn.machine.as_str())
}

#[test]
fn one_control_plane_is_the_founder_and_none_after_the_bootstrap() {
    let (mut lab, _) = unmade();
    assert!(note(&mut lab, Note::Founder("worker".into())).is_err());
    note(&mut lab, Note::Founder("one".into())).unwrap();
    assert!(note(&mut lab, Note::Founder("two".into())).is_err());
    note(&mut lab, Note::Founder("one".into())).unwrap();
    note(&mut lab, Note::Bootstrapped(true)).unwrap();
    assert!(note(&mut lab, Note::Founder("one".into())).is_err());
}

#[test]
fn a_member_and_its_disk_are_held_until_it_is_released_and_no_other_is_meanwhile() {
    let mut lab = running();
    begin(&mut lab, &["one", "worker", "data"], |_| {});
    give(&mut lab, "worker", Phase::Draining).unwrap();
    assert!(held(&lab, "worker") && held(&lab, "data"));
    give(&mut lab, "worker", Phase::Released).unwrap();
    assert!(!held(&lab, "worker") && !held(&lab, "data") && held(&lab, "one"));
    assert!(take_back(&mut lab, "worker").is_err());
    end(&mut lab, "worker", Outcome::Reached);
    assert!(give(&mut lab, "one", Phase::Draining).is_err());
    take_back(&mut lab, "worker").unwrap();
    assert!(give(&mut lab, "two", Phase::Draining).is_err());
    give(&mut lab, "one", Phase::Draining).unwrap();
}

#[test]
fn the_clusters_failure_fails_those_that_wait_but_not_one_that_is_released() {
    let mut lab = running();
    let run = begin(&mut lab, &["one", "worker", "data"], |_| {});
    give(&mut lab, "one", Phase::Released).unwrap();
    end(&mut lab, CLUSTER, Outcome::Failed);
    assert!(failed(&lab, "worker") && failed(&lab, "data") && !failed(&lab, "one") && !held(&lab, "one"));
    end(&mut lab, "one", Outcome::Reached);
    assert_eq!((lab.state.runs[&run].state(), holder(&lab)), (RunState::Failed, Some("one")));
}

#[test]
fn the_turn_outlasts_whatever_ends_its_run() {
    let endings: [fn(&mut Lab, u64); 4] = [
        |lab, run| assert!(lab.send(Kind::CancelRun(run)).is_ok()),
        |lab, _| end(lab, CLUSTER, Outcome::Failed),
        |lab, _| {
            assert!(lab.send(Kind::ForgetMachine(ForgetMachine { stack: "lab".into(), id: "one".into() })).is_ok())
        },
        |lab, _| {
            prepare_recovery(&mut lab.state, 0);
            assert!(take_back(lab, "one").is_err());
            lab.send(Kind::Resume(Resume { without: vec!["a".into(), "b".into()] })).unwrap();
        },
    ];
    for ending in endings {
        let mut lab = running();
        let run = begin(&mut lab, &["one", "two"], |_| {});
        give(&mut lab, "one", Phase::Draining).unwrap();
        ending(&mut lab, run);
        assert_eq!(holder(&lab), Some("one"));
        begin(&mut lab, &["two"], |_| {});
        assert!(give(&mut lab, "two", Phase::Released).is_err() && held(&lab, "two"));
        take_back(&mut lab, "one").unwrap();
        give(&mut lab, "two", Phase::Released).unwrap();
    }
}

#[test]
fn a_release_is_for_one_generation_and_a_deposed_worker_gives_none() {
    let mut lab = running();
    let run = begin(&mut lab, &["one"], |_| {});
    give(&mut lab, "one", Phase::Released).unwrap();
    let stale = NoteCluster {
        stack: "lab".into(),
        id: CLUSTER.into(),
        generation: lab.object(CLUSTER).generation,
        note: Some(Note::Turn(Turn { generation: 3, ..facts(&lab).turn.clone().unwrap() })),
    };
    begin(&mut lab, &["one"], |_| {});
    assert_eq!(lab.state.runs[&run].state(), RunState::Superseded);
    assert!(lab.send(Kind::NoteCluster(stale)).is_err() && held(&lab, "one"));
    give(&mut lab, "one", Phase::Released).unwrap();
    assert!(!held(&lab, "one"));
}

#[test]
fn an_upgrade_takes_the_same_turn() {
    let mut lab = running();
    begin(&mut lab, &["two"], |_| {});
    let upgrade = Turn { machine: "one".into(), generation: 1, purpose: Purpose::Upgrade.into(), ..Default::default() };
    note(&mut lab, Note::Turn(upgrade)).unwrap();
    assert!(give(&mut lab, "two", Phase::Draining).is_err());
}

#[test]
fn a_member_that_has_left_waits_for_its_host_without_the_turn() {
    let mut lab = running();
    begin(&mut lab, &["one", "two"], |object| object.tombstone = object.name == "one");
    give(&mut lab, "one", Phase::Leaving).unwrap();
    take_back(&mut lab, "one").unwrap();
    assert!(held(&lab, "one"));
    give(&mut lab, "one", Phase::Released).unwrap();
    take_back(&mut lab, "one").unwrap();
    give(&mut lab, "two", Phase::Draining).unwrap();
    assert!(!held(&lab, "one"));
}

#[test]
fn destroying_a_whole_cluster_takes_no_turns() {
    let mut lab = running();
    begin(&mut lab, &["one", "two", "worker", "data"], |object| object.tombstone = true);
    for name in ["one", "two", "worker", "data", CLUSTER] {
        assert!(!held(&lab, name));
        end(&mut lab, name, Outcome::Reached);
    }
    assert!(lab.state.stacks.is_empty());
}

#[test]
fn a_command_does_not_hide_an_unfinished_apply() {
    let is_retried_after_a_command = |outcome| {
        let mut lab = running();
        begin(&mut lab, &[], |_| {});
        end(&mut lab, CLUSTER, outcome);
        let run = begin(&mut lab, &[], |object| object.cluster_mut().unwrap().turns_only = true);
        end(&mut lab, CLUSTER, Outcome::Reached);
        assert_eq!(lab.state.runs[&run].state(), RunState::Succeeded);
        failed(&lab, CLUSTER)
    };
    assert!(is_retried_after_a_command(Outcome::Failed) && !is_retried_after_a_command(Outcome::Reached));
}

#[test]
fn a_cluster_whose_control_planes_are_all_made_again_awaits_a_restore() {
    let awaits_restore = |remade: &[&str]| {
        let mut lab = running();
        note(&mut lab, Note::Bootstrapped(true)).unwrap();
        let facts_of = &mut lab.state.stacks.get_mut("lab").unwrap().facts;
        ["one", "two"].iter().for_each(|name| facts_of.get_mut(*name).unwrap().complete = !remade.contains(name));
        begin(&mut lab, remade, |_| {});
        facts(&lab).restore.is_some()
    };
    assert!(awaits_restore(&["one", "two"]) && !awaits_restore(&["one"]));
}

#[test]
fn a_restore_does_not_begin_during_a_run_nor_resume_from_a_backup() {
    let restore = || Note::Restore(Restore { founder: "one".into(), wiped: true, ..Default::default() });
    assert!(note(&mut unmade().0, restore()).is_err());
    let mut lab = running();
    note(&mut lab, restore()).unwrap();
    prepare_recovery(&mut lab.state, 0);
    assert!(facts(&lab).restore.is_none() && facts(&lab).bootstrapped);
}
