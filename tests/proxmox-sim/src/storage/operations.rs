//! Allocating, copying and freeing volumes.
//!
//! Only simulated time passes under a storage's lock. The real work on files comes after it, so that a busy test
//! machine does not cause lock time-outs.

use std::fs;
use std::os::unix::fs::MetadataExt;

use super::image::Image;
use super::{Storage, StorageKind, Volume};
use crate::call::Call;
use crate::cluster::held;
use crate::error::Result;
use crate::faults::Stage;
use crate::locks::LockGuard;

/// Chosen so that twenty allocations at once outlast the 10 s wait for the lock.
const SECONDS_UNDER_LOCK: f64 = 0.6;
const COPY_BYTES_PER_SECOND: f64 = 200e6;

impl Call {
    fn work_on(&self, storage: &Storage) -> Result<LockGuard> {
        let lock = self.lock_storage(storage)?;
        self.spend(SECONDS_UNDER_LOCK)?;
        Ok(lock)
    }

    fn free_name(&self, storage: &Storage, owner: u32, format: &str) -> String {
        let volumes = self.volumes(storage);
        let stems: Vec<_> = volumes.iter().filter_map(|v| v.name.split_once('-')?.1.split('.').next()).collect();
        let number = (0..=stems.len()).find(|n| !stems.contains(&format!("{owner}-disk-{n}").as_str())).unwrap_or(0);
        with_extension(storage, &format!("vm-{owner}-disk-{number}"), format)
    }

    pub fn allocate(
        &self,
        storage: &Storage,
        owner: u32,
        name: Option<&str>,
        format: &str,
        size: u64,
    ) -> Result<Volume> {
        ensure!(storage.supports(format), "unsupported format '{format}'");
        let size = storage.round_up(size);
        let lock = self.work_on(storage)?;
        let name = name.map_or_else(|| self.free_name(storage, owner, format), str::to_owned);
        let legal = storage.has_files() || name.starts_with(&format!("vm-{owner}-"));
        ensure!(legal, "illegal name '{name}' - should be 'vm-{owner}-*'");
        let volume = self.disk_named(storage, None, owner, &name)?;
        if storage.kind == StorageKind::Lvm {
            let free = storage.capacity - self.used_space(storage);
            ensure!(free >= size, "not enough free space ({free} < {size})");
        }
        claim(&volume)?;
        drop(lock);
        Image { file: volume.file.clone(), format: volume.format }.create(size)?;
        Ok(volume)
    }

    pub fn allocate_cloud_init(&self, storage: &Storage, owner: u32, format: &str) -> Result<Volume> {
        let name = with_extension(storage, &format!("vm-{owner}-cloudinit"), format);
        self.allocate(storage, owner, Some(&name), format, 4 << 20)
    }

    pub fn link(&self, base: &Volume, owner: u32) -> Result<Volume> {
        let storage = &base.storage;
        let lock = self.work_on(storage)?;
        let name = self.free_name(storage, owner, "qcow2");
        let thin = storage.kind == StorageKind::LvmThin;
        let volume = self.disk_named(storage, (!thin).then(|| base.volname()), owner, &name)?;
        let backing = if thin {
            // A thin snapshot outlives its origin.
            let origin = format!(".origin-{}", base.file.metadata()?.ino());
            if !base.file.with_file_name(&origin).exists() {
                fs::hard_link(&base.file, base.file.with_file_name(&origin))?;
            }
            origin
        } else {
            format!("{}{}", if storage.has_files() { "../" } else { "" }, base.volname())
        };
        claim(&volume)?;
        drop(lock);
        Image::create_overlay(&volume.file, &backing, base.image().format)?;
        Ok(volume)
    }

    pub fn free(&self, volume: &Volume) -> Result<()> {
        let lock = self.work_on(&volume.storage)?;
        ensure!(!self.has_linked_clones(volume), "base volume '{}' is still in use by linked clones", volume.volname());
        drop(lock);
        if !volume.file.exists() {
            match volume.storage.kind {
                StorageKind::Lvm | StorageKind::LvmThin => {
                    let name = format!("{}/{}", volume.storage.group(), volume.name);
                    fail!("lvremove '{name}' error:   Failed to find logical volume \"{name}\"");
                }
                StorageKind::Rbd => {
                    fail!("rbd error: rbd: error opening image {}: (2) No such file or directory", volume.name)
                }
                _ => self.log(format!("disk image '{}' does not exist", volume.path)),
            }
            return Ok(());
        }
        volume.snapshots().iter().try_for_each(|snapshot| fs::remove_file(volume.snapshot_file(snapshot)))?;
        Ok(fs::remove_file(&volume.file)?)
    }

