//! `tests/run bench`: `host add`, beside the installation that it cannot do without.

use crate::guest::{Guest, packages};
use crate::{add_host, set_up_the_controller};
use steading_tests::Lab;
use steading_tests::timings::Timings;

fn on_a_fresh_guest(work: impl FnOnce(&Guest)) {
    let lab = Lab::default();
    let laptop = lab.bare_host("laptop");
    let guest = Guest::boot(&laptop);
    set_up_the_controller(&guest, "release");
    work(&guest);
}

fn measure(_hosts: usize) -> Timings {
    let mut timings = Timings::default();
    on_a_fresh_guest(|guest| {
        timings.once("`host add --package`", || add_host(guest, &format!("--package {}/release", packages())).ok());
    });
    on_a_fresh_guest(|guest| {
        timings.once("apt alone", || (guest.apt("update"), guest.apt("install /mnt/release/steading-agent_*.deb")));
        timings.once("`host add` after that", || add_host(guest, "").ok());
    });
    timings
}

#[test]
#[ignore = "needs root and the lab; run `tests/run bench`"]
fn adding_a_host() {
    Timings::compare("host", &[1], measure);
}
