//! Which members wait for their cluster's turn, and what waits for them.

use crate::clusters::{TALOS, config, edited, running};
use crate::lab::{Lab, Planned, assert_empty, assert_refused, assert_says, changes, difference};
use steading_model::inventory::Power;
use steading_model::target::Object;
use steading_planner::{Operation, operate};

fn objects(plan: &Planned) -> impl Iterator<Item = &Object> {
    plan.as_ref().unwrap().proposal.target.as_ref().unwrap().objects.values()
}

/// Those that have work and need the turn for it, with a `-` before the ones that go.
fn flagged(lab: &Lab, plan: &Planned) -> String {
    let has_work = |it: &&Object| lab.state.stacks["lab"].facts_of(it).settled < it.generation;
    let flagged = objects(plan).filter(has_work).filter(|it| it.membership().is_some_and(|it| it.needs_turn));
    let flagged = flagged.filter(|it| it.remnant_of.is_empty());
    let mut names: Vec<_> = flagged.map(|it| format!("{}{}", if it.tombstone { "-" } else { "" }, it.name)).collect();
    names.sort();
    names.join(" ")
}

/// Whether the cluster gets a new generation, and if so whether that is only for turns.
fn generation(lab: &Lab, plan: &Planned) -> Option<bool> {
    let new = objects(plan).find(|it| it.name == "k").unwrap();
    (new.generation > lab.object("k").generation).then(|| new.cluster().unwrap().turns_only)
}

fn forced(lab: &Lab, operation: Operation<'_>) -> Planned {
    operate("lab", operation, true, lab.world(), [9; 32])
}

#[test]
fn a_plan_flags_what_goes_down_or_out_and_the_control_planes_that_join() {
    let lab = running(TALOS);
    for (edit, expected) in [
        (("2GiB", "3GiB"), "cp-0 cp-1 cp-2"),
        (("count: 2", "count: 2, power: stopped"), "w-0 w-1"),
        (("count: 3", "count: 5"), "cp-3 cp-4"),
        (("count: 3", "count: 1"), "-cp-1 -cp-2"),
        (("count: 2", "count: 0"), "-w-0 -w-1"),
        (("count: 2", "count: 3"), ""),
    ] {
        let plan = lab.plan(&edited(&[edit]));
        assert_eq!((flagged(&lab, &plan).as_str(), generation(&lab, &plan)), (expected, Some(false)));
        assert!(objects(&plan).all(|object| object.after.is_empty()));
    }
    let live = lab.plan(&edited(&[("count: 3", "count: 3, disk: 30GiB, tags: a")]));
    assert_eq!((flagged(&lab, &live).as_str(), generation(&lab, &live)), ("", None));
}

#[test]
fn a_flag_lasts_until_its_generation_is_reached() {
    let (mut lab, body) = (running(TALOS), edited(&[("1GiB", "2GiB")]));
    lab.accept(lab.plan(&body));
    let again = lab.plan(&body);
    assert_eq!((flagged(&lab, &again).as_str(), generation(&lab, &again)), ("w-0 w-1", None));
    assert_says(again, "update cluster k on  (live) still under way");

    lab.fail(lab.plan(&body));
    let retry = lab.plan(&body);
    assert_eq!((flagged(&lab, &retry).as_str(), generation(&lab, &retry)), ("w-0 w-1", Some(false)));
    lab.carry_out(retry);
    assert_empty(lab.plan(&body));
    assert_eq!(flagged(&lab, &lab.plan(&body.replace("count: 2", "count: 2, tags: a"))), "");
}

#[test]
fn commands_take_the_turn_unless_forced_and_leave_the_cluster_as_it_is() {
    let mut lab = running(TALOS);
    let (id, sealed) = (lab.object("cp-1").id, lab.state.stacks["lab"].target().clusters.clone());
    for operation in [Operation::Reboot(&id), Operation::Stop(&id)] {
        let (plan, by_force) = (lab.operate(operation), forced(&lab, operation));
        assert_eq!((flagged(&lab, &plan).as_str(), generation(&lab, &plan)), ("cp-1", Some(true)));
        assert_eq!((flagged(&lab, &by_force).as_str(), generation(&lab, &by_force)), ("", None));
        lab.carry_out(plan);
    }
    let start = lab.operate(Operation::Start(&id));
    assert_eq!((flagged(&lab, &start).as_str(), generation(&lab, &start)), ("", Some(true)));
    lab.carry_out(start);
    assert_eq!(
        (&lab.state.stacks["lab"].target().clusters, lab.state.stacks["lab"].target().first_boot.len()),
        (&sealed, 5)
    );
    assert_empty(lab.plan(TALOS));
}

#[test]
fn a_command_does_not_call_off_an_apply_that_is_under_way() {
    let mut lab = running(TALOS);
    lab.accept(lab.plan(&edited(&[("v1.11.5", "v1.11.6")])));
    assert_eq!(generation(&lab, &lab.operate(Operation::Reboot(&lab.object("w-0").id))), Some(false));
}

#[test]
fn repair_keeps_the_cluster_and_takes_no_turn() {
    let mut lab = running(TALOS);
    assert_empty(lab.operate(Operation::Repair));
    lab.meddle("w-0", |found| found.differences = vec![difference("cpus", "1", "2", true)]);
    let plan = lab.operate(Operation::Repair);
    assert_eq!((flagged(&lab, &plan).as_str(), generation(&lab, &plan)), ("", None));
    lab.carry_out(plan);
    lab.meddle("cp-0", |found| found.set_power(Power::Stopped));
    assert_eq!(changes(lab.operate(Operation::Repair)), ["update machine cp-0", "update cluster k"]);
    lab.carry_out(lab.operate(Operation::Repair));
    assert_empty(lab.plan(TALOS));
}

