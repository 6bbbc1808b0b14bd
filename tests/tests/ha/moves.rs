//! Moving machines between hosts, while things go wrong. The controller is on a third.

use crate::{add_lan, lan_spec};
use steading_tests::{Cluster, Host, Process, Writer, tiny_spec, wait_until};

/// Slow enough to step in while a disk is on its way.
const TRICKLE: Option<&str> = Some("40mbit");
/// Lies behind the writer's records, and makes the disk take several windows.
const BALLAST: &str = "dd if=/dev/vdb bs=1M skip=64 count=48 2>/dev/null | md5sum";

/// Each host's pool has a folder of its own.
pub fn pool(host: &Host<'_>) -> String {
    format!("/var/lib/libvirt/{}", host.name)
}

pub fn found<'a>(desk: &'a Host<'a>, hosts: [&'a Host<'a>; 2]) -> Cluster<'a> {
    let mut cluster = Cluster::found(desk, "");
    for host in hosts {
        add_lan(host);
        let pool = pool(host);
        host.run(&format!("mkdir {pool}; mount -t tmpfs -o size=320m,mode=755 tmpfs {pool}")).ok();
        host.virsh(&format!("pool-create-as disks dir --target {pool}"));
        cluster.add_agent(host);
    }
    cluster
}

fn box_on(host: &Host<'_>) -> String {
    tiny_spec(&format!(
        "networks: {{lan: {{mode: existing}}}}\n\
         machines: {{box: {{host: {}, storage: disks, disk: 128MiB, extra_disks: {{data: 128MiB}}, \
         mac: '52:54:00:00:00:09'}}}}",
        host.name
    ))
}

fn ssh(desk: &Host<'_>, command: &str) -> String {
    desk.run(&format!("steading ssh --forget-host-key box -- '{command}'")).ok()
}

/// Returns the checksum of the ballast.
fn build_box(desk: &Host<'_>, host: &Host<'_>) -> String {
    desk.apply(&box_on(host), "").exits(0);
    ssh(desk, "yes ballast $RANDOM | head -c 50331648 | dd of=/dev/vdb bs=1M seek=64 conv=fsync");
    host.virsh("desc s-box --config --title added-by-hand");
    ssh(desk, BALLAST)
}

/// Returns once the extra disk has begun to arrive.
fn begin_move<'a>(desk: &'a Host<'a>, from: &Host<'_>, to: &Host<'_>) -> Process<'a> {
    from.throttle(TRICKLE);
    desk.write("s.yaml", box_on(to));
    let mut apply = desk.start("steading apply s.yaml --yes");
    let arriving = format!("find {} -name '*data*' -size +4M", pool(to));
    wait_until("the disk is on its way", || apply.has_ended() || !to.list(&arriving).is_empty());
    if apply.has_ended() {
        panic!("the move has ended too soon: {:#?}", apply.finish());
    }
    apply
}

fn fill(host: &Host<'_>) {
    host.run(&format!("cat /dev/zero >{}/filler", pool(host))).says("No space left");
}

#[track_caller]
fn assert_only_on(desk: &Host<'_>, host: &Host<'_>, other: &Host<'_>) {
    assert_eq!(host.list("virsh list --name --state-running --autostart --persistent"), ["s-box"]);
    assert_eq!(host.virsh("desc s-box --config --title"), "added-by-hand");
    assert!(!host.virsh("dumpxml s-box --inactive").contains("move"));
    assert_eq!(other.list(&format!("virsh list --all --name; find {} -type f ! -name filler", pool(other))), [""; 0]);
    assert_eq!(desk.machine("box")["host"], host.name);
    let megabytes: u32 = host.run(&format!("du -ms {} | cut -f1", pool(host))).ok().parse().unwrap();
    assert!(megabytes < 128, "its disks are no longer thin: they take {megabytes} MiB");
}

