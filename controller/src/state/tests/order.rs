//! Work that waits its turn, and what reports say about a machine's past.

use super::host::report;
use super::lab::{Lab, spec};
use crate::state::history::SPANS_PER_STEP;
use crate::state::is_held;
use steading_model::state::command::{ForgetMachine, Kind, Record};
use steading_model::state::{Facts, RunState};
use steading_model::target::{Outcome, Progress, Span};

const NAMES: [&str; 3] = ["first", "second", "third"];

/// A run in which each machine comes after the one before it, with all else done.
fn chain() -> (Lab, u64) {
    let mut lab = Lab::new();
    let body = "networks: {lan: {mode: bridge, bridge: br0}}\n\
                machines: {first: {host: a}, second: {host: b}, third: {host: a}}";
    let mut proposal = lab.plan(&spec("lab", body)).unwrap();
    let mut before = None;
    for name in NAMES {
        let object = proposal.target.as_mut().unwrap().objects.values_mut().find(|it| it.name == name).unwrap();
        object.after = before.replace(object.id.clone()).into_iter().collect();
    }
    let run = lab.accept(proposal).unwrap();
    (lab, run)
}

fn held(lab: &Lab) -> [bool; 3] {
    NAMES.map(|name| is_held(&lab.state.stacks["lab"], &lab.object(name)))
}

fn message(lab: &Lab, run: u64, name: &str) -> String {
    lab.state.runs[&run].steps[&lab.object(name).id].message.clone()
}

fn facts(lab: &Lab, name: &str) -> Facts {
    lab.state.stacks["lab"].facts_of(&lab.object(name))
}

#[test]
fn each_is_held_until_the_one_before_it_is_done() {
    let (mut lab, _) = chain();
    assert_eq!(held(&lab), [false, true, true]);
    lab.record("a", vec![report(&lab.object("first"), Outcome::Reached)]);
    assert_eq!(held(&lab), [false, false, true]);
    lab.record("b", vec![report(&lab.object("second"), Outcome::Reached)]);
    assert_eq!(held(&lab), [false; 3]);
}

#[test]
fn a_step_keeps_what_it_waited_for_and_a_bounded_number_of_spans() {
    let (mut lab, run) = chain();
    let (first, second) = (lab.object("first"), lab.object("second"));
    let span = |began_ms, ended_ms| Span { began_ms, ended_ms, ..Default::default() };
    lab.time = 10;
    lab.record("a", vec![Progress { spans: vec![span(1000, 2000); 500], ..report(&first, Outcome::Reached) }]);
    lab.record("b", vec![Progress { spans: vec![span(3000, 0)], ..report(&second, Outcome::Reached) }]);
    let steps = &lab.state.runs[&run].steps;
    assert_eq!((steps[&first.id].spans.len(), steps[&first.id].ended_ms), (SPANS_PER_STEP, 2000));
    assert_eq!((&steps[&second.id].waited_for, &steps[&second.id].spans), (&first.id, &vec![span(3000, 10_000)]));
}

#[test]
fn a_failure_of_either_kind_fails_all_that_waits_for_it() {
    for conclusive in [false, true] {
        let (mut lab, run) = chain();
        let reports = vec![report(&lab.object("first"), Outcome::Failed)];
        lab.send(Kind::Record(Record { host: "a".into(), reports, conclusive })).unwrap();
        assert_eq!(lab.state.runs[&run].state(), RunState::Failed);
        assert_eq!(message(&lab, run, "third"), "not attempted, because machine first failed");
        assert!(facts(&lab, "second").failed && facts(&lab, "third").failed);
    }
}

#[test]
fn nothing_goes_on_waiting_for_what_was_forgotten() {
    let (mut lab, run) = chain();
    lab.send(Kind::ForgetMachine(ForgetMachine { stack: "lab".into(), id: lab.object("first").id })).unwrap();
    assert_eq!(lab.state.runs[&run].state(), RunState::Failed);
    assert_eq!(message(&lab, run, "third"), "not attempted, because machine first was forgotten");
}

#[test]
fn a_machine_that_is_made_stopped_has_its_first_boot_still_to_come() {
    let mut lab = Lab::new();
    lab.begin("machines: {web: {host: a, power: stopped}}");
    lab.settle();
    assert!(facts(&lab, "web").created && !facts(&lab, "web").booted);
    lab.begin("machines: {web: {host: a}}");
    lab.settle();
    assert!(facts(&lab, "web").booted);
}

#[test]
fn a_disk_exists_once_its_machine_does() {
    let mut lab = Lab::new();
    lab.begin("machines: {web: {host: a, extra_disks: {data: 1GiB}}}");
    lab.record("a", vec![report(&lab.object("web/data"), Outcome::Reached)]);
    assert!(!facts(&lab, "web/data").created);
    lab.record("a", vec![Progress { created: true, ..report(&lab.object("web"), Outcome::Pending) }]);
    assert!(facts(&lab, "web/data").created);
}
