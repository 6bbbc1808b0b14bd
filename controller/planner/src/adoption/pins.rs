//! What an adopted machine keeps whatever its spec leaves out, and what its replacement gets instead.

use steading_model::MIB;
use steading_model::spec;
use steading_model::target::{BootDevice, DiskOptions, Machine, Ready};

/// A spec cannot write a size that is not a whole number of MiB.
pub(crate) fn size(written: u64, found: u64) -> u64 {
    if written == found.next_multiple_of(MIB) { found } else { written }
}

fn options(written: &mut Option<DiskOptions>, found: &DiskOptions) {
    let given = written.take().unwrap_or_default();
    let options = DiskOptions {
        bus: given.bus.or(found.bus),
        discard: given.discard.or(found.discard),
        ssd: given.ssd.or(found.ssd),
        iothread: given.iothread.or(found.iothread),
        cache: given.cache.or_else(|| found.cache.clone()),
        replicate: given.replicate.or(found.replicate),
        backup: given.backup.or(found.backup),
    };
    *written = (options != DiskOptions::default()).then_some(options);
}

/// For the disks that were adopted, whether or not their machine still is.
pub(crate) fn keep_disks(old: &Machine, new: &mut Machine) {
    for disk in new.extra_disks.iter_mut().filter(|disk| !disk.adopted.is_empty()) {
        old.extra_disks
            .iter()
            .filter(|it| it.id == disk.id)
            .for_each(|found| options(&mut disk.options, found.options()));
    }
}

/// `new` is the machine as it would be if Steading had made it.
pub(crate) fn keep(given: &spec::Machine, old: &Machine, new: &mut Machine) {
    let mut successor = Machine::default();
    follow(new, &mut successor);
    new.successor = Some(Box::new(successor));

    // First-boot data would have the guest set itself up anew.
    (new.cloud_init, new.ignition) = (false, false);
    if new.ready() == Ready::Booted {
        new.set_ready(Ready::Started);
    }
    (new.adopted_disk, new.keeps_disk) = (old.adopted_disk.clone(), given.keep_disk.unwrap_or(true));
    (new.memory, new.disk_size) = (size(new.memory, old.memory), size(new.disk_size, old.disk_size));
    for (written, found) in [(&mut new.cpu_type, &old.cpu_type), (&mut new.machine_type, &old.machine_type)] {
        if written.is_empty() {
            written.clone_from(found);
        }
    }
    if new.description == old.description.trim() {
        new.description.clone_from(&old.description);
    }
    // A spec's order has no place for a CD-ROM that is not Steading's.
    if new.boot_order.is_empty() || new.boot_order().eq(old.boot_order().filter(|device| *device != BootDevice::Cdrom))
    {
        new.boot_order.clone_from(&old.boot_order);
    }
    options(&mut new.disk_options, old.disk_options());
    for disk in &mut new.host_disks {
        old.host_disks
            .iter()
            .filter(|it| it.path == disk.path)
            .for_each(|found| options(&mut disk.options, found.options()));
    }
    for nic in &mut new.nics {
        let Some(found) = old.nics.iter().find(|it| it.name == nic.name && it.device() == nic.device()) else {
            continue;
        };
        if nic.mac.is_empty() {
            nic.mac.clone_from(&found.mac);
        }
        let further =
            found.address_pairs.iter().chain(&nic.address_pairs).filter(|it| !found.address_pairs.contains(it));
        nic.address_pairs = found.address_pairs.iter().chain(further).cloned().collect();
    }
}

/// Makes a copy of an adopted machine one that Steading can build.
pub(crate) fn succeed(heir: &mut Machine) {
    if let Some(successor) = heir.successor.take() {
        follow(&successor, heir);
        heir.adopted_disk.clear();
        (heir.memory, heir.disk_size) = (heir.memory.next_multiple_of(MIB), heir.disk_size.next_multiple_of(MIB));
    }
}

/// Copies the settings in which an adopted machine may differ from its spec.
fn follow(from: &Machine, to: &mut Machine) {
    (to.cloud_init, to.ignition, to.ready, to.keeps_disk) =
        (from.cloud_init, from.ignition, from.ready, from.keeps_disk);
    (to.cpu_type, to.machine_type) = (from.cpu_type.clone(), from.machine_type.clone());
    (to.description, to.boot_order) = (from.description.clone(), from.boot_order.clone());
    (to.disk_options, to.host_disks, to.nics) = (from.disk_options.clone(), from.host_disks.clone(), from.nics.clone());
}
