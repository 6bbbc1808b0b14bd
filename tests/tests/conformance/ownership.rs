//! Making and deleting machines, and leaving alone what is not ours.

use crate::platform::{Disk, Edit, MIB, machine, spec};

conformance_tests! {
    fn a_machine_is_made_as_asked_and_destroyed_without_trace(desk, site) {
        desk.converge(&machine("cpus: 2, memory: 48MiB, description: A box, mac: '52:54:00:00:00:07', extra_disks: {data: {size: 12MiB, storage: second}}"));
        let vm = site.vm("s-box");
        assert!(vm.process.is_some() && vm.autostart && vm.guest_agent && vm.serial_console, "{vm:?}");
        assert_eq!((vm.cpus, vm.memory, &*vm.description, &*vm.macs.concat()), (2, 48 * MIB, "A box", "52:54:00:00:00:07"));
        assert_eq!(site.disk("s-box", "boot"), Some(Disk { storage: "first".into(), size: 8 * MIB }));
        assert_eq!(site.disk("s-box", "data"), Some(Disk { storage: "second".into(), size: 12 * MIB }));
        assert_eq!(desk.machine("box")["state"], "running");
        site.destroy_without_trace();
    }

    fn false_stays_false(desk, site) {
        let settings = "autostart: false, guest_agent: false, serial_console: false";
        desk.converge(&machine(settings));
        site.update(&machine(&format!("{settings}, cpus: 2")), "restart");
        let vm = site.vm("s-box");
        assert_eq!((vm.autostart, vm.guest_agent, vm.serial_console), (false, false, false));
    }

    fn someone_elses_vm_of_our_name_is_refused_and_left_alone(desk, site) {
        site.define_foreign("s-box");
        let before = site.definition("s-box");
        desk.apply(&machine(""), "--allow-destroy").exits(1).says("a VM named s-box");
        desk.steading("destroy s --yes").exits(0);
        assert_eq!((site.definition("s-box"), site.volumes()), (before, vec![]));
    }

    fn a_clone_of_ours_is_not_ours_even_under_our_name(desk, site) {
        desk.converge(&machine(""));
        site.clone_vm("s-box", "copy");
        desk.assert_settled(&machine(""));
        site.edit("s-box", Edit::PullPlug);
        site.edit("s-box", Edit::Delete);
        site.rename("copy", "s-box");
        let before = site.definition("s-box");
        assert!(before.contains("steading"), "the clone has no mark: {before}");

        assert_eq!(desk.machine("box")["state"], "absent");
        desk.apply(&machine(""), "").exits(1).says("a VM named s-box");
        desk.steading("destroy s --yes").exits(0);
        assert_eq!(site.definition("s-box"), before);
    }

    fn a_disk_that_someone_else_attached_survives_an_edit_and_a_destroy(desk, site) {
        desk.converge(&machine(""));
        let theirs = site.attach_foreign_disk("s-box");
        desk.assert_settled(&machine(""));
        site.update(&machine("cpus: 2"), "restart");
        assert!(site.definition("s-box").contains(theirs.rsplit('/').next().unwrap()));
        desk.steading("destroy s --yes").exits(0);
        assert!(!site.vm_names().contains(&"s-box".into()));
        assert_eq!(site.volumes(), [theirs]);
    }

    fn what_is_already_gone_is_deleted_with_success_or_made_again(desk, site) {
        let both = spec("machines: {box: {count: 2, extra_disks: {data: {size: 8MiB, keep: false}}}}");
        let delete = |vm| [Edit::PullPlug, Edit::Delete].map(|edit| site.edit(vm, edit));
        desk.converge(&both);
        let other = site.vm("s-box-1");
        delete("s-box-0");
        assert_eq!(desk.machine("box-0")["state"], "absent");
        desk.converge(&both);
        assert!(site.vm("s-box-0").process.is_some() && site.disk("s-box-0", "data").is_some());
        assert_eq!(site.vm("s-box-1"), other);
        delete("s-box-1");
        site.destroy_without_trace();
        desk.steading("destroy s --yes").exits(0);
    }

    fn a_machine_whose_start_failed_is_carried_on_with(desk, site) {
        site.with_failing_start("s-box", &|| desk.apply(&machine(""), "")).exits(3);
        let (failed, volumes) = (site.vm("s-box"), site.volumes());
        assert_eq!(failed.process, None);
        desk.converge(&machine("memory: 48MiB"));
        let vm = site.vm("s-box");
        assert_eq!((vm.identity, vm.process.is_some(), vm.memory, site.volumes()), (failed.identity, true, 48 * MIB, volumes));
    }
}
