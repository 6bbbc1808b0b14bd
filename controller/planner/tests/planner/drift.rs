//! What was changed by hand, and `ignore`.

use crate::lab::*;
use steading_model::inventory::Power;
use steading_planner::Operation;

fn web(settings: &str) -> String {
    format!("networks: {{lan: {{}}}}\nmachines: {{web: {{extra_disks: {{data: 2GiB}}, {settings}}}}}")
}

fn with_web(settings: &str) -> Lab {
    let mut lab = Lab::new();
    lab.apply(&web(settings));
    lab
}

#[test]
fn a_difference_is_an_update_that_restarts_only_if_it_must() {
    let mut lab = with_web("");
    lab.meddle("web", |found| found.differences = vec![difference("autostart", "false", "true", false)]);
    assert_eq!(
        text(lab.plan(&web(""))),
        "update machine web on a (live) it was changed by hand\n  autostart: false -> true"
    );
    lab.meddle("web", |found| found.differences = vec![difference("cpus", "4", "1", true)]);
    assert_eq!(changes(lab.plan(&web(""))), ["update machine web (restart)"]);
    assert_eq!(changes(lab.plan(&web("restart: manual"))), ["update machine web"]);
    lab.meddle("web", |found| found.compared_with = 7);
    assert_empty(lab.plan(&web("")));
}

#[test]
fn a_disk_that_was_grown_by_hand_is_left_so_and_one_that_was_moved_is_fetched_back() {
    let mut lab = with_web("");
    let grown =
        [difference("disk", "20.5GiB", "10GiB", false), difference("extra_disks.data.size", "3GiB", "2GiB", false)];
    lab.meddle("web", |found| found.differences = grown.to_vec());
    lab.host("a").volumes[0].size *= 2;
    assert_empty(lab.plan(&web("")));
    assert_says(lab.plan(&web("")), "`disk` of machine web was grown by hand to 20.5GiB");

    lab.host("a").volumes[0].pool = "ssd".into();
    assert_eq!(changes(lab.plan(&web(""))), ["update disk web/data", "update machine web"]);
    lab.apply(&web(""));
    assert_eq!(lab.object("web/data").disk().unwrap().earlier_storages[0].platform_name, "ssd");
}

#[test]
fn a_disk_that_was_deleted_by_hand_is_made_again_with_its_machine() {
    let mut lab = with_web("");
    lab.host("a").volumes.clear();
    assert_eq!(changes(lab.plan(&web(""))), ["create disk web/data", "update machine web"]);
}

#[test]
fn an_ignored_key_is_neither_compared_nor_changed() {
    let ignore = "ignore: [memory, disk, storage, power, extra_nics]";
    let mut lab = with_web(ignore);
    lab.meddle("web", |found| found.differences = vec![difference("memory", "4GiB", "1GiB", true)]);
    lab.meddle("web", |found| found.set_power(Power::Stopped));
    assert_empty(lab.plan(&web(ignore)));
    assert_empty(lab.plan(&web(&format!("{ignore}, extra_nics: {{second: lan}}"))));
    let edited = web(&format!("{ignore}, memory: 2GiB, disk: 5GiB"));
    assert_says(lab.plan(&edited), "(live) memory, disk: applies at next replace");
    lab.accept(lab.plan(&edited));
    assert_eq!(lab.object("web").generation, 1);
    lab.accept(lab.plan(&web(&format!("{ignore}, tags: a"))));
    assert!(!lab.machine("web").is_to_run(), "another edit started it");
}

#[test]
fn a_repair_raises_generations_and_starts_but_never_restarts() {
    let mut lab = with_web("count: 3");
    assert_empty(lab.operate(Operation::Repair));
    lab.meddle("web-0", |found| found.differences = vec![difference("cpus", "4", "1", true)]);
    lab.meddle("web-1", |found| found.set_power(Power::Stopped));
    lab.remove(&lab.object("web-2"));
    assert_eq!(changes(lab.operate(Operation::Repair)), ["update machine web-0", "update machine web-1"]);
    lab.carry_out(lab.operate(Operation::Repair));
    assert_eq!((lab.object("web-0").generation, lab.machine("web-0").restarts), (2, 0));
    lab.meddle("web-0", |found| found.differences = vec![pending("cpus")]);
    assert_empty(lab.operate(Operation::Repair));
}

#[test]
fn a_repair_leaves_what_it_would_have_to_stop_or_make_and_what_a_run_has() {
    let spoilers: [fn(&mut Lab); 4] = [
        |lab| lab.host("a").volumes.clear(),
        |lab| lab.fail(lab.plan(&web("tags: a"))),
        |lab| drop(lab.accept(lab.plan(&web("}, db: {")))),
        |lab| {
            lab.apply(&web("power: stopped"));
            lab.meddle("web", |found| found.set_power(Power::Running));
        },
    ];
    for spoil in spoilers {
        let mut lab = with_web("");
        spoil(&mut lab);
        lab.meddle("web", |found| found.differences = vec![difference("autostart", "false", "true", false)]);
        assert_empty(lab.operate(Operation::Repair));
    }
}
