//! However a move ends, the record names the copy that counts, and no plan or report deletes that one.

use super::host::report;
use super::lab::{Lab, spec};
use crate::rollout::assignment::task;
use crate::state::{Answer, Rejected, is_held, prepare_recovery};
use steading_model::state::command::{EndMove, ForgetMachine, Kind, Readopt, RemoveHost};
use steading_model::state::{RunState, State, Target};
use steading_model::target::{Assignment, Object, Outcome};

fn web_on(host: &str) -> String {
    let lan = "networks: {lan: {mode: bridge, bridge: br0}}";
    format!("{lan}\nmachines: {{web: {{host: {host}, extra_disks: {{data: 1GiB}}}}}}")
}

fn built() -> Lab {
    let mut lab = Lab::new();
    lab.begin(&web_on("a"));
    lab.settle();
    lab
}

/// With the run that moves `web` from `a` to `b`.
fn moving() -> (Lab, u64) {
    let mut lab = built();
    let run = lab.begin(&web_on("b"));
    (lab, run)
}

fn target(lab: &Lab) -> &Target {
    lab.state.stacks["lab"].target()
}

fn find(lab: &Lab, name: &str, host: &str) -> Object {
    lab.objects().find(|object| object.name == name && object.host == host).unwrap().clone()
}

/// Each as `NAME@HOST`, after a minus sign if it is to be deleted.
fn record(lab: &Lab) -> Vec<String> {
    let line = |it: &Object| format!("{}{}@{}", if it.tombstone { "-" } else { "" }, it.name, it.host);
    let mut lines: Vec<_> = lab.objects().map(line).collect();
    lines.sort();
    lines
}

fn end(lab: &mut Lab, failure: &str, copied: bool) -> Answer {
    let Object { id, generation, .. } = find(lab, "web", "b");
    lab.send(Kind::EndMove(EndMove { stack: "lab".into(), id, generation, failure: failure.into(), copied }))
}

fn finish(lab: &mut Lab, name: &str, host: &str, outcome: Outcome) {
    lab.record(host, vec![report(&find(lab, name, host), outcome)]);
}

fn is_waiting(lab: &Lab, name: &str, host: &str) -> bool {
    is_held(&lab.state.stacks["lab"], &find(lab, name, host))
}

/// What a host holds once it has been sent this state.
fn journal(state: &State, host: &str) -> Kind {
    let stack = &state.stacks["lab"];
    let own = stack.target().objects.values().filter(|object| object.host == host);
    let tasks = own.map(|object| task(state, stack, object)).collect();
    let assignment = Some(Assignment { epoch: state.epoch, generation: state.revision, tasks, ..Default::default() });
    Kind::Readopt(Readopt { host: host.into(), assignment, ..Default::default() })
}

/// The hosts are asked in turn, and again if they must be.
fn recovered(backup: &State, lost: &State, hosts: [&str; 2]) -> Lab {
    let mut lab = Lab::new();
    lab.state = backup.clone();
    prepare_recovery(&mut lab.state, 1000);
    for host in hosts.into_iter().chain(hosts) {
        if lab.state.hosts[host].known_through.is_some() {
            lab.send(journal(lost, host)).unwrap();
        }
    }
    assert!(lab.state.hosts.values().all(|host| host.known_through.is_none()));
    lab
}

#[test]
fn the_old_copy_goes_only_after_the_new_one_is_up() {
    let (mut lab, run) = moving();
    finish(&mut lab, "web", "b", Outcome::Reached);
    finish(&mut lab, "web", "a", Outcome::Reached);
    assert!(is_waiting(&lab, "web", "b") && is_waiting(&lab, "web/data", "b") && is_waiting(&lab, "web", "a"));

    end(&mut lab, "", true).unwrap();
    assert!(!is_waiting(&lab, "web", "b") && is_waiting(&lab, "web", "a") && is_waiting(&lab, "web/data", "a"));
    assert!(end(&mut lab, "too late", false).is_err());
    for host in ["b", "a"] {
        finish(&mut lab, "web", host, Outcome::Reached);
        finish(&mut lab, "web/data", host, Outcome::Reached);
    }
    assert_eq!(record(&lab), ["web/data@b", "web@b"]);
    assert_eq!(lab.state.runs[&run].state(), RunState::Succeeded);
}

