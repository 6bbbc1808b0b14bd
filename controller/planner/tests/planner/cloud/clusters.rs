//! Talos in OpenStack, and clusters over several sites.

use super::region;
use crate::clusters::config;
use crate::lab::{Lab, assert_empty, assert_refused, assert_says, text};
use base64::prelude::{BASE64_STANDARD, Engine};
use insta::assert_snapshot;
use steading_planner::Operation;

const REGIONS: &str = "sites:
  one: {openstack: {cloud: lab}, defaults: {extra_nics: {private: private-one}}}
  two: {openstack: {cloud: lab}, defaults: {extra_nics: {private: private-two}}}
networks:
  public: {mode: existing, name: Ext-Net}
  private-one: {mode: private, ipv4: 172.16.0.0/24, routes: {172.16.4.0/24: on-link}}
  private-two: {mode: private, ipv4: 172.16.4.0/24, routes: {172.16.0.0/24: on-link}}
machines:
  cp-one: {site: one, count: 2, spread: host, network: public, image: null}
  cp-two: {site: two, network: public, image: null}
  w: {site: two, network: public, image: null}
clusters:
  k:
    talos: {version: v1.12.6}
    endpoint: {address: api.example.net, site_vips: {one: 172.16.0.5, two: 172.16.4.5}}
    control_plane: [cp-one, cp-two]
    workers: w
";
const ACCOUNT: &str = "    cloud_controller: {openstack: {username: ccm, password: {secret: ccm}}}\n";

const THREE_SITES: &str = "sites:
  home: {defaults: {network: lan}}
  attic: {defaults: {network: attic}}
  one: {openstack: {cloud: lab}, defaults: {network: public, openstack: {security_groups: talos}}}
networks:
  lan: {mode: bridge, bridge: br0, ipv4: 192.168.1.0/24, gateway: 192.168.1.1, range: 192.168.1.50-192.168.1.99}
  attic: {mode: nat, ipv4: 10.14.0.0/24}
  public: {mode: existing, name: Ext-Net}
security_groups:
  talos: [{protocol: tcp, ports: [6443, 50000], from: 0.0.0.0/0}, {protocol: udp, ports: 51820, from: 0.0.0.0/0}]
machines:
  cp: {image: null, each: {cp-home: {site: home}, cp-attic: {site: attic}, cp-cloud: {site: one}}}
  apps: {site: home, image: null}
clusters:
  k:
    talos: {version: v1.12.6, kubespan: true}
    endpoint: {address: k8s.example.net}
    survive: site
    control_plane: cp
    workers: apps
";

fn two_regions() -> Lab {
    let mut lab = region().with_cloud("two");
    lab.secrets.insert("ccm".into(), "p\"a#s\\s\n".into());
    lab
}

fn three_sites() -> Lab {
    region().with_host("a", "home").with_host("b", "attic")
}

#[track_caller]
fn edited(body: &str, old: &str, new: &str) -> String {
    assert!(body.contains(old), "no `{old}`");
    body.replace(old, new)
}

#[test]
fn each_region_has_its_vip_its_platform_and_its_labels() {
    let mut lab = two_regions();
    lab.apply(REGIONS);
    assert_empty(lab.plan(REGIONS));
    let (cp, yaml) = (lab.machine("cp-two"), config(&lab, "cp-two").to_yaml());
    assert_eq!(cp.nics[1].address_pairs, ["172.16.4.5"]);
    assert!(cp.image.unwrap().url().unwrap().ends_with("/openstack-amd64.raw.xz"));
    let wanted = ["certSANs", "interfaces", "nodeIP", "nodeLabels", "advertisedSubnets"];
    assert_snapshot!(sections(&yaml, &wanted).replace(&cp.nics[1].mac, "MAC"));
    assert!(yaml.contains("/openstack-installer/") && yaml.contains("https://api.example.net:6443"));

    let worker = config(&lab, "w");
    assert_eq!(worker.endpoint(), Some("https://172.16.4.5:6443"));
    assert!(lab.machine("w").nics[1].address_pairs.is_empty() && !worker.to_yaml().contains("vip:"));
}

/// The lines under the keys of these names.
fn sections(yaml: &str, keys: &[&str]) -> String {
    let mut depth = None;
    let lines = yaml.lines().filter(|line| {
        let (indent, text) = (line.len() - line.trim_start().len(), line.trim_start());
        depth = depth.filter(|depth| indent > *depth || (indent == *depth && text.starts_with('-')));
        depth = depth.or(keys.iter().any(|key| text.starts_with(&format!("{key}:"))).then_some(indent));
        depth.is_some()
    });
    lines.collect::<Vec<_>>().join("\n")
}

#[test]
fn an_upgrade_keeps_each_members_platform_and_shows_no_config() {
    let mut lab = three_sites();
    lab.apply(THREE_SITES);
    let newer = edited(THREE_SITES, "v1.12.6", "v1.12.7");
    let shown = text(lab.plan(&newer));
    assert!(!shown.contains("install.image") && !shown.contains("next replace"), "{shown}");
    lab.apply(&newer);
    let cluster = lab.object("k");
    for (name, platform) in [("cp-home", "/nocloud-installer/"), ("cp-cloud", "/openstack-installer/")] {
        let installer = cluster.cluster().unwrap().talos().unwrap().installer_of(&lab.object(name));
        assert!(installer.contains(platform) && installer.ends_with("v1.12.7"));
        assert_eq!(config(&lab, name).text("machine.install.image"), Some(installer));
    }
}

