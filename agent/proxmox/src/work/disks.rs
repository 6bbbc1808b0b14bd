//! A VM's volumes: making, attaching, moving, growing and detaching them. None of this discards a guest's data.

use super::{Job, Work};
use crate::node::{Method, Parameters, Result, parameters};
use crate::settings::adopted::former_options;
use crate::settings::disks::{self, EFI, TPM, Wanted};
use crate::storages;
use crate::vm::drive::Drive;
use crate::vm::mark::{BOOT, Former, Held};
use crate::vm::properties::{MAIN, family};
use crate::vm::{As, Vm};
use steading_driver::DriverError;
use steading_model::{GIB, MIB};

/// LVM rounds a volume up to this, and a running disk can be mirrored only to a volume of the same size.
pub const EXTENT: u64 = 4 * MIB;

/// As a new volume's size is written. A fraction is allowed.
pub fn in_gib(size: u64) -> String {
    (size.next_multiple_of(EXTENT) as f64 / GIB as f64).to_string()
}

impl Job<'_> {
    pub(super) async fn settle_disks(&self, vm: &mut Vm, running: bool) -> Result<()> {
        let is_ignored = |key: &str| self.machine.ignores(key);
        if !running {
            let misplaced = disks::wanted(self.machine)
                .filter_map(|disk| vm.disk(disk.id).filter(|drive| disk.is_on_wrong_bus(drive)));
            let leaving: Vec<_> =
                disks::unwanted(self.machine, vm).into_iter().map(|(_, drive)| drive).chain(misplaced).collect();
            self.detach(vm, &leaving).await?;
        }
        for disk in disks::wanted(self.machine) {
            self.attach(vm, &disk).await?;
            if !is_ignored(&disk.storage_key()) {
                self.move_disk(vm, disk.id, disk.storage).await?;
            }
            if let Some(drive) = vm.disk(disk.id).filter(|_| !(vm.mark.built && is_ignored(&disk.key))) {
                self.grow_to(vm, &drive, disk.size).await?;
            }
        }
        if !running {
            self.firmware_disks(vm).await?;
        }
        if vm.mark.adopted.is_some() {
            // Someone chose where its other volumes are.
            return Ok(());
        }
        // The machine's other volumes follow its boot disk. Those of its firmware cannot always be moved while it runs.
        let storage = vm.disk(BOOT).map(|boot| boot.storage().to_owned()).unwrap_or_default();
        let followers =
            vm.mark.disks.iter().filter(|(key, held)| !held.extra && *key != TPM).map(|(key, _)| key.clone());
        for key in followers.collect::<Vec<_>>() {
            self.move_disk(vm, &key, &storage).await?;
        }
        for key in [EFI, TPM] {
            match vm.drive(key).filter(|drive| drive.storage() != storage) {
                Some(drive) if running => self.step.remark(format!("{} follows at its next restart", drive.volume())),
                _ => self.move_disk(vm, key, &storage).await?,
            }
        }
        Ok(())
    }

    async fn attach(&self, vm: &mut Vm, disk: &Wanted<'_>) -> Result<()> {
        let found = vm.disk(disk.id);
        if found.as_ref().is_some_and(|drive| drive.is_attached() && vm.saved.contains_key(&drive.slot)) {
            return Ok(());
        }
        if found.is_none() && disk.id == BOOT && vm.mark.built {
            let message =
                format!("VM {} has lost its boot disk; `steading machine replace` builds the machine again", vm.vmid);
            return Err(DriverError::Failed(message));
        }
        if let Some(found) = found.as_ref().filter(|_| vm.mark.disks[disk.id].adopted.is_some()) {
            return self.attach_adopted(vm, disk, found).await;
        }
        let namesake = vm.drives().find(|drive| drive.serial() == disk.serial);
        if let Some(other) = namesake.filter(|_| found.is_none() && vm.mark.adopted.is_some()) {
            let message =
                format!("its {} has the serial number `{}`; give the new disk another name", other.slot, disk.serial);
            return Err(DriverError::Failed(message));
        }
        let stranger = vm.foreign_volumes().into_iter().find(|drive| !drive.is_attached());
        if let Some(unused) = stranger.filter(|_| found.is_none() && vm.mark.disks.contains_key(disk.id)) {
            return Err(DriverError::Failed(format!(
                "its disk `{0}` cannot be found, and may be {1}; attach that with `serial={0}`, or remove it",
                disk.serial,
                unused.volume()
            )));
        }
        let lost = || {
            let message = format!("its disk `{}`, adopted as {}, cannot be found", disk.serial, disk.adopted);
            DriverError::Failed(message)
        };
        if vm.mark.disks.get(disk.id).is_some_and(|held| held.adopted.is_some()) {
            return Err(lost());
        }
        let bus = disks::bus(disk.options, vm);
        let unplugging = found.as_ref().filter(|drive| drive.is_attached()).map(|drive| drive.slot.clone());
        let slot = unplugging.or_else(|| vm.free_slots(bus).next()).ok_or_else(|| vm.no_slot(bus))?;
        // The mark comes first, so that the volume is known for ours from the moment that it exists.
        let mut mark = vm.with_volumes_noted();
        let mut held = mark.disks.remove(disk.id).unwrap_or_default();
        if held.extra || held.serial.is_empty() {
            held = Held { serial: disk.serial.into(), extra: disk.id != BOOT, ..held };
        }
        // A disk that once had this name is detached, and must not be taken for this one.
        mark.disks.values_mut().filter(|other| other.serial == held.serial).for_each(|other| other.serial.clear());
        let (serial, volume) = (held.serial.clone(), held.volume.clone());
        mark.disks.insert(disk.id.into(), held);
        self.node.write_mark(vm, &mark, Parameters::new()).await?;

        let options =
            disks::properties(disk.options, &slot).into_iter().map(|(key, value, _)| format!(",{key}={value}"));
        let options = format!(",serial={serial}{}", options.collect::<String>());
        if found.is_some() {
            return self.node.write(vm, parameters([(&slot, &format!("{volume}{options}"))]), As::Token).await;
        }
        if disk.id != BOOT && self.take_from_keeper(vm, disk, &slot, &options).await? {
            return Ok(());
        }
        if !disk.adopted.is_empty() && disk.id != BOOT {
            return Err(lost());
        }
        let allocation = self.allocation(vm, disk.storage, &in_gib(disk.size)).await?;
        let request = parameters([(&slot, &format!("{allocation}{options}"))]);
        self.change(vm, disk.storage, (Method::POST, "/config"), request, "making a disk").await
    }

    /// It gets back the options that it had, and its slot if that is free and on the right bus.
    async fn attach_adopted(&self, vm: &mut Vm, disk: &Wanted<'_>, found: &Drive) -> Result<()> {
        self.node.write_mark(vm, &vm.with_volumes_noted(), Parameters::new()).await?;
        let (held, bus) = (&vm.mark.disks[disk.id], disks::bus(disk.options, vm));
        let mut drive = found.clone();
        if !found.is_attached() {
            let fits =
                |slot: &String| !vm.saved.contains_key(slot) && (disk.options.bus.is_none() || family(slot) == bus);
            let former = held.former.as_ref().map(|former| former.slot.clone()).filter(fits);
            let slot = former.or_else(|| vm.free_slots(bus).next()).ok_or_else(|| vm.no_slot(bus))?;
            drive = former_options(held, &slot).unwrap_or(Drive { slot, ..drive });
            drive.properties.set(MAIN, found.volume());
            if !held.serial.is_empty() {
                drive.properties.set("serial", &held.serial);
            }
        }
        for (key, value, _) in disks::properties(disk.options, &drive.slot) {
            drive.properties.set(key, &value);
        }
        self.node.write(vm, parameters([(&drive.slot, &drive.properties)]), As::Token).await?;
        self.node.write_mark(vm, &vm.with_volumes_noted(), Parameters::new()).await
    }

    async fn firmware_disks(&self, vm: &mut Vm) -> Result<()> {
        let (storage, secure_boot) = (&self.machine.storage().platform_name, self.machine.secure_boot);
        if disks::needs_efi_disk(self.machine, vm) {
            // The keys are enrolled only into a new store of variables.
            match vm.drive(EFI) {
                Some(old) if vm.mark.adopted.is_some() => self.detach(vm, &[old]).await?,
                Some(old) => self.discard(vm, &old).await?,
                None => {}
            }
            let store = self
                .allocation(vm, storage, &format!("1,efitype=4m,pre-enrolled-keys={}", u8::from(secure_boot)))
                .await?;
            self.change(vm, storage, (Method::POST, "/config"), parameters([(EFI, &store)]), "making the EFI disk")
                .await?;
        }
        // A TPM may hold the key to the disks, so its state stays with the VM when it is turned off.
        match (self.machine.tpm, vm.disk(TPM)) {
            (true, Some(state)) if state.is_attached() => Ok(()),
            (true, state) => {
                let volume = state.map_or_else(|| format!("{storage}:1"), |state| state.volume().into());
                let former = vm.mark.disks.get(TPM).and_then(|held| held.former.as_ref());
                let options = former.map_or("version=v2.0", |former| &former.options);
                let request = parameters([(TPM, &format!("{volume},{options}").trim_end_matches(','))]);
                self.change(vm, storage, (Method::POST, "/config"), request, "making the TPM").await
            }
            (false, Some(state)) if state.is_attached() => {
                let mut mark = vm.with_volumes_noted();
                mark.disks.insert(TPM.into(), Held { volume: state.volume().into(), ..Held::default() });
                self.node.write_mark(vm, &mark, Parameters::new()).await?;
                self.detach(vm, &[state]).await
            }
            (false, _) => Ok(()),
        }
    }
}

