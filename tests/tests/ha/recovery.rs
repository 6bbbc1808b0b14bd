//! Getting back from the loss of most controllers, or of all.

use crate::{incarnations, names};
use steading_tests::{Cluster, Reach, halting_spec, wait_until};

fn spec(count: usize) -> String {
    halting_spec(&format!("machines: {{web: {{count: {count}, cloud_init: {{password: {{secret: door}}}}}}}}"))
}

lab_tests! {
    fn a_backup_recovers_on_another_host_adopts_newer_machines_and_shuts_the_old_controller_out(home, barn, spare) {
        let mut old = Cluster::found(&home, "");
        old.add_agent(&barn);
        home.set_secret("door").ok();
        home.apply(&spec(1), "").exits(0);
        home.run("steading controller backup backup <<<passphrase").ok();
        home.apply(&spec(2), "").exits(0);
        let before = incarnations(&barn);
        old.controller(&home).kill();
        old.agent(&barn).stop();

        std::fs::copy(home.path("backup"), spare.path("backup")).unwrap();
        let recover = format!("steading controller recover {} --from backup", spare.as_controller());
        spare.run(&format!("{recover} <<<wrong")).exits(1).says("passphrase");
        spare.run(&format!("{recover} <<<passphrase")).ok();
        let mut new = Cluster::start(&spare);
        assert_eq!(spare.run("steading status --json").json()["paused"], true);
        new.add_agent(&barn);
        spare.wait_for("the newer machine is adopted", "status", |status| names(&status["machines"]) == ["web-0", "web-1"]);
        spare.apply(&spec(3), "").exits(1).says("paused");
        spare.run("steading controller resume").ok();
        let plan = spare.plan(&spec(2));
        assert!(plan.iter().all(|change| change.starts_with("update") && change.ends_with("live")), "{plan:?}");
        assert_eq!(incarnations(&barn), before);

        // The agent and the user have seen the new controller, and now find the old one at its address.
        new.controller(&spare).stop();
        old.controller(&home).start();
        old.leader();
        let mut forward = spare.start(&format!("socat TCP-LISTEN:7420,fork,reuseaddr TCP:{}:7420", home.address()));
        wait_until("the forward listens", || spare.run("ss -Hltn").ok().contains(":7420"));
        spare.set_secret("misled").exits(1).says("recover");
        home.run("steading destroy s --yes --detach");
        wait_until("the agent has refused it", || new.agent(&barn).log().contains("recover"));
        // Each time that the agent calls and hangs up, it counts as online for a moment.
        old.wait_for_host(&barn, false);
        assert_eq!(incarnations(&barn), before);
        forward.signal("TERM");
        forward.finish();

        new.controller(&spare).start();
        new.wait_for_host(&barn, true);
        spare.apply(&spec(3), "").exits(0);
        let after = incarnations(&barn);
        assert!(after.len() == 3 && before.iter().all(|machine| after.contains(machine)), "{after:?}");
        spare.run("steading destroy s --yes").exits(0);
        assert_eq!(barn.defined(), []);
    }

    fn one_survivor_recovers_and_the_others_cannot_take_its_hosts_back(home, attic, barn) {
        let mut old = Cluster::of_three([&home, &attic, &barn], Reach::Hidden);
        old.add_agent(&barn);
        home.set_secret("door").ok();
        home.apply(&spec(1), "").exits(0);
        // With barn stopped, an acknowledged write is on both of the others.
        old.controller(&barn).stop();
        old.wait_for_write("last");
        old.controller(&home).kill();
        let before = incarnations(&barn);

        let recover = format!("steading controller recover {}", attic.as_controller());
        attic.run(&recover).exits(1).says("running");
        old.controller(&attic).stop();
        attic.run(&recover).ok();
        let mut new = Cluster::start(&attic);
        new.wait_for_voters();
        new.wait_for_host(&barn, true);
        assert_eq!(names(&attic.run("steading secret list --json").json()["secrets"]), ["door", "last"]);
        attic.apply(&spec(2), "").exits(1).says("paused");
        attic.run("steading controller resume").ok();

        // The two others are a quorum of the old set, until they meet the new one.
        new.controller(&attic).stop();
        old.controller(&home).start();
        old.controller(&barn).start();
        old.leader();
        home.run("steading destroy s --yes --detach").exits(0);
        new.controller(&attic).start();
        for host in [&home, &barn] {
            assert_eq!(old.controller(host).wait_for_exit(), 1);
            assert!(old.controller(host).log().contains("a recovery has replaced this controller"));
        }
        new.wait_for_host(&barn, true);
        attic.apply(&spec(2), "").exits(0);
        assert!(incarnations(&barn).contains(&before[0]));

        home.run("rm -r controller").ok();
        new.add_controller(&home, Reach::Listening);
        new.wait_for_voters();
        new.wait_for_write("grown-again");
    }
}
