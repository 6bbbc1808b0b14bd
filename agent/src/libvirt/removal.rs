//! Deleting. Only what an object itself names is deleted, and of that only what nothing else uses.

use super::connections::found;
use super::domains::{self, Description, Life};
use super::machines::{boot_disk_name, looks_ours, seed_name};
use super::users::Users;
use super::volumes;
use super::{Context, Fault, bases, console, networks, pools};
use std::collections::BTreeMap;
use std::path::Path;
use steading_driver::DriverError;
use steading_model::target::{Machine, Object, Reference, Task, object::Body};
use virt::connect::Connect;
use virt::storage_pool::StoragePool;
use virt::sys;

/// libvirt looks only every 200 ms whether QEMU has gone, so stopping machines is mostly waiting.
const STOPS_AT_ONCE: usize = 16;

pub fn remove(
    context: &Context,
    libvirt: &Connect,
    tasks: Vec<Task>,
) -> Result<Vec<Result<String, DriverError>>, Fault> {
    let objects: Vec<_> = tasks.iter().map(Task::object).collect();
    // The pools come first: with one out of reach, a machine is left running rather than half deleted.
    let mut opened = BTreeMap::new();
    for reference in objects.iter().filter_map(|object| storage(object)) {
        opened
            .entry(&reference.platform_name)
            .or_insert_with(|| pools::lookup(libvirt, reference)?.map(|_| pools::open(libvirt, reference)).transpose());
    }
    let pool_of =
        |object: &Object| storage(object).map_or(Ok(None), |reference| opened[&reference.platform_name].clone());
    let in_reach: Vec<_> = opened.values().flatten().flatten().collect();

    let stopped = stop_all(
        context,
        objects.iter().copied().filter(|object| object.machine().is_some() && pool_of(object).is_ok()),
    );
    let leaving = |domain: &Description| domain.marked && stopped.get(&domain.id).is_some_and(Result::is_ok);
    let mut users =
        if in_reach.is_empty() { Users::of_networks_and_pools(libvirt) } else { Users::of_volumes(libvirt, leaving) }?;
    let results = objects.iter().map(|object| {
        let pool = pool_of(object)?;
        match &object.body {
            Some(Body::Machine(machine)) => match stopped[&object.id].clone() {
                Err(not_ours @ DriverError::NotOurs { .. }) => Ok(not_ours.to_string()),
                stopped => stopped
                    .map_err(Fault)
                    .and_then(|()| remove_machine(libvirt, object, machine, pool.as_ref(), &mut users)),
            },
            Some(Body::Disk(disk)) => {
                pool.map_or(Ok(pool_is_gone(disk.storage())), |pool| remove_disk(&pool, object, &mut users))
            }
            Some(Body::Network(_)) => remove_network(libvirt, object, &users),
            Some(Body::Pool(_)) => remove_pool(context, libvirt, object, &users),
            None => Err(Fault::failed("this agent does not know that kind of object")),
        }
    });
    let mut results: Vec<_> = results.map(|result| result.map_err(|fault| fault.0)).collect();

    if let Some(task) = tasks.first().filter(|task| task.object().machine().is_some()) {
        match (users.may_be_incomplete(), results.first_mut()) {
            (Some(disk), Some(Ok(remark))) if remark.is_empty() => {
                *remark = format!("base images stay, as the agent cannot read {disk} to see what it is built on")
            }
            (Some(_), _) => {}
            (None, _) => in_reach.into_iter().try_for_each(|pool| remove_unused_bases(pool, task, &mut users))?,
        }
    }
    Ok(results)
}

fn remove_unused_bases(pool: &StoragePool, task: &Task, users: &mut Users) -> Result<(), Fault> {
    for name in pool.list_volumes()?.iter().filter(|name| name.starts_with(&bases::prefix(task))) {
        volumes::find(pool, name)?.map(|base| users.delete_if_unused(pool, &base)).transpose()?;
    }
    Ok(())
}

fn storage(object: &Object) -> Option<&Reference> {
    object.machine().map(Machine::storage).or(object.disk().map(|disk| disk.storage()))
}

fn pool_is_gone(pool: &Reference) -> String {
    format!("the pool {} is gone, so any files that were in it are left", pool.platform_name)
}

