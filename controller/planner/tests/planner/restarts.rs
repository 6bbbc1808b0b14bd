//! Which edits restart a machine, when, and in what order.

use crate::lab::*;
use steading_model::inventory::Power;

const NETWORKS: &str = "networks: {lan: {ipv4: 10.1.0.0/24}, back: {ipv4: 10.2.0.0/24}}";
const SCRATCH: &str = "extra_disks: {tmp: {size: 1GiB, keep: false}}";

fn web(settings: &str) -> String {
    let network = if settings.contains(" network:") { "" } else { "network: lan, " };
    format!("{NETWORKS}\nmachines: {{web: {{{network}{settings}}}}}")
}

fn with_web(settings: &str) -> Lab {
    let mut lab = Lab::new();
    lab.apply(&web(settings));
    lab
}

/// Checks the label against `restarts`, and that the edit is done with once it is applied.
#[track_caller]
fn restarts(before: &str, after: &str) -> bool {
    let mut lab = with_web(before);
    let label = changes(lab.plan(&web(after))).pop().unwrap();
    lab.apply(&web(after));
    assert_empty(lab.plan(&web(after)));
    assert_eq!(lab.object("web").generation, 2, "{after}");
    assert_eq!(label, ["update machine web", "update machine web (restart)"][lab.machine("web").restarts as usize]);
    lab.machine("web").restarts == 1
}

#[test]
fn every_edit_is_labelled_as_it_is_carried_out() {
    for live in ["disk: 50GiB", "extra_disks: {data: 1GiB}", "tags: [a]", "description: hello", "autostart: false"] {
        assert!(!restarts("", live), "{live}");
    }
    for edit in [
        "cpus: 2",
        "memory: 2GiB",
        "cpu_type: kvm64",
        "machine_type: q35",
        "firmware: uefi",
        "secure_boot: true",
        "tpm: true",
        "boot_order: [network, disk]",
        "cdrom: os",
        "guest_agent: false",
        "serial_console: false",
        "disk: {discard: true}",
        "extra_disks: {data: {size: 1GiB, bus: sata}}",
        "ip: 10.1.0.99",
        "mac: '52:54:00:aa:bb:cc'",
        "extra_nics: {second: back}",
        " network: back",
    ] {
        assert!(restarts("", edit), "{edit}");
        let stopped = with_web("power: stopped");
        assert_eq!(
            changes(stopped.plan(&web(&format!("power: stopped, {edit}")))).pop().unwrap(),
            "update machine web"
        );
    }
    assert!(restarts("extra_disks: {data: 1GiB}", ""));
    assert!(!restarts("", "extra_disks: {data: {size: 1GiB, cache: none}}"));
}

#[test]
fn without_cloud_init_a_nic_is_added_or_rewired_live_and_keeps_its_mac() {
    let bare = |settings: &str| format!("first_boot: none, {settings}");
    assert!(!restarts(&bare(""), &bare("extra_nics: {second: {network: back, mtu: 1400}}")));
    assert!(!restarts(&bare(""), &bare("network: back")));
    assert!(restarts(&bare("extra_nics: {second: back}"), &bare("")));
    assert!(restarts(&bare("extra_nics: {second: back}"), &bare("extra_nics: {second: {network: back, mtu: 1400}}")));
}

#[test]
fn a_new_address_is_not_said_to_wait_for_a_replace_and_the_old_one_is_not_handed_out_at_once() {
    let lab = with_web("");
    let plan = text(lab.plan(&web("ip: 10.1.0.99}, db: {network: lan")));
    assert!(plan.contains("other than the network's: applies at next") && plan.contains("  ip: 10.1.0.11\n"), "{plan}");
}

#[test]
fn what_only_proxmox_has_is_no_edit_on_libvirt() {
    assert_empty(with_web("").plan(&web("disk: {replicate: false, backup: false}, proxmox: {vmid: 300, pool: p}")));
}

#[test]
fn a_machine_on_a_silent_host_is_taken_to_be_running() {
    let mut lab = with_web("");
    lab.silence("a");
    assert_eq!(changes(lab.plan(&web("cpus: 2"))), ["update machine web (restart)"]);
}

#[test]
fn more_memory_must_be_there_and_a_stopped_machine_takes_none() {
    let lab = with_web("memory: 12GiB");
    lab.plan(&web("memory: 16GiB")).unwrap();
    assert_refused(lab.plan(&web("memory: 17GiB")), "machines.web.memory", "need 5GiB");
    lab.plan(&web("memory: 64GiB, power: stopped")).unwrap();
}

#[test]
fn with_manual_restart_an_edit_is_saved_and_then_only_a_notice() {
    let (mut lab, edited) = (with_web("restart: manual"), web("restart: manual, cpus: 2"));
    assert_says(lab.plan(&edited), "(live) what needs a restart is saved, and waits for `steading machine reboot web`");
    lab.apply(&edited);
    lab.meddle("web", |found| found.differences = vec![pending("cpus")]);
    assert_eq!(lab.machine("web").restarts, 0);
    let expected = "notice: machine web has changes that wait for `steading machine reboot web`: cpus";
    assert_eq!(text(lab.plan(&edited)), expected);
    assert_eq!(changes(lab.plan(&web("cpus: 2"))), ["update machine web (restart)"]);
}

