//! A machine in terms of Proxmox's config. Nothing here does any I/O.

pub mod adopted;
pub mod disks;
mod slots;
#[cfg(test)]
mod tests;
mod wish;

pub use wish::{Timing, Want, Wish};

use crate::node::Result;
use crate::vm::Vm;
use crate::vm::mark::BOOT;
use crate::vm::properties::{MAIN, Properties, family};
use prost::Message;
use slots::Slots;
use std::collections::{BTreeMap, BTreeSet};
use steading_model::target::{BootDevice, Firmware, Machine, Nic, Object, device::Source};
use steading_model::{Hasher, MIB};

/// What the node must be asked before a machine can be described.
#[derive(Default)]
pub struct Facts {
    /// The volume that holds the machine's CD-ROM.
    pub cdrom: String,
    /// The resource mappings that are USB devices. Any other is a PCI device.
    pub usb_mappings: BTreeSet<String>,
}

/// All but what takes a task: disks being made, moved or grown.
pub fn wishes(object: &Object, machine: &Machine, vm: &Vm, facts: &Facts) -> Result<Vec<Wish>> {
    let mut slots = Slots::of(vm);
    let mut wishes = plain(object, machine, vm);
    wishes.extend(options(machine));
    wishes.extend(disks::options(machine, vm));
    for nic in &machine.nics {
        wishes.push(self::nic(machine, nic, vm, &mut slots)?);
    }
    wishes.extend(passed_through(machine, vm, facts, &mut slots)?);
    if machine.cdrom.is_some() {
        // The name tells the content, whichever storage it is on.
        let name = facts.cdrom.rsplit('/').next().unwrap_or_default();
        let holds_it = |found: &Properties| found.main().ends_with(name);
        let slot = slots.take("cdrom", "ide", holds_it)?;
        let found = vm.properties(&slot);
        let volume = if holds_it(&found) { found.main() } else { &facts.cdrom };
        let want = Want::Properties(vec![(MAIN, volume.into(), ""), ("media", "cdrom".into(), "")]);
        let timing = if vm.live.contains_key(&slot) { Timing::Live } else { Timing::Pending };
        wishes.push(Wish::new("cdrom", slot, want, timing).removable());
    }
    wishes.extend(boot_order(machine, vm, &wishes));
    wishes.extend(dropped(vm, &wishes));
    // Ignored keys are set once, at creation.
    wishes.retain(|wish| !(vm.mark.built && machine.ignores(&wish.key)));
    Ok(wishes)
}

/// Tells whether the guest's network config is out of date.
pub fn nics_digest(machine: &Machine) -> String {
    let mut hasher = Hasher::like("");
    machine.nics.iter().for_each(|nic| hasher.update(&nic.encode_length_delimited_to_vec()));
    hasher.finish()["sha256:".len()..][..16].into()
}

fn value(text: impl ToString, default: &'static str) -> Want {
    Want::Value { text: text.to_string(), default }
}

fn main_property(text: impl ToString, default: &'static str) -> Want {
    Want::Properties(vec![(MAIN, text.to_string(), default)])
}

