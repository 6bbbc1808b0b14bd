//! A machine's disks, NICs and passed-through devices.

use super::definition::Part;
use super::domain_xml::Paths;
use super::tree::{Element, element};
use steading_model::target::{AttachedDisk, Bus, Device, DiskOptions, Machine, Nic, device::Source, nic::Attachment};

/// One thread serves all the disks that ask for one.
pub const IOTHREAD: u32 = 1;

pub fn extra_disk(disk: &AttachedDisk) -> Part {
    Part::Disk(disk.name.clone(), disk.id.chars().take(8).collect())
}

pub fn parts(machine: &Machine, paths: &Paths, q35: bool) -> Vec<Element> {
    let serial = |name: &str| element("serial").text(name);
    let as_it_was = |path: &str, new: Element| match paths.models.get(path) {
        Some(model) => after_model(new, path, model),
        None => new,
    };
    let mut parts = vec![(Part::Boot, as_it_was(&paths.boot, volume(&paths.boot, machine.disk_options())))];
    for (extra, path) in machine.extra_disks.iter().zip(&paths.extra) {
        parts.push((extra_disk(extra), as_it_was(path, volume(path, extra.options()).child(serial(&extra.name)))));
    }
    for whole in &machine.host_disks {
        let device = disk("block", "raw", whole.options()).child(element("source").with("dev", &whole.path));
        parts.push((Part::HostDisk(whole.name.clone()), device.child(serial(&whole.name))));
    }
    // Q35 has no IDE. Its SATA is invisible to Debian's cloud kernel, and some installers see nothing else.
    parts.extend(paths.seed.iter().map(|path| (Part::Seed, drive(path, if q35 { "scsi" } else { "ide" }))));
    parts.extend(paths.cdrom.iter().map(|path| (Part::Cdrom, drive(path, if q35 { "sata" } else { "ide" }))));
    parts.extend(machine.nics.iter().map(|nic| (Part::Nic(nic.name.clone()), interface(nic))));
    parts.extend(
        machine.devices.iter().filter_map(|device| Some((Part::Device(device.name.clone()), hostdev(device)?))),
    );
    parts.iter_mut().for_each(|(part, device)| part.label(device));
    parts.into_iter().map(|(_, device)| device).collect()
}

fn volume(path: &str, options: &DiskOptions) -> Element {
    disk("file", "qcow2", options).child(element("source").with("file", path))
}

/// An adopted disk's new drive has what the guest, or QEMU, needs in order to know and read it as before.
fn after_model(mut drive: Element, path: &str, model: &Element) -> Element {
    drive.copy_attribute(model, "driver", "type");
    drive.copy_if(model, |child| ["serial", "blockio", "encryption"].contains(&child.name()));
    let mut source = element("source").children(model.find("source/encryption").cloned());
    if model.attribute("", "type") == "block" || path.starts_with("/dev/") {
        drive.set("", "type", "block");
        source.set("", "dev", path);
    } else {
        source.set("", "file", path);
    }
    drive.remove("source");
    drive.child(source)
}

fn disk(kind: &str, format: &str, options: &DiskOptions) -> Element {
    let mut driver = element("driver")
        .with("name", "qemu")
        .with("type", format)
        .with("discard", if options.discard.unwrap_or(true) { "unmap" } else { "ignore" })
        .with("cache", options.cache());
    // A virtio disk cannot say that it is an SSD.
    let bus = if options.bus.is_none() && options.ssd() { Bus::Scsi } else { options.bus() };
    let mut target = element("target").with("bus", bus);
    if options.iothread() && bus != Bus::Sata {
        driver.set("", "iothread", IOTHREAD);
    }
    if options.ssd() && bus != Bus::Virtio {
        target.set("", "rotation_rate", 1);
    }
    element("disk").with("type", kind).child(driver).child(target)
}

fn drive(path: &str, bus: &str) -> Element {
    element("disk")
        .with("type", "file")
        .with("device", "cdrom")
        .child(element("driver").with("name", "qemu").with("type", "raw"))
        .child(element("source").with("file", path))
        .child(element("target").with("bus", bus))
        .child(element("readonly"))
}

fn interface(nic: &Nic) -> Element {
    let kind = if matches!(nic.attachment, Some(Attachment::Bridge(_))) { "bridge" } else { "network" };
    element("interface")
        .with("type", kind)
        .child(element("mac").with("address", &nic.mac))
        .child(element("source").with(kind, nic.device()).with("portgroup", &nic.portgroup))
        .children((nic.vlan != 0).then(|| element("vlan").child(element("tag").with("id", nic.vlan))))
        .children((nic.mtu != 0).then(|| element("mtu").with("size", nic.mtu)))
        .child(element("model").with("type", "virtio"))
        // The ROM takes time to start, and is needed only to boot from the network.
        .child(element("rom").with("enabled", "no"))
}

/// `None` for a mapping, which only Proxmox has.
pub fn hostdev(device: &Device) -> Option<Element> {
    let fields = |text: &str| text.split([':', '.']).map(|digits| format!("0x{digits}")).collect::<Vec<_>>();
    let (kind, source) = match device.source.as_ref()? {
        Source::Pci(address) => {
            let fields = ["domain", "bus", "slot", "function"].into_iter().zip(fields(address));
            ("pci", vec![fields.fold(element("address"), |address, (name, value)| address.with(name, value))])
        }
        Source::Usb(ids) => {
            let fields = ["vendor", "product"].into_iter().zip(fields(ids));
            ("usb", fields.map(|(name, id)| element(name).with("id", id)).collect())
        }
        Source::Mapping(_) => return None,
    };
    let hostdev = element("hostdev").with("mode", "subsystem").with("type", kind).with("managed", "yes");
    Some(hostdev.child(element("source").children(source)))
}