#[test]
fn a_failed_move_puts_the_machine_back_and_ends_with_the_partial_copy_deleted() {
    let (mut lab, run) = moving();
    end(&mut lab, "the pool is full", false).unwrap();
    assert_eq!(record(&lab), ["-web/data@b", "-web@b", "web/data@a", "web@a"]);
    assert_eq!(lab.state.runs[&run].state(), RunState::Running);
    finish(&mut lab, "web", "b", Outcome::Reached);
    finish(&mut lab, "web/data", "b", Outcome::Reached);
    assert_eq!(record(&lab), ["web/data@a", "web@a"]);
    let run = &lab.state.runs[&run];
    assert_eq!((run.state(), &*run.steps[&lab.object("web").id].message), (RunState::Failed, "the pool is full"));
}

#[test]
fn a_second_move_waits_for_what_the_first_left_in_its_way() {
    let (mut lab, _) = moving();
    end(&mut lab, "the pool is full", false).unwrap();
    let left = ["web", "web/data"].map(|name| find(&lab, name, "b"));
    lab.begin(&web_on("b"));
    let stack = &lab.state.stacks["lab"];
    let machine = &target(&lab).objects[&left[0].remnant_of];
    let awaited: Vec<_> = crate::state::awaited(stack, machine).map(|object| &object.id).collect();
    assert!(left.iter().all(|it| awaited.contains(&&it.id) && !is_held(stack, &target(&lab).objects[&it.id])));
}

#[test]
fn a_cancelled_move_is_left_to_the_leader_and_only_a_migration_can_still_arrive() {
    let (mut lab, run) = moving();
    lab.send(Kind::CancelRun(run)).unwrap();
    assert!(target(&lab).moves.values().map(|entry| entry.cancelled).eq([true]) && is_waiting(&lab, "web", "a"));
    assert!(matches!(end(&mut lab, "", true), Err(Rejected::Unsafe(_))));
    end(&mut lab, "", false).unwrap();
    assert!(!is_waiting(&lab, "web", "b") && is_waiting(&lab, "web", "a"));
}

#[test]
fn a_plan_made_during_a_move_is_refused_once_that_has_ended() {
    for failure in ["", "the pool is full"] {
        let (mut lab, _) = moving();
        let plan = lab.plan(&spec("lab", &web_on("b"))).unwrap();
        end(&mut lab, failure, true).unwrap();
        assert_eq!(lab.accept(plan), Err(Rejected::Stale { stack: "lab".into() }));
    }
}

#[test]
fn a_moving_machine_stays_if_its_new_host_is_forgotten_and_goes_with_its_old_one() {
    let forget = |host: &str| Kind::RemoveHost(RemoveHost { name: host.into(), forget: true });
    let (mut lab, run) = moving();
    lab.send(forget("b")).unwrap();
    assert_eq!(record(&lab), ["web/data@a", "web@a"]);
    assert!(target(&lab).moves.is_empty() && lab.state.runs[&run].state() == RunState::Failed);

    let (mut lab, _) = moving();
    lab.send(forget("a")).unwrap();
    assert!(lab.state.stacks.is_empty());
}

#[test]
fn forgetting_a_machine_deletes_neither_of_its_copies() {
    for has_arrived in [false, true] {
        let (mut lab, _) = moving();
        if has_arrived {
            end(&mut lab, "", true).unwrap();
        }
        lab.send(Kind::ForgetMachine(ForgetMachine { stack: "lab".into(), id: find(&lab, "web", "b").id })).unwrap();
        assert!(lab.state.stacks.is_empty());
    }
}

#[test]
fn a_recovery_finds_the_copy_that_counts_whichever_host_it_hears_first() {
    let mut lab = built();
    let before = lab.state.clone();
    lab.begin(&web_on("b"));
    let during = lab.state.clone();
    end(&mut lab, "", true).unwrap();
    for hosts in [["a", "b"], ["b", "a"]] {
        assert_eq!(record(&recovered(&before, &during, hosts)), ["web/data@a", "web@a"]);
        for backup in [&before, &during] {
            let found = recovered(backup, &lab.state, hosts);
            assert_eq!(record(&found), ["-web/data@a", "-web@a", "web/data@b", "web@b"]);
            assert!(
                target(&found).moves.is_empty() && found.state.stacks["lab"].facts_of(&find(&found, "web", "a")).failed
            );
        }
    }
}
