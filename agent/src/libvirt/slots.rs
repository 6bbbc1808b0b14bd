//! Where new devices go. Guests name disks and NICs by slot, so each new one goes behind all the others, and into
//! the same slot of the running machine as of its saved definition.

use super::aspects::bus;
use super::definition::{ALIAS_PREFIX, Part, alias, devices, devices_mut, is_q35, number, parts};
use super::device_xml::IOTHREAD;
use super::tree::{Element, element};
use std::collections::BTreeSet;

/// Q35 takes a device only at a root port, and a root port cannot be added to a running machine.
const SPARE_PORTS: usize = 6;
/// For the balloon, the random numbers, the guest agent and USB.
const BUILT_IN_PORTS: usize = 4;
const LAST_SLOT: u32 = 31;

/// Gives our new devices their names, controllers and addresses.
pub fn place(saved: &mut Element, live: Option<&Element>) {
    let ours: Vec<_> = parts(saved).map(|(part, _)| part).collect();
    ours.iter().for_each(|part| name_disk(part, saved, live));
    move_threads_to_controllers(saved);
    if parts(saved).any(|(_, device)| device.is("hostdev") && device.attribute("", "type") == "usb") {
        for controller in devices_mut(saved).filter(|device| is_controller(device, "usb")) {
            if controller.attribute("", "model") == "none" {
                controller.set("", "model", "qemu-xhci");
            }
        }
    }
    let unplaced = devices(saved).filter(|device| needs_slot(device)).count();
    if used_slots(saved).is_empty() {
        // On a new board, libvirt places them in their order.
        return add_ports(saved, unplaced + BUILT_IN_PORTS + SPARE_PORTS);
    }
    let live = live.filter(|live| is_q35(live) == is_q35(saved));
    if unplaced > 0 {
        let spare = free_slots(saved, live).len();
        add_ports(saved, (unplaced + SPARE_PORTS).saturating_sub(spare));
    }
    let (q35, mut free) = (is_q35(saved), free_slots(saved, live).into_iter());
    for (device, slot) in devices_mut(saved).filter(|device| needs_slot(device)).zip(&mut free) {
        let (bus, slot) = if q35 { (slot, 0) } else { (0, slot) };
        device.push(element("address").with("type", "pci").with("bus", bus).with("slot", slot).with("function", 0));
    }
}

/// Whether a device for the wanted board can be plugged into the running machine.
pub fn has_room(live: &Element, wanted: &Element) -> bool {
    can_plug(live, wanted) && !free_slots(live, None).is_empty()
}

/// How many more devices the running machine can take, where its saved definition has not promised the place.
pub fn free_ports(saved: &Element, live: &Element) -> usize {
    if !can_plug(live, saved) {
        return 0;
    }
    let pluggable = all_slots(live);
    free_slots(saved, Some(live)).iter().filter(|slot| pluggable.contains(slot)).count()
}

/// On i440FX it is ACPI that plugs devices in, and an adopted machine may have none.
fn can_plug(live: &Element, next: &Element) -> bool {
    is_q35(live) == is_q35(next) && (is_q35(live) || live.find("features/acpi").is_some())
}

fn is_controller(device: &Element, kind: &str) -> bool {
    device.is("controller") && device.attribute("", "type") == kind
}

fn controllers<'a>(definition: &'a Element, kind: &'a str) -> impl Iterator<Item = (u32, &'a Element)> {
    let of_kind = devices(definition).filter(move |device| is_controller(device, kind));
    of_kind.filter_map(|controller| Some((number(controller, "", "index")?, controller)))
}

fn is_ours(device: &Element) -> bool {
    Part::of(device).is_some() || (device.is("controller") && alias(device).starts_with(ALIAS_PREFIX))
}

fn needs_slot(device: &Element) -> bool {
    let on_pci = if device.is("disk") { bus(device) == "virtio" } else { device.attribute("", "type") != "usb" };
    on_pci && is_ours(device) && device.find("address").is_none()
}

/// On Q35 a slot is a root port, known by the number of its bus.
fn used_slots(definition: &Element) -> BTreeSet<u32> {
    let slot = |device: &Element| match number(device, "address", "bus")? {
        bus if is_q35(definition) => Some(bus),
        0 => number(device, "address", "slot"),
        _ => None,
    };
    devices(definition).filter(|device| device.attribute("address", "type") == "pci").filter_map(slot).collect()
}

fn all_slots(definition: &Element) -> BTreeSet<u32> {
    if !is_q35(definition) {
        return (3..=LAST_SLOT).collect();
    }
    let ports = controllers(definition, "pci").filter(|(_, port)| port.attribute("", "model") == "pcie-root-port");
    ports.map(|(index, _)| index).collect()
}

/// The best first: those that the running machine has, and of them those behind all that are used.
fn free_slots(saved: &Element, live: Option<&Element>) -> Vec<u32> {
    let used = &used_slots(saved) | &live.map(used_slots).unwrap_or_default();
    let pluggable = all_slots(live.unwrap_or(saved));
    let mut free = Vec::from_iter(&all_slots(saved) - &used);
    free.sort_by_key(|slot| (!pluggable.contains(slot), Some(slot) < used.last()));
    free
}

