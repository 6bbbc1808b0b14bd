//! Which controller leads is nothing that users or hosts need to know.

use crate::{add_lan, incarnations, lan_spec, names};
use steading_tests::{Cluster, Reach, WebServer, halting_spec, wait_until};

lab_tests! {
    fn a_user_and_an_agent_who_reach_only_a_follower_are_served(home, attic, barn, desk) {
        let mut cluster = Cluster::of_three([&home, &attic, &barn], Reach::Hidden);
        cluster.move_desk(&desk);
        let leader = cluster.leader().host;
        desk.cut_off_from(&[leader]);

        cluster.add_agent(&desk);
        desk.set_secret("door").ok();
        let secrets = desk.run("steading secret list --json").json();
        assert_eq!((names(&secrets["secrets"]), &secrets["stale"]), (vec!["door"], &false.into()));
        desk.apply(&halting_spec("machines: {box: }"), "").exits(0);
        assert_eq!(desk.running(), ["s-box"]);
        desk.run("steading run show 1").exits(0).says("desk-user").says("box");
        desk.run("steading destroy s --yes").exits(0);
        assert_eq!(cluster.leader().host.name, leader.name);
    }

    fn a_hidden_controller_votes_and_hands_leadership_to_one_that_others_reach(home, attic, barn) {
        let mut cluster = Cluster::of_three([&home, &attic, &barn], Reach::Hidden);
        cluster.add_agent(&barn);
        // Only home and barn have this write, so with home gone only barn can be elected.
        cluster.controller(&attic).stop();
        cluster.wait_for_write("only-in-barn");
        cluster.controller(&home).kill();
        cluster.controller(&attic).start();

        wait_until("attic leads", || cluster.leader().host.name == "attic");
        assert!(cluster.controller(&barn).log().contains("leading"));
        assert_eq!(names(&home.run("steading secret list --json").json()["secrets"]), ["only-in-barn"]);
        cluster.wait_for_host(&barn, true);
        home.apply(&halting_spec("machines: {box: }"), "").exits(0);
        assert_eq!(barn.running(), ["s-box"]);
    }

    fn a_download_is_not_disturbed_by_losing_the_leader_and_the_apply_carries_on(home, attic, barn) {
        let mut cluster = Cluster::of_three([&home, &attic, &barn], Reach::Hidden);
        cluster.add_agent(&barn);
        let web = WebServer::start(&barn);
        barn.run("cp halt.img a.img && head -c 3M /dev/urandom >>a.img").ok();
        home.write("s.yaml", halting_spec("machines: {web: {count: 2}}").replace("halt.img", &format!("'{}/stalled/a.img'", web.url)));
        let mut apply = home.start("steading apply s.yaml --yes --timeout 5m");
        apply.wait_for_line(&["downloading the image: 50%"]);

        cluster.leader().kill();
        cluster.wait_for_write("probe");
        cluster.wait_for_host(&barn, true);
        web.release();
        apply.finish().exits(0).says("Run 1 is done");
        assert_eq!(web.requests_for("/stalled/a.img"), 1);
        assert_eq!(barn.running(), ["s-web-0", "s-web-1"]);
        barn.run("qemu-img compare -U /var/lib/libvirt/p/s-web-1.*.qcow2 a.img").exits(0);
    }

    fn machines_being_made_are_made_once_however_the_leader_goes(home, attic, barn) {
        let mut cluster = Cluster::of_three([&home, &attic, &barn], Reach::Hidden);
        add_lan(&barn);
        cluster.add_agent(&barn);
        for (round, signal) in ["KILL", "TERM", "STOP"].into_iter().enumerate() {
            let (before, count) = (incarnations(&barn), 2 * (round + 1));
            let leader = cluster.leader();
            home.write("s.yaml", lan_spec(&format!("web: {{count: {count}}}")));
            let mut apply = home.start("steading apply s.yaml --yes --timeout 5m");
            apply.wait_for_line(&["machine", "preparing"]);
            leader.signal(signal);
            apply.finish().exits(0);

            let after = incarnations(&barn);
            assert_eq!((after.len(), barn.defined().len()), (count, count), "after SIG{signal}");
            assert!(before.iter().all(|machine| after.contains(machine)));
            if signal == "STOP" {
                leader.signal("CONT");
            } else {
                leader.wait_for_exit();
                leader.start();
            }
            cluster.wait_for_voters();
        }
        assert_eq!(home.run("steading run list --json").json()["runs"].as_array().unwrap().len(), 3);
    }
}
