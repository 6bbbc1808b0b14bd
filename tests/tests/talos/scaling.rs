//! Adding and removing nodes.

use crate::site::{Site, call};
use steading_tests::talos::Fact;

talos_tests! {
    fn both_roles_grow_and_shrink_and_a_node_is_drained_and_out_before_its_vm_goes(host) {
        let site = Site::new(host);
        site.found(1, 1);

        let story = site.converge(&site.nodes.spec(3, 3));
        site.assert_whole(3, 3);
        assert_eq!([call("Bootstrap"), Fact::Down].map(|fact| story.who(&fact).len()), [0, 0]);
        let arrivals = [Fact::Booted("v1.12.6".into()), Fact::JoinedEtcd];
        let entries = story.0.iter().filter(|entry| entry.node.starts_with("cp") && arrivals.contains(&entry.fact));
        assert_eq!(entries.map(|entry| &entry.node).collect::<Vec<_>>(), ["cp-1", "cp-1", "cp-2", "cp-2"]);

        site.deploy(6);
        // So that the leader is among those that go.
        host.with_tools("talosctl --nodes cp-0 etcd forfeit-leadership").ok();
        assert!(site.nodes.node("cp-1").leads_etcd);
        let story = site.converge(&site.nodes.spec(1, 1));
        site.assert_whole(1, 1);
        let steps = [Fact::Cordoned, Fact::LeftEtcd, Fact::NodeDeleted, Fact::Removed];
        for node in ["cp-1", "cp-2", "w-1", "w-2"] {
            let own = steps.iter().filter(|step| node.starts_with("cp") || **step != Fact::LeftEtcd);
            assert_eq!(story.of(node, &steps), own.cloned().collect::<Vec<_>>(), "{node}");
        }
        host.kubectl("rollout status deployment web");
    }
}
