//! Which hosts a command asks for their inventories.

use crate::fleet::{Fleet, with_fleet};
use std::sync::atomic::Ordering;
use steading_tests::Outcome;

const HOSTS: usize = 20;

/// How many hosts were asked for it to succeed.
#[track_caller]
fn asked(fleet: &Fleet<'_>, command: impl FnOnce() -> Outcome) -> usize {
    let count = || fleet.platforms.iter().filter(|it| it.readings.swap(0, Ordering::Relaxed) > 0).count();
    count();
    command().ok();
    count()
}

#[test]
#[ignore = "needs root: run `tests/run ha`"]
fn hosts_that_a_stack_is_not_on_are_asked_only_for_what_could_clash_with_them() {
    with_fleet(HOSTS, |fleet| {
        let apply = |machines| asked(fleet, || fleet.apply("s", machines));
        let run = |arguments| asked(fleet, || fleet.steading(arguments));
        assert_eq!(apply("a: {host: host-0}"), HOSTS);
        assert_eq!((run("plan s.yaml"), run("status s"), run("status")), (1, 1, HOSTS));
        assert_eq!(apply("a: {host: host-0, description: edited}"), 1);
        assert_eq!(apply("a: {host: host-0, ip: 198.18.0.5}"), HOSTS);
        assert_eq!(apply("a: {host: host-0, ip: 198.18.0.5}, b: {host: host-0}"), HOSTS);
        assert_eq!(run("machine stop s/a --yes"), 1);

        // As after a migration by hand.
        let copies = fleet.platforms[0].vms().clone();
        *fleet.platforms[HOSTS - 1].vms() = copies;
        fleet.steading("machine start s/a --yes").exits(1).says("host host-19 has a VM with its ID");
    });
}
