//! First-boot data, as a small disk of the VM's own that cloud-init or Ignition finds by its label.
//!
//! A snippet would need a storage setting. An ISO on a storage could be attached by other users, and would keep the VM
//! from migrating.

use super::Job;
use super::disks::EXTENT;
use crate::failed;
use crate::node::{Result, parameters};
use crate::settings::disks::SEED_SERIAL;
use crate::settings::nics_digest;
use crate::vm::mark::{BOOT, Held, SEED};
use crate::vm::properties::family;
use crate::vm::{As, Vm};
use std::io::Write;
use steading_driver::DriverError;
use steading_images::seed;

impl Job<'_> {
    /// For a VM that is off.
    pub(super) async fn seed(&self, vm: &mut Vm) -> Result<()> {
        let Some(first_boot) = &self.step.task().first_boot else { return Ok(()) };
        // A machine that was built without one gets it at its next replacement. Ignition runs only once.
        let is_current = self.machine.ignition || vm.mark.seeded == nics_digest(self.machine);
        if vm.mark.built && (is_current || !vm.mark.disks.contains_key(SEED)) {
            return Ok(());
        }
        if vm.node != self.here {
            let message =
                format!("its first-boot data cannot be written while it is on the node {}; apply again", vm.node);
            return Err(DriverError::Failed(message));
        }
        if let Some(old) = vm.disk(SEED).filter(|old| old.serial() == SEED_SERIAL) {
            self.discard(vm, &old).await?;
        }
        let mut mark = vm.with_volumes_noted();
        let mut file = tempfile::Builder::new().suffix(".raw").tempfile_in(&self.proxmox.scratch).map_err(failed)?;
        let iso = if self.machine.ignition { seed::ignition_iso(first_boot) } else { seed::iso(first_boot) };
        let iso = iso.map_err(failed)?;
        file.write_all(&iso)
            .and_then(|()| file.as_file().set_len((iso.len() as u64).next_multiple_of(EXTENT)))
            .map_err(failed)?;

        // The guest has a driver for its boot disk's bus. The last slot leaves the first ones to real disks.
        let boot = vm.disk(BOOT).ok_or(DriverError::Missing { kind: "boot disk of", name: vm.vmid.to_string() })?;
        let bus = Some(family(&boot.slot)).filter(|bus| *bus != "ide").unwrap_or("sata");
        let slot = vm.free_slots(bus).next_back().ok_or_else(|| vm.no_slot(bus))?;
        let source = format!("0,import-from={},serial={SEED_SERIAL}", file.path().display());
        if let Some(detached) = vm.disk(SEED) {
            mark.retire(&detached);
        }
        mark.disks.insert(SEED.into(), Held { serial: SEED_SERIAL.into(), ..Held::default() });
        let import = self.allocation(vm, boot.storage(), &source).await?;
        let request = parameters([(&slot, &import), ("description", &mark.notes(&vm.notes))]);
        let _turn = self.proxmox.queues.for_storage(boot.storage()).await;
        self.step.doing("writing its first-boot data");
        self.node.write(vm, request, As::Root).await
    }
}
