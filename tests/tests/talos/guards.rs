//! What keeps one mistake or one failure from becoming two.

use crate::site::{Site, call, patched};
use steading_tests::talos::{Fact, Machine, Stage};
use steading_tests::wait_until;

talos_tests! {
    fn a_flag_that_breaks_the_api_server_breaks_only_one_and_taking_it_back_mends_that(host) {
        let site = Site::new(host);
        let spec = site.found(3, 0);
        let broken = patched(&spec, "{cluster: {apiServer: {extraArgs: {no-such-flag: x}}}}");

        let story = site.during(|| (0..2).for_each(|_| _ = host.apply(&broken, "--timeout 3s").exits(3).says("cp-0")));
        assert_eq!(story.who(&call("ApplyConfiguration")), ["cp-0"]);
        host.kubectl("get nodes");

        site.converge(&spec);
        site.assert_whole(3, 0);
    }

    fn a_control_plane_that_dies_during_anothers_drain_calls_the_reboot_off(host) {
        let site = Site::new(host);
        let spec = patched(&site.nodes.spec(3, 0), "{cluster: {allowSchedulingOnControlPlanes: true}}");
        site.converge(&spec);
        host.fetch_cluster_configs();
        host.kubectl(r#"run web --image web --overrides '{"spec": {"nodeName": "cp-1"}}'"#);
        host.kubectl("wait pod web --for condition=Ready");
        host.kubectl("create poddisruptionbudget keep-web --selector run=web --min-available 1");

        let story = site.during(|| {
            let reboot = host.start("steading machine reboot cp-1 --yes --timeout 10s");
            wait_until("the drain has begun", || host.kubernetes_nodes()[1].contains("SchedulingDisabled"));
            site.nodes.kill("cp-2");
            host.kubectl("delete poddisruptionbudget keep-web");
            reboot.finish().exits(3).says("cp-2");
        });
        assert_eq!(story.who(&Fact::Down), ["cp-2"]);

        host.steading("machine reboot cp-2 --yes").exits(0);
        site.assert_whole(3, 0);
    }

    fn another_node_in_maintenance_mode_at_a_members_address_is_sent_no_config(host) {
        let site = Site::new(host);
        site.nodes.power_on("other", Machine { lease: "192.0.2.50".parse().ok(), ..Machine::of("v1.12.6") });
        wait_until("it waits for a config", || site.nodes.node("other").stage == Stage::Maintenance);
        let spec = site.nodes.spec(1, 0).replace("disk: 10GiB", "disk: 10GiB, first_boot: none");

        let story = site.during(|| _ = host.apply(&spec, "--timeout 10s").exits(3).says("another machine"));

        assert!(story.who(&call("State/List")).contains(&"other"));
        assert_eq!(story.who(&call("ApplyConfiguration")), [""; 0]);
    }
}