fn plain(object: &Object, machine: &Machine, vm: &Vm) -> Vec<Wish> {
    use Timing::{Live, Pending};
    let bios = if machine.firmware() == Firmware::Uefi { "ovmf" } else { "seabios" };
    let serial = if machine.no_serial_console { Want::Absent } else { value("socket", "") };
    let mut wishes = vec![
        Wish::new("name on the host", "name", value(&object.platform_name, ""), Live),
        Wish::new("memory", "memory", main_property(machine.memory / MIB, "512"), Pending),
        Wish::new("firmware", "bios", value(bios, "seabios"), Pending),
        Wish::new("autostart", "onboot", value(u8::from(machine.autostart && machine.is_to_run()), "0"), Live),
        Wish::new("tags", "tags", tags(machine, vm), Live),
    ];
    let is_adopted = vm.mark.adopted.is_some();
    if is_adopted {
        wishes.extend(adopted::sizing(machine, vm));
    } else {
        wishes.push(Wish::new("cpus", "cores", value(machine.cpus, "1"), Pending));
        wishes.push(Wish::new("cpus", "sockets", value(1, "1"), Pending));
    }
    // A port of the host is no console.
    if !(is_adopted && machine.no_serial_console && vm.get("serial0").starts_with('/')) {
        wishes.push(Wish::new("serial_console", "serial0", serial, Pending));
    }
    if !machine.proxmox.as_ref().is_some_and(|proxmox| proxmox.options.contains_key("agent")) {
        wishes.push(Wish::new("guest_agent", "agent", main_property(u8::from(machine.guest_agent), "0"), Pending));
    }
    if !machine.cpu_type.is_empty() {
        wishes.push(Wish::new("cpu_type", "cpu", main_property(&machine.cpu_type, ""), Pending));
    }
    if !machine.machine_type.is_empty() {
        // Proxmox pins a Windows guest to a version of the type that it is given.
        let found = vm.properties("machine");
        let pinned = found.main().contains(&format!("-{}-", machine.machine_type));
        let wanted = if pinned { found.main() } else { &machine.machine_type };
        wishes.push(Wish::new("machine_type", "machine", main_property(wanted, "pc"), Pending));
    }
    if let Some(startup) = machine.startup.or(vm.mark.slots.contains_key("startup").then(Default::default)) {
        let down = vm.properties("startup").get("down").filter(|_| is_adopted).and_then(|text| text.parse().ok());
        let parts = [("order", startup.order), ("up", startup.delay_seconds), ("down", down)];
        let parts: Vec<_> = parts.into_iter().filter_map(|(key, number)| Some(format!("{key}={}", number?))).collect();
        // A token would need Sys.Modify, which is the right to reconfigure the nodes.
        let wish = Wish::new("startup", "startup", value(parts.join(","), ""), Live).by_root(true).removable();
        wishes.extend(Some(wish).filter(|_| !parts.is_empty()));
    }
    wishes
}

fn tags(machine: &Machine, vm: &Vm) -> Want {
    match machine.tags.as_slice() {
        [] => Want::Absent,
        wanted if vm.tags() == wanted.iter().cloned().collect() => value(vm.get("tags"), ""),
        wanted => value(wanted.join(";"), ""),
    }
}

fn options(machine: &Machine) -> impl Iterator<Item = Wish> {
    let options = machine.proxmox.iter().flat_map(|proxmox| &proxmox.options);
    options.map(|(key, text)| {
        Wish::new(format!("proxmox.options.{key}"), key, value(text, ""), Timing::Pending).removable()
    })
}

fn nic(machine: &Machine, nic: &Nic, vm: &Vm, slots: &mut Slots<'_>) -> Result<Wish> {
    let has_mac = |found: &Properties| found.get("macaddr").is_some_and(|mac| mac.eq_ignore_ascii_case(&nic.mac));
    let key = if nic.name.is_empty() { "network".into() } else { format!("extra_nics.{}", nic.name) };
    let slot = slots.take(&key, "net", has_mac)?;
    let unless_zero = |number: u32| if number == 0 { String::new() } else { number.to_string() };
    let found = vm.properties(&slot);
    // 1 stands for the bridge's, which is as near to no choice as some tools come.
    let follows_bridge = vm.mark.adopted.is_some() && nic.mtu == 0 && found.get("mtu") == Some("1");
    let mtu = if follows_bridge { "1".into() } else { unless_zero(nic.mtu) };
    let want = Want::Properties(vec![
        (MAIN, found.get(MAIN).unwrap_or("virtio").into(), ""),
        ("macaddr", nic.mac.clone(), ""),
        ("bridge", nic.device().into(), ""),
        ("tag", unless_zero(nic.vlan), ""),
        ("mtu", mtu.clone(), ""),
    ]);
    let replugs = vm.live.contains_key(&slot) && (!has_mac(&found) || found.get("mtu").unwrap_or_default() != mtu);
    let guest_must_follow = machine.cloud_init && vm.mark.seeded != nics_digest(machine);
    let timing = if replugs || guest_must_follow { Timing::WhenOff } else { Timing::Live };
    Ok(Wish::new(key, slot, want, timing).removable())
}

