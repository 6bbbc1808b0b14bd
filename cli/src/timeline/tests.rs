use super::*;
use Activity::{Booting, Checking, Downloading, Preparing, Starting, Working};
use steading_model::state::Tally;
use steading_model::target::Progress;

const START: i64 = 1_800_000_000_000;

fn spans(times: &[(Activity, i64, i64)]) -> Vec<Span> {
    let span = |&(activity, began, ended): &(Activity, i64, i64)| Span {
        activity: activity.into(),
        began_ms: START + began,
        ended_ms: if ended == 0 { 0 } else { START + ended },
    };
    times.iter().map(span).collect()
}

/// Reached, unless it has no spans. A step with no host is a cluster's.
fn step(name: &str, host: &str, times: &[(Activity, i64, i64)]) -> Step {
    let kind = if host.is_empty() { "cluster" } else { "machine" }.into();
    let change = Change { id: name.into(), name: name.into(), host: host.into(), kind, ..Default::default() };
    let (spans, outcome) = (spans(times), if times.is_empty() { Outcome::Pending } else { Outcome::Reached });
    let ended_ms = spans.last().map_or(0, |span| span.ended_ms);
    Step { change: Some(change), outcome: outcome.into(), spans, ended_ms, ..Default::default() }
}

fn picture(state: RunState, steps: Vec<Step>) -> RunUpdate {
    let names = ["a", "b", "c"].map(String::from).into();
    let run = Run {
        id: 7,
        stack: "s".into(),
        author: "admin".into(),
        command: "apply".into(),
        tallies: vec![Tally { kind: "machine".into(), count: 4, names, ..Default::default() }],
        started: START / 1000,
        started_ms: START,
        state: state.into(),
        steps: steps.into_iter().map(|step| (step.change.clone().unwrap().id, step)).collect(),
        ..Default::default()
    };
    RunUpdate { run: Some(run), ..Default::default() }
}

fn path(timeline: &Timeline) -> Vec<String> {
    let words =
        |&(row, bar): &Place| format!("{} {}", timeline.rows[row].change.name, timeline.rows[row].bars[bar].activity);
    timeline.critical_path.iter().map(words).collect()
}

fn three_hosts() -> Vec<Step> {
    vec![
        step(
            "a",
            "one",
            &[(Downloading, 0, 2000), (Preparing, 2000, 2200), (Starting, 3000, 3500), (Booting, 3500, 8000)],
        ),
        step("b", "one", &[(Checking, 0, 20), (Preparing, 2000, 3000), (Starting, 3000, 3400), (Booting, 3400, 6000)]),
        // It ends just as `a` begins to start, but on another host.
        step("c", "two", &[(Preparing, 0, 3005)]),
        Step { waited_for: "a".into(), ..step("k", "", &[(Working, 8000, 10_000)]) },
    ]
}

#[test]
fn the_critical_path_follows_waits_on_a_host_and_those_of_the_plan() {
    let timeline = Timeline::of(picture(RunState::Succeeded, three_hosts()));
    assert_eq!(path(&timeline), ["a downloading", "b preparing", "a starting", "a booting", "k working"]);
    assert_eq!(timeline.duration, 10_000);
}

#[test]
fn work_in_progress_reaches_to_the_present_and_work_from_before_the_run_begins_with_it() {
    let mut going = picture(RunState::Running, vec![step("a", "one", &[]), step("b", "two", &[])]);
    let live = spans(&[(Starting, -900, 400), (Booting, 400, 0)]);
    going
        .progress
        .insert("a".into(), Progress { spans: live, message: "waiting for SSH".into(), ..Default::default() });
    (going.now_ms, going.offline_hosts) = (START + 5000, vec!["two".into()]);
    let Timeline { rows, .. } = Timeline::of(going);
    let bars: Vec<_> = rows[0].bars.iter().map(|bar| (bar.began, bar.ended, bar.open, bar.critical)).collect();
    assert_eq!(bars, [(0, 400, false, true), (400, 5000, true, true)]);
    assert_eq!((rows[0].ended(), rows[1].began()), (None, None));
    assert_eq!([&rows[0].message, &rows[1].message], ["waiting for SSH", "waiting for host two"]);
}

#[test]
fn the_terminal_shows_bars_the_critical_path_and_a_failure_with_its_console() {
    let mut steps = three_hosts();
    (steps[1].outcome, steps[1].message) = (Outcome::Failed.into(), "gave up waiting".into());
    let message = format!("{NOT_ATTEMPTED}, because machine b failed");
    steps.push(Step { outcome: Outcome::Failed.into(), message, ..step("d", "two", &[]) });
    let mut failed = picture(RunState::Failed, steps);
    failed.consoles.insert("b".into(), "\x1b[2JKernel panic\r\n".into());
    insta::assert_snapshot!(view::timeline::text(&Timeline::of(failed), 100));
}
