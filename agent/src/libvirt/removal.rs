//! Deleting. Only what an object itself names is deleted, and of that only what nothing else uses.

use super::adoption::Adoption;
use super::connections::found;
use super::definition::{self, Part, devices, file_name};
use super::domains::{self, Description, Life};
use super::job::Job;
use super::machines::{boot_disk_name, looks_ours, seed_name};
use super::relocation::void_marker;
use super::tree::Element;
use super::users::Users;
use super::volumes;
use super::{
    Context, Fault, adopted_disks, bases, console, disks, firmware, ignition, networks, pools, power, snapshots,
};
use std::collections::BTreeMap;
use steading_driver::{DriverError, POWER_CUT, WIND_DOWN_PATIENCE};
use steading_model::target::{Machine, Object, Reference, Task, object::Body};
use virt::connect::Connect;
use virt::domain::Domain;
use virt::storage_pool::StoragePool;
use virt::sys;

/// libvirt looks only every 200 ms whether QEMU has gone, so stopping machines is mostly waiting.
pub const STOPS_AT_ONCE: usize = 16;
const KEEPS_TPM_SINCE: u32 = 8_009_000;

/// Asks a guest that has been writing to such disks to shut down, as it may hold more for them in its memory.
pub fn wind_down(libvirt: &Connect, job: &Job) -> Result<(), Fault> {
    for storage in storages(job.object()) {
        pools::lookup(libvirt, storage)?.map(|_| pools::open(libvirt, storage)).transpose()?;
    }
    let (domain, _) = domains::existing(libvirt, job.object())?;
    let Some(live) = definition::live(&domain)? else { return Ok(()) };
    let outlives = |disk: &&Element| match Part::of(disk) {
        Some(Part::Boot) => keeps_disk(job.object()),
        Some(part) => matches!(part, Part::Disk(..) | Part::HostDisk(_)),
        None => disk.is("disk") && disk.find("readonly").is_none(),
    };
    let is_written = devices(&live)
        .filter(outlives)
        .any(|disk| !domain.block_stats(&disk.attribute("target", "dev")).is_ok_and(|stats| stats.wr_req == 0));
    if !is_written {
        return Ok(());
    }
    job.transferring("shutting down", 0, 0);
    power::shut_down(&domain, job, WIND_DOWN_PATIENCE.min(job.shutdown_patience)).inspect_err(|_| job.remark(POWER_CUT))
}

/// What a move leaves behind is only a copy.
fn keeps_disk(object: &Object) -> bool {
    object.remnant_of.is_empty() && object.machine().is_some_and(|machine| machine.keeps_disk)
}

pub fn remove(
    context: &Context,
    libvirt: &Connect,
    tasks: Vec<Task>,
) -> Result<Vec<Result<String, DriverError>>, Fault> {
    let objects: Vec<_> = tasks.iter().map(Task::object).collect();
    // The pools come first: with one out of reach, a machine is left running rather than half deleted.
    let mut opened = BTreeMap::new();
    for reference in objects.iter().flat_map(|object| storages(object)) {
        opened
            .entry(&reference.platform_name)
            .or_insert_with(|| pools::lookup(libvirt, reference)?.map(|_| pools::open(libvirt, reference)).transpose());
    }
    let pools_of = |object: &Object| {
        let pools = storages(object).filter_map(|reference| opened[&reference.platform_name].clone().transpose());
        pools.collect::<Result<Vec<_>, Fault>>()
    };
    let in_reach: Vec<_> = opened.values().flatten().flatten().collect();

    let stopped = stop_all(
        context,
        objects.iter().copied().filter(|object| object.machine().is_some() && pools_of(object).is_ok()),
    );
    let leaving = |domain: &Description| domain.marked && stopped.get(&domain.id).is_some_and(Result::is_ok);
    let loses_adopted_disk =
        |it: &&Object| !keeps_disk(it) && it.machine().is_some_and(|it| !it.adopted_disk.is_empty());
    let before = objects.iter().any(loses_adopted_disk).then(|| Users::of_volumes(libvirt, |_| false)).transpose()?;
    let mut users = if in_reach.is_empty() && before.is_none() {
        Users::of_networks_and_pools(libvirt)
    } else {
        Users::of_volumes(libvirt, leaving)
    }?;
    let results = objects.iter().map(|object| {
        let pools = pools_of(object)?;
        let remark = match &object.body {
            Some(Body::Machine(machine)) => match stopped[&object.id].clone() {
                Err(not_ours @ DriverError::NotOurs { .. }) => return Ok(not_ours.to_string()),
                Err(error) => Err(error.into()),
                Ok(()) => context.domains.exclusive(&object.id, |()| {
                    remove_machine(context, libvirt, object, machine, &pools, &mut users, before.as_ref())
                }),
            },
            Some(Body::Disk(_)) if !object.adopted.is_empty() => {
                adopted_disks::remove(context, libvirt, &object.adopted)
            }
            Some(Body::Disk(_)) => remove_disk(&pools, object, &mut users),
            Some(Body::Network(_)) => remove_network(libvirt, object, &users),
            Some(Body::Pool(_)) => remove_pool(context, libvirt, object, &users),
            _ => Err(Fault::failed("this agent does not know that kind of object")),
        }?;
        Ok(storages(object)
            .next()
            .filter(|_| pools.is_empty() && object.adopted.is_empty())
            .map_or(remark, pool_is_gone))
    });
    let mut results: Vec<_> = results.map(|result: Result<_, Fault>| result.map_err(|fault| fault.0)).collect();

    if let Some(task) = tasks.first().filter(|task| task.object().machine().is_some()) {
        let remark = bases::collect(context, libvirt, task, &in_reach)?;
        if let Some(Ok(first)) = results.first_mut()
            && first.is_empty()
        {
            *first = remark;
        }
    }
    Ok(results)
}

