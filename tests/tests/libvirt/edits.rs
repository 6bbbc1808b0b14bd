//! Edits in place, and what they leave alone.

use steading_tests::{Host, halting_spec, tiny_spec, wait_until};

fn in_guest(host: &Host<'_>, command: &str) -> String {
    host.run(&format!("steading ssh --forget-host-key box -- '{command}'")).ok()
}

/// Each line has a device's alias and its place on the bus.
fn places(host: &Host<'_>, view: &str) -> Vec<String> {
    host.list(&format!(
        "virsh dumpxml s-box {view} | grep -A1 ua-steading- | grep -v '^--' | tr -d '\\n' | sed 's/<alias/\\n/g'"
    ))
}

lab_tests! {
    fn live_edits_keep_the_process_and_the_others_reach_the_guest_at_a_restart(host) {
        let spec = |edits: &str| tiny_spec(&format!("machines: {{box: {{machine_type: q35, {edits}}}}}"));
        host.apply(&spec("extra_disks: {first: 8MiB}"), "").exits(0);
        let process = host.virsh("domid s-box");

        let disks = "second: {size: 16MiB, iothread: true}, third: {size: 24MiB, bus: scsi, ssd: true, iothread: true}";
        let live = spec(&format!("tags: [b, a], description: \"it's <ours>\\n& more\", autostart: false, extra_disks: {{first: 8MiB, {disks}}}"));
        assert!(host.plan(&live).iter().all(|change| change.ends_with("live")));
        host.apply(&live, "").exits(0);
        wait_until("the guest has the disks", || in_guest(&host, "cat /sys/block/[sv]d?/size") == "49152\n2097152\n16384\n32768");
        assert_eq!(host.virsh("desc s-box"), "it's <ours>\n& more");
        assert!(host.virsh("metadata s-box urn:steading:tags:1").contains(">a b<"));
        assert!(host.list("virsh list --autostart --name").is_empty() && host.plan(&live).is_empty());
        assert_eq!((host.virsh("domid s-box"), places(&host, "--inactive")), (process, places(&host, "")));

        let before = places(&host, "");
        let restart = spec(&format!("cpus: 2, memory: 192MiB, cpu_type: Nehalem, extra_disks: {{{disks}}}"));
        assert!(host.plan(&restart).contains(&"update machine box restart".into()));
        host.apply(&restart, "").exits(0);
        let facts = in_guest(&host, "nproc; grep -c Nehalem /proc/cpuinfo; cat /sys/block/sda/queue/rotational /sys/block/vdb/serial");
        assert_eq!(facts, "2\n2\n0\nsecond");
        assert!(host.virsh("dominfo s-box").contains("196608 KiB") && !host.virsh("dumpxml s-box").contains("<description"));
        assert_eq!(places(&host, ""), Vec::from_iter(before.into_iter().filter(|place| !place.contains("first"))));
        assert!(host.plan(&restart).is_empty());
    }

    fn disks_beyond_the_free_ports_are_labelled_restart(host) {
        let spec = |count: usize| {
            let disks: String = (0..count).map(|index| format!("d{index}: 1MiB, ")).collect();
            halting_spec(&format!("machines: {{box: {{machine_type: q35, extra_disks: {{{disks}}}}}}}"))
        };
        host.apply(&spec(0), "").exits(0);
        let is_live = |count: &usize| host.plan(&spec(*count)).contains(&"update machine box live".into());
        let most = (6..16).take_while(is_live).last().unwrap();
        assert!(host.plan(&spec(most + 1)).contains(&"update machine box restart".into()));
        host.converge(&spec(most));
        assert_eq!(host.list("virsh -q domblklist s-box | grep ' vd'").len(), most + 1);
    }

    fn without_cloud_init_nics_are_added_and_moved_as_the_machine_runs(host) {
        let spec = |nics: &str| halting_spec(&format!("networks: {{a: , b: }}\nmachines: {{box: {{first_boot: none, {nics}}}}}"));
        let networks = |view| host.run(&format!("virsh -q domiflist s-box {view} | awk '{{ print $3 }}' | xargs")).ok();
        host.apply(&spec("network: a"), "").exits(0);
        let edited = spec("network: b, extra_nics: {x: a, y: b}");
        assert!(host.plan(&edited).contains(&"update machine box live".into()));
        host.apply(&edited, "").exits(0);
        assert_eq!([networks(""), networks("--inactive"), host.virsh("domid s-box")], ["s-b s-a s-b", "s-b s-a s-b", "1"]);
        assert!(!host.virsh("dumpxml s-box").contains("state='down'") && host.plan(&edited).is_empty());

        // The slot that one leaves is not given to the next, which would then come before the others.
        host.virsh("destroy s-box");
        host.apply(&spec("network: b, extra_nics: {y: b}"), "").exits(0);
        host.apply(&spec("network: b, extra_nics: {y: b, z: a}"), "").exits(0);
        let nics: Vec<_> = places(&host, "").into_iter().filter(|place| place.contains("-nic")).collect();
        assert!(nics.len() == 3 && nics.is_sorted_by_key(|place| place.split("slot=").nth(1)), "{nics:?}");
    }

    fn what_others_have_added_survives_every_edit(host) {
        let spec = |edits: &str| halting_spec(&format!("machines: {{box: {{power: stopped, {edits}}}}}"));
        host.apply(&spec("extra_disks: {data: 8MiB}, extra_nics: {second: default}"), "").exits(0);
        let added = [
            "<title>by hand &amp; proud</title>",
            "<description>notes</description>",
            "passwd='secret'",
            "<source file='/var/lib/libvirt/theirs'/>",
            "<mac address='52:54:00:00:00:77'/>",
            "cache='unsafe'",
            "<x:note xmlns:x=\"urn:x\">keep</x:note>",
            "<qemu:arg value='-no-hpet'/>",
        ];
        host.run(
            "qemu-img create -qf raw /var/lib/libvirt/theirs 1M
             virsh attach-disk s-box /var/lib/libvirt/theirs vdc --config
             virsh attach-interface s-box network s-default --mac 52:54:00:00:00:77 --model virtio --config
             virsh desc s-box --title 'by hand & proud'; virsh desc s-box notes
             virsh metadata s-box urn:x --key x --set '<note>keep</note>'
             virsh dumpxml s-box | sed -e \"0,/discard=/s//cache='unsafe' &/\" \
               -e \"s|</devices>|<graphics type='vnc' passwd='secret'><listen type='none'/></graphics>&|\" \
               -e \"s|</domain>|<commandline xmlns='http://libvirt.org/schemas/domain/qemu/1.0'><arg value='-no-hpet'/></commandline>&|\" >edited.xml
             virsh define edited.xml",
        )
        .ok();
        for edits in [
            "cpus: 2, extra_disks: {more: 8MiB}, disk: {size: 16MiB, bus: sata}, tags: a, guest_agent: false, serial_console: false",
            "disk: 16MiB, firmware: uefi, memory: 128MiB, boot_order: [network, disk], mtu: 1400, cpu_type: qemu64",
            "disk: 16MiB, secure_boot: true, tpm: true, memory: 128MiB",
            "disk: 16MiB, machine_type: pc",
        ] {
            host.apply(&spec(edits), "").exits(0);
            assert!(host.plan(&spec(edits)).is_empty(), "{edits}");
            let xml = host.virsh("dumpxml s-box --security-info");
            assert!(added.iter().all(|words| xml.contains(words)), "{edits}: {xml}");
            host.virsh("'start s-box --paused; destroy s-box'");
        }
        // What the spec no longer sets is as it was at first.
        let xml = host.virsh("dumpxml s-box");
        assert!(["<tpm", "<loader", "<mtu", "qemu64", "bus='sata'", "data"].iter().all(|words| !xml.replace("metadata", "").contains(words)), "{xml}");
        assert!(["guest_agent", "console.log", "i440fx"].iter().all(|words| xml.contains(words)), "{xml}");
    }

    fn an_edit_that_could_not_start_is_refused_before_the_machine_is_stopped(host) {
        host.apply(&halting_spec("machines: {box: }"), "").exits(0);
        let before = host.virsh("dumpxml s-box");
        host.apply(&halting_spec("machines: {box: {cpu_type: Abacus}}"), "").exits(3).says("no CPU type Abacus");
        assert_eq!(host.virsh("dumpxml s-box"), before);
    }
}