#[test]
fn a_site_vip_needs_control_planes_on_its_subnet() {
    let place = "clusters.k.endpoint.site_vips";
    let refused = |old, new, site, words| {
        assert_refused(two_regions().plan(&edited(REGIONS, old, new)), &format!("{place}.{site}"), words);
    };
    refused("two: 172.16.4.5", "two: 172.16.9.5", "two", "not an address of");
    refused("two: 172.16.4.5", "three: 172.16.4.5", "three", "no control plane");
}

#[test]
fn the_cloud_controller_gets_every_region_in_a_secret_that_no_plan_or_node_shows() {
    let (mut lab, body) = (two_regions(), format!("{REGIONS}{ACCOUNT}"));
    assert!(!text(lab.plan(&body)).contains("a#s"));
    lab.apply(&body);
    assert_empty(lab.plan(&body));
    let secret: serde_json::Value =
        serde_json::from_str(&lab.opened.clusters[&lab.object("k").id].manifests[0].yaml).unwrap();
    let file = |name: &str| String::from_utf8(BASE64_STANDARD.decode(secret["data"][name].as_str().unwrap()).unwrap());
    assert_eq!(file("cloud.conf"), file("site-one.conf"));
    assert_snapshot!(file("site-two.conf").unwrap());

    let node = config(&lab, "w");
    assert_eq!(node.hostname(), Some(lab.object("w").platform_name.as_str()));
    assert!(node.to_yaml().contains("externalCloudProvider") && !node.to_yaml().contains("a#s"));

    lab.secrets.insert("ccm".into(), "another".into());
    assert_says(lab.plan(&body), "manifest cloud_controller: applied -> changed");
}

#[test]
fn a_cloud_controller_that_comes_later_renames_no_node_and_spares_those_outside() {
    let mut lab = three_sites();
    lab.secrets.insert("ccm".into(), "password".into());
    lab.apply(THREE_SITES);
    let body = format!("{THREE_SITES}{ACCOUNT}");
    assert_says(lab.plan(&body), "only if Node cp-cloud has its `spec.providerID`");
    lab.apply(&body);
    assert_eq!(config(&lab, "cp-cloud").hostname(), Some("cp-cloud"));
    assert_eq!(config(&lab, "apps").text("machine.kubelet.extraConfig.providerID"), Some("steading://apps"));
}

#[test]
fn the_plan_says_which_losses_are_survived_and_which_port_to_forward() {
    let notices = |lab: Lab, body: &str| {
        let notices = lab.plan(body).unwrap().notices.into_iter();
        notices.filter(|it| it.starts_with("cluster k")).collect::<Vec<_>>().join("\n")
    };
    let closed = edited(THREE_SITES, "ports: 51820", "ports: 53");
    let crowded = edited(THREE_SITES, "apps: {site: home,", "apps: {each: {x: {site: home}, y: {site: attic}},");
    let cases = [THREE_SITES, &closed, &crowded, &edited(THREE_SITES, ", kubespan: true", "")];
    let mut all: Vec<_> = cases.iter().map(|body| notices(three_sites(), body)).collect();
    all.push(notices(two_regions(), REGIONS));
    assert_snapshot!(all.join("\n\n"));
}

#[test]
fn survive_refuses_a_spec_but_not_a_stop_for_repairs() {
    let refused = |lab: &Lab, body: &str, words| assert_refused(lab.plan(body), "clusters.k.survive", words);
    refused(&three_sites(), &edited(THREE_SITES, "cp-attic: {site: attic}", "cp-attic: {site: home}"), "site home");
    refused(&two_regions(), &format!("{REGIONS}    survive: site\n"), "site one");
    let by_host = format!("{REGIONS}    survive: host\n");
    assert_says(two_regions().plan(&by_host), "survives the loss of any one host");
    refused(&two_regions(), &edited(&by_host, " spread: host,", ""), "a host in one");
    let mut lab = two_regions();
    lab.apply(REGIONS);
    lab.meddle("cp-one-0", |found| found.ungrouped = true);
    refused(&lab, &by_host, "a host in one");

    let mut lab = three_sites();
    lab.apply(THREE_SITES);
    refused(&lab, &edited(THREE_SITES, "cp-home: {site: home}", "cp-home: {site: home, power: stopped}"), "site attic");
    let id = lab.object("cp-home").id;
    assert_says(lab.operate(Operation::Stop(&id)), "loses etcd's quorum with site attic or site one");
    lab.carry_out(lab.operate(Operation::Stop(&id)));
    assert_empty(lab.plan(THREE_SITES));
}

#[test]
fn subnets_that_overlap_across_sites_or_with_the_pods_are_refused() {
    let on_lan = edited(THREE_SITES, "{network: attic}", "{network: lan}");
    assert_refused(three_sites().plan(&on_lan), "clusters.k", "the subnets of its members overlap");
    let in_services = edited(THREE_SITES, "10.14.0.0/24", "10.100.0.0/24");
    assert_refused(three_sites().plan(&in_services), "clusters.k", "overlaps 10.96.0.0/12");
}

#[test]
fn sites_may_share_a_lan_while_no_address_is_used_twice() {
    let body = |attic: &str| {
        let machines = format!("{{image: null, each: {{a: {{site: home}}, b: {{site: attic, {attic}}}}}}}");
        let cluster = "{talos: {version: v1.12.6}, control_plane: a, workers: b}";
        let lan = "{mode: bridge, bridge: br0, ipv4: 192.168.1.0/24, range: 192.168.1.50-192.168.1.99}";
        format!("networks: {{lan: {lan}}}\nmachines: {{nodes: {machines}}}\nclusters: {{k: {cluster}}}")
    };
    assert_refused(three_sites().plan(&body("")), "clusters.k", "overlap");
    assert!(!text(three_sites().plan(&body("ip: 192.168.1.20"))).contains("need a route"));
}
