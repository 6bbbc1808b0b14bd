//! The images that boot disks are overlays of, and installers. Each stack has its own copy in each pool, named by
//! content.

use super::job::Job;
use super::locks::Locks;
use super::users::Users;
use super::volumes::{self, PACKET, Volume};
use super::{Context, Fault, ffi};
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use steading_driver::DriverError;
use steading_images::{Cached, Format};
use steading_model::target::{self, Machine, Task, image::Source};
use virt::connect::Connect;
use virt::storage_pool::StoragePool;
use virt::stream::Stream;

pub const INFIX: &str = ".base.";

#[derive(Default)]
pub struct Bases {
    /// Whether this process has seen a copy to be whole. The lock lets one machine copy for all.
    whole: Locks<bool>,
    /// Keeps a stack's bases from being collected between their making and their first use.
    stacks: Locks,
}

/// What the names of a stack's bases begin with.
pub fn prefix(task: &Task) -> String {
    family(task) + "."
}

/// The same, but also for those that a machine has brought from another host.
pub fn family(task: &Task) -> String {
    format!("{}{INFIX}{}", task.object().stack, task.stack_id.get(..8).unwrap_or_default())
}

/// Enough of a digest for a file's name.
pub fn abridge(digest: &str) -> String {
    digest.chars().skip("sha256:".len()).take(24).collect()
}

pub fn existing(libvirt: &Connect, volume: &target::Volume) -> Result<Volume, Fault> {
    let found = volumes::find_afresh(&libvirt.lookup_storage_pool_by_name(&volume.pool)?, &volume.name)?;
    found.ok_or_else(|| DriverError::Missing { kind: "volume", name: volume.name.clone() }.into())
}

fn cached(image: Option<&Cached>) -> Result<&Cached, Fault> {
    image.ok_or_else(|| Fault::failed("the image is not in the host's cache; apply again"))
}

/// The size of the disk in a machine's image.
pub fn size(libvirt: &Connect, machine: &Machine, image: Option<&Cached>) -> Result<u64, Fault> {
    match machine.image.as_ref().and_then(|image| image.source.as_ref()) {
        Some(Source::Volume(volume)) => Ok(existing(libvirt, volume)?.size),
        _ => Ok(image.map_or(0, |image| image.virtual_size)),
    }
}

/// `None` for a machine with a blank disk.
pub fn ensure(
    context: &Context,
    libvirt: &Connect,
    pool: &StoragePool,
    job: &Job,
    machine: &Machine,
) -> Result<Option<Volume>, Fault> {
    let image = match machine.image.as_ref().and_then(|image| image.source.as_ref()) {
        None => return Ok(None),
        Some(Source::Volume(volume)) => return existing(libvirt, volume).map(Some),
        Some(_) => cached(job.image.as_ref())?,
    };
    let format = if image.format == Format::Qcow2 { "qcow2" } else { "raw" };
    let name = format!("{}{}.{format}", prefix(&job.task), abridge(&image.digest));
    let base = upload(context, libvirt, pool, &name, Some(image))?;
    Ok(Some(Volume { format: format.into(), size: image.virtual_size, ..base }))
}

pub fn upload(
    context: &Context,
    libvirt: &Connect,
    pool: &StoragePool,
    name: &str,
    image: Option<&Cached>,
) -> Result<Volume, Fault> {
    share(context, libvirt, pool, name, || {
        let image = cached(image)?;
        volumes::replace(libvirt, pool, name, |stream| send_sparse(stream, image))
    })
}

/// Writes the volume, unless it is known to be whole.
pub fn share(
    context: &Context,
    libvirt: &Connect,
    pool: &StoragePool,
    name: &str,
    write: impl FnOnce() -> Result<(), Fault>,
) -> Result<Volume, Fault> {
    context.bases.whole.exclusive(&format!("{}/{name}", pool.uuid_string()?), |whole| {
        // Only a whole copy is put to use. So one that is in use is whole, and any other can be made again.
        if let Some(base) = volumes::find(pool, name)?
            && (*whole || Users::of_volumes(libvirt, |_| false)?.of(pool, &base)?.is_some())
        {
            *whole = true;
            return Ok(base);
        }
        *whole = false;
        write()?;
        let base = volumes::find(pool, name)?.ok_or(DriverError::Missing { kind: "volume", name: name.into() })?;
        // After a power cut, an overlay would otherwise vouch for half a base.
        volumes::flush(&base.path);
        *whole = true;
        Ok(base)
    })
}

pub fn while_kept<T>(context: &Context, job: &Job, work: impl FnOnce() -> T) -> T {
    context.bases.stacks.shared(&job.task.stack_id, work)
}

pub fn list(pool: &StoragePool, task: &Task) -> Result<Vec<String>, Fault> {
    Ok(pool.list_volumes()?.into_iter().filter(|name| name.starts_with(&family(task))).collect())
}

/// Deletes the stack's bases that nothing uses. Returns a remark if that cannot be told.
pub fn collect(context: &Context, libvirt: &Connect, task: &Task, pools: &[&StoragePool]) -> Result<String, Fault> {
    if pools.is_empty() {
        return Ok(String::new());
    }
    context.bases.stacks.exclusive(&task.stack_id, |()| {
        let mut users = Users::of_volumes(libvirt, |_| false)?;
        if let Some(disk) = users.may_be_incomplete() {
            return Ok(format!("base images stay, as the agent cannot read {disk} to see what it is built on"));
        }
        for pool in pools {
            for name in list(pool, task)? {
                volumes::find(pool, &name)?.map(|base| users.delete_if_unused(pool, &base)).transpose()?;
            }
        }
        Ok(String::new())
    })
}

fn send_sparse(stream: &Stream, image: &Cached) -> Result<(), Fault> {
    let unreadable = |error: io::Error| Fault::failed(format!("cannot read {}: {error}", image.path.display()));
    let file = File::open(&image.path).map_err(unreadable)?;
    let next = |whence| match seek(&file, whence) {
        Err(Errno::NXIO) => Ok(image.file_size),
        other => other.map_err(|error| unreadable(error.into())),
    };
    let (mut offset, mut buffer) = (0, vec![0; PACKET]);
    while offset < image.file_size {
        let data = next(SeekFrom::Data(offset))?;
        if data > offset {
            ffi::send_hole(stream, data - offset)?;
        }
        let hole = next(SeekFrom::Hole(data))?;
        for start in (data..hole).step_by(PACKET) {
            let packet = &mut buffer[..(hole - start).min(PACKET as u64) as usize];
            file.read_exact_at(packet, start).map_err(unreadable)?;
            volumes::send(stream, packet)?;
        }
        offset = hole;
    }
    Ok(())
}
