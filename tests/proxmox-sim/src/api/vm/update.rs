//! Config writes. Each option first becomes pending, one at a time and in random order, so a write is not atomic.

use std::collections::BTreeSet;

use serde_json::Value;

use super::drives::{self, Made};
use super::{pending, settings};
use crate::Version;
use crate::call::Call;
use crate::error::Result;
use crate::text::{self, properties};
use crate::vm::{Config, Drive, Vm, boot_order, is_drive, is_option, is_unused, memory_mib};

pub struct Update {
    vmid: u32,
    settings: Config,
    delete: Vec<String>,
    revert: Vec<String>,
}

pub fn now(call: &Call) -> Result<Value> {
    let update = Update::from_request(call)?;
    update.check_early(call)?;
    let _lock = call.lock_vm(update.vmid)?;
    update.apply(call).map(|()| Value::Null)
}

pub fn in_task(call: &Call) -> Result<Value> {
    let update = Update::from_request(call)?;
    let vmid = update.vmid;
    // Version 8 checks under the lock, and its worker inherits that.
    let inherited = (call.version() == Version::V8).then(|| call.lock_vm(vmid)).transpose()?;
    update.load(call)?;
    let upid = call.fork("qmconfig", vmid, move |call| {
        let _lock = inherited.map_or_else(|| call.lock_vm(vmid), Ok)?;
        update.apply(call)
    })?;
    call.linger(upid, call.number("background_delay"))
        .map_err(|error| error.prefixed(format!("failed to update VM {vmid}: ")))
}

/// Only a real guest's drive is ever filled, and that at its start.
pub fn regenerate_cloud_init(call: &Call) -> Result<Value> {
    let _lock = call.lock_vm(call.vmid()?)?;
    call.unlocked_vm(call.vmid()?).map(|_| Value::Null)
}

impl Update {
    pub fn from_request(call: &Call) -> Result<Self> {
        call.reserve_for_root(&["skiplock"])?;
        let (vmid, settings) = (call.vmid()?, settings::from_request(call)?);
        let keys = |name: &str| {
            let keys =
                text::list(call.get(name).unwrap_or_default()).map(|key| if key == "cdrom" { "ide2" } else { key });
            let check = |key: &str| {
                ensure_parameter!(is_option(key), name, "unknown option '{key}'");
                ensure_parameter!(
                    !settings.contains_key(key),
                    "delete",
                    "you can't use '-{key}' and -{name} {key}' at the same time"
                );
                Ok(key.to_owned())
            };
            keys.map(check).collect::<Result<Vec<_>>>()
        };
        let (delete, revert) = (keys("delete")?, keys("revert")?);
        ensure!(!(settings.is_empty() && delete.is_empty() && revert.is_empty()), "no options specified");
        delete.iter().try_for_each(|key| settings::authorise_key(call, vmid, key))?;
        settings::authorise(call, vmid, &settings)?;
        Ok(Self { vmid, settings, delete, revert })
    }

    fn check_early(&self, call: &Call) -> Result<()> {
        call.version().pick(Ok(()), self.load(call).map(drop))
    }

    fn load(&self, call: &Call) -> Result<Vm> {
        call.require_digest(&call.vm(self.vmid)?)?;
        let vm = call.unlocked_vm(self.vmid)?;
        let coming =
            |key: &str| self.settings.get(key).or(vm.pending.get(key)).or(vm.config.get(key)).map(String::as_str);
        if self.settings.contains_key("memory") || self.settings.contains_key("balloon") {
            let fits = coming("balloon").and_then(|mib| mib.parse().ok()).unwrap_or(0) <= memory_mib(coming("memory"));
            ensure!(fits, "balloon value too large (must be smaller than assigned memory)");
        }
        Ok(vm)
    }

