//! Changing a disk's storage. The source is deleted only once its copy is whole and in use.
//!
//! After a crash there can be two copies, and the spec may since have named either storage. The one that counts is the
//! one in the domain's drive, and the domain's notes say whether the other is of our making. For a disk with no domain,
//! an empty file beside a copy says that it does not count.

use super::connections::found;
use super::definition::{self, file_name};
use super::disks::{self, Disk, Located};
use super::drives::{Drive, POLL};
use super::job::Job;
use super::notes::Notes;
use super::users::Users;
use super::{Fault, host, pools, volumes};
use std::os::unix::fs::MetadataExt;
use std::thread::sleep;
use steading_driver::{DriverError, Step};
use steading_model::Size;
use virt::connect::Connect;
use virt::storage_pool::StoragePool;

pub const DEFINITIONS_FOLDER: &str = "/etc/libvirt/qemu";

pub fn void_marker(volume: &str) -> String {
    format!("{volume}.void")
}

struct Relocation<'a> {
    libvirt: &'a Connect,
    job: &'a Job,
    disk: &'a Disk<'a>,
    home: StoragePool,
    /// The path that the disk is to have.
    destination: String,
}

/// Returns the disk, which is then in its storage and in none of the earlier ones. `None` if it is nowhere.
pub fn bring_home(
    libvirt: &Connect,
    job: &Job,
    disk: &Disk<'_>,
    mut drive: Option<Drive<'_>>,
) -> Result<Option<Located>, Fault> {
    let home = pools::open(libvirt, disk.storage)?;
    let destination = format!("{}/{}", pools::folder(&home)?, disk.name);
    let relocation = Relocation { libvirt, job, disk, home, destination };
    if let Some(copying) = &drive
        && copying.mirror().is_some_and(|path| file_name(&path) == disk.name && path != relocation.destination)
        && !disk.earlier.is_empty()
    {
        copying.cancel_mirror()?;
        if copying.again()?.is_live() {
            copying.end_doubt()?;
        }
        drive = Some(copying.again()?);
    }
    let pools = relocation.pools(drive.is_some())?;
    let mut copies = relocation.copies(&pools, drive.is_some())?;
    let current = match &drive {
        Some(drive) => relocation.in_drive(drive, &copies)?,
        None => relocation.that_counts(&copies)?,
    };
    let Some(current) = current else { return Ok(None) };
    if let Some(drive) = &drive {
        drive.save_path(&current.volume.path)?;
    }
    let was_expected = copies.iter().any(|copy| copy.volume.path == current.volume.path);
    copies.retain(|copy| copy.volume.path != current.volume.path);
    if let Some(twin) = copies.iter().find(|copy| is_same_file(&copy.volume.path, &current.volume.path)) {
        return Err(Fault::failed(format!("{} and {} are one file", twin.volume.path, current.volume.path)));
    }
    if !copies.is_empty() && (!was_expected || drive.as_ref().map_or(Ok(false), Drive::is_in_doubt)?) {
        return Err(ambiguous(&current, &copies[0]));
    }
    let mirror = drive.as_ref().and_then(Drive::mirror);
    let (mirrored, stale): (Vec<_>, _) =
        copies.into_iter().partition(|copy| Some(&copy.volume.path) == mirror.as_ref());
    for copy in &stale {
        // Someone may have put a backup in the drive, and then the other is the original.
        if copy.volume.size > 0 && !drive.as_ref().map_or(Ok(true), |drive| drive.accounts_for(&copy.volume.path))? {
            return Err(ambiguous(&current, copy));
        }
        relocation.discard(copy)?;
    }
    if !disk.earlier.is_empty() {
        drive.iter().filter(|_| mirrored.is_empty()).try_for_each(Drive::end_doubt)?;
        pools.iter().try_for_each(|pool| relocation.unmark(pool))?;
    }
    if current.volume.path == relocation.destination {
        drive.iter().filter(|_| !disk.earlier.is_empty()).try_for_each(|drive| drive.note_copies(&[]))?;
        return Ok(Some(current));
    }
    let moved = relocation.carry(&current, drive.as_ref(), !mirrored.is_empty());
    if moved.is_ok() || matches!(relocation.copy_at_home(), Ok(None)) {
        drive.iter().try_for_each(|drive| drive.note_copies(&[]))?;
    }
    let storage = &disk.storage.platform_name;
    moved.map(Some).map_err(|fault| fault.while_doing(&format!("cannot move {} to {storage}", disk.name)))
}

fn is_same_file(one: &str, other: &str) -> bool {
    let identity = |path| std::fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    identity(one).is_some_and(|one| Some(one) == identity(other))
}

