//! Resource pools, from the source alone. Only VMs can be members here.

use serde_json::{Value, json};

use super::{cluster, present};
use crate::access::Pool;
use crate::call::Call;
use crate::error::{Error, Result};
use crate::text;

impl Call {
    /// For a clone or a create that names a pool.
    pub fn require_pool(&self) -> Result<()> {
        match self.get("pool") {
            Some(pool) if !self.cluster.state().access.pools.contains_key(pool) => {
                Err(Error::forbidden(format!("pool '{pool}' does not exist")))
            }
            _ => Ok(()),
        }
    }

    pub fn join_pool(&self, vmid: u32) -> Result<()> {
        self.alive()?;
        let pools = &mut self.cluster.state().access.pools;
        if let Some(pool) = self.get("pool").and_then(|name| pools.get_mut(name)) {
            pool.vms.insert(vmid);
        }
        Ok(())
    }
}

pub fn list(call: &Call) -> Result<Value> {
    if let Some(name) = call.get("poolid") {
        call.require(&format!("/pool/{name}"), "Pool.Audit")?;
        return Ok(json!([read(call)?]));
    }
    let pools = call.cluster.state().access.pools.clone();
    let visible = pools.iter().filter(|(name, _)| call.may(&format!("/pool/{name}"), "Pool.Audit"));
    Ok(visible.map(|(name, pool)| present(json!({"poolid": name, "comment": pool.comment}))).collect())
}

pub fn read(call: &Call) -> Result<Value> {
    let name = call.need("poolid")?;
    let Some(pool) = call.cluster.state().access.pools.get(name).cloned() else {
        fail!("pool '{name}' does not exist")
    };
    let members: Vec<_> = pool.vms.iter().filter_map(|&vmid| cluster::vm_resource(call, vmid)).collect();
    Ok(present(json!({"poolid": name, "comment": pool.comment, "members": members})))
}

pub fn create(call: &Call) -> Result<Value> {
    let name = call.need("poolid")?;
    call.change_access("create pool", |access| {
        ensure!(!access.pools.contains_key(name), "pool '{name}' already exists");
        if let Some((parent, _)) = name.rsplit_once('/') {
            ensure!(access.pools.contains_key(parent), "parent '{parent}' of pool '{name}' does not exist");
        }
        access
            .pools
            .insert(name.to_owned(), Pool { comment: call.get("comment").map(str::to_owned), ..Pool::default() });
        Ok(Value::Null)
    })
}

pub fn update(call: &Call) -> Result<Value> {
    let name = call.need("poolid")?;
    let vmids: Vec<u32> = text::list(call.get("vms").unwrap_or_default()).filter_map(|id| id.parse().ok()).collect();
    for vmid in &vmids {
        call.require(&format!("/vms/{vmid}"), "Permissions.Modify|VM.Allocate")?;
    }
    call.change_access("update pools", |access| {
        let Some(mut pool) = access.pools.get(name).cloned() else { fail!("pool '{name}' does not exist") };
        pool.comment = call.get("comment").map(str::to_owned).or(pool.comment);
        for vmid in &vmids {
            if call.flag("delete") {
                ensure!(pool.vms.remove(vmid), "VM {vmid} is not a pool member");
                continue;
            }
            ensure!(pool.vms.insert(*vmid), "VM {vmid} is already a pool member");
            if let Some(old) = access.pool_of(*vmid) {
                ensure!(
                    call.flag("allow-move"),
                    "VM {vmid} belongs already to pool '{old}' and 'allow-move' is not set"
                );
            }
        }
        access.pools.values_mut().for_each(|other| other.vms.retain(|vmid| !vmids.contains(vmid)));
        access.pools.insert(name.to_owned(), pool);
        Ok(Value::Null)
    })
}