    /// The caller holds the VM's file lock.
    pub fn apply(&self, call: &Call) -> Result<()> {
        let mut vm = self.load(call)?;
        let shown = call.params.iter().filter(|(key, _)| !matches!(key.as_str(), "node" | "vmid" | "digest"));
        let shown =
            shown.map(|(key, value)| format!(" -{key} {}", if key == "cipassword" { "<hidden>" } else { value }));
        call.log(format!("update VM {}:{}", vm.id, shown.collect::<String>()));

        let mut boot = vm.boot_devices();
        for key in &self.revert {
            if let Some(value) = vm.pending.remove(key).filter(|_| is_drive(key)) {
                drives::detach(call, &mut vm, &Drive::parse(&value));
            }
            vm.deletions.remove(key);
        }
        for key in &self.delete {
            delete(call, &mut vm, key, &mut boot)?;
            call.save(&vm)?;
        }
        let (mut keys, first) =
            (Vec::from_iter(self.settings.keys()), std::mem::take(&mut call.cluster.state().write_order));
        fastrand::shuffle(&mut keys);
        keys.sort_by_key(|key| first.iter().position(|other| other == *key).unwrap_or(usize::MAX));
        for key in keys {
            self.set(call, &mut vm, key, &mut boot)?;
            call.save(&vm)?;
            vm = vm.as_stored();
        }

        vm.pending.retain(|key, value| vm.config.get(key) != Some(value));
        vm.deletions.retain(|key, _| vm.config.contains_key(key));
        if call.is_running(vm.id) {
            let touched: BTreeSet<_> = self.settings.keys().chain(&self.delete).map(String::as_str).collect();
            pending::hot_plug(call, &mut vm, &touched)
        } else {
            pending::apply(call, &mut vm)
        }
    }

    fn set(&self, call: &Call, vm: &mut Vm, key: &str, boot: &mut Vec<String>) -> Result<()> {
        let mut value = self.settings[key].clone();
        if vm.pending.get(key) == Some(&value) {
            return Ok(());
        }
        vm.get(key)
            .into_iter()
            .chain([value.as_str()])
            .try_for_each(|v| settings::authorise_device(call, vm.id, key, v))?;
        if is_drive(key) {
            if let Some(superseded) = vm.pending.remove(key) {
                drives::detach(call, vm, &Drive::parse(&superseded));
            }
            let mut made = Made::new();
            let drive =
                drives::realise(call, vm, key, Drive::parse(&value), &mut made).inspect_err(|_| call.discard(&made))?;
            // Source only: a new CD drive joins the boot order, even over one given in the same write.
            if drive.is_removable() && !boot.is_empty() && !boot.iter().any(|device| device == key) {
                boot.push(key.to_owned());
                vm.pending.insert("boot".to_owned(), boot_order(boot));
            }
            value = drive.to_string();
        } else if let Some(order) = properties(&value, "legacy").get("order").filter(|_| key == "boot") {
            for device in text::list(order) {
                let exists = [&vm.config, &vm.pending, &self.settings].iter().any(|config| config.contains_key(device));
                let stays = !self.delete.iter().any(|key| key == device);
                ensure!(exists && stays, "invalid bootorder: device '{device}' does not exist'");
            }
        }
        vm.deletions.remove(key);
        vm.pending.insert(key.to_owned(), value);
        Ok(())
    }
}

fn delete(call: &Call, vm: &mut Vm, key: &str, boot: &mut Vec<String>) -> Result<()> {
    let Some(value) = vm.config.get(key).or(vm.pending.get(key)).cloned() else {
        call.log(format!("cannot delete '{key}' - not set in current configuration!"));
        return Ok(());
    };
    settings::authorise_device(call, vm.id, key, &value)?;
    let superseded = vm.pending.remove(key);
    if boot.iter().any(|device| device == key) {
        boot.retain(|device| device != key);
        vm.pending.insert("boot".to_owned(), boot_order(boot));
    }
    if is_unused(key) {
        vm.require_unprotected(&format!("can't remove unused disk '{value}'"))?;
        drives::deallocate(call, vm, key, &Drive::parse(&value))?;
        vm.config.remove(key);
        return Ok(());
    }
    if is_drive(key) {
        vm.require_unprotected(&format!("can't remove drive '{key}'"))?;
        if superseded.is_some() {
            drives::detach(call, vm, &Drive::parse(&value));
        }
    }
    vm.deletions.insert(key.to_owned(), call.flag("force"));
    Ok(())
}
