//! `tests/run bench`: the commands of a stack with a balancer, at one and ten times its members, which halt.

use super::{balancer, spec};
use steading_tests::Lab;
use steading_tests::timings::Timings;

fn with(members: usize, port: u16) -> String {
    spec(&format!(
        "  lb: {{image: balancer, memory: 192MiB}}
  web: {{count: {members}, image: halt, memory: 32MiB, disk: 8MiB, ready: started}}
load_balancers:\n  front: {{runs_on: lb, ports: {{{port}: web}}}}"
    ))
    .replace("images: {", "images: {halt: halt.img, ")
}

fn measure(members: usize) -> Timings {
    let (lab, mut timings) = (Lab::default(), Timings::default());
    let host = &lab.host("a");
    timings.once("`apply`, all new", || host.apply(&with(members, 80), "").ok());
    assert_eq!(balancer(host)["ports"][0]["members"].as_object().unwrap().len(), members);
    timings.each(host, &["plan s.yaml", "status"]);
    timings.once("`apply`, a port changed", || host.apply(&with(members, 81), "").ok());
    timings.once("`apply`, a member added", || host.apply(&with(members + 1, 81), "").ok());
    timings.once("`apply`, a member removed", || host.apply(&with(members, 81), "--allow-destroy").ok());
    println!("{}", host.steading("run show 4").ok());
    timings.each_once(host, &["destroy s --yes"]);
    timings
}

#[test]
#[ignore = "needs root and libvirt: run `tests/run bench`"]
fn a_balancer() {
    Timings::compare("members", &[2, 20], measure);
}
