//! OpenStack's keys, and those that it cannot honour.

use crate::folder::{errors, load, machine};
use steading_model::target::{Ready, security_rule::From};

const SITES: &str = "sites: {one: {openstack: lab}, two: {openstack: {region: Two}}}\n";
const PUBLIC: &str = "networks: {public: {mode: existing, name: Ext-Net}}\n";

fn web(settings: &str, rest: &str) -> String {
    format!("{SITES}{rest}\nmachines: {{web: {{image: base, site: one, {settings}}}}}")
}

#[track_caller]
fn assert_only(body: &str, words: &str) {
    let errors = errors(body);
    assert!(errors.contains(words) && errors.lines().count() == 1, "{errors}");
}

#[test]
fn rules_are_expanded_and_spelled_as_neutron_does() {
    let spec = load(
        "security_groups:\n  a:\n  - {ports: [22, 80-81], from: [192.0.2.7, b]}\n  - {protocol: 6, ports: 22, from: b}\n  \
         - {protocol: UDP, ports: 1-65535, from: '::/0'}\n  - {from: a}\n  b:",
    );
    let rules = spec.security_groups["a"].rules.iter().map(|rule| {
        let (From::Subnet(from) | From::Group(steading_model::target::Reference { platform_name: from, .. })) =
            rule.from.as_ref().unwrap();
        format!("{} {}-{} {from}", rule.protocol, rule.first_port, rule.last_port)
    });
    let expected =
        ["tcp 22-22 192.0.2.7/32", "tcp 22-22 b", "tcp 80-81 192.0.2.7/32", "tcp 80-81 b", "udp 0-0 ::/0", " 0-0 a"];
    assert_eq!(Vec::from_iter(rules), expected);
}

#[test]
fn a_rule_that_could_open_more_than_was_meant_is_refused() {
    for (rule, words) in [
        ("ports: 22", "4:19: a security rule must say `from`"),
        ("ports: 22, from: []", "`from` is empty"),
        ("ports: [], from: a", "`ports` is empty"),
        ("from: 10.0.0.5/8", "host bits"),
        ("from: 10.0.0/8", "not a subnet"),
        ("protocol: icmp, ports: 8, from: a", "needs a protocol that has ports"),
        ("ports: 90-80, from: a", "runs backwards"),
        ("ports: 0, from: a", "not a port"),
        ("protocol: http, from: a", "not a protocol"),
    ] {
        assert_only(&format!("security_groups: {{a: {{{rule}}}}}"), words);
    }
}

#[test]
fn what_a_cloud_cannot_honour_is_an_error() {
    for setting in [
        "host: a",
        "firmware: uefi",
        "secure_boot: true",
        "tpm: true",
        "cpu_type: host",
        "cdrom: base",
        "devices: {gpu: {pci: '01:00.0'}}",
        "startup: {order: 1}",
        "autostart: false",
        "restart: manual",
        "disk: {bus: scsi}",
        "extra_disks: {a: {device: /dev/sdb}}",
        "mtu: 1400",
        "ip: none",
    ] {
        assert_only(&web(setting, PUBLIC), "OpenStack cannot honour `");
    }
    assert_only(&web("", "networks: {lan: {}}"), "cannot honour `mode: nat`");
    assert_only(&web("storage: fast", "pools: {fast: {path: /srv}}"), "cannot use the pool");
    assert_only(&web(&format!("tags: {}", "x".repeat(61)), ""), "at most 60 characters");
    assert_only(&web("openstack: {metadata: {steading.id: 1}}", ""), "for Steading to set");
}

#[test]
fn each_platform_passes_over_the_others_shared_keys() {
    let defaults = "defaults: {image: base, openstack: {flavor: d2-2}, proxmox: {pool: lab}}";
    let spec = load(&format!("{SITES}{defaults}\nmachines: {{a: {{site: one}}, b: {{site: home}}, c: }}"));
    let flavor = |name| machine(&spec, name).openstack.as_ref().and_then(|server| server.flavor.as_deref());
    assert_eq!([flavor("a"), flavor("b"), flavor("c")], [Some("d2-2"), None, None]);
    assert_only(&web("openstack: {flavor: d2-2}", "").replace("site: one, ", ""), "not in OpenStack");
}

#[test]
fn a_private_network_is_in_one_region() {
    let lan = |keys: &str| format!("networks: {{lan: {{mode: private, ipv4: 10.0.0.0/24, {keys}}}}}");
    assert_only(&web("each: {a: , b: {site: two}}", &lan("")), "is in both one and two");
    assert_only(&web("", &lan("")).replace("site: one", "site: home"), "not in OpenStack");
    assert_only(&web("", &lan("routes: {10.1.0.0/16: 10.2.0.1}")), "outside the subnet");
    assert_only(&web("", &lan("gateway: 10.0.0.2")), "has no `router`");
    assert_only(&web("ip: 10.0.0.1", &lan("")), "is the gateway");
    assert_only(&web("openstack: {floating_ip: true}", &lan("")), "needs a router");
    assert_only("networks: {lan: {routes: {10.1.0.0/16: on-link}}}", "makes no sense with `mode: nat`");
}

#[test]
fn ssh_is_waited_for_by_default_only_where_the_spec_shows_a_way() {
    let groups = "security_groups: {ssh: {ports: 20-30, from: 10.0.0.0/8}, http: {ports: 80, from: 0.0.0.0/0}}\n";
    let (public, private) =
        (format!("{groups}{PUBLIC}"), format!("{groups}networks: {{lan: {{mode: private, router: Ext}}}}"));
    for (settings, rest, ready) in [
        ("openstack: {security_groups: ssh}", &public, Ready::Booted),
        ("openstack: {security_groups: theirs}", &public, Ready::Booted),
        ("openstack: {security_groups: ssh, floating_ip: true}", &private, Ready::Booted),
        ("openstack: {security_groups: ssh}, ready: ssh", &private, Ready::Ssh),
        ("openstack: {security_groups: ssh}", &private, Ready::Started),
        ("openstack: {security_groups: http}", &public, Ready::Started),
        ("", &public, Ready::Started),
    ] {
        assert_eq!(load(&web(settings, rest)).machines[0].ready(), ready, "{settings}");
    }
    assert_only(
        &web("openstack: {security_groups: http}, ready: booted", &public),
        "no rule of `http` lets TCP port 22 in",
    );
}
