//! Volumes on each type of storage, and the bytes in them.

use crate::lab::{Lab, MARK};

#[test]
fn a_linked_clone_has_its_storages_name_and_the_templates_bytes() {
    let names = [
        ("nas", "nas:9000/base-9000-disk-0.qcow2/100/vm-100-disk-0.qcow2"),
        ("local-lvm", "local-lvm:vm-100-disk-0"),
        ("tank", "tank:base-9000-disk-0/vm-100-disk-0"),
        ("ceph", "ceph:base-9000-disk-0/vm-100-disk-0"),
    ];
    for (storage, volid) in names {
        let lab = Lab::with_template_on(storage);
        lab.clone_template(100, "");
        assert_eq!(lab.option(100, "scsi0"), format!("{volid},size=8M"));
        assert!(lab.sim.volumes("pve1").contains(&volid.to_owned()));
        assert_eq!(lab.sim.counters().total.disk_copies, 0);
        lab.assert_holds(100, "scsi0", MARK);
        lab.write(100, "scsi0", b"own");
        lab.assert_holds(9000, "scsi0", MARK);
    }
}

#[test]
fn plain_lvm_cannot_link_and_runs_out_of_space() {
    let lab = Lab::with_template_on("thick");
    assert_eq!(lab.act("GET", 9000, "feature", "feature=clone")["hasFeature"], 0);
    let refusal = lab.refusal("POST", 9000, "clone", "newid=100");
    assert_eq!(refusal, "Linked clone feature is not supported for 'thick:vm-9000-disk-0' (scsi0)");
    lab.clone_template(100, "full=1");
    assert!(lab.refusal("PUT", 100, "config", "scsi1=thick:1").starts_with("not enough free space"));
}

#[test]
fn only_a_thin_clone_outlives_its_template() {
    let lab = Lab::with_template_on("local-lvm");
    lab.clone_template(100, "");
    lab.act("DELETE", 9000, "", "");
    lab.assert_holds(100, "scsi0", MARK);

    let lab = Lab::with_template_on("tank");
    lab.clone_template(100, "");
    assert_eq!(
        lab.refusal("DELETE", 9000, "", ""),
        "base volume 'tank:base-9000-disk-0' is still in use by linked cloned"
    );
}

#[test]
fn a_disk_keeps_its_bytes_through_every_storage_and_each_copy_is_counted() {
    let lab = Lab::with_template_on("nas");
    lab.clone_template(100, "target=pve2");
    lab.sim.disk(100, "scsi0").unwrap().write(5_000_001, b"written").unwrap();
    for storage in ["files", "local-lvm", "thick", "tank", "ceph"] {
        lab.act("POST", 100, "move_disk", &format!("disk=scsi0 storage={storage} delete=1"));
    }
    lab.act("PUT", 100, "resize", "disk=scsi0 size=1G");
    lab.assert_holds(100, "scsi0", MARK);
    assert_eq!(lab.sim.disk(100, "scsi0").unwrap().read(5_000_001, 7).unwrap(), b"written");
    assert_eq!(lab.volumes_of("pve2", 100), ["nas:100/vm-100-cloudinit.qcow2", "ceph:vm-100-disk-0"]);
    assert_eq!(lab.sim.counters().of(100).disk_copies, 5);
    assert!(lab.sim.counters().of(100).bytes_copied > 0);
}

#[test]
fn a_reassigned_disk_is_renamed_and_survives_its_old_vm() {
    let lab = Lab::with_template_on("local-lvm");
    lab.clone_template(100, "");
    lab.clone_template(101, "");
    lab.act("PUT", 100, "config", "scsi1=tank:1,serial=data");
    lab.write(100, "scsi1", b"kept");
    lab.act("POST", 100, "status/start", "");
    let reassign = "disk=scsi1 target-vmid=101 target-disk=scsi2";
    assert!(lab.refusal("POST", 100, "move_disk", reassign).contains("source VM is running - detach first"));
    lab.act("POST", 100, "status/stop", "");
    lab.act("POST", 100, "snapshot", "snapname=before");
    assert_eq!(lab.refusal("POST", 100, "move_disk", reassign), "Can't move disk used by a snapshot to another VM");
    lab.act("DELETE", 100, "snapshot/before", "");

    assert_eq!(lab.client.task("POST", "/nodes/pve1/qemu/100/move_disk", &reassign.replace(' ', "&")), "OK");
    lab.act("DELETE", 100, "", "destroy-unreferenced-disks=1");
    assert_eq!(lab.option(101, "scsi2"), "tank:vm-101-disk-0,serial=data,size=1G");
    lab.assert_holds(101, "scsi2", b"kept");
}

