//! A cluster's object: how it is made, where it is found, and what it refuses once it runs.

use crate::lab::{Lab, assert_empty, assert_refused, assert_says, changes, spec, stranger, text};
use insta::assert_snapshot;
use steading_model::inventory;
use steading_model::target::Role;
use steading_planner::{conflicts, rehearse};
use steading_talos_config::{Config, Secrets};

pub const TALOS: &str = "networks:
  lan: {mode: bridge, bridge: br0, ipv4: 192.168.1.0/24, gateway: 192.168.1.1, range: 192.168.1.50-192.168.1.250}
machines:
  cp: {count: 3, image: null, memory: 2GiB}
  w: {count: 2, image: null, memory: 1GiB}
clusters:
  k:
    endpoint: {vip: 192.168.1.10}
    control_plane: cp
    workers: w
    talos:
      version: v1.11.5
      kubernetes: v1.33.4
";

/// `TALOS` with each first text replaced by the second.
#[track_caller]
pub fn edited(edits: &[(&str, &str)]) -> String {
    edits.iter().fold(TALOS.to_owned(), |text, (old, new)| {
        assert!(text.contains(old), "no `{old}` in {text}");
        text.replacen(old, new, 1)
    })
}

pub fn running(body: &str) -> Lab {
    let mut lab = Lab::new();
    lab.apply(body);
    lab
}

pub fn config(lab: &Lab, name: &str) -> Config {
    Config::parse(&lab.opened.first_boot[&lab.object(name).id].user_data).unwrap()
}

fn single(settings: &str) -> String {
    edited(&[("count: 3", settings), ("    endpoint: {vip: 192.168.1.10}\n", "")])
}

#[test]
fn a_new_cluster_shows_its_choices_and_then_has_no_changes() {
    let body = edited(&[("count: 3", "count: 1"), ("count: 2", "count: 1")]);
    assert_snapshot!(text(Lab::new().plan(&body)));
    let lab = running(TALOS);
    assert_empty(lab.plan(TALOS));
    let object = lab.object("k");
    let members: Vec<_> = object.cluster().unwrap().members.iter().map(|it| (it.name.as_str(), it.role())).collect();
    assert_eq!(members[2..4], [("cp-2", Role::ControlPlane), ("w-0", Role::Worker)]);
    assert_eq!((object.host.as_str(), object.after.len()), ("", 0));
    assert!(!lab.machine("cp-0").membership.unwrap().needs_turn);
    assert_eq!(config(&lab, "w-1").hostname(), Some("w-1"));
    assert_eq!(config(&lab, "w-1").endpoint(), Some("https://192.168.1.10:6443"));
}

#[test]
fn the_install_disk_follows_the_platform_and_the_bus() {
    let disk = |mut lab: Lab, body: &str| {
        lab.apply(body);
        config(&lab, "cp-0").text("machine.install.disk").unwrap().to_owned()
    };
    let on_proxmox = |body: &str| disk(Lab::default().with_node("a", "pve"), &body.replace("br0", "vmbr0"));
    let with = |options: &str| edited(&[("count: 3", &format!("count: 3, disk: {options}"))]);
    assert_eq!([disk(Lab::new(), TALOS), on_proxmox(TALOS)], ["/dev/vda", "/dev/sda"]);
    assert_eq!([on_proxmox(&with("{bus: virtio}")), disk(Lab::new(), &with("{ssd: true}"))], ["/dev/vda", "/dev/sda"]);
}

#[test]
fn a_member_with_no_first_boot_data_has_its_config_kept_and_its_address_fixed() {
    let body = edited(&[("count: 2", "count: 2, first_boot: none")]);
    let lab = running(&body);
    assert!(!lab.machine("w-0").cloud_init);
    assert!(config(&lab, "w-0").to_yaml().contains("192.168.1.53/24"));
    let moved = body.replace("count: 2", "count: 2, each: {w-0: {ip: 192.168.1.20}}");
    assert_refused(lab.plan(&moved), "machines.w-0.ip", "nothing could tell it");
}