/// Wherever the object's volumes may be, its own storage first.
fn storages(object: &Object) -> impl Iterator<Item = &Reference> {
    let of_machine = object.machine().map(|machine| (machine.storage(), &machine.earlier_storages));
    let of_disk = object.disk().map(|disk| (disk.storage(), &disk.earlier_storages));
    let all = of_machine.or(of_disk).into_iter().flat_map(|(storage, earlier)| [storage].into_iter().chain(earlier));
    all.filter(|storage| !storage.platform_name.is_empty())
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
            Some((domain, description)) if description.active => power::pull_plug(&domain),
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
    context: &Context,
    libvirt: &Connect,
    object: &Object,
    machine: &Machine,
    pools: &[StoragePool],
    users: &mut Users,
    users_before: Option<&Users>,
) -> Result<String, Fault> {
    let domain = domains::ours(libvirt, object)?;
    let saved = domain.as_ref().and_then(|(domain, _)| definition::saved(domain).ok());
    let mut remarks = Vec::new();
    if let Some((domain, description)) = &domain {
        // A rollback that held the lock may have started it again.
        if description.active {
            power::pull_plug(domain)?;
        }
        // The host may boot before the deletion has ended.
        if found(domain.autostart())? == Some(true) {
            domain.set_autostart(false)?;
        }
        let doomed = if keeps_disk(object) { String::new() } else { boot_disk_name(object) };
        if let Err(fault) = snapshots::release_kept_disks(libvirt, object, domain, &doomed) {
            remarks.push(format!("its snapshots still take space in the disks that stay: {}", fault.0));
        }
        domains::note(domain, description, Life::Dismantled)?;
    }
    match (machine.adopted_disk.as_str(), users_before.filter(|_| !keeps_disk(object))) {
        ("", _) => remarks.extend(remove_volumes(
            libvirt,
            object,
            machine,
            domain.as_ref().map(|(_, it)| it),
            saved.as_ref(),
            pools,
            users,
        )?),
        (path, Some(before)) => {
            remarks.push(adopted_disks::remove_boot_disk(context, libvirt, path, saved.as_ref(), [before, users])?);
        }
        (path, None) => {
            let in_use = saved.as_ref().and_then(|saved| Part::Boot.find(saved)).map(definition::path);
            remarks.push(kept(in_use.as_deref().filter(|path| !path.is_empty()).unwrap_or(path)));
        }
    }
    console::remove_log(object);
    if let Some((domain, description)) = &domain {
        remarks.push(undefine(libvirt, object, domain, description, saved.as_ref())?);
    }
    remarks.retain(|remark| !remark.is_empty());
    Ok(remarks.join("; "))
}

fn kept(path: &str) -> String {
    format!("its boot disk is kept at {path}")
}

