//! Whole plans, as golden text.

use crate::lab::*;

const SPEC: &str = "
pools: {fast: {path: /srv/fast}}
networks: {lan: {ipv4: 10.1.0.0/24, ipv6: 'fd00:1::/64'}}
machines:
  web: {count: 2}
  db: {memory: 4GiB, storage: fast, extra_disks: {data: 50GiB, tmp: {size: 1GiB, keep: false}}}
";

#[test]
fn a_new_stack_shows_every_choice() {
    insta::assert_snapshot!(text(Lab::new().plan(SPEC)));
}

#[test]
fn an_edit_shows_only_what_differs() {
    let mut lab = Lab::new();
    lab.apply(SPEC);
    assert_empty(lab.plan(SPEC));
    let edited = SPEC.replace("count: 2", "count: 3, each: {web-1: absent, web-0: {user: ann, protect: true}}");
    insta::assert_snapshot!(text(lab.plan(&edited)));
}

#[test]
fn a_destroy_says_what_it_keeps() {
    let mut lab = Lab::new();
    lab.apply(SPEC);
    insta::assert_snapshot!(text(lab.destroy(false)));
}

#[test]
fn the_same_inputs_give_the_same_plan() {
    assert_eq!(Lab::new().plan(SPEC).unwrap().proposal, Lab::new().plan(SPEC).unwrap().proposal);
}

#[test]
fn destroying_a_stack_that_is_gone_succeeds_and_says_so() {
    assert_eq!(text(Lab::new().destroy(true)), "notice: there is no stack named `lab`; there are no stacks");
}

#[test]
fn a_var_that_differs_from_the_last_apply_is_pointed_out() {
    let mut lab = Lab::new();
    lab.apply("vars: {n: 1}\nmachines: {web: {count: '${n}'}}");
    let plan = lab.plan("vars: {n: 2}\nmachines: {web: {count: '${n}'}}");
    assert_says(plan, "var `n` is `2`, but was `1` at the last apply");
}

#[test]
fn a_preview_has_the_addresses_that_an_empty_host_would_give() {
    let preview = steading_planner::preview(&spec(SPEC), "lab/web-1").unwrap();
    assert!(preview.network_config.contains("fd00:1::11/64"), "{}", preview.network_config);
    assert_refused(steading_planner::preview(&spec(SPEC), "wbe"), "", "no machine named `wbe`");
    let bare = spec("machines: {web: {first_boot: none}}");
    assert_refused(steading_planner::preview(&bare, "web"), "machines.web.first_boot", "no first-boot data");
}

#[test]
fn a_rehearsal_finds_what_would_fail_on_any_host() {
    let rehearse = |body: &str| steading_planner::rehearse(&spec(body));
    rehearse(SPEC).unwrap();
    rehearse("networks: {default: {mode: existing}}\nmachines: {web: {ip: 192.168.122.9}}").unwrap();
    let crowded = "networks: {lan: {}}\nmachines: {web: {count: 254}}";
    assert_refused(rehearse(crowded), "networks.lan.ipv4", "no address is left");
    let no_peer = "machines: {web: {cloud_init: {runcmd: [{template: peer.j2}]}}}";
    assert_refused(rehearse(no_peer), "machines.web.cloud_init", "peer.j2");
}
