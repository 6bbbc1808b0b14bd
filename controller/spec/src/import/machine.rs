//! The keys of one machine: those that differ from the defaults, as far as a spec can hold them.

use super::names::Names;
use super::surroundings::Surroundings;
use super::text::{Map, Yaml, map};
use super::{Vm, read_back};
use crate::limits;
use crate::read::names::NO_NETWORK;
use indexmap::IndexMap;
use std::collections::BTreeSet;
use steading_model::target::{
    BootDevice, DiskOptions, Firmware, Machine, Nic, Server, device::Source, nic::Attachment,
};
use steading_model::{MIB, Size, cloud_of};

/// By path, such as `["disk", "size"]`. Layers of a spec merge leaf by leaf, so each can be moved by itself.
pub type Keys = IndexMap<Vec<String>, Yaml>;

/// The maps whose layers merge.
const MERGED: [&str; 6] = ["disk", "extra_disks", "extra_nics", "proxmox", "openstack", "startup"];
/// A difference in these is one that a plan would undo, so what cannot be written must be ignored.
const IGNORABLE: [&str; 5] = ["description", "tags", "startup", "devices", "openstack.metadata"];
/// In the name of a piece of metadata, such as the `admin_pass` that Windows images read.
const SUSPECT_WORDS: [&str; 6] = ["pass", "secret", "token", "credential", "private", "key"];
/// An adopted machine keeps these where they are left out.
const PINNED: [&str; 13] = [
    "cpus",
    "memory",
    "cpu_type",
    "machine_type",
    "boot_order",
    "storage",
    "ip",
    "bus",
    "cache",
    "ssd",
    "iothread",
    "availability_zone",
    "options",
];

fn path(dotted: &str) -> Vec<String> {
    dotted.split('.').map(Into::into).collect()
}

fn size(bytes: u64) -> String {
    format!("{:#}", Size(bytes.next_multiple_of(MIB)))
}

#[derive(Default)]
struct Writer(Keys);

impl Writer {
    fn set(&mut self, key: &str, value: impl Into<Yaml>) {
        self.0.insert(path(key), value.into());
    }

    fn optional(&mut self, key: &str, value: Option<impl Into<Yaml>>) {
        value.into_iter().for_each(|value| self.set(key, value));
    }

    fn text(&mut self, key: &str, text: &str) {
        self.optional(key, Some(text).filter(|text| !text.is_empty()));
    }

    fn list(&mut self, key: &str, items: Vec<String>) {
        self.optional(key, Some(items).filter(|items| !items.is_empty()));
    }

    fn flag(&mut self, key: &str, value: bool, default: bool) {
        self.optional(key, (value != default).then_some(value));
    }

