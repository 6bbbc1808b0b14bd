//! What a valid spec means.

use crate::folder::{Folder, HEAD, KEY, load, machine, user_data};
use crate::okd::with_installers_files;
use prost::Message;
use steading_model::spec::{Addressing, Mode, Spec};
use steading_model::target::{Ready, image::Source};
use steading_model::{GIB, MIB};

fn names(spec: &Spec) -> Vec<&str> {
    spec.machines.iter().map(|machine| machine.name.as_str()).collect()
}

#[test]
fn the_k0s_spec_loads_with_its_vars_overridden() {
    let folder = Folder::new().with("alpine.qcow2", "");
    let spec = folder.load_whole(include_str!("../fixtures/k0s.yaml"), &[("controllers", "1")]).unwrap().spec;
    assert_eq!(names(&spec), ["controller-0", "worker-0", "worker-1", "lb"]);
    assert_eq!((spec.prefix.as_str(), spec.vars["controllers"].as_str()), ("k0s-", "1"));
    assert_eq!(spec.networks["lab"].ipv6.as_deref(), Some("fd43:7c8a:a2ba:c2::/64"));
    let lb = machine(&spec, "lb");
    assert_eq!((lb.memory, lb.storage.as_deref(), lb.ready()), (Some(128 * MIB), Some("k0s"), Ready::Booted));
    assert_eq!(spec.documents.len(), 1);
}

#[test]
fn every_example_loads_by_itself() {
    for example in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples")).unwrap() {
        let text = std::fs::read(example.unwrap().path()).unwrap();
        let loaded = with_installers_files(Folder::new()).with("tiny.qcow2", "").load_whole(text, &[]).unwrap();
        let start = if loaded.spec.machines[0].ignition.is_some() { "{" } else { "#cloud-config\n" };
        assert!(user_data(&loaded.spec).starts_with(start));
    }
}

#[test]
fn count_and_each_name_the_machines_in_the_order_written() {
    let spec = load(
        "defaults: {image: base}
machines:
  web: {count: 3, each: {web-1: absent, web-2: {cpus: 4}}}
  none: {count: 0}
  one: {count: 1}
  pets: {each: {rex: , tom: {hostname: Cat}}}
  db:",
    );
    assert_eq!(names(&spec), ["web-0", "web-2", "one-0", "rex", "tom", "db"]);
    assert_eq!((machine(&spec, "web-0").cpus, machine(&spec, "web-2").cpus), (None, Some(4)));
    assert_eq!((machine(&spec, "tom").hostname.as_str(), machine(&spec, "tom").group.as_str()), ("cat", "pets"));
}

#[test]
fn later_layers_override_and_null_unsets() {
    let spec = load(
        "sites: {attic: {defaults: {cpus: 2, storage: slow, disk: {storage: fast}}}, home: }
defaults: {image: base, cpus: 1, memory: 1G, disk: 20G, autostart: true, extra_disks: {a: 1G, b: 2G}}
machines:
  web:
    autostart: false
    extra_disks: {a: null, c: 3G, b: {keep: false}}
    each: {near: {memory: null, extra_disks: null}, far: {site: attic}}",
    );
    let (near, far) = (machine(&spec, "near"), machine(&spec, "far"));
    assert_eq!((near.cpus, near.memory, near.autostart, near.extra_disks.len()), (Some(1), None, false, 0));
    assert_eq!((far.cpus, far.disk_size, far.storage.as_deref()), (Some(2), Some(20 * GIB), Some("fast")));
    let disks: Vec<_> = far.extra_disks.iter().map(|d| (d.name.as_str(), d.size, d.keep, d.storage())).collect();
    assert_eq!(disks, [("b", 2 * GIB, false, "slow"), ("c", 3 * GIB, true, "slow")]);
}

#[test]
fn inline_cloud_config_merges_across_layers_and_is_stored_once() {
    let spec = load(
        "defaults: {image: base, cloud_init: {ntp: {enabled: true}, runcmd: [a], timezone: UTC}}
machines:
  web: {count: 50, cloud_init: {ntp: {pools: [p]}, runcmd: [b], timezone: null}}",
    );
    assert_eq!(spec.documents.len(), 1);
    assert!(user_data(&spec).ends_with("ntp:\n  enabled: true\n  pools:\n    - \"p\"\nruncmd:\n  - \"b\"\n"));
}

#[test]
fn extra_nics_keep_the_order_first_written() {
    let spec = load(
        "networks: {lan: {mode: bridge, bridge: br0}, old: {mode: existing}}
defaults: {image: base, network: lan, extra_nics: {z: old, a: lan}}
machines:
  web: {ip: ['2001:DB8::5/64', 192.0.2.5/24], extra_nics: {m: {network: lan, ip: none}, z: {ip: 198.51.100.4}}}",
    );
    let nics = &spec.machines[0].nics;
    let order: Vec<_> = nics.iter().map(|nic| (nic.name.as_str(), nic.network.as_str())).collect();
    assert_eq!(order, [("", "lan"), ("z", "old"), ("a", "lan"), ("m", "lan")]);
    assert_eq!(nics[0].addresses, ["192.0.2.5/24", "2001:db8::5/64"]);
    assert_eq!((nics[3].addressing(), spec.networks["old"].device.as_str()), (Addressing::None, "old"));
}

