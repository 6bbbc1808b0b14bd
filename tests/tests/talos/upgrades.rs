//! New versions of Talos and of Kubernetes.

use crate::site::{Site, call};
use steading_tests::talos::{Ailment, Fact};

const ALL: [&str; 4] = ["cp-0", "cp-1", "cp-2", "w-0"];

fn versions(site: &Site<'_>) -> Vec<String> {
    site.nodes.nodes().into_iter().map(|node| node.release.unwrap().version).collect()
}

talos_tests! {
    fn talos_is_upgraded_one_node_at_a_time_by_the_call_that_each_version_has(host) {
        let site = Site::new(host);
        let spec = site.found(3, 1);
        let schematic = site.nodes.node("w-0").release.unwrap().schematic;
        site.deploy(2);

        for (version, method) in [("v1.13.0", "Upgrade"), ("v1.13.1", "LifecycleService/Upgrade")] {
            let story = site.converge(&spec.replace("v1.12.6", version));
            story.assert_took_turns(&ALL);
            let upgraded = story.who(&call(method));
            assert_eq!((upgraded.len(), upgraded.last()), (4, Some(&"w-0")));
            assert_eq!(versions(&site), [version; 4]);
        }
        assert!(site.nodes.nodes().into_iter().all(|node| node.release.unwrap().schematic == schematic));
        site.assert_whole(3, 1);
    }

    fn an_upgrade_that_fails_on_one_node_goes_no_further_until_it_is_repeated(host) {
        let site = Site::new(host);
        let spec = site.found(1, 2).replace("v1.12.6", "v1.12.7");
        site.nodes.afflict("w-0", Ailment::NoInstall);

        host.apply(&spec, "").exits(3).says("w-0");
        assert_eq!(versions(&site), ["v1.12.7", "v1.12.6", "v1.12.6"]);

        site.nodes.cure("w-0", Ailment::NoInstall);
        site.converge(&spec).assert_took_turns(&["w-0", "w-1"]);
        assert_eq!(versions(&site), ["v1.12.7"; 3]);
        site.assert_whole(1, 2);
    }

    fn a_new_cluster_of_1_14_gets_the_contract_of_1_12_and_is_rebooted_by_a_call_of_its_own(host) {
        let site = Site::new(host);
        let spec = site.nodes.spec(1, 1).replace("v1.12.6", "v1.14.0");
        host.apply(&spec, "").exits(0).says("contract: 1.12");

        let story = site.converge(&format!("{spec}      worker_patches: [{{machine: {{env: {{MODE: calm}}}}}}]\n"));

        story.assert_took_turns(&["w-0"]);
        assert_eq!(story.who(&call("Reboot")), ["w-0"]);
        assert!(site.nodes.node("w-0").config.unwrap().contains("calm"));
    }

    fn kubernetes_is_upgraded_component_by_component_without_a_reboot(host) {
        let site = Site::new(host);
        let spec = site.found(3, 1);
        host.apply(&spec.replace("v1.34.3", "v1.36.0"), "").exits(1).says("1.36");

        let story = site.converge(&spec.replace("v1.34.3", "v1.35.2"));

        let started = story.0.iter().filter_map(|entry| match &entry.fact {
            Fact::StaticPodStarted(image) => image.rsplit('/').next()?.strip_suffix(":v1.35.2"),
            Fact::KubeletStarted(version) if version == "v1.35.2" => entry.node.split('-').next(),
            _ => None,
        });
        let order = ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "cp"].map(|name| [name; 3]);
        assert_eq!(started.collect::<Vec<_>>(), [order.as_flattened(), &["w"]].concat());
        assert_eq!(story.who(&Fact::Down), [""; 0]);
        assert_eq!(host.kubectl("get nodes").matches("v1.35.2").count(), 4);
        assert!(host.kubectl("-n kube-system get daemonset kube-proxy -o wide").contains("kube-proxy:v1.35.2"));
        site.assert_whole(3, 1);
    }
}
