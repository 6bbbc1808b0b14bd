//! No two machines of a spread group share a host, or a site.

use crate::lab::*;
use steading_model::GIB;

/// Hosts `a` and `b` are at home, and `c` is in the barn.
fn lab() -> Lab {
    Lab::new().with_host("b", "home").with_host("c", "barn")
}

fn web(settings: &str) -> String {
    format!("networks: {{lan: {{mode: bridge, bridge: br0}}}}\nmachines: {{web: {{{settings}}}}}")
}

/// The host of each machine, in the order of their names.
fn hosts(plan: Planned) -> String {
    let objects = plan.unwrap().proposal.target.unwrap().objects.into_values();
    let mut machines: Vec<_> = objects.filter(|it| it.machine().is_some() && !it.tombstone).collect();
    machines.sort_by(|one, other| one.name.cmp(&other.name));
    machines.into_iter().map(|it| it.host).collect()
}

#[test]
fn spread_outweighs_free_memory() {
    let mut lab = lab();
    lab.host("a").memory = 64 * GIB;
    assert_eq!(hosts(lab.plan(&web("count: 3"))), "aaa");
    assert_eq!(hosts(lab.plan(&web("count: 3, spread: host"))), "abc");
    assert_eq!(hosts(lab.plan(&web("count: 2, spread: site"))), "ac");
}

#[test]
fn machines_with_a_host_or_site_go_first() {
    let lab = lab();
    assert_eq!(hosts(lab.plan(&web("spread: host, each: {x: {}, y: {site: home}, z: {host: a}}"))), "cba");
    assert_eq!(hosts(lab.plan(&web("spread: site, each: {x: {}, y: {site: home}}"))), "ca");
}

#[test]
fn an_assignment_is_found_whenever_there_is_one() {
    // Each bit says whether one of three hosts has the storage of one of three machines.
    let spec = spec(&web("spread: host, each: {x: {storage: s0}, y: {storage: s1}, z: {storage: s2}}"));
    for bits in 0..512 {
        let has = |machine: usize, host: usize| bits >> (3 * machine + host) & 1 == 1;
        let mut lab = lab();
        for (host, name) in ["a", "b", "c"].into_iter().enumerate() {
            let names = (0..3).filter(|machine| has(*machine, host)).map(|machine| format!("s{machine}"));
            lab.host(name).storages.extend(names.map(|name| storage(&name, &name, &format!("/{name}"))));
        }
        let orders = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];
        let is_possible = orders.iter().any(|order| (0..3).all(|machine| has(machine, order[machine])));
        let plan = lab.plan_spec(&spec);
        assert_eq!(plan.is_ok(), is_possible, "{bits:09b}");
        if is_possible {
            let hosts = hosts(plan);
            assert!("abc".chars().all(|host| hosts.contains(host)), "{bits:09b}: {hosts}");
        }
    }
}

#[test]
fn too_few_hosts_or_sites_are_refused_once() {
    let lab = lab();
    assert_eq!(lab.plan(&web("count: 5000, spread: host")).unwrap_err().len(), 1);
    assert_refused(lab.plan(&web("count: 4, spread: host")), "machines.web-3.spread", "too few hosts");
    assert_refused(lab.plan(&web("count: 3, spread: site")), "machines.web-2.spread", "taken: barn, home");
    assert_refused(lab.plan(&web("count: 3, spread: host, site: home")), "machines.web-2.spread", "none in site home");
}

#[test]
fn a_group_grows_and_shrinks_around_what_exists() {
    let mut lab = lab();
    lab.apply(&web("count: 2, spread: host, each: {web-0: {host: c}}"));
    assert_eq!(hosts(lab.plan(&web("count: 2, spread: host"))), "ca");
    lab.apply(&web("count: 3, spread: host"));
    assert_eq!(hosts(lab.plan(&web("count: 2, spread: host"))), "ca");
    assert_eq!(hosts(lab.plan(&web("count: 4, spread: host, each: {web-0: absent}"))), "abc");
}

#[test]
fn machines_that_are_together_are_named_and_not_moved() {
    let mut lab = lab();
    lab.apply(&web("count: 2, site: home"));
    assert_says(lab.plan(&web("count: 2, spread: host")), "group web, site home -> group web, spread by host");
    let place = "machines.web-1.spread";
    assert_refused(lab.plan(&web("count: 2, spread: site")), place, "web-0 and web-1 share the site home");
}

#[test]
fn a_kept_disk_holds_its_machines_place() {
    let mut lab = lab();
    let with_disks = |settings: &str| web(&format!("extra_disks: {{data: 1GiB}}, {settings}"));
    lab.apply(&with_disks("count: 3, each: {web-0: absent}, host: a"));
    lab.apply(&with_disks("count: 0"));
    assert_eq!(hosts(lab.plan(&with_disks("count: 2, spread: site"))), "ca");
    let problems = lab.plan(&with_disks("count: 3, spread: host")).unwrap_err();
    assert!(problems[0].help.contains("web-2 is on a: its disk `data` is there"), "{problems:?}");
}

#[test]
fn an_offline_hosts_machines_count_and_it_gets_no_others_unasked() {
    let mut lab = lab();
    lab.apply(&web("count: 1, spread: site"));
    lab.silence("a");
    assert_eq!(hosts(lab.plan(&web("count: 2, spread: site"))), "ac");
    lab.silence("c");
    assert_refused(lab.plan(&web("count: 2, spread: site")), "machines.web-1.spread", "(c: it is offline)");
    assert_eq!(hosts(lab.plan(&web("count: 2, spread: site, each: {web-1: {host: c}}"))), "ac");
}

#[test]
fn machines_on_nat_networks_of_their_own_spread_and_take_their_neighbours_along() {
    let plan = |other: &str| {
        lab().plan(&format!(
            "networks: {{x: , y: }}
machines: {{web: {{spread: site, each: {{w1: {{network: x}}, w2: {{network: y}}}}}}, z: {{network: y, {other}}}}}"
        ))
    };
    assert_eq!(hosts(plan("host: a")), "caa");
    assert_refused(plan("extra_nics: {x: x}"), "machines.w2.spread", "NAT networks tie them");
}
