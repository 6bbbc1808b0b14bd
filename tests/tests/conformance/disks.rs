//! Whatever is done to a machine, the bytes on its disks stay unless their loss was asked for.

use crate::platform::{Disk, MIB, Platform, machine, spec};

const DATA: &str = "extra_disks: {data: 8MiB}";

fn with_data(site: &dyn Platform) {
    site.desk().converge(&machine(DATA));
    site.write_bytes("s-box", [1, 2]);
}

fn disks(site: &dyn Platform) -> [Disk; 2] {
    ["boot", "data"].map(|disk| site.disk("s-box", disk).unwrap())
}

fn kept(site: &dyn Platform) -> usize {
    site.desk().steading("disk list --json").json()["kept_disks"].as_array().unwrap().len()
}

conformance_tests! {
    fn disks_grow_live_and_refuse_to_shrink(desk, site) {
        with_data(site);
        let (before, grown) = (site.vm("s-box"), machine("disk: 16MiB, extra_disks: {data: 20MiB}"));
        site.update(&grown, "live");
        for shrunk in ["disk: 8MiB, extra_disks: {data: 20MiB}", "disk: 16MiB, extra_disks: {data: 8MiB}"] {
            desk.apply(&machine(shrunk), "--allow-destroy").exits(1).says("shrink");
        }
        assert_eq!(disks(site).map(|disk| disk.size), [16 * MIB, 20 * MIB]);
        assert_eq!((site.vm("s-box"), site.bytes("s-box")), (before, [1, 2]));
    }

    fn disks_change_storage_live_and_leave_nothing_behind(_desk, site) {
        with_data(site);
        let before = site.vm("s-box");
        for storage in ["second", "first"] {
            site.update(&machine(&format!("{DATA}, storage: {storage}")), "live");
            assert_eq!(disks(site).map(|disk| disk.storage), [storage; 2]);
            assert_eq!((&site.vm("s-box"), site.bytes("s-box")), (&before, [1, 2]));
            // A base may stay until the stack's next deletion.
            let volumes = site.volumes();
            assert!(volumes.iter().all(|volume| volume.contains(storage) || volume.contains("base")), "{volumes:?}");
        }
        site.destroy_without_trace();
    }

    fn a_machine_moves_to_another_host_with_its_disks(_desk, site with 2 hosts) {
        with_data(site);
        let before = site.vm("s-box");
        site.update(&machine(&format!("{DATA}, host: two")), if site.migrates_live() { "live" } else { "restart" });
        let after = site.vm("s-box");
        assert_eq!((after.process.is_some(), after.process == before.process), (true, site.migrates_live()));
        assert_eq!((&*after.host, after.identity, after.macs), ("two", before.identity, before.macs));
        assert_eq!((site.vm_names(), site.bytes("s-box")), (vec!["s-box".into()], [1, 2]));
        site.destroy_without_trace();
    }

    fn a_rollback_puts_every_disk_back(desk, site) {
        with_data(site);
        desk.steading("machine snapshot box early").exits(0);
        site.write_bytes("s-box", [3, 4]);
        desk.steading("machine snapshot box late").exits(0);
        site.write_bytes("s-box", [5, 6]);
        desk.apply(&machine(&format!("{DATA}, storage: second")), "").exits(1).says("snapshot");
        for (name, bytes) in [("", [3, 4]), ("early", [1, 2])] {
            desk.steading(&format!("machine rollback box {name} --yes")).exits(0);
            assert_eq!((site.bytes("s-box"), site.vm("s-box").process.is_some()), (bytes, true));
        }
        desk.assert_settled(&machine(DATA));
        desk.steading("machine snapshot box --delete late").exits(0);
        assert_eq!(desk.steading("machine snapshot box --list --json").json()["snapshots"][0]["name"], "early");
        site.destroy_without_trace();
    }

    fn a_kept_disk_outlives_replacement_removal_and_destroy_and_returns(desk, site) {
        let both = machine("extra_disks: {data: 8MiB, scratch: {size: 8MiB, keep: false}}");
        desk.converge(&both);
        site.write("s-box", "data", 2);
        let macs = site.vm("s-box").macs;
        desk.write("none.yaml", spec("machines: {}"));
        for command in ["machine replace box --yes", "apply none.yaml --yes --allow-destroy", "destroy s --yes"] {
            site.write("s-box", "boot", 1);
            site.write("s-box", "scratch", 3);
            desk.steading("machine snapshot box snap").exits(0);
            desk.steading(command).exits(0);
            if command.starts_with("machine") {
                assert_eq!(site.vm("s-box").macs, macs);
            } else {
                assert_eq!((site.vm_names().contains(&"s-box".into()), kept(site)), (false, 1));
            }
            desk.converge(&both);
            assert_eq!((site.bytes("s-box"), site.read("s-box", "scratch")), ([0, 2], 0), "after {command}");
            assert_eq!((site.vm_names(), kept(site)), (vec!["s-box".into()], 0));
        }
        site.destroy_without_trace();
    }

    fn a_detached_disk_returns_until_it_is_removed(desk, site) {
        with_data(site);
        desk.steading("disk remove box/data --yes").exits(1);
        site.update(&machine(""), "restart");
        assert_eq!((site.disk("s-box", "data"), kept(site)), (None, 1));
        site.update(&machine(DATA), "live");
        assert_eq!(site.bytes("s-box"), [1, 2]);

        site.update(&machine(""), "restart");
        let volumes = site.volumes().len();
        desk.steading("disk remove box/data --yes").exits(0);
        assert_eq!((site.volumes().len(), kept(site)), (volumes - 1, 0));
        site.update(&machine(DATA), "live");
        assert_eq!(site.bytes("s-box"), [1, 0]);

        desk.steading("destroy s --yes").exits(0);
        desk.steading("disk remove s/box/data --yes").exits(0);
        assert_eq!((site.vm_names(), site.volumes()), (vec![], vec![]));
    }
}
