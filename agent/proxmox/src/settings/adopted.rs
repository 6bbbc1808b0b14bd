//! Where a VM that Steading did not make has more in a key of its config than the spec can say.

use super::{Timing, Wish, disks, slots_to_note, value, wishes};
use crate::node::Result;
use crate::settings::Facts;
use crate::vm::Vm;
use crate::vm::drive::Drive;
use crate::vm::mark::{AdoptedDisk, AdoptedVm, BOOT, Held, Mark};
use crate::vm::properties::family;
use steading_driver::DriverError;
use steading_model::MIB;
use steading_model::target::{Firmware, Machine, Object};

/// The mark that makes the VM this machine.
pub fn mark(object: &Object, machine: &Machine, vm: &Vm) -> Result<Mark> {
    let lacks_efi_disk = machine.firmware() == Firmware::Uefi && vm.drive(disks::EFI).is_none();
    let mut mark = Mark {
        built: true,
        adopted: Some(AdoptedVm { lacks_efi_disk }),
        base: vm.mark.base,
        restarts: machine.restarts,
        pool: machine.proxmox.as_ref().map(|plan| plan.pool.clone()).unwrap_or_default(),
        node: vm.node.clone(),
        ..Mark::new(&object.id, vm.vmid, &object.stack)
    };
    for disk in disks::wanted(machine) {
        let drive = vm.attached(disk.adopted)?;
        let is_unique = vm.drives().filter(|other| other.serial() == drive.serial()).count() == 1;
        let held = Held {
            serial: if is_unique { drive.serial().into() } else { String::new() },
            volume: drive.volume().into(),
            slot: drive.slot.clone(),
            extra: disk.id != BOOT,
            adopted: Some(AdoptedDisk { name: disk.serial.into(), size: drive.size() }),
            former: None,
        };
        mark.disks.insert(disk.id.into(), held);
    }
    let marked = Vm { mark, ..vm.clone() };
    let slots = slots_to_note(&marked, &wishes(object, machine, &marked, &facts(vm))?);
    Ok(Mark { slots, ..marked.mark })
}

/// For a machine that has no device but those of the VM.
pub fn facts(vm: &Vm) -> Facts {
    let ports = vm.saved.keys().filter(|slot| family(slot) == "usb");
    let usb_mappings = ports.filter_map(|slot| vm.properties(slot).get("mapping").map(Into::into)).collect();
    Facts { usb_mappings, ..Facts::default() }
}

fn number(vm: &Vm, key: &str) -> Option<u32> {
    vm.get(key).parse().ok()
}

fn shape(vm: &Vm) -> [u32; 2] {
    ["sockets", "cores"].map(|key| number(vm, key).unwrap_or(1).max(1))
}

pub fn cpus(vm: &Vm) -> u32 {
    number(vm, "vcpus").unwrap_or(shape(vm).iter().product())
}

/// It keeps its sockets if the count fits them, and any room that it has for more CPUs.
pub(super) fn sizing(machine: &Machine, vm: &Vm) -> Vec<Wish> {
    let ([sockets, cores], cpus, has_room) = (shape(vm), machine.cpus, vm.saved.contains_key("vcpus"));
    let (sockets, cores) = if has_room && cpus <= sockets * cores {
        (sockets, cores)
    } else if cpus.is_multiple_of(sockets) {
        (sockets, cpus / sockets)
    } else {
        (1, cpus)
    };
    let mut wishes = vec![
        Wish::new("cpus", "cores", value(cores, "1"), Timing::Pending),
        Wish::new("cpus", "sockets", value(sockets, "1"), Timing::Pending),
    ];
    wishes.extend(has_room.then(|| Wish::new("cpus", "vcpus", value(cpus, ""), Timing::Pending)));
    // Proxmox refuses a balloon that is larger than the memory.
    if number(vm, "balloon").is_some_and(|least| u64::from(least) > machine.memory / MIB) {
        wishes.push(Wish::new("memory", "balloon", value(machine.memory / MIB, ""), Timing::Pending));
    }
    wishes
}

/// A VM whose NUMA nodes do not add up would not start again.
pub fn check_numa(vm: &Vm, wishes: &[Wish]) -> Result<()> {
    let node = vm.saved.keys().find(|key| family(key) == "numa" && *key != "numa");
    let resized = wishes.iter().find(|wish| ["cpus", "memory"].contains(&&*wish.key) && !wish.is_met(&vm.saved));
    match node.zip(resized).filter(|_| vm.mark.adopted.is_some()) {
        Some((node, wish)) => Err(DriverError::Failed(format!(
            "VM {} shares out its {} in `{node}`; first change both with `qm set`",
            vm.vmid, wish.key
        ))),
        None => Ok(()),
    }
}

/// The slots that it tries, also where the config has the old form, such as `cdn`.
pub fn boot_slots(vm: &Vm) -> Vec<String> {
    let boot = vm.properties("boot");
    if let Some(order) = boot.get("order") {
        return order.split(';').filter(|slot| !slot.is_empty()).map(Into::into).collect();
    }
    let letters = boot.get("legacy").or(Some(boot.main()).filter(|it| !it.is_empty())).unwrap_or("cdn");
    let slots = letters.chars().flat_map(|letter| match letter {
        'c' => Vec::from_iter(vm.first_bootable().map(|drive| drive.slot)),
        'd' => vm.drives().filter(Drive::is_cdrom).map(|drive| drive.slot).collect(),
        'n' => vm.saved.keys().filter(|key| family(key) == "net").cloned().collect(),
        _ => Vec::new(),
    });
    slots.collect()
}

/// `wanted` is the order of the slots that the spec can name, which are `named`. Any others stay, behind them.
pub(super) fn boot_order(vm: &Vm, wanted: Vec<String>, named: &[String]) -> String {
    let (found, others): (Vec<_>, Vec<_>) = boot_slots(vm).into_iter().partition(|slot| named.contains(slot));
    if found == wanted { vm.get("boot").into() } else { format!("order={}", [wanted, others].concat().join(";")) }
}

/// The options that a drive had before it was detached, as far as the bus of its new slot has them.
pub fn former_options(held: &Held, slot: &str) -> Option<Drive> {
    let former = held.former.as_ref()?;
    let mut drive = Drive::parse(slot, &former.options)?;
    let limited: [(&[&str], &[&str]); 4] = [
        (&["ssd", "wwn"], &["scsi", "sata", "ide"]),
        (&["iothread", "ro"], &["scsi", "virtio"]),
        (&["queues", "scsiblock", "product", "vendor"], &["scsi"]),
        (&["model"], &["ide"]),
    ];
    let lacking = limited.into_iter().filter(|(_, buses)| !buses.contains(&family(slot)));
    lacking.flat_map(|(keys, _)| keys).for_each(|key| drive.properties.unset(key));
    Some(drive)
}
