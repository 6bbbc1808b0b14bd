//! A domain and its disks.

use super::surroundings::Networks;
use super::{Host, object, remarks};
use crate::libvirt::adoption::Adoption;
use crate::libvirt::definition::{self, Part, devices, host_device, is_q35};
use crate::libvirt::inventory::VLANS_SINCE;
use crate::libvirt::notes::{NOTES, TAGS};
use crate::libvirt::tree::Element;
use crate::libvirt::users::real;
use crate::libvirt::{Fault, adopted_disks, aspects, drift, firmware, handover, machines, sizing};
use std::collections::BTreeSet;
use steading_model::inventory::Description;
use steading_model::is_name;
use steading_model::target::{
    AttachedDisk, Bus, Device, DiskOptions, Firmware, HostDisk, Machine, Nic, Object, device, nic::Attachment,
    object::Body,
};
use virt::domain::Domain;

/// The most that a virtio disk's serial number holds, and so a disk's name.
const LONGEST_NAME: usize = 20;
const CACHE_MODES: [&str; 5] = ["none", "writeback", "writethrough", "directsync", "unsafe"];

struct Reading<'a> {
    host: &'a Host<'a>,
    domain: &'a Domain,
    saved: &'a Element,
    id: String,
    name: String,
    machine: Machine,
    disks: Vec<Object>,
    obstacles: Vec<String>,
    /// The spec's keys of the devices so far.
    taken: BTreeSet<String>,
}

/// The machine comes first, and then its extra disks.
pub fn describe(host: &Host<'_>, networks: &Networks, domain: &Domain) -> Result<Vec<Description>, Fault> {
    let (mut saved, mut live) = (definition::saved(domain)?, definition::live(domain)?);
    let mut reading = Reading {
        host,
        domain,
        saved: &saved,
        id: saved.text_at("uuid"),
        name: saved.text_at("name"),
        machine: settings(&saved, live.is_some(), domain.autostart()?),
        disks: Vec::new(),
        obstacles: Vec::from_iter(handover::obstacle(domain, &saved)?),
        taken: BTreeSet::new(),
    };
    let architecture = saved.attribute("os/type", "arch");
    if !["x86_64", "i686"].contains(&architecture.as_str()) {
        reading.obstacles.push(format!("it is an {architecture} machine, and Steading runs only x86"));
    }
    reading.disks();
    reading.nics(networks)?;
    reading.passed_devices();
    let Reading { id, name, mut machine, disks, mut obstacles, .. } = reading;
    machine.volume_stem = machines::stem(&object(&id, &name, Body::Machine(Machine::default().into())));
    let object = object(&id, &name, Body::Machine(machine.clone().into()));
    let marked_as = handover::mark(&saved).map(|_| id.clone()).unwrap_or_default();

    let mut remarks = Vec::new();
    if obstacles.is_empty() {
        let adoption = Adoption::new(&machine, &saved)?;
        for definition in live.iter_mut().chain([&mut saved]) {
            adoption.put_in(definition);
            definition.make("metadata").remove_if(|child| child.declares(NOTES.namespace));
        }
        remarks = remarks::of_machine(host, domain, &saved)?;
        obstacles.extend(live.iter().find_map(|live| swapped_disk(&saved, live)));
        let differences = drift::differences(host.libvirt, host.storages, domain, saved, live, &object, &machine)?;
        obstacles.extend(differences.iter().map(|it| waiting(&it.key, &it.found, &it.wanted)));
    }
    let obstacle = obstacles.into_iter().next().unwrap_or_default();
    let disks = disks.into_iter().map(|disk| Description { object: Some(disk), ..Default::default() });
    let machine = Description { object: Some(object), remarks, obstacle, marked_as, ..Default::default() };
    Ok([machine].into_iter().chain(disks).collect())
}

/// No object matches both definitions, and the next apply would restart the machine.
fn waiting(key: &str, live: &str, saved: &str) -> String {
    format!("its `{key}` is {live} as it runs, and {saved} in its saved definition; make them agree, or restart it")
}

fn swapped_disk(saved: &Element, live: &Element) -> Option<String> {
    definition::parts(live).find_map(|(part, drive)| {
        let [live, saved] = [drive, part.find(saved)?].map(definition::path);
        (live != saved).then(|| waiting(&part.key(), &live, &saved))
    })
}

