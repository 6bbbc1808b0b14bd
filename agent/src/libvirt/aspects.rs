//! The settings that we own in a definition: how each is read, and how it is changed without touching the rest.

use super::definition::{self, Part, devices, devices_mut, host_device, is_q35};
use super::domain_xml::{GUEST_AGENT, boot_order_in, set_boot_order};
use super::notes::TAGS;
use super::tree::Element;
use super::{adoption, firmware, media, sizing};
use steading_model::Size;

pub struct Aspect {
    /// The spec's key, below that of the device if it is a device's. Empty for the device itself.
    pub key: &'static str,
    /// The value as a spec would give it.
    pub show: fn(&Element) -> String,
    /// Gives the first the value that the second has.
    pub graft: fn(&mut Element, &Element),
    /// Ours only while the spec sets it.
    pub optional: bool,
}

const fn owned(key: &'static str, show: fn(&Element) -> String, graft: fn(&mut Element, &Element)) -> Aspect {
    Aspect { key, show, graft, optional: false }
}

const fn optional(key: &'static str, show: fn(&Element) -> String, graft: fn(&mut Element, &Element)) -> Aspect {
    Aspect { key, show, graft, optional: true }
}

pub static DOMAIN: [Aspect; 12] = [
    owned("cpus", cpus, graft_cpus),
    owned("memory", memory, graft_memory),
    optional("cpu_type", cpu_type, graft_cpu_type),
    optional("machine_type", |domain| domain.attribute("os/type", "machine"), graft_board),
    owned("firmware", |domain| if firmware::is_uefi(domain) { "uefi" } else { "bios" }.into(), graft_firmware),
    owned("secure_boot", |domain| (domain.attribute("os/loader", "secure") == "yes").to_string(), graft_firmware),
    optional("tpm", |domain| has(domain, is_tpm), |domain, wanted| graft_devices(domain, wanted, is_tpm)),
    owned("guest_agent", |domain| has(domain, is_agent), |domain, wanted| graft_devices(domain, wanted, is_agent)),
    owned("serial_console", |domain| has(domain, is_serial), |domain, wanted| graft_devices(domain, wanted, is_serial)),
    optional("boot_order", boot_order, |domain, wanted| set_boot_order(domain, &boot_order_in(wanted))),
    optional(
        "description",
        |domain| domain.text_at("description"),
        |domain, wanted| domain.copy(wanted, "description"),
    ),
    owned("tags", |domain| TAGS.read(domain).unwrap_or_default(), graft_tags),
];

static DISK: [Aspect; 6] = [
    owned(
        "device",
        |disk| disk.attribute("source", "dev"),
        |disk, wanted| disk.copy_attribute(wanted, "source", "dev"),
    ),
    optional("bus", bus, graft_bus),
    optional(
        "discard",
        |disk| (disk.attribute("driver", "discard") == "unmap").to_string(),
        |disk, wanted| disk.copy_attribute(wanted, "driver", "discard"),
    ),
    optional(
        "ssd",
        |disk| (disk.attribute("target", "rotation_rate") == "1").to_string(),
        |disk, wanted| graft_if_bus_allows(disk, wanted, "target", "rotation_rate"),
    ),
    optional(
        "iothread",
        |disk| (!disk.attribute("driver", "iothread").is_empty()).to_string(),
        |disk, wanted| graft_if_bus_allows(disk, wanted, "driver", "iothread"),
    ),
    optional(
        "cache",
        |disk| disk.attribute("driver", "cache"),
        |disk, wanted| disk.copy_attribute(wanted, "driver", "cache"),
    ),
];

static CDROM: [Aspect; 1] = [owned(
    "",
    |drive| media::label_of(&definition::source(drive)).into(),
    |drive, wanted| {
        drive.copy_attribute(wanted, "", "type");
        drive.copy(wanted, "source");
    },
)];

static NIC: [Aspect; 5] = [
    owned("network", network, graft_network),
    optional(
        "portgroup",
        |nic| nic.attribute("source", "portgroup"),
        |nic, wanted| nic.copy_attribute(wanted, "source", "portgroup"),
    ),
    optional("vlan", |nic| nic.attribute("vlan/tag", "id"), |nic, wanted| nic.copy(wanted, "vlan")),
    owned("mac", definition::mac, |nic, wanted| nic.copy(wanted, "mac")),
    optional("mtu", |nic| nic.attribute("mtu", "size"), |nic, wanted| nic.copy(wanted, "mtu")),
];

static DEVICE: [Aspect; 1] = [owned("", host_device, |device, wanted| *device = wanted.clone())];

pub fn of(part: &Part) -> &'static [Aspect] {
    match part {
        Part::HostDisk(_) => &DISK,
        // Where a volume is, and how large, is not for a definition to decide.
        Part::Boot | Part::Disk(..) => &DISK[1..],
        Part::Seed => &[],
        Part::Cdrom => &CDROM,
        Part::Nic(_) => &NIC,
        Part::Device(_) => &DEVICE,
    }
}

fn cpus(domain: &Element) -> String {
    sizing::cpus(domain).to_string()
}

