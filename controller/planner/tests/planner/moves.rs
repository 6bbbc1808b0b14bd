//! Machines that change their libvirt host, and what they leave behind.

use crate::lab::*;
use steading_model::GIB;
use steading_model::state::Facts;
use steading_planner::Operation;

const URI: &str = "qemu+tls://b/system";

fn db(host: &str, settings: &str) -> String {
    let db = format!("host: {host}, storage: fast, extra_disks: {{data: 5GiB}}, {settings}");
    format!("pools: {{fast: {{path: /srv/fast}}}}\nmachines: {{db: {{{db}}}}}")
}

fn with_db(settings: &str) -> Lab {
    let mut lab = Lab::new().with_host("b", "home");
    lab.apply(&db("a", settings));
    lab
}

/// It has arrived on `b`, and the deletion of all that was on `a` has failed.
fn with_remnants() -> Lab {
    let mut lab = with_db("");
    for object in lab.accept(lab.plan(&db("b", ""))) {
        let (stack, arrived) = (lab.state.stacks.get_mut("lab").unwrap(), !object.tombstone);
        let facts = Facts {
            created: arrived,
            complete: arrived,
            failed: !arrived,
            settled: object.generation,
            ..Default::default()
        };
        stack.facts.insert(object.id.clone(), facts);
        stack.target.as_mut().unwrap().moves.clear();
        if arrived {
            lab.make(&object);
        }
    }
    lab
}

#[test]
fn a_move_takes_ids_addresses_networks_and_pools_along_and_deletes_the_old_last() {
    let mut lab = with_db("");
    let (machine, nic) = (lab.object("db"), lab.machine("db").nics[0].clone());
    insta::assert_snapshot!(text(lab.plan(&db("b", ""))));
    lab.accept(lab.plan(&db("b", "")));
    let (moved, remnant) = (lab.object("db"), lab.tombstone("db"));
    assert_eq!(
        (&moved.id, &remnant.id, remnant.generation),
        (&machine.id, &format!("{}@a", machine.id), moved.generation)
    );
    assert_eq!((&lab.machine("db").nics[0].mac, &lab.machine("db").nics[0].addresses), (&nic.mac, &nic.addresses));
    assert_eq!(lab.awaited(&moved), ["network default on b", "pool fast on b"]);
    assert_eq!(lab.awaited(&lab.tombstone("db/data")), ["machine db on b"]);
    assert_eq!(lab.awaited(&lab.tombstone("default")), ["machine db on a", "machine db on b"]);
    assert!(lab.awaited(&lab.tombstone("fast")).contains(&"disk db/data on a".into()));

    let mut lab = with_db("");
    lab.apply(&db("b", ""));
    assert_empty(lab.plan(&db("b", "")));
}

#[test]
fn a_running_machine_moves_live_once_the_hosts_are_found_to_reach_each_other() {
    for settings in ["", "tpm: true", "restart: manual"] {
        let mut lab = with_db(settings);
        lab.host("b").migration_uri = URI.into();
        let first = lab.plan(&db("b", settings));
        assert_eq!(steading_planner::migration_uris(&first, lab.world()), [URI]);
        assert_eq!(first.is_ok(), settings != "restart: manual");
        lab.host("a").reachable_uris = vec![URI.into()];
        assert_eq!(changes(lab.plan(&db("b", settings))).pop().unwrap(), "update machine db");
        lab.accept(lab.plan(&db("b", settings)));
        assert_eq!(lab.state.stacks["lab"].target().moves[&lab.object("db").id].uri, URI);
    }
    assert_says(with_db("power: stopped").plan(&db("b", "power: stopped")), "db on b (live) its disks are copied");
}

#[test]
fn what_would_lose_something_or_not_fit_does_not_move() {
    let refuse = |spoil: fn(&mut Lab), key: &str, words: &str| {
        let mut lab = with_db("");
        spoil(&mut lab);
        assert_refused(lab.plan(&db("b", "")), &format!("machines.db.{key}"), words);
    };
    refuse(|lab| lab.meddle("db", |found| found.snapshots = vec!["x".into()]), "host", "snapshots");
    refuse(|lab| lab.silence("b"), "host", "host b is unavailable");
    refuse(|lab| lab.host("a").volumes.clear(), "host", "disk db/data is not seen whole");
    refuse(|lab| lab.host("a").machines.clear(), "host", "machine db is not seen whole");
    refuse(|lab| drop(lab.accept(lab.plan(&db("a", "tags: a")))), "host", "work under way");
    refuse(|lab| lab.host("b").memory = GIB / 2, "memory", "need 1GiB");
    refuse(|lab| lab.host("b").free_space = [("/srv/fast".into(), 6 * GIB)].into(), "disk", "does not fit");
    assert_refused(
        with_db("").plan(&db("b", "").replace("data:", "other:")),
        "machines.db.host",
        "gain or lose a disk",
    );
}

