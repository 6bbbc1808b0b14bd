//! Placement, capacity, and what a host or another stack already has.

use crate::lab::*;
use steading_model::GIB;
use steading_model::inventory::{Inventory, Machine, Nic, Volume};

const WEB: &str = "machines: {web: {}}";
const BRIDGE: &str = "networks: {lan: {mode: bridge, bridge: br0}}\n";

#[test]
fn machines_go_where_most_memory_is_free_unless_a_nat_network_binds_them() {
    let hosts = |network: &str| {
        let mut lab = Lab::new().with_host("b", "home");
        lab.apply(&format!("{network}machines: {{web: {{count: 2}}}}"));
        ["web-0", "web-1"].map(|name| lab.object(name).host)
    };
    assert_eq!(hosts(BRIDGE), ["a", "b"]);
    assert_eq!(hosts(""), ["a", "a"]);
}

#[test]
fn a_machine_with_a_site_decides_where_its_nat_network_is() {
    let lab = Lab::new().with_host("b", "barn");
    assert_says(lab.plan("machines: {web: {}, db: {site: barn}}"), "create machine web on b");
    assert_refused(lab.plan("machines: {one: {host: a}, two: {site: barn}}"), "machines.two.site", "must be on host a");
    assert_refused(lab.plan("machines: {web: {host: c}}"), "machines.web.host", "no host named `c`");
    assert_refused(lab.plan("machines: {web: {site: shed}}"), "machines.web.site", "no host is in site");
}

#[test]
fn a_machine_goes_to_a_host_that_has_what_it_needs() {
    let mut lab = Lab::new().with_host("b", "home");
    lab.host("a").interfaces.clear();
    assert_says(lab.plan(&format!("{BRIDGE}{WEB}")), "create machine web on b");
    assert_refused(lab.plan(&format!("{BRIDGE}machines: {{web: {{host: a}}}}")), "machines.web.network", "no bridge");
    assert_refused(lab.plan("machines: {web: {storage: ssd}}"), "machines.web.storage", "`ssd` is neither");
}

#[test]
fn what_is_there_but_unusable_does_not_attract_a_machine() {
    let spoilers: [fn(&mut Inventory); 4] = [
        |seen| seen.interfaces[0].bridge = false,
        |seen| seen.networks[0].active = false,
        |seen| seen.storages[0].active = false,
        |seen| seen.storages[0].free = GIB,
    ];
    let spec = "networks: {lan: {mode: bridge, bridge: br0}, default: {mode: existing}}
machines: {web: {network: lan, extra_nics: {back: default}}}";
    for spoil in spoilers {
        let mut lab = Lab::new().with_host("b", "home");
        spoil(lab.host("a"));
        assert_says(lab.plan(spec), "create machine web on b");
    }
}

#[test]
fn a_nat_network_goes_to_a_host_that_suits_all_of_its_machines() {
    let mut lab = Lab::new().with_host("b", "barn");
    lab.host("b").storages.push(storage("ssd", "ssd", "/ssd"));
    assert_says(lab.plan("machines: {web: {}, db: {storage: ssd}}"), "create machine web on b");

    let chain = |one: &str, two: &str| {
        lab.plan(&format!(
            "networks: {{x: , y: }}
machines: {{one: {{network: x, {one}}}, two: {{network: y, {two}}}, router: {{network: x, extra_nics: {{y: y}}}}}}"
        ))
    };
    assert_says(chain("host: b", ""), "create machine two on b");
    assert_refused(chain("site: home", "site: barn"), "machines.two.site", "different sites");

    lab.apply("machines: {old: {}}");
    let problems = lab.plan("machines: {old: {}, new: {host: b}}").unwrap_err();
    assert!(problems[0].help.contains("because of old") && problems[0].help.contains("mode: bridge"), "{problems:?}");
}

#[test]
fn large_machines_and_those_with_little_choice_are_placed_first() {
    let mut lab = Lab::new().with_host("b", "home");
    lab.host("a").storages.push(storage("ssd", "ssd", "/ssd"));
    lab.plan(&format!("{BRIDGE}machines: {{web: {{count: 2, memory: 8GiB}}, db: {{memory: 16GiB}}}}")).unwrap();
    lab.plan(&format!("{BRIDGE}machines: {{web: {{memory: 12GiB}}, db: {{memory: 8GiB, storage: ssd}}}}")).unwrap();
}

#[test]
fn placement_counts_memory_that_is_promised_or_about_to_be_freed() {
    let mut lab = Lab::new().with_host("b", "home");
    lab.accept(lab.plan(&format!("name: other\n{BRIDGE}machines: {{db: {{host: a, memory: 8GiB}}}}")));
    lab.apply(&format!("{BRIDGE}machines: {{old: {{memory: 12GiB}}}}"));
    assert_says(lab.plan(&format!("{BRIDGE}machines: {{new: {{memory: 12GiB}}}}")), "create machine new on b");
}

