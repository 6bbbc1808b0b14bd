//! Proxmox deletes a VM's volumes with it, and an adopted VM's must stay.

use super::{add_mail, add_web, adopt, edited, start, word};
use steading_tests::proxmox::Version;

import_tests! {
    fn destroy_keeps_every_disk_and_says_where(lab) {
        let host = &lab.bare_host("nodes");
        let pve = start(host, Version::V9);
        add_mail(&pve);
        add_web(&pve);
        pve.act("POST", "web", "snapshot", "snapname=before");
        adopt(host);
        let (volumes, mail) = (pve.volumes().len(), pve.vm("mail").config);
        host.steading("destroy s --yes").exits(0).says("stays as left-100").says("kept-mail-sata1");
        assert_eq!(pve.vm_names(), ["kept-mail-sata1", "left-100", "left-101"]);
        assert_eq!([word(&pve, "left-100", "scsi3"), word(&pve, "kept-mail-sata1", "scsi0")], ["system", "letters"]);
        let left = pve.vm("left-100");
        assert!(["scsi3", "efidisk0", "tpmstate0"].iter().all(|slot| left.config[*slot] == mail[*slot]), "{left:?}");
        assert!(!left.running && left.config["onboot"] == "0" && !left.config["description"].contains("steading:"));
        assert_eq!((pve.volumes().len(), pve.vm("left-101").snapshots), (volumes, vec!["before".into()]));
        pve.assert_no_stray_volume();
    }

    fn a_clone_that_is_not_kept_goes_without_its_base(lab) {
        let host = &lab.bare_host("nodes");
        let pve = start(host, Version::V8);
        add_web(&pve);
        let template = pve.vm("debian");
        host.converge(&edited(&adopt(host), &[("size: 8MiB", "size: 8MiB, keep: false")]));
        pve.destroy_without_trace("s");
        assert_eq!(pve.vm("debian"), template);
        assert!(pve.sim.disk(template.vmid, "scsi0").unwrap().size().is_some());
    }

    fn a_replacement_takes_the_vmid_and_the_extra_disk_and_loses_neither_boot_disk_nor_snapshot(lab) {
        let host = &lab.bare_host("nodes");
        let pve = start(host, Version::V9);
        add_mail(&pve);
        pve.act("POST", "mail", "status/stop", "");
        pve.act("POST", "mail", "move_disk", "disk=efidisk0 storage=local-lvm delete=1");
        pve.act("POST", "mail", "snapshot", "snapname=before");
        pve.act("POST", "mail", "status/start", "");
        let spec = edited(&adopt(host), &[("    adopt: 100", "    image: file\n    ready: started\n    adopt: 100")]);
        host.converge(&format!("{spec}\nimages: {{file: disk.img}}\n"));
        host.steading("machine replace mail --yes").exits(3).says("boot disk is renamed").says("losing its snapshots");
        assert!(pve.vm("mail").running && pve.vm("mail").snapshots == ["before"]);

        pve.act("DELETE", "mail", "snapshot/before", "");
        host.steading("apply s.yaml --yes --allow-destroy").exits(0).says("left-100");
        assert_eq!((pve.vm_names(), pve.vm("mail").vmid), (vec!["left-100".into(), "mail".into()], 100));
        let slot = pve.slot("mail", "sata1").unwrap();
        assert_eq!([word(&pve, "left-100", "scsi3"), word(&pve, "mail", &slot)], ["system", "letters"]);
        assert!(pve.vm("left-100").config.contains_key("tpmstate0") && !pve.option("left-100", "description").contains("steading:"));
        pve.assert_no_stray_volume();
    }
}
