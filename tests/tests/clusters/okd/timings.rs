//! `tests/run bench`: the commands of an OKD cluster, at one and ten times its workers. Its install is not timed, as
//! that is the staging.

use super::stage::{ETCD, INGRESS, Stage, VERSION, conditions};
use super::{await_line, begin, complete_bootstrap, with_workers};
use steading_tests::timings::Timings;
use steading_tests::{Lab, wait_until};

fn install(stage: &Stage<'_>, workers: u32) {
    let apply = await_line(begin(stage.host, &with_workers(workers), ""), &["waiting for the Kubernetes API"]);
    stage.serve_api_on("bootstrap");
    complete_bootstrap(stage);
    stage.patch(ETCD, conditions(&["EtcdBootstrapMemberRemoved=True"]));
    (0..workers).for_each(|index| stage.join(&format!("worker-{index}")));
    stage.patch(VERSION, conditions(&["Available=True", "Failing=False", "Progressing=False"]));
    stage.patch(INGRESS, conditions(&["Available=True", "Progressing=False"]));
    apply.finish().exits(0);
}

fn measure(workers: usize) -> Timings {
    let (lab, mut timings, workers) = (Lab::default(), Timings::default(), workers as u32);
    let host = &lab.host("a");
    let stage = Stage::set(host);
    install(&stage, workers);
    timings.each(host, &["plan s.yaml", "status", "cluster kubeconfig", "cluster health"]);
    timings.once("`apply`, a worker added", || {
        let (apply, worker) = (begin(host, &with_workers(workers + 1), ""), format!("worker-{workers}"));
        wait_until("it runs", || host.running().contains(&format!("okd-{worker}")));
        stage.join(&worker);
        apply.finish().ok()
    });
    timings.once("`apply`, a worker removed", || host.apply(&with_workers(workers), "--allow-destroy").ok());
    timings.each_once(host, &["destroy okd --yes"]);
    assert_eq!(host.defined(), []);
    timings
}

#[test]
#[ignore = "needs root, libvirt and the programs in STEADING_TEST_TOOLS: run `tests/run bench`"]
fn an_okd_cluster() {
    Timings::compare("workers", &[2, 20], measure);
}
