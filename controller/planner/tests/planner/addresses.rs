//! Subnets, addresses and MACs.

use crate::lab::*;
use steading_model::inventory::{Interface, Machine, Nic};
use steading_model::target::Reservation;

const NAT: &str = "networks: {lan: {ipv4: 10.1.0.0/24}}\n";
const BRIDGE: &str =
    "networks: {lan: {mode: bridge, bridge: br0, ipv4: 192.168.1.0/24, range: 192.168.1.2-192.168.1.9}}\n";
const MAC: &str = "52:54:00:aa:bb:cc";

fn on(network: &str, machines: &str) -> String {
    format!("{network}machines: {{{machines}}}")
}

fn by_hand(address: &str) -> Reservation {
    Reservation { address: address.into(), mac: MAC.into(), hostname: String::new() }
}

fn squatter(device: &str, address: &str) -> Machine {
    Machine {
        nics: vec![Nic { mac: MAC.into(), device: device.into(), addresses: vec![address.into()], vlan: 0 }],
        ..stranger("nas")
    }
}

#[test]
fn a_nic_has_exactly_one_source_of_addresses() {
    let plain = "networks: {lan: {mode: bridge, bridge: br0}}\n";
    for (network, machine, dhcp, addresses) in [
        (NAT, "web: {}", true, 1),
        ("networks: {lan: {dhcp: false}}\n", "web: {}", false, 1),
        (BRIDGE, "web: {}", false, 1),
        (BRIDGE, "web: {ip: dhcp}", true, 0),
        (plain, "web: {}", true, 0),
        (plain, "web: {ip: 192.168.1.50/24}", false, 1),
    ] {
        let mut lab = Lab::new();
        lab.apply(&on(network, machine));
        let nic = lab.object("web").machine().unwrap().nics[0].clone();
        assert_eq!((nic.dhcp, nic.addresses.len()), (dhcp, addresses), "{network}{machine}");
        assert_empty(lab.plan(&on(network, machine)));
    }
}

#[test]
fn a_libvirt_network_and_its_bridge_are_one_wire() {
    let networks = "networks:
  named: {mode: existing, name: default}
  bridged: {mode: bridge, bridge: virbr0}\n";
    let with = |ip: &str| {
        on(networks, &format!("db: {{network: named, ip: 192.168.122.9}}, web: {{network: bridged, ip: {ip}/24}}"))
    };
    let mut lab = Lab::new();
    lab.host("a").interfaces.push(Interface { name: "virbr0".into(), bridge: true, addresses: Vec::new() });
    assert_refused(lab.plan(&with("192.168.122.9")), "machines.web.ip", "db");
    assert_eq!(changes(lab.plan(&with("192.168.122.10"))), ["create machine db", "create machine web"]);
}

#[test]
fn two_networks_made_at_once_get_different_subnets() {
    let mut lab = Lab::new();
    lab.apply("networks: {one: {}, two: {}}\nmachines: {web: {network: one, extra_nics: {back: two}}}");
    assert_ne!(lab.object("one").network().unwrap().gateways, lab.object("two").network().unwrap().gateways);
}

#[test]
fn a_subnet_that_overlaps_the_hosts_or_another_stacks_is_refused() {
    let mut lab = Lab::new();
    let with = |subnet: &str| format!("networks: {{lan: {{ipv4: {subnet}}}}}\nmachines: {{web: {{}}}}");
    assert_refused(lab.plan(&with("192.168.122.0/25")), "networks.lan.ipv4", "the network default");
    assert_refused(lab.plan(&with("192.168.1.0/24")), "networks.lan.ipv4", "the interface br0");
    lab.accept(lab.plan(&format!("name: other\n{}", with("10.1.0.0/16"))));
    assert_refused(lab.plan(&with("10.1.2.0/24")), "networks.lan.ipv4", "network lan of stack other");
}