#[test]
fn a_spec_without_networks_gets_a_nat_network_if_it_has_machines() {
    let spec = load("machines: {web: {image: base}}");
    assert_eq!(spec.machines[0].nics[0].network, "default");
    assert_eq!((spec.networks["default"].mode(), spec.networks["default"].dhcp), (Mode::Nat, true));
    assert!(spec.networks["default"].implicit && !load("networks: {default: }").networks["default"].implicit);
    assert!(load("machines: {web: {image: base, count: 0}}").networks.is_empty());
}

#[test]
fn a_blank_machine_has_no_first_boot_and_may_say_where_it_will_be() {
    let spec = load(
        "networks: {lan: {mode: bridge, bridge: br0}}
defaults: {cloud_init: {runcmd: [a]}}
machines: {router: {disk: 8G, ip: 192.0.2.9}}",
    );
    assert_eq!((spec.machines[0].cloud_init, spec.machines[0].ready()), (None, Ready::Started));
    assert!(spec.documents.is_empty());
}

#[test]
fn two_sites_may_use_the_same_address_on_their_bridges() {
    load(
        "networks: {lan: {mode: bridge, bridge: br0, ipv4: 192.0.2.0/24}}
machines: {dns: {image: base, ip: 192.0.2.2, each: {a: {site: home}, b: {site: attic}}}}",
    );
}

#[test]
fn every_spelling_of_a_size_is_binary_and_rounds_up_to_a_mebibyte() {
    let disk = |size| load(&format!("machines: {{web: {{disk: {size}}}}}")).machines[0].disk_size.unwrap();
    assert_eq!(["4GiB", "4G", "4Gi", "4 GB", "4gb", "4096M"].map(disk), [4 * GIB; 6]);
    assert_eq!(["1.5G", "1025KiB", "0.1G"].map(disk), [1536 * MIB, 2 * MIB, 103 * MIB]);
}

#[test]
fn anchors_and_merge_keys_work_and_written_keys_win() {
    let spec = load(
        "machines:
  a: &a {image: base, cpus: 2, memory: 1G}
  b: &b {disk: 5G, cpus: 3}
  c: {memory: 2G, <<: [*a, *b], disk: 6G}",
    );
    let c = machine(&spec, "c");
    assert_eq!((c.cpus, c.memory, c.disk_size), (Some(2), Some(2 * GIB), Some(6 * GIB)));
}

#[test]
fn a_var_is_filled_in_after_parsing_and_read_as_its_fields_type() {
    let body = "vars: {size: 2, memory: '${size}GiB', pin: '0123', port: 80, note: }
machines:
  web:
    image: base
    memory: ${memory}
    cloud_init:
      pin: ${pin}
      port: ${port}
      text: $${HOME} ${note}";
    let spec = Folder::new().load_whole(format!("{HEAD}{body}"), &[("note", "a: ${b}"), ("size", "3")]).unwrap().spec;
    assert_eq!(spec.machines[0].memory, Some(3 * GIB));
    assert!(user_data(&spec).ends_with("pin: \"0123\"\nport: 80\ntext: \"${HOME} a: ${b}\"\n"));
}

#[test]
fn paths_are_absolute_and_normalised() {
    let folder = Folder::new().with("a b.img", "");
    let path = folder.0.path().canonicalize().unwrap().join("a b.img").display().to_string();
    let images = format!("images: {{one: ./a b.img, two: 'file://{}'}}", path.replace(' ', "%20"));
    let text = format!("version: 1\nname: lab\n{images}\npools: {{p: {{path: /srv//./vms/}}}}");
    let spec = folder.load_whole(text, &[]).unwrap().spec;
    assert!(spec.images.values().all(|image| image.source == Some(Source::Path(path.clone()))));
    assert_eq!(spec.pools["p"].path, "/srv/vms");
}

#[test]
fn files_from_windows_and_shouted_values_give_the_same_spec() {
    let clean = format!(
        "version: 1
name: lab
images:
  base:
    source: https://example.net/x
    checksum: sha256:{}
networks:
  lab:
    mode: nat
    domain: lab.internal
defaults:
  image: base
  ssh_keys: {{file: key.pub}}
  memory: 1gib
  protect: true
machines:
  a: {{mac: '52:54:00:ab:cd:ef', ready: ssh, cloud_init: {{file: script}}}}
  b: {{cloud_init: {{file: config}}}}
",
        "ab".repeat(32)
    );
    let files =
        [("key.pub", format!("{KEY}\n")), ("script", "#!/bin/sh\nls\n".into()), ("config", "a: |\n b\n".into())];
    let load_as = |save: fn(&str) -> String, spec: &str| {
        let folder = files.iter().fold(Folder::new(), |folder, (name, text)| folder.with(name, save(text)));
        folder.load_whole(save(spec), &[]).unwrap().spec.encode_to_vec()
    };
    let shout = |text: String, word: &str| text.replace(word, &word.to_uppercase());
    let messy = ["nat", "lab.internal", "gib", "true", "ab:cd:ef", "ssh,", "sha256", "abab"];
    let messy = messy.into_iter().fold(clean.replace('\n', "  \n"), shout);
    assert_eq!(
        load_as(|text| format!("\u{feff}{}", text.replace('\n', "\r\n")), &messy),
        load_as(str::to_owned, &clean)
    );
}
