//! Silence is not absence.

use crate::lab::*;

#[test]
fn silence_alone_changes_nothing() {
    for (network, machine) in [
        ("{ipv6: 'fd00::/64'}", "extra_disks: {data: 1GiB}"),
        ("{mode: existing, name: default}", "ip: 192.168.122.9"),
        ("{mode: existing, name: default, ipv4: 192.168.122.0/24}", "ip: 192.168.122.9"),
        ("{mode: existing, name: default, gateway: 192.168.122.2}", "ip: 192.168.122.9"),
        ("{mode: existing, name: default, range: 192.168.122.5-192.168.122.9}", ""),
        ("{mode: existing, name: default, ipv6: 'fd00::/64'}", "ip: [192.168.122.9, 'fd00::9']"),
    ] {
        let (mut lab, spec) = (Lab::new(), format!("networks: {{lan: {network}}}\nmachines: {{web: {{{machine}}}}}"));
        lab.apply(&spec);
        lab = lab.with_host("b", "home");
        lab.silence("a");
        let expected = "notice: host a is unavailable (it is offline): what is on it was not checked";
        assert_eq!(text(lab.plan(&spec)), expected, "{spec}");
    }
}

#[test]
fn the_rest_is_planned_and_what_waits_is_said() {
    let mut lab = Lab::new().with_host("b", "home");
    let spec = |machines: &str| format!("networks: {{lan: {{mode: bridge, bridge: br0}}}}\nmachines: {{{machines}}}");
    lab.apply(&spec("old: {host: a}"));
    lab.silence("a");
    assert_eq!(changes(lab.plan(&spec("new: {}"))), ["delete machine old (destroy)", "create machine new"]);
    assert_says(lab.plan(&spec("new: {}")), "create machine new on b");
    assert_says(lab.plan(&spec("new: {}")), "1 of these changes will wait for it");
    assert_refused(lab.plan(&spec("old: {host: b}")), "machines.old.host", "host a is unavailable");
}

#[test]
fn a_nat_network_does_not_leave_a_silent_host() {
    let mut lab = Lab::new();
    lab.apply("machines: {old: {}}");
    lab = lab.with_host("b", "home");
    lab.silence("a");
    assert_says(lab.plan("machines: {new: {}}"), "create machine new on a");
}

#[test]
fn with_every_host_silent_only_a_machine_that_names_its_host_is_planned() {
    let mut lab = Lab::new();
    lab.silence("a");
    assert_refused(lab.plan("machines: {web: {}}"), "", "a: it is offline");
    assert_says(lab.plan("machines: {web: {host: a}}"), "will wait for it");
}
