//! Contention, and injected faults.

use std::sync::mpsc;

use steading_proxmox_sim::{Health, Matching, Options, RequestFault, Stage, TaskFault, Version};

use crate::lab::{Lab, MARK, options, wait_until};

const CLONE: &str = "/nodes/pve1/qemu/9000/clone";

#[test]
fn many_clones_at_once_time_out_on_the_storage_lock_and_clean_up() {
    let lab = Lab::start(Options { time_scale: 0.05, ..options(Version::V9) }, "local-lvm");
    let hold = |vmid| {
        let gate = lab.sim.on_task("qmclone", Stage::Stub, TaskFault::Hold);
        let upid = lab.client.send("POST", CLONE, &format!("newid={vmid}")).data();
        wait_until("the clone", || gate.reached());
        (gate, upid)
    };
    let clones: Vec<_> = (100..125).map(hold).collect();
    clones.iter().for_each(|(gate, _)| gate.release());
    let ends: Vec<_> = clones.iter().map(|(_, upid)| lab.client.exit_status(upid)).collect();
    let timeout = "clone failed: can't lock file '/var/lock/pve-manager/pve-storage-local-lvm' - got timeout";
    assert!(ends.iter().any(|end| end == timeout) && ends.iter().all(|end| end == timeout || end == "OK"), "{ends:?}");
    assert_eq!(lab.sim.vms().len(), 1 + ends.iter().filter(|end| *end == "OK").count());
}

#[test]
fn only_version_8_waits_for_a_clone_before_refusing_a_write() {
    let refusals = ["can't lock file '/var/lock/qemu-server/lock-100.conf' - got timeout", "VM is locked (clone)"];
    for (version, refusal) in Version::ALL.into_iter().zip(refusals) {
        let lab = Lab::start(options(version), "nas");
        let hold = lab.sim.on_task("qmclone", Stage::Described, TaskFault::Hold);
        lab.client.send("POST", CLONE, "newid=100").data();
        wait_until("the clone", || hold.reached());
        assert_eq!(lab.refusal("PUT", 100, "config", "cores=2"), refusal);
    }
}

#[test]
fn a_killed_clone_stays_locked_with_or_without_its_description() {
    let lab = Lab::with_template_on("local-lvm");
    for (vmid, stage, description) in [(100, Stage::Stub, " qmclone temporary file"), (101, Stage::Copying, "mine")] {
        lab.sim.on_task("qmclone", stage, TaskFault::Kill);
        assert_eq!(
            lab.client.task("POST", CLONE, &format!("newid={vmid}&full=1&description=mine")),
            "unexpected status"
        );
        assert_eq!([lab.option(vmid, "lock"), lab.option(vmid, "description")], ["clone", description]);
        lab.act("PUT", vmid, "config", "delete=lock skiplock=1");
        lab.act("DELETE", vmid, "", "");
    }
    assert_eq!(lab.volumes_of("pve1", 101), ["local-lvm:vm-101-disk-0"]);
}

#[test]
fn a_task_can_end_with_a_warning() {
    let lab = Lab::with_template_on("nas");
    lab.sim.on_task("qmclone", Stage::Done, TaskFault::Warn("odd".into()));
    assert_eq!(lab.client.task("POST", CLONE, "newid=100"), "WARNINGS: 1");
    assert!(lab.last_log().ends_with("WARN: odd\nTASK WARNINGS: 1"));
}

#[test]
fn a_storage_that_fills_during_a_move_leaves_the_source_whole() {
    let lab = Lab::with_template_on("nas");
    lab.clone_template(100, "");
    let hold = lab.sim.on_task("qmmove", Stage::Copying, TaskFault::Hold);
    let upid = lab.client.send("POST", "/nodes/pve1/qemu/100/move_disk", "disk=scsi0&storage=tank&delete=1").data();
    wait_until("the copy", || hold.reached());
    lab.sim.set_full("tank", true);
    hold.release();
    assert!(lab.client.exit_status(&upid).starts_with("storage migration failed: copy failed: "));
    assert!(lab.last_log().contains("No space left on device"));
    assert!(!lab.volumes_of("pve1", 100).iter().any(|id| id.starts_with("tank:")));
    lab.assert_holds(100, "scsi0", MARK);
}

#[test]
fn a_failed_request_is_not_carried_out_and_a_dropped_answer_is() {
    let lab = Lab::with_template_on("nas");
    lab.sim.on_request(Matching::next("PUT", "/config"), RequestFault::Fail(500, "no".into()));
    lab.sim.on_request(Matching::any_call().nth(2), RequestFault::DropAnswer);
    let write = |form| lab.client.send("PUT", "/nodes/pve1/qemu/9000/config", form).status;
    assert_eq!([write("cores=2"), write("sockets=2"), write("onboot=1")], [500, 596, 200]);
    assert_eq!([lab.option(9000, "cores"), lab.option(9000, "sockets")], ["", "2"]);
}

#[test]
fn a_held_request_waits_and_the_hook_sees_it_done() {
    let lab = Lab::with_template_on("nas");
    let (sender, seen) = mpsc::channel();
    let sim = lab.sim.clone();
    lab.sim.after_each_request(move |request| {
        sender.send((request.status, sim.vm(9000).unwrap().config["cores"].clone())).unwrap()
    });
    let hold = lab.sim.on_request(Matching::any_call(), RequestFault::Hold);
    let client = lab.client.clone();
    std::thread::spawn(move || client.send("PUT", "/nodes/pve1/qemu/9000/config", "cores=2"));
    wait_until("the request", || hold.reached());
    assert_eq!(lab.option(9000, "cores"), "");
    hold.release();
    assert_eq!(seen.recv().unwrap(), (200, "2".to_owned()));
}

#[test]
fn two_nodes_lose_quorum_with_one_and_ha_restarts_its_vm() {
    let lab = Lab::with_template_on("ceph");
    lab.clone_template(100, "target=pve2");
    lab.act("POST", 100, "status/start", "");
    lab.sim.relocate(100, "pve1").unwrap();
    assert_eq!(lab.client.send("GET", "/nodes/pve1/qemu/100/status/current", "").data()["status"], "running");

    lab.sim.set_health("pve2", Health::Down);
    assert_eq!(lab.client.send("POST", CLONE, "newid=101").reason, "cluster not ready - no quorum?");
    lab.sim.set_health("pve2", Health::Up);
    assert_eq!(lab.client.task("POST", CLONE, "newid=101"), "OK");
}

#[test]
fn resources_show_a_new_vm_at_once_but_its_name_only_after_a_round() {
    let lab = Lab::with_template_on("nas");
    lab.sim.pause_statistics(true);
    lab.clone_template(100, "name=web");
    let listed = || lab.client.send("GET", "/cluster/resources?type=vm", "").data()[0].take();
    let unknown =
        serde_json::json!({"id": "qemu/100", "type": "qemu", "vmid": 100, "node": "pve1", "status": "unknown"});
    assert_eq!(listed(), unknown);
    lab.sim.pause_statistics(false);
    wait_until("pvestatd", || listed()["name"] == "web");
}
