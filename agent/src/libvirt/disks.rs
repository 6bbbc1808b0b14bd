//! Boot disks and extra disks: finding the copy that counts, bringing it to its storage, and growing it.

use super::definition::{Part, file_name};
use super::drives::Drive;
use super::job::Job;
use super::users::Users;
use super::volumes::{self, Volume};
use super::{Context, Fault, adopted_disks, device_xml, domains, machines, pools, power, relocation};
use steading_driver::DriverError;
use steading_model::target::{self, Machine, Object, Reference};
use virt::connect::Connect;
use virt::domain::Domain;
use virt::storage_pool::StoragePool;

/// A disk as it is to be.
pub struct Disk<'a> {
    pub part: Part,
    /// Of its volume, in every storage. An adopted disk's is its path.
    pub name: String,
    /// Its path, if Steading did not make it.
    pub adopted: &'a str,
    pub storage: &'a Reference,
    pub earlier: &'a [Reference],
    /// At least.
    pub size: u64,
    /// Its storage is left to whoever changes it by hand.
    pub stays: bool,
}

#[derive(Clone)]
pub struct Located {
    pub pool: StoragePool,
    pub volume: Volume,
}

fn name_of(adopted: &str, own: &str) -> String {
    if adopted.is_empty() { own } else { adopted }.into()
}

impl<'a> Disk<'a> {
    pub fn extra(object: &'a Object, disk: &'a target::Disk) -> Self {
        Self {
            part: Part::Disk(object.name.clone(), object.short_id().into()),
            name: name_of(&object.adopted, &object.platform_name),
            adopted: &object.adopted,
            storage: disk.storage(),
            earlier: &disk.earlier_storages,
            size: disk.size,
            stays: false,
        }
    }

    pub fn is_adopted(&self) -> bool {
        !self.adopted.is_empty()
    }

    pub fn boot(object: &Object, machine: &'a Machine) -> Self {
        Self {
            part: Part::Boot,
            name: name_of(&machine.adopted_disk, &machines::boot_disk_name(object)),
            adopted: &machine.adopted_disk,
            storage: machine.storage(),
            earlier: &machine.earlier_storages,
            size: if machine.ignores("disk") { 0 } else { machine.disk_size },
            stays: machine.ignores("storage"),
        }
    }

    /// The boot disk first. An extra disk's own step, which comes before its machine's, knows its earlier storages.
    pub fn all_of(object: &Object, machine: &'a Machine) -> Vec<Self> {
        let extra = machine.extra_disks.iter().map(|disk| Self {
            part: device_xml::extra_disk(disk),
            name: name_of(&disk.adopted, &disk.platform_name),
            adopted: &disk.adopted,
            storage: disk.storage(),
            earlier: &[],
            size: disk.size,
            stays: false,
        });
        [Self::boot(object, machine)].into_iter().chain(extra).collect()
    }
}

/// An extra disk's own step.
pub fn ensure(context: &Context, libvirt: &Connect, job: &Job, wanted: &target::Disk) -> Result<(), Fault> {
    let disk = Disk::extra(job.object(), wanted);
    if disk.is_adopted() {
        return adopted_disks::ensure(context, libvirt, &disk);
    }
    let pool = pools::open(libvirt, wanted.storage())?;
    let create = || volumes::ensure_disk(&pool, &disk.name, disk.size, None);
    // Most disks are new or as they should be, and looking through every domain takes time.
    match volumes::disk(&pool, &disk.name)? {
        _ if !disk.earlier.is_empty() => {}
        Some(volume) if volume.size >= disk.size => return Ok(()),
        None if !job.task.complete => return create(),
        _ => {}
    }
    let has_it = |description: &domains::Description| {
        description.marked && description.sources.iter().any(|source| file_name(&source.location) == disk.name)
    };
    let found = match domains::all(libvirt)?.into_iter().find(|(_, description)| has_it(description)) {
        Some((holder, description)) => context.domains.exclusive(&description.id, |()| {
            power::wake(&holder)?;
            settle(libvirt, job, &disk, Some(&holder))
        }),
        None => settle(libvirt, job, &disk, None),
    };
    if found?.is_some() { Ok(()) } else { create() }
}

/// Brings the disk to its storage and size. `None` if it is nowhere.
pub fn settle(
    libvirt: &Connect,
    job: &Job,
    disk: &Disk<'_>,
    holder: Option<&Domain>,
) -> Result<Option<Located>, Fault> {
    let find_drive = || holder.map(|domain| Drive::find(domain, &disk.name)).transpose().map(Option::flatten);
    let found = match find_drive()? {
        Some(drive) if disk.stays => locate(libvirt, &drive.path)?,
        drive => relocation::bring_home(libvirt, job, disk, drive)?,
    };
    if let Some(found) = found.as_ref().filter(|found| found.volume.size < disk.size) {
        grow(libvirt, found, find_drive()?.as_ref(), disk.size)
            .map_err(|fault| fault.while_doing(&format!("cannot grow {}", disk.name)))?;
    }
    Ok(found)
}

pub fn locate(libvirt: &Connect, path: &str) -> Result<Option<Located>, Fault> {
    let located = |volume: Volume| Ok(Located { pool: volume.handle.lookup_storage_pool()?, volume });
    volumes::at(libvirt, path)?.map(located).transpose()
}

pub fn grow(libvirt: &Connect, disk: &Located, drive: Option<&Drive<'_>>, size: u64) -> Result<(), Fault> {
    match drive {
        Some(drive) if drive.is_live() => drive.grow(size),
        _ => {
            check_unused(libvirt, drive.map(|drive| drive.domain), std::slice::from_ref(disk))?;
            Ok(disk.volume.handle.resize(size, 0)?)
        }
    }
}

/// A write to a disk that an overlay is built on, or that another VM has, would corrupt both.
pub fn check_unused(libvirt: &Connect, holder: Option<&Domain>, disks: &[Located]) -> Result<(), Fault> {
    if disks.is_empty() {
        return Ok(());
    }
    let holder = holder.map(Domain::uuid_string).transpose()?;
    let users = Users::of_volumes(libvirt, |domain| Some(&domain.id) == holder.as_ref())?;
    for Located { pool, volume } in disks {
        if let Some(user) = users.of(pool, volume)? {
            return Err(DriverError::InUse { name: volume.name.clone(), user }.into());
        }
    }
    Ok(())
}
