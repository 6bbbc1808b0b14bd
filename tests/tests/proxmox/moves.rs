//! Machines and kept disks that change nodes, or clusters.

use super::day_two::{apply_with_a_crash, assert_unharmed, nas, with_data};
use steading_tests::Host;
use steading_tests::proxmox::{Health, NODES, Pve, Storage, Version, options, spec};

/// The machine is on files, since a linked clone on the simulator's block storage is not the raw device that it claims.
fn two_clusters<'a>(host: &'a Host<'a>) -> (Pve<'a>, Pve<'a>) {
    let pve = with_data(host, Version::V8);
    pve.desk().converge(&nas("host: pve1, storage: files"));
    let far = pve.neighbour(options(Version::V9, &["far"]));
    (pve, far)
}

node_tests! {
    fn a_linked_clone_on_local_files_migrates_running_or_stopped(host, version) {
        let pve = Pve::start(host, options(version, &NODES).with_storage(Storage::dir("files", "/srv/files")));
        let spec = |node| spec(&format!("machines: {{box: {{host: {node}, storage: files, each: {{up: , down: {{power: stopped}}}}}}}}"));
        host.converge(&spec("pve1"));
        for name in ["s-up", "s-down"] {
            assert!(pve.option(name, "scsi0").contains("base-"), "{:?}", pve.vm(name));
            pve.write(name, "boot", name);
        }
        host.converge(&spec("pve2"));
        pve.assert_whole("s-up", "pve2", "files");
        assert_eq!((pve.starts("s-up"), pve.starts("s-down"), &*pve.vm("s-down").node), (1, 0, "pve2"));
        assert_eq!(["s-up", "s-down"].map(|name| pve.read(name, "boot")), ["s-up", "s-down"]);
        pve.destroy_without_trace("s");
    }

    fn a_node_is_drained_and_resumed_without_a_restart(host) {
        let pve = with_data(host, Version::V9);
        host.steading("host drain pve1 --yes").exits(0);
        assert_unharmed(&pve, "pve2", "local-lvm");
        host.steading("host resume pve1 --yes").exits(0);
        assert_unharmed(&pve, "pve1", "local-lvm");
        assert_eq!(pve.starts("s-nas"), 1);
        pve.destroy_without_trace("s");
    }

    fn a_kept_disk_follows_its_machine_to_another_node(host, version) {
        let pve = with_data(host, version);
        host.steading("destroy s --yes").exits(0);
        host.converge(&nas("host: pve2"));
        pve.write("s-nas", "boot", "system");
        assert_unharmed(&pve, "pve2", "local-lvm");
        pve.destroy_without_trace("s");
    }

    fn a_machine_with_a_tpm_an_installer_and_a_detached_disk_migrates_while_it_runs(host, version) {
        let pve = Pve::start(host, options(version, &NODES));
        host.run("echo installer >files; genisoimage -quiet -o setup.iso files").ok();
        let on = |node: &str, disks: &str| {
            spec(&format!("machines: {{box: {{host: {node}, firmware: [secure_boot, tpm], cdrom: iso, extra_disks: {{{disks}}}}}}}"))
                .replace("images: {", "images: {iso: setup.iso, ")
        };
        host.converge(&on("pve1", "data: 8MiB"));
        pve.write("s-box", "data", "photos");
        pve.sim.disk(100, "tpmstate0").unwrap().write(0, b"sealed key").unwrap();
        host.converge(&on("pve1", ""));
        host.converge(&on("pve2", ""));
        host.converge(&on("pve2", "data: 8MiB"));
        pve.assert_whole("s-box", "pve2", "local-lvm");
        assert_eq!((pve.starts("s-box"), &*pve.read("s-box", "data")), (2, "photos"));
        assert_eq!(pve.sim.disk(100, "tpmstate0").unwrap().read(0, 10).unwrap(), b"sealed key");
        pve.sim.image("pve2", pve.option("s-box", "ide2").split(',').next().unwrap()).unwrap();
        pve.destroy_without_trace("s");
    }

    fn a_machine_is_copied_to_another_cluster_and_back(host) {
        let (pve, far) = two_clusters(host);
        let (nic, there) = (pve.option("s-nas", "net0"), nas("host: far, storage: local-lvm"));
        assert!(host.plan(&there).contains(&"update machine nas restart".into()));
        host.converge(&there);
        assert_unharmed(&far, "far", "local-lvm");
        assert_eq!((far.option("s-nas", "net0"), pve.sim.vms(), pve.volumes().len()), (nic, vec![], 0));

        host.converge(&nas("host: pve2, storage: files"));
        assert_unharmed(&pve, "pve2", "files");
        assert_eq!((far.sim.vms(), far.volumes().len()), (vec![], 0));
        pve.destroy_without_trace("s");
    }

    fn killing_the_receiving_agent_after_each_change_of_a_copy_to_another_cluster(host) {
        let (pve, far) = two_clusters(host);
        let ways = [(&pve, &far, "far"), (&far, &pve, "pve1")];
        for (nth, (from, to, node)) in (1..).zip(ways.into_iter().cycle()) {
            let struck = apply_with_a_crash(to, &nas(&format!("host: {node}, storage: local-lvm")), node, nth);
            assert_unharmed(to, node, "local-lvm");
            assert_eq!((from.sim.vms(), from.volumes().len()), (vec![], 0));
            if !struck {
                break;
            }
        }
    }

    fn while_a_node_is_off_its_machines_are_unknown_and_the_others_work_goes_on(host) {
        let pve = Pve::start(host, options(Version::V9, &["pve1", "pve2", "pve3"]));
        let spec = |cpus| spec(&format!("machines: {{away: {{host: pve3}}, here: {{host: pve1, cpus: {cpus}}}}}"));
        host.converge(&spec(1));
        pve.agent("pve3").kill();
        pve.sim.set_health("pve3", Health::Down);
        assert_eq!(host.machine("away")["state"], "unknown");
        assert_eq!(host.plan(&spec(2)), ["update machine here restart"]);
        host.apply(&spec(2), "").exits(0);
        assert_eq!((pve.option("s-here", "cores"), pve.vm_names()), ("2".into(), vec!["s-away".into(), "s-here".into()]));
    }
}