fn add_ports(saved: &mut Element, count: usize) {
    if !is_q35(saved) {
        return;
    }
    let controller = |index, model| element("controller").with("type", "pci").with("index", index).with("model", model);
    let last = controllers(saved, "pci").map(|(index, _)| index).max();
    let root = last.is_none().then(|| controller(0, "pcie-root"));
    let ports = (last.unwrap_or(0) + 1..).take(count).map(|index| controller(index, "pcie-root-port"));
    root.into_iter().chain(ports).for_each(|controller| saved.make("devices").push(controller));
}

fn name_disk(part: &Part, saved: &mut Element, live: Option<&Element>) {
    let unnamed = |disk: &&Element| disk.is("disk") && disk.attribute("target", "dev").is_empty();
    let Some(mut disk) = part.find(saved).filter(unnamed).cloned() else { return };
    let both = || devices(saved).chain(live.into_iter().flat_map(devices));
    let taken: BTreeSet<_> = both().map(|device| device.attribute("target", "dev")).collect();
    let prefix = match bus(&disk).as_str() {
        "virtio" => "vd",
        "ide" => "hd",
        _ => "sd",
    };
    let mut names =
        ["", "a", "b"].into_iter().flat_map(|first| ('a'..='z').map(move |last| format!("{prefix}{first}{last}")));
    disk.set("target", "dev", names.find(|name| !taken.contains(name)).unwrap_or_default());
    if bus(&disk) == "scsi" {
        let index = scsi_controller_for(&disk, saved, live);
        disk.push(element("address").with("type", "drive").with("controller", index).with("unit", 0));
    }
    part.find_mut(saved).into_iter().for_each(|place| *place = disk.clone());
}

fn scsi_controller_of(disk: &Element) -> Option<u32> {
    number(disk, "address", "controller").filter(|_| bus(disk) == "scsi")
}

/// Each disk has its own, because the thread is the controller's. One that falls empty stays for the next disk:
/// libvirt would fill a gap in their numbers with another model.
fn scsi_controller_for(disk: &Element, saved: &mut Element, live: Option<&Element>) -> u32 {
    let both = || [Some(&*saved), live].into_iter().flatten();
    let used: BTreeSet<_> = both().flat_map(devices).filter_map(scsi_controller_of).collect();
    let all = || both().flat_map(|definition| controllers(definition, "scsi"));
    let suits = |controller: &Element| {
        is_ours(controller) && controller.attribute("driver", "iothread") == disk.attribute("driver", "iothread")
    };
    let is_spare = |index: &u32| !used.contains(index) && all().all(|(other, it)| other != *index || suits(it));
    if let Some(spare) = controllers(saved, "scsi").map(|(index, _)| index).find(is_spare) {
        return spare;
    }
    let index = all().map(|(index, _)| index + 1).max().unwrap_or(0);
    let alias = element("alias").with("name", format!("{ALIAS_PREFIX}scsi-{index}"));
    let controller = element("controller").with("type", "scsi").with("index", index).with("model", "virtio-scsi");
    saved.make("devices").push(controller.child(alias));
    index
}

/// Our SCSI controllers that the running machine lacks.
pub fn unplugged_controllers<'a>(saved: &'a Element, live: &Element) -> Vec<&'a Element> {
    let plugged: BTreeSet<_> = controllers(live, "scsi").map(|(index, _)| index).collect();
    let unplugged = controllers(saved, "scsi").filter(|(index, it)| is_ours(it) && !plugged.contains(index));
    unplugged.map(|(_, controller)| controller).collect()
}

/// So that a disk's options can be compared and edited in one place, whatever its bus. [`place`] undoes it.
pub fn show_threads_on_disks(definition: &mut Element) {
    let threads: Vec<_> =
        controllers(definition, "scsi").map(|(index, it)| (index, it.attribute("driver", "iothread"))).collect();
    for disk in devices_mut(definition).filter(|device| is_ours(device)) {
        if let Some((_, thread)) = threads.iter().find(|(index, _)| Some(*index) == scsi_controller_of(disk)) {
            disk.set("driver", "iothread", thread);
        }
    }
}

fn move_threads_to_controllers(saved: &mut Element) {
    let mut threads = Vec::new();
    for disk in devices_mut(saved).filter(|device| is_ours(device)) {
        if let Some(index) = scsi_controller_of(disk) {
            threads.push((Some(index), disk.attribute("driver", "iothread")));
            disk.set("driver", "iothread", "");
        }
    }
    for controller in devices_mut(saved).filter(|device| is_controller(device, "scsi")) {
        if let Some((_, thread)) = threads.iter().find(|(index, _)| *index == number(controller, "", "index")) {
            controller.set("driver", "iothread", thread);
        }
    }
    if saved.find("iothreads").is_none() && devices(saved).any(uses_thread) {
        saved.set_text("iothreads", IOTHREAD);
    }
}

pub fn uses_thread(device: &Element) -> bool {
    !device.attribute("driver", "iothread").is_empty()
}