#[test]
fn a_chosen_subnet_that_proves_to_be_taken_is_chosen_again() {
    let mut lab = Lab::new();
    lab.fail(lab.plan("machines: {web: {}}"));
    let first = lab.object("default").network().unwrap().gateways.clone();
    lab.host("a").interfaces[0].addresses.extend(first.clone());
    lab.apply("machines: {web: {}}");
    assert_ne!(lab.object("default").network().unwrap().gateways, first);
}

#[test]
fn one_bridge_on_two_hosts_hands_out_no_address_twice() {
    let mut lab = Lab::new().with_host("b", "home");
    lab.host("b").machines.push(squatter("br0", "192.168.1.4"));
    lab.accept(lab.plan(&format!("name: other\n{}", on(BRIDGE, "db: {host: b}"))));
    lab.apply(&on(BRIDGE, "one: {host: a}, two: {host: b}"));
    assert_eq!([lab.addresses("one"), lab.addresses("two")].concat(), ["192.168.1.6", "192.168.1.7"]);
    for (ip, holder) in [("2", "host a"), ("4", "the VM nas on b"), ("5", "other/db")] {
        assert_refused(lab.plan(&on(BRIDGE, &format!("new: {{ip: 192.168.1.{ip}}}"))), "machines.new.ip", holder);
    }
    assert_refused(lab.plan(&on(BRIDGE, &format!("new: {{mac: '{MAC}'}}"))), "machines.new.mac", "the VM nas");
}

#[test]
fn an_address_passes_from_a_deleted_machine_only_on_its_own_host() {
    let mut lab = Lab::new().with_host("b", "home");
    lab.apply(&on(BRIDGE, "old: {host: a, ip: 192.168.1.50}"));
    lab.plan(&on(BRIDGE, "new: {host: a, ip: 192.168.1.50}")).unwrap();
    let elsewhere = on(BRIDGE, "new: {host: b, ip: 192.168.1.50}");
    assert_refused(lab.plan(&elsewhere), "machines.new.ip", "until host a has deleted it");
}

#[test]
fn a_machine_that_is_made_again_cannot_take_its_neighbours_address() {
    let mut lab = Lab::new();
    lab.apply(&on(NAT, "one: {}, two: {}"));
    lab.remove(&lab.object("one"));
    assert_refused(lab.plan(&on(NAT, "one: {ip: 10.1.0.11}, two: {}")), "machines.one.ip", "machine two");
}

#[test]
fn reservations_added_by_hand_are_respected_even_at_an_address_that_was_ours() {
    let mut lab = Lab::new();
    lab.apply(&on(NAT, "web: {count: 2}"));
    lab.apply(&on(NAT, "web: {count: 1}"));
    lab.host("a").networks[1].reservations.push(by_hand("10.1.0.11"));
    assert_says(lab.plan(&on(NAT, "web: {count: 2}")), "ip: 10.1.0.12");
    assert_refused(lab.plan(&on(NAT, "db: {ip: 10.1.0.11}")), "machines.db.ip", "reservation");
    assert_refused(lab.plan(&on(NAT, &format!("db: {{mac: '{MAC}'}}"))), "machines.db.mac", "by hand");
}

#[test]
fn an_existing_networks_reservation_serves_the_nic_that_it_was_made_for() {
    let mut lab = Lab::new();
    lab.host("a").networks[0].reservations.push(by_hand("192.168.122.9"));
    let existing = "networks: {default: {mode: existing}}\n";
    lab.plan(&on(existing, &format!("db: {{ip: 192.168.122.9, mac: '{MAC}'}}"))).unwrap();
    assert_refused(lab.plan(&on(existing, "db: {ip: 192.168.122.9}")), "machines.db.ip", "reservation");
}

#[test]
fn a_network_and_its_bridge_share_their_addresses() {
    let mut lab = Lab::new();
    lab.host("a").machines.push(squatter("virbr0", "192.168.122.9"));
    let spec = on("networks: {default: {mode: existing}}\n", "db: {ip: 192.168.122.9}");
    assert_refused(lab.plan(&spec), "machines.db.ip", "the VM nas");
}