fn ambiguous(one: &Located, other: &Located) -> Fault {
    let (one, other) = (&one.volume.path, &other.volume.path);
    Fault::failed(format!("the disk is at both {one} and {other}; take away the one that does not count"))
}

impl Relocation<'_> {
    /// Its storage and the earlier ones. With no drive to go by, one that cannot be read may hold the copy that counts.
    fn pools(&self, has_drive: bool) -> Result<Vec<StoragePool>, Fault> {
        let mut pools = vec![self.home.clone()];
        for earlier in self.disk.earlier.iter().filter(|it| it.platform_name != self.disk.storage.platform_name) {
            match pools::open(self.libvirt, earlier) {
                Ok(pool) => pools.push(pool),
                Err(Fault(DriverError::Missing { .. })) if has_drive || !self.job.task.complete => {}
                Err(Fault(DriverError::Failed(_))) if has_drive => {}
                Err(fault) => return Err(fault.while_doing(&format!("cannot look for {}", self.disk.name))),
            }
        }
        Ok(pools)
    }

    fn copies(&self, pools: &[StoragePool], has_drive: bool) -> Result<Vec<Located>, Fault> {
        let find = if has_drive || pools.len() > 1 { volumes::find_afresh } else { volumes::find };
        let copy =
            |pool: &StoragePool| Ok(find(pool, &self.disk.name)?.map(|volume| Located { pool: pool.clone(), volume }));
        pools.iter().map(copy).filter_map(Result::transpose).collect()
    }

    fn in_drive(&self, drive: &Drive<'_>, copies: &[Located]) -> Result<Option<Located>, Fault> {
        if let Some(copy) = copies.iter().find(|copy| copy.volume.path == drive.path) {
            return Ok(Some(copy.clone()).filter(|copy| copy.volume.size > 0));
        }
        if let Some(elsewhere) = disks::locate(self.libvirt, &drive.path)? {
            return Ok(Some(elsewhere));
        }
        if copies.is_empty() && !drive.is_live() && (drive.path == self.destination || !self.job.task.complete) {
            return Ok(None);
        }
        Err(Fault::failed(format!(
            "the VM's disk {} is in no pool that is running: is it mounted? If the file is elsewhere, \
             `virsh edit` the VM to say where",
            drive.path
        )))
    }

    fn that_counts(&self, copies: &[Located]) -> Result<Option<Located>, Fault> {
        let (mut void, mut valid) = (Vec::new(), Vec::new());
        for copy in copies.iter().filter(|copy| copy.volume.size > 0) {
            let is_void = volumes::find_afresh(&copy.pool, &void_marker(&self.disk.name))?.is_some();
            if is_void { &mut void } else { &mut valid }.push(copy);
        }
        match (valid.as_slice(), void.as_slice()) {
            ([], []) => Ok(None),
            ([only], _) => Ok(Some((*only).clone())),
            // The source is marked only when its copy is whole.
            ([], [either, _]) => self.unmark(&either.pool).map(|()| Some((*either).clone())),
            ([], [partial, ..]) => Err(Fault::failed(format!(
                "only the unfinished copy {} can be found: is the disk's earlier storage mounted?",
                partial.volume.path
            ))),
            ([one, other, ..], _) => Err(ambiguous(one, other)),
        }
    }

    fn mark(&self, pool: &StoragePool) -> Result<(), Fault> {
        let name = void_marker(&self.disk.name);
        volumes::replace(self.libvirt, pool, &name, |_| Ok(()))?;
        volumes::flush(&format!("{}/{name}", pools::folder(pool)?));
        Ok(())
    }

    fn unmark(&self, pool: &StoragePool) -> Result<(), Fault> {
        if let Some(marker) = volumes::find(pool, &void_marker(&self.disk.name))? {
            found(marker.handle.delete(0))?;
            volumes::flush(&pools::folder(pool)?);
        }
        Ok(())
    }

    /// Refuses a copy that any domain refers to, which is the last guard of the one that counts.
    fn discard(&self, copy: &Located) -> Result<(), Fault> {
        // libvirt does not flush the folder, so a power cut could bring back a definition that names this copy.
        volumes::flush(DEFINITIONS_FOLDER);
        volumes::flush(&pools::folder(&self.home)?);
        let mut users = Users::of_volumes(self.libvirt, |_| false)?;
        loop {
            match users.delete_if_unused(&copy.pool, &copy.volume) {
                // libvirt goes on with a copy that a killed agent began, for however long that takes.
                Err(Fault(DriverError::Unavailable(why))) if why.contains("is still being allocated") => sleep(POLL),
                Ok(Some(user)) => return Err(DriverError::InUse { name: copy.volume.path.clone(), user }.into()),
                other => return other.map(drop),
            }
        }
    }

    fn copy_at_home(&self) -> Result<Option<Located>, Fault> {
        Ok(volumes::find(&self.home, &self.disk.name)?.map(|volume| Located { pool: self.home.clone(), volume }))
    }

    fn report(&self, done: u64, total: u64) {
        self.job.transferring(format!("moving to {}", self.disk.storage.platform_name), done, total);
    }

    fn carry(&self, source: &Located, drive: Option<&Drive<'_>>, is_begun: bool) -> Result<Located, Fault> {
        if let Some(domain) = drive.map(|drive| drive.domain) {
            let notes = Notes::of(&definition::saved(domain)?);
            let in_ours = notes.whole_snapshots().any(|snapshot| snapshot.disks.contains(&source.volume.path));
            if in_ours || domain.num_snapshots(0)? > 0 {
                return Err(Fault::failed("a copy would lose its snapshots; delete them first"));
            }
        }
        disks::check_unused(self.libvirt, drive.map(|drive| drive.domain), std::slice::from_ref(source))?;
        drive.iter().try_for_each(|drive| drive.note_copies(&[&source.volume.path, &self.destination]))?;
        self.report(0, 0);
        match drive {
            Some(drive) if drive.is_live() => self.mirror(drive, is_begun)?,
            Some(drive) => {
                self.copy(source)?;
                drive.save_path(&self.destination)?;
                if drive.again()?.path != self.destination {
                    return Err(DriverError::Unavailable("the machine was started meanwhile".into()).into());
                }
            }
            None => {
                self.mark(&self.home)?;
                self.copy(source).inspect_err(|_| {
                    if matches!(self.copy_at_home(), Ok(None)) {
                        drop(self.unmark(&self.home));
                    }
                })?;
                self.mark(&source.pool)?;
                self.unmark(&self.home)?;
            }
        }
        let moved =
            self.copy_at_home()?.ok_or(DriverError::Missing { kind: "volume", name: self.destination.clone() })?;
        self.discard(source)?;
        self.unmark(&source.pool)?;
        self.job.transferring("preparing", 0, 0);
        Ok(moved)
    }

    /// libvirt deletes a copy that fails.
    fn copy(&self, source: &Located) -> Result<(), Fault> {
        let allocated =
            |path| self.libvirt.lookup_storage_vol_by_path(path).and_then(|it| it.info()).map_or(0, |it| it.allocation);
        let total = allocated(&source.volume.path) + allocated(&source.volume.backing);
        std::thread::scope(|scope| {
            let copying = scope.spawn(|| volumes::copy(&source.volume, &self.home, "qcow2"));
            while !copying.is_finished() {
                self.report(allocated(&self.destination).min(total), total);
                sleep(POLL);
            }
            copying.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    fn mirror(&self, drive: &Drive<'_>, is_begun: bool) -> Result<(), Fault> {
        let run = || definition::live(drive.domain).map(|live| live.map(|live| live.attribute("", "id")));
        let first_run = run()?;
        match drive.mirror() {
            _ if is_begun => {}
            // Its file has been deleted.
            Some(path) if path == self.destination => drive.cancel_mirror()?,
            Some(path) => return Err(Fault::failed(format!("someone else is copying it to {path}"))),
            None => {}
        }
        let ended = (|| {
            if !is_begun {
                volumes::ensure_disk(&self.home, &self.disk.name, drive.size()?, None)?;
                drive.start_mirror(&self.destination)?;
            }
            drive.finish_mirror(|done, total| {
                self.report(done, total);
                if self.job.superseded.is_cancelled() { Err(Step::overtaken().into()) } else { Ok(()) }
            })
        })();
        if drive.again()?.mirror().as_ref() == Some(&self.destination) {
            // The mirror goes on, for the next pass to take up or cancel.
            if self.job.superseded.is_cancelled() {
                return Err(Step::overtaken().into());
            }
            drive.cancel_mirror()?;
        }
        if drive.again()?.path == self.destination {
            return drive.save_path(&self.destination).and_then(|()| drive.end_doubt());
        }
        if run()? != first_run {
            return Err(DriverError::Unavailable("the machine was stopped meanwhile".into()).into());
        }
        drive.end_doubt()?;
        let free = host::free_space(&self.destination).map(|free| format!(" with {} free there", Size(free)));
        self.copy_at_home()?.iter().try_for_each(|partial| self.discard(partial))?;
        ended?;
        Err(Fault::failed(format!("the copy broke off{}; the machine runs on as it was", free.unwrap_or_default())))
    }
}
