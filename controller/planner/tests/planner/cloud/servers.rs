//! Flavors, images, disks and commands.

use super::*;
use crate::lab::*;
use steading_planner::Operation;

const FLAVOR: &str = "machines.web.openstack.flavor";

#[test]
fn the_smallest_flavor_that_fits_is_taken_and_kept() {
    for (settings, flavor) in [("", "d2-2"), ("cpus: 2", "d2-8"), ("disk: 30GiB", "d2-8"), ("memory: 8GiB", "r2-30")] {
        assert_eq!(applied(&web(settings)).server("web").flavor, flavor, "{settings}");
    }
    assert_refused(region().plan(&web("cpus: 5")), FLAVOR, "no flavor of site one has 5 CPUs");

    let mut lab = applied(&web("cpus: 2, storage: fast"));
    lab.region().flavors.retain(|flavor| flavor.name != "d2-8");
    assert_empty(lab.plan(&web("cpus: 2")));
    assert_empty(lab.plan(&web("openstack: {flavor: d2-8}")));
    assert_says(lab.plan(&web("cpus: 1")), "keeps its flavor d2-8, though d2-2 would do");
    assert_refused(lab.operate(Operation::Replace(&lab.object("web").id)), FLAVOR, "no longer offers");
}

#[test]
fn a_named_flavor_must_have_what_the_machine_asks() {
    let lab = applied(&web("memory: 8GiB, openstack: {flavor: id-d2-8}"));
    assert_eq!((lab.server("web").flavor, lab.machine("web").memory), ("d2-8".into(), 8000 * MIB));
    assert_refused(region().plan(&web("memory: 4GiB, openstack: {flavor: d2-2}")), FLAVOR, "needs 4GiB");
    assert_refused(region().plan(&web("openstack: {flavor: d2}")), FLAVOR, "no flavor named `d2`");
}

#[test]
fn a_resize_is_a_restart_and_never_shrinks_the_disk() {
    let mut lab = applied(&web(""));
    assert_eq!(changes(lab.plan(&web("memory: 4GiB"))), ["update machine web (restart)"]);
    assert_eq!(changes(lab.plan(&web("memory: 4GiB, ignore: cpus"))), ["update machine web"]);
    lab.apply(&web("memory: 4GiB"));
    assert_eq!(lab.machine("web").restarts, 1);
    assert_refused(lab.plan(&web("openstack: {flavor: d2-2}")), FLAVOR, "has a disk of 25GiB, and web needs 50GiB");
}

#[test]
fn a_server_that_was_never_built_may_take_any_flavor() {
    let mut lab = region();
    lab.fail(lab.plan(&web("openstack: {flavor: d2-8}")));
    lab.make(&lab.object("web"));
    lab.apply(&web("openstack: {flavor: d2-2}"));
    assert_eq!(lab.machine("web").disk_size, 25 * GIB);
}

#[test]
fn a_disk_that_the_flavor_lacks_is_a_volume_which_can_grow() {
    let big = |size| web(&format!("disk: {size}GiB, openstack: {{flavor: d2-2}}"));
    let mut lab = applied(&big(39.5));
    assert!(lab.server("web").boot_volume && lab.machine("web").disk_size == 40 * GIB);
    assert_empty(lab.plan(&big(39.5)));
    assert_eq!(changes(lab.plan(&big(60.0))), ["update machine web"]);
    assert_refused(lab.plan(&big(20.0)), "machines.web.disk", "cannot shrink");
    lab.remove(&lab.object("web"));
    assert_says(lab.plan(&big(39.5)), "its boot disk is used again");
    assert_refused(lab.plan(&big(20.0)), "machines.web.disk", "cannot shrink");

    let lab = applied(&big(20.0));
    assert_refused(lab.plan(&big(40.0)), FLAVOR, "has a disk of 25GiB");
    assert_refused(lab.plan(&web("storage: fast")), "machines.web.storage", "boots from its flavor's disk");

    let mut lab = region();
    assert_refused(lab.plan(&web("storage: slow")), "machines.web.storage", "no volume type named `slow`");
    lab.region().services.clear();
    assert_refused(lab.plan(&big(40.0)), "machines.web.disk", "no volume service");
}