/// Those that we made for the machine. Returns remarks on those that stay.
fn remove_volumes(
    libvirt: &Connect,
    object: &Object,
    machine: &Machine,
    description: Option<&Description>,
    saved: Option<&Element>,
    pools: &[StoragePool],
    users: &mut Users,
) -> Result<Vec<String>, Fault> {
    // The boot disk may have been moved by hand.
    let (mut pools, mut remarks) = (pools.to_vec(), Vec::new());
    let names = [
        boot_disk_name(object),
        seed_name(object),
        ignition::volume_name(object),
        void_marker(&boot_disk_name(object)),
    ];
    let config = saved.and_then(|saved| ignition::path_in(saved, object));
    let sources = description.iter().flat_map(|description| &description.sources).map(|source| &source.location);
    for path in sources.chain(&config) {
        if names.iter().any(|name| name == file_name(path))
            && let Ok(Some(found)) = disks::locate(libvirt, path)
            && !pools.iter().any(|pool| pool.uuid().ok() == found.pool.uuid().ok())
        {
            pools.push(found.pool);
        }
    }
    for (pool, name) in pools.iter().flat_map(|pool| names.clone().map(|name| (pool, name))) {
        let Some(volume) = volumes::find(pool, &name)? else { continue };
        if name == boot_disk_name(object) && keeps_disk(object) {
            remarks.push(kept(&volume.path));
        } else if description.is_none() && name == boot_disk_name(object) && !looks_ours(&volume, machine) {
            remarks.push(DriverError::NotOurs { kind: "volume", name }.to_string());
        } else if let Some(user) = users.delete_if_unused(pool, &volume)? {
            remarks.push(format!("{name} stays, as {user} uses it"));
        }
    }
    Ok(remarks)
}

/// Returns a remark if the firmware's state stays.
fn undefine(
    libvirt: &Connect,
    object: &Object,
    domain: &Domain,
    description: &Description,
    saved: Option<&Element>,
) -> Result<String, Fault> {
    // Older versions of libvirt leave the variable store out of the definition. Any other was put there by someone.
    let stores = [false, true].map(|secure_boot| firmware::nvram_path(object, secure_boot));
    let mut own_nvram = [String::new(), firmware::default_nvram_path(&description.name)].contains(&description.nvram)
        || stores.contains(&description.nvram);
    if let Some((adoption, store)) = saved.and_then(|saved| Adoption::find(saved).zip(firmware::nvram(saved))) {
        // A definition that was copied by hand names the store of its original.
        let has_it = |other: &Description| {
            other.id != object.id && [&other.nvram, &firmware::default_nvram_path(&other.name)].contains(&&store)
        };
        own_nvram |= store == adoption.nvram && firmware::is_in_nvram_folder(&store);
        own_nvram &= !domains::all(libvirt)?.iter().any(|(_, other)| has_it(other));
    }
    // A kept disk's boot loader may be known only to them.
    own_nvram &= !keeps_disk(object);
    let store = saved.and_then(firmware::nvram).filter(|_| !own_nvram && (keeps_disk(object) || object.is_adopted()));
    let mut remarks = Vec::from_iter(store.map(|store| format!("its UEFI variables stay at {store}")));
    let mut flags = sys::VIR_DOMAIN_UNDEFINE_MANAGED_SAVE
        | sys::VIR_DOMAIN_UNDEFINE_SNAPSHOTS_METADATA
        | sys::VIR_DOMAIN_UNDEFINE_CHECKPOINTS_METADATA
        | if own_nvram { sys::VIR_DOMAIN_UNDEFINE_NVRAM } else { sys::VIR_DOMAIN_UNDEFINE_KEEP_NVRAM };
    // The key to a kept disk may be in it.
    let has_tpm = saved.is_some_and(|saved| saved.attribute("devices/tpm/backend", "type") == "emulator");
    if keeps_disk(object) && has_tpm && libvirt.lib_version()? >= KEEPS_TPM_SINCE {
        flags |= sys::VIR_DOMAIN_UNDEFINE_KEEP_TPM;
        remarks.push(format!("its TPM's state is kept in {}/{}", firmware::TPM_FOLDER, object.id));
    }
    found(domain.undefine_flags(flags))?;
    // One may be left from an earlier firmware. Only root can delete it, and it does no harm.
    stores.iter().filter(|_| own_nvram).for_each(|store| drop(std::fs::remove_file(store)));
    Ok(remarks.join("; "))
}

fn remove_disk(pools: &[StoragePool], object: &Object, users: &mut Users) -> Result<String, Fault> {
    let name = &object.platform_name;
    let mut files = Vec::new();
    for (pool, name) in pools.iter().flat_map(|pool| [(pool, name.clone()), (pool, void_marker(name))]) {
        files.extend(volumes::find(pool, &name)?.map(|volume| (pool, volume)));
    }
    for (pool, volume) in &files {
        if let Some(user) = users.of(pool, volume)? {
            return Err(DriverError::InUse { name: name.clone(), user }.into());
        }
    }
    files.iter().try_for_each(|(pool, volume)| users.delete_if_unused(pool, volume).map(drop))?;
    Ok(String::new())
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
