//! Consent, protection and kept disks.

use crate::lab::*;
use steading_model::GIB;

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
    assert_refused(lab.plan(&DB.replace("/srv/fast", "/srv/new")), "pools.fast.path", "cannot change");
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

#[test]
fn protection_covers_the_disks_that_are_not_kept() {
    let mut lab = Lab::new();
    lab.apply("machines: {db: {protect: true, extra_disks: {tmp: {size: 1GiB, keep: false}}}}");
    assert_refused(lab.plan("machines: {db: {protect: true}}"), "", "its disk db/tmp would be deleted");
    assert_refused(lab.plan("machines: {db: {}}"), "", "db is protected");
}

#[test]
fn growth_is_live_raises_the_machine_too_and_needs_only_the_added_room() {
    let mut lab = with_db();
    lab.host("a").storages[1].free = 6 * GIB;
    assert_refused(lab.plan(&DB.replace("5GiB", "12GiB")), "machines.db.extra_disks.data.size", "12GiB does not fit");
    assert_eq!(changes(lab.plan(&DB.replace("5GiB", "10GiB"))), ["update disk db/data", "update machine db"]);
    lab.apply(&DB.replace("5GiB", "10GiB"));
    assert_eq!((lab.object("db").generation, lab.machine("db").extra_disks[0].size), (2, 10 * GIB));
}

#[test]
fn a_disk_remembers_every_storage_that_it_may_be_on_until_it_has_arrived() {
    let mut lab = with_db();
    lab.host("a").storages.push(storage("ssd", "ssd", "/ssd"));
    let on = |storage: &str| format!("machines: {{db: {{storage: {storage}, extra_disks: {{data: 5GiB}}}}}}");
    let earlier = |lab: &Lab| {
        let both = [lab.machine("db").earlier_storages, lab.object("db/data").disk().unwrap().earlier_storages.clone()];
        both.map(|storages| storages.into_iter().map(|it| it.platform_name).collect::<Vec<_>>().join(" "))
    };
    assert_eq!(changes(lab.plan(&on("ssd"))), ["delete pool fast", "update disk db/data", "update machine db"]);
    lab.fail(lab.plan(&on("ssd")));
    assert_eq!(lab.awaited(&lab.object("fast")), ["disk db/data on a", "machine db on a"]);
    lab.fail(lab.plan(&on("default")));
    assert_eq!(earlier(&lab), ["lab-fast ssd"; 2]);
    assert_eq!(lab.awaited(&lab.object("fast")).len(), 2);
    assert!(!changes(lab.destroy(false)).contains(&"delete pool fast".into()), "the kept disk is still in it");

    lab.apply(&on("default"));
    assert_empty(lab.plan(&on("default")));
    lab.apply(&on("default").replace("5GiB", "6GiB"));
    assert_eq!(earlier(&lab), [""; 2]);
}

#[test]
fn a_storage_move_needs_room_another_folder_and_no_snapshots() {
    let mut lab = with_db();
    let moved = DB.replace("storage: fast", "storage: default");
    assert_refused(
        lab.plan(&DB.replace("{fast:", "{quick:").replace(": fast", ": quick")),
        "pools.quick.path",
        "already",
    );
    lab.host("a").storages[0].free = 8 * GIB;
    assert_refused(lab.plan(&moved), "machines.db.storage", "does not fit");
    lab.meddle("db", |found| found.snapshots = vec!["monday".into()]);
    assert_refused(lab.plan(&moved), "machines.db.extra_disks.data.storage", "snapshots: monday");
}

#[test]
fn a_kept_disk_that_is_gone_is_not_made_again_for_nobody() {
    let mut lab = with_db();
    lab.apply(NO_DB);
    lab.host("a").volumes.clear();
    assert_empty(lab.plan(NO_DB));
    assert_says(lab.plan(NO_DB), "`steading disk remove db/data` forgets it");
}