#[test]
fn a_kept_volume_outlives_its_server_and_returns() {
    let body = web("extra_disks: {data: 1500MiB}");
    let mut lab = applied(&body);
    let disk = lab.object("web/data");
    assert_eq!(disk.disk().unwrap().size, 2 * GIB);
    lab.apply(&cloud("", ""));
    assert!(lab.state.stacks["lab"].target().clouds.contains_key("one"));
    assert_eq!(changes(lab.plan(&body)), ["create machine web"]);
    assert_eq!(changes(lab.operate(Operation::RemoveDisk(&disk.id))), ["delete disk web/data (destroy)"]);
}

#[test]
fn the_newest_image_of_a_name_is_pinned() {
    let mut lab = region();
    lab.region().images.push(image("image-2", "debian", 2));
    assert_says(lab.plan(&web("")), "has 2 images named debian, and the newest is taken: image-2");
    lab.apply(&web(""));
    lab.region().images.push(image("image-3", "debian", 3));
    assert_empty(lab.plan(&web("")));
    assert_eq!(steading_planner::query("lab", None, &lab.state).glance_images, ["debian", "image-2"]);

    let replace = |lab: &Lab| lab.operate(Operation::Replace(&lab.object("web").id));
    assert_says(replace(&lab), "image ID: image-2");
    lab.region().images.retain(|image| image.id != "image-2");
    assert_says(replace(&lab), "image ID: image-3");
    lab.region().images.clear();
    assert_empty(lab.plan(&web("")));
    assert_refused(replace(&lab), "machines.web.image", "no active image named `debian`");
}

#[test]
fn an_image_says_how_small_its_server_may_be() {
    let mut lab = region();
    lab.region().images[0].memory = 3 * GIB;
    assert_says(lab.plan(&web("")), "openstack.flavor: d2-8");
}

#[test]
fn an_image_file_is_sent_to_the_leader() {
    assert_eq!(region().plan(&web("image: file")).unwrap().uploads[0].host, ONE);
}

#[test]
fn each_edit_has_its_label() {
    let lab = applied(&web(""));
    for live in ["tags: a", "openstack: {metadata: {a: ''}}", "openstack: {security_groups: default}"] {
        assert_eq!(changes(lab.plan(&web(live))), ["update machine web"], "{live}");
    }
    for deferred in ["image: file", "openstack: {availability_zone: nova}", "spread: host", "user: ann"] {
        assert_says(lab.plan(&web(deferred)), "applies at next replace");
    }
    assert_eq!(changes(lab.plan(&cloud("www: {site: one, renamed_from: web}", ""))), ["update machine www"]);
    assert_eq!(changes(lab.operate(Operation::Reboot(&lab.object("web").id))), ["update machine web (restart)"]);
}

#[test]
fn a_server_group_follows_its_renamed_machines() {
    let lab = applied(&cloud("web: {site: one, count: 2, spread: host}", ""));
    let renamed = lab.plan(&cloud("www: {site: one, count: 2, spread: host, renamed_from: web}", ""));
    assert_eq!(changes(renamed), ["update server_group www", "update machine www-0", "update machine www-1"]);
}

#[test]
fn user_data_has_a_limit_and_no_network_config() {
    let of = |bytes| web(&format!("cloud_init: {{runcmd: [{}]}}", "x".repeat(bytes)));
    let plan = region().plan(&of(40_000)).unwrap();
    assert!(plan.first_boot.values().all(|data| data.network_config.is_empty() && data.user_data.len() > 40_000));
    assert_refused(region().plan(&of(49_149)), "machines.web.cloud_init", "OpenStack takes 49149");
    assert_refused(steading_planner::rehearse(&spec(&of(49_149))), "machines.web.cloud_init", "OpenStack takes");
}

#[test]
fn the_plan_names_what_keeps_ssh_out() {
    let body = cloud(
        "web: {site: one, openstack: {security_groups: http}}",
        "security_groups: {http: {ports: 80, from: 0.0.0.0/0}}",
    );
    assert_says(
        region().plan(&body),
        "not waited for over SSH, and `steading ssh` may not reach it: no rule of `http`",
    );
}