    /// The last part of these paths is the user's, and may hold dots.
    fn entries<'t>(&mut self, key: &str, entries: impl IntoIterator<Item = (&'t String, &'t String)>) {
        self.0
            .extend(entries.into_iter().map(|(name, value)| ([path(key), vec![name.clone()]].concat(), value.into())));
    }

    fn disk_options(&mut self, disk: &str, options: &DiskOptions) {
        self.optional(&format!("{disk}.bus"), options.bus.map(|_| options.bus().to_string()));
        self.optional(&format!("{disk}.cache"), options.cache.as_ref());
        // Only the unusual is written, since what is left out stays as it is.
        let DiskOptions { discard, ssd, iothread, replicate, backup, .. } = *options;
        let switches = [("discard", discard, false), ("ssd", ssd, false), ("iothread", iothread, false)];
        for (key, value, usual) in
            switches.into_iter().chain([("replicate", replicate, true), ("backup", backup, true)])
        {
            self.flag(&format!("{disk}.{key}"), value.unwrap_or(usual), usual);
        }
    }

    fn disks(&mut self, machine: &Machine, around: &Surroundings<'_>) {
        let has_own_disk = machine.server.is_none() || machine.boots_from_volume();
        let storage = around.storage(machine.storage());
        let is_one_storage =
            has_own_disk && machine.extra_disks.iter().all(|it| around.storage(it.storage()) == storage);
        // Even that of a flavor's disk, so that the spec still holds once `adopt` is taken out.
        self.optional("disk.size", (machine.disk_size > 0).then(|| size(machine.disk_size)));
        if has_own_disk {
            self.text(if is_one_storage { "storage" } else { "disk.storage" }, storage);
            self.disk_options("disk", machine.disk_options());
        }
        let mut names = disk_names(machine).into_iter().map(|name| format!("extra_disks.{name}"));
        for (disk, key) in machine.extra_disks.iter().zip(&mut names) {
            self.text(&format!("{key}.adopt"), &disk.adopted);
            self.set(&format!("{key}.size"), size(disk.size));
            if !is_one_storage {
                self.text(&format!("{key}.storage"), around.storage(disk.storage()));
            }
            self.disk_options(&key, disk.options());
        }
        for (disk, key) in machine.host_disks.iter().zip(names) {
            self.set(&format!("{key}.device"), &disk.path);
            self.disk_options(&key, disk.options());
        }
    }

    fn nics(&mut self, (vm, machine): Vm<'_>, around: &Surroundings<'_>, taken: &mut BTreeSet<(String, String)>) {
        self.optional("network", machine.nics.is_empty().then_some(NO_NETWORK));
        let names = Names::behind("").for_each(machine.nics.iter().skip(1).map(|nic| nic.name.as_str()));
        for (nic, name) in machine.nics.iter().zip([String::new()].into_iter().chain(names)) {
            let (named, network) = (Nic { name, ..Default::default() }, around.network(vm, nic));
            if around.has_several_networks() || !named.name.is_empty() {
                self.set(&named.key("network"), network);
            }
            let mut families = BTreeSet::new();
            let addresses = nic.addresses.iter().filter(|it| families.insert(it.ip.contains(':')));
            let addresses = addresses.filter(|it| taken.insert((network.into(), it.ip.clone())));
            let is_on_bridge = matches!(nic.attachment, Some(Attachment::Bridge(_)));
            let written = addresses.map(|it| match is_on_bridge && it.prefix_length > 0 {
                true => format!("{}/{}", it.ip, it.prefix_length),
                false => it.ip.clone(),
            });
            let written: Vec<_> = written.collect();
            self.optional(&named.key("ip"), (!written.is_empty()).then(|| Yaml::one_or_many(written)));
            self.optional(&named.key("mtu"), (nic.mtu != 0).then_some(nic.mtu));
            self.text(&named.key("portgroup"), &nic.portgroup);
        }
    }

    fn hardware(&mut self, machine: &Machine) {
        self.optional("firmware", (machine.firmware() == Firmware::Uefi && !machine.secure_boot).then_some("uefi"));
        self.flag("secure_boot", machine.secure_boot, false);
        self.flag("tpm", machine.tpm, false);
        self.text("cpu_type", &machine.cpu_type);
        self.text("machine_type", &machine.machine_type);
        let order: Vec<_> = machine.boot_order().filter(|device| *device != BootDevice::Cdrom).collect();
        if order != [BootDevice::Disk] {
            self.list("boot_order", order.iter().map(ToString::to_string).collect());
        }
        let names = Names::behind("").for_each(machine.devices.iter().map(|device| device.name.as_str()));
        for (device, name) in machine.devices.iter().zip(names) {
            let source = device.source.as_ref().map(|source| match source {
                Source::Pci(address) => ("pci", address.into()),
                Source::Usb(id) => ("usb", id.into()),
                Source::Mapping(name) => ("mapping", name.into()),
            });
            self.optional(&format!("devices.{name}"), source.map(|source| map([source])));
        }
        self.flag("serial_console", !machine.no_serial_console, true);
        self.flag("autostart", machine.autostart, true);
    }

    fn server(&mut self, server: &Server, vm_host: &str, around: &Surroundings<'_>) {
        self.text("openstack.flavor", if server.flavor.is_empty() { &server.flavor_id } else { &server.flavor });
        self.flag("openstack.boot_volume", server.boot_volume, false);
        let groups: BTreeSet<_> = server.security_groups.iter().map(|it| around.security_group(vm_host, it)).collect();
        self.list("openstack.security_groups", groups.into_iter().map(Into::into).collect());
        self.text("openstack.floating_ip", &server.floating_ip);
        if server.availability_zone != "nova" {
            self.text("openstack.availability_zone", &server.availability_zone);
        }
        self.entries("openstack.metadata", &server.metadata);
    }
}

/// Of its extra disks, and then of its host disks.
pub fn disk_names(machine: &Machine) -> Vec<String> {
    let names = machine.extra_disks.iter().map(|it| &it.name).chain(machine.host_disks.iter().map(|it| &it.name));
    Names::of_at_most(limits::DISK_NAME).for_each(names.map(String::as_str))
}

/// `addresses` has the networks and addresses that are written already.
pub fn keys(
    (vm, machine): Vm<'_>,
    vm_name: Option<&str>,
    around: &Surroundings<'_>,
    addresses: &mut BTreeSet<(String, String)>,
) -> Keys {
    let mut keys = Writer::default();
    keys.set("adopt", vm.adopted.parse::<u32>().map_or_else(|_| Yaml::from(&vm.adopted), Yaml::from));
    keys.optional("vm_name", vm_name);
    match cloud_of(&vm.host) {
        Some((_, site)) => keys.set("site", site),
        None => keys.text("host", &vm.host),
    }
    if machine.server.is_none() {
        keys.optional("cpus", (machine.cpus > 0).then_some(machine.cpus));
        keys.optional("memory", (machine.memory > 0).then(|| size(machine.memory)));
    }
    keys.disks(machine, around);
    keys.nics((vm, machine), around, addresses);
    match &machine.server {
        Some(server) => keys.server(server, &vm.host, around),
        None => {
            keys.hardware(machine);
            keys.flag("guest_agent", machine.guest_agent, true);
        }
    }
    keys.optional("startup.order", machine.startup.and_then(|it| it.order));
    keys.optional(
        "startup.delay",
        machine.startup.and_then(|it| it.delay_seconds).map(|seconds| format!("{seconds}s")),
    );
    if let Some(proxmox) = &machine.proxmox {
        keys.text("proxmox.pool", &proxmox.pool);
        let is_exact =
            |(_, value): &(&String, &String)| crate::yaml::boolean(value).is_none() && value.trim() == *value;
        keys.entries("proxmox.options", proxmox.options.iter().filter(is_exact));
    }
    keys.text("description", machine.description.trim());
    keys.list("tags", machine.tags.clone());
    keys.optional("power", machine.stopped.then_some("stopped"));
    keys.flag("protect", machine.protect, false);
    keys.list("ignore", machine.ignore.clone());
    keys.0
}

