//! Private networks, VIPs and security groups.

use super::*;
use crate::lab::*;
use steading_model::target::Reservation;
use steading_planner::Operation;

fn on_private(network: &str, settings: &str) -> String {
    let networks = format!("networks: {{lan: {{mode: private, ipv4: 10.0.0.0/24, {network}}}}}");
    cloud(&format!("web: {{site: one, {settings}}}"), &networks)
}

fn in_groups(used: &str, groups: &str) -> String {
    cloud(
        &format!("web: {{site: one, openstack: {{security_groups: [{used}]}}}}"),
        &format!("security_groups: {{{groups}}}"),
    )
}

#[test]
fn addresses_avoid_the_clouds_own_ports() {
    let mut lab = applied(&on_private("ipv6: 'fd00::/64'", "count: 1"));
    assert_eq!(lab.addresses("web-0"), ["10.0.0.10", "fd00::10"]);
    let port = Reservation { address: "10.0.0.11".into(), mac: "fa:16:3e:00:00:01".into(), hostname: String::new() };
    lab.host(ONE).networks[1].reservations.push(port);
    lab.apply(&on_private("ipv6: 'fd00::/64'", "count: 2"));
    assert_eq!(lab.addresses("web-1")[0], "10.0.0.12");
    region().plan(&on_private("", "count: 125")).unwrap();
    assert_refused(region().plan(&on_private("", "count: 126")), "networks.lan.ipv4", "no address is left");
}

#[test]
fn the_plan_warns_that_a_config_drive_keeps_the_old_address() {
    let lab = applied(&on_private("dhcp: false", "ip: 10.0.0.20"));
    assert_says(
        lab.plan(&on_private("dhcp: false", "ip: 10.0.0.21")),
        "config drive of machine web keeps its old NICs",
    );
}

#[test]
fn a_router_can_be_added_but_not_taken_away() {
    let mut lab = applied(&on_private("", ""));
    assert!(lab.server("web").config_drive && lab.machine("web").nics[0].addresses[0].gateway.is_empty());
    let routed = on_private("router: Ext-Net, dns: 192.0.2.53", "openstack: {floating_ip: true}");
    assert_eq!(changes(lab.plan(&routed)), ["update network lan", "update machine web"]);
    lab.apply(&routed);
    assert_refused(lab.plan(&on_private("", "")), "networks.lan.router", "cannot change");

    let clashing = routed.replace("10.0.0.0/24", "203.0.113.0/25");
    assert_refused(region().plan(&clashing), "networks.lan.ipv4", "which its router is on too");
    assert_refused(region().plan(&on_private("router: Ext", "")), "networks.lan.router", "no network named `Ext`");
}

#[test]
fn only_the_cloud_chooses_on_another_projects_network() {
    let nic = applied(&web("count: 2")).machine("web-0").nics.remove(0);
    assert!(nic.dhcp && nic.mac.is_empty() && nic.addresses.is_empty());
    assert_refused(region().plan(&web("ip: 203.0.113.9")), "machines.web.ip", "another project's");
    assert_refused(
        region().plan(&web("openstack: {floating_ip: public}")),
        "machines.web.openstack.floating_ip",
        "itself",
    );
}

#[test]
fn a_spec_with_no_networks_takes_the_only_one_and_keeps_it() {
    let body = cloud("web: {site: one}", "networks: {}");
    let mut lab = applied(&body);
    assert_eq!(lab.machine("web").nics[0].device(), "Ext-Net");
    let two = [network("id-a", "shared", "10.1.0.1/24"), network("id-b", "shared", "10.2.0.1/24")];
    lab.host(ONE).networks.extend(two.clone());
    assert_empty(lab.plan(&body));

    let mut lab = region();
    lab.host(ONE).networks.extend(two);
    assert_refused(lab.plan(&body), "sites.one.openstack", "no single one");
    let named = |name| web("").replace("Ext-Net", name);
    assert_refused(lab.plan(&named("shared")), "machines.web.network", "has 2 networks named `shared`");
    lab.plan(&named("id-b")).unwrap();
}

#[test]
fn strangers_with_our_names_stand_in_no_way() {
    let mut lab = region();
    let nics = vec![steading_model::inventory::Nic {
        device: "lab-lan".into(),
        addresses: vec!["10.0.0.10".into()],
        ..Default::default()
    }];
    lab.host(ONE).machines.push(steading_model::inventory::Machine { nics, ..stranger("lab-web") });
    lab.host(ONE).networks.push(network("theirs", "lab-lan", "10.0.0.1/24"));
    let body = on_private("", "ip: 10.0.0.10");
    assert_says(lab.plan(&body), "has a server named lab-web that is not this stack's, and is left alone");
    lab.apply(&body);
    assert_empty(lab.plan(&body));
    assert_eq!(changes(lab.destroy(false)), ["delete machine web (destroy)", "delete network lan"]);

    lab.host(ONE).machines[0].nics[0].mac = "fa:16:3e:00:00:01".into();
    lab.host(ONE).networks[2].reservations.push(Reservation { mac: "fa:16:3e:00:00:01".into(), ..Default::default() });
    assert_refused(lab.destroy(false), "", "while the server lab-web is on it");
}

#[test]
fn a_site_gets_the_groups_that_its_machines_use_or_that_those_name() {
    let groups = "a: {from: b}, b: {from: [a, default]}, unused: []";
    let plan = region().plan(&in_groups("a", groups));
    assert_eq!(changes(plan), ["create security_group a", "create security_group b", "create machine web"]);
    assert_refused(region().plan(&in_groups("c", groups)), "machines.web.openstack.security_groups", "named `c`");
    assert_refused(region().plan(&in_groups("a", "a: {from: c}")), "security_groups.a", "named `c`");
}

#[test]
fn a_group_is_deleted_after_what_leaves_it() {
    let mut lab = applied(&in_groups("a, b", "a: {from: b}, b: []"));
    lab.accept(lab.plan(&in_groups("a", "a: []")));
    assert_eq!(lab.awaited(&lab.tombstone("b")), ["machine web on lab/one", "security_group a on lab/one"]);
}

#[test]
fn a_rule_that_was_added_by_hand_is_drift() {
    let body = in_groups("a", "a: {ports: 22, from: 10.0.0.0/8}");
    let mut lab = applied(&body);
    lab.region().security_groups[1].differences.push(difference("rules", "tcp 23 from 0.0.0.0/0", "", false));
    assert_says(lab.plan(&body), "update security_group a on lab/one (live) it was changed by hand");
    assert_eq!(changes(lab.operate(Operation::Repair)), ["update security_group a"]);
    lab.remove(&lab.object("a"));
    assert_eq!(changes(lab.plan(&body)), ["create security_group a"]);
}

#[test]
fn a_vip_is_held_by_its_network_and_allowed_to_its_control_planes() {
    let cluster = "clusters: {k: {talos: {version: v1.12.6}, endpoint: {vip: 10.0.0.11}, control_plane: web}}";
    let body = format!("{}\n{cluster}", on_private("", "count: 3"));
    let lab = applied(&body);
    assert_eq!(lab.object("lan").network().unwrap().private.clone().unwrap().vips, ["10.0.0.11"]);
    assert_eq!(lab.addresses("web-1"), ["10.0.0.12"]);
    assert_eq!(lab.machine("web-1").nics[0].address_pairs, ["10.0.0.11"]);
    let foreign = format!("{}\n{}", web("count: 3"), cluster.replace("10.0.0", "203.0.113"));
    assert_refused(region().plan(&foreign), "machines.web-0.network", "no VIP can be held there");
}
