use crate::lab::*;
use steading_talos_config::*;

fn with_vip(contract: &str) -> Cluster<'static> {
    Cluster { vip: "192.0.2.10".parse().ok(), ..cluster(contract) }
}

/// What Steading adds to the patched config.
fn filled_in(contract: &str, node: &Node, patches: &[&str]) -> Vec<String> {
    let before = patched(&base(contract, node.role), patches).unwrap();
    differences(&before, &rendered(&with_vip(contract), node, patches).unwrap())
}

#[test]
fn a_seeded_worker_gets_only_its_name() {
    let nics = [static_nic()];
    assert_eq!(filled_in("1.11", &node(Role::Worker, &nics), &[]), ["+ machine.network.hostname: node-1"]);
    assert_eq!(
        filled_in("1.12", &node(Role::Worker, &nics), &[]),
        ["~ HostnameConfig.auto: stable -> \"off\"", "+ HostnameConfig.hostname: node-1"]
    );
}

#[test]
fn the_platform_carries_the_addresses() {
    let nics = [static_nic(), dhcp_nic()];
    let node = node(Role::Worker, &nics);
    let config = render(&cluster("1.12"), &node).unwrap();
    let files = first_boot(&config, &node, "i-1");
    assert_eq!(Config::parse(&files.user_data).unwrap(), config);
    insta::assert_snapshot!(format!("{}---\n{}", files.meta_data, files.network_config));
}

#[test]
fn without_a_seed_the_config_carries_the_addresses() {
    let nics = [static_nic(), dhcp_nic()];
    let node = Node { seeded: false, ..node(Role::ControlPlane, &nics) };
    insta::assert_snapshot!(filled_in("1.11", &node, &[]).join("\n"));
}

#[test]
fn what_a_patch_sets_is_left_alone() {
    let (nics, labels) = ([static_nic()], [("zone".into(), "ours".into()), ("rack".into(), "one".into())]);
    let node = Node { labels: &labels, ..node(Role::ControlPlane, &nics) };
    let legacy = "machine: {nodeLabels: {zone: theirs}, network: {hostname: theirs, \
                  interfaces: [{interface: eth0, vip: {ip: 192.0.2.10}}]}}";
    assert_eq!(filled_in("1.11", &node, &[legacy]), ["+ machine.nodeLabels.rack: one"]);
    let documents = "{apiVersion: v1alpha1, kind: HostnameConfig, auto: off, hostname: theirs}\n---\n\
                     {apiVersion: v1alpha1, kind: Layer2VIPConfig, name: 192.0.2.10, link: eth0}";
    assert!(filled_in("1.12", &Node { labels: &[], ..node }, &[documents]).is_empty());
}

#[test]
fn name_servers_go_where_talos_allows_them() {
    let nics = [static_nic()];
    let node = Node { seeded: false, ..node(Role::Worker, &nics) };
    let resolver = "{apiVersion: v1alpha1, kind: ResolverConfig, searchDomains: {disableDefault: true}}";
    let added = filled_in("1.12", &node, &[resolver]);
    assert_eq!(added.last().unwrap(), "+ ResolverConfig.nameservers[0].address: 192.0.2.53");
    let added = filled_in("1.12", &node, &["machine: {network: {nameservers: [192.0.2.54]}}"]);
    assert!(!added.iter().any(|line| line.contains("nameservers")));
}

#[test]
fn a_bad_label_is_no_patchs_fault() {
    let labels = [("zone".into(), "not a label".into())];
    let refusal = rendered(&cluster("1.12"), &Node { labels: &labels, ..node(Role::Worker, &[]) }, &["debug: true"]);
    assert_eq!(refusal.unwrap_err().patch, None);
}

#[test]
fn a_patch_cannot_take_the_node_out_of_steadings_hands() {
    for patch in ["machine: {type: init}", "machine: {ca: {crt: YQ==, key: YQ==}}"] {
        assert!(patched(&base("1.12", Role::ControlPlane), &[patch]).unwrap().validate(Mode::Metal).is_ok());
        let refusal = rendered(&cluster("1.12"), &node(Role::ControlPlane, &[]), &[patch]);
        assert_eq!(refusal.unwrap_err().patch, Some(0));
    }
}
