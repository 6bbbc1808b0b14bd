//! Disks, firmware and devices.

use crate::folder::{Folder, errors, load, machine};
use insta::assert_snapshot;
use steading_model::GIB;
use steading_model::target::device::Source;
use steading_model::target::{BootDevice, Bus, DiskOptions, Firmware, Startup};

#[test]
fn the_appliances_load_with_every_key() {
    let spec = Folder::new().load_whole(include_str!("../fixtures/appliances.yaml"), &[]).unwrap().spec;
    let (router, nas, media) = (machine(&spec, "router"), machine(&spec, "nas"), machine(&spec, "media"));

    assert_eq!((router.image.as_deref(), router.cdrom(), router.nics[1].mtu), (None, "installer", 1492));
    assert_eq!(router.boot_order().collect::<Vec<_>>(), [BootDevice::Disk, BootDevice::Cdrom]);
    assert_eq!(router.startup, Some(Startup { order: Some(1), delay_seconds: Some(30) }));
    assert!(router.manual_restart && !router.stopped && router.proxmox.is_none());

    assert_eq!((nas.firmware(), nas.machine_type.as_str(), nas.secure_boot), (Firmware::Uefi, "q35", false));
    let options = DiskOptions {
        bus: Some(Bus::Scsi.into()),
        cache: Some("none".into()),
        iothread: Some(true),
        backup: Some(false),
        ..Default::default()
    };
    let [cache] = &nas.extra_disks[..] else { panic!("{:?}", nas.extra_disks) };
    assert_eq!((cache.size, cache.storage(), &cache.options), (100 * GIB, "fast", &Some(options)));
    assert_eq!((&*nas.host_disks[0].name, &*nas.host_disks[0].path), ("tank", "/dev/disk/by-id/ata-EXAMPLE"));
    assert_eq!(nas.ignore, ["memory"]);

    assert!(media.stopped && !media.manual_restart && media.renamed_from() == "plex");
    let devices: Vec<_> = media.devices.iter().map(|device| device.source.clone().unwrap()).collect();
    assert_eq!(devices, [Source::Pci("0000:01:00.0".into()), Source::Usb("10c4:ea60".into())]);
}

#[test]
fn secure_boot_implies_uefi_and_may_be_written_as_the_firmware() {
    let read = |keys: &str| {
        let machine = load(&format!("machines: {{box: {{image: base, {keys}}}}}")).machines.remove(0);
        (machine.firmware(), machine.secure_boot, machine.tpm)
    };
    assert_eq!(read("secure_boot: true"), (Firmware::Uefi, true, false));
    assert_eq!(read("firmware: Secure-Boot"), (Firmware::Uefi, true, false));
    assert_eq!(read("firmware: [uefi, secure_boot, tpm]"), (Firmware::Uefi, true, true));
    assert_eq!(read("firmware: tpm"), (Firmware::Uefi, false, true));
    assert_eq!(read("firmware: secure_boot, secure_boot: false"), (Firmware::Uefi, false, false));
    assert_eq!(read("tpm: true"), (Firmware::Bios, false, true));
}

#[test]
fn devices_are_normalised_and_a_later_layer_replaces_one_whole() {
    let spec = load(
        "defaults: {image: base, devices: {a: {mapping: gpus}, b: {usb: '0x10C4:0xEA60'}, c: {mapping: gone}}}
machines: {box: {machine_type: i440FX, cpu_type: host, devices: {a: {pci: '0A:1F.7'}, c: null}}}",
    );
    let devices: Vec<_> = spec.machines[0].devices.iter().map(|device| device.source.clone().unwrap()).collect();
    assert_eq!(devices, [Source::Pci("0000:0a:1f.7".into()), Source::Usb("10c4:ea60".into())]);
    assert_eq!((&*spec.machines[0].machine_type, &*spec.machines[0].cpu_type), ("pc", "host"));
}

#[test]
fn the_boot_order_passes_over_a_cdrom_that_was_taken_out() {
    let spec = load("machines: {box: {disk: 1G, boot_order: [cdrom, network, disk]}}");
    assert_eq!(spec.machines[0].boot_order().collect::<Vec<_>>(), [BootDevice::Network, BootDevice::Disk]);
}

#[test]
fn one_path_may_be_a_disk_of_each_host() {
    load(
        "networks: {lan: {mode: existing}}
machines: {osd: {image: base, storage: s, extra_disks: {d: {device: /dev/sdb}}, each: {a: {host: a}, b: {host: b}}}}",
    );
}

#[test]
fn hardware_is_checked() {
    assert_snapshot!(Folder::new().errors_of_whole(
        "version: 1
name: lab
images: {base: base.img, held: {proxmox_template: debian}}
defaults: {image: base}
machines:
  a: {firmware: bios, secure_boot: true, cdrom: held, boot_order: [disk, disk, floppy], mtu: 100}
  b: {firmware: [bios, uefi], disk: {bus: virtio, ssd: true}, extra_disks: {d: {size: 1G, bus: sata, iothread: true}}}
  c: {extra_disks: {d: {device: /dev/sdb, size: 1G, storage: s, keep: false}, e: {device: /dev/sdb}, f: {ssd: true}}}
  d: {count: 2, host: one, extra_disks: {d: {device: /dev/sdb}}}
  e: {extra_disks: {d: {device: sdb}, e: {device: /dev/../etc/shadow}, f: {device: /srv/x}, g: {device: /dev}}}
  f: {devices: {a: {pci: '01:00'}, b: {usb: 1-2}, c: {}, d: {pci: '01:00.0', mapping: m}, e: {pci: '01:20.0'}}}
  g: {devices: {a: {pci: '01:00.0'}, b: {pci: '0000:01:00.0'}}, startup: {delay: 30}, disk: {cache: fast}}"
    ));
}

#[test]
fn no_value_can_bring_a_further_property_into_proxmoxs_configuration() {
    let places = [
        "machines: {a: {image: base, cpu_type: 'X'}}",
        "machines: {a: {image: base, machine_type: 'X'}}",
        "machines: {a: {image: base, storage: 'X'}}",
        "machines: {a: {image: base, disk: {storage: 'X'}}}",
        "machines: {a: {image: base, extra_disks: {d: {size: 1G, storage: 'X'}}}}",
        "machines: {a: {image: base, extra_disks: {d: {device: '/dev/X'}}}}",
        "machines: {a: {image: base, devices: {d: {mapping: 'X'}}}}",
        "machines: {a: {image: base, proxmox: {pool: 'X'}}}",
        "machines: {a: {image: base, tags: 'X'}}",
        "networks: {lan: {mode: bridge, bridge: 'X'}}",
        "networks: {lan: {mode: existing, name: 'X'}}",
    ];
    for place in places {
        load(&place.replace('X', "host"));
        for value in ["a,b", "a=b", "a;b"] {
            assert!(errors(&place.replace('X', value)).contains(&format!("{value}` is not")), "{place}");
        }
    }
}
