//! What users of other tools have tripped over on Proxmox. `routes` has the template on another node.

use std::collections::BTreeSet;
use steading_tests::proxmox::{
    Health, NODES, Options, Pve, Stage, TEMPLATE, TaskFault, Version, options, property, spec,
};
use steading_tests::wait_until;

const CLONE: &str = "machines: {box: {image: template, host: pve1}}";

node_tests! {
    fn twenty_machines_at_once_share_no_vmid_and_meet_no_lock(host, version) {
        // Slow enough for calls to overlap, and so for locks to time out.
        let pve = Pve::start(host, Options { time_scale: 0.02, ..options(version, &NODES) });
        pve.add_template("pve1", "nas");
        let spec = spec(
            "machines:\n  near: {count: 10, image: template, host: pve1, storage: nas, extra_disks: {data: {size: 8MiB, keep: false}}}\n  \
             far: {count: 10, image: template, host: pve2, storage: local-lvm}",
        );
        let applied = host.apply(&spec, "").exits(0);
        assert!(!applied.stderr.contains("lock"), "{}", applied.stderr);
        for index in 0..10 {
            pve.assert_whole(&format!("s-near-{index}"), "pve1", "nas");
            pve.assert_whole(&format!("s-far-{index}"), "pve2", "local-lvm");
        }
        let macs: BTreeSet<_> = pve.vm_names().iter().map(|name| pve.option(name, "net0")).collect();
        assert_eq!((pve.vm_names().len(), macs.len()), (20, 20));
        host.assert_settled(&spec);
        pve.destroy_without_trace("s");
    }

    fn a_lock_that_someone_else_holds_is_waited_out(host, version) {
        let pve = Pve::start(host, options(version, &["pve1"]));
        pve.add_template("pve1", "local-lvm");
        let lock = pve.sim.hold_storage_lock("pve1", "local-lvm").unwrap();
        let apply = pve.begin_apply(&spec(CLONE));
        wait_until("a task has given up on the lock", || {
            pve.sim.tasks().iter().any(|task| task.exit_status.as_ref().is_some_and(|status| status.contains("got timeout")))
        });
        drop(lock);
        apply.finish().exits(0);
        pve.assert_whole("s-box", "pve1", "local-lvm");
        pve.assert_no_stray_volume();
    }

    fn a_task_with_warnings_is_a_success_and_the_warning_is_shown(host, version) {
        let pve = Pve::start(host, options(version, &["pve1"]));
        pve.add_template("pve1", "local-lvm");
        pve.sim.on_task("qmclone", Stage::Begun, TaskFault::Warn("the thin pool is overcommitted".into()));
        host.apply(&spec(CLONE), "").exits(0).says("the thin pool is overcommitted");
        pve.assert_whole("s-box", "pve1", "local-lvm");
    }

    fn a_vm_that_was_migrated_by_hand_or_by_ha_is_found_and_not_made_again(host, version) {
        let pve = Pve::start(host, options(version, &NODES));
        let spec = |more| spec(&format!("machines: {{box: {{count: 2, storage: nas, {more}}}}}"));
        host.converge(&spec(""));
        let before = ["s-box-0", "s-box-1"].map(|name| pve.vm(name));
        let elsewhere = before.each_ref().map(|vm| NODES.into_iter().find(|node| *node != vm.node).unwrap());
        pve.write("s-box-0", "boot", "mine");
        pve.act("POST", "s-box-0", "migrate", &format!("target={} online=1", elsewhere[0]));
        pve.sim.relocate(before[1].vmid, elsewhere[1]).unwrap();

        assert!(host.plan(&spec("")).iter().all(|change| change.starts_with("update")));
        for (name, node) in ["box-0", "box-1"].into_iter().zip(elsewhere) {
            assert_eq!((&host.machine(name)["state"], &host.machine(name)["host"]), (&"running".into(), &node.into()));
        }
        host.converge(&spec("tags: found"));
        for ((name, node), earlier) in ["s-box-0", "s-box-1"].into_iter().zip(elsewhere).zip(before) {
            pve.assert_whole(name, node, "nas");
            assert_eq!((pve.vm(name).vmid, &*pve.option(name, "tags")), (earlier.vmid, "found"));
        }
        assert_eq!(pve.read("s-box-0", "boot"), "mine");
        pve.destroy_without_trace("s");
    }

    fn a_vm_that_ha_took_from_a_dead_node_is_not_made_again_when_that_returns(host) {
        let pve = Pve::start(host, options(Version::V9, &["pve1", "pve2", "pve3"]));
        let spec = spec("machines: {box: {storage: nas, host: pve1, ignore: host}}");
        host.converge(&spec);
        pve.agent("pve1").kill();
        pve.sim.set_health("pve1", Health::Down);
        pve.sim.relocate(pve.vm("s-box").vmid, "pve2").unwrap();
        pve.act("POST", "s-box", "status/start", "");
        assert!(host.plan(&spec).iter().all(|change| change.starts_with("update")));

        pve.sim.set_health("pve1", Health::Up);
        pve.start_agent("pve1", "");
        pve.wait_until_sound();
        host.converge(&spec);
        pve.assert_whole("s-box", "pve2", "nas");
    }

    fn of_templates_with_one_name_the_nodes_own_is_taken_or_else_they_are_listed(host) {
        let pve = Pve::start(host, options(Version::V9, &["pve1", "pve2", "pve3"]));
        pve.add_template("pve1", "nas");
        pve.sim.add_template("pve2", TEMPLATE + 1, "debian", "nas", &host.path("disk.img")).unwrap();
        let on = |node| spec(&format!("machines: {{box: {{image: template, storage: nas, host: {node}}}}}"));
        host.apply(&on("pve3"), "").exits(1).says("9000 on node pve1").says("9001 on node pve2");
        host.converge(&on("pve2"));
        assert!(pve.option("s-box", "scsi0").contains("base-9001-"), "{:?}", pve.vm("s-box"));
    }

    fn what_reads_back_in_another_form_is_no_change(host, version) {
        let pve = Pve::start(host, options(version, &["pve1"]));
        let spec = spec(
            "machines:\n  box:\n    tags: [Zeta, alpha]\n    mac: bc:24:11:aa:bb:cc\n    description: \"two lines,\\n50% ünï; <b> \"\n    \
             disk: {size: 2048MiB, ssd: true, discard: true, backup: true}\n    extra_disks: {data: 1501MiB}\n    \
             proxmox: {options: {numa: true, vga: \"type=std,memory=16\", agent: \"enabled=1,fstrim_cloned_disks=true\", hotplug: \"network,disk\"}}",
        );
        host.converge(&spec);
        assert_eq!((&*pve.option("s-box", "tags"), property(&pve.option("s-box", "scsi0"), "size")), ("alpha;zeta", Some("2G")));

        // As the web interface writes them when a dialogue is confirmed unchanged.
        let disk = pve.option("s-box", "scsi0").replace(",backup=1", "").replace("ssd=1", "ssd=on");
        let same = format!("net0=model=virtio,macaddr=BC:24:11:AA:BB:CC,bridge=vmbr0 memory=current=64 scsi0={disk} vga=memory=16,std");
        pve.act("PUT", "s-box", "config", &same);
        host.assert_settled(&spec);
    }

    fn a_boot_disk_that_is_not_scsi0_stays_the_boot_disk(host, version) {
        let pve = Pve::start(host, options(version, &["pve1"]));
        let image = host.path("disk.img");
        let disks = format!("virtio1=nas:0,format=qcow2,import-from={} scsi0=nas:0.01,format=qcow2", image.display());
        pve.api("POST", "/nodes/pve1/qemu", &format!("vmid={TEMPLATE} name=debian {disks} boot=order=virtio1"));
        pve.act("POST", "debian", "template", "");
        host.converge(&spec("machines: {box: {image: template, disk: {size: 32MiB, discard: true}, extra_disks: {data: 8MiB}}}"));
        pve.assert_whole("s-box", "pve1", "local-lvm");
        assert_eq!((pve.slot("s-box", "boot").unwrap(), pve.image("s-box", "boot").size()), ("virtio1".into(), Some(32 << 20)));
        assert!(pve.option("s-box", "scsi0").starts_with("local-lvm:") && pve.slot("s-box", "data").unwrap() != "scsi0");
        pve.destroy_without_trace("s");
    }

    fn a_cluster_without_quorum_is_said_to_be_so_and_waited_for(host, version) {
        let pve = Pve::start(host, options(version, &NODES));
        pve.add_template("pve1", "local-lvm");
        pve.agent("pve2").kill();
        pve.sim.set_health("pve2", Health::Down);
        let mut apply = pve.begin_apply(&spec(CLONE));
        apply.wait_for_line(&["box", "lost quorum"]);
        host.steading("doctor").exits(1).says("lost quorum");
        assert_eq!(pve.vm_names(), [""; 0]);
        pve.sim.set_health("pve2", Health::Up);
        apply.finish().exits(0).says("lost quorum");
        pve.assert_whole("s-box", "pve1", "local-lvm");
    }

    fn a_vmid_that_a_vm_or_a_volume_bears_is_refused_or_passed_over(host, version) {
        let pve = Pve::start(host, options(version, &NODES));
        pve.api("POST", "/nodes/pve2/qemu", "vmid=100 name=theirs scsi0=local-lvm:0.01");
        std::fs::write(pve.sim.root("pve1").join("dev/pve/vm-101-disk-0"), "left behind").unwrap();
        let before = (pve.sim.vms(), pve.volumes());
        let with = |vmid| spec(&format!("machines: {{box: {{host: pve1, proxmox: {{vmid: {vmid}}}}}}}"));
        host.apply(&with("100"), "").exits(1).says("100").says("theirs");
        host.apply(&with("101"), "").exits(1).says("101");
        host.converge(&with("null"));
        assert_eq!(pve.vm("s-box").vmid, 102);
        host.steading("destroy s --yes").exits(0);
        assert_eq!((pve.sim.vms(), pve.volumes()), before);
    }

    fn a_vmid_that_is_taken_after_the_plan_stops_the_run_and_is_left_alone(host, version) {
        let pve = Pve::start(host, options(version, &NODES));
        host.write("s.yaml", spec("machines: {box: {host: pve1, proxmox: {vmid: 200}}}"));
        host.steading("plan s.yaml --out saved").exits(0);
        pve.api("POST", "/nodes/pve2/qemu", "vmid=200 name=s-box scsi0=local-lvm:0.01");
        let before = (pve.sim.vms(), pve.volumes());
        host.steading("apply saved --yes").exits(3).says("is not Steading's");
        host.steading("destroy s --yes").exits(0);
        assert_eq!((pve.sim.vms(), pve.volumes()), before);
    }
}
