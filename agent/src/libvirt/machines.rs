//! Making and starting a machine.

use super::connections::{found, name_is_free};
use super::domain_xml::{Paths, definition};
use super::domains::Life;
use super::job::Job;
use super::users::Users;
use super::volumes::{self, Volume};
use super::{Context, Fault, bases, domains, firmware, pools};
use steading_driver::{DriverError, boot_disk_size};
use steading_model::target::{Machine, Object, nic::Attachment};
use virt::connect::Connect;
use virt::domain::{DomainPausedReason, DomainStateReason};

/// A volume can bear no mark, so part of the machine's ID is in its name.
pub fn stem(object: &Object) -> String {
    let pinned = object.machine().map(|machine| machine.volume_stem.clone()).filter(|stem| !stem.is_empty());
    pinned.unwrap_or_else(|| format!("{}.{}", object.platform_name, object.short_id()))
}

pub fn boot_disk_name(machine: &Object) -> String {
    format!("{}.qcow2", stem(machine))
}

pub fn seed_name(machine: &Object) -> String {
    format!("{}.seed.iso", stem(machine))
}

/// With its domain gone, a boot disk must also look like one that we made: an overlay, if the machine has an image.
pub fn looks_ours(boot_disk: &Volume, machine: &Machine) -> bool {
    machine.image.is_none() || !boot_disk.backing.is_empty()
}

enum Found {
    /// In use, and to be left as it is.
    Built,
    Unfinished,
    Nothing,
}

fn look(libvirt: &Connect, job: &Job) -> Result<Found, Fault> {
    let task = &job.task;
    let name = &task.object().platform_name;
    match domains::ours(libvirt, task.object())? {
        Some((_, found)) if found.active || found.life == Life::Started => Ok(Found::Built),
        Some((_, found)) if task.complete && found.life == Life::Defined => Ok(Found::Built),
        Some(_) => Ok(Found::Unfinished),
        None => name_is_free(job, "VM", libvirt.lookup_domain_by_name(name).and_then(|it| it.uuid_string()))
            .map(|()| Found::Nothing),
    }
}

pub fn needs_image(libvirt: &Connect, job: &Job) -> Result<bool, Fault> {
    let task = &job.task;
    let Some(machine) = job.object().machine() else { return Ok(false) };
    if matches!(look(libvirt, job)?, Found::Built) {
        return Ok(false);
    }
    match pools::lookup(libvirt, machine.storage())? {
        Some(pool) if pool.is_active()? => Ok(volumes::disk(&pool, &boot_disk_name(task.object()))?.is_none()),
        _ => Ok(true),
    }
}

pub fn ensure(context: &Context, libvirt: &Connect, job: &Job, machine: &Machine) -> Result<(), Fault> {
    let task = &job.task;
    let (object, found) = (task.object(), look(libvirt, job)?);
    if matches!(found, Found::Built) {
        return Ok(());
    }
    check_networks(libvirt, machine)?;
    let pool = pools::open(libvirt, machine.storage())?;
    let boot_name = boot_disk_name(object);
    let boot_disk = volumes::disk(&pool, &boot_name)?;
    if matches!(found, Found::Nothing) && boot_disk.as_ref().is_some_and(|disk| !looks_ours(disk, machine)) {
        return Err(DriverError::NotOurs { kind: "volume", name: boot_name }.into());
    }
    let base = if boot_disk.is_none() {
        bases::ensure(context, libvirt, &pool, task, machine, job.image.as_ref())?
    } else {
        None
    };

    let folder = pools::folder(&pool)?;
    let extra = machine.extra_disks.iter().map(|disk| {
        let pool = pools::open(libvirt, disk.storage())?;
        let missing = || DriverError::Missing { kind: "volume", name: disk.platform_name.clone() };
        Ok((volumes::disk(&pool, &disk.platform_name)?.ok_or_else(missing)?, pool))
    });
    let extra = extra.collect::<Result<Vec<_>, Fault>>()?;
    if boot_disk.is_some() || task.inherits_disks {
        // A write to a disk that a snapshot is built on, or that another VM has, would corrupt both.
        let users = Users::of_volumes(libvirt, |domain| domain.id == object.id)?;
        for (disk, pool) in
            extra.iter().map(|(disk, pool)| (disk, pool)).chain(boot_disk.iter().map(|disk| (disk, &pool)))
        {
            if let Some(user) = users.of(pool, disk)? {
                return Err(DriverError::InUse { name: disk.name.clone(), user }.into());
            }
        }
    }
    let paths = Paths {
        boot: format!("{folder}/{boot_name}"),
        extra: extra.into_iter().map(|(disk, _)| disk.path).collect(),
        seed: task.first_boot.as_ref().map(|_| format!("{folder}/{}", seed_name(object))),
    };
    // The domain comes before its volumes, so that a machine with no domain has left nothing behind.
    let kvm = context.acceleration.obstacle(libvirt)?.is_none();
    let os = firmware::os(libvirt, machine.firmware(), kvm)?;
    let domain = libvirt.define_domain_xml(&definition(task, machine, &paths, os, &context.controller_set, kvm))?;
    if boot_disk.is_none() {
        let size = boot_disk_size(machine, base.as_ref().map_or(0, |base| base.size))?;
        volumes::ensure_disk(&pool, &boot_name, size, base.as_ref())?;
    }
    if let Some(first_boot) = &task.first_boot {
        let iso = steading_images::seed::iso(first_boot).map_err(|error| Fault::failed(error.to_string()))?;
        volumes::replace(libvirt, &pool, &seed_name(object), |stream| volumes::send(stream, &iso))?;
    }
    Ok(domain.set_autostart(machine.autostart)?)
}

/// A domain names its networks, and something else may have taken the name of one of ours.
fn check_networks(libvirt: &Connect, machine: &Machine) -> Result<(), Fault> {
    for nic in &machine.nics {
        if let Some(Attachment::Network(network)) = &nic.attachment
            && !network.id.is_empty()
            && found(libvirt.lookup_network_by_uuid_string(&network.id))?.is_none()
        {
            return Err(DriverError::Missing { kind: "network", name: network.platform_name.clone() }.into());
        }
    }
    Ok(())
}

pub fn start(libvirt: &Connect, machine: &Object) -> Result<(), Fault> {
    let (domain, description) = domains::existing(libvirt, machine)?;
    if description.active {
        // A start that a killed agent began may be under way, and may yet fail.
        let starting = domain.state()?.1 == DomainStateReason::Paused(DomainPausedReason::StartingUp.into()).into();
        if starting {
            return Err(DriverError::Unavailable("it is starting".into()).into());
        }
    } else if let Err(error) = domain.create()
        && !domain.is_active()?
    {
        return Err(error.into());
    }
    domains::note(&domain, &description, Life::Started)
}
