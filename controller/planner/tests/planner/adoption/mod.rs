//! Adopting what is there already, living with it, and handing it back.

mod printing;
mod scene;

use crate::lab::{self, Lab, assert_empty, assert_refused, assert_says, changes};
use scene::*;
use steading_model::GIB;
use steading_model::target::{Handover, Reservation, nic::Attachment};
use steading_planner::{Operation, forget, release};

/// The VM `web` with the disk `data`, on the host `a`.
fn one() -> Lab {
    let mut web = vm(1, "web");
    let data = add_disk(&mut web, 2, "vdb", 5 * GIB);
    Lab::new().with_host("b", "home").having("a", [web, data])
}

fn web(settings: &str) -> String {
    format!(
        "version: 1\nname: lab\nprefix: ''\nimages: {{os: 'https://example.net/os'}}\n\
         networks: {{default: {{mode: existing}}}}\nmachines:\n  web:\n    {settings}\n    adopt: {}\n    \
         extra_disks: {{data: {{adopt: /disks/2.img, size: 5GiB}}}}",
        uuid(1)
    )
}

fn adopted() -> Lab {
    let mut lab = one();
    lab.adopt(&web(""));
    lab
}

#[test]
fn what_the_spec_leaves_out_is_as_it_was_found_and_disks_are_kept() {
    let mut lab = one();
    assert_eq!(steading_planner::query("lab", Some(&load(&web(""))), &lab.state).describe, [uuid(1)]);
    assert_eq!(changes(lab.plan_text(&web("image: os"))), ["adopt disk web/data", "adopt machine web"]);
    lab.adopt(&web("image: os"));
    let (object, machine) = (lab.object("web"), lab.machine("web"));
    assert_eq!((object.id, &*object.host, object.generation), (uuid(1), "a", 1));
    assert_eq!((machine.cpus, machine.disk_size, &*machine.machine_type), (2, 20 * GIB, "pc-q35-7.2"));
    assert!(machine.keeps_disk && !machine.cloud_init && machine.addresses().next().is_none());
    assert!(steading_planner::query("lab", Some(&load(&web(""))), &lab.state).describe.is_empty());
    assert_eq!(changes(lab.destroy(false)), ["delete machine web (destroy)"]);
    assert_says(lab.destroy(false), "its boot disk /disks/1.qcow2 is left where it is");
}

#[test]
fn each_difference_is_refused_by_name() {
    let lab = one();
    let refused =
        |text: &str, key: &str, words| assert_refused(lab.plan_text(text), &format!("machines.web.{key}"), words);
    let edited = web("cpus: 4\n    memory: 2GiB\n    power: stopped");
    refused(&edited, "cpus", "is 2 at host a, and 4 in the spec");
    refused(&edited, "memory", "is 1GiB at host a, and 2GiB in the spec");
    refused(&edited, "power", "is running");
    refused(&web("").replace("prefix: ''", ""), "vm_name", "is web at host a, and lab-web in the spec");
    refused(&web("").replace("5GiB", "6GiB"), "extra_disks.data.size", "6GiB");
    refused(&web("").replace("extra_disks", "#"), "extra_disks.vdb", "is attached at host a, and nothing");
    refused(&web("").replace("2.img", "3.img"), "extra_disks.data.adopt", "is not an extra disk of web");
    refused(&web("host: b"), "adopt", "is at host a, and not where the spec puts it");
}

#[test]
fn what_is_not_seen_or_not_free_is_not_adopted_and_never_made() {
    assert_refused(Lab::new().plan_text(&web("")), "machines.web.adopt", "was not found");
    let mut lab = one();
    lab.host("a").descriptions[0].obstacle = "it is a template".into();
    assert_refused(lab.plan_text(&web("")), "machines.web.adopt", "cannot be adopted: it is a template");
    lab.silence("a");
    assert_refused(lab.plan_text(&web("")), "machines.web.adopt", "host a is unavailable (it is offline)");

    let mut lab = adopted();
    let other = web("").replace("name: lab", "name: other");
    assert_refused(lab.plan_text(&other), "machines.web.adopt", "it is machine web of stack lab");
    assert!(lab.import().remarks.concat().contains("web is left out: it is machine web of stack lab"));
    let rival = one().plan_text(&other).unwrap().proposal.target.unwrap();
    assert!(!steading_planner::conflicts(&rival, &lab.state).is_empty());
    lab.remove(&lab.object("web"));
    assert_refused(lab.plan_text(&web("")), "machines.web.adopt", "is gone from host a");
}