    /// For cleaning up, where a failure is only logged.
    pub fn discard<'a>(&self, volumes: impl IntoIterator<Item = &'a Volume>) {
        for error in volumes.into_iter().filter_map(|volume| self.free(volume).err()) {
            self.log(error.to_string());
        }
    }

    /// Gives a volume the next free name of another VM.
    pub fn hand_over(&self, volume: &Volume, owner: u32) -> Result<Volume> {
        let _lock = self.work_on(&volume.storage)?;
        let name = self.free_name(&volume.storage, owner, volume.format);
        rename(volume, self.disk_named(&volume.storage, volume.base.as_deref(), owner, &name)?)
    }

    /// Turns a template's volume into a base for linked clones, where the storage can.
    pub fn make_base(&self, volume: Volume) -> Result<Volume> {
        let (Some(rest), Some(owner)) = (volume.name.strip_prefix("vm-"), volume.owner) else { return Ok(volume) };
        if volume.storage.kind == StorageKind::Lvm {
            return Ok(volume);
        }
        let _lock = self.work_on(&volume.storage)?;
        rename(&volume, self.disk_named(&volume.storage, volume.base.as_deref(), owner, &format!("base-{rest}"))?)
    }

    /// Copies a disk's data into a new volume, which takes time and space, and is counted.
    /// That of a running VM is `mirrored` by its QEMU, and fails in other words.
    pub fn copy(&self, source: &Image, target: &Volume, format_seen: &str, mirrored: bool) -> Result<()> {
        let (data, size) = (source.data(), source.size().unwrap_or(0) as f64 / f64::from(1 << 20));
        let limit = self.number::<f64>("bwlimit").filter(|&kib| kib > 0.0);
        let seconds = 0.5 + data as f64 / limit.map_or(COPY_BYTES_PER_SECOND, |kib| kib * 1024.0);
        let progress = |part: f64| {
            self.log(format!("transferred {:.1} MiB of {size:.1} MiB ({:.2}%)", size * part, part * 100.0));
        };
        let transfer = || {
            self.log(format!("transferred 0.0 B of {size:.1} MiB (0.00%)"));
            self.reach(Stage::Copying)?;
            for quarter in [0.25, 0.5, 0.75] {
                self.spend(seconds / 3.0)?;
                progress(quarter);
            }
            let storage = &target.storage;
            if storage.kind != StorageKind::Lvm && self.used_space(storage) + data > storage.capacity {
                ensure!(!mirrored, "mirror: No space left on device (io-status: ok)");
                self.log("qemu-img: error while writing at byte 0: No space left on device");
                fail!("exit code 1");
            }
            source.copy_into(&target.image())
        };
        transfer().map_err(|error| {
            if mirrored {
                return error.prefixed("block job (mirror) error: ");
            }
            let root = self.cluster.root(&self.node);
            let from =
                source.file.strip_prefix(root).map_or(source.file.clone(), |path| std::path::Path::new("/").join(path));
            let limit = limit.map(|kib| format!("-r {kib}K ")).unwrap_or_default();
            error.prefixed(format!(
                "copy failed: command '/usr/bin/qemu-img convert -p -n {limit}-f {format_seen} -O {} {} {}' failed: ",
                target.format,
                from.display(),
                target.path
            ))
        })?;
        progress(1.0);
        let bytes = target.image().allocated();
        held(&self.cluster.records).counters.count(target.owner, |counts| {
            counts.disk_copies += 1;
            counts.bytes_copied += bytes;
        });
        Ok(())
    }
}

fn with_extension(storage: &Storage, stem: &str, format: &str) -> String {
    if storage.has_files() { format!("{stem}.{format}") } else { stem.to_owned() }
}

/// Takes a name by creating its file, still empty.
fn claim(volume: &Volume) -> Result<()> {
    let (group, name) = (volume.storage.group(), &volume.name);
    if volume.file.exists() {
        match volume.storage.kind {
            StorageKind::Dir | StorageKind::Nfs => fail!("disk image '{}' already exists", volume.path),
            StorageKind::Lvm | StorageKind::LvmThin => fail!(
                "lvcreate '{group}/{name}' error:   Logical Volume \"{name}\" already exists \
                 in volume group \"{group}\""
            ),
            StorageKind::Zfs => fail!("zfs error: cannot create '{group}/{name}': dataset already exists"),
            StorageKind::Rbd => fail!("rbd create '{name}' error: rbd: create error: (17) File exists"),
        }
    }
    volume.file.parent().map(fs::create_dir_all).transpose()?;
    Ok(fs::write(&volume.file, "")?)
}

fn rename(volume: &Volume, renamed: Volume) -> Result<Volume> {
    volume.size()?;
    claim(&renamed)?;
    fs::rename(&volume.file, &renamed.file)?;
    Ok(renamed)
}
