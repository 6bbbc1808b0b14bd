//! Disks that Steading did not make. Each is known by its path, which need be in no pool, and is never made or moved.

use super::connections::found;
use super::definition::{self, Part, devices};
use super::disks::{self, Disk, Located};
use super::domains::{self, Description};
use super::drives::Drive;
use super::tree::{Element, element};
use super::users::Users;
use super::{Context, Fault, bases, media, pools, power, volumes};
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use steading_driver::DriverError;
use steading_model::{MIB, Size};
use steading_proto::daemon::chain;
use virt::connect::Connect;
use virt::domain::Domain;

const PASSING_POOL: &str = "steading.adopted-disk";

fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}

fn is_device(path: &str) -> bool {
    fs::metadata(path).is_ok_and(|file| file.file_type().is_block_device())
}

fn missing(path: &str) -> Fault {
    DriverError::Missing { kind: "disk", name: path.into() }.into()
}

/// The first of the domain's definitions to have the file, and its drive there.
fn drive_in(domain: &Domain, path: &str) -> Result<Option<Element>, Fault> {
    let definitions = definition::live(domain)?.into_iter().chain([definition::saved(domain)?]).collect::<Vec<_>>();
    Ok(definitions.iter().flat_map(devices).find(|device| definition::path(device) == path).cloned())
}

/// The domain that can write to it, ours before any other.
fn holder(libvirt: &Connect, path: &str) -> Result<Option<(Domain, Description)>, Fault> {
    Ok(domains::all(libvirt)?.into_iter().filter(|(_, it)| it.writes_to(libvirt, path)).max_by_key(|(_, it)| it.marked))
}

/// As a spec would say it, so that no disk is grown by a fraction of a MiB. `None` if it is not there.
pub fn size(libvirt: &Connect, path: &str, holder: Option<&Domain>) -> Result<Option<u64>, Fault> {
    let drive = holder.map(|domain| drive_in(domain, path)).transpose()?.flatten();
    size_in(libvirt, path, holder, drive.as_ref())
}

fn size_in(
    libvirt: &Connect,
    path: &str,
    holder: Option<&Domain>,
    drive: Option<&Element>,
) -> Result<Option<u64>, Fault> {
    Ok(exact_size(libvirt, path, holder, drive)?.map(|size| size.checked_next_multiple_of(MIB).unwrap_or(size)))
}