/// Leaves out the `sensitive` keys and what looks like a secret, and returns the keys that it ignores for that reason.
pub fn withhold(keys: &mut Keys, sensitive: &[&str]) -> Vec<&'static str> {
    let is_suspect = |name: &String| SUSPECT_WORDS.iter().any(|word| name.to_lowercase().contains(word));
    let mut ignored = Vec::new();
    keys.retain(|key, _| {
        let found = ignorable(key).filter(|it| sensitive.contains(it) || key.get(2).is_some_and(is_suspect));
        ignored.extend(found.filter(|it| !ignored.contains(it)));
        found.is_none()
    });
    ignore(keys, &ignored);
    ignored
}

fn ignorable(key: &[String]) -> Option<&'static str> {
    IGNORABLE.into_iter().find(|it| key.starts_with(&path(it)))
}

fn ignore(keys: &mut Keys, further: &[&str]) {
    for key in further.iter().map(|key| Yaml::from(*key)) {
        match keys.entry(path("ignore")).or_insert(Yaml::List(Vec::new())) {
            Yaml::List(ignored) if !ignored.contains(&key) => ignored.push(key),
            _ => {}
        }
    }
}

/// Leaves out what a spec with the sections in `top` cannot hold, and returns the keys that it ignores for that reason.
pub fn sayable(keys: Keys, top: &Map) -> Result<(Keys, Vec<&'static str>), String> {
    let reads = |keys: &Keys| {
        let machines = map([("m", nested(keys.clone()).into())]);
        read_back(top.clone().into_iter().chain(map([("machines", machines.into())])).collect()).map(drop)
    };
    // The reader trims every value.
    let is_exact = |value: &Yaml| !matches!(value, Yaml::Text(text) if text.trim() != text);
    if keys.values().all(is_exact) && reads(&keys).is_ok() {
        return Ok((keys, Vec::new()));
    }
    let is_pinned = |key: &[String]| {
        key.last().into_iter().chain(key.get(1).filter(|_| key[0] == "proxmox")).any(|it| PINNED.contains(&it.as_str()))
    };
    let (doubtful, mut kept): (Keys, Keys) =
        keys.clone().into_iter().partition(|(key, _)| ignorable(key).is_some() || is_pinned(key));
    reads(&kept)?;
    let mut ignored = Vec::new();
    for (key, value) in doubtful {
        let is_exact = is_exact(&value);
        kept.insert(key.clone(), value);
        if !is_exact || reads(&kept).is_err() {
            kept.pop();
            ignored.extend(ignorable(&key).filter(|it| !ignored.contains(it)));
        }
    }
    kept.sort_by_cached_key(|key, _| keys.get_index_of(key));
    ignore(&mut kept, &ignored);
    Ok((kept, ignored))
}

pub fn overlay(keys: &mut Keys, further: &Map) {
    fn add(keys: &mut Keys, key: Vec<String>, value: &Yaml) {
        match value {
            Yaml::Map(map) if MERGED.contains(&key[0].as_str()) => {
                map.iter().for_each(|(name, value)| add(keys, [&key[..], std::slice::from_ref(name)].concat(), value));
            }
            _ => {
                keys.retain(|known, _| *known == key || !known.starts_with(&key));
                keys.insert(key, value.clone());
            }
        }
    }
    further.iter().for_each(|(key, value)| add(keys, vec![key.clone()], value));
}

/// As maps, with the spec's shorthand for a disk's size and a NIC's network.
pub fn nested(keys: Keys) -> Map {
    let mut branches: IndexMap<String, Keys> = IndexMap::new();
    for (mut key, value) in keys {
        let head = key.remove(0);
        branches.entry(head).or_default().insert(key, value);
    }
    let branches = branches.into_iter().map(|(head, mut below)| {
        let mut value = below.shift_remove(&Vec::new()).unwrap_or_else(|| nested(below).into());
        match (head.as_str(), &mut value) {
            ("disk", disk) => abbreviate(disk, "size"),
            ("extra_disks", Yaml::Map(disks)) => disks.values_mut().for_each(|disk| abbreviate(disk, "size")),
            ("extra_nics", Yaml::Map(nics)) => nics.values_mut().for_each(|nic| abbreviate(nic, "network")),
            _ => {}
        }
        (head, value)
    });
    branches.collect()
}

fn abbreviate(value: &mut Yaml, key: &str) {
    if let Yaml::Map(map) = value
        && let Some(only) = map.get(key).filter(|_| map.len() == 1)
    {
        *value = only.clone();
    }
}
