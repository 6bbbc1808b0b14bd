//! Applying pending values: all of them to a stopped VM, and what can be hot-plugged to a running one.
//! Apart from cores, memory, names, tags and cloud-init options, hot plug rests on the source alone.

use std::collections::{BTreeMap, BTreeSet};

use super::drives;
use crate::call::Call;
use crate::error::{Error, Result};
use crate::text::{self, family};
use crate::vm::{Drive, Nic, Vm, is_drive};

/// Options that QEMU knows nothing of.
const IMMEDIATE: &str = "description hookscript lock migrate_downtime migrate_speed name onboot protection shares \
    startup tags vmstatestorage cicustom cipassword citype ciupgrade ciuser ipconfig nameserver searchdomain sshkeys";
const DISK_OPTIONS_NEEDING_RESTART: [&str; 9] =
    ["aio", "cache", "discard", "iothread", "product", "queues", "ro", "ssd", "vendor"];

pub fn apply(call: &Call, vm: &mut Vm) -> Result<()> {
    settle(call, vm, "unable to apply pending change", |_, _, _| Ok(true))
}

/// `touched` are the options of this write. Others stay pending.
pub fn hot_plug(call: &Call, vm: &mut Vm, touched: &BTreeSet<&str>) -> Result<()> {
    settle(call, vm, "hotplug problem", |vm, key, new| {
        let immediate = IMMEDIATE.split(' ').any(|option| option == family(key));
        Ok(immediate || (touched.contains(key) && can_plug(call, vm, key, new)?))
    })
}

/// `applies` gets each key with its new value, which is `None` for a deletion.
fn settle(
    call: &Call,
    vm: &mut Vm,
    failure: &str,
    applies: impl Fn(&Vm, &str, Option<&str>) -> Result<bool>,
) -> Result<()> {
    let deletions = vm.deletions.keys().map(|key| (key.clone(), None));
    let changes: Vec<_> =
        deletions.chain(vm.pending.iter().map(|(k, value)| (k.clone(), Some(value.clone())))).collect();
    let mut problems = BTreeMap::new();
    for (key, new) in changes {
        let outcome =
            applies(vm, &key, new.as_deref()).and_then(|now| if now { commit(call, vm, &key, new) } else { Ok(()) });
        if let Err(error) = outcome {
            problems.insert(key, format!("{failure} - {error}\n"));
        }
    }
    call.save(vm)?;
    *vm = vm.as_stored();
    if problems.is_empty() { Ok(()) } else { Err(Error::parameters(problems)) }
}

fn commit(call: &Call, vm: &mut Vm, key: &str, new: Option<String>) -> Result<()> {
    let leaves = |old: &Drive| is_drive(key) && new.as_ref().is_none_or(|new| Drive::parse(new).file != old.file);
    if let Some(old) = vm.drive(key).filter(leaves) {
        match vm.deletions.get(key) {
            Some(true) => drives::deallocate(call, vm, key, &old)?,
            _ => drives::detach(call, vm, &old),
        }
    }
    vm.deletions.remove(key);
    vm.pending.remove(key);
    match new {
        Some(value) => vm.set(key, value),
        None => drop(vm.config.remove(key)),
    }
    Ok(())
}

fn can_plug(call: &Call, vm: &Vm, key: &str, new: Option<&str>) -> Result<bool> {
    let features = vm.get("hotplug").filter(|&features| features != "1").unwrap_or("network,disk,usb");
    let enabled = |feature: &str| text::list(features).any(|other| other == feature);
    let old = vm.get(key);
    Ok(match family(key) {
        "cpulimit" | "cpuunits" => true,
        "vcpus" => enabled("cpu"),
        "memory" => enabled("memory"),
        "tablet" => enabled("usb"),
        "usb" => enabled("usb") && vm.get("ostype").is_some_and(|os| text::matches(r"l26|win(8|\d\d)", os)),
        "balloon" => (old == Some("0")) == (new == Some("0")),
        "hotplug" => {
            ![old, new].iter().flatten().any(|features| features.contains("cpu") || features.contains("memory"))
        }
        "net" => {
            let (old, new) = (old.map(Nic::parse), new.map(Nic::parse));
            if let Some(bridge) = new.as_ref().and_then(|nic| nic.get("bridge")) {
                ensure!(
                    call.cluster.options.bridges.iter().any(|other| other == bridge),
                    "bridge '{bridge}' does not exist"
                );
            }
            enabled("network") || old.zip(new).is_some_and(|(old, new)| (old.model, old.mac) == (new.model, new.mac))
        }
        bus @ ("ide" | "sata" | "scsi" | "virtio") => {
            let pluggable = enabled("disk") && matches!(bus, "scsi" | "virtio");
            let (Some(old), Some(new)) = (old.map(Drive::parse), new.map(Drive::parse)) else { return Ok(pluggable) };
            ensure!(old.is_cdrom() == new.is_cdrom(), "unable to change media type");
            let same_options = DISK_OPTIONS_NEEDING_RESTART.iter().all(|option| old.get(option) == new.get(option));
            old.is_cdrom() || if old.file == new.file { same_options } else { pluggable }
        }
        _ => false,
    })
}
