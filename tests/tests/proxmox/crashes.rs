//! Whenever the agent or a worker is killed, and whichever answer is lost, the end is exactly one correct VM.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use steading_tests::proxmox::{
    Matching, NODES, Pve, Request, RequestFault, Stage, TEMPLATE, TaskFault, Version, options, spec,
};
use steading_tests::wait_until;

const FAR_CLONE: &str = "machines: {box: {image: template, host: pve2, proxmox: {vmid: 200}}}";
const IMPORT: &str =
    "machines: {box: {host: pve2, proxmox: {vmid: 200}, extra_disks: {data: {size: 8MiB, keep: false}}}}";

pub fn any_call(request: &Request) -> bool {
    !request.poll
}

pub fn any_change(request: &Request) -> bool {
    request.method != "GET"
}

/// Runs `steading ARGUMENTS`, and kills the node's agent when its `nth` such call has been carried out, before it has the
/// answer. The command must succeed. Returns whether there were that many.
#[track_caller]
pub fn crash_after(
    pve: &Pve<'_>,
    node: &'static str,
    nth: usize,
    selects: fn(&Request) -> bool,
    arguments: &str,
) -> bool {
    let (seen, killed) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(false)));
    let (count, is_dead) = (seen.clone(), killed.clone());
    pve.sim.after_each_request(move |request| {
        if request.via == node && selects(request) && count.fetch_add(1, SeqCst) + 1 == nth {
            println!("killing the agent after call {nth}: {} {} {:?}", request.method, request.path, request.params);
            wait_until("the agent is dead", || is_dead.load(SeqCst));
        }
    });
    let mut command = pve.desk().start(&format!("steading {arguments}"));
    wait_until("the call comes, or the command ends", || seen.load(SeqCst) >= nth || command.has_ended());
    pve.sim.after_each_request(|_| {});
    let struck = seen.load(SeqCst) >= nth;
    if struck {
        pve.agent(node).kill();
        killed.store(true, SeqCst);
        pve.start_agent(node, "");
    }
    killed.store(true, SeqCst);
    command.finish().exits(0);
    if struck {
        pve.wait_until_sound();
    }
    struck
}

#[track_caller]
fn assert_one_correct_vm(pve: &Pve<'_>, machines: &str) {
    assert_eq!(pve.vm_names(), ["s-box"]);
    pve.assert_whole("s-box", "pve2", "local-lvm");
    let disks = if machines == IMPORT { &["boot", "SEED", "data"][..] } else { &["boot", "SEED"] };
    let own = pve.volumes().iter().filter(|id| id.contains("vm-200-")).count();
    assert!(own == disks.len() && disks.iter().all(|disk| pve.slot("s-box", disk).is_some()), "{:?}", pve.vm("s-box"));
    assert_eq!(pve.image("s-box", "boot").size(), Some(16 << 20));
    assert!(pve.seed_file("s-box", "user-data").contains("box"));
    pve.assert_no_stray_volume();
    pve.desk().assert_settled(&spec(machines));
}

fn create_with_a_crash_after_each_call(pve: &Pve<'_>, machines: &str) {
    pve.host.write("s.yaml", spec(machines));
    for nth in 1.. {
        pve.desk().steading("plan s.yaml --out saved").exits(0);
        let struck = crash_after(pve, "pve2", nth, any_call, "apply saved --yes");
        assert_one_correct_vm(pve, machines);
        pve.destroy_without_trace("s");
        if !struck {
            return assert!(nth > 10, "a create cannot take so few calls");
        }
    }
}

/// Leaves VM 200 as a killed clone does.
fn kill_a_clone_by_hand(pve: &Pve<'_>, stage: Stage) {
    pve.sim.on_task("qmclone", stage, TaskFault::Kill);
    let clone = [("newid", "200"), ("name", "s-box"), ("description", "theirs"), ("full", "1")];
    pve.sim.api("POST", &format!("/nodes/pve1/qemu/{TEMPLATE}/clone"), &clone).unwrap_err();
    assert_eq!(pve.sim.vm(200).unwrap().config["lock"], "clone");
}

