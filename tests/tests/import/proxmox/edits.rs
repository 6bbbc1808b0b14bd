//! An adopted VM keeps what has no key, and its disks stay known.

use super::{NOTES, add_mail, add_web, adopt, edited, start, word};
use steading_tests::proxmox::{Version, property};

import_tests! {
    fn a_resize_keeps_unusual_options(lab) {
        let host = &lab.bare_host("nodes");
        let pve = start(host, Version::V9);
        add_mail(&pve);
        let (spec, mut expected) = (adopt(host), pve.vm("mail").config);
        let edits = [("cpus: 4", "cpus: 6"), ("128MiB", "96MiB"), ("16MiB", "32MiB"), ("vlan: 7", "vlan: 8"), ("order: 2", "order: 3")];
        host.converge(&edited(&spec, &edits));
        let mut found = pve.vm("mail").config;
        assert!(found.remove("description").unwrap().starts_with(NOTES));
        expected.remove("description");
        let changes = [("cores", "2", "3"), ("memory", "128", "96"), ("balloon", "128", "96"), ("scsi3", "16M", "32M")];
        for (key, old, new) in changes.into_iter().chain([("net1", "tag=7", "tag=8"), ("startup", "=2", "=3")]) {
            expected.insert(key.into(), expected[key].replace(old, new));
        }
        assert_eq!((found, pve.starts("mail"), &*word(&pve, "mail", "scsi3")), (expected, 2, "system"));
    }

    fn a_clone_keeps_its_cloud_init_and_its_room_for_cpus(lab) {
        let host = &lab.bare_host("nodes");
        let pve = start(host, Version::V8);
        add_web(&pve);
        let (spec, before) = (adopt(host), pve.vm("web").config);
        host.converge(&edited(&spec, &[("cpus: 2", "cpus: 3"), ("100.7/24", "100.8/24")]));
        let found = pve.vm("web").config;
        let changed: Vec<_> = found.keys().filter(|key| found.get(*key) != before.get(*key)).collect();
        assert_eq!((changed.len(), &*found["vcpus"], found.len()), (2, "3", before.len()), "{changed:?}");
    }

    fn disks_with_no_serial_number_stay_known_through_moves_migrations_and_a_new_bus(lab) {
        let host = &lab.bare_host("nodes");
        let pve = start(host, Version::V9);
        add_mail(&pve);
        let spec = adopt(host);
        pve.act("POST", "mail", "move_disk", "disk=sata1 storage=nas delete=1");
        pve.act("POST", "mail", "migrate", "target=pve2 online=1 with-local-disks=1");
        host.converge(&spec);
        assert!(pve.vm("mail").node == "pve1" && pve.option("mail", "sata1").starts_with("local-lvm:"));

        let spec = edited(&spec, &[("storage: local-lvm", "storage: files"), ("host: pve1", "host: pve2")]);
        host.converge(&spec);
        assert_eq!((["scsi3", "sata1"].map(|slot| word(&pve, "mail", slot)), pve.starts("mail")), (["system", "letters"].map(String::from), 1));

        host.converge(&edited(&spec, &[("bus: sata", "bus: virtio")]));
        let disk = pve.option("mail", "virtio0");
        assert_eq!(["mbps_wr", "backup", "serial"].map(|key| property(&disk, key)), [Some("9"), Some("0"), None]);
        assert_eq!((word(&pve, "mail", "virtio0"), pve.option("mail", "boot")), ("letters".into(), "order=ide2;scsi3;net1".into()));
        pve.assert_no_stray_volume();
    }
}
