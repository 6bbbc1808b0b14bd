//! What a domain or network has that no key can say.

use super::Host;
use crate::libvirt::definition::{self, Part, devices};
use crate::libvirt::tree::Element;
use crate::libvirt::{Fault, aspects, handover, sizing, volumes};
use std::collections::BTreeSet;
use virt::domain::Domain;

/// Those that have a key, and those that nearly every domain has.
const USUAL_DEVICES: [&str; 10] =
    ["emulator", "controller", "input", "audio", "video", "memballoon", "rng", "serial", "console", "channel"];

const SETTINGS: [(&str, &str); 13] = [
    ("cpu/numa", "NUMA cells"),
    ("cpu/feature", "CPU features"),
    ("cputune", "CPU tuning"),
    ("numatune", "NUMA tuning"),
    ("memoryBacking", "memory backing"),
    ("memtune", "memory limits"),
    ("maxMemory", "memory slots"),
    ("blkiotune", "I/O tuning"),
    ("features/hyperv", "Hyper-V features"),
    ("os/kernel", "a kernel from the host"),
    ("sysinfo", "SMBIOS or fw_cfg data"),
    ("qemu:commandline", "QEMU arguments"),
    ("title", "a title"),
];

/// `saved` has its devices labelled.
pub fn of_machine(host: &Host<'_>, domain: &Domain, saved: &Element) -> Result<Vec<String>, Fault> {
    let mut remarks = Vec::new();
    for device in devices(saved) {
        match Part::of(device) {
            Some(part) => remarks.extend(of_part(host, &part, device)?),
            None => remarks.extend(of_stranger(device)),
        }
    }
    let level = |name| saved.attribute("cpu/topology", name);
    if ["sockets", "threads"].into_iter().any(|name| !["", "1"].contains(&level(name).as_str())) {
        remarks.push(format!(
            "{} sockets of {} cores of {} threads",
            level("sockets"),
            level("cores"),
            level("threads")
        ));
    }
    if !saved.attribute("vcpu", "current").is_empty() {
        remarks.push(format!("room for {} CPUs", saved.text_at("vcpu")));
    }
    remarks.extend(sizing::ballooned(saved).map(|size| format!("a balloon that leaves it {size}")));
    remarks.extend(SETTINGS.iter().filter(|(path, _)| saved.find(path).is_some()).map(|(_, what)| (*what).into()));
    let metadata = saved.all("metadata").into_iter().flat_map(Element::elements);
    let others = metadata.filter(|child| !child.declares_any(handover::NAMESPACES));
    remarks.extend(others.filter_map(|child| child.namespace("")).map(|it| format!("the metadata of {it}")));
    if domain.num_snapshots(0)? > 0 {
        remarks.push("libvirt's own snapshots, and reverting to one takes away the mark".into());
    }
    Ok(in_one(remarks))
}

fn in_one(mut things: Vec<String>) -> Vec<String> {
    let mut seen = BTreeSet::new();
    things.retain(|thing| seen.insert(thing.clone()));
    Vec::from_iter((!things.is_empty()).then(|| format!("it keeps {}", things.join("; "))))
}

fn of_part(host: &Host<'_>, part: &Part, device: &Element) -> Result<Vec<String>, Fault> {
    let mut remarks = Vec::new();
    if device.is("interface") {
        let (model, mac) = (device.attribute("model", "type"), definition::mac(device));
        remarks.extend((model != "virtio").then(|| format!("the model {model} of the NIC {mac}")));
        remarks.extend((device.attribute("", "type") == "direct").then(|| format!("macvtap on the NIC {mac}")));
        let extras =
            ["filterref", "bandwidth", "virtualport", "mtu"].into_iter().filter(|it| device.find(it).is_some());
        remarks.extend(extras.map(|extra| format!("the {extra} of the NIC {mac}")));
    } else if part.is_volume() {
        let (path, bus, format) = (definition::path(device), aspects::bus(device), device.attribute("driver", "type"));
        remarks.extend((!["virtio", "scsi", "sata"].contains(&bus.as_str())).then(|| format!("{path} on {bus}")));
        remarks.extend((format != "qcow2").then(|| format!("{path} as {format}, which holds no snapshots")));
        match volumes::at(host.libvirt, &path)? {
            None => remarks.push(format!("{path} in no pool")),
            Some(volume) if volume.backing.is_empty() || format == "raw" => {}
            Some(volume) => remarks.push(format!("the base {}", volume.backing)),
        }
    }
    Ok(remarks)
}

fn of_stranger(device: &Element) -> Option<String> {
    let (kind, location) = (device.attribute("", "type"), definition::location(device));
    let phrase = match device.name() {
        name if USUAL_DEVICES.contains(&name) => return None,
        "tpm" if device.attribute("backend", "type") == "emulator" => return None,
        "disk" if location.is_empty() && kind != "network" => format!("an empty {}", device.attribute("", "device")),
        "disk" => format!("the {} {location}{}", device.attribute("", "device"), device.attribute("source", "name")),
        "interface" => format!("the {} NIC {}", kind.replace("direct", "macvtap"), definition::mac(device)),
        "filesystem" => format!("the folder {}", device.attribute("source", "dir")),
        "graphics" => format!("{kind} graphics"),
        name => format!("a {name} device"),
    };
    Some(phrase)
}

pub fn of_network(saved: &Element, other_reservations: usize) -> Vec<String> {
    let range = |it: &Element| format!("the DHCP range {} to {}", it.attribute("", "start"), it.attribute("", "end"));
    let extras = [
        ("dns/host", "DNS records"),
        ("dns/srv", "DNS records"),
        ("dns/txt", "DNS records"),
        ("route", "routes"),
        ("mtu", "an MTU"),
        ("portgroup", "portgroups"),
        ("ip/tftp", "TFTP"),
        ("ip/dhcp/bootp", "network boot"),
        ("dnsmasq:options", "dnsmasq options"),
    ];
    let mut remarks: Vec<_> = saved.all("ip/dhcp/range").into_iter().map(range).collect();
    remarks.extend(extras.iter().filter(|(path, _)| !saved.all(path).is_empty()).map(|(_, what)| (*what).into()));
    remarks.extend((other_reservations > 0).then(|| "further reservations".into()));
    in_one(remarks)
}