#[test]
fn a_machine_of_the_stack_is_not_swapped_for_another_vm() {
    let mut lab = one();
    lab.apply("machines: {web: {host: b}}");
    assert_refused(lab.plan_text(&web("")), "machines.web.adopt", "this stack has a machine web already");
}

#[test]
fn an_adoption_that_failed_is_tried_again_or_called_off_and_nothing_is_deleted() {
    let mut lab = one();
    lab.accept(lab.plan_text(&web("")));
    let inventory = lab.host("a").clone();
    lab.silence("a");
    lab.fail(lab.plan_text(&web("")));
    assert_eq!((lab.object("web").generation, lab.object("web").handover()), (1, Handover::Adopt));
    lab.inventories.insert("a".into(), Ok(inventory));
    assert_eq!(changes(lab.destroy(true)), ["release machine web", "release disk web/data"]);
    assert_refused(lab.operate(Operation::Stop(&uuid(1))), "", "is being adopted");
    lab.adopt(&web(""));
    assert_eq!(lab.object("web").generation, 2);
}

#[test]
fn later_edits_are_ordinary_but_what_was_adopted_stays_where_it_is() {
    let mut lab = adopted();
    assert_refused(lab.plan_text(&web("host: b")), "machines.web.host", "moves only within a Proxmox cluster");
    lab.host("a").storages.push(lab::storage("other", "fast", "/fast"));
    assert_refused(lab.plan_text(&web("storage: fast")), "machines.web.storage", "stays where it is");
    assert_eq!(changes(lab.plan_text(&web("cpus: 4"))), ["update machine web (restart)"]);
    lab.carry_out(lab.plan_text(&web("cpus: 4")));
    assert_eq!((lab.object("web").handover(), lab.object("web").adopted), (Handover::None, uuid(1)));
    lab.meddle("web", |found| found.differences = vec![lab::difference("memory", "2GiB", "1GiB", true)]);
    assert_says(lab.plan_text(&web("")), "it was changed by hand");
    lab.meddle("web", |found| found.differences.clear());

    let renamed = web("renamed_from: web").replace("  web:", "  www:");
    lab.carry_out(lab.plan_text(&renamed));
    assert_eq!((lab.object("www").id, lab.object("www/data").adopted), (uuid(1), "/disks/2.img".into()));
    assert_empty(lab.plan_text(&renamed));
}

#[test]
fn a_replacement_needs_an_image_and_is_steadings_own_though_adopt_stays_in_the_spec() {
    let mut lab = adopted();
    assert_refused(lab.operate(Operation::Replace(&uuid(1))), "", "has no image");
    assert_says(lab.plan_text(&web("image: os")), "applies at next replace");
    lab.carry_out(lab.plan_text(&web("image: os")));
    assert!(!lab.machine("web").cloud_init && lab.object("web").generation == 1);

    let plan = lab.operate(Operation::Replace(&uuid(1)));
    assert_eq!(plan.as_ref().unwrap().inherited_first_boot.len(), 1);
    lab.carry_out(plan);
    lab.host("a").descriptions.clear();
    let heir = lab.machine("web");
    assert!(!lab.object("web").is_adopted() && heir.cloud_init && !heir.keeps_disk && heir.adopted_disk.is_empty());
    assert_eq!(heir.extra_disks[0].adopted, "/disks/2.img");
    assert_empty(lab.plan_text(&web("image: os")));
}

#[test]
fn on_proxmox_a_vmid_is_adopted_on_its_node_and_may_migrate() {
    let nodes = Lab::default().with_node("p1", "c").with_node("p2", "c").with_node("q1", "d");
    let mut lab = nodes.having("p2", [on_proxmox(vm(1, "lab-web"), 101)]).having("q1", [on_proxmox(vm(2, "x"), 101)]);
    let spec = |host| format!("version: 1\nname: lab\nmachines: {{web: {{adopt: 101, {host}}}}}");
    assert_refused(lab.plan_text(&spec("")), "machines.web.adopt", "is not unique");
    lab.adopt(&spec("host: p2"));
    assert_says(lab.plan_text(&spec("host: p1")), "it is migrated within its cluster");
    assert_says(lab.destroy(false), "its boot disk stays with the VM, which is stopped and named left-101");
}