#[test]
fn too_little_memory_or_disk_is_refused_and_thin_overcommitment_is_noted() {
    let mut lab = Lab::new();
    assert_refused(lab.plan("machines: {web: {}, db: {memory: 16GiB}}"), "machines.db.memory", "need 17GiB");
    assert_refused(lab.plan("machines: {db: {disk: 1TiB}}"), "machines.db.disk", "does not fit");
    assert_refused(
        lab.plan("machines: {db: {extra_disks: {big: 1TiB}}}"),
        "machines.db.extra_disks.big.size",
        "not fit",
    );
    assert_says(lab.plan("machines: {db: {count: 2, disk: 300GiB}}"), "can grow to");
    lab.apply("machines: {old: {memory: 12GiB}}");
    lab.plan("machines: {new: {memory: 12GiB}}").unwrap();
    lab.accept(lab.plan("name: other\nmachines: {db: {memory: 3GiB}}"));
    assert_refused(lab.plan("machines: {new: {memory: 14GiB}}"), "machines.new.memory", "only 13");
}

#[test]
fn a_strangers_name_is_refused() {
    let mut lab = Lab::new();
    lab.host("a").machines.push(stranger("lab-web"));
    assert_refused(lab.plan(WEB), "machines.web", "already has a VM named lab-web");
    assert_refused(lab.plan(&format!("prefix: ''\n{WEB}")), "networks.default", "already has a network");
    lab.host("a").storages.push(storage("theirs", "lab-fast", "/srv/theirs"));
    assert_refused(lab.plan(&format!("pools: {{fast: {{path: /srv/a}}}}\n{WEB}")), "pools.fast", "already has a pool");
    assert_refused(
        lab.plan(&format!("pools: {{p: {{path: /srv/theirs}}}}\n{WEB}")),
        "pools.p.path",
        "already the pool",
    );
}

#[test]
fn a_stranger_in_our_machines_place_is_left_alone() {
    let mut lab = Lab::new();
    lab.apply(WEB);
    lab.host("a").machines[0].marked = false;
    assert_refused(lab.plan(WEB), "machines.web", "lost Steading's mark");
    lab.host("a").machines[0] = stranger("lab-web");
    assert_refused(lab.plan(WEB), "machines.web", "not this stack's");
    assert_says(lab.destroy(false), "is not Steading's, and is left alone");
}

#[test]
fn a_network_is_not_deleted_from_under_a_stranger() {
    let mut lab = Lab::new();
    lab.apply(WEB);
    let nics = vec![Nic { device: "lab-default".into(), ..Default::default() }];
    lab.host("a").machines.push(Machine { nics, ..stranger("nas") });
    assert_refused(lab.destroy(false), "", "while the VM nas is on it");
}

#[test]
fn stacks_share_no_name_and_do_not_delete_what_another_uses() {
    let (mut lab, owner) = (Lab::new(), format!("pools: {{fast: {{path: /srv/fast}}}}\n{WEB}"));
    let guest = "name: other\nmachines: {db: {storage: lab-fast}}";
    lab.apply(&owner);
    lab.accept(lab.destroy(false));
    assert_refused(lab.plan(guest), "machines.db.storage", "pool fast of stack lab is being deleted");
    lab.apply(&owner);
    lab.accept(lab.plan(guest));
    assert_refused(lab.destroy(false), "", "while machine db of stack other uses it");
    assert_refused(lab.plan("name: third\nprefix: other-\nmachines: {db: {}}"), "machines.db", "of stack other");
}

#[test]
fn a_volume_serves_as_an_image_only_if_it_is_there_fits_and_has_no_writer() {
    let (mut lab, spec) =
        (Lab::new(), "images: {os: {volume: {pool: default, name: os}}}\nmachines: {web: {disk: 2GiB}}");
    assert_refused(lab.plan(spec), "machines.web.image", "has no volume os");
    lab.host("a").volumes.push(Volume {
        pool: "default".into(),
        name: "os".into(),
        size: 3 * GIB,
        writer: "nas".into(),
        ..Default::default()
    });
    assert_refused(lab.plan(spec), "machines.web.image", "a disk of the VM nas");
    lab.host("a").volumes[0].writer.clear();
    assert_refused(lab.plan(spec), "machines.web.disk", "cannot hold the image");
}

#[test]
fn a_local_image_is_sent_once_and_only_to_a_host_that_lacks_it() {
    let (mut lab, mut spec) = (Lab::new(), spec("images: {os: os.img}\nmachines: {web: {count: 2}}"));
    spec.images.get_mut("os").unwrap().digest = "sha256:1".into();
    assert_eq!(lab.plan_spec(&spec).unwrap().uploads.len(), 1);
    lab.host("a").images.insert("sha256:1".into(), GIB);
    assert_eq!(lab.plan_spec(&spec).unwrap().uploads, []);
}