fn graft_cpus(domain: &mut Element, wanted: &Element) {
    if adoption::is_adopted(domain) {
        return sizing::set_cpus(domain, sizing::cpus(wanted));
    }
    domain.set_text("vcpu", cpus(wanted));
    domain.set("vcpu", "current", "");
    domain.remove("vcpus");
    if let (Some(cpu), Some(wanted)) = (domain.find_mut("cpu"), wanted.find("cpu")) {
        cpu.copy(wanted, "topology");
    }
}

fn memory(domain: &Element) -> String {
    if adoption::is_adopted(domain) {
        return format!("{:#}", Size(sizing::memory(domain)));
    }
    // In a running domain, the current figure is the balloon's, which the guest moves.
    let is_saved = domain.attribute("", "id").is_empty();
    let kibibytes = |name| domain.text_at(name).parse::<u64>().ok();
    let size = kibibytes("currentMemory").filter(|_| is_saved).or(kibibytes("memory"));
    format!("{:#}", Size(size.unwrap_or(0) << 10))
}

fn graft_memory(domain: &mut Element, wanted: &Element) {
    if adoption::is_adopted(domain) {
        return sizing::set_memory(domain, wanted);
    }
    domain.copy(wanted, "memory");
    domain.remove("currentMemory");
}

fn cpu_type(domain: &Element) -> String {
    match domain.attribute("cpu", "mode").as_str() {
        "host-passthrough" | "maximum" => "host".into(),
        "custom" => domain.text_at("cpu/model"),
        other => other.into(),
    }
}

fn graft_cpu_type(domain: &mut Element, wanted: &Element) {
    for name in ["mode", "match", "check", "migratable"] {
        domain.copy_attribute(wanted, "cpu", name);
    }
    if let Some(wanted) = wanted.find("cpu") {
        domain.make("cpu").copy(wanted, "model");
    }
}

/// Another chipset has other buses, so every device is placed anew.
fn graft_board(domain: &mut Element, wanted: &Element) {
    if is_q35(domain) != is_q35(wanted) {
        let is_bus = |device: &Element| ["pci", "ide", "sata"].contains(&device.attribute("", "type").as_str());
        domain.make("devices").remove_if(|device| device.is("controller") && is_bus(device));
        for device in devices_mut(domain) {
            device.remove_if(|child| child.is("address") && child.attribute("", "type") == "pci");
        }
        for drive in [Part::Seed, Part::Cdrom] {
            if let (Some(drive), Some(wanted)) = (drive.find_mut(domain), drive.find(wanted)) {
                graft_bus(drive, wanted);
            }
        }
    }
    domain.copy_attribute(wanted, "os/type", "machine");
}

fn graft_firmware(domain: &mut Element, wanted: &Element) {
    domain.copy_attribute(wanted, "os", "firmware");
    if let (Some(os), Some(features)) = (wanted.find("os"), wanted.find("features")) {
        domain.make("os").copy_if(os, |child| ["firmware", "loader", "nvram"].iter().any(|name| child.is(name)));
        domain.make("features").copy(features, "smm");
    }
}

fn graft_tags(domain: &mut Element, wanted: &Element) {
    if let Some(metadata) = wanted.find("metadata") {
        domain.make("metadata").copy_if(metadata, |child| child.declares(TAGS.namespace));
    }
}

fn has(domain: &Element, kind: fn(&Element) -> bool) -> String {
    devices(domain).any(kind).to_string()
}

fn graft_devices(domain: &mut Element, wanted: &Element, kind: fn(&Element) -> bool) {
    if let Some(devices) = wanted.find("devices") {
        domain.make("devices").copy_if(devices, kind);
    }
}

fn is_tpm(device: &Element) -> bool {
    device.is("tpm")
}

pub fn is_agent(device: &Element) -> bool {
    device.is("channel") && device.attribute("target", "name") == GUEST_AGENT
}

/// libvirt lists the first serial port a second time, as the console.
pub fn is_serial(device: &Element) -> bool {
    (device.is("serial") || device.is("console") && device.attribute("target", "type") == "serial")
        && device.attribute("target", "port") == "0"
}

fn boot_order(domain: &Element) -> String {
    boot_order_in(domain).iter().map(Part::key).collect::<Vec<_>>().join(", ")
}

pub fn bus(disk: &Element) -> String {
    disk.attribute("target", "bus")
}

fn graft_bus(disk: &mut Element, wanted: &Element) {
    disk.copy(wanted, "target");
    disk.remove("address");
    drop_what_the_bus_lacks(disk);
}

fn graft_if_bus_allows(disk: &mut Element, wanted: &Element, path: &'static str, name: &'static str) {
    disk.copy_attribute(wanted, path, name);
    drop_what_the_bus_lacks(disk);
}

fn drop_what_the_bus_lacks(disk: &mut Element) {
    match bus(disk).as_str() {
        "virtio" => disk.set("target", "rotation_rate", ""),
        "scsi" => {}
        _ => disk.set("driver", "iothread", ""),
    }
}

/// A running NIC on a network names the network's bridge as well.
pub fn network(nic: &Element) -> String {
    let names = ["network", "bridge", "dev"].map(|name| nic.attribute("source", name));
    names.into_iter().find(|name| !name.is_empty()).unwrap_or_default()
}

fn graft_network(nic: &mut Element, wanted: &Element) {
    nic.copy_attribute(wanted, "", "type");
    nic.copy(wanted, "source");
}
