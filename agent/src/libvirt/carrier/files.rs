//! Reading and writing a machine's files through libvirt, a window at a time: its streams have no flow control.

use super::fence::Fence;
use super::roles::{self, Role};
use crate::libvirt::connections::found;
use crate::libvirt::definition::{self, devices, source};
use crate::libvirt::tree::Element;
use crate::libvirt::users::LONGEST_CHAIN;
use crate::libvirt::volumes::{self, Volume};
use crate::libvirt::{Fault, domains, ffi, pools};
use rustix::fs::{Advice, fadvise};
use std::fs::File;
use std::sync::{Mutex, PoisonError};
use steading_driver::DriverError;
use steading_driver::carrier::{WINDOW, extents};
use steading_model::target::{Object, Passage, Task};
use steading_proto::rpc::Part;
use virt::connect::Connect;
use virt::storage_pool::StoragePool;
use virt::stream::Stream;
use virt::sys;

const FIRMWARE_POOL: &str = "steading.nvram";

/// Runs `work` with the file's pool and its name there.
pub fn in_pool<T>(
    libvirt: &Connect,
    (role, path): &(Role, String),
    work: impl FnOnce(&StoragePool, &str) -> Result<T, Fault>,
) -> Result<T, Fault> {
    let (folder, name) = path.rsplit_once('/').unwrap_or_default();
    // libvirt reads and writes the firmware's files, which are in no pool, as volumes of one that lasts for this call.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = role.is_firmware().then(|| ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner));
    let pool = match found(libvirt.lookup_storage_pool_by_target_path(folder))? {
        Some(pool) => pool,
        None if role.is_firmware() => {
            // libvirt takes over a TPM's folder and files when the machine starts.
            let build = if *role == Role::Tpm { sys::VIR_STORAGE_POOL_CREATE_WITH_BUILD } else { 0 };
            pools::start_transient(libvirt, FIRMWARE_POOL, folder, build)?
        }
        None => return Err(Fault::failed(format!("the {role}, {path}, is in no running pool"))),
    };
    let done = work(&pool, name);
    if pool.name()? == FIRMWARE_POOL {
        pool.destroy()?;
    }
    done
}

pub fn existing(pool: &StoragePool, name: &str) -> Result<Volume, Fault> {
    volumes::find_afresh(pool, name)?.ok_or_else(|| DriverError::Missing { kind: "volume", name: name.into() }.into())
}

pub fn length(volume: &Volume) -> Result<u64, Fault> {
    Ok(volume.handle.info_flags(sys::VIR_STORAGE_VOL_GET_PHYSICAL)?.allocation)
}

/// On the old host, where the files themselves say what they are built on.
pub fn leaving(libvirt: &Connect, object: &Object, saved: &Element) -> Result<Vec<(Role, String)>, Fault> {
    let mut files = Vec::new();
    for mut file in roles::drives(object, saved) {
        for _ in 0..LONGEST_CHAIN {
            let backing = in_pool(libvirt, &file, existing)?.backing;
            files.push(file.clone());
            match file.0.base() {
                _ if backing.is_empty() => break,
                Some(base) => file = (base, backing),
                None => return Err(Fault::failed(format!("the {} has been made an overlay of {backing}", file.0))),
            }
        }
    }
    Ok(files.into_iter().chain(roles::firmware_files(saved)).collect())
}

/// On the new host, where the definition says so, which also keeps the bases from being collected.
pub fn arriving(object: &Object, saved: &Element) -> Vec<(Role, String)> {
    let boot = devices(saved).find(|device| Role::of(object, device) == Some(Role::Boot));
    let chain = std::iter::successors(boot, |overlay| overlay.find("backingStore")).skip(1).map(source);
    let bases = (1..).map(Role::Base).zip(chain).filter(|(_, path)| !path.is_empty());
    roles::drives(object, saved).into_iter().chain(bases).chain(roles::firmware_files(saved)).collect()
}

/// Only while nothing else can write to it.
pub fn locate(libvirt: &Connect, task: &Task, part: &Part) -> Result<(Role, String), Fault> {
    let (object, is_leaving) = (task.object(), task.passage() == Passage::Leaving);
    let (domain, description) = domains::existing(libvirt, object)?;
    let saved = definition::saved(&domain)?;
    let files = if is_leaving { leaving(libvirt, object, &saved)? } else { arriving(object, &saved) };
    let file = files.into_iter().find(|(role, _)| role.to_string() == part.role);
    let file = file.ok_or_else(|| Fault::failed(format!("it has no {}", part.role)))?;
    let is_still = match Fence::of(&saved).filter(|_| !description.active) {
        Some((Fence::Held, _)) => is_leaving,
        Some((Fence::Incomplete | Fence::Awaited, generation)) => !is_leaving && generation == object.generation,
        _ => false,
    };
    if is_still || (is_leaving && !file.0.changes()) {
        return Ok(file);
    }
    Err(Fault::failed(format!("it has been started or changed by hand while its {} was being copied", part.role)))
}

