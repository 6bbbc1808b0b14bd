//! The spec that stands in for Terraform's Talos module, on both hypervisors.

use crate::site::{Site, Story, call};
use steading_tests::proxmox::{Pve, Version, options, reference_folder};
use steading_tests::talos::{Fact, Nodes, serving_request};
use steading_tests::{Cluster, Host, Lab, wait_until};

const MASTERS: [&str; 3] = ["master-0", "master-1", "master-2"];
const WORKERS: [&str; 3] = ["worker-0", "worker-1", "worker-2"];
const WITH_AGENT: &str = "ce4c980550dd2ab1b17bbf2b08801c7eb59418eafe8f279833297925d67c7515";

const CILIUM: &str = "apiVersion: v1
kind: Namespace
metadata: {name: cni}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: cilium, namespace: cni}
spec:
  selector: {matchLabels: {app: cilium}}
  template:
    metadata: {labels: {app: cilium}}
    spec: {hostNetwork: true, tolerations: [{operator: Exists}], containers: [{name: agent, image: 'cilium:1'}]}
";

pub fn shared(file: &str) -> String {
    reference_folder().join("..").join(file).canonicalize().unwrap().display().to_string()
}

fn example(nodes: &Nodes) -> String {
    let spec = std::fs::read_to_string(shared("specs/proxmox-talos.yaml")).unwrap();
    spec.replace("# factory: URL ", &format!("factory: {} #", nodes.factory_url()))
        .replace("../talos", &shared("talos"))
}

fn all(status: &str) -> Vec<String> {
    MASTERS.iter().chain(&WORKERS).map(|name| format!("{name} {status}")).collect()
}

/// Each request as `USER CONDITIONS`.
fn certificate_requests(desk: &Host<'_>) -> Vec<String> {
    desk.kubectl("get csr --no-headers | awk '{ print $4, $NF }' | sort").lines().map(String::from).collect()
}

/// From nothing to an API that answers, and with a CNI among the manifests on to Ready nodes.
#[track_caller]
fn bring_up(desk: &Host<'_>, nodes: &Nodes, spec: &str) -> String {
    desk.apply(spec, "").exits(0).says("no CNI");
    desk.assert_settled(spec);
    desk.fetch_cluster_configs();
    assert_eq!(desk.kubernetes_nodes(), all("NotReady"));
    assert_eq!(nodes.etcd_clusters(), [MASTERS]);
    let story = Story(nodes.journal());
    assert_eq!([call("Bootstrap"), Fact::Maintenance, Fact::Down].map(|fact| story.who(&fact).len()), [1, 0, 0]);
    for node in nodes.nodes() {
        let release = node.release.unwrap();
        assert_eq!((&*release.version, release.schematic.as_deref()), ("v1.12.6", Some(WITH_AGENT)));
    }
    let issued: Vec<_> = all("Approved,Issued").iter().map(|line| format!("system:node:{line}")).collect();
    wait_until("the certificates are issued", || certificate_requests(desk) == issued);

    desk.write("cilium.yaml", CILIUM);
    let spec = spec.replace("# manifests:", "manifests:");
    desk.converge(&spec);
    assert_eq!(desk.kubernetes_nodes(), all("Ready"));
    spec
}

#[track_caller]
fn assert_tools_work(desk: &Host<'_>) {
    assert!(desk.kubectl("cluster-info").contains("https://192.0.2.10:6443"));
    desk.with_tools("talosctl version").exits(0).says("v1.12.6");
    desk.with_tools("talosctl --nodes worker-1 services").exits(0).says("kubelet");
    desk.with_tools("talosctl --nodes master-0 etcd members").exits(0).says("master-2");
}

talos_tests! {
    fn on_proxmox_it_comes_up_serves_without_a_controller_and_is_destroyed_without_draining(host) {
        let site = Site::on(Pve::start(host, options(Version::V9, &["pve1", "pve2", "pve3"])));
        let spec = bring_up(host, &site.nodes, &example(&site.nodes));
        assert_eq!(MASTERS.map(|name| site.pve.vm(&format!("talos-{name}")).node), ["pve1", "pve2", "pve3"]);

        host.write("cilium.yaml", CILIUM.replace("cilium:1", "cilium:2"));
        assert_eq!(site.converge(&spec).who(&call("ApplyConfiguration")), [""; 0]);
        assert!(host.kubectl("-n cni get daemonset cilium -o wide").contains("cilium:2"));

        // A renewal comes last, so that the others have been looked at by the time that it is approved.
        let [own, other] = ["worker-0", "worker-1"].map(|name| site.nodes.node(name).address.unwrap().to_string());
        for (name, user, node, names) in [
            ("stranger", "stranger", "stranger", ["stranger", "192.0.2.120"]),
            ("other-user", "worker-1", "worker-0", ["worker-0", &own]),
            ("other-address", "worker-0", "worker-0", ["worker-0", &other]),
            ("renewal", "worker-0", "worker-0", ["worker-0", &own]),
        ] {
            let mut request = serving_request(node, &names).unwrap();
            request["metadata"]["name"] = name.into();
            host.write("csr.json", request.to_string());
            host.kubectl(&format!("create -f csr.json --as system:node:{user} --as-group system:nodes"));
        }
        wait_until("the renewal is approved", || host.kubectl("get csr renewal").contains("Approved"));
        assert!(!host.kubectl("get csr stranger other-user other-address").contains("Approved"));

        site.pve.cluster.controllers[0].stop();
        assert_tools_work(host);
        site.pve.cluster.controllers[0].start();
        site.pve.wait_until_sound();

        assert_eq!(site.nodes.take_violations(), []);
        let story = site.during(|| site.pve.destroy_without_trace("talos"));
        assert_eq!([Fact::Cordoned, Fact::LeftEtcd, Fact::Removed].map(|fact| story.who(&fact).len()), [0, 0, 6]);
        site.nodes.take_violations();
    }
}

#[test]
#[ignore = "needs root, libvirt, ../shared and the programs in STEADING_TEST_TOOLS: run `tests/run talos`"]
fn on_libvirt_it_comes_up_loses_a_worker_and_is_destroyed() {
    let lab = Lab::default();
    let host = &lab.host("one");
    host.run("ip link add vmbr0 up type bridge").ok();
    let nodes = Nodes::on_libvirt(host);
    let mut cluster = Cluster::found(host, "");
    cluster.add_agent(host);
    // What one small host has room for.
    let sizes = [("4GiB", "2GiB"), ("8GiB", "1GiB"), ("40GiB", "10GiB"), ("200GiB", "1GiB")];
    let spec = [("local-lvm", "p"), (", spread: host", "")]
        .iter()
        .chain(&sizes)
        .fold(example(&nodes), |spec, (from, to)| spec.replace(from, to));

    let spec = bring_up(host, &nodes, &format!("{spec}pools: {{p: {{path: /var/lib/libvirt/p}}}}\n"));
    assert_tools_work(host);

    host.apply(&spec.replace("    count: 3\n", "    count: 2\n"), "--allow-destroy").exits(0);
    nodes.look();
    assert_eq!((&host.kubernetes_nodes()[..], host.running().len()), (&all("Ready")[..5], 5));
    assert_eq!(nodes.take_violations(), []);

    host.steading("destroy talos --yes --include-kept").exits(0);
    nodes.look();
    assert_eq!((host.defined().len(), nodes.nodes().len()), (0, 0));
    nodes.take_violations();
}
