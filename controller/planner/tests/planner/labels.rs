//! Labels that depend on more than the key that was edited.

use crate::lab::*;

fn web(settings: &str) -> String {
    let networks = "networks: {lan: {mode: bridge, bridge: br0, ipv4: 192.168.1.0/24}, nat: {}}";
    format!("{networks}\nmachines: {{web: {{{settings}}}}}")
}

#[test]
fn additions_beyond_the_free_ports_take_a_restart() {
    let mut lab = Lab::new();
    lab.apply(&web("network: nat, first_boot: none"));
    lab.meddle("web", |found| found.free_ports = Some(2));
    let label = |more: &str| changes(lab.plan(&web(&format!("network: nat, first_boot: none, {more}")))).pop().unwrap();
    assert_eq!(label("extra_disks: {a: 1GiB}, extra_nics: {b: lan}"), "update machine web");
    assert_eq!(label("extra_disks: {a: 1GiB, c: 1GiB}, extra_nics: {b: lan}"), "update machine web (restart)");
    let manual = web("network: nat, first_boot: none, restart: manual, extra_disks: {a: 1GiB, b: 1GiB, c: 1GiB}");
    assert_says(lab.plan(&manual), "waits for `steading machine reboot web`");
}

#[test]
fn an_ignored_nic_keeps_its_seed_and_what_does_change_the_seed_says_restart() {
    let with = |settings: &str| web(&format!("ignore: [network], {settings}"));
    let mut lab = Lab::new();
    lab.apply(&with("network: nat"));
    for edit in ["network: lan", "network: nat, mtu: 1400", "network: nat, mac: '52:54:00:00:00:09'"] {
        let plan = lab.plan(&with(edit)).unwrap();
        assert!(plan.first_boot.is_empty(), "{edit}");
        assert!(!changes(Ok(plan)).iter().any(|change| change.contains("machine")), "{edit}");
    }

    let mut lab = Lab::new();
    lab.apply(&with("network: lan, ip: 192.168.1.50"));
    assert_eq!(changes(lab.plan(&with("network: lan, ip: 192.168.1.51"))), ["update machine web (restart)"]);
}
