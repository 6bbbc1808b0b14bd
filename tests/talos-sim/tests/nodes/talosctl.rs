use std::time::Duration;

use steading_talos_sim::{Code, Delays, Effect, Fact, Stage, Violation};

use crate::Lab;

#[test]
#[ignore = "needs the programs in STEADING_TEST_TOOLS"]
fn a_node_goes_from_maintenance_to_a_cluster_and_through_its_day_two() {
    let lab = Lab::new();
    lab.power_on(1, None);
    lab.power_on(2, Some("worker.yaml"));
    lab.soon("on 1 get machinestatus -i -o yaml | grep 'stage: maintenance'");
    lab.refuses("on 1 version -i", "not implemented in maintenance mode");
    lab.refuses("on 1 version", "unknown authority");
    lab.refuses("sed 's/type: controlplane/type: boss/' controlplane.yaml >bad; on 1 apply-config -i -f bad", "boss");
    lab.ok("on 1 apply-config -i -f controlplane.yaml");
    lab.soon("on 1 services | grep 'etcd *Preparing'");
    lab.refuses("on 1 get machinestatus -i", "Unavailable");
    lab.refuses("on 2 version", "connection refused");
    lab.ok("on 1 kubeconfig kubeconfig");

    lab.soon("on 1 bootstrap");
    lab.wait_until_ready(1);
    lab.wait_until_ready(2);
    lab.refuses("on 1 bootstrap", "AlreadyExists");
    lab.refuses("on 2 bootstrap", "only be performed on a control plane");
    lab.refuses("talosctl -e $net.2 -n $net.1 version", "no request forwarding");
    assert_eq!(lab.ok("talosctl -e $net.1 -n $net.1,$net.2 version").matches("NODE:").count(), 2);
    lab.ok("kubectl wait --for condition=Ready node/n1 node/n2; kubectl -n kube-system rollout status deploy/coredns");
    lab.ok("on 1 get manifests 10-kube-proxy -o yaml | grep 'kind: DaemonSet'");

    let patched =
        |patch: &str| format!("talosctl machineconfig patch worker.yaml -p '{patch}' >new; on 2 apply-config -f new");
    assert!(lab.ok(&patched("machine: {nodeLabels: {tier: gold}}")).contains("without a reboot"));
    lab.soon("kubectl get nodes -l tier=gold | grep n2");
    lab.refuses(&(patched("machine: {env: {A: b}}") + " --mode no-reboot"), "immediate mode");

    // talosctl follows a reboot only if it finds the node gone.
    lab.sim.set_delays(Delays { boot: Duration::from_secs(3), ..Delays::default() });
    lab.ok("on 2 upgrade --timeout 2m --image registry.test/siderolabs/installer:v1.13.0");
    lab.ok("on 2 version | grep v1.13.0");
    lab.soon("kubectl get node n2 | grep ' Ready '");
    assert_eq!(lab.sim.take_violations(), []);
    lab.ok("on 2 reboot --timeout 2m");
    assert_eq!(lab.sim.take_violations(), [("n2".into(), Violation::Undrained)]);
    lab.ok("kubectl drain n2 --ignore-daemonsets; on 2 reset --timeout 2m");
    lab.soon("kubectl get node n2 | grep NotReady");
    assert!(lab.sim.node("n2").halted);
    lab.sim.remove("n2");
    assert_eq!(lab.sim.take_violations(), [("n2".into(), Violation::DeletedBeforeItsNode)]);
}

#[test]
#[ignore = "needs the programs in STEADING_TEST_TOOLS"]
fn etcd_refuses_what_would_cost_its_quorum_and_is_recovered_from_a_snapshot() {
    let lab = Lab::new();
    lab.found(3);
    assert_eq!(lab.ok("on 2 etcd members").matches("false").count(), 3);
    lab.ok("on 1 etcd forfeit-leadership");
    assert!(!lab.sim.node("n1").leads_etcd);
    lab.ok("kubectl create namespace before; on 3 etcd snapshot saved.db; kubectl create namespace after");

    lab.sim.kill("n1");
    lab.soon("kubectl get namespace after");
    lab.refuses("on 2 etcd leave", "unhealthy cluster");
    lab.refuses("on 2 upgrade --wait=false --image registry.test/siderolabs/installer:v1.13.0", "is not healthy");
    assert_eq!(lab.sim.take_violations(), []);
    lab.sim.kill("n2");
    lab.refuses("on 3 etcd members", "no leader");
    lab.refuses("kubectl get nodes", "refused");
    lab.sim.remove("n1");
    lab.sim.remove("n2");
    let violations: Vec<_> = lab.sim.take_violations().into_iter().map(|(_, violation)| violation).collect();
    assert_eq!(
        violations,
        [Violation::TwoControlPlanesDown, Violation::DeletedWhileInEtcd, Violation::DeletedWhileInEtcd]
    );

    lab.ok("on 3 reset --graceful=false --reboot --system-labels-to-wipe EPHEMERAL --wait=false");
    lab.soon("on 3 services | grep 'etcd *Preparing'");
    lab.soon("on 3 bootstrap --recover-from saved.db");
    lab.soon("kubectl get namespace before");
    lab.refuses("kubectl get namespace after", "NotFound");
    assert_eq!((lab.sim.etcd_clusters(), lab.sim.take_violations()), (vec![vec!["n3".to_owned()]], vec![]));
}

#[test]
#[ignore = "needs the programs in STEADING_TEST_TOOLS"]
fn a_lost_reply_and_a_second_bootstrap_split_the_cluster() {
    let lab = Lab::new();
    (1..=2).for_each(|node| lab.power_on(node, Some("controlplane.yaml")));
    (1..=2).for_each(|node| lab.soon(&format!("on {node} services | grep 'kubelet *Running'")));
    assert_eq!(lab.sim.node("n1").stage, Stage::Booting);

    lab.sim.on_call("Bootstrap", Effect::Fail(Code::Unavailable, "not today"));
    lab.sim.on_call("Bootstrap", Effect::LoseReply);
    lab.refuses("on 1 bootstrap", "not today");
    assert!(!lab.sim.journal().iter().any(|entry| entry.fact == Fact::FoundedEtcd));
    lab.refuses("on 1 bootstrap", "connection reset");
    lab.ok("on 2 bootstrap");
    lab.refuses("on 2 bootstrap", "AlreadyExists");

    assert_eq!(lab.sim.etcd_clusters(), [["n1"], ["n2"]]);
    assert_eq!(lab.sim.take_violations(), [("n2".into(), Violation::SecondBootstrap)]);
}