#[test]
fn a_successor_and_the_scratch_disks_wait_for_the_member_that_goes() {
    let body = edited(&[("count: 3", "count: 3, extra_disks: {tmp: {size: 1GiB, keep: false}}")]);
    let mut lab = running(&body);
    let old = lab.object("cp-1").id;
    assert_eq!(flagged(&lab, &forced(&lab, Operation::Replace(&old))), "cp-1");
    let plan = lab.operate(Operation::Replace(&old));
    assert_eq!((flagged(&lab, &plan).as_str(), generation(&lab, &plan)), ("-cp-1 cp-1", Some(true)));
    lab.accept(plan);
    for waiting in [lab.object("cp-1"), lab.object("cp-1/tmp"), lab.tombstone("cp-1/tmp")] {
        assert_eq!(waiting.after, [old.as_str()]);
    }
    assert_eq!(lab.object("k").cluster().unwrap().members[1].id, lab.object("cp-1").id);
}

#[test]
fn what_takes_the_address_or_goes_with_a_member_waits_for_it() {
    let extra = "count: 1, network: lan, ip: 192.168.1.20, storage: fast, extra_nics: {back: back}";
    let body =
        edited(&[("count: 2", extra), ("count: 3", "count: 3, network: lan"), ("networks:", "networks:\n  back:")]);
    let mut lab = running(&format!("pools: {{fast: {{path: /srv/fast}}}}\n{body}"));
    lab.accept(lab.plan(&edited(&[("count: 2", "count: 0"), ("machines:", "machines:\n  web: {ip: 192.168.1.20}")])));
    for waiting in [lab.object("web"), lab.tombstone("fast"), lab.tombstone("back")] {
        assert_eq!(lab.awaited(&waiting), ["machine w-0 on a"], "{}", waiting.name);
    }
}

#[test]
fn the_last_control_plane_is_replaced_only_by_force() {
    let lab = running(&edited(&[("count: 3", "count: 1")]));
    let id = lab.object("cp-0").id;
    assert_refused(lab.operate(Operation::Replace(&id)), "", "the last control plane");
    assert_eq!(flagged(&lab, &forced(&lab, Operation::Replace(&id))), "cp-0");
}

#[test]
fn no_control_plane_leaves_a_stopped_cluster() {
    let stopped = |count: &str| edited(&[("count: 3", &format!("count: {count}, power: stopped"))]);
    let mut lab = running(TALOS);
    assert_refused(lab.plan(&stopped("1")), "", "other control planes are stopped");
    lab.apply(&stopped("3"));
    assert_refused(lab.plan(&stopped("1")), "", "other control planes are stopped");
    assert_refused(lab.operate(Operation::Replace(&lab.object("cp-0").id)), "", "other control planes are stopped");
    lab.plan(&edited(&[("count: 3", "count: 1")])).unwrap();
}

#[test]
fn a_control_plane_that_was_deleted_by_hand_is_made_again_in_its_turn_with_the_current_config() {
    let mut lab = running(TALOS);
    ["cp-1", "w-1"].into_iter().for_each(|name| lab.remove(&lab.object(name)));
    let body = format!("{TALOS}      patches: {{machine: {{env: {{A: b}}}}}}");
    let plan = lab.plan(&body);
    assert_eq!((flagged(&lab, &plan).as_str(), generation(&lab, &plan)), ("cp-1", Some(false)));
    lab.carry_out(plan);
    assert_eq!(config(&lab, "cp-1").text("machine.env.A"), Some("b"));

    ["cp-0", "cp-1", "cp-2"].into_iter().for_each(|name| lab.remove(&lab.object(name)));
    assert_says(lab.plan(&body), "every control plane of cluster k is gone");
}

#[test]
fn a_drain_moves_members_in_their_turn_and_chains_none() {
    let libvirt = (Lab::new().with_host("b", "home"), TALOS.to_owned());
    let proxmox = (Lab::default().with_node("a", "pve").with_node("b", "pve"), TALOS.replace("br0", "vmbr0"));
    for (mut lab, body) in [libvirt, proxmox] {
        lab.drain("b", true);
        lab.apply(&body);
        lab.drain("b", false);
        lab.drain("a", true);
        let plan = lab.operate(Operation::Rehouse);
        assert_eq!((flagged(&lab, &plan).as_str(), generation(&lab, &plan)), ("cp-0 cp-1 cp-2 w-0 w-1", Some(true)));
        assert!(objects(&plan).filter(|it| !it.tombstone).all(|object| object.after.is_empty()));
        lab.carry_out(plan);
        assert_empty(lab.plan(&body));
    }
}

#[test]
fn taking_a_whole_cluster_out_flags_nothing_and_forgets_it_last() {
    let mut lab = running(TALOS);
    lab.accept(lab.plan(&edited(&[("count: 2", "count: 1")])));
    for plan in [lab.destroy(false), lab.plan("machines: {}")] {
        assert_eq!(flagged(&lab, &plan), "");
        assert_eq!(objects(&plan).find(|it| it.name == "k").unwrap().after.len(), 5);
        assert_eq!(changes(plan).last().unwrap(), "delete cluster k (destroy)");
    }
}
