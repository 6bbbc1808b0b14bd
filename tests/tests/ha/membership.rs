//! Controllers join, catch up and leave.

use crate::{incarnations, names};
use steading_tests::{Cluster, Reach, halting_spec};

/// More entries than the log keeps.
const MANY: usize = 300;

lab_tests! {
    fn late_controllers_catch_up_by_snapshot_and_outlive_the_first(home, attic, barn) {
        let mut cluster = Cluster::found(&home, "");
        let set_many = |prefix| home.run(&format!("seq {MANY} | xargs -P2 -I@ bash -c 'steading secret set {prefix}-@ <<<value'")).ok();
        set_many("early");
        cluster.add_controller(&attic, Reach::Listening);
        cluster.add_controller(&barn, Reach::Hidden);
        cluster.wait_for_voters();
        let list = home.run("steading controller list --json").json();
        assert_eq!(names(&list["controllers"]), ["attic", "barn", "home"]);
        assert!(!barn.run("ss -Hltunp").ok().contains("steading"), "a hidden controller listens on nothing");

        // A voter that has slept through a purge needs a snapshot as well, and no write succeeds until it has one.
        cluster.controller(&attic).stop();
        set_many("late");
        cluster.controller(&attic).start();
        cluster.controller(&barn).stop();
        cluster.wait_for_write("without-barn");
        cluster.controller(&barn).start();
        cluster.controller(&home).kill();
        cluster.wait_for_write("without-home");
        assert_eq!(names(&home.run("steading secret list --json").json()["secrets"]).len(), 2 * MANY + 2);
    }

    fn removed_controllers_no_longer_count_even_the_leader_or_a_dead_one(home, attic, barn) {
        let mut cluster = Cluster::of_three([&home, &attic, &barn], Reach::Listening);
        home.run("steading controller remove shed --yes").exits(1).says("shed");
        home.run("steading controller remove barn").exits(1);

        let leader = cluster.leader().host.name;
        home.run(&format!("steading controller remove {leader} --yes")).ok();
        let removed: Vec<_> = cluster.controllers.extract_if(.., |daemon| daemon.host.name == leader).collect();
        cluster.wait_for_voters();
        cluster.wait_for_write("with-two");

        // A host can come back as a new controller, under its old name.
        let host = removed[0].host;
        removed[0].kill_if_running();
        host.run("rm -r controller").ok();
        cluster.add_controller(host, Reach::Listening);
        cluster.wait_for_voters();

        let dead = cluster.controllers.remove(0);
        dead.kill();
        cluster.wait_for_write("with-one-dead");
        home.run(&format!("steading controller remove {} --yes", dead.host.name)).ok();
        cluster.wait_for_voters();
        let last_but_one = cluster.controllers.remove(0);
        home.run(&format!("steading controller remove {} --yes", last_but_one.host.name)).ok();
        cluster.wait_for_voters();
        cluster.wait_for_write("alone");
        home.run(&format!("steading controller remove {leader} --yes")).exits(1);
        let secrets = home.run("steading secret list --json").json();
        assert_eq!(names(&secrets["secrets"]), ["alone", "with-one-dead", "with-two"]);
    }

    fn a_local_controller_grows_into_three_with_its_stack_intact(home, attic, barn) {
        let spec = |count| halting_spec(&format!("machines: {{web: {{count: {count}, cloud_init: {{password: {{secret: door}}}}}}}}"));
        home.set_secret("door").ok();
        home.apply(&spec(1), "").exits(0);
        let before = incarnations(&home);

        let mut cluster = Cluster::found(&home, "");
        cluster.add_controller(&attic, Reach::Listening);
        cluster.add_controller(&barn, Reach::Hidden);
        cluster.wait_for_voters();
        cluster.wait_for_host(&home, true);
        assert!(home.plan(&spec(1)).is_empty());

        // The others must unseal what the local one sealed, and the local agent must find them.
        cluster.controller(&home).kill();
        cluster.wait_for_write("probe");
        cluster.wait_for_host(&home, true);
        home.apply(&spec(2), "").exits(0);
        assert_eq!(home.running(), ["s-web-0", "s-web-1"]);
        assert!(incarnations(&home).contains(&before[0]));
        home.run("steading destroy s --yes").exits(0);
        assert_eq!(home.defined(), []);
    }
}
