//! The life of an OKD cluster, with real guests and a real HAProxy. OKD itself is staged.

mod stage;
mod timings;

use serde_json::json;
use stage::{BOOTSTRAPPER, DOMAIN, ETCD, ETCD_MEMBERS, INGRESS, Stage, VERSION, conditions, node};
use steading_tests::{Host, Process, guest_image, wait_until};

const MASTERS: [&str; 3] = ["master-0", "master-1", "master-2"];
const WORKERS: &str = "count: 2\n    memory: 128MiB";

/// With the lab's images and sizes.
fn spec() -> String {
    include_str!("../../../specs/libvirt-okd.yaml")
        .replace("debian.qcow2", &guest_image("balancer"))
        .replace("memory: 512MiB", "memory: 192MiB, user: root, ready: ssh")
        .replace("cpus: 4", "cpus: 1")
        .replace("16GiB", "128MiB")
        .replace("8GiB", "128MiB")
        .replace("100GiB", "1GiB")
}

fn with_workers(count: u32) -> String {
    spec().replace(WORKERS, &WORKERS.replace("count: 2", &format!("count: {count}")))
}

fn begin<'a>(host: &'a Host<'a>, spec: &str, options: &str) -> Process<'a> {
    host.write("s.yaml", spec);
    host.start(&format!("steading apply s.yaml --yes {options}"))
}

/// That the command is still going, too.
#[track_caller]
fn await_line<'a>(mut command: Process<'a>, words: &[&str]) -> Process<'a> {
    command.wait_for_line(words);
    if command.has_ended() {
        let outcome = command.finish();
        panic!("it ended before saying {words:?}:\n{}{}", outcome.stdout, outcome.stderr);
    }
    command
}

fn has_vm(host: &Host<'_>, machine: &str) -> bool {
    host.defined().iter().any(|(name, _)| *name == format!("okd-{machine}"))
}

fn balancer_config(host: &Host<'_>) -> String {
    host.run("steading ssh lb -- cat /etc/haproxy/haproxy.cfg").ok()
}

fn refuse_expired_files(stage: &Stage<'_>) {
    stage.expire_bootstrap_config();
    stage.host.apply(&spec(), "").exits(1).says("bootstrap cannot be made: its Ignition config expired");
    assert_eq!(stage.host.defined(), []);
    stage.renew_bootstrap_config();
}

fn complete_bootstrap(stage: &Stage<'_>) {
    let mut members = json!({});
    for (index, master) in MASTERS.into_iter().enumerate() {
        stage.join(master);
        stage.serve_api_on(master);
        stage.run_pod("openshift-etcd", &format!("etcd-{master}.{DOMAIN}"), master);
        members[format!("e{index}")] = stage.address(master).into();
    }
    stage.create(ETCD_MEMBERS, json!({"data": members}));
    stage.create("/api/v1/namespaces/kube-system/configmaps/bootstrap", json!({"data": {"status": "complete"}}));
}

fn bootstrap<'a>(stage: &Stage<'a>) -> Process<'a> {
    let host = stage.host;
    let apply = await_line(begin(host, &spec(), ""), &["bootstrap", "deleted for good"]);
    let apply = await_line(apply, &["waiting for the Kubernetes API"]);
    let balancer = stage.address("lb");
    for name in ["api", "api-int", "console.apps"] {
        host.run(&format!("steading ssh lb -- nslookup {name}.{DOMAIN}")).says(&balancer);
    }
    host.run(&format!("steading ssh lb -- nslookup {}", stage.address("master-1"))).says(&format!("master-1.{DOMAIN}"));
    stage.serve_api_on("bootstrap");
    let apply = await_line(apply, &["waiting for bootstrap to complete"]);
    wait_until("the balancer leads to it", || stage.curl(&format!("{balancer}:6443"), "/readyz", "").code == Some(0));

    stage.request("stranger", BOOTSTRAPPER, "worker-9", "");
    stage.request("wrong-requester", "system:serviceaccount:default:default", "worker-0", "");
    stage.request_serving("wrong-address", "master-0", "192.168.126.250");
    complete_bootstrap(stage);
    let apply = await_line(apply, &["waiting for the bootstrap machine to leave etcd", "EtcdBootstrapMemberRemoved"]);
    assert!(has_vm(host, "bootstrap") && balancer_config(host).contains("192.168.126.5:22623"));

    host.kill_local("controller");
    stage.patch(ETCD, conditions(&["EtcdBootstrapMemberRemoved=True"]));
    wait_until("the bootstrap machine is gone", || !has_vm(host, "bootstrap"));
    assert!(!balancer_config(host).contains("192.168.126.5:"));
    apply
}

