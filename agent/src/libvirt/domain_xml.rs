//! The definition that a machine would get if it were new. An existing one is compared with it, and edited to match.

use super::definition::{Part, devices_mut, is_q35, parts};
use super::disks::Disk;
use super::notes::TAGS;
use super::tree::{Element, element};
use super::{console, device_xml, machines, media};
use std::collections::BTreeMap;
use steading_model::MIB;
use steading_model::target::{BootDevice, Machine, Object};

pub const GUEST_AGENT: &str = "org.qemu.guest_agent.0";

/// Disks are given by path, since AppArmor's helper does not follow references to a pool.
pub struct Paths {
    pub boot: String,
    pub extra: Vec<String>,
    pub seed: Option<String>,
    pub cdrom: Option<String>,
    /// By path: the drives that adopted disks were last seen in.
    pub models: BTreeMap<String, Element>,
}

impl Paths {
    /// Our own files have no folders, since a comparison looks only at their names.
    pub fn nominal(object: &Object, machine: &Machine) -> Self {
        let mut names = Disk::all_of(object, machine).into_iter().map(|disk| disk.name);
        Self {
            boot: names.next().unwrap_or_default(),
            extra: names.collect(),
            models: BTreeMap::new(),
            seed: machine.cloud_init.then(|| machines::seed_name(object)),
            cdrom: machine.cdrom.as_ref().map(media::cdrom_label),
        }
    }
}

/// It has no name and no mark, and its devices have no places yet.
pub fn wanted(object: &Object, machine: &Machine, paths: &Paths, os: Element, kvm: bool) -> Element {
    let tags = element("tags:tags").with("xmlns:tags", TAGS.namespace).text(machine.tags.join(" "));
    let smm = machine.secure_boot.then(|| element("smm").with("state", "on"));
    let domain = element("domain")
        .with("type", if kvm { "kvm" } else { "qemu" })
        .children((!machine.description.is_empty()).then(|| element("description").text(&machine.description)))
        .child(element("metadata").children((!machine.tags.is_empty()).then_some(tags)))
        // libvirt would round it up when the machine starts.
        .child(element("memory").with("unit", "KiB").text(machine.memory.next_multiple_of(MIB) >> 10))
        .child(element("vcpu").text(machine.cpus))
        .child(os)
        .child(element("features").child(element("acpi")).child(element("apic")).children(smm))
        .child(cpu(machine, kvm))
        .child(element("clock").with("offset", "utc"));
    let devices = devices(object, machine, paths, is_q35(&domain));
    let mut domain = domain.child(devices);
    set_boot_order(&mut domain, &boot_order(machine));
    domain
}

/// `None` for the host's own, which is the default: QEMU's lacks instructions that current distributions are built for.
pub fn cpu_model(machine: &Machine) -> Option<&str> {
    Some(machine.cpu_type.as_str()).filter(|model| !["", "host", "max"].contains(model))
}

fn cpu(machine: &Machine, kvm: bool) -> Element {
    let cpu = match cpu_model(machine) {
        // Unchecked, QEMU does without the features that the host lacks.
        Some(model) => element("cpu").with("mode", "custom").with("check", "none").child(element("model").text(model)),
        None => element("cpu").with("mode", if kvm { "host-passthrough" } else { "maximum" }),
    };
    cpu.child(element("topology").with("sockets", 1).with("cores", machine.cpus).with("threads", 1))
}

fn boot_order(machine: &Machine) -> Vec<Part> {
    let part = |device| match device {
        BootDevice::Disk => Part::Boot,
        BootDevice::Cdrom => Part::Cdrom,
        BootDevice::Network => Part::Nic(String::new()),
    };
    if machine.boot_order.is_empty() { vec![Part::Boot, Part::Cdrom] } else { machine.boot_order().map(part).collect() }
}

fn boot_rank(device: &Element) -> Option<u32> {
    device.attribute("boot", "order").parse().ok()
}

pub fn boot_order_in(definition: &Element) -> Vec<Part> {
    let mut ranked: Vec<_> = parts(definition).filter_map(|(part, device)| Some((boot_rank(device)?, part))).collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().map(|(_, part)| part).collect()
}

/// Each device gets its own rank, since "the CD-ROM" could be the seed. Other people's devices keep theirs.
pub fn set_boot_order(definition: &mut Element, order: &[Part]) {
    definition.make("os").remove("boot");
    devices_mut(definition).filter(|device| Part::of(device).is_some()).for_each(|device| device.remove("boot"));
    let taken: Vec<_> = devices_mut(definition).filter_map(|device| boot_rank(device)).collect();
    let mut ranks = (1..).filter(|rank| !taken.contains(rank));
    for part in order {
        if let Some(device) = part.find_mut(definition) {
            device.set("boot", "order", ranks.next().unwrap_or(0));
            device.set("rom", "enabled", "");
        }
    }
}

fn devices(object: &Object, machine: &Machine, paths: &Paths, q35: bool) -> Element {
    let log = element("log").with("file", console::log_path(object)).with("append", "on");
    let serial = element("serial").with("type", "pty").child(log).child(element("target").with("port", 0));
    let guest_agent = element("channel")
        .with("type", "unix")
        .child(element("target").with("type", "virtio").with("name", GUEST_AGENT));
    let tpm = element("tpm")
        .with("model", "tpm-tis")
        .child(element("backend").with("type", "emulator").with("version", "2.0"));
    element("devices")
        .children(device_xml::parts(machine, paths, q35))
        .children((!machine.no_serial_console).then_some(serial))
        .children(machine.guest_agent.then_some(guest_agent))
        .children(machine.tpm.then_some(tpm))
        .child(element("controller").with("type", "usb").with("model", "none"))
        // The boot loaders of some cloud images fail without a display adapter.
        .child(element("video").child(element("model").with("type", "vga")))
        .child(
            element("rng")
                .with("model", "virtio")
                .child(element("backend").with("model", "random").text("/dev/urandom")),
        )
}
