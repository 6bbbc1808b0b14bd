//! The checker itself: it accepts what is possible, and no more.

use super::client::Client;
use super::dice::Dice;
use super::history::{Event, Operation, check};
use std::time::{Duration, Instant};
use steading_tests::{Cluster, Reach, wait_until};

fn operation(began: u64, ended: u64, event: Event) -> Operation {
    Operation { client: "test", began: Duration::from_secs(began), ended: Duration::from_secs(ended), event }
}

fn event(word: &str) -> Event {
    let name = String::from("x");
    match word {
        "set" => Event::Set(name),
        "removed" => Event::Removed(name),
        "missing" => Event::Missing(name),
        "set?" => Event::MaybeSet(name),
        "removed?" => Event::MaybeRemoved(name),
        "present" => Event::Listed([name].into()),
        "absent" => Event::Listed([].into()),
        "stale" => Event::ListedStale([].into()),
        _ => panic!("what is `{word}`?"),
    }
}

fn linearizable(history: &[(u64, u64, &str)]) -> bool {
    check(&history.iter().map(|&(began, ended, word)| operation(began, ended, event(word))).collect::<Vec<_>>()).is_ok()
}

fn in_turn(words: &str) -> bool {
    linearizable(&(0..).zip(words.split(' ')).map(|(turn, word)| (2 * turn, 2 * turn + 1, word)).collect::<Vec<_>>())
}

#[test]
fn operations_in_turn_see_each_other() {
    assert!(in_turn("absent missing set set present removed absent missing"));
    assert!(!in_turn("set absent"));
    assert!(!in_turn("set removed present"));
    assert!(!in_turn("set missing"));
    assert!(!in_turn("present"));
}

#[test]
fn a_read_beside_a_write_sees_either_value_but_never_goes_back() {
    assert!(linearizable(&[(0, 9, "set"), (1, 2, "absent"), (3, 4, "present")]));
    assert!(!linearizable(&[(0, 9, "set"), (1, 2, "present"), (3, 4, "absent")]));
}

#[test]
fn only_one_of_two_removals_succeeds() {
    assert!(linearizable(&[(0, 1, "set"), (2, 5, "removed"), (3, 4, "missing")]));
    assert!(!linearizable(&[(0, 1, "set"), (2, 5, "removed"), (3, 4, "removed")]));
}

#[test]
fn an_unacknowledged_write_takes_effect_late_or_never_but_not_early_or_twice() {
    assert!(in_turn("set? absent absent"));
    assert!(in_turn("set? absent present"));
    assert!(!in_turn("present set?"));
    assert!(!in_turn("set? present removed present"));
    assert!(in_turn("set? set? present removed present"));
    assert!(!in_turn("set removed? absent set absent"));
}

#[test]
fn stale_reads_are_left_out() {
    assert!(in_turn("set stale present"));
}

/// The definition, by trying every order.
fn some_order_explains(rest: &[(u64, u64, &str)], present: bool) -> bool {
    let sure = || rest.iter().filter(|(.., word)| !word.ends_with('?'));
    sure().next().is_none()
        || rest.iter().enumerate().any(|(index, &(began, _, word))| {
            let after = match (word, present) {
                ("set" | "set?", _) | ("present", true) => true,
                ("removed?", _) | ("removed", true) | ("missing" | "absent", false) => false,
                _ => return false,
            };
            sure().all(|&(_, ended, _)| ended >= began)
                && some_order_explains(&[&rest[..index], &rest[index + 1..]].concat(), after)
        })
}

#[test]
fn the_sweep_agrees_with_trying_every_order() {
    const WORDS: [&str; 7] = ["set", "removed", "missing", "set?", "removed?", "present", "absent"];
    let (mut dice, mut verdicts) = (Dice::new(1), [0; 2]);
    for _ in 0..5000 {
        let history = [(); 7].map(|()| {
            let began = dice.below(16);
            (began, began + dice.below(6), *dice.pick(&WORDS))
        });
        let verdict = linearizable(&history);
        assert_eq!(verdict, some_order_explains(&history, false), "{history:?}");
        verdicts[usize::from(verdict)] += 1;
    }
    assert!(verdicts.iter().all(|&count| count > 1000), "{verdicts:?}");
}

lab_tests! {
    /// The planted bug: a controller that is cut off passes its reads off as fresh.
    fn stale_reads_that_pass_for_fresh_are_caught(home, attic, barn) {
        let cluster = Cluster::of_three([&home, &attic, &barn], Reach::Hidden);
        cluster.log_in(&attic, "admin");
        let start = Instant::now();
        let (mut alone, mut with_quorum) = (Client::new(&home, start), Client::new(&attic, start));
        home.cut_off_from(&[&attic, &barn]);
        wait_until("the others acknowledge a write", || matches!(with_quorum.set("door"), Event::Set(_)));
        wait_until("home answers a read", || alone.list().is_some());

        let mut history = [alone.history, with_quorum.history].concat();
        check(&history).unwrap();
        for operation in &mut history {
            if let Event::ListedStale(names) = &operation.event {
                operation.event = Event::Listed(names.clone());
            }
        }
        assert_eq!(check(&history).unwrap_err().name, "door");
    }
}
