//! What is not ours is never touched, whatever its name.

use steading_tests::halting_spec;

fn disk_xml(path: &str) -> String {
    format!("<disk type='file'><driver type='qcow2'/><source file='{path}'/><target dev='vda'/></disk>")
}

lab_tests! {
    fn a_name_or_folder_that_someone_else_has_is_refused(host) {
        host.define_foreign("s-box", "");
        host.start_foreign_network("s-default", "10.20.0");
        host.virsh("pool-define-as theirs dir --target /var/lib/libvirt/p");
        let before = host.contents();
        host.apply(&halting_spec("machines: {box: }"), "--allow-destroy")
            .exits(1)
            .says("already has a VM named s-box")
            .says("already has a network named s-default")
            .says("already the pool theirs");
        assert_eq!(host.contents(), before);
    }

    fn a_name_that_is_taken_after_the_plan_stops_the_run_before_it_touches_anything(host) {
        host.write("s.yaml", halting_spec("machines: {web: {count: 2}}"));
        host.run("steading plan s.yaml --out saved").exits(0);
        host.define_foreign("s-web-1", "");
        let before = host.contents();
        host.run("steading apply saved --yes").exits(3).says("the VM s-web-1 is not Steading's");
        host.run("steading destroy s --yes").exits(0);
        assert_eq!(host.contents(), before);
    }

    fn whatever_has_taken_over_our_names_is_left_alone(host) {
        let spec = halting_spec("machines: {box: }");
        host.apply(&spec, "").exits(0);
        let boot_disk = host.run("basename /var/lib/libvirt/p/s-box.*.qcow2").ok();
        // A clone has our mark, under a UUID of its own.
        host.run(
            "virsh dumpxml --inactive s-box | sed '/<uuid>/d; /<disk /,/<.disk>/d; /<interface /,/<.interface>/d' >clone.xml
             virsh 'destroy s-box; undefine s-box --remove-all-storage; define clone.xml; net-destroy s-default; net-undefine s-default'",
        )
        .ok();
        host.virsh(&format!("vol-create-as s-p {boot_disk} 1M --format qcow2"));
        host.start_foreign_network("s-default", "10.20.0");
        let theirs = || host.run(&format!("virsh dumpxml s-box; virsh net-dumpxml s-default; sha256sum /var/lib/libvirt/p/{boot_disk}")).ok();
        let before = theirs();
        assert!(before.contains("steading:mark"));

        assert_eq!(host.machine("box")["state"], "absent");
        host.apply(&spec, "").exits(1).says("already has a VM named s-box");
        host.run("steading destroy s --yes").exits(0).says("is not Steading's");
        assert_eq!(theirs(), before);
    }

    fn other_peoples_disks_and_files_survive_a_destroy(host) {
        host.run("mkdir -m 755 /var/lib/libvirt/p").ok();
        host.apply(&halting_spec("machines: {web: {count: 2}}"), "").exits(0);
        let lent = host.run("ls /var/lib/libvirt/p/s-web-1.*.qcow2").ok();
        host.run(
            "cd /var/lib/libvirt/p && qemu-img create -qf qcow2 attached.qcow2 1M && echo precious >notes
             virsh attach-disk s-web-0 $PWD/attached.qcow2 vdx --subdriver qcow2 --persistent",
        )
        .ok();
        host.define_foreign("rescue", &disk_xml(&lent));
        host.run("steading destroy s --yes").exits(0).says("stays, as the VM rescue uses it");

        assert_eq!(host.list("virsh list --all --name"), ["rescue"]);
        host.run(&format!("cd /var/lib/libvirt/p && qemu-img check attached.qcow2 && grep precious notes && qemu-img check {lent}")).exits(0);
        assert_eq!(host.run("ls /var/lib/libvirt/p | wc -l; stat -c %a /var/lib/libvirt/p").ok(), "4\n755", "the lent disk's base stays too");
    }

    fn a_folder_that_was_there_before_stays_and_a_base_stays_while_anything_is_built_on_it(host) {
        host.run("mkdir /var/lib/libvirt/p").ok();
        let before = host.contents();
        host.apply(&halting_spec("machines: {box: }"), "").exits(0);
        host.run("steading destroy s --yes").exits(0);
        assert_eq!(host.contents(), before);

        host.apply(&halting_spec("machines: {box: }"), "").exits(0);
        host.run("cd /var/lib/libvirt/p && qemu-img create -qf qcow2 -F raw -b s.base.* mine.qcow2").ok();
        host.run("steading destroy s --yes && qemu-img check /var/lib/libvirt/p/mine.qcow2").exits(0);
    }

    fn a_base_stays_for_a_stopped_vm_on_a_copy_outside_every_pool(host) {
        host.apply(&halting_spec("machines: {box: }"), "").exits(0);
        host.run("virsh destroy s-box && cp /var/lib/libvirt/p/s-box.*.qcow2 /var/lib/libvirt/copy.qcow2").ok();
        host.define_foreign("copy", &disk_xml("/var/lib/libvirt/copy.qcow2"));
        host.run("steading destroy s --yes && qemu-img compare /var/lib/libvirt/copy.qcow2 halt.img").exits(0);
    }

    fn a_kept_disk_with_a_snapshot_on_it_is_not_attached_again(host) {
        let spec = halting_spec("machines: {nas: {extra_disks: {data: 8MiB}}}");
        host.apply(&spec, "").exits(0);
        host.run("steading destroy s --yes && cd /var/lib/libvirt/p && qemu-img create -qf qcow2 -F qcow2 -b *.data.* later.qcow2").ok();
        host.apply(&spec, "").exits(3).says("is still used by the overlay /var/lib/libvirt/p/later.qcow2");
        assert!(host.list("virsh list --all --name").is_empty());
    }

    fn a_pool_whose_folder_is_not_mounted_is_not_made_again(host) {
        let spec = halting_spec("machines: {nas: {extra_disks: {data: 8MiB}}}");
        host.apply(&spec, "").exits(0);
        host.run("virsh 'destroy s-nas; pool-destroy s-p' && mv /var/lib/libvirt/{p,away}").ok();
        host.apply(&spec, "").exits(3).says("is it mounted?");
        host.run("mv -T /var/lib/libvirt/{away,p}").ok();
        host.apply(&spec, "").exits(0);
    }

    fn a_network_stays_while_someone_elses_vm_is_on_it(host) {
        host.apply(&halting_spec("machines: {box: }"), "").exits(0);
        host.define_foreign("guest", "<interface type='network'><source network='s-default'/></interface>");
        let before = host.contents();
        host.run("steading destroy s --yes").exits(1).says("while the VM guest is on it");
        assert_eq!(host.contents(), before);
    }

    fn another_controllers_stack_of_the_same_name_is_someone_elses(host) {
        host.apply(&halting_spec("machines: {box: }"), "").exits(0);
        let before = host.contents();
        host.run("STEADING_HOME=$PWD/other steading apply s.yaml --yes").exits(1).says("already has a VM named s-box");
        host.run("STEADING_HOME=$PWD/other steading destroy s --yes").exits(0);
        assert_eq!(host.contents(), before);
    }
}
