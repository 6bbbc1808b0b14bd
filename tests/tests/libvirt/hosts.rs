//! One controller and several hosts.

use steading_tests::{halting_spec, wait_until};

lab_tests! {
    fn work_for_a_host_that_is_off_waits_and_the_rest_goes_on(a, b) {
        a.run("steading controller init --name one --listen 192.0.2.1:7420 --state-dir controller").exits(0);
        let mut controller = a.start("steading controller run --state-dir controller");
        controller.wait_for_line(&["serving"]);
        a.start("steading controller run --state-dir controller").finish().exits(1).says("already running");
        for (host, site) in [(&a, "home"), (&b, "attic")] {
            host.write("token", a.run("steading token create agent").ok());
            host.run(&format!("steading-agent join - --site {site} --state-dir agent <token")).exits(0);
            host.run("steading-agent join - --site again --name again --state-dir again <token").exits(1).says("has been used");
            host.start("steading-agent run --state-dir agent");
        }
        let online = |index: usize| a.run("steading status --json").json()["hosts"][index]["online"] == true;
        wait_until("both are online", || online(0) && online(1));
        assert!(!b.run("ss -Hltunp").ok().contains("steading"), "an agent listens on nothing");

        let spec = |count| {
            let groups = format!("near: {{count: {count}, host: a, network: a}}, far: {{count: {count}, site: attic, network: b, cloud_init: {{password: far-secret}}}}");
            halting_spec(&format!("networks: {{a: , b: }}\nmachines: {{{groups}}}"))
        };
        a.apply(&spec(1), "").exits(0);
        assert_eq!([a.running(), b.running()], [["s-near-0"], ["s-far-0"]]);
        a.run("grep -ra far-secret agent controller").exits(1);

        // Stopping the agent first closes its link at once, which a power cut would leave to the keepalives.
        b.run("kill $(<agent/pid)").ok();
        b.cut_power();
        wait_until("b is offline", || !online(1));
        assert_eq!(a.machine("far-0")["state"], "unknown");
        assert!(a.plan(&spec(1)).is_empty(), "silence is not absence");
        a.apply(&spec(2), "").exits(4).says("host b is unavailable").says("Run 2 waits for host b");
        assert_eq!(a.running(), ["s-near-0", "s-near-1"]);

        b.power_on();
        b.start("steading-agent run --state-dir agent");
        a.run("steading run watch 2 --timeout 3m").exits(0);
        wait_until("both run on b", || b.running() == ["s-far-0", "s-far-1"]);
        a.run("steading destroy s --yes").exits(0);
        assert!(b.list("virsh list --all --name").is_empty());
    }
}