fn stop_all<'a>(
    context: &Context,
    machines: impl Iterator<Item = &'a Object>,
) -> BTreeMap<String, Result<(), DriverError>> {
    let stop = |machine: &Object| {
        let stopped = context.connections.with(|libvirt| match domains::ours(libvirt, machine)? {
            Some((domain, description)) if description.active => match domain.destroy() {
                Err(error) if found(domain.is_active())? == Some(true) => Err(error.into()),
                _ => Ok(()),
            },
            _ => Ok(()),
        });
        (machine.id.clone(), stopped)
    };
    let machines: Vec<_> = machines.collect();
    std::thread::scope(|scope| {
        let shares = machines.chunks(machines.len().div_ceil(STOPS_AT_ONCE).max(1));
        let threads: Vec<_> =
            shares.map(|share| scope.spawn(|| share.iter().map(|machine| stop(machine)).collect::<Vec<_>>())).collect();
        threads
            .into_iter()
            .flat_map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

/// The domain goes last, so that until then there is something to find.
fn remove_machine(
    libvirt: &Connect,
    object: &Object,
    machine: &Machine,
    pool: Option<&StoragePool>,
    users: &mut Users,
) -> Result<String, Fault> {
    let domain = domains::ours(libvirt, object)?;
    if let Some((domain, description)) = &domain {
        domains::note(domain, description, Life::Dismantled)?;
    }
    let mut remarks = Vec::from_iter(pool.is_none().then(|| pool_is_gone(machine.storage())));
    for (pool, name) in pool.into_iter().flat_map(|pool| [(pool, boot_disk_name(object)), (pool, seed_name(object))]) {
        let Some(volume) = volumes::find(pool, &name)? else { continue };
        if domain.is_none() && name == boot_disk_name(object) && !looks_ours(&volume, machine) {
            remarks.push(DriverError::NotOurs { kind: "volume", name }.to_string());
        } else if let Some(user) = users.delete_if_unused(pool, &volume)? {
            remarks.push(format!("{name} stays, as {user} uses it"));
        }
    }
    console::remove_log(object);
    if let Some((domain, description)) = domain {
        // libvirt names the variable store that it makes after the domain, and in older versions leaves it out of
        // the definition. Any other was put there by someone.
        let stem = Path::new(&description.nvram).file_stem();
        let own_nvram = stem.is_none_or(|stem| *stem == *format!("{}_VARS", description.name));
        let nvram = if own_nvram { sys::VIR_DOMAIN_UNDEFINE_NVRAM } else { sys::VIR_DOMAIN_UNDEFINE_KEEP_NVRAM };
        let records = sys::VIR_DOMAIN_UNDEFINE_MANAGED_SAVE
            | sys::VIR_DOMAIN_UNDEFINE_SNAPSHOTS_METADATA
            | sys::VIR_DOMAIN_UNDEFINE_CHECKPOINTS_METADATA;
        found(domain.undefine_flags(nvram | records))?;
    }
    Ok(remarks.join("; "))
}

fn remove_disk(pool: &StoragePool, object: &Object, users: &mut Users) -> Result<String, Fault> {
    let user = volumes::find(pool, &object.platform_name)?
        .map(|volume| users.delete_if_unused(pool, &volume))
        .transpose()?
        .flatten();
    user.map_or(Ok(String::new()), |user| Err(DriverError::InUse { name: object.platform_name.clone(), user }.into()))
}

fn remove_network(libvirt: &Connect, object: &Object, users: &Users) -> Result<String, Fault> {
    if let Some(network) = found(libvirt.lookup_network_by_uuid_string(&object.id))? {
        let (name, bridge) = (network.name()?, network.bridge_name()?);
        users.check_unused(&name, |used| used == name || used == bridge)?;
        networks::remove(&network)?;
    }
    Ok(String::new())
}

fn remove_pool(context: &Context, libvirt: &Connect, object: &Object, users: &Users) -> Result<String, Fault> {
    let Some(pool) = found(libvirt.lookup_storage_pool_by_uuid_string(&object.id))? else { return Ok(String::new()) };
    let name = pool.name()?;
    users.check_unused(&name, |used| used.split_once('/').is_some_and(|(pool, _)| pool == name))?;
    pools::remove(context, &pool, object)
}