#[test]
fn a_nat_network_follows_only_when_all_its_machines_do_and_a_group_goes_one_at_a_time() {
    let mut lab = Lab::new().with_host("b", "barn");
    lab.apply("machines: {web: {count: 2, site: home}}");
    let problems = lab.plan("machines: {web: {count: 2, each: {web-1: {host: b}}}}").unwrap_err();
    assert!(problems[0].help.contains("when all of its machines"), "{problems:?}");
    lab.accept(lab.plan("machines: {web: {count: 2, site: barn}}"));
    assert_eq!(lab.awaited(&lab.object("web-1")), ["machine web-0 on b", "network default on b"]);
}

#[test]
fn while_a_move_goes_on_the_same_spec_joins_it_and_all_else_is_refused() {
    let mut lab = with_db("");
    lab.accept(lab.plan(&db("b", "")));
    assert_eq!(lab.plan(&db("b", "")).unwrap().proposal.target, lab.state.stacks["lab"].target);
    let id = lab.object("db").id;
    for plan in
        [lab.plan(&db("a", "")), lab.plan(&db("b", "cpus: 2")), lab.destroy(false), lab.operate(Operation::Stop(&id))]
    {
        let problems = plan.unwrap_err();
        assert!(problems.len() == 1 && problems[0].help.contains("`steading run cancel 2`"), "{problems:?}");
    }
}

#[test]
fn a_remnant_goes_without_consent_only_while_the_real_one_is_seen_whole() {
    let mut lab = with_remnants();
    let expected = ["delete machine db", "delete disk db/data", "delete network default", "delete pool fast"];
    assert_eq!(changes(lab.plan(&db("b", ""))), expected);
    assert_eq!(changes(lab.destroy(true))[..2], ["delete machine db (destroy)"; 2]);
    lab.silence("b");
    assert!(changes(lab.plan(&db("b", ""))).iter().all(|it| !it.contains(" db") && it != "delete pool fast"));
    assert_says(lab.plan(&db("b", "")), "a move left a copy of disk db/data on a");

    let mut lab = with_remnants();
    lab.host("b").volumes.clear();
    assert_refused(lab.plan(&db("b", "")), "machines.db.extra_disks.data", "a move left a copy on a");
}

#[test]
fn a_machine_that_returns_has_its_old_remnants_deleted_first() {
    let mut lab = with_remnants();
    lab.accept(lab.plan(&db("a", "")));
    let (machine, objects) = (lab.object("db"), &lab.state.stacks["lab"].target().objects);
    let old = &objects[&format!("{}@a", machine.id)];
    assert!(old.after.is_empty() && lab.state.stacks["lab"].facts_of(old).settled < old.generation);
}

#[test]
fn a_machine_that_turns_up_on_another_host_is_not_made_a_second_time() {
    let mut lab = with_db("");
    let found = lab.host("a").machines.pop().unwrap();
    lab.host("b").machines.push(found);
    assert_refused(lab.plan(&db("a", "")), "machines.db", "not on host a but on b");
}

#[test]
fn the_copy_that_a_migration_by_hand_left_is_not_started() {
    let mut lab = with_db("");
    let migrated = lab.host("a").machines[0].clone();
    lab.host("a").machines[0].set_power(steading_model::inventory::Power::Stopped);
    assert_says(lab.plan(&db("a", "")), "power: stopped -> running");
    lab.host("b").machines.push(migrated);
    assert_refused(lab.plan(&db("a", "")), "machines.db", "host b has a VM with its ID");
}

#[test]
fn storage_does_not_change_until_the_remnants_are_gone() {
    let elsewhere = db("b", "").replace("storage: fast", "storage: default");
    assert_refused(with_remnants().plan(&elsewhere), "machines.db.storage", "a move's copy");
}

#[test]
fn a_detached_disk_is_listed_where_its_vm_has_taken_it_but_not_once_a_keeper_has_it() {
    let web = |host: &str, disks: &str| format!("machines: {{web: {{host: {host}, extra_disks: {{{disks}}}}}}}");
    for (location, is_drained, expected) in
        [("vm-100-disk-1", false, "pve2"), ("vm-100-disk-1", true, "pve2"), ("vm-800000001-disk-0", false, "pve1")]
    {
        let mut lab = Lab::default().with_node("pve1", "one").with_node("pve2", "one");
        lab.apply(&web("pve1", "data: 1GiB"));
        lab.apply(&web("pve1", ""));
        lab.views("pve1").flat_map(|seen| &mut seen.volumes).for_each(|found| found.location = location.into());
        lab.drain("pve1", is_drained);
        lab.accept(if is_drained { lab.operate(Operation::Rehouse) } else { lab.plan(&web("pve2", "")) });
        assert_eq!(lab.object("web/data").host, expected, "{location}");
    }
}
