//! What a VM has that its machine does not say.

use crate::settings::disks::{EFI, TPM};
use crate::vm::Vm;
use crate::vm::mark::BOOT;
use crate::vm::properties::family;
use steading_model::target::Machine;

/// Keys that the machine says, that are Proxmox's bookkeeping, that every VM has, or that go with a cloud-init drive.
const UNREMARKABLE: &str = "agent bios boot bootdisk cicustom cipassword citype ciupgrade ciuser cores cpu description \
    digest ipconfig machine memory meta name nameserver onboot ostype parent protection scsihw searchdomain smbios \
    sockets sshkeys startup tags vmgenid";

/// `vm` has the mark that adopting would give it. Values are not quoted, as they may be secrets.
pub fn of(vm: &Vm, machine: &Machine, is_under_ha: bool) -> Vec<String> {
    let mut said: Vec<_> = vm.mark.disks.values().map(|held| held.slot.as_str()).collect();
    said.extend(vm.mark.slots.values().map(String::as_str).chain([EFI, TPM]));
    said.extend((!machine.no_serial_console).then_some("serial0"));
    let is_remarkable = |key: &&String| UNREMARKABLE.split_whitespace().all(|usual| usual != family(key));
    let (mut remarks, mut options) = (Vec::new(), Vec::new());
    for key in vm.saved.keys().filter(|key| !said.contains(&key.as_str())).filter(is_remarkable) {
        match vm.drive(key) {
            Some(drive) if drive.is_cloud_init() => {
                remarks.push(format!("its cloud-init drive ({key}) and those settings stay as they are"))
            }
            Some(drive) if drive.is_cdrom() => remarks.push(format!("its CD-ROM ({key}) stays as it is")),
            Some(drive) => remarks.push(format!("its {key} ({}) is not adopted, and stays as it is", drive.volume())),
            None => options.push(key.as_str()),
        }
    }
    if !options.is_empty() {
        remarks.push(format!("these options stay as they are: {}", options.join(", ")));
    }
    let facts = [
        (vm.disk(BOOT).is_some_and(|boot| boot.is_linked()), "it is a linked clone, whose template is never deleted"),
        (vm.saved.contains_key("parent"), "its snapshots stay"),
        (is_under_ha, "it stays under HA"),
        (machine.protect, "Proxmox's `protection` stays on, whatever `protect` says"),
    ];
    remarks.extend(facts.into_iter().filter(|(holds, _)| *holds).map(|(_, remark)| remark.into()));
    remarks
}