#[test]
fn a_detached_disk_is_deleted_after_the_restart_that_frees_it() {
    let mut lab = with_web(SCRATCH);
    lab.accept(lab.plan(&web("")));
    assert_eq!(lab.awaited(&lab.tombstone("web/tmp")), ["machine web on a"]);

    let (mut lab, edited) = (with_web(&format!("restart: manual, {SCRATCH}")), web("restart: manual"));
    assert_eq!(changes(lab.plan(&edited)), ["update machine web"]);
    lab.apply(&edited);
    lab.host("a").volumes[0].writer = "lab-web".into();
    assert_empty(lab.plan(&edited));
    assert_says(lab.plan(&edited), "disk web/tmp is not deleted yet");
    lab.host("a").volumes[0].writer.clear();
    assert_eq!(changes(lab.plan(&edited)), ["delete disk web/tmp (destroy)"]);
    lab.silence("a");
    assert_empty(lab.plan(&edited));
}

#[test]
fn a_network_is_deleted_after_its_last_machine_has_left_it() {
    let on = |name: &str, subnet: u8, settings: &str| {
        format!("networks: {{{name}: {{ipv4: 10.{subnet}.0.0/24}}}}\nmachines: {{web: {{{settings}}}}}")
    };
    let mut lab = Lab::new();
    lab.apply(&on("old", 1, ""));
    assert_refused(lab.plan(&on("new", 1, "")), "networks.new.ipv4", "overlaps");
    assert_says(lab.plan(&on("new", 2, "restart: manual")), "network old is not deleted yet");
    lab.accept(lab.plan(&on("new", 2, "")));
    assert_eq!(lab.awaited(&lab.tombstone("old")), ["machine web on a"]);
}

#[test]
fn a_group_restarts_one_at_a_time_with_its_disks_and_other_groups_do_not_wait() {
    let spec = |settings: &str| web(&format!("count: 3, {settings}}}, db: {{network: lan, {settings}"));
    let mut lab = Lab::new();
    lab.apply(&spec("extra_disks: {data: 1GiB}"));
    lab.accept(lab.plan(&spec("cpus: 2, extra_disks: {data: 2GiB}")));
    let awaited = ["web-0", "web-1", "web-2", "web-2/data", "db"].map(|name| lab.awaited(&lab.object(name)).concat());
    assert_eq!(awaited, ["", "machine web-0 on a", "machine web-1 on a", "machine web-1 on a", ""]);
    assert_eq!(
        lab.plan(&spec("cpus: 2, extra_disks: {data: 2GiB}")).unwrap().proposal.target,
        lab.state.stacks["lab"].target
    );
}

#[test]
fn a_restart_that_was_not_attempted_is_still_labelled_and_chained_but_not_raised_again() {
    let (mut lab, edited) = (with_web("count: 2"), web("count: 2, cpus: 2"));
    lab.fail(lab.plan(&edited));
    assert_eq!(changes(lab.plan(&edited)), ["update machine web-0 (restart)", "update machine web-1 (restart)"]);
    lab.apply(&edited);
    assert_eq!((lab.machine("web-1").restarts, lab.object("web-1").after.len()), (1, 1));
    assert_eq!(changes(lab.plan(&web("count: 2, tags: a"))), ["update machine web-0", "update machine web-1"]);
}

#[test]
fn a_restart_that_was_done_is_not_due_again_when_a_deletion_is_called_off() {
    let (mut lab, edited) = (with_web(""), web("cpus: 2"));
    lab.apply(&edited);
    lab.fail(lab.destroy(false));
    assert_eq!(changes(lab.plan(&edited)).pop().unwrap(), "update machine web");
}

#[test]
fn a_start_takes_the_place_of_a_restart_that_failed() {
    let (mut lab, edited) = (with_web(""), web("cpus: 2"));
    lab.fail(lab.plan(&edited));
    lab.meddle("web", |found| found.set_power(Power::Stopped));
    assert_eq!(changes(lab.plan(&edited)), ["update machine web"]);
    lab.accept(lab.plan(&edited));
    // Or its host would stop it, unannounced, if someone had started it since the plan was made.
    assert!(!lab.machine("web").restart_due);
    assert_eq!(changes(lab.plan(&edited)), ["update machine web"]);
}

#[test]
fn a_restart_waits_for_the_one_that_an_earlier_run_has_begun() {
    let mut lab = with_web("count: 2");
    lab.accept(lab.plan(&web("count: 2, each: {web-1: {cpus: 2}}")));
    lab.accept(lab.plan(&web("count: 2, cpus: 2")));
    assert_eq!(lab.awaited(&lab.object("web-0")), ["machine web-1 on a"]);
    assert!(lab.object("web-1").after.is_empty());
}

#[test]
fn power_follows_the_spec_and_stopping_needs_the_consent_of_a_restart() {
    let mut lab = with_web("");
    assert_eq!(
        text(lab.plan(&web("power: stopped"))),
        "update machine web on a (restart)\n  power: running -> stopped"
    );
    lab.apply(&web("power: stopped"));
    assert_empty(lab.plan(&web("power: stopped")));
    assert_eq!(changes(lab.plan(&web(""))), ["update machine web"]);
    lab.meddle("web", |found| found.set_power(Power::Running));
    assert_eq!(changes(lab.plan(&web("power: stopped"))), ["update machine web (restart)"]);
}
