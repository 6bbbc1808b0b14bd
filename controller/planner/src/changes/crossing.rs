//! A move between libvirt and Proxmox, on which only what the disks hold goes along.

use super::moves::Obstacle;
use steading_model::target::{Firmware, Machine};

/// Refuses what would lose data, or could not be trusted to boot.
pub(super) fn check(old: &Machine, new: &Machine) -> Result<(), Obstacle> {
    let obstacles = [
        (
            old.tpm,
            "it would lose what its TPM holds, which may be the key to its disks",
            "first apply a spec without `tpm`, and see that it still boots",
        ),
        (
            old.firmware != new.firmware,
            "it would get another firmware than it boots with",
            "give it the `firmware` that it has now; a template's is not inherited on libvirt",
        ),
        (
            old.firmware() == Firmware::Uefi && old.image.is_none(),
            "it was not made from an image, so its boot loader may be known only to its UEFI variables, which would be lost",
            "make a new machine there, and copy the data yourself",
        ),
        (
            old.ignition || new.ignition,
            "an image that runs Ignition is built for one platform",
            "make a new machine there, and copy the data yourself",
        ),
        (
            old.membership.is_some() || new.membership.is_some(),
            "a cluster's member is set up for the disks and NICs of its platform",
            "add a member there, and then remove this one",
        ),
    ];
    obstacles
        .into_iter()
        .find(|(is_there, ..)| *is_there)
        .map_or(Ok(()), |(_, why, help)| Err((why.into(), help.into())))
}

/// For the plan: what goes along, and what does not.
pub(super) fn consequences(old: &Machine, new: &Machine) -> String {
    let (from, to) = if old.proxmox.is_some() { ("Proxmox", "libvirt") } else { ("libvirt", "Proxmox") };
    let extra = new.extra_disks.iter().map(|disk| disk.options());
    let is_given_a_bus = extra.chain([new.disk_options()]).any(|options| options.bus.is_some() || options.ssd());
    let buses = if is_given_a_bus { "buses, unless `bus` or `ssd` asks for another" } else { "buses" };
    let ignored = new.ignore.iter().map(|key| format!("`{key}`")).collect::<Vec<_>>().join(", ");
    let notes = [
        (true, format!("it goes from {from} to {to} with its MACs, and its disks' serial numbers and {buses}")),
        (true, format!("what was set by hand in {from} is left behind")),
        (!ignored.is_empty(), format!("the ignored {ignored} cannot be taken from the old VM")),
        (new.firmware() == Firmware::Uefi, "its UEFI variables begin anew, with no boot entries or own keys".into()),
        (!new.cloud_init, "the guest may name its NICs differently, as their slots change".into()),
    ];
    notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect::<Vec<_>>().join("; ")
}
