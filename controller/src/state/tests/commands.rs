use super::host::{Luck, report};
use super::lab::{Lab, spec};
use crate::state::runs::{HISTORY, HISTORY_STEPS};
use crate::state::{Rejected, apply};
use steading_model::state::command::{Enrol, Invite, Kind, SetHostKey, SetSecret};
use steading_model::state::{Command, Facts, Invitation, RunState, State};
use steading_model::target::{Outcome, Progress};

const WEB: &str = "machines: {web: {host: a}}";
const TWO: &str = "machines: {web: {host: a}, db: {host: a}}";

fn stale() -> Result<u64, Rejected> {
    Err(Rejected::Stale { stack: "lab".into() })
}

fn with_web() -> Lab {
    let mut lab = Lab::new();
    lab.begin(WEB);
    lab.settle();
    lab
}

fn facts(lab: &Lab, name: &str) -> Facts {
    lab.state.stacks["lab"].facts_of(&lab.object(name))
}

fn set_host_key(lab: &mut Lab, key: &str) {
    lab.send(Kind::SetHostKey(SetHostKey { stack: "lab".into(), id: lab.object("web").id, key: key.into() })).unwrap();
}

#[test]
fn a_run_ends_when_every_step_has_an_outcome() {
    let mut lab = Lab::new();
    let run = lab.begin(WEB);
    lab.record("a", vec![report(&lab.object("default"), Outcome::Failed)]);
    assert_eq!(lab.state.runs[&run].state(), RunState::Running);
    lab.record("a", vec![report(&lab.object("web"), Outcome::Failed)]);
    assert_eq!(lab.state.runs[&run].state(), RunState::Failed);
    let retry = lab.begin(WEB);
    lab.settle();
    assert_eq!(lab.state.runs[&retry].state(), RunState::Succeeded);
}

#[test]
fn a_plan_is_stale_once_another_has_been_accepted() {
    let mut lab = with_web();
    let plan = lab.plan(&spec("lab", TWO)).unwrap();
    lab.accept(plan.clone()).unwrap();
    assert_eq!(lab.accept(plan), stale());
}

#[test]
fn calling_off_a_deletion_is_stale_once_the_deletion_is_done() {
    let mut lab = Lab::new();
    lab.begin(TWO);
    lab.settle();
    lab.begin(WEB);
    let plan = lab.plan(&spec("lab", TWO)).unwrap();
    lab.settle();
    assert_eq!(lab.accept(plan), stale());
}

#[test]
fn a_deletion_that_was_confirmed_since_the_plan_stays_done() {
    let mut lab = Lab::new();
    lab.begin(TWO);
    lab.settle();
    lab.begin(WEB);
    let plan = lab.plan(&spec("lab", WEB)).unwrap();
    lab.settle();
    let run = lab.accept(plan).unwrap();
    assert_eq!(lab.state.runs[&run].state(), RunState::Succeeded);
    assert!(lab.objects().all(|object| object.name != "db"));
}

#[test]
fn a_plan_that_took_a_machine_for_unmade_is_stale_once_it_proves_to_exist() {
    let mut lab = Lab::new();
    lab.begin(WEB);
    lab.work("a", || Luck::FailsAtOnce);
    lab.deliver("a");
    let first = lab.object("web");
    lab.accept(lab.destroy("lab", false).unwrap()).unwrap();
    let plan = lab.destroy("lab", false).unwrap();
    lab.record("a", vec![Progress { created: true, ..report(&first, Outcome::Pending) }]);
    assert_eq!(lab.accept(plan), stale());
}

#[test]
fn of_two_stacks_that_planned_for_one_address_the_second_is_refused() {
    let mut lab = Lab::new();
    let body = "networks: {lan: {mode: bridge, bridge: br0}}\nmachines: {web: {ip: 192.168.1.9/24}}";
    let [first, second] = ["one", "two"].map(|stack| lab.plan(&spec(stack, body)).unwrap());
    lab.accept(first).unwrap();
    assert!(matches!(lab.accept(second), Err(Rejected::Conflict(why)) if why.contains("192.168.1.9")));
}

#[test]
fn the_same_target_rejoins_a_run_and_another_supersedes_it() {
    let mut lab = Lab::new();
    let first = lab.begin(WEB);
    assert_eq!(lab.begin(WEB), first);
    let second = lab.begin(TWO);
    assert_eq!(lab.state.runs[&first].state(), RunState::Superseded);
    assert!(lab.state.runs[&second].steps.contains_key(&lab.object("web").id));
    lab.settle();
    assert_eq!(lab.state.runs[&second].state(), RunState::Succeeded);
}

#[test]
fn a_failure_between_plan_and_commit_fails_the_new_run() {
    let mut lab = Lab::new();
    lab.begin(WEB);
    let plan = lab.plan(&spec("lab", WEB)).unwrap();
    lab.work("a", || Luck::FailsAtOnce);
    lab.deliver("a");
    let run = lab.accept(plan).unwrap();
    assert_eq!(lab.state.runs[&run].state(), RunState::Failed);
}

