//! The benchmarks of `tests/run bench` for what crosses a link: images, a distant apply, tunnels, and the start of the
//! local controller. They print their figures beside their targets, and assert no times.

mod cold_start;
mod distance;
mod images;
mod tunnel;

use std::process::Command;
use std::time::Instant;
use steading_tests::{Host, Outcome, program, setting};

fn rounds() -> u64 {
    setting("BENCH_ROUNDS", 3)
}

fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

fn median(figures: impl IntoIterator<Item = f64>) -> f64 {
    let mut figures = Vec::from_iter(figures);
    figures.sort_by(f64::total_cmp);
    (figures[(figures.len() - 1) / 2] + figures[figures.len() / 2]) / 2.0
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
