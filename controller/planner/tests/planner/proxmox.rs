//! VMIDs, networks and storages on Proxmox, and VMs that are not where they were.

use crate::lab::*;
use steading_model::GIB;
use steading_model::inventory::{Machine, Power};
use steading_planner::Operation;

pub fn cluster() -> Lab {
    Lab::default().with_node("pve1", "one").with_node("pve2", "one")
}

pub fn guest(vmid: u32, node: &str) -> Machine {
    Machine { id: format!("vmid:{vmid}"), vmid, node: node.into(), ..stranger("nas") }
}

fn add(lab: &mut Lab, found: &Machine) {
    lab.views("pve1").for_each(|seen| seen.machines.push(found.clone()));
}

fn vmid(lab: &Lab, name: &str) -> u32 {
    lab.machine(name).proxmox.unwrap().vmid
}

fn web(settings: &str) -> String {
    format!("machines: {{web: {{extra_disks: {{data: 1GiB}}, {settings}}}}}")
}

fn with_web(settings: &str) -> Lab {
    let mut lab = cluster();
    lab.apply(&web(settings));
    lab
}

#[test]
fn the_lowest_free_vmid_is_allocated_and_then_pinned() {
    let mut lab = cluster();
    add(&mut lab, &guest(200, "pve2"));
    lab.views("pve1").for_each(|seen| seen.cluster.as_mut().unwrap().lowest_vmid = 200);
    lab.host("pve2").cluster.as_mut().unwrap().stray_vmids = vec![201];
    lab.accept(lab.plan("name: other\nmachines: {db: {}}"));
    let spec = web("count: 2}, given: {proxmox: {vmid: 203}");
    lab.apply(&spec);
    assert_eq!(
        [vmid(&lab, "web-0"), vmid(&lab, "web-1"), lab.object("web-1/data").disk().unwrap().vmid],
        [204, 205, 205]
    );
    lab.views("pve1").for_each(|seen| seen.machines.retain(|found| found.vmid != 200));
    assert_empty(lab.plan(&spec));
    assert_empty(lab.plan(&spec.replace("proxmox: {vmid: 203}", "")));
    assert_refused(lab.plan(&spec.replace("203", "300")), "machines.given.proxmox.vmid", "cannot change from 203");
}

#[test]
fn a_vmid_or_name_that_someone_else_has_in_the_cluster_is_refused() {
    let mut lab = cluster().with_node("solo", "two");
    add(&mut lab, &guest(200, "pve2"));
    lab.host("pve1").cluster.as_mut().unwrap().stray_vmids = vec![201];
    let key = "machines.web.proxmox.vmid";
    assert_refused(lab.plan(&web("host: pve1, proxmox: {vmid: 200}")), key, "the guest nas on node pve2");
    assert_refused(lab.plan(&web("host: pve1, proxmox: {vmid: 201}")), key, "a volume");
    lab.plan(&web("host: solo, proxmox: {vmid: 200}")).unwrap();
    assert_refused(lab.plan("prefix: ''\nmachines: {nas: {host: pve1}}"), "machines.nas", "already has a VM named nas");
}

#[test]
fn of_two_stacks_that_planned_for_one_vmid_the_second_conflicts() {
    let mut lab = cluster();
    let second = lab.plan("name: other\nmachines: {db: {host: pve2}}").unwrap().proposal.target.unwrap();
    lab.accept(lab.plan(&web("host: pve1")));
    assert!(steading_planner::conflicts(&second, &lab.state)[0].message.contains("VMID 100 is taken"));
}

#[test]
fn a_deleted_machines_vmid_is_free_when_asked_for() {
    for (host, awaited) in [("pve1", 0), ("pve2", 1)] {
        let mut lab = with_web("host: pve1");
        assert_says(lab.plan("machines: {new: {}}"), "proxmox.vmid: 101");
        lab.accept(lab.plan(&format!("machines: {{new: {{host: {host}, proxmox: {{vmid: 100}}}}}}")));
        assert_eq!(lab.object("new").after.len(), awaited);
    }
}

#[test]
fn a_replacement_keeps_the_vmid_and_a_rename_is_live() {
    let mut lab = with_web("");
    assert_eq!(changes(lab.plan(&format!("prefix: x-\n{}", web("")))), ["update machine web"]);
    assert_eq!(changes(lab.plan(&web("proxmox: {pool: p}, protect: true"))), ["update machine web"]);
    assert_eq!(changes(lab.plan(&web("proxmox: {options: {vga: serial0}}"))), ["update machine web (restart)"]);
    lab.carry_out(lab.operate(Operation::Replace(&lab.object("web").id)));
    assert_eq!(vmid(&lab, "web"), 100);
    assert_empty(lab.plan(&web("")));
}

