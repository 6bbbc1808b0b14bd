//! The images that boot disks are overlays of. Each stack has its own copy in each pool, named by content.

use super::users::Users;
use super::volumes::{self, PACKET, Volume};
use super::{Context, Fault, ffi};
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, PoisonError};
use steading_driver::DriverError;
use steading_images::{Cached, Format};
use steading_model::target::{self, Machine, Task, image::Source};
use virt::connect::Connect;
use virt::storage_pool::StoragePool;
use virt::stream::Stream;

/// Whether this process has seen a copy to be whole. The lock lets one machine copy for all.
type Whole = Arc<Mutex<bool>>;

/// By pool and name.
#[derive(Default)]
pub struct Bases(Mutex<BTreeMap<(String, String), Whole>>);

/// What the names of a stack's bases begin with.
pub fn prefix(task: &Task) -> String {
    format!("{}.base.{}.", task.object().stack, task.stack_id.get(..8).unwrap_or_default())
}

fn existing(libvirt: &Connect, volume: &target::Volume) -> Result<Volume, Fault> {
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
    task: &Task,
    machine: &Machine,
    image: Option<&Cached>,
) -> Result<Option<Volume>, Fault> {
    let image = match machine.image.as_ref().and_then(|image| image.source.as_ref()) {
        None => return Ok(None),
        Some(Source::Volume(volume)) => return existing(libvirt, volume).map(Some),
        Some(_) => cached(image)?,
    };
    let format = if image.format == Format::Qcow2 { "qcow2" } else { "raw" };
    let name = format!("{}{}.{format}", prefix(task), &image.digest["sha256:".len()..][..24]);
    let lock = context
        .bases
        .0
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .entry((pool.uuid_string()?, name.clone()))
        .or_default()
        .clone();
    let mut whole = lock.lock().unwrap_or_else(PoisonError::into_inner);

    // An overlay is made only on a whole copy. So one that is in use is whole, and any other can be made again.
    let mut base = volumes::find(pool, &name)?;
    *whole = match &base {
        Some(base) => *whole || Users::of_volumes(libvirt, |_| false)?.of(pool, base)?.is_some(),
        None => false,
    };
    if !*whole {
        volumes::replace(libvirt, pool, &name, |stream| send_sparse(stream, image))?;
        (base, *whole) = (volumes::find(pool, &name)?, true);
        // libvirt does not flush an upload, and after a power cut an overlay would vouch for half a base.
        if base.as_ref().is_none_or(|base| File::open(&base.path).and_then(|file| file.sync_all()).is_err()) {
            rustix::fs::sync();
        }
    }
    let base = base.ok_or(DriverError::Missing { kind: "volume", name })?;
    Ok(Some(Volume { format: format.into(), size: image.virtual_size, ..base }))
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
