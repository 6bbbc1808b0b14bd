//! `tests/run bench`: the time that Steading adds to what the nodes of a new Talos cluster take themselves.

use std::time::{Duration, Instant};
use steading_tests::Lab;
use steading_tests::proxmox::{Pve, Version, options};
use steading_tests::talos::{Code, Fact, Nodes};

const RUNS: usize = 5;

/// The whole apply, the nodes' share of it, and the parts before the first node boots and after the last is Ready.
fn create() -> [Duration; 5] {
    let lab = Lab::default();
    let host = &lab.bare_host("nodes");
    let pve = Pve::start(host, options(Version::V9, &["pve1", "pve2", "pve3"]));
    let nodes = Nodes::on_proxmox(&pve);

    let began = Instant::now();
    host.apply(&nodes.spec(3, 3), "").exits(0);
    let (ended, theirs) = (Instant::now(), nodes.time_taken());

    let journal = nodes.journal();
    let bootstrap = Fact::Call { method: "Bootstrap".into(), code: Code::Ok };
    assert_eq!(journal.iter().filter(|entry| entry.fact == bootstrap).count(), 1);
    let last_ready = journal.iter().rfind(|entry| entry.fact == Fact::Ready).unwrap();
    [ended - began, theirs, ended - began - theirs, journal[0].at - began, ended - last_ready.at]
}

#[test]
#[ignore = "needs root, ../shared and the programs in STEADING_TEST_TOOLS: run `tests/run bench`"]
fn three_control_planes_and_three_workers() {
    // Each on a thread of its own, as that moves to the lab's network.
    let runs: Vec<_> = (0..RUNS).map(|_| std::thread::spawn(create).join().unwrap()).collect();
    let names = [
        "`steading apply`",
        "Some node is at work",
        "No node is: Steading's and Proxmox's own",
        "Until the first node has booted",
        "After the last node is Ready",
    ];
    println!("\n| 3 + 3 simulated nodes, {RUNS} runs | Median | Worst |\n| --- | --- | --- |");
    for (column, name) in names.iter().enumerate() {
        let mut times: Vec<_> = runs.iter().map(|run| run[column].as_secs_f32()).collect();
        times.sort_by(f32::total_cmp);
        println!("| {name} | {:.2} s | {:.2} s |", times[RUNS / 2], times[RUNS - 1]);
    }
}