#[test]
fn the_contract_and_an_unset_kubernetes_stay_as_they_were_made() {
    let open = edited(&[("      kubernetes: v1.33.4\n", "")]);
    let mut lab = running(&open);
    let before = lab.object("k").cluster().unwrap().kubernetes.clone();
    lab.apply(&open.replace("v1.11.5", "v1.12.6"));
    let after = lab.object("k").cluster().unwrap().clone();
    assert_eq!((after.talos().unwrap().contract.as_str(), &after.kubernetes), ("1.11", &before));
    let raised = open.replace("v1.11.5", "v1.12.6\n      contract: 1.12");
    assert_refused(lab.plan(&raised), "clusters.k.talos.contract", "was made with contract 1.11");
}

#[test]
fn an_even_number_of_control_planes_is_noticed() {
    assert_says(Lab::new().plan(&edited(&[("count: 3", "count: 2")])), "has 2 control planes");
    assert!(!text(Lab::new().plan(TALOS)).contains("notice"));
}

#[test]
fn one_control_plane_is_its_own_endpoint_and_can_get_company() {
    let mut lab = running(&single("count: 1"));
    assert_eq!(lab.object("k").cluster().unwrap().endpoint, "https://192.168.1.50:6443");
    assert_refused(lab.plan(&single("count: 1, ip: 192.168.1.20")), "clusters.k.endpoint", "cannot change");
    assert_refused(lab.plan(TALOS), "clusters.k.endpoint", "cannot change");
    let grown = edited(&[("vip: 192.168.1.10", "address: 192.168.1.50")]);
    lab.apply(&grown);
    let without_it = grown.replace("count: 3", "count: 3, each: {cp-0: absent}");
    assert_refused(lab.plan(&without_it), "clusters.k.endpoint", "the address of cp-0");
    assert_refused(rehearse(&spec(&single("count: 1, ip: dhcp"))), "clusters.k.endpoint", "no fixed one");
}

#[test]
fn a_vip_is_in_the_subnet_and_is_nobody_elses() {
    for (vip, words) in [
        ("10.0.0.5", "not an address of the control planes' subnet"),
        ("192.168.1.255", "not an address of the control planes' subnet"),
        ("192.168.1.60", "in the `range`"),
        ("192.168.1.1", "taken by the network's gateway"),
    ] {
        assert_refused(rehearse(&spec(&edited(&[("192.168.1.10", vip)]))), "clusters.k.endpoint.vip", words);
    }
    let given = edited(&[("machines:", "machines:\n  web: {ip: 192.168.1.10}")]);
    assert_refused(rehearse(&spec(&given)), "machines.web.ip", "taken by the VIP of cluster k");

    let mut lab = Lab::new();
    let nic = inventory::Nic { device: "br0".into(), addresses: vec!["192.168.1.10".into()], ..Default::default() };
    lab.host("a").machines.push(inventory::Machine { nics: vec![nic], ..stranger("nas") });
    assert_refused(lab.plan(TALOS), "clusters.k.endpoint.vip", "taken by the VM nas");
}

#[test]
fn a_vip_is_reserved_against_its_own_stack_and_others() {
    let nat = format!("networks: {{lan: {{ipv4: 192.168.7.0/24}}}}\n{}", &TALOS[TALOS.find("machines").unwrap()..]);
    assert_eq!(running(&nat.replace("1.10}", "7.11}")).addresses("cp-1"), ["192.168.7.12"]);

    let other = |machine: &str| {
        let lan = "{mode: bridge, bridge: br0, ipv4: 192.168.1.0/24, range: 192.168.1.10-192.168.1.11}";
        format!("name: other\nnetworks: {{lan: {lan}}}\nmachines: {{web: {machine}}}")
    };
    let planned_meanwhile = Lab::new().plan(&other("{}")).unwrap().proposal.target.unwrap();
    let lab = running(TALOS);
    assert_says(lab.plan(&other("{}")), "ip: 192.168.1.11");
    assert_refused(lab.plan(&other("{ip: 192.168.1.10}")), "machines.web.ip", "taken by the VIP of cluster lab/k");
    assert!(conflicts(&planned_meanwhile, &lab.state)[0].message.contains("by cluster k of stack lab"));
    assert_refused(lab.plan(&format!("name: other\n{TALOS}")), "clusters.k.endpoint.vip", "taken by the VIP");
    // Another stack may have a cluster of the same name.
    lab.plan(&format!("name: other\n{}", edited(&[("1.10}", "1.11}")]))).unwrap();
}

