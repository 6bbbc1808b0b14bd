//! Changes that are cut short or run out of space. The conformance suite has them undisturbed.

use super::crashes::{any_change, crash_after};
use steading_tests::proxmox::{Guest, NODES, Pve, Stage, Storage, TaskFault, Version, options, spec};
use steading_tests::{Host, wait_until};

pub fn nas(settings: &str) -> String {
    spec(&format!("machines: {{nas: {{extra_disks: {{data: 8MiB}}, {settings}}}}}"))
}

/// With `s-nas` on pve1's `local-lvm`, and a word on each of its disks.
pub fn with_data<'a>(host: &'a Host<'a>, version: Version) -> Pve<'a> {
    let pve = Pve::start(host, options(version, &NODES).with_storage(Storage::dir("files", "/srv/files")));
    pve.desk().converge(&nas("host: pve1"));
    pve.write("s-nas", "boot", "system");
    pve.write("s-nas", "data", "photos");
    pve
}

#[track_caller]
pub fn assert_unharmed(pve: &Pve<'_>, node: &str, storage: &str) {
    pve.assert_whole("s-nas", node, storage);
    assert_eq!(["boot", "data"].map(|disk| pve.read("s-nas", disk)), ["system", "photos"]);
    assert_eq!((pve.vm_names(), &*pve.storage_of("s-nas", "data")), (vec!["s-nas".into()], storage));
    pve.assert_no_stray_volume();
}

/// Applies a saved plan, so that only the run's own calls count.
#[track_caller]
pub fn apply_with_a_crash(pve: &Pve<'_>, spec: &str, node: &'static str, nth: usize) -> bool {
    pve.host.write("s.yaml", spec);
    pve.desk().steading("plan s.yaml --out saved").exits(0);
    let struck = crash_after(pve, node, nth, any_change, "apply saved --yes");
    pve.desk().assert_settled(spec);
    struck
}

