//! Plans that follow from a command.

use crate::lab::*;
use steading_model::GIB;
use steading_model::inventory::Power;
use steading_planner::Operation::{Reboot, RemoveDisk, Replace, Start, Stop};

fn db(settings: &str) -> String {
    let disks = "extra_disks: {data: 5GiB, tmp: {size: 1GiB, keep: false}}";
    format!("pools: {{fast: {{path: /srv/fast}}}}\nmachines: {{db: {{storage: fast, {disks}, {settings}}}, web: {{}}}}")
}

fn with_db(settings: &str) -> (Lab, String) {
    let mut lab = Lab::new();
    lab.apply(&db(settings));
    let id = lab.object("db").id;
    (lab, id)
}

#[test]
fn a_stop_holds_until_a_start_or_an_edit_to_power() {
    let (mut lab, id) = with_db("");
    assert_empty(lab.operate(Start(&id)));
    assert_eq!(changes(lab.operate(Stop(&id))), ["update machine db (restart)"]);
    lab.carry_out(lab.operate(Stop(&id)));
    assert_empty(lab.operate(Stop(&id)));
    assert_empty(lab.plan(&db("")));
    assert_says(lab.plan(&db("")), "db was stopped by command");
    lab.apply(&db("cpus: 2"));
    assert!(!lab.machine("db").is_to_run());
    assert_refused(lab.operate(Reboot(&id)), "", "db is not running");

    lab.apply(&db("power: stopped"));
    lab.carry_out(lab.operate(Start(&id)));
    assert_empty(lab.plan(&db("power: stopped")));
    lab.apply(&db(""));
    assert_eq!((lab.machine("db").stopped_by_command, lab.machine("db").is_to_run()), (None, true));
}

#[test]
fn a_command_touches_nothing_else_but_carries_on_what_a_run_has_begun() {
    let (mut lab, id) = with_db("");
    lab.meddle("web", |found| found.set_power(Power::Stopped));
    assert_eq!(changes(lab.operate(Reboot(&id))), ["update machine db (restart)"]);
    lab.accept(lab.plan(&db("").replace(", web: {}", "")));
    assert_eq!(
        changes(lab.operate(Stop(&id))),
        ["delete machine web", "update network default", "update machine db (restart)"]
    );
    let before = lab.state.stacks["lab"].target().clone();
    lab.accept(lab.operate(Stop(&id)));
    let after = lab.state.stacks["lab"].target();
    assert!(before.objects.values().all(|object| object.id == id || after.objects[&object.id] == *object));
    assert_eq!(before.first_boot, after.first_boot);
}

#[test]
fn a_reboot_restarts_even_a_manual_machine_and_force_lasts_one_generation() {
    let (mut lab, id) = with_db("restart: manual");
    lab.carry_out(steading_planner::operate("lab", Reboot(&id), true, lab.world(), [0; 32]));
    assert_eq!((lab.machine("db").restarts, lab.machine("db").force_stop), (1, true));
    assert_empty(lab.plan(&db("restart: manual")));
    lab.apply(&db("restart: manual, tags: a"));
    assert!(!lab.machine("db").force_stop);
}

#[test]
fn a_forced_stop_overtakes_one_that_the_guest_ignores() {
    let (mut lab, id) = with_db("");
    lab.accept(lab.operate(Stop(&id)));
    lab.accept(steading_planner::operate("lab", Stop(&id), true, lab.world(), [0; 32]));
    assert_eq!((lab.object("db").generation, lab.machine("db").force_stop), (3, true));
}

#[test]
fn a_start_needs_memory_and_makes_nothing_that_is_gone() {
    let (mut lab, id) = with_db("power: stopped, memory: 16GiB");
    assert_refused(lab.operate(Start(&id)), "machines.db.memory", "only 15GiB");
    lab.host("a").volumes.clear();
    assert_refused(lab.operate(Start(&id)), "", "disk db/data is not on host a");
}

#[test]
fn a_replacement_inherits_all_but_the_boot_disk_and_the_disks_that_are_not_kept() {
    let (mut lab, id) = with_db("");
    lab.host("a").storages[1].free = GIB;
    let (old, plan) = (lab.machine("db"), lab.operate(Replace(&id)));
    let expected =
        ["delete machine db (destroy)", "delete disk db/tmp (destroy)", "create disk db/tmp", "create machine db"];
    assert_eq!(changes(lab.operate(Replace(&id))), expected);
    let inherited = plan.as_ref().unwrap().inherited_first_boot.clone();
    lab.carry_out(plan);

    let new = lab.machine("db");
    assert_eq!(inherited, [(lab.object("db").id, id)].into());
    assert_eq!((&new.instance_id, &new.nics, &new.extra_disks[0]), (&old.instance_id, &old.nics, &old.extra_disks[0]));
    assert!(new.volume_stem != old.volume_stem && new.extra_disks[1].platform_name != old.extra_disks[1].platform_name);
    assert_empty(lab.plan(&db("")));
}

#[test]
fn a_protected_machine_is_not_replaced() {
    let (lab, id) = with_db("protect: true");
    assert_refused(lab.operate(Replace(&id)), "", "db is protected, and cannot be replaced");
}

#[test]
fn only_a_disk_that_no_machine_has_is_removed_and_the_last_takes_a_destroyed_stacks_pool_along() {
    let (mut lab, _) = with_db("");
    let disk = lab.object("db/data").id;
    assert_refused(lab.operate(RemoveDisk(&disk)), "", "attached to machine db");
    lab.carry_out(lab.destroy(false));
    assert_eq!(changes(lab.operate(RemoveDisk(&disk))), ["delete disk db/data (destroy)", "delete pool fast"]);
    assert!(lab.operate(RemoveDisk(&disk)).unwrap().proposal.target.unwrap().destroyed);
}

#[test]
fn a_machine_is_shown_with_its_defaults() {
    let settings = steading_planner::settings(&with_db("").0.object("db"));
    let value = |key: &str| settings.iter().find(|it| it.key == key).map(|it| it.new.as_str());
    assert_eq!([value("autostart"), value("extra_disks.data.size"), value("tags")], [Some("true"), Some("5GiB"), None]);
}
