//! Whatever is killed, and whenever, the next command ends with exactly what was asked for.

use steading_tests::{Host, Process, halting_spec};

/// What the terminal shows at each moment of a kill.
const DURING_APPLY: [&[&str]; 6] =
    [&["Plan:"], &["Sending"], &["network", "preparing"], &["machine", "preparing"], &["starting"], &["ready"]];
const DURING_DESTROY: [&[&str]; 2] = [&["machine", "deleting"], &["network", "deleting"]];

fn spec() -> String {
    halting_spec(
        "networks: {lab: {ipv4: 10.30.0.0/24}}\nmachines: {web: {count: 3, extra_disks: {data: {size: 8MiB, keep: false}}}}",
    )
}

#[track_caller]
fn assert_exactly_as_asked(host: &Host<'_>) {
    assert_eq!(host.list("virsh list --all --name"), ["s-web-0", "s-web-1", "s-web-2"]);
    assert_eq!(host.running(), host.list("virsh list --autostart --name"));
    assert_eq!(host.running().len(), 3);
    assert_eq!(host.list("virsh net-list --all --name; virsh pool-list --all --name"), ["s-lab", "s-p"]);
    // A base, and for each machine a boot disk, a seed and a data disk.
    assert_eq!(host.list("ls -A /var/lib/libvirt/p").len(), 10);
    host.run("cd /var/lib/libvirt/p && for n in 0 1 2; do qemu-img compare -U s-web-$n.????????.qcow2 $OLDPWD/halt.img; isoinfo -d -i s-web-$n.*.iso; done").exits(0);
    assert!(host.plan(&spec()).is_empty());
}

fn survives(host: &Host<'_>, kill: impl Fn(&mut Process<'_>)) {
    let empty = host.contents();
    let interrupt = |command, moment| {
        let mut process = host.start(command);
        process.wait_for_line(moment);
        kill(&mut process);
        process.finish();
        host.run(command).exits(0);
    };
    host.write("s.yaml", spec());
    for (during_apply, during_destroy) in DURING_APPLY.into_iter().zip(DURING_DESTROY.into_iter().cycle()) {
        // A new image each time, which is large enough to be caught on its way.
        host.run("truncate -s 512 halt.img && head -c 7M /dev/urandom >>halt.img && truncate -s 8M halt.img").ok();
        interrupt("steading apply s.yaml --yes", during_apply);
        assert_exactly_as_asked(host);
        interrupt("steading destroy s --yes", during_destroy);
        assert_eq!(host.contents(), empty, "after a kill at {during_apply:?}, then at {during_destroy:?}");
    }
}

lab_tests! {
    fn killing_the_cli(host) {
        survives(&host, |cli| cli.signal("KILL"));
    }

    fn killing_the_controller(host) {
        survives(&host, |_| host.kill_local("controller"));
    }

    fn killing_the_agent(host) {
        survives(&host, |_| host.kill_local("agent"));
    }

    fn killing_all_three(host) {
        survives(&host, |cli| {
            cli.signal("KILL");
            host.kill_local("controller");
            host.kill_local("agent");
        });
    }

    fn a_watching_apply_carries_on_over_a_dead_controller_agent_and_libvirtd(host) {
        host.write("s.yaml", spec());
        let mut apply = host.start("steading apply s.yaml --yes");
        apply.wait_for_line(&["network", "created"]);
        host.run("pid=$(</run/libvirtd.pid); kill -KILL $pid; while [[ -e /proc/$pid/exe ]]; do sleep 0.01; done").ok();
        host.kill_local("controller");
        host.kill_local("agent");
        apply.wait_for_line(&["cannot connect to libvirt"]);
        host.run("libvirtd --daemon --listen").ok();
        apply.finish().exits(0);
        assert_exactly_as_asked(&host);
    }

    fn an_agent_finishes_accepted_work_with_no_controller(host) {
        host.write("s.yaml", spec());
        let mut apply = host.start("steading apply s.yaml --yes");
        apply.wait_for_line(&["preparing"]);
        apply.signal("KILL");
        host.kill_local("controller");
        steading_tests::wait_until("all three run", || host.running().len() == 3);
        host.run("steading run watch 1").exits(0);
        assert_exactly_as_asked(&host);
    }

    fn a_machine_that_has_run_is_not_defined_again_by_a_repeated_pass(host) {
        host.write("s.yaml", halting_spec("machines: {box: {ready: ssh}}"));
        let mut apply = host.start("steading apply s.yaml --yes");
        apply.wait_for_line(&["waiting for SSH"]);
        apply.signal("KILL");
        host.kill_local("agent");
        host.virsh("'destroy s-box; desc s-box --config by-hand'");
        host.run("steading status").exits(0);
        steading_tests::wait_until("the run has started it again", || host.running() == ["s-box"]);
        assert_eq!(host.virsh("desc s-box"), "by-hand");
    }

    fn a_power_cut_in_the_middle(host) {
        host.write("s.yaml", spec());
        let mut apply = host.start("steading apply s.yaml --yes");
        apply.wait_for_line(&["machine", "preparing"]);
        host.cut_power();
        apply.finish();
        host.power_on();
        host.run("steading apply s.yaml --yes").exits(0);
        assert_exactly_as_asked(&host);
    }
}
