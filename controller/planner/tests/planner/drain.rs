//! Drained hosts, and rehousing.

use crate::lab::*;
use steading_model::GIB;
use steading_planner::{Operation::Rehouse, stacks_to_rehouse};

fn on_bridge(machines: &str) -> String {
    format!("networks: {{lan: {{mode: bridge, bridge: br0}}}}\nmachines: {{{machines}}}")
}

/// All is made on `a`, which is then drained. `b` is at home too, and `c` is in the barn.
fn drained(spec: &str) -> Lab {
    let mut lab = Lab::new();
    lab.apply(spec);
    lab.drain("a", true);
    lab.with_host("b", "home").with_host("c", "barn")
}

#[test]
fn a_drained_host_takes_no_new_machine_and_a_spec_moves_none_off_it() {
    let mut lab = drained(&on_bridge("old: {}"));
    lab.host("a").memory *= 4;
    assert_empty(lab.plan(&on_bridge("old: {}")));
    assert_says(lab.plan(&on_bridge("old: {}, new: {}")), "create machine new on b");
    assert_refused(lab.plan(&on_bridge("old: {}, new: {host: a}")), "machines.new.host", "drained");
    lab.drain("b", true);
    assert_refused(lab.plan(&on_bridge("old: {}, new: {site: home}")), "", "drained");
}

#[test]
fn a_machine_that_names_its_host_stays_away_while_that_is_drained_and_then_returns_with_its_neighbours() {
    let spec = "pools: {fast: {path: /srv/fast}}
machines: {db: {host: a, storage: fast, extra_disks: {data: 1GiB}}, web: {}}";
    let mut lab = drained(spec);
    let hosts = |lab: &Lab| ["db", "db/data", "web", "default", "fast"].map(|name| lab.object(name).host).concat();
    let addresses = lab.addresses("web");
    assert_eq!(stacks_to_rehouse(&lab.state), ["lab"]);
    lab.carry_out(lab.operate(Rehouse));
    assert_eq!((hosts(&lab), lab.state.stacks["lab"].target().objects.len()), ("bbbbb".into(), 5));
    assert_empty(lab.plan(spec));
    assert_empty(lab.operate(Rehouse));
    assert!(stacks_to_rehouse(&lab.state).is_empty());

    lab.drain("a", false);
    assert_eq!(stacks_to_rehouse(&lab.state), ["lab"]);
    assert_eq!(changes(lab.plan(spec)), changes(lab.operate(Rehouse)));
    lab.carry_out(lab.operate(Rehouse));
    assert_eq!((hosts(&lab), lab.addresses("web")), ("aaaaa".into(), addresses));
    assert_empty(lab.plan(spec));
}

#[test]
fn rehousing_honours_site_and_spread() {
    let mut lab = Lab::new().with_host("b", "home").with_host("c", "barn");
    lab.apply(&on_bridge("near: {count: 2, spread: host, site: home}, far: {count: 2, spread: host, each: {far-0: {host: a}, far-1: {host: b}}}"));
    lab.drain("a", true);
    let plan = text(lab.operate(Rehouse));
    assert!(plan.contains("update machine far-0 on c") && !plan.contains("update machine near"), "{plan}");
    assert!(plan.contains("stays on a: no other host can take near-0 (`spread` keeps it from near-1 on b)"), "{plan}");
}

#[test]
fn what_cannot_move_is_said_and_the_rest_goes() {
    let machines = "big: {memory: 8GiB}, safe: {restart: manual}, fixed: {ip: 192.168.1.50/24}, small: {}";
    let mut lab = drained(&on_bridge(machines));
    lab.host("b").interfaces.clear();
    lab.host("c").memory = 4 * GIB;
    insta::assert_snapshot!(text(lab.operate(Rehouse)));
}

#[test]
fn a_nat_network_stays_whole_if_one_of_its_machines_must_stay() {
    let lab = drained("machines: {safe: {restart: manual}, web: {}}");
    assert_empty(lab.operate(Rehouse));
    assert_says(lab.operate(Rehouse), "machine web stays on a: a NAT network ties it");
}

#[test]
fn a_proxmox_machine_is_migrated_within_its_cluster_if_there_is_room() {
    let mut lab = Lab::new().with_node("pve1", "one").with_node("pve2", "one").with_node("solo", "two");
    lab.host("solo").memory *= 2;
    let spec = "machines: {web: {count: 2, host: pve1}}";
    lab.apply(spec);
    lab.drain("pve1", true);
    assert_eq!(changes(lab.operate(Rehouse)), ["update machine web-0", "update machine web-1"]);
    lab.carry_out(lab.operate(Rehouse));
    assert_eq!(lab.awaited(&lab.object("web-1")), ["machine web-0 on pve2"]);
    assert_empty(lab.plan(spec));

    lab.drain("pve2", true);
    lab.host("solo").machines.push(crate::proxmox::guest(101, "solo"));
    assert_says(lab.operate(Rehouse), "update machine web-0 on solo (restart)");
    assert_says(lab.operate(Rehouse), "machine web-1 stays on pve2: VMID 101 is taken");
}
