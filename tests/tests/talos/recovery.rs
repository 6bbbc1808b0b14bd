//! After a node, or etcd's data, is lost.

use crate::site::{Site, call};
use steading_tests::talos::{Fact, Violation};

talos_tests! {
    fn a_dead_founder_is_taken_out_of_etcd_before_its_replacement_joins(host) {
        let site = Site::new(host);
        let spec = site.found(3, 1);
        site.nodes.kill("cp-0");
        site.wait_until_missed("cp-0");
        host.steading("cluster health").exits(1).says("not healthy");

        let story = site.during(|| _ = host.steading("machine replace cp-0 --yes").exits(0));

        let steps = [Fact::LeftEtcd, Fact::NodeDeleted, Fact::Removed, Fact::JoinedEtcd, Fact::Ready];
        assert_eq!(story.of("cp-0", &steps), steps);
        assert_eq!([call("Bootstrap"), Fact::Down].map(|fact| story.who(&fact).len()), [0, 0]);
        site.assert_whole(3, 1);
        host.assert_settled(&spec);
    }

    fn a_backup_brings_back_what_was_there_and_a_damaged_one_changes_nothing(host) {
        let site = Site::new(host);
        let spec = site.found(3, 1);
        host.kubectl("create namespace before");
        let cluster = || host.steading("status --json").json()["clusters"][0].take();
        assert!(cluster()["backed_up"].is_null());
        host.steading("cluster backup saved.db").exits(0);
        let seen = cluster();
        assert!(seen["backed_up"].is_string() && seen["running"] == 4, "{seen}");
        assert!(seen["quorum"].as_str().unwrap().starts_with("It loses etcd's quorum with host "), "{seen}");
        let shown = host.steading("run show 1 --json").json();
        assert_eq!(shown["critical_path"].as_array().unwrap().last().unwrap()["kind"], "cluster", "{shown:#}");
        let listed = host.steading("backups schedule $PWD/backups --key key --json").json();
        let scheduled = listed["series"][1]["file"].as_str().unwrap();
        host.run(&format!("grep -c /registry/ saved.db; [[ $(grep -c /registry/ {scheduled}) == 0 ]]")).ok();
        host.kubectl("create namespace after");

        host.run("cp saved.db damaged.db; printf damage | dd of=damaged.db bs=1 seek=9000 conv=notrunc").ok();
        let story = site.during(|| _ = host.steading("cluster restore damaged.db --yes").exits(1).says("nothing was changed"));
        assert_eq!(story.who(&call("Reset")), [""; 0]);

        host.steading(&format!("cluster restore {scheduled} --yes")).exits(1).says("--key");
        host.run(&format!("head -c -1 {scheduled} >short; steading cluster restore short --key key --yes")).exits(1);

        let story = site.during(|| _ = host.steading(&format!("cluster restore {scheduled} --key key --yes")).exits(0));
        assert_eq!((story.who(&Fact::FoundedEtcd).len(), story.who(&Fact::Down).contains(&"w-0")), (1, false));
        // A restore takes all control planes down as they are.
        let is_expected = |it: &Violation| matches!(it, Violation::TwoControlPlanesDown | Violation::Undrained);
        assert!(site.nodes.take_violations().iter().all(|(_, violation)| is_expected(violation)));
        host.kubectl("get namespace before");
        host.with_tools("kubectl get namespace after").exits(1).says("NotFound");
        site.assert_whole(3, 1);
        host.assert_settled(&spec);
    }
}