#[test]
fn a_vip_spans_no_sites_networks_or_nat_hosts() {
    let lab = Lab::new().with_host("b", "home").with_host("c", "away");
    let with = |settings: &str| edited(&[("count: 3", &format!("count: 3, {settings}"))]);
    let key = "clusters.k.endpoint.vip";
    assert_refused(lab.plan(&with("spread: host")), key, "cannot span sites");
    assert_refused(rehearse(&spec(&with("spread: site"))), key, "cannot span sites");
    lab.plan(&with("host: a, each: {cp-1: {host: b}}").replace("count: 2", "count: 2, site: home")).unwrap();

    let two = with("network: lan, each: {cp-1: {network: far}}").replace("count: 2", "count: 2, network: lan");
    let two = two.replace("networks:", "networks:\n  far: {mode: bridge, bridge: br0, vlan: 7}");
    assert_refused(rehearse(&spec(&two)), key, "cannot span networks");
    let own =
        with("host: a, each: {cp-1: {host: b}}").replace("mode: bridge, bridge: br0", "mode: existing, name: default");
    assert_refused(lab.plan(&own.replace("192.168.1.", "192.168.122.")), key, "the NAT networks of two hosts");
}

#[test]
fn a_running_cluster_refuses_what_it_cannot_take() {
    let mut lab = running(TALOS);
    lab.secrets.insert("other".into(), Secrets::generate(1_800_000_000, [7; 32]).to_yaml());
    lab.secrets.insert("same".into(), Secrets::stand_in().to_yaml());
    assert_empty(lab.plan(&format!("{TALOS}      secrets: {{secret: same}}")));
    let subnets = "v1.33.4\n      patches: {cluster: {network: {podSubnets: [10.9.0.0/16]}}}";
    let promoted =
        [("control_plane: cp", "control_plane: [cp, w-1]"), ("workers: w", "workers: w-0"), ("1GiB", "2GiB")];
    let edits: [(&[_], _, _); 11] = [
        (&[("v1.33.4", "v1.33.4\n      secrets: {secret: other}")], "clusters.k.talos.secrets", "not the secrets"),
        (&[("  k:", "  renamed:")], "machines.cp-0", "whose name cannot change"),
        (&[("v1.33.4", subnets)], "clusters.k.talos.patches", "podSubnets"),
        (&[("1.10}", "1.11}")], "clusters.k.endpoint", "cannot change"),
        (&promoted, "machines.w-1", "cannot become a control plane"),
        (
            &[("workers: w", "workers: w-0"), ("2, image: null", "2, each: {w-0: {image: null}}")],
            "machines.w-1",
            "would leave",
        ),
        (&[("w: {", "x: {renamed_from: w, "), ("workers: w", "workers: x")], "machines.x-0.hostname", "cannot change"),
        (&[("cp: {", "new: {"), ("plane: cp", "plane: new")], "clusters.k.control_plane", "etcd would be lost"),
        (&[("v1.11.5", "v1.13.0")], "clusters.k.talos.version", "1.13"),
        (&[("v1.11.5", "v1.10.5")], "clusters.k.talos.version", "1.10"),
        (&[("v1.11.5", "v1.12.6"), ("v1.33.4", "v1.35.0")], "clusters.k.talos.kubernetes", "1.35"),
    ];
    for (edit, place, words) in edits {
        assert_refused(lab.plan(&edited(edit)), place, words);
    }
}