/// An optional key is left out where it would only repeat what a new machine gets.
fn settings(saved: &Element, is_running: bool, autostart: bool) -> Machine {
    let (is_uefi, model) = (firmware::is_uefi(saved), saved.text_at("cpu/model"));
    let has = |kind: fn(&Element) -> bool| devices(saved).any(kind);
    let description = saved.text_at("description");
    let is_one_line = description == description.trim() && !description.contains(char::is_control);
    let machine_type = match (is_q35(saved), is_uefi) {
        (true, false) => "q35",
        (false, true) if saved.attribute("os/type", "machine").starts_with("pc-i440fx") => "pc",
        _ => "",
    };
    Machine {
        cpus: sizing::cpus(saved),
        memory: sizing::memory(saved),
        firmware: if is_uefi { Firmware::Uefi } else { Firmware::Bios }.into(),
        secure_boot: saved.attribute("os/loader", "secure") == "yes",
        tpm: has(|it| it.is("tpm") && it.attribute("backend", "type") == "emulator"),
        // libvirt fills in qemu64 where nobody has chosen.
        cpu_type: if saved.attribute("cpu", "mode") == "custom" && model != "qemu64" { model } else { String::new() },
        machine_type: machine_type.into(),
        guest_agent: has(aspects::is_agent),
        no_serial_console: !has(aspects::is_serial),
        description: if is_one_line { description } else { String::new() },
        tags: TAGS.read(saved).unwrap_or_default().split_whitespace().map(String::from).collect(),
        stopped: !is_running,
        autostart,
        // One of ours that is stopped does not start with its host.
        ignore: Vec::from_iter((autostart && !is_running).then(|| "autostart".into())),
        keeps_disk: true,
        ..Default::default()
    }
}

fn options(drive: &Element) -> Option<DiskOptions> {
    let bus = match aspects::bus(drive).as_str() {
        "scsi" => Some(Bus::Scsi.into()),
        "sata" => Some(Bus::Sata.into()),
        _ => None,
    };
    let cache = Some(drive.attribute("driver", "cache")).filter(|mode| CACHE_MODES.contains(&mode.as_str()));
    Some(DiskOptions { bus, cache, ..Default::default() }).filter(|options| *options != DiskOptions::default())
}

/// Whether it is a file or device that this domain writes to for good.
fn is_own_disk(device: &Element) -> bool {
    let path = definition::path(device);
    device.attribute("", "device") == "disk"
        && ["readonly", "shareable", "transient"].iter().all(|flag| device.find(flag).is_none())
        && path.starts_with('/')
        && !path.ends_with(".iso")
}

