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
    let (centre, host, laptop) = (lab.bare_host("centre"), lab.host("host"), lab.bare_host("laptop"));
    let mut cluster = Cluster::found(&centre, "");
    add_lan(&host);
    cluster.add_agent(&host);
    cluster.log_in(&laptop, "admin");
    let spec = halting_spec(&format!(
        "networks: {{lan: {{mode: existing}}}}\nmachines: {{vm: {{count: {count}, power: stopped}}}}"
    ));
    for desk in [&centre, &laptop] {
        desk.write("s.yaml", &spec);
    }
    // From here on the host has the image.
    centre.run("steading apply s.yaml --yes && steading destroy s --yes").ok();
    let near = time_apply(&centre);

    println!(
        "\nAn apply of {count} machines takes {near:.2} s. The target is 1 s more, with these far from the controller:"
    );
    let compare = |what: &str, desk| {
        let far = time_apply(desk);
        println!("{what}: {far:.2} s, so {:.2} s more", far - near);
    };
    laptop.slow_link(LINK_DELAY_MS, 0);
    compare("the user", &laptop);
    host.slow_link(LINK_DELAY_MS, 0);
    compare("the host", &centre);
    compare("both", &laptop);
    let ping = centre.run(&format!("ping -qc 3 -i 0.2 {} | tail -1", host.address())).ok();
    println!("A round trip takes {} ms.", ping.split('/').nth(4).unwrap());
}