pub fn read(libvirt: &Connect, task: &Task, part: &Part, offset: u64) -> Result<Vec<u8>, Fault> {
    let file = locate(libvirt, task, part)?;
    let mut bytes = in_pool(libvirt, &file, |pool, name| {
        let volume = existing(pool, name)?;
        let wanted = length(&volume)?.saturating_sub(offset).min(WINDOW as u64);
        let bytes = if wanted == 0 { Vec::new() } else { volumes::download(libvirt, &volume, offset, wanted)? };
        // An early end would otherwise pass for the file's.
        (bytes.len() as u64 == wanted).then_some(bytes).ok_or_else(|| Fault::failed("it ends too early"))
    })
    .map_err(|fault| fault.while_doing(&format!("cannot read {}", file.1)))?;
    if offset == 0 && task.passage() == Passage::Leaving && !part.base.is_empty() {
        rebase(&mut bytes, &part.base)
            .ok_or_else(|| Fault::failed(format!("the header of {} has no room for its base's path", file.1)))?;
    }
    Ok(bytes)
}

/// Changes the backing file's name, which is the last thing in the first cluster of a qcow2 file.
fn rebase(head: &mut [u8], base: &str) -> Option<()> {
    const LONGEST_NAME: usize = 1023;
    let field = |at: usize, size: usize| {
        Some(head.get(at..at + size)?.iter().fold(0, |number, byte| number << 8 | usize::from(*byte)))
    };
    let (start, old_length, cluster) = (field(8, 8)?, field(16, 4)?, 1usize.checked_shl(field(20, 4)? as u32)?);
    (head.starts_with(b"QFI\xfb") && start > 0 && base.len() <= LONGEST_NAME).then_some(())?;
    let rest = head.get_mut(start..cluster)?;
    rest.get(old_length..old_length.max(base.len()))?.iter().all(|byte| *byte == 0).then_some(())?;
    rest[..old_length].fill(0);
    rest[..base.len()].copy_from_slice(base.as_bytes());
    head[16..20].copy_from_slice(&(base.len() as u32).to_be_bytes());
    Some(())
}

pub fn write(libvirt: &Connect, task: &Task, part: &Part, offset: u64, bytes: &[u8]) -> Result<(), Fault> {
    let file = locate(libvirt, task, part)?;
    in_pool(libvirt, &file, |pool, name| {
        if offset == 0 {
            return volumes::replace(libvirt, pool, name, |stream| send_sparse(stream, bytes));
        }
        if bytes.is_empty() {
            return Ok(());
        }
        volumes::upload(libvirt, &existing(pool, name)?.handle, offset, |stream| send_sparse(stream, bytes))
    })
    .map_err(|fault| fault.while_doing(&format!("cannot write {}", file.1)))
}

fn send_sparse(stream: &Stream, bytes: &[u8]) -> Result<(), Fault> {
    let mut sent = 0;
    for extent in extents(bytes).into_iter().chain(std::iter::once(bytes.len()..bytes.len())) {
        if extent.start > sent {
            ffi::send_hole(stream, (extent.start - sent) as u64)?;
        }
        sent = extent.end;
        volumes::send(stream, &bytes[extent])?;
    }
    Ok(())
}

pub fn flush(libvirt: &Connect, task: &Task, part: &Part) -> Result<u64, Fault> {
    let file = locate(libvirt, task, part)?;
    in_pool(libvirt, &file, |pool, name| {
        let Some(volume) = volumes::find_afresh(pool, name)? else { return Ok(0) };
        match File::open(&volume.path) {
            Ok(opened) => {
                opened.sync_all().map_err(|error| Fault::failed(format!("cannot write {}: {error}", volume.path)))?;
                // So that it is read back from the disk, and not from memory.
                let _ = fadvise(&opened, 0, None, Advice::DontNeed);
            }
            Err(_) => volumes::flush(&volume.path),
        }
        volumes::flush(volume.path.trim_end_matches(name));
        length(&volume)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn header(base: &str) -> Vec<u8> {
        let fields =
            [&b"QFI\xfb\0\0\0\x03"[..], &400u64.to_be_bytes(), &(base.len() as u32).to_be_bytes(), &[0, 0, 0, 9]];
        let mut head = fields.concat();
        head.resize(400, 7);
        head.extend(base.as_bytes());
        head.resize(512, 0);
        head.resize(1024, 7);
        head
    }

    #[test]
    fn an_overlay_gets_a_longer_or_shorter_name_for_its_base_but_only_within_its_first_cluster() {
        for base in ["/a", "/a/much/longer/path/to/the/base"] {
            let mut head = header("/pool/base");
            assert_eq!(rebase(&mut head, base).map(|()| head), Some(header(base)));
        }
        assert_eq!(rebase(&mut header("/pool/base"), &"x".repeat(113)), None);
        assert_eq!(rebase(&mut [0; 1024], "/a"), None);
    }
}
