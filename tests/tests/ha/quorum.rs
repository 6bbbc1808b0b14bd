//! What goes on without a quorum, and what `status` says beforehand.

use crate::{incarnations, names};
use steading_tests::{Cluster, Host, Reach, WebServer, halting_spec, wait_until};

/// Waits until `status` names exactly these sites as ones that the controllers cannot do without.
#[track_caller]
fn wait_for_vital_sites(desk: &Host<'_>, vital: &[&str]) {
    desk.wait_for(&format!("the vital sites are {vital:?}"), "status", |status| {
        let sentences = names(&status["quorum"]);
        let named = |site| sentences.iter().any(|words| words.starts_with(&format!("Losing site {site} loses quorum")));
        ["home", "attic", "barn"].into_iter().all(|site| named(site) == vital.contains(&site))
    });
}

lab_tests! {
    fn without_quorum_accepted_work_is_finished_reads_are_stale_and_writes_are_refused(home, attic, barn) {
        let mut cluster = Cluster::of_three([&home, &attic, &barn], Reach::Hidden);
        cluster.add_agent(&home);
        home.set_secret("before").ok();
        home.apply(&halting_spec("machines: {old: }"), "").exits(0);
        let before = incarnations(&home);
        let web = WebServer::start(&home);
        home.run("cp halt.img a.img && head -c 3M /dev/urandom >>a.img").ok();
        let images = format!("halt.img, far: '{}/stalled/a.img'", web.url);
        home.write("s.yaml", halting_spec("machines: {old: , new: {image: far}}").replace("halt.img", &images));
        home.run("steading apply s.yaml --yes --detach").exits(0);
        wait_until("the download has begun", || web.requests_for("/stalled/a.img") == 1);

        home.cut_off_from(&[&attic, &barn]);
        let status = home.wait_for("reads are stale", "status", |status| status["stale"] == true);
        assert_eq!(names(&status["machines"]), ["new", "old"]);
        let secrets = home.run("steading secret list --json").json();
        assert_eq!((names(&secrets["secrets"]), &secrets["stale"]), (vec!["before"], &true.into()));
        assert_eq!(home.run("steading controller list --json").json()["stale"], true);
        for write in ["secret set during <<<value", "secret remove before", "token create agent", "destroy s --yes"] {
            home.run(&format!("steading {write}")).exits(1).says("no quorum");
        }
        web.release();
        wait_until("the new machine runs", || home.running() == ["s-new", "s-old"]);

        [&home, &attic, &barn].into_iter().for_each(Host::reconnect);
        cluster.wait_for_voters();
        home.run("steading run watch 2 --timeout 5m").exits(0);
        assert!(incarnations(&home).contains(&before[0]));
    }

    fn status_names_the_sites_whose_loss_loses_quorum(home, attic, barn) {
        let cluster = Cluster::of_three([&home, &attic, &barn], Reach::Hidden);
        wait_for_vital_sites(&home, &[]);
        cluster.controller(&barn).stop();
        wait_for_vital_sites(&home, &["home", "attic"]);
        home.run("steading status").exits(0).says("Losing site attic loses quorum.");
    }

    fn two_hidden_controllers_cannot_reach_each_other_and_status_knows(home, attic, barn) {
        let mut cluster = Cluster::found(&home, "");
        home.run("steading status --json").exits(0).says("There is one controller");
        cluster.add_controller(&attic, Reach::Hidden);
        cluster.add_controller(&barn, Reach::Hidden);
        cluster.wait_for_voters();
        wait_for_vital_sites(&home, &["home"]);
        home.run("steading status").exits(0).says("cannot reach each other");
        cluster.controller(&attic).kill();
        cluster.wait_for_write("with-barn-alone");
    }
}