#[test]
fn a_report_counts_only_from_the_objects_host_and_for_its_generation() {
    let mut lab = with_web();
    let built = lab.object("web");
    lab.accept(lab.destroy("lab", false).unwrap()).unwrap();
    let before = lab.state.stacks.clone();
    lab.record("b", vec![report(&lab.object("web"), Outcome::Reached)]);
    lab.record("a", vec![report(&built, Outcome::Reached)]);
    assert_eq!(lab.state.stacks, before);
    lab.settle();
    assert!(lab.state.stacks.is_empty());
}

#[test]
fn a_url_is_pinned_to_its_first_digest_while_any_machine_uses_it() {
    let mut lab = Lab::new();
    lab.begin(TWO);
    for (name, digest) in [("web", "sha256:first"), ("db", "sha256:second")] {
        lab.record("a", vec![Progress { image_digest: digest.into(), ..report(&lab.object(name), Outcome::Pending) }]);
    }
    lab.begin(WEB);
    assert_eq!(lab.state.stacks["lab"].image_digests["https://example.net/os"], "sha256:first");
    lab.begin("machines: {blank: {host: a, image: null, disk: 1GiB}}");
    assert!(lab.state.stacks["lab"].image_digests.is_empty());
}

#[test]
fn a_host_key_is_kept_through_edits_and_a_deletion_that_is_called_off() {
    let mut lab = with_web();
    set_host_key(&mut lab, "first");
    set_host_key(&mut lab, "second");
    lab.begin(TWO);
    assert_eq!(facts(&lab, "web").ssh_host_key, "first");
    lab.accept(lab.destroy("lab", false).unwrap()).unwrap();
    lab.begin(WEB);
    assert_eq!(facts(&lab, "web").ssh_host_key, "first");
    assert!(facts(&lab, "web").complete);
}

#[test]
fn history_is_bounded_but_never_drops_a_run_that_is_going() {
    let mut lab = with_web();
    let waiting = lab.plan(&spec("other", WEB)).unwrap();
    let waiting = lab.accept(waiting).unwrap();
    for round in 0..HISTORY + 5 {
        lab.begin(&format!("machines: {{web: {{protect: {}}}}}", round % 2 == 0));
    }
    assert_eq!(lab.state.runs.len(), HISTORY + 1);
    assert!(lab.state.runs.contains_key(&waiting) && lab.state.runs.contains_key(&lab.state.last_run));
}

#[test]
fn a_large_run_is_forgotten_sooner_once_nobody_follows_it_and_its_stack_has_had_another() {
    let mut lab = with_web();
    let large = lab.state.last_run;
    let steps = (0..HISTORY_STEPS).map(|index| (index.to_string(), Default::default()));
    lab.state.runs.get_mut(&large).unwrap().steps.extend(steps);
    let mut is_kept_after_an_edit = |protect: bool, time| {
        lab.time = time;
        lab.begin(&format!("machines: {{web: {{protect: {protect}}}}}"));
        lab.state.runs.contains_key(&large)
    };
    assert!(is_kept_after_an_edit(true, 10));
    assert!(!is_kept_after_an_edit(false, 100));
}

#[test]
fn a_token_enrols_one_host_once_and_only_in_time() {
    let mut lab = with_web();
    for (hash, role) in [("one", "agent"), ("two", "agent"), ("three", "viewer")] {
        let invitation = Some(Invitation { role: role.into(), expires: 60 });
        lab.send(Kind::Invite(Invite { hash: hash.into(), invitation })).unwrap();
    }
    let enrol = |hash: &str, name: &str| {
        Kind::Enrol(Enrol { invitation_hash: hash.into(), name: name.into(), ..Default::default() })
    };
    lab.state.identities.insert("agent/a".into(), vec![1]);
    assert_eq!(lab.send(enrol("one", "a")), Err(Rejected::NameTaken("agent/a".into())));
    assert_eq!(lab.send(enrol("one", "c")), Ok(0));
    assert_eq!(lab.send(enrol("one", "d")), Err(Rejected::BadToken));
    assert_eq!(lab.send(enrol("three", "d")), Ok(0));
    assert!(lab.state.identities.contains_key("viewer/d") && !lab.state.hosts.contains_key("d"));
    lab.time = 60;
    assert_eq!(lab.send(enrol("two", "d")), Err(Rejected::BadToken));
}

#[test]
fn what_cannot_be_done_is_rejected_and_an_unknown_command_is_not_skipped() {
    let mut lab = Lab::new();
    let found = |byte| Kind::Found(State { ca_certificate: vec![byte], ..Default::default() });
    assert_eq!(lab.send(found(1)), Ok(0));
    assert_eq!(lab.send(found(2)), Err(Rejected::Founded));
    assert!(matches!(lab.send(Kind::SetSecret(SetSecret::default())), Err(Rejected::NotFound(_))));
    assert!(matches!(lab.send(Kind::SetHostKey(SetHostKey::default())), Err(Rejected::NotFound(_))));
    assert!(apply(&mut lab.state, Command::default()).is_err());
    assert_eq!(lab.state.revision, 1);
}
