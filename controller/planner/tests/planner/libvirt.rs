//! Ignition, portgroups and stylesheets in plans.

use crate::lab::{Lab, assert_empty, assert_refused, assert_says, changes};

fn xslt(note: &str) -> String {
    format!("libvirt: {{xslt: '<transform id=\"{note}\" xmlns=\"http://www.w3.org/1999/XSL/Transform\"/>'}}")
}

#[test]
fn an_ignition_config_applies_at_the_next_replace_and_its_address_is_for_good() {
    let spec = |version: &str, ip: &str| {
        let machine = format!("ip: {ip}, ignition: {{ignition: {{version: {version}}}}}");
        format!("networks: {{lan: {{mode: bridge, bridge: br0}}}}\nmachines: {{box: {{{machine}}}}}")
    };
    let mut lab = Lab::new();
    assert_refused(lab.plan(&spec("3.3.0", "192.168.1.50")), "machines.box.ip", "prefix length");
    lab.apply(&spec("3.3.0", "192.168.1.50/24"));
    let machine = lab.machine("box");
    assert_eq!((machine.ignition, machine.cloud_init, &*machine.user), (true, false, "core"));
    assert!(lab.opened.first_boot[&lab.object("box").id].user_data.contains(".nmconnection"));
    assert_empty(lab.plan(&spec("3.3.0", "192.168.1.50/24")));
    assert_says(lab.plan(&spec("3.4.0", "192.168.1.50/24")), "(live) first-boot data: applies at next replace");
    assert_refused(lab.plan(&spec("3.3.0", "192.168.1.51/24")), "machines.box.ip", "only once");
}

#[test]
fn a_portgroup_must_be_there_and_changes_with_a_restart() {
    let spec = |own: &str| {
        format!("networks: {{default: {{mode: existing, portgroup: usual}}}}\nmachines: {{box: {{{own}}}}}")
    };
    let mut lab = Lab::new().with_host("b", "home");
    lab.host("b").networks[0].portgroups = vec!["usual".into(), "dmz".into()];
    lab.apply(&spec(""));
    assert_eq!((&*lab.object("box").host, &*lab.machine("box").nics[0].portgroup), ("b", "usual"));
    assert_eq!(changes(lab.plan(&spec("portgroup: dmz"))), ["update machine box (restart)"]);
    assert_refused(lab.plan(&spec("portgroup: dnz")), "machines.box.portgroup", "has no portgroup dnz");
}

#[test]
fn a_new_stylesheet_is_tried_by_the_host_but_applies_at_the_next_replace() {
    let spec = |note: &str| format!("machines: {{box: {{{}}}}}", xslt(note));
    let mut lab = Lab::new();
    lab.apply(&spec("one"));
    let generation = lab.object("box").generation;
    assert_says(lab.plan(&spec("two")), "(live) libvirt.xslt: applies at next replace");
    lab.apply(&spec("two"));
    assert_eq!(lab.object("box").generation, generation + 1);
    assert_empty(lab.plan(&spec("two")));
    lab.host("a").lacks.insert("libvirt.xslt".into(), "install xsltproc".into());
    assert_refused(lab.plan(&spec("three")), "machines.box.libvirt.xslt", "install xsltproc");
}

#[test]
fn proxmox_has_neither() {
    let spec = format!(
        "networks: {{vmbr0: {{mode: existing, portgroup: dmz}}}}\nmachines: {{box: {{host: pve, {}}}}}",
        xslt("one")
    );
    let lab = Lab::default().with_node("pve", "cluster");
    for key in ["portgroup", "libvirt.xslt"] {
        assert_refused(lab.plan(&spec), &format!("machines.box.{key}"), "is only for libvirt");
    }
}