#[test]
fn pools_and_nat_networks_are_errors_there_and_placement_avoids_it() {
    let pool = format!("pools: {{fast: {{path: /srv/fast}}}}\n{}", web("storage: fast"));
    let nat = format!("networks: {{lan: {{}}}}\n{}", web(""));
    assert_refused(cluster().plan(&pool), "pools.fast", "makes no pools");
    assert_refused(cluster().plan(&nat), "networks.lan", "makes no NAT networks");
    let mut lab = cluster().with_host("z", "home");
    lab.host("z").memory = 2 * GIB;
    assert_says(lab.plan(&pool), "create machine web on z");
    assert_says(lab.plan(&nat), "create machine web on z");
    lab.host("z").memory = 64 * GIB;
    assert_says(lab.plan(&web("proxmox: {vmid: 300}")), "create machine web on pve1");
}

#[test]
fn a_storage_must_be_active_and_hold_disks_and_the_hints_are_proxmoxs() {
    let mut lab = Lab::default().with_node("pve1", "one");
    assert_says(lab.plan(&web("")), "storage: local-lvm");
    lab.host("pve1").storages[1].holds_disks = false;
    assert_refused(lab.plan(&web("storage: nfs")), "machines.web.storage", "content type `images`");
    lab.host("pve1").storages[0].active = false;
    assert!(lab.plan(&web("")).unwrap_err().iter().all(|problem| problem.help.contains("pvesm")));
}

#[test]
fn the_implicit_network_is_dhcp_on_vmbr0_and_ties_nothing() {
    for mut lab in [cluster(), cluster().with_host("z", "home")] {
        lab.apply(&web("count: 2, spread: host"));
        let nic = lab.machine("web-1").nics[0].clone();
        assert_eq!((nic.device(), nic.dhcp, lab.object("web-1").host.as_str()), ("vmbr0", true, "pve2"));
        assert_empty(lab.plan(&web("count: 2, spread: host")));
    }
    let existing = format!("networks: {{lan: {{mode: existing, name: vnet1}}}}\n{}", web(""));
    assert_refused(cluster().plan(&existing), "machines.web.network", "no bridge named vnet1");
}

#[test]
fn each_vlan_of_a_bridge_has_its_own_addresses() {
    let on = |stack: &str, vlan: u32| {
        let lan = format!("{{mode: bridge, bridge: vmbr1, vlan: {vlan}}}");
        format!("name: {stack}\nnetworks: {{lan: {lan}}}\n{}", web("ip: 192.0.2.9/24"))
    };
    let mut lab = cluster();
    lab.apply(&on("lab", 13));
    assert_empty(lab.plan(&on("lab", 13)));
    lab.plan(&on("other", 14)).unwrap();
    assert_refused(lab.plan(&on("other", 13)), "machines.web.ip", "lab/web");
}

#[test]
fn a_vm_takes_memory_only_on_its_own_node() {
    let mut lab = cluster();
    add(&mut lab, &Machine { memory: 12 * GIB, ..guest(200, "pve1") });
    assert_says(lab.plan(&web("memory: 16GiB")), "create machine web on pve2");
    assert_refused(lab.plan(&web("memory: 5GiB, host: pve1")), "machines.web.memory", "only 4GiB");
}

#[test]
fn the_record_follows_a_vm_that_is_found_on_another_node() {
    for settings in ["", "host: pve1, ignore: host"] {
        let mut lab = with_web(settings);
        lab.meddle("web", |found| found.node = "pve2".into());
        assert_says(lab.plan(&web(settings)), "web on pve2 (live) it was found on that node");
        lab.apply(&web(settings));
        let places = ["web", "web/data"].map(|name| (lab.object(name).host, lab.object(name).generation));
        assert_eq!(places, [("pve2".into(), 1), ("pve2".into(), 1)]);
        assert_empty(lab.plan(&web(settings)));
        lab.meddle("web", |found| found.node = "pve9".into());
        assert_eq!(text(lab.plan(&web(settings))), "notice: machine web is on node pve9, and is left there");
    }
}

#[test]
fn a_vm_is_migrated_to_the_host_that_the_spec_names() {
    let mut lab = with_web("host: pve1");
    assert_says(lab.plan(&web("host: pve2")), "web on pve2 (live) it is migrated within its cluster");
    lab.meddle("web", |found| found.node = "pve2".into());
    assert_says(lab.plan(&web("host: pve1")), "found on node pve2, and is migrated back because `host` says pve1");
    lab.apply(&web("host: pve1"));
    assert!(lab.machine("web").proxmox.unwrap().migrate && lab.state.stacks["lab"].target().moves.is_empty());
    lab.apply(&web("host: pve1, tags: a"));
    assert!(!lab.machine("web").proxmox.unwrap().migrate);
}