lab_tests! {
    fn a_migration_outlasts_killed_agents_and_a_cut_link_and_fails_cleanly_on_a_full_pool(desk, a, b) {
        let cluster = found(&desk, [&a, &b]);
        cluster.allow_migration([&a, &b]);
        let ballast = build_box(&desk, &a);
        let (writer, boot) = (Writer::start(&desk, "box"), ssh(&desk, "cat /proc/sys/kernel/random/boot_id"));

        let apply = begin_move(&desk, &a, &b);
        fill(&b);
        a.throttle(None);
        apply.finish().says("it stays on host a");
        assert_only_on(&desk, &a, &b);
        writer.check();
        b.run(&format!("rm {}/filler", pool(&b))).ok();

        assert!(desk.plan(&box_on(&b)).contains(&"update machine box live".into()));
        let apply = begin_move(&desk, &a, &b);
        assert_eq!(desk.machine("box")["host"], "a");
        cluster.restart_migrating_agent(&a);
        cluster.restart_migrating_agent(&b);
        a.throttle(None);
        apply.finish().exits(0);
        assert_only_on(&desk, &b, &a);
        writer.check();

        let mut apply = begin_move(&desk, &b, &a);
        a.cut_off_from(&[&b]);
        b.throttle(None);
        apply.wait_for_line(&["out of reach"]);
        writer.check();
        a.reconnect();
        b.reconnect();
        apply.finish().exits(0);
        assert_only_on(&desk, &a, &b);

        writer.check();
        assert_eq!((ssh(&desk, BALLAST), ssh(&desk, "cat /proc/sys/kernel/random/boot_id")), (ballast, boot));
        assert_eq!(desk.plan(&box_on(&a)), [""; 0]);
    }

    fn a_copy_between_strangers_outlasts_every_interruption_and_fails_cleanly_on_a_full_pool(desk, a, b) {
        let cluster = found(&desk, [&a, &b]);
        a.cut_off_from(&[&b]);
        let ballast = build_box(&desk, &a);
        let writer = Writer::start(&desk, "box");

        a.virsh("vol-create-as disks photos 1M");
        a.virsh(&format!("attach-disk s-box {}/photos vdz --config", pool(&a)));
        desk.apply(&box_on(&b), "").says("photos, which is not Steading's");
        a.virsh("'detach-disk s-box vdz --config; vol-delete photos disks'");
        let written = writer.check();

        let apply = begin_move(&desk, &a, &b);
        fill(&b);
        a.throttle(None);
        apply.finish().says("No space left").says("it stays on host a");
        assert_only_on(&desk, &a, &b);
        b.run(&format!("rm {}/filler", pool(&b))).ok();
        assert!(writer.stored("vda").min(writer.stored("vdb")) >= written);
        writer.resume();
        let written = writer.check();

        let _apply = begin_move(&desk, &a, &b);
        b.cut_off_from(&[&desk]);
        for host in [&a, &b] {
            host.run("virsh start s-box").exits(1).says("steading-move");
            cluster.agent(host).kill();
            cluster.agent(host).start();
        }
        // What has been sent is built on, but not trusted.
        b.run(&format!("dd if=/dev/urandom of=$(echo {}/*.base-1) bs=1M count=8 conv=notrunc", pool(&b))).ok();
        cluster.controller(&desk).kill();
        cluster.controller(&desk).start();
        desk.wait_for("the move waits", "status", |status| {
            status["machines"][0]["note"] == "moving to host b: waiting for host b"
        });
        a.throttle(None);
        desk.reconnect();
        b.reconnect();
        desk.wait_for("the run has ended", "status", |status| status["runs"].as_array().is_some_and(Vec::is_empty));
        assert_only_on(&desk, &b, &a);
        assert!(writer.stored("vda").min(writer.stored("vdb")) >= written);
        assert_eq!(ssh(&desk, BALLAST), ballast);
        assert_eq!(desk.plan(&box_on(&b)), [""; 0]);

        desk.run("steading destroy s --yes --include-kept").exits(0);
        assert_eq!(b.list(&format!("ls {}", pool(&b))), [""; 0]);
    }

    fn a_drained_host_is_emptied_and_gets_its_machines_back(desk, a, b) {
        let cluster = found(&desk, [&a, &b]);
        cluster.allow_migration([&a, &b]);
        let spec = lan_spec("web: {count: 2, host: a}, box: {host: a, firmware: uefi, tpm: true, cdrom: halt}");
        desk.apply(&spec, "").exits(0);
        desk.run("steading machine stop box --force").exits(0);
        let variables = "cat /var/lib/libvirt/qemu/nvram/* /var/lib/libvirt/swtpm/*/tpm2/*.permall | md5sum";
        a.run("echo mine | dd of=$(echo /var/lib/libvirt/qemu/nvram/*) conv=notrunc bs=1 seek=4000").ok();
        let before = (a.defined(), a.list(variables));

        desk.run("steading host drain a --yes").exits(0);
        assert_eq!((b.defined(), b.list(variables)), before);
        assert_eq!((a.defined(), b.running()), (vec![], vec!["s-web-0".into(), "s-web-1".into()]));
        assert_eq!(desk.plan(&spec), [""; 0]);

        desk.run("steading host resume a --yes").exits(0);
        assert_eq!((a.defined(), a.list(variables)), before);
        desk.run("steading machine start box").exits(0);
        assert_eq!((a.running().len(), b.defined()), (3, vec![]));
        assert_eq!(b.list("find /var/lib/libvirt/swtpm -mindepth 1"), [""; 0]);
    }

    fn a_cancelled_move_and_one_onto_shared_storage_leave_the_machine_as_it_was(desk, a, b) {
        let cluster = found(&desk, [&a, &b]);
        cluster.allow_migration([&a, &b]);
        let shared = desk.path("shared");
        let spec = |host, pool: &str| {
            lan_spec(&format!("web: {{host: {host}, extra_disks: {{data: 8MiB}}}}")).replace("/var/lib/libvirt/p", pool)
        };
        desk.run(&format!("mkdir {}", shared.display())).ok();
        for host in [&a, &b] {
            host.run(&format!("mkdir /var/lib/libvirt/nas; mount --bind {} /var/lib/libvirt/nas", shared.display())).ok();
        }
        desk.apply(&spec("a", "/var/lib/libvirt/nas"), "").exits(0);
        let state = || (desk.list("ls -i shared"), crate::incarnations(&a), b.defined());
        let before = state();
        desk.apply(&spec("b", "/var/lib/libvirt/nas"), "").says("if both hosts share that folder");
        assert_eq!(state(), before);

        b.run("virsh pool-destroy s-p; umount /var/lib/libvirt/nas; virsh pool-start s-p");
        a.virsh("migrate-setspeed s-web 1");
        a.throttle(Some("1mbit"));
        desk.apply(&spec("b", "/var/lib/libvirt/nas"), "--detach").exits(0);
        desk.wait_for("it is migrating", "status", |it| it["machines"][0]["note"] == "moving to host b: migrating");
        desk.run("steading run cancel 3").exits(0);
        a.throttle(None);
        desk.wait_for("the move has ended", "status", |it| it["machines"][0]["note"].to_string().contains("failed"));
        wait_until("the partial copy is gone", || b.defined().is_empty());
        assert_eq!((state(), b.list("ls /var/lib/libvirt/nas")), (before, vec![]));
    }
}
