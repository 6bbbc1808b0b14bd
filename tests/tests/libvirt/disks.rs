//! Growing disks and changing their storage, without losing a write.

use steading_tests::{Host, Writer, halting_spec, tiny_spec};

const POOLS: &str = "pools: {p: {path: /var/lib/libvirt/p}, q: {path: /var/lib/libvirt/q}}";

fn writing(storage: &str, size: &str) -> String {
    tiny_spec(&format!(
        "{POOLS}\nmachines: {{box: {{storage: {storage}, disk: {size}, extra_disks: {{data: {{size: {size}, storage: {storage}}}}}}}}}"
    ))
}

fn halting(machine: &str) -> String {
    halting_spec(&format!("machines: {{box: {machine}}}")).replace("pools: {p: {path: /var/lib/libvirt/p}}", POOLS)
}

fn data_on(storage: &str) -> String {
    halting(&format!("{{extra_disks: {{data: {{size: 64MiB, storage: {storage}}}}}}}"))
}

/// The pools that the running and the saved definition refer to, backing files included.
fn pools_in_use(host: &Host<'_>) -> Vec<String> {
    host.list("(virsh dumpxml s-box; virsh dumpxml s-box --inactive) | grep -o 'libvirt/[pq]/' | cut -d/ -f2 | sort -u")
}

/// Makes the machine, and leaves it running with a pattern in its extra disk. Returns that volume's name.
fn patterned(host: &Host<'_>) -> String {
    host.apply(&data_on("p"), "").exits(0);
    let volume = host.run("basename /var/lib/libvirt/p/*.data.*").ok();
    host.run(&format!(
        "virsh destroy s-box; qemu-io -c 'write -P 0x5a 0 32M' /var/lib/libvirt/p/{volume}; virsh start s-box"
    ))
    .ok();
    volume
}

#[track_caller]
fn assert_pattern_only_in(host: &Host<'_>, pool: &str, volume: &str) {
    let path = format!("/var/lib/libvirt/{pool}/{volume}");
    assert_eq!(host.list("ls /var/lib/libvirt/[pq]/*.data.*"), [path.as_str()]);
    host.run(&format!("qemu-io -U -r -c 'read -P 0x5a 0 32M' {path}")).exits(0);
}

/// Adds paths to a list in the notes that the agent keeps with the domain.
fn note(host: &Host<'_>, list: &str, paths: &[String]) {
    let paths = serde_json::json!(paths);
    host.run(&format!(
        r#"virsh dumpxml s-box --inactive | sed 's|"{list}":\[[^]]*]|"{list}":{paths}|' >noted.xml; virsh define noted.xml"#
    ))
    .ok();
}