impl Work<'_> {
    /// The option that makes a new volume.
    pub(super) async fn allocation(&self, vm: &Vm, storage: &str, size_and_more: &str) -> Result<String> {
        let format = self.format_on(vm, storage).await?.map(|format| format!(",format={format}"));
        Ok(format!("{storage}:{size_and_more}{}", format.unwrap_or_default()))
    }

    async fn format_on(&self, vm: &Vm, storage: &str) -> Result<Option<&'static str>> {
        Ok(if vm.node == self.here {
            storages::format(self.storages().await?.get(storage)?)
        } else {
            storages::format(self.node.storages(&vm.node).await?.get(storage)?)
        })
    }

    pub(super) async fn grow_to(&self, vm: &mut Vm, drive: &Drive, size: u64) -> Result<()> {
        // One that waits for a restart to be plugged in cannot be grown until then.
        if drive.size() >= size || !vm.live.contains_key(&drive.slot) {
            return Ok(());
        }
        let request =
            parameters([("disk", &drive.slot), ("size", &format!("{}M", size.next_multiple_of(EXTENT) / MIB))]);
        self.change(vm, drive.storage(), (Method::PUT, "/resize"), request, "growing a disk").await
    }

    /// They stay with the VM as unused disks, known by their names.
    pub(super) async fn detach(&self, vm: &mut Vm, drives: &[Drive]) -> Result<()> {
        if drives.is_empty() {
            return Ok(());
        }
        let mut mark = vm.with_volumes_noted();
        for held in mark.disks.values_mut().filter(|_| vm.mark.adopted.is_some()) {
            if let Some(Drive { slot, mut properties }) = drives.iter().find(|it| it.slot == held.slot).cloned() {
                [MAIN, "size", "format"].into_iter().for_each(|key| properties.unset(key));
                held.former = Some(Former { slot, options: properties.to_string() });
            }
        }
        self.node.write_mark(vm, &mark, Parameters::new()).await?;
        let slots: Vec<_> = drives.iter().map(|drive| drive.slot.as_str()).collect();
        self.node.write(vm, parameters([("delete", &slots.join(","))]), As::Token).await?;
        self.node.write_mark(vm, &vm.with_volumes_noted(), Parameters::new()).await
    }

    /// For an EFI disk or a seed that another takes the place of. If a snapshot may need it, it stays as an unused disk.
    pub(super) async fn discard(&self, vm: &mut Vm, drive: &Drive) -> Result<()> {
        if !vm.saved.contains_key("parent") {
            return self.node.write(vm, parameters([("delete", &drive.slot), ("force", &1)]), As::Token).await;
        }
        let mut mark = vm.with_volumes_noted();
        mark.retire(drive);
        self.node.write_mark(vm, &mark, Parameters::new()).await?;
        self.node.write(vm, parameters([("delete", &drive.slot)]), As::Token).await
    }

    /// Proxmox mirrors a running VM's disk, and deletes the source only once it has switched over.
    pub(super) async fn move_disk(&self, vm: &mut Vm, key: &str, storage: &str) -> Result<()> {
        let misplaced =
            |drive: &Drive| drive.storage() != storage && drive.is_attached() && vm.live.contains_key(&drive.slot);
        let Some(drive) = vm.disk(key).filter(misplaced) else { return Ok(()) };
        let format = self.format_on(vm, storage).await?.filter(|_| key != TPM);
        self.copy_disk(vm, &drive, storage, format, &format!("moving a disk to {storage}")).await
    }

    pub(super) async fn copy_disk(
        &self,
        vm: &mut Vm,
        drive: &Drive,
        storage: &str,
        format: Option<&str>,
        doing: &str,
    ) -> Result<()> {
        let mut request = parameters([("disk", &drive.slot), ("storage", &storage), ("delete", &1)]);
        request.extend(format.map(|format| ("format".into(), format.into())));
        self.change(vm, storage, (Method::POST, "/move_disk"), request, doing).await
    }
}
