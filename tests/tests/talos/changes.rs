//! Edits of configs and of machines, under one disruption budget.

use crate::site::{Site, call, patched};
use steading_tests::talos::{Ailment, Fact};

const ALL: [&str; 4] = ["cp-0", "cp-1", "cp-2", "w-0"];

talos_tests! {
    fn a_config_change_reboots_only_if_it_must_and_shares_the_budget_with_a_resize(host) {
        let site = Site::new(host);
        let spec = site.found(3, 1);
        site.deploy(2);

        let labelled = patched(&spec, "{machine: {nodeLabels: {tier: gold}}}");
        host.write("s.yaml", &labelled);
        let plan = host.steading("plan s.yaml").says("machine.nodeLabels.tier").says("gold");
        assert!(!plan.stdout.contains("LS0t"), "a key or a certificate is in:\n{}", plan.stdout);
        let story = site.converge(&labelled);
        assert_eq!([Fact::Down, Fact::Cordoned].map(|fact| story.who(&fact).len()), [0, 0]);
        host.kubectl("wait nodes --all --for 'jsonpath={.metadata.labels.tier}=gold'");

        // The control planes reboot for their config, and the worker for its memory.
        let both = format!("{labelled}      control_plane_patches: [{{machine: {{env: {{MODE: calm}}}}}}]\n");
        let both = both.replace("memory: 1GiB", "memory: 3GiB");
        host.write("s.yaml", &both);
        host.steading("plan s.yaml").says("machine.env.MODE").says("reboot");
        site.converge(&both).assert_took_turns(&ALL);
        assert!(ALL[..3].iter().all(|name| site.nodes.node(name).config.unwrap().contains("calm")));
        assert_eq!(site.pve.option("s-w-0", "memory"), "3072");
        site.assert_whole(3, 1);
    }

    fn control_planes_are_resized_one_at_a_time_and_not_while_another_is_unwell(host) {
        let site = Site::new(host);
        let larger = site.found(3, 0).replace("memory: 2GiB", "memory: 4GiB");

        site.nodes.afflict("cp-2", Ailment::NoEtcd);
        let story = site.during(|| _ = host.steading("machine reboot cp-0 --yes --timeout 3s").exits(3).says("cp-2"));
        assert_eq!([Fact::Down, Fact::Cordoned].map(|fact| story.who(&fact).len()), [0, 0]);

        site.nodes.cure("cp-2", Ailment::NoEtcd);
        site.converge(&larger).assert_took_turns(&ALL[..3]);
        assert!(ALL[..3].iter().all(|name| site.pve.option(&format!("s-{name}"), "memory") == "4096"));
        site.assert_whole(3, 0);
    }

    fn a_pod_disruption_budget_holds_a_reboot_back_until_it_allows_it(host) {
        let site = Site::new(host);
        let spec = site.found(1, 2);
        site.deploy(2);
        host.kubectl("create poddisruptionbudget keep-web --selector app=web --min-available 2");
        let pods = host.kubectl("get pods -o name");
        let edited = format!("{spec}      worker_patches: [{{machine: {{env: {{MODE: calm}}}}}}]\n");

        let story = site.during(|| _ = host.apply(&edited, "--timeout 8s").exits(3).says("keep-web"));
        assert_eq!((story.who(&Fact::Down).len(), host.kubectl("get pods -o name")), (0, pods));
        assert_eq!(host.kubernetes_nodes(), ["cp-0 Ready", "w-0 Ready", "w-1 Ready"]);

        host.kubectl(r#"patch poddisruptionbudget keep-web --patch '{"spec": {"minAvailable": 1}}'"#);
        let story = site.converge(&edited);
        story.assert_took_turns(&["w-0", "w-1"]);
        assert_eq!(story.who(&call("Bootstrap")), [""; 0]);
        site.assert_whole(1, 2);
    }
}
