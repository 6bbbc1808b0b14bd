//! The VM that a machine from another cluster or platform is copied into.

use super::Job;
use super::birth::{Newborn, Stock};
use super::disks::in_gib;
use crate::carrier::{Definition, content_role, role};
use crate::node::{Method, Parameters, Result, parameters};
use crate::settings::disks::{self, EFI, SEED_SERIAL, TPM};
use crate::vm::drive::Drive;
use crate::vm::mark::{BOOT, Fence, Held, Mark, SEED};
use crate::vm::properties::MAIN;
use crate::vm::{As, Vm};
use steading_driver::DriverError;
use steading_driver::carrier::contents;
use steading_proto::rpc::{Contents, Part};

/// Of the old VM's config, these are Proxmox's own, or are set when the machine is ensured.
const NOT_CARRIED: [&str; 11] = [
    "digest",
    "meta",
    "lock",
    "parent",
    "description",
    "onboot",
    "boot",
    "protection",
    "startup",
    "vmgenid",
    "cipassword",
];

/// It is locked once it has all its volumes. Until then they are blank.
fn is_unfurnished(vm: &Vm) -> bool {
    matches!(vm.mark.fence, Some(Fence::Arriving { .. })) && vm.get("lock").is_empty()
}

impl Job<'_> {
    /// Returns it locked, with a volume for each part.
    pub async fn make_room(&self, old: &Definition, parts: &[Part]) -> Result<Vm> {
        let _turn = self.proxmox.queues.for_vm(self.plan.vmid).await;
        let travelling = old.mark.disks.iter().filter(|(key, _)| old.slots.contains_key(*key));
        let disks = travelling
            .map(|(key, held)| (key.clone(), Held { volume: String::new(), slot: String::new(), ..held.clone() }))
            .collect();
        let mut vm = self.shell(Mark { base: 0, pool: String::new(), disks, ..old.mark.clone() }, &old.notes).await?;
        if is_unfurnished(&vm) {
            self.copy_settings(&mut vm, old).await?;
            for (key, slot) in &old.slots {
                let part = parts.iter().find(|part| part.role == role(slot));
                let drive = old.config.get(slot).and_then(|text| Drive::parse(slot, text));
                if let Some((part, drive)) = part.zip(drive) {
                    let wanted = disks::wanted(self.machine).find(|disk| disk.id == key);
                    let storage = wanted.map_or(self.machine.storage().platform_name.as_str(), |disk| disk.storage);
                    self.make_like(&mut vm, drive, storage, part.size).await?;
                }
            }
        }
        self.lock(vm).await
    }

    /// The same for a machine from another platform. It is set up from its spec, while the old one still runs.
    pub async fn make_room_for(&self, contents: &Contents) -> Result<Vm> {
        let _turn = self.proxmox.queues.for_vm(self.plan.vmid).await;
        let machine = contents::as_it_was(self.machine, contents);
        let held = |serial: &str, extra| Held { serial: serial.into(), extra, ..Held::default() };
        let mut mark = Mark::new(&self.object.id, self.plan.vmid, &self.object.stack);
        mark.disks.extend(disks::wanted(&machine).map(|disk| (disk.id.into(), held(disk.serial, disk.id != BOOT))));
        // The seed itself is written when the machine is first ensured.
        mark.disks.extend(machine.cloud_init.then(|| (SEED.into(), held(SEED_SERIAL, false))));
        let mut vm = self.shell(mark, &machine.description).await?;
        if is_unfurnished(&vm) {
            for disk in disks::wanted(&machine) {
                let size = contents::disk(contents, &content_role(&disk)).map_or(0, |part| part.size);
                let bus = disks::bus(disk.options, &vm);
                let slot = vm.disk(disk.id).map(|made| made.slot).or_else(|| vm.free_slots(bus).next());
                let drive = slot.and_then(|slot| Drive::parse(&slot, &format!("none,serial={}", disk.serial)));
                let drive = drive.ok_or_else(|| vm.no_slot(bus))?;
                self.make_like(&mut vm, drive, disk.storage, size).await?;
            }
            self.configure(&mut vm, false).await?;
            let mut settings = parameters([("onboot", &0)]);
            settings.extend(
                (contents.q35 && self.machine.machine_type.is_empty() && vm.get("machine").is_empty())
                    .then(|| ("machine".into(), "q35".into())),
            );
            // From here on its disks are never made anew.
            let mark = Mark { built: true, ..vm.with_volumes_noted() };
            self.node.write_mark(&mut vm, &mark, settings).await?;
        }
        self.lock(vm).await
    }

    /// The VM of this very move, which is born with nothing but its mark.
    async fn shell(&self, mark: Mark, notes: &str) -> Result<Vm> {
        let (generation, storage) = (self.object.generation, &self.machine.storage().platform_name);
        let fence = Some(Fence::Arriving { generation });
        match self.settled(self.plan.vmid, &self.object.id).await? {
            Some(vm) if !vm.is(&self.object.id) => Err(vm.not_ours()),
            Some(vm) if [fence, Some(Fence::Landed { generation })].contains(&vm.mark.fence) => Ok(vm),
            Some(vm) => {
                Err(DriverError::Failed(format!("VM {} is an older copy of it, which is still to be deleted", vm.vmid)))
            }
            None => {
                let mark = Mark { vmid: self.plan.vmid, fence, ..mark };
                self.bear(&Newborn { name: &self.object.platform_name, notes, mark, storage }, &Stock::Blank).await
            }
        }
    }

    async fn lock(&self, mut vm: Vm) -> Result<Vm> {
        let fence = vm.mark.fence;
        self.node.fence(&mut vm, fence, true).await.map(|()| vm)
    }

    /// Also what others have set on it. Its CD-ROM is put in from this node's copy later.
    async fn copy_settings(&self, vm: &mut Vm, old: &Definition) -> Result<()> {
        let is_set_later = |key: &String| NOT_CARRIED.contains(&key.as_str()) || self.plan.options.contains_key(key);
        let is_carried = |(key, text): &(&String, &String)| !is_set_later(key) && Drive::parse(key, text).is_none();
        let mut settings: Parameters =
            old.config.iter().filter(is_carried).map(|(key, text)| (key.clone(), text.clone())).collect();
        // A new VM has been given some that the old one left at their defaults.
        let unset: Vec<_> =
            ["cpu", "scsihw", "ostype"].into_iter().filter(|key| !old.config.contains_key(*key)).collect();
        settings.extend((!unset.is_empty()).then(|| ("delete".into(), unset.join(","))));
        // Never as root, or the old host could have this one run what it likes.
        self.node.write(vm, settings, As::Token).await
    }

    async fn make_like(&self, vm: &mut Vm, mut drive: Drive, storage: &str, size: u64) -> Result<()> {
        if vm.drive(&drive.slot).is_none() {
            [MAIN, "size", "format"].into_iter().for_each(|key| drive.properties.unset(key));
            let allocation = match drive.slot.as_str() {
                TPM => format!("{storage}:1"),
                EFI => self.allocation(vm, storage, "1").await?,
                _ => self.allocation(vm, storage, &in_gib(size)).await?,
            };
            let request =
                parameters([(&drive.slot, &format!("{allocation},{}", drive.properties).trim_end_matches(','))]);
            self.change(vm, storage, (Method::POST, "/config"), request, "").await?;
        }
        match vm.drive(&drive.slot).filter(Drive::is_disk) {
            Some(made) => self.grow_to(vm, &made, size).await,
            None => Ok(()),
        }
    }

    /// Lets a copy that is whole run, now that the controllers count it as the machine.
    pub(super) async fn admit(&self, vm: &mut Vm) -> Result<()> {
        match vm.mark.fence {
            None => Ok(()),
            Some(Fence::Landed { .. } | Fence::Leaving { .. }) => self.node.fence(vm, None, false).await,
            Some(Fence::Arriving { .. }) => {
                Err(DriverError::Failed(format!("VM {} is an unfinished copy of it", vm.vmid)))
            }
        }
    }
}
