//! Snapshots and rollbacks.

use steading_tests::{Host, Writer, halting_spec, tiny_spec, wait_until};

/// Fills the start of each file with a byte.
fn fill(host: &Host<'_>, files: &str, byte: u8) {
    host.run(&format!("for file in {files}; do qemu-io -c 'write -P {byte} 1M 64k' $file; done")).ok();
}

#[track_caller]
fn assert_filled(host: &Host<'_>, files: &str, byte: u8) {
    host.run(&format!("for file in {files}; do qemu-io -U -r -c 'read -P {byte} 1M 64k' $file; done")).exits(0);
}

fn snapshots(host: &Host<'_>, machine: &str) -> Vec<String> {
    let listed = host.run(&format!("steading machine snapshot {machine} --list --json")).json();
    listed["snapshots"].as_array().unwrap().iter().map(|snapshot| snapshot["name"].as_str().unwrap().into()).collect()
}

/// Gives the guest agent a hook that logs each freeze and thaw, and holds up a freeze until `/tmp/go` exists.
const WATCH_FREEZES: &str = r#"
printf '#!/bin/sh\necho $1 >>/tmp/freezes\nuntil [ -e /tmp/go ]; do usleep 50000; done\n' >/tmp/hook
chmod +x /tmp/hook; touch /tmp/freezes
kill -9 $(pidof qemu-ga); while pidof qemu-ga; do usleep 50000; done
port=$(basename /sys/class/virtio-ports/*)
trap '' HUP; qemu-ga -p /dev/$port -F/tmp/hook </dev/null >/dev/null 2>&1 &
"#;

lab_tests! {
    fn a_writing_guest_is_rolled_back_and_then_replaced_with_its_kept_disk(host) {
        let spec = |size| tiny_spec(&format!("machines: {{box: {{extra_disks: {{data: {size}}}}}}}"));
        host.apply(&spec("64MiB"), "").exits(0);
        let (writer, process) = (Writer::start(&host, "box"), host.virsh("domid s-box"));
        let before = writer.check();
        host.run("steading machine snapshot box first").exits(0);
        host.run("steading machine snapshot box first").exits(1).says("already has a snapshot");
        let after = writer.check();
        host.apply(&spec("80MiB"), "").exits(0);
        host.run("steading machine snapshot box second && steading machine snapshot box third").exits(0);
        host.run("steading machine snapshot box --delete second").exits(0);
        assert!(writer.check() > after);
        assert_eq!((snapshots(&host, "box"), host.virsh("domid s-box")), (vec!["first".into(), "third".into()], process));

        host.run("steading machine rollback box first --yes").exits(0);
        let kept = writer.stored("vdb");
        assert!((before..=after).contains(&writer.stored("vda").min(kept)));
        assert!(host.plan(&spec("80MiB")).is_empty(), "it is still ours, and the disk still as large");

        host.run("steading machine replace box --yes").exits(0);
        assert_eq!((writer.stored("vda"), writer.stored("vdb")), (0, kept));
        assert_eq!(host.run("qemu-img snapshot -U -l /var/lib/libvirt/images/*/*.data.*").ok(), "");
        host.run("steading machine snapshot box first").exits(0);
        assert_eq!(host.list("virsh list --all --name"), ["s-box"]);
    }

    fn a_rollback_rewinds_only_the_disks_that_the_machine_had_and_still_has(host) {
        let spec = |name: &str, rest: &str| {
            halting_spec(&format!("machines: {{{name}: {{firmware: uefi, tpm: true, memory: 128MiB, power: stopped, {rest}}}}}"))
        };
        host.apply(&spec("old", "extra_disks: {stays: 8MiB, leaves: 8MiB}"), "").exits(0);
        host.run("qemu-img create -qf qcow2 /var/lib/libvirt/theirs 8M; virsh attach-disk s-old /var/lib/libvirt/theirs vdx --subdriver qcow2 --config").ok();
        let (ours, others) = ("/var/lib/libvirt/p/s-old.{????????,stays.*}.qcow2", "/var/lib/libvirt/{theirs,p/*.leaves.*}");
        fill(&host, &format!("{ours} {others}"), 1);
        host.run("steading machine snapshot old off; virsh start s-old; steading machine snapshot old on; virsh destroy s-old").exits(0);
        let state = "ls -i /var/lib/libvirt/qemu/nvram /var/lib/libvirt/swtpm";
        let before = host.list(state);

        let renamed = spec("new", "renamed_from: old, cpus: 2, extra_disks: {stays: 8MiB, later: 8MiB}");
        host.apply(&renamed, "").exits(0);
        let others = format!("{others} /var/lib/libvirt/p/*.later.*");
        for snapshot in ["off", "on"] {
            fill(&host, &format!("{ours} {others}"), 2);
            host.run(&format!("steading machine rollback new {snapshot} --yes")).exits(0);
            assert_filled(&host, ours, 1);
            assert_filled(&host, &others, 2);
        }
        assert!(host.running().is_empty() && host.plan(&renamed).is_empty());
        assert!(host.virsh("domblklist s-new").contains("theirs"));
        host.run("steading machine rollback new never --yes").exits(1).says("never");

        host.virsh("'start s-new; destroy s-new'");
        assert_eq!(host.list(state), before);
        host.run("steading destroy s --yes").exits(0);
        assert!(host.list("find /var/lib/libvirt/qemu/nvram /var/lib/libvirt/swtpm -mindepth 1; virsh list --all --name").is_empty());
    }

    fn a_machine_whose_rollback_failed_between_two_disks_is_not_started_unawares(host) {
        host.apply(&halting_spec("machines: {box: {power: stopped, extra_disks: {data: 8MiB}}}"), "").exits(0);
        host.run("steading machine snapshot box first").exits(0);
        host.run(
            "disk=$(echo /var/lib/libvirt/p/*.data.*)
             qemu-img snapshot -d $(qemu-img snapshot -l $disk | grep -o 'steading-[^ ]*') $disk",
        )
        .ok();
        host.run("steading machine rollback box first --yes").exits(1);
        host.run("steading machine start box").says("rollback to `first` did not finish");
        assert!(host.running().is_empty());
        host.run("steading machine snapshot box --delete first && steading machine start box").exits(0);
    }

    fn a_guest_that_a_killed_agent_left_frozen_is_thawed(host) {
        host.apply(&tiny_spec("machines: {box: {}}"), "").exits(0);
        host.write("watch.sh", WATCH_FREEZES);
        host.run("steading ssh box -- 'cat >/tmp/watch; sh /tmp/watch' <watch.sh").ok();
        wait_until("the guest agent is back", || host.run("virsh domtime s-box").code == Some(0));
        let freezes = || host.run("steading ssh box -- cat /tmp/freezes | xargs").ok();

        let snapshot = host.start("steading machine snapshot box first");
        wait_until("the guest freezes", || freezes() == "freeze");
        host.kill_local("agent");
        snapshot.finish().exits(1);
        wait_until("the guest is reached", || host.run("steading ssh box -- touch /tmp/go").code == Some(0));
        wait_until("it is thawed", || !host.virsh("dumpxml s-box").contains("urn:steading:frozen"));
        assert_eq!(freezes(), "freeze thaw");

        host.run("steading machine snapshot box first && steading machine snapshot box --delete first").exits(0);
        assert_eq!(freezes(), "freeze thaw freeze thaw");
    }
}
