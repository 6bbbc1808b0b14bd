//! Files in a pool.

use super::connections::found;
use super::xml::{self, attribute, element, text};
use super::{Fault, pools};
use std::fs::File;
use virt::connect::Connect;
use virt::storage_pool::StoragePool;
use virt::storage_vol::StorageVol;
use virt::stream::Stream;
use virt::sys;

/// libvirt's limit on one message of a stream, in every version.
pub const PACKET: usize = 256 * 1024 - 24;
/// A header, two tables of counts and the top table, of a cluster each.
const QCOW2_TABLES: u64 = 4 << 16;

#[derive(Clone)]
pub struct Volume {
    pub handle: StorageVol,
    pub name: String,
    pub path: String,
    pub format: String,
    /// As a guest would see it.
    pub size: u64,
    /// The path of the volume that it is an overlay of, or empty.
    pub backing: String,
    /// It is a qcow2 file too short to hold a single cluster of data.
    pub is_unwritten: bool,
}

fn describe(handle: StorageVol) -> Result<Volume, Fault> {
    xml::read(&handle.xml_desc(0)?, |volume| Volume {
        name: text(volume, "name"),
        path: text(volume, "target/path"),
        format: attribute(volume, "target/format", "type"),
        size: text(volume, "capacity").parse().unwrap_or(0),
        backing: text(volume, "backingStore/path"),
        is_unwritten: attribute(volume, "target/format", "type") == "qcow2"
            && text(volume, "physical").parse().is_ok_and(|length: u64| length <= QCOW2_TABLES),
        handle,
    })
}

/// As libvirt last saw it. A file that was deleted behind its back is found to be gone.
pub fn find(pool: &StoragePool, name: &str) -> Result<Option<Volume>, Fault> {
    let look = || found(pool.lookup_storage_vol_by_name(name))?.map(describe).transpose();
    look().or_else(|_| {
        pool.refresh(0)?;
        look()
    })
}

/// Also finds a file that was put there behind libvirt's back.
pub fn find_afresh(pool: &StoragePool, name: &str) -> Result<Option<Volume>, Fault> {
    if let Some(volume) = find(pool, name)? {
        return Ok(Some(volume));
    }
    pools::refresh(pool);
    find(pool, name)
}

/// In whichever running pool has that folder.
pub fn at(libvirt: &Connect, path: &str) -> Result<Option<Volume>, Fault> {
    let Some((folder, name)) = path.rsplit_once('/') else { return Ok(None) };
    let pool = found(libvirt.lookup_storage_pool_by_target_path(folder))?;
    Ok(pool.map(|pool| find_afresh(&pool, name)).transpose()?.flatten())
}

/// The path of a path or of a `POOL/VOLUME`. Empty if that pool is not running or lacks it.
pub fn resolve(libvirt: &Connect, location: &str) -> String {
    let Some((pool, name)) = location.split_once('/').filter(|(pool, _)| !pool.is_empty()) else {
        return location.into();
    };
    let volume = libvirt.lookup_storage_pool_by_name(pool).and_then(|pool| pool.lookup_storage_vol_by_name(name));
    volume.and_then(|volume| volume.path()).unwrap_or_default()
}

/// A file or folder. libvirt flushes neither an upload nor a copy.
pub fn flush(path: &str) {
    if File::open(path).and_then(|file| file.sync_all()).is_err() {
        rustix::fs::sync();
    }
}

/// Under the same name, and with whatever it is built on merged in.
pub fn copy(source: &Volume, pool: &StoragePool, format: &str) -> Result<(), Fault> {
    let definition = new_volume(&source.name, source.size).child(private_target(format));
    let copied = StorageVol::create_xml_from(pool, &definition.to_string(), &source.handle, 0);
    flush(&copied.inspect_err(|_| pools::refresh(pool))?.path()?);
    Ok(())
}

pub fn all(pool: &StoragePool) -> Result<Vec<Volume>, Fault> {
    // One that cannot be described has just been deleted, or is no disk.
    let describe = |handle| match describe(handle) {
        Err(fault) if fault.0.recovery() == steading_driver::Recovery::Retry => Some(Err(fault)),
        other => other.ok().map(Ok),
    };
    pool.list_all_volumes(0)?.into_iter().filter_map(describe).collect()
}

