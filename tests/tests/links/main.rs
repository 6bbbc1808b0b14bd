//! The benchmarks of `tests/run bench` for what crosses a link: images, a distant apply, tunnels, and the start of the
//! local controller. They print their figures beside their targets, and assert no times.

mod cold_start;
mod distance;
mod images;
mod tunnel;

use std::process::Command;
use steading_tests::timings::{median, seconds};
use steading_tests::{Host, Outcome, program, setting};

fn rounds() -> u64 {
    setting("BENCH_ROUNDS", 3)
}

/// Times a command with no shell around it.
fn time_steading(desk: &Host<'_>, arguments: &str) -> f64 {
    let mut command = Command::new(program("steading"));
    command.args(arguments.split(' ')).env("STEADING_HOME", desk.path("home")).current_dir(desk.path(""));
    desk.on_network(|| seconds(|| drop(Outcome::from(command.output().unwrap()).ok())))
}

/// Gives the host a network of its own making, `lan`.
fn add_lan(host: &Host<'_>) {
    host.start_foreign_network("lan", "10.40.0");
}