fn passed_through(machine: &Machine, vm: &Vm, facts: &Facts, slots: &mut Slots<'_>) -> Result<Vec<Wish>> {
    let mut wishes = Vec::new();
    for disk in &machine.host_disks {
        let key = format!("extra_disks.{}", disk.name);
        let slot = slots.take(&key, disks::bus(disk.options(), vm), |found| found.main() == disk.path)?;
        let mut properties = vec![(MAIN, disk.path.clone(), "")];
        if vm.mark.adopted.is_none() || vm.properties(&slot).main() != disk.path {
            properties.push(("serial", disk.name.clone(), ""));
        }
        properties.extend(disks::properties(disk.options(), &slot));
        wishes.push(Wish::new(key, slot, Want::Properties(properties), Timing::WhenOff).by_root(true).removable());
    }
    for device in &machine.devices {
        let (family, host, mapping) = match &device.source {
            Some(Source::Pci(address)) => ("hostpci", address.as_str(), ""),
            Some(Source::Usb(id)) => ("usb", id.as_str(), ""),
            Some(Source::Mapping(name)) if facts.usb_mappings.contains(name) => ("usb", "", name.as_str()),
            Some(Source::Mapping(name)) => ("hostpci", "", name.as_str()),
            None => continue,
        };
        let key = format!("devices.{}", device.name);
        let slot = slots
            .take(&key, family, |found| found.main() == host && found.get("mapping").unwrap_or_default() == mapping)?;
        let want = Want::Properties(vec![(MAIN, host.into(), ""), ("mapping", mapping.into(), "")]);
        wishes.push(Wish::new(key, slot, want, Timing::WhenOff).by_root(true).removable());
    }
    Ok(wishes)
}

fn boot_order(machine: &Machine, vm: &Vm, wishes: &[Wish]) -> Option<Wish> {
    // A device that is not there yet cannot be named.
    let slot_of = |key: &str| {
        let wish = wishes.iter().find(|wish| wish.key == key)?;
        (wish.timing != Timing::WhenOff || vm.saved.contains_key(&wish.slot) || !vm.mark.built)
            .then(|| wish.slot.clone())
    };
    let mut order: Vec<_> = machine.boot_order().collect();
    if order.is_empty() {
        order = vec![BootDevice::Disk, BootDevice::Cdrom];
    }
    let place = |device| match device {
        BootDevice::Disk => vm.disk(BOOT).filter(|disk| disk.is_attached()).map(|disk| disk.slot),
        BootDevice::Cdrom => slot_of("cdrom"),
        BootDevice::Network => slot_of("network"),
    };
    let slots = Some(order.into_iter().filter_map(place).collect::<Vec<_>>()).filter(|slots| !slots.is_empty())?;
    let text = if vm.mark.adopted.is_some() {
        // A CD-ROM that the spec has added is not in the order that the VM came with.
        let named = [BootDevice::Disk, BootDevice::Network].into_iter().filter_map(place).chain(slots.clone());
        adopted::boot_order(vm, slots, &named.collect::<Vec<_>>())
    } else {
        format!("order={}", slots.join(";"))
    };
    Some(Wish::new("boot_order", "boot", value(text, ""), Timing::Pending))
}

/// What the mark lists and the spec no longer has, or has in another place.
fn dropped(vm: &Vm, wishes: &[Wish]) -> Vec<Wish> {
    let wanted: BTreeSet<_> = wishes.iter().map(|wish| &wish.slot).collect();
    // Something else may have been put where ours was, and a volume is never removed this way.
    let is_volume = |slot| vm.drive(slot).is_some_and(|drive| !drive.is_cdrom() && !drive.storage().is_empty());
    let gone = vm.mark.slots.iter().filter(|(_, slot)| !wanted.contains(slot) && !is_volume(slot));
    let wish = |(key, slot): (&String, &String)| {
        let (timing, needs_root) = match family(slot) {
            "startup" => (Timing::Live, true),
            _ if key == "cdrom" || key.starts_with("proxmox.options.") => (Timing::Pending, false),
            family => (Timing::WhenOff, family != "net"),
        };
        Wish::new(key, slot, Want::Absent, timing).by_root(needs_root)
    };
    gone.map(wish).collect()
}

/// What the mark is to list before these wishes are acted on. An entry stays until what it names is gone.
pub fn slots_to_note(vm: &Vm, wishes: &[Wish]) -> BTreeMap<String, String> {
    let mut slots = vm.mark.slots.clone();
    let wanted: BTreeSet<_> = wishes.iter().filter(|wish| wish.removable).map(|wish| &wish.slot).collect();
    slots.retain(|_, slot| vm.live.contains_key(slot) && !wanted.contains(slot));
    for wish in wishes.iter().filter(|wish| wish.removable) {
        if let Some(earlier) = slots.insert(wish.key.clone(), wish.slot.clone()) {
            slots.insert(format!("{}.{earlier}", wish.key), earlier);
        }
    }
    slots
}