#[test]
fn a_vm_with_no_nic_is_adopted_without_a_network_and_can_be_given_one() {
    let mut lab = Lab::new().having("a", [edited(vm(1, "vault"), |it| it.nics.clear())]);
    let text = lab.import().text;
    lab.adopt(&text);
    assert!(lab.machine("vault").nics.is_empty());
    let wired = text.replace("network: none", "network: default") + "networks: {default: {mode: existing}}";
    lab.carry_out(lab.plan_text(&wired));
    assert_eq!(lab.machine("vault").nics.len(), 1);
}

#[test]
fn adopting_a_network_adds_and_drops_no_reservation_and_no_address() {
    let held =
        |address: &str, mac: &str| Reservation { address: address.into(), mac: mac.into(), hostname: "theirs".into() };
    let reservations = vec![held("10.5.0.10", "02:00:00:00:00:01"), held("10.5.0.11", "02:00:00:00:09:09")];
    let network = nat(9, "lan", "10.5.0.1/24", reservations.clone());
    let on_it = |number, name, addresses| {
        edited(vm(number, name), |it| {
            (it.nics[0].attachment, it.nics[0].addresses) = (Some(Attachment::Network(refer(&network))), addresses)
        })
    };
    let vms = [
        on_it(1, "fixed", vec![address("10.5.0.10")]),
        on_it(2, "leased", vec![]),
        on_it(3, "own", vec![address("10.5.0.50")]),
    ];
    let mut lab = Lab::new().having("a", vms.into_iter().chain([network.clone()]));
    let text = lab.import().text;
    lab.host("a").descriptions[3].shared = true;
    assert_refused(lab.plan_text(&text), "networks.lan.adopt", "something else uses it too");
    lab.host("a").descriptions[3].shared = false;
    lab.adopt(&text);
    assert_eq!(lab.object("lan").network().unwrap().reservations, reservations[..1]);
    assert_eq!(lab.addresses("leased"), [""; 0]);

    lab.host("a").networks.last_mut().unwrap().reservations = reservations;
    lab.meddle("leased", |found| found.nics[0].addresses = vec!["10.5.0.12".into()]);
    lab.carry_out(lab.plan_text(&format!("{text}  new: {{disk: 1GiB}}")));
    assert_eq!(lab.addresses("new"), ["10.5.0.13"]);
    assert_eq!(lab.object("lan").network().unwrap().reservations.len(), 2);
}

#[test]
fn a_stack_is_released_whole_and_a_machine_with_its_disks_unless_its_host_is_silent() {
    let mut lab = Lab::new();
    let spec = "machines: {web: {protect: true, extra_disks: {data: 1GiB}}}";
    let hand_back = |lab: &Lab| release(&lab.state.stacks["lab"], lab.world());
    let let_go = |lab: &Lab| Ok(forget(&lab.state.stacks["lab"], &lab.object("web").id, lab.world()));
    lab.accept(lab.plan(spec));
    assert_refused(hand_back(&lab), "", "is in the middle of a change");
    lab.apply(spec);
    assert_eq!(changes(hand_back(&lab)), ["release machine web", "release disk web/data", "release network default"]);
    assert_eq!(changes(let_go(&lab)), ["release machine web", "release disk web/data"]);
    lab.silence("a");
    assert_empty(let_go(&lab));
    assert_says(hand_back(&lab), "host a is unavailable");

    lab.accept(hand_back(&lab));
    assert_refused(lab.plan(spec), "machines.web", "is being handed back");
    assert!(changes(lab.destroy(true)).iter().all(|change| change.starts_with("release")));
}

#[test]
fn only_an_adopted_server_can_do_without_an_image() {
    let planned = crate::cloud::region().plan(&crate::cloud::web("image: null, disk: 10GiB"));
    assert_refused(planned, "machines.web.disk", "a server cannot boot from a blank disk");
}