fn exact_size(
    libvirt: &Connect,
    path: &str,
    holder: Option<&Domain>,
    drive: Option<&Element>,
) -> Result<Option<u64>, Fault> {
    let format = drive.map(|drive| drive.attribute("driver", "type"));
    // A pool guesses the format from what the guest may have written.
    if let Some(volume) = volumes::at(libvirt, path)?.filter(|it| format.as_ref().is_none_or(|f| *f == it.format)) {
        return Ok(Some(volume.size));
    }
    // QEMU is asked last, as it may be too busy to answer.
    let asked = || Some(holder?.block_info(&drive?.attribute("target", "dev"), 0).ok()?.capacity);
    match read_size(path, format.as_deref()) {
        Ok(Some(size)) => Ok(Some(size)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Ok(None) => asked().map(Some).ok_or_else(|| Fault::failed(format!("cannot tell the size of {path}"))),
        Err(error) => asked().map(Some).ok_or_else(|| Fault::failed(format!("cannot read {path}: {error}"))),
    }
}

/// `None` for a format other than raw and qcow2.
fn read_size(path: &str, format: Option<&str>) -> io::Result<Option<u64>> {
    // Opening a pipe would wait for ever.
    if !fs::metadata(path)?.is_file() && !is_device(path) {
        return Err(io::Error::other("it is neither a file nor a block device"));
    }
    let (mut file, mut magic, mut size) = (File::open(path)?, [0; 4], [0; 8]);
    let looks_qcow2 = file.read_exact_at(&mut magic, 0).is_ok() && magic == *b"QFI\xfb";
    match format.unwrap_or(if looks_qcow2 { "qcow2" } else { "raw" }) {
        "raw" => file.seek(SeekFrom::End(0)).map(Some),
        "qcow2" => file.read_exact_at(&mut size, 24).map(|()| Some(u64::from_be_bytes(size))),
        _ => Ok(None),
    }
}

/// Its size.
pub fn existing(libvirt: &Connect, path: &str) -> Result<u64, Fault> {
    size(libvirt, path, holder(libvirt, path)?.as_ref().map(|(domain, _)| domain))?.ok_or_else(|| missing(path))
}

fn note(context: &Context, path: &str) -> PathBuf {
    context.adopted_drives.join(bases::abridge(&media::hash(path)))
}

/// Keeps its format, serial number and keys, for when it is next attached. The file itself cannot tell them.
pub fn remember(context: &Context, drive: &Element) -> Result<(), Fault> {
    let (note, xml) = (note(context, &definition::path(drive)), drive.to_string());
    if fs::read_to_string(&note).is_ok_and(|noted| noted == xml) {
        return Ok(());
    }
    steading_proto::files::replace(&note, xml.as_bytes()).map_err(|error| Fault::failed(chain(&error)))
}

/// The drive that it was last seen in, or one that will do.
fn recall(context: &Context, libvirt: &Connect, path: &str) -> Result<Element, Fault> {
    if let Ok(noted) = fs::read_to_string(note(context, path)) {
        return Element::parse(&noted);
    }
    // A raw disk's guest could have written a qcow2 header that names any of the host's files.
    let volume = volumes::at(libvirt, path)?;
    let Some(volume) = volume.filter(|it| it.backing.is_empty() && ["raw", "qcow2"].contains(&it.format.as_str()))
    else {
        return Err(Fault::failed(format!(
            "the format of {path} is not known for sure; attach it with `virsh attach-disk --subdriver`, and apply again"
        )));
    };
    let kind = if is_device(path) { "block" } else { "file" };
    Ok(element("disk").with("type", kind).child(element("driver").with("type", volume.format)))
}

/// The file that the domain has in the disk's place, which an external snapshot or a move by hand changes.
pub fn in_place_of(disk: &Disk<'_>, saved: &Element) -> Option<String> {
    disk.part.find(saved).map(definition::path).filter(|path| path != disk.adopted && !path.is_empty())
}

/// Refuses what cannot be done to it.
pub fn check(libvirt: &Connect, disk: &Disk<'_>, holder: Option<&Domain>) -> Result<(), Fault> {
    let (path, storage) = (disk.adopted, &disk.storage.platform_name);
    if !disk.stays && !storage.is_empty() {
        let folder = pools::lookup(libvirt, disk.storage)?.as_ref().map(pools::folder).transpose()?;
        if folder.map_or(!disk.earlier.is_empty(), |folder| folder != folder_of(path)) {
            return Err(Fault::failed(format!(
                "{path} was adopted and is known by its path, so it cannot move to {storage}; \
                 `steading machine forget` its machine, move the disk, and import it again"
            )));
        }
    }
    let other = holder.map(definition::saved).transpose()?.and_then(|saved| in_place_of(disk, &saved));
    let found = size(libvirt, other.as_deref().unwrap_or(path), holder)?;
    match other {
        _ if found.is_some_and(|size| size >= disk.size) => Ok(()),
        Some(other) => Err(Fault::failed(format!("cannot grow {path}, as the VM now has {other} in its place"))),
        None if found.is_none() => Err(missing(path)),
        None if is_device(path) => Err(Fault::failed(format!(
            "{path} is a block device; grow it to {} with the host's own tools, and apply again",
            Size(disk.size)
        ))),
        None => Ok(()),
    }
}

/// As [`check`], in an extra disk's own step.
pub fn check_alone(libvirt: &Connect, disk: &Disk<'_>) -> Result<(), Fault> {
    check(libvirt, disk, holder(libvirt, disk.adopted)?.as_ref().map(|(domain, _)| domain))
}

/// An extra disk's own step.
pub fn ensure(context: &Context, libvirt: &Connect, disk: &Disk<'_>) -> Result<(), Fault> {
    match holder(libvirt, disk.adopted)?.filter(|(_, description)| description.marked) {
        Some((holder, description)) => context.domains.exclusive(&description.id, |()| {
            power::wake(&holder)?;
            grow(context, libvirt, disk, Some(&holder))
        }),
        None => grow(context, libvirt, disk, None),
    }
}

/// Brings it to its size, and returns a model for its drive.
pub fn settle(
    context: &Context,
    libvirt: &Connect,
    disk: &Disk<'_>,
    holder: Option<&Domain>,
) -> Result<Element, Fault> {
    let saved = holder.map(definition::saved).transpose()?;
    if let Some(other) = saved.iter().filter(|it| in_place_of(disk, it).is_some()).find_map(|it| disk.part.find(it)) {
        return check(libvirt, disk, holder).map(|()| other.clone());
    }
    match holder.map(|domain| drive_in(domain, disk.adopted)).transpose()?.flatten() {
        Some(drive) => remember(context, &drive)?,
        None => check_unused(libvirt, disk.adopted, None)?,
    }
    grow(context, libvirt, disk, holder)?;
    recall(context, libvirt, disk.adopted)
}

fn check_unused(libvirt: &Connect, path: &str, holder: Option<&Domain>) -> Result<(), Fault> {
    let holder = holder.map(Domain::uuid_string).transpose()?;
    let users = Users::of_volumes(libvirt, |domain| Some(&domain.id) == holder.as_ref())?;
    let user = users.of_file(libvirt, path)?;
    user.map_or(Ok(()), |user| Err(DriverError::InUse { name: path.into(), user }.into()))
}

fn grow(context: &Context, libvirt: &Connect, disk: &Disk<'_>, holder: Option<&Domain>) -> Result<(), Fault> {
    let path = disk.adopted;
    let attached = holder.map(|domain| drive_in(domain, path)).transpose()?.flatten();
    let holder = holder.filter(|_| attached.is_some());
    let drive = attached.map_or_else(|| recall(context, libvirt, path), Ok);
    if size_in(libvirt, path, holder, drive.as_ref().ok())?.ok_or_else(|| missing(path))? >= disk.size {
        return Ok(());
    }
    check(libvirt, disk, holder)?;
    let format = drive?.attribute("driver", "type");
    let resize = |volume: &volumes::Volume| {
        if volume.format != format {
            return Err(Fault::failed(format!(
                "libvirt takes it for {}, not {format}; grow it as it runs",
                volume.format
            )));
        }
        Ok(volume.handle.resize(disk.size, 0)?)
    };
    let grown = match holder.map(|domain| Drive::at(domain, path)).transpose()?.flatten() {
        Some(drive) if drive.is_live() => drive.grow(disk.size),
        _ => check_unused(libvirt, path, holder).and_then(|()| as_volume(libvirt, path, resize)),
    };
    grown.map_err(|fault| fault.while_doing(&format!("cannot grow {path}")))
}

/// A file that is in no pool is given one that lasts for this call.
fn as_volume(libvirt: &Connect, path: &str, work: impl Fn(&volumes::Volume) -> Result<(), Fault>) -> Result<(), Fault> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    // A killed agent may have left it.
    found(libvirt.lookup_storage_pool_by_name(PASSING_POOL))?.map(|pool| pool.destroy()).transpose()?;
    let run = || work(&volumes::at(libvirt, path)?.ok_or_else(|| missing(path))?);
    if found(libvirt.lookup_storage_pool_by_target_path(folder_of(path)))?.is_some() {
        return run();
    }
    let pool = pools::start_transient(libvirt, PASSING_POOL, folder_of(path), 0)?;
    run().and(pool.destroy().map_err(Fault::from))
}

