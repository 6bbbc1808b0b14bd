//! `tests/run bench`: the commands of a k0s cluster, at one and ten times its workers.

use super::rig::{OLD, Rig};
use super::spec;
use steading_tests::Lab;
use steading_tests::timings::Timings;

fn measure(workers: usize) -> Timings {
    let (lab, mut timings) = (Lab::default(), Timings::default());
    let host = &lab.host("a");
    let rig = Rig::set_up(host);
    let with = |workers| spec(&rig, (1, workers as u32), OLD, "");
    timings.once("`apply`, all new", || host.apply(&with(workers), "").ok());
    assert_eq!(rig.healthy().len(), 1 + workers);
    timings.each(host, &["plan s.yaml", "status", "cluster kubeconfig", "cluster k0sctl", "cluster health"]);
    timings.each(host, &["cluster backup saved.tar.gz"]);
    timings.each_once(host, &["cluster restore saved.tar.gz --yes"]);
    timings.once("`apply`, a worker added", || host.apply(&with(workers + 1), "").ok());
    timings.once("`apply`, a worker removed", || host.apply(&with(workers), "--allow-destroy").ok());
    timings.each_once(host, &["destroy s --yes"]);
    timings
}

#[test]
#[ignore = "needs root, libvirt and the programs in STEADING_TEST_TOOLS: run `tests/run bench`"]
fn a_k0s_cluster() {
    Timings::compare("workers", &[2, 20], measure);
}