node_tests! {
    fn killing_the_agent_after_each_change_of_a_storage_move_with_growth(host) {
        let pve = with_data(host, Version::V9);
        for (nth, storage) in (1..).zip(["files", "local-lvm"].into_iter().cycle()) {
            let size = 16 + 4 * nth;
            let struck = apply_with_a_crash(&pve, &nas(&format!("host: pve1, storage: {storage}, disk: {size}MiB")), "pve1", nth);
            assert_unharmed(&pve, "pve1", storage);
            assert_eq!((pve.starts("s-nas"), pve.image("s-nas", "boot").size()), (1, Some((size as u64) << 20)));
            if !struck {
                break;
            }
        }
    }

    fn killing_the_agent_after_each_change_of_a_migration(host) {
        let pve = with_data(host, Version::V8);
        for (nth, node) in (1..).zip(["pve2", "pve1"].into_iter().cycle()) {
            let struck = apply_with_a_crash(&pve, &nas(&format!("host: {node}")), node, nth);
            assert_unharmed(&pve, node, "local-lvm");
            assert_eq!(pve.starts("s-nas"), 1);
            if !struck {
                break;
            }
        }
    }

    fn killing_the_agent_after_each_change_of_a_restart_neither_loses_nor_repeats_it(host) {
        let pve = with_data(host, Version::V9);
        for nth in 1.. {
            let struck = apply_with_a_crash(&pve, &nas(&format!("host: pve1, cpus: {}", nth + 1)), "pve1", nth);
            assert_unharmed(&pve, "pve1", "local-lvm");
            assert_eq!((pve.starts("s-nas"), pve.option("s-nas", "cores")), (nth + 1, (nth + 1).to_string()));
            if !struck {
                break;
            }
        }
    }

    fn killing_the_agent_after_each_change_of_a_replacement_keeps_the_kept_disk(host) {
        let pve = with_data(host, Version::V9);
        for nth in 1.. {
            let struck = crash_after(&pve, "pve1", nth, any_change, "machine replace nas --yes");
            assert_eq!(pve.read("s-nas", "boot"), "");
            pve.write("s-nas", "boot", "system");
            assert_unharmed(&pve, "pve1", "local-lvm");
            if !struck {
                break;
            }
        }
        host.assert_settled(&nas("host: pve1"));
    }

    fn a_copy_that_outlives_the_agent_is_waited_for(host, version) {
        let pve = with_data(host, version);
        for (kind, node) in [("qmmove", "pve1"), ("qmigrate", "pve2")] {
            let copying = pve.sim.on_task(kind, Stage::Copying, TaskFault::Hold);
            let mut apply = pve.begin_apply(&nas(&format!("host: {node}, storage: files")));
            wait_until("the copy is under way", || copying.reached());
            pve.agent(node).kill();
            pve.start_agent(node, "");
            apply.wait_for_line(&["waiting for the Proxmox task", kind]);
            copying.release();
            apply.finish().exits(0).says("waiting for the Proxmox task");
            assert_unharmed(&pve, node, "files");
        }
    }

    fn a_storage_that_fills_up_midway_fails_the_run_and_loses_nothing(host, version) {
        let pve = with_data(host, version);
        let mut earlier = ("pve1", "local-lvm");
        for (kind, node, storage) in [("qmmove", "pve1", "files"), ("qmigrate", "pve2", "local-lvm")] {
            let spec = nas(&format!("host: {node}, storage: {storage}"));
            let copying = pve.sim.on_task(kind, Stage::Copying, TaskFault::Hold);
            let apply = pve.begin_apply(&spec);
            wait_until("the copy is under way", || copying.reached());
            pve.sim.set_full(storage, true);
            copying.release();
            apply.finish().exits(3).says("No space left");
            assert_unharmed(&pve, earlier.0, earlier.1);

            pve.sim.set_full(storage, false);
            host.converge(&spec);
            assert_unharmed(&pve, node, storage);
            earlier = (node, storage);
        }
        assert_eq!(pve.starts("s-nas"), 1);
    }

    fn a_kept_disk_survives_a_worker_that_dies_between_renaming_it_and_noting_that(host) {
        let pve = with_data(host, Version::V9);
        let killed = pve.sim.on_task("qmmove", Stage::Renamed, TaskFault::Kill);
        host.steading("destroy s --yes");
        assert!(killed.reached());
        host.steading("destroy s --yes").exits(0);

        let killed = pve.sim.on_task("qmmove", Stage::Renamed, TaskFault::Kill);
        host.apply(&nas("host: pve1"), "");
        assert!(killed.reached());
        host.converge(&nas("host: pve1"));
        pve.write("s-nas", "boot", "system");
        assert_unharmed(&pve, "pve1", "local-lvm");
    }

    fn killing_the_agent_after_each_change_of_a_destroy_keeps_the_kept_disk(host) {
        let pve = with_data(host, Version::V8);
        for nth in 1.. {
            let struck = crash_after(&pve, "pve1", nth, any_change, "destroy s --yes");
            assert_eq!(pve.vm_names(), ["kept-nas-data"]);
            pve.assert_no_stray_volume();
            host.apply(&nas("host: pve1"), "").exits(0);
            pve.write("s-nas", "boot", "system");
            assert_unharmed(&pve, "pve1", "local-lvm");
            if !struck {
                break;
            }
        }
    }

    fn a_new_address_reaches_the_seed_with_a_restart_and_the_guest_stays_the_same_instance(host) {
        let pve = Pve::start(host, options(Version::V9, &["pve1"]));
        let seed = |file| pve.seed_file("s-nas", file);
        host.converge(&nas("ip: 198.51.100.7/24"));
        let (instance, nic) = (seed("meta-data"), pve.option("s-nas", "net0"));
        assert_eq!(host.plan(&nas("ip: 198.51.100.8/24")), ["update machine nas restart"]);
        host.converge(&nas("ip: 198.51.100.8/24"));
        assert!(seed("network-config").contains("198.51.100.8/24"));
        assert_eq!((seed("meta-data"), pve.option("s-nas", "net0"), pve.starts("s-nas")), (instance, nic, 2));
        pve.assert_whole("s-nas", "pve1", "local-lvm");
        pve.assert_no_stray_volume();
    }

    fn a_guest_that_ignores_a_shutdown_is_stopped_only_by_force(host) {
        let pve = with_data(host, Version::V9);
        pve.sim.set_default_guest(Guest { honours_shutdown: false, ..Guest::default() });
        let stop = host.start("steading machine stop nas");
        wait_until("it has been asked again", || pve.sim.tasks().iter().filter(|task| task.kind == "qmshutdown").count() >= 2);
        assert!(pve.vm("s-nas").running);
        host.steading("machine stop nas --force").exits(0);
        assert!(!pve.vm("s-nas").running);
        assert!(!stop.finish().stderr.contains("did not shut down"), "the forced stop waited for the other to fail");
    }
}
