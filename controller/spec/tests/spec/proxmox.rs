//! Templates, VLANs, VMIDs and options.

use crate::folder::{Folder, KEY, errors, load, machine};
use insta::assert_snapshot;
use steading_model::target::image::Source;

#[test]
fn the_load_balancers_load_with_every_key() {
    let folder = Folder::new().with("key.pub", KEY);
    let spec = folder.load_whole(include_str!("../fixtures/proxmox-lb.yaml"), &[]).unwrap().spec;
    assert_eq!(spec.images["debian"].source, Some(Source::ProxmoxTemplate("debian-12-cloudinit".into())));
    assert_eq!((spec.networks["k8s"].vlan, spec.networks["k8s"].implicit), (13, false));

    let second = machine(&spec, "k8s-lb-2");
    assert_eq!((&*second.description, &*second.cpu_type), ("Load Balancer", "kvm64"));
    let disk = second.disk_options.clone().unwrap();
    assert_eq!([disk.discard, disk.ssd, disk.replicate, disk.backup], [Some(true), Some(true), Some(true), None]);
    let proxmox = second.proxmox.clone().unwrap();
    assert_eq!((proxmox.vmid, proxmox.options.len(), &*proxmox.options["vga"]), (Some(312), 2, "serial0"));
}

#[test]
fn options_merge_by_name_and_booleans_become_digits() {
    let spec = load(
        "defaults: {image: base, proxmox: {pool: lab/web, options: {numa: true, tablet: true, acpi: true, keyboard: no}}}
machines: {a: {proxmox: {options: {tablet: Off, acpi: null, agent: '1,fstrim_cloned_disks=1', serial1: socket}}}}",
    );
    let proxmox = spec.machines[0].proxmox.clone().unwrap();
    let options: Vec<_> = proxmox.options.iter().map(|(name, value)| format!("{name}: {value}")).collect();
    assert_eq!(options, ["agent: 1,fstrim_cloned_disks=1", "keyboard: no", "numa: 1", "serial1: socket", "tablet: 0"]);
    assert_eq!(proxmox.pool, "lab/web");
}

#[test]
fn options_cannot_touch_what_steading_sets() {
    let refused = "scsi0 virtio15 sata1 ide2 efidisk0 tpmstate0 unused3 cdrom net0 ipconfig1 ciuser cicustom sshkeys \
        nameserver searchdomain name description smbios1 vmid tags cores sockets memory cpu bios machine boot bootdisk \
        onboot startup protection serial0 hostpci0 usb2 delete revert digest skiplock lock force template node pool \
        storage archive";
    let with = |name| format!("machines: {{a: {{image: base, proxmox: {{options: {{{name}: x}}}}}}}}");
    assert_snapshot!(refused.split_whitespace().map(|name| errors(&with(name))).collect::<Vec<_>>().join("\n"));
    for allowed in ["scsihw", "virtiofs0", "cpulimit", "numa0", "balloon"] {
        assert!(load(&with(allowed)).machines[0].proxmox.as_ref().unwrap().options.contains_key(allowed));
    }
}

#[test]
fn addresses_repeat_across_vlans_and_vmids_across_sites() {
    load(
        "networks: {one: {mode: bridge, bridge: br0, vlan: 1}, two: {mode: bridge, bridge: br0, vlan: 4094}}
defaults: {image: base, ip: 192.0.2.2/24, network: one}
machines: {a: {proxmox: {vmid: 100}}, b: {network: two}, c: {site: far, proxmox: {vmid: 100}}}",
    );
}

#[test]
fn what_proxmox_would_refuse_is_refused_here() {
    assert_snapshot!(Folder::new().errors_of_whole(
        r#"version: 1
name: lab
images:
  base: {proxmox_template: 9000}
  low: {proxmox_template: 99}
  odd: {proxmox_template: my template, checksum: "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"}
  both: {source: base.img, proxmox_template: debian}
networks: {lan: {mode: bridge, bridge: br0, vlan: 4095}, nat: {vlan: 5}}
defaults: {image: base, network: lan}
machines:
  a: {count: 1, proxmox: {vmid: 300}}
  b: {each: {b1: {proxmox: {vmid: 301}}, b2: {proxmox: {vmid: 301}}, b3: {proxmox: {vmid: 800000000}}}}
  c: {vmid: 302, vlan: 5, drift: repair}
  d: {proxmox: {options: {args: "a\nb", vga: "", Numa: 1, rng0: [a]}}}"#
    ));
}
