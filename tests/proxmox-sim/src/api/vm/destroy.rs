//! Destroying a VM, with every volume in its config whose name bears its id.

use std::collections::BTreeMap;

use serde_json::Value;

use super::drives::owned_volume;
use crate::call::Call;
use crate::error::Result;
use crate::vm::{Drive, is_drive, is_unused};

pub fn destroy(call: &Call) -> Result<Value> {
    call.reserve_for_root(&["skiplock"])?;
    let vmid = call.vmid()?;
    check(call, vmid)?;
    call.fork("qmdestroy", vmid, move |call| carry_out(call, vmid))
}

fn check(call: &Call, vmid: u32) -> Result<()> {
    call.vm(vmid)?.require_unprotected(&format!("can't remove VM {vmid}"))?;
    let released = call.flag("purge") || !call.cluster.state().ha_resources.contains(&vmid);
    ensure!(released, "unable to remove VM {vmid} - used in HA resources and purge parameter not set.");
    ensure!(!call.is_running(vmid), "VM {vmid} is running - destroy failed");
    Ok(())
}

fn carry_out(call: &Call, vmid: u32) -> Result<()> {
    let _lock = call.lock_vm(vmid)?;
    check(call, vmid)?;
    let vm = call.unlocked_vm(vmid)?;
    let slots = vm.config.iter().chain(&vm.pending).filter(|(key, _)| is_drive(key) || is_unused(key));
    let owned = slots.filter_map(|(_, value)| owned_volume(call, &vm, &Drive::parse(value)));
    let mut doomed: BTreeMap<_, _> = owned.map(|volume| (volume.id.clone(), volume)).collect();
    for volume in doomed.values().filter(|_| vm.is_template()) {
        ensure!(!call.has_linked_clones(volume), "base volume '{}' is still in use by linked cloned", volume.id);
    }
    if call.flag("destroy-unreferenced-disks") {
        let all = call.storages().flat_map(|storage| call.volumes(storage));
        doomed.extend(all.filter(|volume| volume.owner == Some(vmid)).map(|volume| (volume.id.clone(), volume)));
    }
    for (id, volume) in doomed {
        if let Err(error) = call.free(&volume) {
            call.warn(format!("Could not remove disk '{id}', check manually: {error}"));
        }
    }
    if call.flag("purge") {
        call.log(format!("purging VM {vmid} from related configurations.."));
    }
    call.remove_config(vmid)?;
    let mut state = call.cluster.state();
    state.ha_resources.remove(&vmid);
    state.access.grants.retain(|grant| grant.path != format!("/vms/{vmid}"));
    state.access.pools.values_mut().for_each(|pool| pool.vms.retain(|&member| member != vmid));
    Ok(())
}