lab_tests! {
    fn a_guest_keeps_writing_while_its_disks_grow_and_move(host) {
        host.run("mkdir /var/lib/libvirt/q && mount -t tmpfs -o size=400M,mode=711 q /var/lib/libvirt/q").ok();
        host.apply(&writing("p", "256MiB"), "").exits(0);
        let (writer, process) = (Writer::start(&host, "box"), host.virsh("domid s-box"));
        host.run("steading ssh box -- dd if=/dev/urandom of=/dev/vdb bs=1M seek=100 count=4 conv=fsync").ok();

        assert_eq!(host.plan(&writing("p", "300MiB")), ["update disk box/data live", "update machine box live"]);
        host.apply(&writing("p", "300MiB"), "").exits(0);
        assert_eq!(host.run("steading ssh box -- cat /sys/block/vda/size /sys/block/vdb/size").ok(), "614400\n614400");
        writer.check();

        // The pool shrinks after the plan has found room in it.
        host.write("s.yaml", writing("q", "300MiB"));
        host.run("steading plan s.yaml --out saved && mount -o remount,size=2M /var/lib/libvirt/q").ok();
        host.run("steading apply saved --yes").exits(3).says("the copy broke off");
        assert_eq!((pools_in_use(&host), host.list("ls /var/lib/libvirt/q")), (vec!["p".into()], vec![]));
        writer.check();

        host.run("mount -o remount,size=400M /var/lib/libvirt/q").ok();
        let mut apply = host.start("steading apply s.yaml --yes");
        apply.wait_for_line(&["moving to s-q"]);
        host.kill_local("agent");
        apply.finish().exits(0);
        assert_eq!((pools_in_use(&host), host.list("ls /var/lib/libvirt/p")), (vec!["q".into()], vec![]));
        assert!(host.run("du -m /var/lib/libvirt/q | cut -f1").ok().parse::<u32>().unwrap() < 80, "the copies are thin");
        let written = writer.check();
        assert_eq!(host.virsh("domid s-box"), process);
        assert!(host.plan(&writing("q", "300MiB")).is_empty());

        host.run("steading machine stop box").exits(0);
        host.apply(&writing("p", "320MiB"), "").exits(0);
        assert_eq!((pools_in_use(&host), host.list("ls /var/lib/libvirt/q")), (vec!["p".into()], vec![]));
        host.run("steading machine start box").exits(0);
        assert!(writer.stored("vda") >= written && writer.stored("vdb") >= written);
        assert_eq!(host.run("steading ssh box -- 'hostname; cat /sys/block/vda/size'").ok(), "box\n655360");
    }

    fn a_move_is_finished_from_wherever_a_killed_agent_left_it(host) {
        let volume = patterned(&host);
        let copy = "virsh blockcopy s-box vdb $new --format qcow2 --reuse-external --transient-job";
        let states = [
            "qemu-io -c 'write -P 1 0 1M' $new".to_owned(),
            format!("{copy} --wait"),
            format!("{copy} --bandwidth 1; virsh 'destroy s-box; start s-box'"),
            format!("{copy} --wait; virsh destroy s-box"),
            format!("{copy} --wait --pivot"),
            format!("virsh dumpxml s-box --inactive >old.xml; {copy} --wait --pivot; virsh define old.xml"),
            format!("{copy} --bandwidth 32"),
        ];
        for (state, pool) in states.iter().zip(["q", "p"].into_iter().cycle()) {
            host.write("s.yaml", data_on(pool));
            host.run("steading plan s.yaml --out saved").ok();
            note(&host, "copies", &["p", "q"].map(|pool| format!("/var/lib/libvirt/{pool}/{volume}")));
            host.run(&format!("new=/var/lib/libvirt/{pool}/{volume}; qemu-img create -qf qcow2 $new 64M; {state}")).ok();
            host.run("steading apply saved --yes").exits(0);
            assert_pattern_only_in(&host, pool, &volume);
            for view in ["", "--inactive"] {
                assert!(host.virsh(&format!("domblklist s-box {view}")).contains(&format!("/{pool}/{volume}")), "{state}");
            }
        }
    }

    fn a_switch_whose_end_nobody_saw_deletes_neither_copy(host) {
        let volume = patterned(&host);
        host.write("s.yaml", data_on("q"));
        // As if libvirtd had died at the switch, and QEMU had exited before it was back.
        host.run(&format!("steading plan s.yaml --out saved; virsh destroy s-box; cp /var/lib/libvirt/{{p/{volume},q}}")).ok();
        let paths = ["p", "q"].map(|pool| format!("/var/lib/libvirt/{pool}/{volume}"));
        note(&host, "copies", &paths);
        note(&host, "switching", &paths[..1]);
        host.run("steading apply saved --yes").exits(3).says("the disk is at both");
        host.run(&format!("rm /var/lib/libvirt/q/{volume}")).ok();
        host.apply(&data_on("q"), "").exits(0);
        assert_pattern_only_in(&host, "q", &volume);
    }

    fn going_back_on_a_move_keeps_the_source_and_a_destroy_finds_both(host) {
        let empty = host.contents();
        let volume = patterned(&host);
        let slow_copy = format!("virsh blockcopy s-box vdb /var/lib/libvirt/q/{volume} --format qcow2 --transient-job --bandwidth 1");
        let begin = || {
            host.write("s.yaml", data_on("q"));
            host.run(&format!("steading plan s.yaml --out saved && {slow_copy}")).ok();
            let mut apply = host.start("steading apply saved --yes");
            apply.wait_for_line(&["moving to s-q"]);
            apply.signal("KILL");
            host.run("steading run cancel $(steading run list --json | grep -oE '\"id\": *[0-9]+' | grep -oE '[0-9]+' | sort -n | tail -1)").ok();
        };
        begin();
        host.apply(&data_on("p"), "").exits(0);
        assert_pattern_only_in(&host, "p", &volume);

        begin();
        host.kill_local("agent");
        host.run("steading destroy s --yes --include-kept").exits(0);
        assert_eq!(host.contents(), empty);
    }

    fn a_kept_disk_returns_to_its_machine_in_another_storage(host) {
        let volume = patterned(&host);
        host.apply(&halting("{count: 0}"), "--allow-destroy").exits(0);
        host.write("s.yaml", data_on("q"));
        host.run("steading plan s.yaml --out saved").ok();

        // Nothing says which of two copies counts, so neither is touched.
        host.run(&format!("qemu-img create -qf qcow2 /var/lib/libvirt/q/{volume} 64M")).ok();
        host.run("steading apply saved --yes").exits(3).says("the disk is at both");
        // This is how an unfinished copy is marked.
        host.run(&format!("touch /var/lib/libvirt/q/{volume}.void")).ok();
        host.apply(&data_on("q"), "").exits(0);
        assert_pattern_only_in(&host, "q", &volume);
        assert!(host.virsh("domblklist s-box").contains(&format!("/q/{volume}")));
    }

    fn a_backup_that_is_put_in_the_drive_does_not_cost_the_original(host) {
        let volume = patterned(&host);
        host.run(&format!(
            "virsh destroy s-box; qemu-img create -qf qcow2 /var/lib/libvirt/q/{volume} 64M
             virsh dumpxml s-box | sed 's|/p/{volume}|/q/{volume}|' >edited.xml; virsh define edited.xml"
        ))
        .ok();
        host.apply(&data_on("p"), "").exits(3).says("the disk is at both");
        host.run(&format!("qemu-io -U -r -c 'read -P 0x5a 0 32M' /var/lib/libvirt/p/{volume}")).exits(0);
    }

    fn a_guest_writes_out_what_it_holds_for_a_kept_disk_before_it_is_deleted(host) {
        host.apply(&tiny_spec("machines: {box: {extra_disks: {data: 8MiB}}}"), "").exits(0);
        // The write stays in the guest's memory while something holds the disk open.
        host.run(
            r#"steading ssh box -- 'echo 999999 >/proc/sys/vm/dirty_writeback_centisecs; echo old | dd of=/dev/vdb conv=fsync
               trap "" HUP; exec 3</dev/vdb; sleep 9999 </dev/null >/dev/null 2>&1 & echo new >/dev/vdb'"#,
        )
        .ok();
        let stored = "qemu-img dd -U -O raw bs=512 count=1 if=$(ls /var/lib/libvirt/images/*/*.data.*) of=head.raw; head -1 head.raw";
        assert_eq!(host.run(stored).ok(), "old");
        host.run("steading destroy s --yes").exits(0);
        assert_eq!(host.run(stored).ok(), "new");
    }
}