#[test]
fn kubernetes_goes_to_a_new_minor_version_with_no_new_member_and_no_stopped_control_plane() {
    let lab = running(TALOS);
    for (edit, words) in [("count: 5", "cp-3 is yet to be made"), ("count: 3, power: stopped", "cp-0 is stopped")] {
        let body = edited(&[("count: 3", edit)]);
        assert_refused(lab.plan(&body.replace("v1.33.4", "v1.34.3")), "clusters.k.talos.kubernetes", words);
        lab.plan(&body.replace("v1.33.4", "v1.33.5")).unwrap();
    }
}

#[test]
fn a_member_is_renamed_under_its_old_host_name() {
    let mut lab = running(&edited(&[("count: 2", "count: 1")]));
    lab.apply(&edited(&[("w: {count: 2", "x: {renamed_from: w-0, hostname: w-0"), ("workers: w", "workers: x")]));
    let member = lab.object("k").cluster().unwrap().members[3].clone();
    assert_eq!((member.name, member.hostname), ("x".into(), "w-0".into()));
}

#[test]
fn a_host_name_from_a_patch_is_the_one_that_the_cluster_knows() {
    let body = edited(&[("count: 2", "count: 1, talos_patches: {machine: {network: {hostname: Node.example.net}}}")]);
    let lab = running(&body);
    assert_eq!(lab.object("k").cluster().unwrap().members[3].hostname, "node");
    assert_refused(lab.plan(&edited(&[("count: 2", "count: 1")])), "machines.w-0.hostname", "cannot change");
}

#[test]
fn a_machine_that_was_built_with_cloud_init_cannot_join() {
    let lab = running(&edited(&[("machines:", "machines:\n  web:")]));
    let joined = edited(&[("machines:", "machines:\n  web: {image: null}"), ("workers: w", "workers: [w, web]")]);
    assert_refused(lab.plan(&joined), "machines.web", "cannot join a cluster");
}

#[test]
fn anything_can_change_until_a_member_may_have_run() {
    let mut lab = Lab::new();
    lab.fail(lab.plan(TALOS));
    lab.apply(&edited(&[("1.10}", "1.11}"), ("v1.11.5", "v1.10.5"), ("cp: {", "new: {"), ("plane: cp", "plane: new")]));
    assert_eq!(lab.object("k").cluster().unwrap().talos().unwrap().contract, "1.10");
}

#[test]
fn an_unfinished_upgrade_is_retried_or_undone_but_not_built_on() {
    let mut lab = running(&edited(&[("v1.11.5", "v1.10.5"), ("v1.33.4", "v1.32.4")]));
    lab.fail(lab.plan(TALOS));
    let id = lab.object("k").id;
    lab.state.stacks.get_mut("lab").unwrap().facts.get_mut(&id).unwrap().cluster.as_mut().unwrap().behind = true;
    assert_eq!(changes(lab.plan(TALOS)), ["update cluster k (restart)"]);
    assert_refused(lab.plan(&edited(&[("v1.11.5", "v1.12.6")])), "clusters.k.talos.version", "would skip it");
    assert_refused(lab.plan(&edited(&[("v1.33.4", "v1.34.3")])), "clusters.k.talos.kubernetes", "1.32");
    lab.plan(&edited(&[("v1.33.4", "v1.32.4")])).unwrap();
}

#[test]
fn a_deletion_is_called_off_with_the_same_keys_while_a_control_plane_is_left() {
    let mut lab = running(TALOS);
    let before = lab.object("k").id;
    lab.fail(lab.destroy(false));
    assert!(lab.state.stacks["lab"].target().clusters.contains_key(&before));
    assert_says(lab.plan(TALOS), "update cluster k on  (live) its deletion is called off");
    assert!(lab.plan(TALOS).unwrap().clusters.is_empty());

    ["cp-0", "cp-1", "cp-2", "w-0"].into_iter().for_each(|name| lab.remove(&lab.object(name)));
    assert_refused(lab.plan(TALOS), "machines.w-1", "which is being deleted");
    lab.remove(&lab.object("w-1"));
    lab.apply(TALOS);
    assert_ne!(lab.object("k").id, before);
    assert_empty(lab.plan(TALOS));
}
