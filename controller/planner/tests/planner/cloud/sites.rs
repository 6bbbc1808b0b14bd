//! Logins, quotas, silence and placement.

use super::*;
use crate::lab::*;
use steading_model::inventory::Quota;

fn with_login(lab: &Lab, change: impl Fn(&mut CloudLogin)) -> Planned {
    let mut spec = spec(&web(""));
    spec.clouds.values_mut().filter_map(|cloud| cloud.login.as_mut()).for_each(change);
    lab.plan_spec(&spec)
}

#[test]
fn a_login_is_stored_for_as_long_as_its_site_has_something() {
    let mut lab = region().with_cloud("two");
    assert_eq!(Vec::from_iter(lab.plan(&web("")).unwrap().clouds.into_keys()), ["one"]);
    lab.apply(&web(""));
    assert!(lab.plan(&web("")).unwrap().clouds.is_empty());
    assert_eq!(lab.destroy(false).unwrap().proposal.target.unwrap().clouds["one"].project_id, "p1");
}

#[test]
fn a_changed_login_is_shown_without_its_secret_and_only_stored_if_it_works() {
    let mut lab = applied(&web(""));
    let rotated = |lab: &Lab| with_login(lab, |login| login.password = "swordfish".into());
    assert_eq!(text(rotated(&lab)), "update site one on  (live)\n  login: changed");
    assert!(!format!("{:?}", rotated(&lab)).contains("swordfish"));
    lab.silence(ONE);
    assert!(rotated(&lab).unwrap().clouds.is_empty());
    assert_says(rotated(&lab), "could not be tried, so the old one stays");
}

#[test]
fn a_site_stays_the_project_and_region_that_it_was() {
    let mut lab = applied(&web(""));
    with_login(&lab, |login| login.auth_url = "https://keystone.example.net/".into()).unwrap();
    let elsewhere = with_login(&lab, |login| login.auth_url = "https://other.example.net".into());
    assert_refused(elsewhere, "sites.one.openstack", "this login is for https://other.example.net");
    lab.region().project_id = "p2".into();
    assert_refused(lab.plan(&web("")), "sites.one.openstack", "in the project p1");
}

#[test]
fn a_silent_cloud_holds_up_only_what_needs_its_answer() {
    let body = |count| web(&format!("count: {count}, openstack: {{flavor: d2-2}}"));
    let mut lab = applied(&body(1));
    lab.silence(ONE);
    assert_empty(lab.plan(&body(1)));
    assert_says(lab.plan(&body(2)), "site one is unavailable (it is offline): 1 of these changes will wait");
    assert_refused(lab.plan(&body(1).replace("d2-2", "d2-8")), "machines.web-0.openstack.flavor", "does not answer");
    assert_refused(Lab::new().plan(&web("")), "sites.one.openstack", "cannot be used");
}

#[test]
fn quotas_count_only_what_the_plan_adds() {
    let mut lab = applied(&web("count: 2"));
    let quotas = [("instances", 2, 3), ("cores", 2, 4), ("server_group_members", 0, 2)];
    lab.region().quotas = quotas.map(|(name, used, limit)| (name.into(), Quota { used, limit })).into();
    lab.plan(&web("count: 3")).unwrap();
    lab.plan(&cloud("db: {site: one, count: 3}", "")).unwrap();
    assert_refused(lab.plan(&web("count: 4")), "sites.one", "servers (the plan adds 2, and 2 of 3 are in use)");
    assert_refused(lab.plan(&web("count: 2, cpus: 2")), "sites.one", "CPUs (the plan adds 6");
    assert_refused(lab.plan(&web("count: 3, spread: host")), "sites.one", "server group web (it needs 3");
    lab.region().quotas.get_mut("instances").unwrap().limit = 1;
    lab.plan(&web("count: 2, tags: a")).unwrap();
}

#[test]
fn the_boot_volume_that_a_deleted_server_left_is_not_counted_twice() {
    let body = web("openstack: {boot_volume: true}");
    let mut lab = applied(&body);
    lab.region().quotas = [("volumes".into(), Quota { used: 1, limit: 1 })].into();
    lab.remove(&lab.object("web"));
    assert_eq!(changes(lab.plan(&body)), ["create machine web"]);
}

#[test]
fn nothing_strays_or_moves_into_or_out_of_a_cloud() {
    let at = |site: &str| cloud(&format!("web: {{image: file, extra_disks: {{data: 1GiB}}, {site}}}"), "networks: {}");
    assert_refused(region().plan(&at("")), "machines.web.site", "no host to put this machine on");
    for (from, to) in [("", "site: one"), ("site: one", ""), ("site: one", "site: two")] {
        let mut lab = Lab::new().with_cloud("one").with_cloud("two");
        lab.apply(&at(from));
        assert_eq!(lab.object("web").host, if from.is_empty() { "a" } else { ONE });
        assert_refused(lab.plan(&at(to)), "machines.web.site", "nothing can move into or out of");
        lab.apply(&cloud("", "networks: {}"));
        assert_refused(lab.plan(&at(to)), "machines.web.site", "disk web/data belongs to");
    }
}