/// `None` unless it is a file of a running pool.
fn deletable(libvirt: &Connect, path: &str) -> Result<Option<Located>, Fault> {
    if path.starts_with("/dev/") || is_device(path) { Ok(None) } else { disks::locate(libvirt, path) }
}

/// For an extra disk's tombstone. Returns a remark if it is left.
pub fn remove(context: &Context, libvirt: &Connect, path: &str) -> Result<String, Fault> {
    let users = Users::of_volumes(libvirt, |_| false)?;
    match users.of_file(libvirt, path)? {
        Some(user) => Err(DriverError::InUse { name: path.into(), user }.into()),
        None => delete(context, libvirt, path, &users),
    }
}

fn delete(context: &Context, libvirt: &Connect, path: &str, users: &Users) -> Result<String, Fault> {
    match (deletable(libvirt, path)?, users.may_be_incomplete()) {
        (None, _) if !fs::exists(path).unwrap_or(true) => {}
        (None, _) => return Ok(format!("{path} stays, as Steading deletes only the files of a running pool")),
        (_, Some(disk)) => {
            return Ok(format!("{path} stays, as the agent cannot read {disk} to see what it is built on"));
        }
        (Some(disk), None) => drop(found(disk.volume.handle.delete(0))?),
    }
    let _ = fs::remove_file(note(context, path));
    Ok(String::new())
}

/// Of a machine that is being deleted. `before` is from when all that go with it were still there, since the disks
/// that they keep may be built on this one, and `after` is without them.
pub fn remove_boot_disk(
    context: &Context,
    libvirt: &Connect,
    path: &str,
    saved: Option<&Element>,
    [before, after]: [&Users; 2],
) -> Result<String, Fault> {
    // Another file may have been given that path since.
    if saved.and_then(|saved| Part::Boot.find(saved)).map(definition::path).as_deref() != Some(path) {
        let is_there = fs::exists(path).unwrap_or(true);
        return Ok(if is_there {
            format!("{path} stays, as it is no longer the VM's boot disk")
        } else {
            String::new()
        });
    }
    match after.of_file(libvirt, path)?.or_else(|| before.overlay_on(path)) {
        Some(user) => Ok(format!("{path} stays, as {user} uses it")),
        None => delete(context, libvirt, path, before),
    }
}
