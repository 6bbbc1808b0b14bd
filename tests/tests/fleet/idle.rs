//! What controllers and agents use while nothing happens, with three hosts and thirty machines.

use crate::footprint::Footprint;
use std::thread::sleep;
use std::time::{Duration, Instant};
use steading_tests::proxmox::{self, Pve, Version};
use steading_tests::timings::against;
use steading_tests::{Cluster, Daemon, Lab, Reach, halting_spec, setting};

/// Lets threads that the apply left go, and its last writes land.
const REST: Duration = Duration::from_secs(15);
const CONTROLLER_MIB: f64 = 25.0;
const PERCENT_OF_A_CORE: f64 = 0.2;

/// Each daemon comes with its name and its target in MiB.
fn watch(daemons: &[(&str, &Daemon<'_>, f64)]) {
    let read = || daemons.iter().map(|(_, daemon, _)| (Footprint::of(daemon), Instant::now())).collect::<Vec<_>>();
    sleep(REST);
    let before = read();
    sleep(Duration::from_secs(setting("BENCH_IDLE_SECONDS", 60)));
    println!("\n| Idle | MiB | Target | Ratio | MiB from files | % of a core | Target | Ratio | Bytes written |");
    println!("| --- |{}", " ---: |".repeat(8));
    for (((name, _, target), (before, began)), (after, ended)) in daemons.iter().zip(before).zip(read()) {
        let percent = 100.0 * (after.cpu_seconds - before.cpu_seconds) / (ended - began).as_secs_f64();
        println!(
            "| {name} | {:.1} | {} | {:.1} | {percent:.2} | {} | {} |",
            after.resident,
            against(after.resident, Some(*target)),
            after.from_files,
            against(percent, Some(PERCENT_OF_A_CORE)),
            after.bytes_written - before.bytes_written
        );
    }
}

#[test]
#[ignore = "needs root and libvirt: run `tests/run bench`"]
fn on_libvirt() {
    let lab = Lab::default();
    let hosts = ["home", "attic", "barn"].map(|name| lab.host(name));
    let mut cluster = Cluster::of_three(hosts.each_ref(), Reach::Listening);
    hosts.iter().for_each(|host| cluster.add_agent(host));
    let each = |entry: fn(&str) -> String| hosts.each_ref().map(|host| entry(host.name)).join(", ");
    let networks = each(|host| format!("{host}: {{mode: nat}}"));
    let machines = each(|host| format!("{host}: {{count: 10, host: {host}, network: {host}}}"));
    cluster.desk.converge(&halting_spec(&format!("networks: {{{networks}}}\nmachines: {{{machines}}}")));
    assert_eq!(hosts.each_ref().map(|host| host.running().len()), [10; 3]);

    let leader = cluster.leader();
    let follower = cluster.controllers.iter().find(|it| it.host.name != leader.host.name).unwrap();
    watch(&[
        ("Leader of three", leader, CONTROLLER_MIB),
        ("Follower", follower, CONTROLLER_MIB),
        ("Agent with libvirt", &cluster.agents[0], 30.0),
    ]);
}

#[test]
#[ignore = "needs root and the recordings in ../shared/proxmox: run `tests/run bench`"]
fn on_proxmox() {
    let lab = Lab::default();
    let host = &lab.bare_host("nodes");
    let pve = Pve::start(host, proxmox::options(Version::V9, &["pve1", "pve2", "pve3"]));
    host.converge(&proxmox::spec("machines: {web: {count: 30}}"));
    assert_eq!(pve.sim.vms().iter().filter(|vm| vm.running).count(), 30);

    let agent = pve.agent("pve1");
    let has_libvirt = host.run(&format!("cat /proc/{}/maps", agent.pid())).ok().contains("libvirt.so");
    let name = if has_libvirt { "Agent on Proxmox, built with libvirt" } else { "Agent without libvirt" };
    watch(&[("Only controller", &pve.cluster.controllers[0], CONTROLLER_MIB), (name, agent, 15.0)]);
}