node_tests! {
    fn killing_the_agent_after_each_call_of_a_clone_from_another_node(host) {
        let pve = Pve::start(host, options(Version::V8, &NODES));
        pve.add_template("pve1", "nas");
        create_with_a_crash_after_each_call(&pve, FAR_CLONE);
    }

    fn killing_the_agent_after_each_call_of_an_import_with_an_extra_disk(host) {
        create_with_a_crash_after_each_call(&Pve::start(host, options(Version::V9, &["pve2"])), IMPORT);
    }

    fn a_task_that_outlives_the_agent_is_followed_to_its_end_and_not_repeated(host, version) {
        let pve = Pve::start(host, options(version, &NODES));
        pve.add_template("pve1", "local-lvm");
        for (kind, stage) in [("qmclone", Stage::Stub), ("qmclone", Stage::Described), ("qmigrate", Stage::Begun), ("qmstart", Stage::Begun)] {
            let count = || pve.sim.tasks().iter().filter(|task| task.kind == kind).count();
            let (earlier, held) = (count(), pve.sim.on_task(kind, stage, TaskFault::Hold));
            let apply = pve.begin_apply(&spec(FAR_CLONE));
            wait_until("the task is under way", || held.reached());
            pve.agent("pve2").kill();
            pve.sim.reset_counters();
            pve.start_agent("pve2", "");
            wait_until("the agent looks for it", || pve.sim.requests().iter().any(|it| it.path.ends_with("/tasks")));
            held.release();
            apply.finish().exits(0);
            assert_one_correct_vm(&pve, FAR_CLONE);
            assert!(kind == "qmclone" || count() == earlier + 1, "{kind} ran again");
            assert!(pve.sim.tasks().iter().all(|task| task.exit_status.as_deref() == Some("OK")), "{kind}");
            pve.destroy_without_trace("s");
        }
    }

    fn a_clone_of_ours_that_was_killed_is_unlocked_and_cleared_away(host, version) {
        let pve = Pve::start(host, options(version, &NODES));
        pve.add_template("pve1", "local-lvm");
        for (stage, with_agent) in [(Stage::Stub, false), (Stage::Copying, true), (Stage::Described, false), (Stage::Described, true)] {
            let killed = pve.sim.on_task("qmclone", stage, TaskFault::Kill);
            let answer = with_agent.then(|| pve.sim.on_request(Matching::next("POST", "/clone"), RequestFault::HoldAnswer));
            let apply = pve.begin_apply(&spec(FAR_CLONE));
            wait_until("the clone is killed", || killed.reached());
            answer.inspect(|answer| pve.crash_at(answer, "pve2"));
            apply.finish().exits(0);
            assert_one_correct_vm(&pve, FAR_CLONE);
            pve.destroy_without_trace("s");
        }
    }

    fn someone_elses_killed_clone_is_left_as_it_is(host, version) {
        let pve = Pve::start(host, options(version, &NODES));
        pve.add_template("pve1", "nas");
        host.write("s.yaml", spec(FAR_CLONE));
        for stage in [Stage::Stub, Stage::Described] {
            host.steading("plan s.yaml --out saved").exits(0);
            // It takes the VMID at the last moment, when the agent has already noted that it is about to.
            let ours = pve.sim.on_request(Matching::next("POST", "/qemu/9000/clone"), RequestFault::Hold);
            let apply = host.start("steading apply saved --yes");
            wait_until("the agent asks for a clone", || ours.reached());
            kill_a_clone_by_hand(&pve, stage);
            let before = (pve.sim.vm(200), pve.volumes());
            ours.release();
            apply.finish().exits(3).says("is not Steading's");
            host.steading("destroy s --yes").exits(0);
            assert_eq!((pve.sim.vm(200), pve.volumes()), before);
            assert_eq!(pve.sim.run("pve1", &["qm", "unlock", "200"]).code, 0);
            pve.api("DELETE", "/nodes/pve1/qemu/200", "destroy-unreferenced-disks=1");
        }
    }

    fn each_change_whose_answer_is_lost_is_looked_for_before_it_is_sent_again(host, version) {
        let pve = Pve::start(host, options(version, &NODES));
        pve.add_template("pve1", "nas");
        let cloning = [("POST", "/clone"), ("POST", "/move_disk"), ("PUT", "/config"), ("PUT", "/resize"), ("POST", "/start")];
        let importing = [("POST", "/qemu"), ("POST", "/config"), ("POST", "/template"), ("POST", "/clone"), ("POST", "/start")];
        for (machines, calls) in [(FAR_CLONE, cloning), (IMPORT, importing)] {
            let lose = |(method, path)| pve.sim.on_request(Matching::next(method, path), RequestFault::DropAnswer);
            let lost = calls.map(lose);
            host.apply(&spec(machines), "").exits(0);
            assert_one_correct_vm(&pve, machines);
            let lost_later = [("POST", "/stop"), ("DELETE", "/qemu/200")].map(lose);
            pve.destroy_without_trace("s");
            assert!(lost.iter().chain(&lost_later).all(|fault| fault.reached()), "{lost:?} {lost_later:?}");
        }
    }
}
