//! Who may do what, for how long, and who gets to see a secret.

use crate::{incarnations, names};
use std::time::{Duration, Instant};
use steading_tests::{Cluster, Reach, halting_spec, wait_until};

const LIFETIME: Duration = Duration::from_secs(20);

lab_tests! {
    fn a_viewer_only_reads_and_revoking_it_cuts_its_open_stream(home, desk) {
        let mut cluster = Cluster::found(&home, "");
        cluster.add_agent(&home);
        cluster.log_in(&desk, "viewer");
        desk.run("STEADING_HOME=$PWD/other steading login - --name other <token").exits(1).says("has been used");
        desk.run("steading context").exits(0).says("viewer").says("desk-user");
        home.run("steading identity list --json").exits(0).says("desk-user");

        // The guest never answers, so the run and its stream go on.
        let spec = halting_spec("machines: {box: {ready: ssh}}");
        home.apply(&spec, "--detach").exits(0);
        let mut watch = desk.start("steading run watch 1");
        watch.wait_for_line(&["waiting for SSH"]);
        assert_eq!(names(&desk.run("steading status --json").json()["machines"]), ["box"]);
        desk.write("s.yaml", halting_spec("machines: {box: {ready: ssh}, more: }"));
        for write in [
            "secret set door <<<value",
            "apply s.yaml --yes",
            "destroy s --yes",
            "run cancel 1",
            "token create admin",
            "identity revoke agent/home",
            "host remove home --yes --forget",
            "controller backup file <<<passphrase",
            "ssh box -- true",
        ] {
            desk.run(&format!("steading {write}")).exits(1).says("viewer");
        }

        home.run("steading identity revoke viewer/desk-user").ok();
        assert_ne!(watch.finish().says("revoked").code, Some(0));
        desk.run("steading status").exits(1).says("revoked");
        assert_eq!(home.run("steading run list --json").json()["runs"][0]["state"], "running");

        home.run("steading identity revoke agent/home").ok();
        cluster.wait_for_host(&home, false);
        assert_eq!(home.running(), ["s-box"]);
    }

    fn certificates_renew_in_use_and_a_host_whose_own_has_expired_joins_again(home, attic, barn) {
        let mut cluster = Cluster::found(&home, &format!("--certificate-lifetime {}s", LIFETIME.as_secs()));
        cluster.add_controller(&attic, Reach::Listening);
        cluster.add_controller(&barn, Reach::Hidden);
        cluster.wait_for_voters();
        cluster.add_agent(&attic);
        cluster.add_agent(&barn);
        cluster.log_in(&attic, "admin");
        let spec = halting_spec("machines: {box: {host: barn}}");
        home.apply(&spec, "").exits(0);
        let before = incarnations(&barn);
        cluster.agent(&barn).stop();

        // Certificates count whole seconds. The admin's is renewed by being used.
        let all_expired = Instant::now() + LIFETIME + Duration::from_secs(2);
        wait_until("all of the first certificates have expired", || {
            home.run("steading status && sleep 0.5").ok();
            Instant::now() > all_expired
        });
        // Open connections prove nothing, so have everyone shake hands again.
        let leader = cluster.leader();
        leader.kill();
        cluster.wait_for_write("renewed");
        cluster.wait_for_host(&attic, true);
        leader.start();
        cluster.wait_for_voters();

        attic.run("steading status").exits(1).says("expired");
        cluster.log_in(&attic, "admin");
        attic.run("steading status").exits(0);

        let mut refused = barn.start("steading-agent run --state-dir agent");
        refused.wait_for_line(&["expired"]);
        refused.signal("TERM");
        refused.finish().says("enrol again");
        cluster.add_agent(&barn);
        assert!(home.plan(&spec).is_empty());
        assert_eq!(incarnations(&barn), before);
    }

    fn a_secret_reaches_its_guest_and_no_controllers_file_log_or_output(home, attic, barn) {
        const SECRET: &str = "correct-horse-battery";
        let mut cluster = Cluster::of_three([&home, &attic, &barn], Reach::Hidden);
        cluster.add_agent(&attic);
        cluster.add_agent(&barn);
        for daemon in cluster.controllers.iter().chain(&cluster.agents) {
            daemon.stop();
            daemon.start_with("STEADING_LOG=debug");
        }
        cluster.wait_for_voters();
        cluster.wait_for_host(&attic, true);
        cluster.wait_for_host(&barn, true);
        home.write("s.yaml", halting_spec("machines: {box: {host: barn, cloud_init: {password: {secret: door}}}}"));
        home.run(&format!(
            "export STEADING_LOG=debug; exec &>output
             steading secret set door <<<{SECRET}
             steading plan s.yaml --out plan
             steading apply plan --yes
             steading controller backup backup <<<passphrase
             for command in status 'secret list' 'run show 1' 'run list' 'plan s.yaml' 'identity list'; do
                 steading $command; steading $command --json
             done"
        ))
        .ok();
        barn.run(&format!("grep -q {SECRET} /var/lib/libvirt/p/s-box.*.seed.iso")).exits(0);

        // Everything that Steading wrote is in the working folders.
        let spellings = format!(
            "echo {SECRET}; printf {SECRET} | od -An -tx1 -w99 | tr -d ' '; printf {SECRET} | od -An -tu1 -w99 | xargs | sed 's/ /, /g'
             for pad in '' . ..; do printf %s $pad{SECRET} | base64 | cut -c5-24; done"
        );
        for host in [&home, &attic, &barn] {
            host.run(&format!("grep -rlaF -f <({spellings}) .")).exits(1);
        }
    }
}
