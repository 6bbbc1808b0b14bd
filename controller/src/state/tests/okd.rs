//! The end of OKD's bootstrap machine, and the plans before and after it.

use super::host::{Luck, report};
use super::lab::{Lab, spec};
use crate::state::{Answer, Rejected, is_due, is_unsettled};
use steading_model::state::command::{Kind, NoteCluster, note_cluster::Note};
use steading_model::state::{Proposal, RunState};
use steading_model::target::{Object, Outcome};

const FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/specs/install");

/// `more` has further keys of the bootstrap machine.
fn okd(more: &str) -> String {
    format!(
        "networks: {{net: {{mode: nat, domain: okd.example.net}}}}
machines:
  lb: {{network: net}}
  first: {{network: net, ignition: {{file: {FILES}/bootstrap.ign}}, {more}}}
  master: {{count: 3, network: net, ignition: {{file: {FILES}/master.ign}}}}
load_balancers: {{api: {{runs_on: lb, ports: {{6443: [first, master], 22623: [first, master]}}}}}}
clusters:
  okd:
    okd: {{kubeconfig: {{file: {FILES}/auth/kubeconfig}}, bootstrap: first}}
    endpoint: {{load_balancer: api}}
    control_plane: master
"
    )
}

/// Does the leader's work on a cluster or a balancer.
fn end(lab: &mut Lab, name: &str, outcome: Outcome) {
    lab.record("", vec![report(&lab.object(name), outcome)]);
}

fn bootstrapping(body: &str) -> (Lab, u64) {
    let mut lab = Lab::new();
    let run = lab.begin(body);
    lab.settle();
    end(&mut lab, "api", Outcome::Reached);
    (lab, run)
}

fn complete_bootstrap(lab: &mut Lab) -> Answer {
    let Object { stack, id, generation, .. } = lab.object("okd");
    lab.send(Kind::NoteCluster(NoteCluster { stack, id, generation, note: Some(Note::Bootstrapped(true)) }))
}

/// All that is left of the run goes well.
fn finish(lab: &mut Lab) {
    for name in ["api", "okd"] {
        end(lab, name, Outcome::Reached);
        lab.settle();
    }
}

fn has(lab: &Lab, name: &str) -> bool {
    lab.objects().any(|object| object.name == name)
}

fn is_backend(lab: &Lab) -> bool {
    let listeners = lab.object("api").load_balancer().unwrap().listeners.clone();
    listeners.iter().flat_map(|listener| &listener.backends).any(|backend| backend.name == "first")
}

fn plan(lab: &mut Lab, body: &str) -> Proposal {
    lab.plan(&spec("lab", body)).unwrap()
}

fn changes(lab: &mut Lab, body: &str) -> Vec<String> {
    plan(lab, body).changes.iter().map(|it| format!("{} {} {}", it.action(), it.name, it.impact())).collect()
}

#[test]
fn it_leaves_the_balancer_and_then_goes_within_the_run_and_no_later_plan_makes_it() {
    let body = okd("extra_disks: {logs: 1GiB, scratch: {size: 1GiB, keep: false}}");
    let (mut lab, run) = bootstrapping(&body);
    assert!(is_backend(&lab));
    complete_bootstrap(&mut lab).unwrap();
    let noted = lab.state.stacks.clone();
    complete_bootstrap(&mut lab).unwrap();
    assert_eq!(lab.state.stacks, noted, "a second leader's note changes nothing");

    end(&mut lab, "okd", Outcome::Reached);
    lab.settle();
    assert!(!is_backend(&lab) && has(&lab, "first") && has(&lab, "first/scratch"));
    assert_eq!(lab.state.runs[&run].state(), RunState::Running);
    finish(&mut lab);
    assert!(!has(&lab, "first") && !has(&lab, "first/scratch") && has(&lab, "first/logs"));
    assert_eq!(lab.state.runs[&run].state(), RunState::Succeeded);

    lab.time = i64::MAX;
    let renamed = body.replace("first:", "second:").replace("[first", "[second").replace(": first", ": second");
    for body in [&body, &body.replace(", bootstrap: first", ""), &renamed] {
        assert_eq!(changes(&mut lab, body), [""; 0]);
    }
}

#[test]
fn a_protected_one_only_leaves_the_balancer_until_the_spec_lets_it_go() {
    let (mut lab, _) = bootstrapping(&okd("protect: true"));
    complete_bootstrap(&mut lab).unwrap();
    finish(&mut lab);
    assert!(!is_backend(&lab) && !lab.object("first").tombstone);
    assert_eq!(changes(&mut lab, &okd("protect: true")), [""; 0]);
    assert!(changes(&mut lab, &okd("")).contains(&"delete first live".into()));
}

#[test]
fn it_stays_while_the_balancer_fails_and_the_next_apply_needs_no_more_consent() {
    let (mut lab, run) = bootstrapping(&okd(""));
    complete_bootstrap(&mut lab).unwrap();
    end(&mut lab, "api", Outcome::Failed);
    end(&mut lab, "okd", Outcome::Reached);
    lab.settle();
    assert!(has(&lab, "first") && lab.state.runs[&run].state() == RunState::Failed);

    assert!(changes(&mut lab, &okd("")).contains(&"delete first live".into()));
    lab.begin(&okd(""));
    let (stack, first) = (&lab.state.stacks["lab"], lab.object("first"));
    assert!(is_unsettled(stack, &first) && !is_due(stack, &first), "it must wait for the balancer");
    finish(&mut lab);
    assert!(!has(&lab, "first"));
}

#[test]
fn a_deletion_that_fails_is_tried_again() {
    let (mut lab, _) = bootstrapping(&okd(""));
    complete_bootstrap(&mut lab).unwrap();
    end(&mut lab, "api", Outcome::Reached);
    let host = lab.object("first").host;
    lab.work(&host, || Luck::FailsAtOnce);
    lab.deliver(&host);
    finish(&mut lab);
    assert!(has(&lab, "first"));
    lab.begin(&okd(""));
    finish(&mut lab);
    assert!(!has(&lab, "first") && changes(&mut lab, &okd("")).is_empty());
}

#[test]
fn a_plan_from_before_its_end_is_stale_and_a_cancelled_run_does_not_end_it() {
    let (mut lab, _) = bootstrapping(&okd(""));
    let earlier = [plan(&mut lab, &okd("cpus: 3")), lab.destroy("lab", false).unwrap()];
    complete_bootstrap(&mut lab).unwrap();
    for proposal in earlier {
        assert!(matches!(lab.accept(proposal), Err(Rejected::Stale { .. })));
    }

    let (mut lab, run) = bootstrapping(&okd(""));
    lab.send(Kind::CancelRun(run)).unwrap();
    assert!(complete_bootstrap(&mut lab).is_err());
}

#[test]
fn a_saved_plan_does_not_make_it_once_its_certificates_have_expired() {
    let mut lab = Lab::new();
    let saved = plan(&mut lab, &okd(""));
    lab.time = i64::MAX;
    assert!(lab.accept(saved).unwrap_err().to_string().contains("has expired since"));
}
