//! What goes along to a host of another platform: the disks as the guest sees them.

use crate::DriverError;
use steading_model::target::{Bus, Firmware, Machine};
use steading_proto::rpc::{Contents, Manifest, Part};

pub const BOOT_ROLE: &str = "boot disk";

pub fn extra_role(name: &str) -> String {
    format!("disk {name}")
}

pub fn part(role: String, size: u64, bus: Bus) -> Part {
    Part { role, size, changes: true, is_content: true, bus: bus.into(), ..Part::default() }
}

pub fn disk<'a>(contents: &'a Contents, role: &str) -> Option<&'a Part> {
    contents.disks.iter().find(|part| part.role == role)
}

/// The contents in another platform's manifest, if the machine would be whole with them and could boot from them.
pub fn accept<'a>(manifest: &'a Manifest, machine: &Machine) -> Result<&'a Contents, DriverError> {
    let refuse = |why: &str| DriverError::Failed(format!("it cannot come from {}: {why}", manifest.platform));
    let contents = manifest.contents.as_ref().ok_or_else(|| refuse("the agent there is too old; upgrade it"))?;
    if !contents.obstacle.is_empty() {
        return Err(refuse(&contents.obstacle));
    }
    if contents.uefi != (machine.firmware() == Firmware::Uefi) {
        return Err(refuse("it boots with another firmware than its spec says; make `firmware` agree with it"));
    }
    if contents.has_seed && !machine.cloud_init && !machine.ignition {
        return Err(refuse(
            "without its first-boot data it could take itself for a new machine; put `first_boot` back",
        ));
    }
    let extra = machine.extra_disks.iter().map(|disk| extra_role(&disk.name));
    let roles: Vec<_> = [BOOT_ROLE.into()].into_iter().chain(extra).collect();
    if let Some(role) = roles.iter().find(|role| disk(contents, role).is_none()) {
        return Err(refuse(&format!("its {role} is not attached; first apply the spec with the machine where it is")));
    }
    match contents.disks.iter().find(|part| !roles.contains(&part.role) || !part.is_content) {
        Some(part) => Err(refuse(&format!("its {} would be left out", part.role))),
        None => Ok(contents),
    }
}

/// The machine with the buses and the board that its guest is known to work with, wherever its spec leaves a choice.
pub fn as_it_was(machine: &Machine, contents: &Contents) -> Machine {
    let mut machine = machine.clone();
    let extra = machine.extra_disks.iter_mut().map(|disk| (extra_role(&disk.name), &mut disk.options));
    for (role, options) in extra.chain([(BOOT_ROLE.into(), &mut machine.disk_options)]) {
        let options = options.get_or_insert_default();
        // `ssd` asks for a bus that can say so.
        if !options.ssd() {
            options.bus = options.bus.or(disk(contents, &role).map(|part| part.bus));
        }
    }
    if machine.machine_type.is_empty() && !machine.secure_boot {
        machine.machine_type = if contents.q35 { "q35" } else { "pc" }.into();
    }
    // A seed would set off a first boot in a guest that never had one. Ignition has run for good.
    machine.cloud_init &= contents.has_seed && !machine.ignition;
    machine.ignition = false;
    machine
}

#[cfg(test)]
mod tests {
    use super::*;
    use steading_model::target::{AttachedDisk, DiskOptions};

    fn machine() -> Machine {
        let options = Some(DiskOptions { bus: Some(Bus::Sata.into()), ..Default::default() });
        let extra_disks = vec![AttachedDisk { name: "data".into(), options, ..Default::default() }];
        Machine { extra_disks, cloud_init: true, ..Default::default() }
    }

    fn contents() -> Contents {
        let disks = [BOOT_ROLE.into(), extra_role("data")].map(|role| part(role, 512, Bus::Scsi));
        Contents { disks: disks.into(), q35: true, ..Default::default() }
    }

    #[test]
    fn only_exactly_the_machines_disks_under_its_firmware_are_accepted() {
        let refusal = |spoil: fn(&mut Contents)| {
            let mut contents = contents();
            spoil(&mut contents);
            let manifest = Manifest { contents: Some(contents), ..Default::default() };
            accept(&manifest, &machine()).err().map(|error| error.to_string()).unwrap_or_default()
        };
        assert_eq!(refusal(|_| {}), "");
        assert!(refusal(|it| it.obstacle = "it has a TPM".into()).ends_with("it has a TPM"));
        assert!(refusal(|it| it.uefi = true).contains("another firmware"));
        assert!(refusal(|it| drop(it.disks.pop())).contains("disk data is not attached"));
        assert!(refusal(|it| it.disks.push(part(extra_role("old"), 1, Bus::Scsi))).contains("disk old would be left"));
        assert!(accept(&Manifest::default(), &machine()).is_err());
    }

    #[test]
    fn the_guest_keeps_its_buses_and_board_unless_the_spec_chooses_and_gets_no_seed_that_it_never_had() {
        let kept = as_it_was(&machine(), &contents());
        assert_eq!((kept.disk_options().bus(), kept.extra_disks[0].options().bus()), (Bus::Scsi, Bus::Sata));
        assert_eq!((&*kept.machine_type, kept.cloud_init), ("q35", false));
    }
}