fn install(stage: &Stage<'_>, apply: Process<'_>) {
    let host = stage.host;
    let apply = await_line(apply, &["its nodes to join", "worker-0 has not registered"]);
    host.kill_local("controller");
    stage.patch(VERSION, conditions(&["Available=False", "Progressing=True Working towards 4.20.0: 87% complete"]));
    stage.join("worker-0");
    stage.join("worker-1");
    let apply = await_line(apply, &["the install to complete", "87% complete"]);
    stage.patch(INGRESS, conditions(&["Available=True", "Progressing=True"]));
    stage.patch(VERSION, conditions(&["Available=True", "Failing=False", "Progressing=False"]));
    stage.patch(VERSION, json!({"status": {"desired": {"version": "4.20.0"}}}));
    let apply = await_line(apply, &["operators to settle", "still progressing: ingress"]);
    stage.patch(INGRESS, conditions(&["Available=True", "Progressing=False"]));
    let outcome = apply.finish().exits(0).says("Run 1 is done");
    println!("{}{}", outcome.stdout, outcome.stderr);

    let kubeconfig = host.run("steading cluster kubeconfig okd").ok();
    assert_eq!(kubeconfig, host.run("cat install/auth/kubeconfig").ok());
    let key = kubeconfig.rsplit(' ').next().unwrap();
    assert!(!outcome.stdout.contains(key) && !outcome.stderr.contains(key));
    host.run(&format!("grep -rlF {key} home")).exits(1);
    assert!(!host.contents().contains("okd-bootstrap") && !host.contents().contains("52:54:00:00:00:05"));
    stage.expire_bootstrap_config();
    assert_eq!(host.plan(&spec()), [""; 0]);
}

fn look_after(stage: &Stage<'_>) {
    let host = stage.host;
    host.run("steading cluster health okd").exits(0).says("4.20.0");
    stage.patch(INGRESS, conditions(&["Available=True", "Degraded=True no router is ready"]));
    host.run("steading cluster health okd").exits(1).says("operator ingress is degraded: no router is ready");
    host.run("steading cluster backup okd etcd.db").exits(1).says("cluster-backup.sh");
    stage.request_serving("renewal", "worker-0", &stage.address("worker-0"));
    stage.await_approval("renewal");
}

/// The degraded operator holds none of this up.
fn scale(stage: &Stage<'_>) {
    let host = stage.host;
    stage.request("joined-already", BOOTSTRAPPER, "worker-0", "");
    let manifest = "    manifests: {apiVersion: v1, kind: Namespace, metadata: {name: shop}}\n";
    let apply = begin(host, &(with_workers(3) + manifest), "");
    wait_until("worker-2 runs", || host.running().contains(&"okd-worker-2".into()));
    stage.join("worker-2");
    apply.finish().exits(0);
    assert!(stage.has("/api/v1/namespaces/shop") && balancer_config(host).contains("worker-2"));
    assert_eq!(stage.pending(), ["joined-already", "stranger", "wrong-address", "wrong-requester"]);

    let pod = stage.run_pod("shop", "till", "worker-2");
    host.apply(&spec(), "--allow-destroy").exits(0);
    assert!(!stage.has(&pod) && !stage.has(&node("worker-2")) && !has_vm(host, "worker-2"));
}

fn restart_control_planes(stage: &Stage<'_>) {
    let host = stage.host;
    let is_cordoned = |master: &&str| stage.get(&node(master))["spec"]["unschedulable"] == true;
    let mut apply = begin(host, &spec().replace("count: 3", "count: 3\n    machine_type: pc-i440fx-6.2"), "");
    for master in MASTERS {
        apply = await_line(apply, &[&format!("{master} has not been heard from")]);
        assert_eq!(MASTERS.into_iter().filter(is_cordoned).collect::<Vec<_>>(), [master]);
        stage.serve_api_on(master);
        stage.beat_until(master, "its turn is over", || !is_cordoned(&master));
    }
    apply.finish().exits(0);
}

fn remove_a_control_plane(stage: &Stage<'_>) {
    let host = stage.host;
    let fewer = spec().replace("count: 3", "count: 2\n    machine_type: pc-i440fx-6.2");
    host.apply(&fewer, "--allow-destroy").exits(1).says("steading machine stop master-2");
    host.run("steading machine stop master-2").ok();
    stage.patch(&format!("{}/status", node("master-2")), conditions(&["Ready=Unknown"]));
    host.apply(&fewer, "--allow-destroy").says("etcd still has master-2").says("etcdctl member remove");
    assert!(has_vm(host, "master-2"));
    stage.patch(ETCD_MEMBERS, json!({"data": {"e2": null}}));
    host.apply(&fewer, "--allow-destroy").exits(0);
    assert!(!has_vm(host, "master-2") && !stage.has(&node("master-2")));
}

cluster_tests! {
    fn an_okd_cluster_is_installed_looked_after_and_destroyed(lab) {
        let host = lab.host("a");
        let stage = Stage::set(&host);
        refuse_expired_files(&stage);
        install(&stage, bootstrap(&stage));
        look_after(&stage);
        scale(&stage);
        restart_control_planes(&stage);
        remove_a_control_plane(&stage);
        host.run("steading destroy okd --yes").ok();
        assert_eq!(host.defined(), []);
        host.virsh("vol-info --pool images fedora-coreos-qemu.qcow2");
    }
}
