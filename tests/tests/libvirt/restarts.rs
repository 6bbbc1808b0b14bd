//! When machines are restarted, and when they are not.

use steading_tests::{Host, halting_spec, tiny_spec};

fn memory(host: &Host<'_>, view: &str) -> String {
    host.run(&format!("virsh dumpxml s-box {view} | grep '<memory' | tr -dc 0-9")).ok()
}

lab_tests! {
    fn a_group_restarts_one_at_a_time_and_stops_at_the_first_failure(host) {
        let spec = |memory, each| tiny_spec(&format!("machines: {{web: {{count: 2, memory: {memory}, each: {{{each}}}}}}}"));
        host.apply(&spec("128MiB", ""), "").exits(0);
        let progress = host.apply(&spec("144MiB", ""), "").exits(0).stderr;
        let line = |machine, words| progress.lines().position(|line| line.contains(machine) && line.ends_with(words));
        assert!(line("web-0", "updated").is_some() && line("web-0", "updated") < line("web-1", "shutting down"), "{progress}");

        let second = host.virsh("domid s-web-1");
        host.apply(&spec("160MiB", "web-0: {cpu_type: Abacus}"), "").exits(3).says("not attempted");
        assert_eq!(host.virsh("domid s-web-1"), second);
    }

    fn a_manual_restart_waits_for_its_command(host) {
        let spec = |name, rest| halting_spec(&format!("machines: {{{name}: {{restart: manual, {rest}}}}}"));
        host.apply(&spec("box", ""), "").exits(0);
        host.apply(&spec("box", "memory: 48MiB"), "").exits(0);
        assert_eq!([memory(&host, ""), memory(&host, "--inactive")], ["32768", "49152"]);
        assert_eq!(host.machine("box")["awaits_restart"], serde_json::json!(["memory"]));
        assert!(host.plan(&spec("box", "memory: 48MiB")).is_empty());

        // This guest hears no request.
        host.run("steading machine reboot box --timeout 1s --detach && steading run watch").exits(3).says("did not shut down");
        assert_eq!(host.virsh("domid s-box"), "1");
        host.run("steading machine reboot box --force").exits(0);
        assert_eq!([memory(&host, ""), host.virsh("domid s-box")], ["49152", "2"]);

        let (renamed, uuid) = (spec("crate", "memory: 48MiB, renamed_from: box"), host.virsh("domuuid s-box"));
        host.apply(&renamed, "").exits(0);
        assert!(host.running() == ["s-box"] && host.plan(&renamed).is_empty());
        host.run("steading machine stop crate --force").exits(0);
        assert_eq!(host.virsh("domuuid s-crate"), uuid);
        assert!(host.list("virsh list --all --autostart --name").is_empty(), "it stays off when the host boots");
        host.run("steading machine start crate").exits(0);
        assert_eq!(host.list("virsh list --autostart --name"), ["s-crate"]);
    }

    fn a_guest_that_is_still_booting_is_asked_again_to_shut_down(host) {
        host.apply(&tiny_spec("machines: {box: {ready: started}}"), "").exits(0);
        host.run("steading machine stop box").exits(0);
        assert_eq!(host.virsh("domstate s-box --reason"), "shut off (shutdown)");
        let log = host.run("steading machine log box").exits(0).says("tiny: ready").stdout;
        assert_eq!(host.run("steading machine log box --lines 1").ok(), log.lines().last().unwrap().trim());
    }

    fn an_old_definition_that_is_put_back_causes_no_restart(host) {
        let spec = |tag| halting_spec(&format!("machines: {{box: {{tags: {tag}}}}}"));
        host.apply(&spec("a"), "").exits(0);
        host.run("virsh dumpxml s-box --inactive >old.xml && steading machine reboot box --force && virsh define old.xml").ok();
        assert_eq!(host.plan(&spec("b")), ["update machine box live"]);
        host.apply(&spec("b"), "--timeout 5s").exits(0);
        assert_eq!(host.virsh("domid s-box"), "2");
    }
}
