//! Consent, protection and kept disks.

use crate::lab::*;

const DB: &str = "pools: {fast: {path: /srv/fast}}\nmachines: {db: {storage: fast, extra_disks: {data: 5GiB}}}";
const NO_DB: &str = "machines: {web: {}}";

fn with_db() -> Lab {
    let mut lab = Lab::new();
    lab.apply(DB);
    lab
}

#[test]
fn a_kept_disk_and_its_pool_outlive_the_stack_and_return_to_a_machine_of_that_name() {
    let mut lab = with_db();
    let disk = lab.object("db/data");
    assert_eq!(changes(lab.destroy(false)), ["delete machine db (destroy)", "delete network default"]);
    lab.carry_out(lab.destroy(false));
    assert_empty(lab.destroy(false));
    assert_eq!(changes(lab.destroy(true)), ["delete disk db/data (destroy)", "delete pool fast"]);
    assert_eq!(changes(lab.plan(DB)), ["create network default", "create machine db"]);
    lab.apply(DB);
    assert_eq!(lab.object("db").machine().unwrap().extra_disks[0].platform_name, disk.platform_name);
}

#[test]
fn a_kept_disk_stays_whatever_hides_it() {
    let ways: [fn(&mut Lab); 4] = [
        |lab| lab.silence("a"),
        |lab| lab.host("a").storages[1].active = false,
        |lab| drop(lab.host("a").storages.pop()),
        |lab| lab.host("a").storages[1] = storage("a stranger's", "lab-fast", "/elsewhere"),
    ];
    for hide in ways {
        let mut lab = with_db();
        lab.host("a").volumes.clear();
        hide(&mut lab);
        for changes in [changes(lab.destroy(false)), changes(lab.plan(NO_DB))] {
            assert!(!changes.iter().any(|it| it.contains("db/data") || it.contains("delete pool")), "{changes:?}");
        }
    }
}

#[test]
fn a_pool_whose_definition_was_removed_cannot_be_pointed_elsewhere() {
    let mut lab = with_db();
    lab.remove(&lab.object("fast"));
    assert_refused(lab.plan(&DB.replace("/srv/fast", "/srv/new")), "pools.fast.path", "not supported yet");
    assert_eq!(changes(lab.plan(DB)), ["create pool fast"]);
}

#[test]
fn a_pool_that_holds_a_kept_disk_does_not_give_way_to_a_namesake() {
    let mut lab = with_db();
    lab.carry_out(lab.destroy(false));
    let namesake = "prefix: ''\npools: {lab-fast: {path: /srv/new}}\nmachines: {web: {}}";
    assert_refused(lab.plan(namesake), "pools.lab-fast", "lab-fast");
}

#[test]
fn a_kept_disk_draws_its_machine_to_its_host() {
    let mut lab = with_db().with_host("b", "home");
    lab.host("b").memory *= 2;
    lab.carry_out(lab.destroy(false));
    assert_says(lab.plan(DB), "create machine db on a");
    assert_refused(lab.plan(&DB.replace("{storage", "{host: b, storage")), "machines.db.host", "both a and b");
}

#[test]
fn a_kept_disk_on_another_host_is_not_replaced_by_an_empty_one() {
    let mut lab = with_db().with_host("b", "home");
    lab.carry_out(lab.destroy(false));
    lab.apply("machines: {db: {host: b}}");
    lab.remove(&lab.object("db"));
    assert_refused(lab.plan("machines: {db: {extra_disks: {data: 5GiB}}}"), "machines.db.host", "both b and a");
}

#[test]
fn what_a_failed_run_never_made_goes_without_consent_and_is_not_kept() {
    let mut lab = Lab::new();
    lab.fail(lab.plan(DB));
    let expected = ["delete machine db", "delete disk db/data", "delete network default", "delete pool fast"];
    assert_eq!(changes(lab.destroy(false)), expected);
    assert_eq!(lab.destroy(false).unwrap().proposal.assumed_uncreated.len(), 2);
}

#[test]
fn what_a_host_may_be_making_at_this_moment_counts_as_holding_data() {
    let mut lab = Lab::new();
    lab.accept(lab.plan(DB));
    let changes = changes(lab.destroy(false));
    assert!(changes.contains(&"delete machine db (destroy)".into()), "{changes:?}");
    assert!(!changes.iter().any(|change| change.starts_with("delete disk")), "{changes:?}");
}

#[test]
fn a_machine_that_is_already_gone_still_needs_consent_for_its_boot_disk() {
    let mut lab = with_db();
    lab.remove(&lab.object("db"));
    assert_eq!(changes(lab.destroy(false))[0], "delete machine db (destroy)");
}

#[test]
fn a_protected_machine_goes_only_after_an_apply_has_lifted_the_protection() {
    let mut lab = Lab::new();
    lab.apply("machines: {db: {protect: true}}");
    assert_refused(lab.plan(NO_DB), "", "db is protected");
    assert_refused(lab.destroy(true), "", "db is protected");
    lab.remove(&lab.object("db"));
    assert_refused(lab.destroy(true), "", "db is protected");
    lab.apply("machines: {db: {protect: false}}");
    assert_eq!(changes(lab.destroy(true))[0], "delete machine db (destroy)");
}

#[test]
fn protection_does_not_trap_a_machine_that_was_never_made() {
    let mut lab = Lab::new();
    lab.fail(lab.plan("machines: {db: {protect: true}}"));
    lab.accept(lab.destroy(false));
    lab.silence("a");
    lab.destroy(false).unwrap();
}

#[test]
fn a_deletion_that_failed_can_be_called_off() {
    let mut lab = with_db();
    lab.fail(lab.destroy(true));
    let plan = text(lab.plan(DB));
    assert_eq!(plan.matches("its deletion is called off").count(), 4, "{plan}");
    assert!(!plan.contains("first-boot"), "{plan}");
    lab.apply(DB);
    assert_empty(lab.plan(DB));
}

#[test]
fn a_pool_that_would_not_start_can_be_given_another_path() {
    let mut lab = Lab::new();
    lab.fail(lab.plan(DB));
    lab.make(&lab.object("fast"));
    lab.host("a").storages[1].active = false;
    let mended = DB.replace("/srv/fast", "/srv/new");
    lab.apply(&mended);
    assert_eq!(lab.host("a").storages[1].path, "/srv/new");
    assert_eq!(lab.object("db/data").disk().unwrap().storage().id, lab.object("fast").id);
    assert_empty(lab.plan(&mended));
}
