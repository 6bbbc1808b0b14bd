//! Runs that are cancelled or taken over, control planes that are lost, and what the user gets wrong.

use crate::site::{Site, call};
use steading_tests::proxmox::{Pve, Version, options};
use steading_tests::talos::{Ailment, Code, Effect, Fact};
use steading_tests::wait_until;

const WIDGETS: &str = "apiVersion: example.net/v1
kind: Widget
metadata: {name: first, namespace: shop}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.net}
spec:
  group: example.net
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
---
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
";

talos_tests! {
    fn a_turn_that_is_cancelled_or_taken_over_leaves_no_cordon_but_the_users_own(host) {
        let site = Site::new(host);
        let spec = site.found(1, 2);
        site.deploy(2);
        host.kubectl("create poddisruptionbudget keep-web --selector app=web --min-available 2");
        host.kubectl("cordon cp-0");
        let is_cordoned = || host.kubernetes_nodes().contains(&"w-0 Ready,SchedulingDisabled".into());
        let stall = |spec: &str| {
            host.apply(spec, "--detach").exits(0);
            wait_until("the turn has begun", is_cordoned);
        };

        let story = site.during(|| {
            stall(&format!("{spec}      worker_patches: [{{machine: {{env: {{MODE: calm}}}}}}]\n"));
            host.apply(&spec, "").exits(0);
            assert!(!is_cordoned());

            stall(&spec.replace("memory: 1GiB", "memory: 2GiB"));
            host.steading("run cancel 4").exits(0);
            wait_until("it is uncordoned", || !is_cordoned());
        });
        assert_eq!(story.who(&Fact::Down), [""; 0]);

        host.kubectl("delete poddisruptionbudget keep-web");
        site.converge(&spec.replace("memory: 1GiB", "memory: 3GiB").replace("memory: 2GiB", "memory: 3GiB"))
            .assert_took_turns(&["cp-0", "w-0", "w-1"]);
        assert_eq!(host.kubernetes_nodes(), ["cp-0 Ready,SchedulingDisabled", "w-0 Ready", "w-1 Ready"]);
    }

    fn a_stopped_member_catches_up_later_and_the_only_control_plane_is_not_given_up(host) {
        let site = Site::new(host);
        let spec = site.found(1, 1);
        host.steading("machine stop w-0").exits(0);
        host.steading("cluster health").exits(0).says("stopped");
        let labelled = format!("{spec}      patches: [{{machine: {{nodeLabels: {{tier: gold}}}}}}]\n");
        host.apply(&labelled, "").exits(0).says("w-0 is stopped");
        host.assert_settled(&labelled);

        host.steading("machine start w-0").exits(0);
        site.converge(&labelled);
        assert!(site.nodes.node("w-0").config.unwrap().contains("gold"));

        host.steading("machine stop cp-0").exits(3).says("--force");
        host.steading("machine start cp-0").exits(0);
        site.assert_whole(1, 1);
    }

    fn a_config_that_leaves_one_node_unwell_reaches_no_other_however_often_it_is_applied(host) {
        let site = Site::new(host);
        let spec = site.found(1, 2);
        site.nodes.afflict("w-0", Ailment::NotReady);
        site.wait_until_missed("w-0");
        let labelled = format!("{spec}      worker_patches: [{{machine: {{nodeLabels: {{tier: gold}}}}}}]\n");

        let story = site.during(|| (0..2).for_each(|_| _ = host.apply(&labelled, "--timeout 2s").exits(3).says("w-0")));
        assert_eq!(story.who(&call("ApplyConfiguration")), ["w-0"]);

        site.nodes.cure("w-0", Ailment::NotReady);
        let with_flags = "{cluster: {apiServer: {extraArgs: {v: '2'}}}, machine: {kubelet: {extraArgs: {v: '2'}}}}";
        host.apply(&format!("{labelled}      control_plane_patches: [{with_flags}]\n"), "").exits(0);
        site.assert_whole(1, 2);
    }

    fn a_control_plane_that_is_lost_with_its_data_comes_back_by_a_restore_that_may_be_repeated(host) {
        let site = Site::new(host);
        let spec = site.found(1, 1);
        host.kubectl("create namespace before");
        host.steading("cluster backup s/k saved.db").exits(0);
        host.steading("cluster backup kubeconfig").exits(1).says("left as it is");
        site.nodes.kill("cp-0");

        let replace = "machine replace cp-0 --force --yes";
        let story = site.during(|| _ = host.steading(replace).exits(3).says("cluster restore"));
        assert_eq!(story.who(&call("Bootstrap")), [""; 0]);
        host.run("echo no | steading cluster restore saved.db").exits(1).says("not its name");
        site.nodes.on_call("EtcdRecover", Effect::Fail(Code::Internal, "the disk is full"));
        host.steading("cluster restore saved.db --yes").exits(1).says("the disk is full");
        host.apply(&spec, "").exits(3).says("not been finished");
        host.steading("cluster restore saved.db --yes").exits(0);

        site.nodes.take_violations();
        site.converge(&spec);
        host.kubectl("get namespace before");

        host.steading("destroy s --yes").exits(0);
        site.found(1, 0);
        host.steading("cluster restore saved.db --yes").exits(1).says("other secrets");
        site.nodes.take_violations();
    }

    fn a_node_with_another_clusters_config_is_named_and_left_alone(host) {
        let site = Site::new(host);
        site.nodes.lease("cp-0", "192.0.2.50");
        host.with_tools("talosctl gen config other https://192.0.2.50:6443").ok();
        let ours = site.nodes.on_call("ApplyConfiguration", Effect::Hold);
        let spec = site.nodes.spec(1, 0).replace("disk: 10GiB", "disk: 10GiB, first_boot: none");
        let apply = site.pve.begin_apply(&spec);
        wait_until("it is in maintenance mode", || ours.reached());

        host.with_tools("talosctl apply-config --insecure --nodes 192.0.2.50 --file controlplane.yaml").ok();

        apply.finish().exits(3).says("cp-0 answers with another cluster's certificate");
        assert_eq!(site.nodes.etcd_clusters().len(), 0);
    }

    fn members_leave_a_drained_host_in_turn_and_a_named_endpoint_is_given_its_records(host) {
        let site = Site::on(Pve::start(host, options(Version::V9, &["pve1", "pve2"])));
        host.steading("host drain pve2 --yes").exits(0);
        let spec = site.nodes.spec(1, 2).replace("vip: 192.0.2.10", "address: api.example.net");
        host.apply(&spec, "").exits(0).says("api.example.net. IN A 192.0.2.50");
        host.steading("host resume pve2 --yes").exits(0);

        let story = site.during(|| _ = host.steading("host drain pve1 --yes").exits(0));

        let cordons = story.0.iter().filter(|entry| [Fact::Cordoned, Fact::Uncordoned].contains(&entry.fact));
        let expected = ["cp-0", "cp-0", "w-0", "w-0", "w-1", "w-1"];
        assert_eq!(cordons.map(|entry| &entry.node).collect::<Vec<_>>(), expected);
        assert!(expected.iter().all(|name| site.pve.vm(&format!("s-{name}")).node == "pve2"));
        host.steading("cluster health").exits(0);
        host.assert_settled(&spec);
    }

    fn manifests_go_in_in_the_order_that_they_need_and_errors_show_no_secret(host) {
        let site = Site::new(host);
        let spec = site.nodes.spec(1, 0);
        let unreachable = spec.replace(&site.nodes.factory_url(), "http://127.0.0.1:9");
        host.apply(&unreachable, "").exits(1).says("nothing was changed").says("cannot reach it");
        assert_eq!(site.pve.sim.vms(), []);

        host.write("m.yaml", WIDGETS);
        let spec = format!("{spec}    manifests: {{file: m.yaml}}\n");
        host.apply(&spec, "").exits(0).says("steading cluster kubeconfig");
        host.fetch_cluster_configs();
        host.kubectl("-n shop get widget first");

        host.write("m.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: c, labels: {pin: 'hunter2!'}}}");
        let refused = host.apply(&spec, "").exits(3).says("m.yaml").says("metadata.labels");
        assert!(!refused.stderr.contains("hunter2"), "{}", refused.stderr);

        host.write("m.yaml", WIDGETS);
        site.nodes.on_call("ApplyConfiguration", Effect::Fail(Code::Internal, "bad value \"hunter22\""));
        let patches = "      patches: [{machine: {nodeLabels: {pin: hunter22}}}]";
        let edited = spec.replace("    manifests", &format!("{patches}\n    manifests"));
        let refused = host.apply(&edited, "").exits(3).says("bad value");
        assert!(!refused.stderr.contains("hunter22"), "{}", refused.stderr);
    }
}
