//! What a long round trip adds to an apply.

use crate::{add_lan, median, rounds, time_steading};
use steading_tests::{Cluster, Host, Lab, halting_spec, setting};

/// Each way. wirefilter does not delay by quite what it is told, so `ping` measures it.
const LINK_DELAY_MS: u32 = 75;

/// The machines are made and not started, since a start's own time varies by more than is to be measured.
fn time_apply(desk: &Host<'_>) -> f64 {
    let round = |_| {
        let time = time_steading(desk, "apply s.yaml --yes");
        time_steading(desk, "destroy s --yes");
        time
    };
    median((0..rounds()).map(round))
}

#[test]
#[ignore = "a benchmark that needs root and libvirt: run `tests/run bench`"]
fn an_apply_crosses_a_long_round_trip() {
    let count = setting("BENCH_DISTANT_MACHINES", 50);
    let lab = Lab::default();
    let (centre, host) = (lab.bare_host("centre"), lab.host("host"));
    let mut cluster = Cluster::found(&centre, "");
    add_lan(&host);
    cluster.add_agent(&host);
    cluster.log_in(&host, "admin");
    let spec = halting_spec(&format!(
        "networks: {{lan: {{mode: existing}}}}\nmachines: {{vm: {{count: {count}, power: stopped}}}}"
    ));
    for desk in [&centre, &host] {
        desk.write("s.yaml", &spec);
    }
    // From here on the host has the image.
    centre.run("steading apply s.yaml --yes && steading destroy s --yes").ok();
    let near = time_apply(&centre);

    centre.slow_link(LINK_DELAY_MS, 0);
    let ping = centre.run(&format!("ping -c 2 -i 0.2 {0} >&2; ping -qc 3 -i 0.2 {0} | tail -1", host.address())).ok();
    let round_trip = ping.split('/').nth(4).unwrap();
    println!("\nAn apply of {count} machines takes {near:.2} s. With the host {round_trip} ms from the controller:");
    for (place, desk) in [("controller", &centre), ("host", &host)] {
        let far = time_apply(desk);
        println!("typed beside the {place}: {far:.2} s, so {:.2} s more; the target is 1", far - near);
    }
}
