//! Bringing a VM from another node of the cluster.

use super::Work;
use crate::node::{Method, Parameters, Result, parameters};
use crate::settings::disks::EFI;
use crate::storages;
use crate::vm::drive::Drive;
use crate::vm::mark::BOOT;
use crate::vm::{As, Vm};
use std::collections::BTreeMap;

/// Where each disk belongs, by its key in the mark.
type StorageFor<'a> = &'a (dyn Fn(&str) -> String + Sync);

impl Work<'_> {
    pub(super) async fn bring_here(&self, vm: &mut Vm, running: bool, storage_for: StorageFor<'_>) -> Result<()> {
        if vm.node == self.here {
            return Ok(());
        }
        let (there, here) = (self.node.storages(&vm.node).await?, self.storages().await?);
        let is_local = |drive: &Drive| !drive.storage().is_empty() && !there.is_shared(drive.storage());
        let mut targets = BTreeMap::new();
        // What has no key on an adopted VM stays on a storage of the same name, if there is one.
        let is_adopted = vm.mark.adopted.is_some();
        let unkeyed = |drive: &Drive, key: &str| match here.get(drive.storage()) {
            Ok(namesake) if is_adopted => namesake.platform_name.clone(),
            _ => storage_for(key),
        };
        // The boot disk has the last word on where its storage's volumes go.
        let mut keys: Vec<_> = vm.mark.disks.keys().cloned().chain([EFI.into()]).collect();
        keys.sort_by_key(|key| (key == BOOT, is_adopted && key != EFI));
        for key in keys {
            let Some(drive) = vm.disk(&key).filter(is_local) else { continue };
            let target = here.get(&if key == EFI { unkeyed(&drive, EFI) } else { storage_for(&key) })?;
            targets.insert(drive.storage().to_owned(), target.platform_name.clone());
            if drive.is_attached() && drive.is_qcow2() {
                self.make_portable(vm, &key, storages::format(target).is_some(), running).await?;
            }
        }
        // This node's copy of the image is put in afterwards.
        let medium = vm.mark.slots.get("cdrom").and_then(|slot| vm.drive(slot)).filter(is_local);
        if let Some(medium) = medium {
            self.node.write(vm, parameters([(&medium.slot, &"none,media=cdrom")]), As::Token).await?;
        }
        let mut request = parameters([("online", &u8::from(running))]);
        if !targets.is_empty() {
            for drive in vm.drives().filter(|drive| is_local(drive) && !drive.is_cdrom()) {
                targets.entry(drive.storage().into()).or_insert_with(|| unkeyed(&drive, BOOT));
            }
            let pairs: Vec<_> = targets.iter().map(|(from, to)| format!("{from}:{to}")).collect();
            request.extend(parameters([("targetstorage", &pairs.join(",")), ("with-local-disks", &u8::from(running))]));
        }
        let _turn = self.proxmox.queues.for_storage(&storage_for(BOOT)).await;
        self.migrate(vm, &self.here, request).await
    }

    /// Proxmox migrates no linked clone, and converts only what it mirrors. Within a storage, a disk can be copied only to
    /// another format.
    async fn make_portable(&self, vm: &mut Vm, key: &str, target_takes_qcow2: bool, running: bool) -> Result<()> {
        let formats: &[_] = match (vm.disk(key).is_some_and(|drive| drive.is_linked()), target_takes_qcow2) {
            (true, true) => &["raw", "qcow2"],
            (true, false) => &["raw"],
            (false, false) if !running => &["raw"],
            (false, _) => &[],
        };
        for format in formats {
            let Some(drive) = vm.disk(key) else { break };
            self.copy_disk(vm, &drive, drive.storage(), Some(format), "preparing a disk for the migration").await?;
        }
        Ok(())
    }

    pub(super) async fn migrate(&self, vm: &mut Vm, target: &str, mut request: Parameters) -> Result<()> {
        if vm.node == target {
            return Ok(());
        }
        self.node.write_mark(vm, &vm.with_volumes_noted(), Parameters::new()).await?;
        request.insert("target".into(), target.into());
        let kind =
            self.run(Method::POST, &vm.path("/migrate"), &request, &format!("migrating from {}", vm.node)).await?;
        let vmid = vm.vmid;
        let has_arrived =
            async || Ok(self.node.find(vmid).await?.is_some_and(|vm| vm.node == target && vm.get("lock").is_empty()));
        self.await_ha(&kind, "migrate it", has_arrived).await?;
        self.node.reload(vm).await?;
        self.node.write_mark(vm, &vm.with_volumes_noted(), Parameters::new()).await
    }
}
