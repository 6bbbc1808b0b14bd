//! What a command costs when it must start the local controller and agent first.

use crate::{median, rounds};
use steading_tests::{Host, Lab, halting_spec};

const TARGET_MS: u32 = 300;

/// In milliseconds, by the host's own shell, since the agent must start among the host's files.
fn time(host: &Host<'_>, command: &str) -> f64 {
    let script = format!("from=${{EPOCHREALTIME/.}}; steading {command} >&2; echo $((${{EPOCHREALTIME/.}} - from))");
    host.run(&script).ok().parse::<f64>().unwrap() / 1000.0
}

#[test]
#[ignore = "a benchmark that needs root and libvirt: run `tests/run bench`"]
fn the_first_command_starts_the_local_controller() {
    let lab = Lab::default();
    let host = lab.host("host");
    println!("\nThe first command, in milliseconds; the target is {TARGET_MS} more than the next.");
    let (first, next) = (time(&host, "status"), time(&host, "status"));
    println!("with nothing set up: status {first:.0}, the next {next:.0}, so {:.0} more", first - next);
    for count in [3, 30] {
        host.apply(&halting_spec(&format!("machines: {{vm: {{count: {count}, power: stopped, ip: none}}}}")), "").ok();
        for command in ["status", "plan s.yaml"] {
            let pair = |_| {
                host.steading("local stop").ok();
                (time(&host, command), time(&host, command))
            };
            let (first, next): (Vec<_>, Vec<_>) = (0..rounds()).map(pair).unzip();
            let (first, next) = (median(first), median(next));
            println!("{count} machines: {command} {first:.0}, the next {next:.0}, so {:.0} more", first - next);
        }
    }
}
