//! Migration, and its refusals.

use crate::lab::{Lab, MARK};

const LIVE: &str = "target=pve2 online=1 with-local-disks=1";

#[track_caller]
fn assert_aborts(lab: &Lab, params: &str, reason: &str) {
    assert_eq!(lab.refusal("POST", 100, "migrate", params), "migration aborted");
    assert!(lab.last_log().contains(reason), "{}", lab.last_log());
    assert_eq!((lab.sim.vm(100).unwrap().node.as_str(), lab.option(100, "lock").as_str()), ("pve1", ""));
    assert!(lab.volumes_of("pve2", 100).is_empty());
}

#[test]
fn a_thin_linked_clone_migrates_with_its_bytes() {
    let lab = Lab::with_template_on("local-lvm");
    lab.clone_template(100, "");
    lab.act("POST", 100, "migrate", "target=pve2 targetstorage=files");
    assert_eq!(lab.option(100, "scsi0"), "files:100/vm-100-disk-0.raw,size=8M");
    lab.assert_holds(100, "scsi0", MARK);
    assert!(lab.volumes_of("pve1", 100).is_empty());
}

#[test]
fn a_running_vm_on_shared_storage_moves_with_its_console_and_no_copy() {
    let lab = Lab::with_template_on("ceph");
    lab.clone_template(100, "");
    lab.act("PUT", 100, "config", "serial0=socket");
    lab.act("POST", 100, "status/start", "");
    lab.act("POST", 100, "migrate", "target=pve2 online=1");
    let has_console = |node| lab.sim.root(node).join("var/run/qemu-server/100.serial0").exists();
    assert!(lab.sim.vm(100).unwrap().running && has_console("pve2") && !has_console("pve1"));
    assert_eq!(lab.sim.counters().total.disk_copies, 0);
}

#[test]
fn only_a_live_mirror_crosses_stream_formats() {
    let lab = Lab::with_template_on("nas");
    lab.clone_template(100, "full=1 storage=files");
    lab.act("PUT", 100, "config", "delete=ide2");
    assert_aborts(&lab, "target=pve2 targetstorage=local-lvm", "unsupported format 'qcow2' for storage type lvmthin");
    lab.act("POST", 100, "move_disk", "disk=scsi0 storage=tank delete=1");
    assert_aborts(
        &lab,
        "target=pve2 targetstorage=local-lvm",
        "cannot migrate from storage type 'zfspool' to 'lvmthin'",
    );
    lab.act("POST", 100, "status/start", "");
    lab.act("POST", 100, "migrate", &format!("{LIVE} targetstorage=tank:local-lvm"));
    assert_eq!(lab.option(100, "scsi0"), "local-lvm:vm-100-disk-0,size=8M");
    lab.assert_holds(100, "scsi0", MARK);
}

#[test]
fn a_local_linked_clone_cannot_migrate_even_live() {
    let lab = Lab::with_template_on("tank");
    lab.clone_template(100, "");
    assert_aborts(&lab, "target=pve2", "as it's a clone of 'base-9000-disk-0'");
    lab.act("POST", 100, "status/start", "");
    assert_aborts(&lab, LIVE, "as it's a clone of 'base-9000-disk-0'");
}

#[test]
fn local_isos_foreign_volumes_and_thin_snapshots_block_migration() {
    let lab = Lab::with_template_on("local-lvm");
    lab.clone_template(100, "");
    lab.clone_template(101, "");
    std::fs::write(lab.sim.root("pve1").join("var/lib/vz/template/iso/seed.iso"), [1; 2048]).unwrap();
    lab.act("PUT", 100, "config", "ide0=local:iso/seed.iso,media=cdrom");
    assert_aborts(&lab, "target=pve2", "local cdrom image");
    lab.act("PUT", 100, "config", "delete=ide0 scsi1=local-lvm:vm-101-disk-0");
    assert_aborts(&lab, "target=pve2", "owned by other VM (owner = VM 101)");
    lab.act("PUT", 100, "config", "delete=scsi1");
    lab.act("POST", 100, "snapshot", "snapname=before");
    assert_aborts(&lab, "target=pve2", "non-migratable snapshot exists");
}

#[test]
fn zfs_snapshots_travel_with_a_stopped_vm() {
    let lab = Lab::with_template_on("tank");
    lab.clone_template(100, "full=1");
    lab.act("POST", 100, "snapshot", "snapname=before");
    lab.write(100, "scsi0", b"damage");
    lab.act("POST", 100, "migrate", "target=pve2");
    lab.assert_holds(100, "scsi0", b"damage");
    lab.act("POST", 100, "snapshot/before/rollback", "");
    lab.assert_holds(100, "scsi0", MARK);
}