#[test]
fn machines_that_ha_has_brought_together_do_not_hold_up_the_plan() {
    let (mut lab, spec) = (with_web("count: 2, spread: host"), web("count: 2, spread: host"));
    lab.meddle("web-1", |found| found.node = "pve1".into());
    lab.apply(&spec);
    assert_empty(lab.plan(&spec));
    assert_says(lab.plan(&spec), "have come to share the host pve1");
}

#[test]
fn a_move_to_another_cluster_is_a_copy_that_keeps_its_vmid_if_that_is_free() {
    for (taken, expected) in [(200, 100), (100, 101)] {
        let mut lab = with_web("host: pve1, tpm: true").with_node("solo", "two");
        lab.host("solo").machines.push(guest(taken, "solo"));
        let spec = web("host: solo, tpm: true}, new: {host: pve1");
        assert_says(lab.plan(&spec), "web on solo (restart) it is stopped while its disks are copied");
        lab.apply(&spec);
        let moved = lab.machine("web").proxmox.unwrap();
        assert_eq!((moved.cluster.as_str(), moved.vmid, moved.migrate), ("two", expected, false));
        assert_eq!((lab.object("web/data").disk().unwrap().vmid, vmid(&lab, "new")), (expected, 101));
        assert_empty(lab.plan(&spec));
    }
}

#[test]
fn a_dead_node_or_a_lost_quorum_makes_nothing_absent() {
    let mut lab = with_web("host: pve1");
    lab.meddle("web", |found| found.set_power(Power::Unknown));
    lab.views("pve1").for_each(|seen| seen.volumes.clear());
    assert_empty(lab.plan(&web("host: pve1")));
    assert_refused(lab.plan(&web("host: pve2")), "machines.web.host", "its node does not answer");
    for seen in lab.views("pve1") {
        seen.machines.clear();
        seen.cluster.as_mut().unwrap().quorate = false;
    }
    assert_empty(lab.plan(&web("host: pve1")));
    assert_says(lab.plan(&web("host: pve1}, db: {host: pve1")), "has lost quorum: 1 of these changes will wait");
}

#[test]
fn a_silent_node_is_planned_for_as_far_as_its_siblings_or_the_record_tell() {
    let mut lab = cluster();
    add(&mut lab, &guest(100, "pve1"));
    lab.silence("pve1");
    assert_says(lab.plan(&web("host: pve1")), "proxmox.vmid: 101");
    assert_refused(lab.plan("prefix: ''\nmachines: {nas: {host: pve1}}"), "machines.nas", "already has a VM");
    lab.silence("pve2");
    assert_refused(lab.plan(&web("host: pve1")), "machines.web.storage", "not known");
    assert_refused(lab.plan(&web("host: pve1, storage: nfs")), "machines.web.proxmox.vmid", "no free VMID is known");
    assert_says(lab.plan(&web("host: pve1, storage: nfs, proxmox: {vmid: 300}")), "will wait for it");

    let mut lab = with_web("");
    lab.silence("pve1");
    assert_empty(lab.plan(&web("")));
    lab.silence("pve2");
    assert_empty(lab.plan(&web("")));
    assert_says(lab.plan(&web("}, db: {host: pve1, proxmox: {vmid: 300}")), "storage: local-lvm");
}

#[test]
fn a_vm_that_ha_took_from_a_dead_node_is_known_by_vmid_and_name() {
    let spec = format!("networks: {{lan: {{mode: bridge, bridge: vmbr0}}}}\n{}", web("ip: 192.0.2.9/24"));
    let mut lab = cluster();
    lab.apply(&spec);
    lab.meddle("web", |found| found.node = "pve2".into());
    lab.silence("pve1");
    assert_says(lab.plan(&spec), "web on pve2 (live) it was found on that node");
    lab.meddle("web", |found| found.platform_name = "another".into());
    assert_empty(lab.plan(&spec));
}

#[test]
fn a_kept_disk_returns_to_its_machine_on_any_node_of_its_cluster() {
    let mut lab = with_web("host: pve2").with_node("solo", "two");
    let disk = lab.object("web/data").id;
    lab.carry_out(lab.destroy(false));
    assert_says(lab.plan(&web("")), "create machine web on pve2");
    assert_refused(lab.plan(&web("host: solo")), "machines.web.host", "both pve2 and solo");
    lab.apply(&web("host: pve1"));
    assert_eq!((lab.object("web/data").id, lab.object("web/data").host), (disk, "pve1".into()));
}