impl Reading<'_> {
    /// The first of the candidates that a spec can have and that no other device of the kind has.
    fn name(&mut self, part: fn(String) -> Part, candidates: impl IntoIterator<Item = String>) -> String {
        let mut fitting = candidates.into_iter().filter(|name| is_name(name) && name.len() <= LONGEST_NAME);
        fitting.find(|name| self.taken.insert(part(name.clone()).key())).unwrap_or_default()
    }

    fn other_writer(&self, path: &str) -> Option<&str> {
        let (path, mut others) = (real(path), self.host.guests.iter().filter(|guest| guest.id != self.id));
        others.find(|guest| guest.written.contains(&path)).map(|guest| guest.name.as_str())
    }

    /// `None`, and an obstacle, if it cannot be had.
    fn size(&mut self, path: &str) -> Option<u64> {
        // Starting it would ruin the overlay.
        if let Some(overlay) = self.host.users.overlay_on(path).filter(|_| self.machine.stopped) {
            self.obstacles.push(format!("it is a template: {overlay} is built on its disk {path}"));
        }
        let size = adopted_disks::size(self.host.libvirt, path, Some(self.domain)).map_err(|fault| fault.0.to_string());
        let size = size.and_then(|size| size.ok_or_else(|| format!("its disk {path} is missing")));
        size.map_err(|obstacle| self.obstacles.push(obstacle)).ok()
    }

    fn disks(&mut self) {
        let saved = self.saved;
        let mut drives: Vec<_> =
            devices(saved).filter(|it| it.is("disk") && it.attribute("", "device") == "disk").collect();
        drives.retain(|drive| !definition::location(drive).ends_with(".iso"));
        let first =
            drives.iter().enumerate().min_by_key(|(_, it)| it.attribute("boot", "order").parse().unwrap_or(u32::MAX));
        let Some(boot) = first.map(|(index, _)| index).map(|index| drives.remove(index)).filter(|it| is_own_disk(it))
        else {
            self.obstacles
                .push("it boots from no file or block device of its own, or that disk's pool is not running".into());
            return;
        };
        let path = definition::path(boot);
        let shared = self.other_writer(&path).map(|other| format!("the VM {other} has its boot disk too"));
        self.obstacles.extend(shared);
        self.machine.disk_size = self.size(&path).unwrap_or(0);
        self.machine.storage = Some(self.host.storage_of(&path));
        self.machine.disk_options = options(boot);
        self.machine.adopted_disk = path.clone();

        let mut paths = BTreeSet::from([path]);
        for drive in drives.into_iter().filter(|drive| is_own_disk(drive)) {
            let (path, options) = (definition::path(drive), options(drive));
            // A disk that two VMs write to is neither's to grow or delete.
            if self.other_writer(&path).is_some() || !paths.insert(path.clone()) {
                continue;
            }
            let known = [Part::of(drive).map(Part::into_name), Some(drive.text_at("serial"))].into_iter().flatten();
            let numbered = (1..).map(|number| format!("disk{number}"));
            let name = self.name(Part::HostDisk, known.chain([drive.attribute("target", "dev")]).chain(numbered));
            if path.starts_with("/dev/disk/") {
                self.machine.host_disks.push(HostDisk { name, path, options });
            } else if let Some(size) = self.size(&path) {
                let disk = self.host.disk(&self.id, &format!("{}/{name}", self.name), &path, size);
                let (id, storage, platform_name) = (disk.id.clone(), Some(self.host.storage_of(&path)), path.clone());
                self.machine.extra_disks.push(AttachedDisk {
                    name,
                    id,
                    platform_name,
                    storage,
                    size,
                    options,
                    adopted: path,
                });
                self.disks.push(disk);
            }
        }
    }

    /// A macvtap NIC passes for one on a bridge only where the machine has no other.
    fn nics(&mut self, networks: &Networks) -> Result<(), Fault> {
        let of_kinds = |kinds: &[&str]| -> Vec<_> {
            let nics = self.saved.all("devices/interface").into_iter();
            nics.filter(|nic| kinds.contains(&nic.attribute("", "type").as_str())).cloned().collect()
        };
        let usual = Some(of_kinds(&["network", "bridge"])).filter(|nics| !nics.is_empty());
        let tags_ports = self.host.libvirt.lib_version()? >= VLANS_SINCE;
        for interface in usual.unwrap_or_else(|| of_kinds(&["direct"]).into_iter().take(1).collect()) {
            let (mac, device) = (definition::mac(&interface), aspects::network(&interface));
            if self.machine.nics.iter().any(|other| other.mac == mac) {
                continue;
            }
            let numbered = (self.machine.nics.len() + 1..).map(|number| format!("nic{number}"));
            let candidates = Part::of(&interface).map(Part::into_name).into_iter().chain(numbered);
            let name = if self.machine.nics.is_empty() { String::new() } else { self.name(Part::Nic, candidates) };
            let is_tagged = tags_ports && interface.attribute("vlan", "trunk").is_empty();
            let vlan = interface.attribute("vlan/tag", "id").parse().ok().filter(|_| is_tagged).unwrap_or(0);
            let nic = Nic { name, mac, vlan, dhcp: true, ..Default::default() };
            self.machine.nics.push(if interface.attribute("", "type") == "network" {
                networks.attach(Nic { portgroup: interface.attribute("source", "portgroup"), ..nic }, &device)
            } else {
                Nic { attachment: Some(Attachment::Bridge(device)), ..nic }
            });
        }
        Ok(())
    }

    fn passed_devices(&mut self) {
        let saved = self.saved;
        let passed = saved.all("devices/hostdev");
        for hostdev in &passed {
            let (kind, identity) = (hostdev.attribute("", "type"), host_device(hostdev));
            let is_unique = passed.iter().filter(|other| host_device(other) == identity).count() == 1;
            let source = match kind.as_str() {
                "pci" => device::Source::Pci(identity),
                // One that may be absent, or that is known by its port, has no key.
                "usb"
                    if is_unique
                        && hostdev.find("source/vendor").is_some()
                        && hostdev.attribute("source", "startupPolicy").is_empty() =>
                {
                    device::Source::Usb(identity)
                }
                _ => continue,
            };
            let numbered = (1..).map(|number| format!("{kind}{number}"));
            let name = self.name(Part::Device, Part::of(hostdev).map(Part::into_name).into_iter().chain(numbered));
            self.machine.devices.push(Device { name, source: Some(source) });
        }
    }
}