/// A disk that may hold data. A power cut just after it was made can leave an empty file, which holds none.
pub fn disk(pool: &StoragePool, name: &str) -> Result<Option<Volume>, Fault> {
    Ok(find(pool, name)?.filter(|volume| volume.size > 0))
}

/// Makes a thin qcow2 disk, unless there is one of that name.
pub fn ensure_disk(pool: &StoragePool, name: &str, size: u64, base: Option<&Volume>) -> Result<(), Fault> {
    match find(pool, name)? {
        Some(volume) if volume.size > 0 => return Ok(()),
        Some(empty) => empty.handle.delete(0)?,
        None => {}
    }
    let backing = base.map(|base| {
        let format = if base.format == "iso" { "raw" } else { &base.format };
        element("backingStore").child(element("path").text(&base.path)).child(element("format").with("type", format))
    });
    create(pool, new_volume(name, size).child(private_target("qcow2")).children(backing)).map(drop)
}

fn new_volume(name: &str, size: u64) -> xml::Element {
    element("volume")
        .child(element("name").text(name))
        .child(element("capacity").text(size))
        .child(element("allocation").text(0))
}

/// libvirt hands the file to QEMU's user when the machine starts. Nobody else can read it.
fn private_target(format: &str) -> xml::Element {
    element("target")
        .child(element("format").with("type", format))
        .child(element("permissions").child(element("mode").text("0600")))
        // Without this, libvirt asks for the qcow2 of 2011, which cannot give space back.
        .children((format == "qcow2").then(|| element("compat").text("1.1")))
}

fn create(pool: &StoragePool, volume: xml::Element) -> Result<StorageVol, Fault> {
    // libvirt refuses to create over a file that it did not know of, and the next attempt should find that file.
    StorageVol::create_xml(pool, &volume.to_string(), 0).inspect_err(|_| pools::refresh(pool)).map_err(Fault::from)
}

/// Writes a file from nothing. Only for what can be made again: seeds, and bases that nothing uses.
pub fn replace(
    libvirt: &Connect,
    pool: &StoragePool,
    name: &str,
    write: impl FnOnce(&Stream) -> Result<(), Fault>,
) -> Result<(), Fault> {
    if let Some(old) = find(pool, name)? {
        old.handle.delete(0)?;
    }
    let volume = create(pool, new_volume(name, 0).child(private_target("raw")))?;
    // Half a file helps nobody, least of all in a pool that is full.
    upload(libvirt, &volume, 0, write).inspect_err(|_| drop(volume.delete(0)))
}

/// The stream may have holes, each of which ends the file.
pub fn upload(
    libvirt: &Connect,
    volume: &StorageVol,
    offset: u64,
    write: impl FnOnce(&Stream) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let stream = Stream::new(libvirt, 0)?;
    volume.upload(&stream, offset, 0, sys::VIR_STORAGE_VOL_UPLOAD_SPARSE_STREAM)?;
    match write(&stream) {
        Ok(()) => Ok(stream.finish()?),
        Err(fault) => {
            let _ = stream.abort();
            Err(fault)
        }
    }
}

pub fn download(libvirt: &Connect, volume: &Volume, offset: u64, length: u64) -> Result<Vec<u8>, Fault> {
    let (stream, mut bytes, mut buffer) = (Stream::new(libvirt, 0)?, Vec::new(), vec![0; PACKET]);
    volume.handle.download(&stream, offset, length, 0)?;
    while let count @ 1.. = stream.recv(&mut buffer)? {
        bytes.extend_from_slice(&buffer[..count.unsigned_abs()]);
    }
    stream.finish()?;
    Ok(bytes)
}

pub fn send(stream: &Stream, mut bytes: &[u8]) -> Result<(), Fault> {
    while !bytes.is_empty() {
        let sent = stream.send(&bytes[..bytes.len().min(PACKET)])?;
        bytes = &bytes[sent.unsigned_abs()..];
    }
    Ok(())
}
