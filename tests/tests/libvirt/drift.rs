//! Changes by hand are shown, and put right when that is asked for.

use steading_tests::{Host, halting_spec, wait_until};

const TWO_CPUS: &str =
    "virsh dumpxml s-box --inactive | sed '/<topology/d; s|>1</vcpu|>2</vcpu|' >edited.xml; virsh define edited.xml";

fn drift(host: &Host<'_>) -> String {
    host.machine("box")["drift"].to_string()
}

fn spec(machine: &str) -> String {
    halting_spec(&format!("machines: {{box: {{description: ours, extra_disks: {{data: 8MiB}}, {machine}}}}}"))
}

lab_tests! {
    fn drift_is_shown_and_waits_for_the_next_apply(host) {
        let spec = spec("ignore: [memory]");
        host.apply(&spec, "").exits(0);
        host.virsh("'setmaxmem s-box 64M --config; blockresize s-box vdb 16M'");
        assert!(host.plan(&spec).is_empty(), "one is ignored, and a disk is never made smaller");

        host.run(&format!("{TWO_CPUS}; virsh autostart s-box --disable; virsh detach-disk s-box vdb --config")).ok();
        let shown = drift(&host);
        assert!(["cpus", "autostart", "extra_disks.data"].iter().all(|key| shown.contains(key)) && !shown.contains("memory"), "{shown}");
        assert_eq!(host.plan(&spec), ["update machine box live"]);
        host.apply(&spec, "").exits(0);
        let saved = host.virsh("dumpxml s-box --inactive");
        assert!([">1</vcpu>", ">65536</memory>", ".data."].iter().all(|words| saved.contains(words)), "{saved}");
        assert_eq!([drift(&host), host.virsh("domid s-box")], ["[]", "1"]);

        host.run(&format!("{TWO_CPUS}; virsh 'destroy s-box; start s-box'")).ok();
        assert_eq!(host.plan(&spec), ["update machine box restart"]);
    }

    fn a_stack_that_asks_for_it_is_repaired(host) {
        host.apply(&(spec("") + "drift: repair"), "").exits(0);
        host.virsh("'desc s-box --live --config theirs; autostart s-box --disable'");
        wait_until("it is repaired", || host.virsh("desc s-box") == "ours" && drift(&host) == "[]");
        assert_eq!(host.virsh("domid s-box"), "1");
    }

    fn an_ignored_cdrom_keeps_its_place_in_the_boot_order(host) {
        host.run("genisoimage -quiet -o installer.iso halt.img").ok();
        let spec = |tag| {
            spec(&format!("cdrom: installer, ignore: [cdrom], tags: {tag}")).replace("halt.img}", "halt.img, installer: installer.iso}")
        };
        host.apply(&spec("a"), "").exits(0);
        host.run("virsh change-media s-box $(virsh domblklist s-box | awk '/base.*iso/ { print $1 }') --eject --live --config").ok();
        host.apply(&spec("b"), "").exits(0);
        assert!(host.plan(&spec("b")).is_empty() && !host.virsh("domblklist s-box --inactive").contains(".base."));
    }
}