#[test]
fn destroy_spares_foreign_volumes_and_cdroms() {
    let lab = Lab::with_template_on("local-lvm");
    lab.clone_template(100, "");
    for (owner, name) in [("999", "vm-999-data"), ("100", "vm-100-seed")] {
        let volume = [("vmid", owner), ("filename", name), ("size", "4M")];
        lab.sim.api("POST", "/nodes/pve1/storage/local-lvm/content", &volume).unwrap();
    }
    lab.act("PUT", 100, "config", "scsi1=local-lvm:vm-999-data ide0=local-lvm:vm-100-seed,media=cdrom");
    assert_eq!(lab.option(100, "boot"), "order=scsi0;ide0");
    lab.act("DELETE", 100, "", "");
    assert_eq!(lab.volumes_of("pve1", 100), ["local-lvm:vm-100-seed"]);
    assert_eq!(lab.volumes_of("pve1", 999), ["local-lvm:vm-999-data"]);
}

#[test]
fn rollback_restores_bytes_and_config_and_stops_the_vm() {
    for storage in ["nas", "local-lvm", "tank", "ceph"] {
        let lab = Lab::with_template_on(storage);
        lab.clone_template(100, "name=old");
        lab.act("POST", 100, "snapshot", "snapname=before");
        lab.write(100, "scsi0", b"damage");
        lab.act("PUT", 100, "config", "name=new description=stays scsi1=local-lvm:1");
        lab.act("POST", 100, "status/start", "");
        lab.act("POST", 100, "snapshot/before/rollback", "");
        lab.assert_holds(100, "scsi0", MARK);
        assert_eq!([lab.option(100, "name"), lab.option(100, "description")], ["old", "stays"]);
        assert!(lab.option(100, "unused0").starts_with("local-lvm:vm-100-disk-"));
        assert_eq!(lab.option(100, "unused1"), "");
        assert!(!lab.sim.vm(100).unwrap().running);
    }
}

#[test]
fn snapshots_have_their_storages_limits() {
    let lab = Lab::with_template_on("tank");
    lab.clone_template(100, "");
    lab.act("POST", 100, "snapshot", "snapname=first");
    lab.act("POST", 100, "snapshot", "snapname=second");
    assert!(lab.refusal("POST", 100, "snapshot/first/rollback", "").contains("'first' is not most recent snapshot"));
    lab.act("PUT", 100, "config", "scsi1=files:1");
    assert_eq!(lab.refusal("POST", 100, "snapshot", "snapname=third"), "snapshot feature is not available");
    assert_eq!(lab.option(100, "lock"), "");
}

#[test]
fn a_running_vm_takes_scsi_disks_and_nics_and_leaves_the_rest_pending() {
    let lab = Lab::with_template_on("local-lvm");
    lab.clone_template(100, "");
    lab.act("POST", 100, "status/start", "");
    let changes = "scsi1=tank:1 net1=virtio,bridge=vmbr1 sata0=tank:1 cores=2 scsi0=local-lvm:vm-100-disk-0,discard=on";
    lab.act("PUT", 100, "config", changes);
    assert_eq!(Vec::from_iter(lab.sim.vm(100).unwrap().pending.into_keys()), ["cores", "sata0", "scsi0"]);
    lab.act("POST", 100, "status/reboot", "");
    crate::lab::wait_until("the restart", || lab.sim.vm(100).unwrap().running);
    assert!(lab.sim.vm(100).unwrap().pending.is_empty());
    assert_eq!([lab.option(100, "cores"), lab.option(100, "unused0")], ["2", ""]);
}
