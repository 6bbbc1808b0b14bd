//! A volume in one of a domain's drives, and the block jobs on it.

use super::definition::{self, devices, devices_mut, file_name, holds, set_source};
use super::notes::Notes;
use super::tree::{Element, element};
use super::{Fault, ffi};
use std::thread::sleep;
use std::time::Duration;
use virt::domain::Domain;
use virt::sys;

pub const POLL: Duration = Duration::from_millis(100);

pub struct Drive<'a> {
    pub domain: &'a Domain,
    /// The copy that counts: the one that QEMU has open, or else the one that it will open.
    pub path: String,
    /// As the running machine has it.
    live: Option<Element>,
}

impl<'a> Drive<'a> {
    pub fn find(domain: &'a Domain, volume: &str) -> Result<Option<Self>, Fault> {
        Self::first(domain, |device| holds(device, volume))
    }

    /// For an adopted disk, whose name says nothing.
    pub fn at(domain: &'a Domain, path: &str) -> Result<Option<Self>, Fault> {
        Self::first(domain, |device| definition::path(device) == path)
    }

    fn first(domain: &'a Domain, is_it: impl Fn(&Element) -> bool) -> Result<Option<Self>, Fault> {
        let drive = |definition: &Element| devices(definition).find(|device| is_it(device)).cloned();
        let live = definition::live(domain)?.as_ref().and_then(drive);
        let found = if live.is_some() { live.clone() } else { drive(&definition::saved(domain)?) };
        Ok(found.map(|found| Self { domain, path: definition::path(&found), live }))
    }

    /// As it is now.
    pub fn again(&self) -> Result<Self, Fault> {
        Self::find(self.domain, self.volume())?.ok_or_else(|| Fault::failed(format!("{} was detached", self.path)))
    }

    fn volume(&self) -> &str {
        file_name(&self.path)
    }

    pub fn is_live(&self) -> bool {
        self.live.is_some()
    }

    fn attribute(&self, path: &str, name: &str) -> String {
        self.live.as_ref().map(|live| live.attribute(path, name)).unwrap_or_default()
    }

    fn target(&self) -> String {
        self.attribute("target", "dev")
    }

    /// Where a block job is copying it to.
    pub fn mirror(&self) -> Option<String> {
        self.live.as_ref()?.find("mirror").map(definition::source)
    }

    pub fn size(&self) -> Result<u64, Fault> {
        Ok(self.domain.block_info(&self.target(), 0)?.capacity)
    }

    /// The same call would shrink it.
    pub fn grow(&self, size: u64) -> Result<(), Fault> {
        if self.size()? < size {
            self.domain.block_resize(&self.target(), size, sys::VIR_DOMAIN_BLOCK_RESIZE_BYTES)?;
        }
        Ok(())
    }

    fn edit_saved(&self, edit: impl Fn(&mut Element)) -> Result<(), Fault> {
        let saved = definition::saved(self.domain)?;
        let mut edited = saved.clone();
        devices_mut(&mut edited).filter(|device| holds(device, self.volume())).for_each(edit);
        if edited == saved { Ok(()) } else { definition::save(self.domain, &edited) }
    }

    pub fn save_path(&self, path: &str) -> Result<(), Fault> {
        self.edit_saved(|disk| {
            if definition::source(disk) != path {
                set_source(disk, path);
            }
        })
    }

    /// Begins to copy it, with all that it is built on, into an empty qcow2 volume.
    pub fn start_mirror(&self, path: &str) -> Result<(), Fault> {
        let Some(live) = &self.live else { return Ok(()) };
        // At the pivot libvirt changes the saved definition too, but only if the drive has the same name there.
        // So a change of bus that awaits a restart is taken back. The machine's own step saves it again.
        self.edit_saved(|disk| {
            if disk.attribute("target", "dev") != self.target() {
                ["driver", "target", "address"].iter().for_each(|name| disk.copy(live, name));
            }
        })?;
        let destination = element("disk")
            .with("type", "file")
            .child(element("driver").with("type", "qcow2"))
            .child(element("source").with("file", path));
        ffi::start_block_copy(self.domain, &self.target(), &destination.to_string())
    }

    /// Waits for the job and switches to its copy, unless `progress` fails. However it ends, [`Self::again`] tells
    /// which copy is in use.
    pub fn finish_mirror(&self, progress: impl Fn(u64, u64) -> Result<(), Fault>) -> Result<(), Fault> {
        while let Some((done, total)) = ffi::block_job_progress(self.domain, &self.target())? {
            progress(done, total)?;
            if self.again()?.attribute("mirror", "ready") == "yes" {
                self.edit_notes(|notes| notes.switching.insert(self.path.clone()))?;
                return ffi::end_block_job(self.domain, &self.target(), sys::VIR_DOMAIN_BLOCK_JOB_ABORT_PIVOT);
            }
            sleep(POLL);
        }
        Ok(())
    }

    /// Whether the guest may have written to a copy that the drive does not name: the switch was ordered, and nobody
    /// saw how it ended. libvirt saves the new path only afterwards, and not at all if it is down when QEMU exits.
    pub fn is_in_doubt(&self) -> Result<bool, Fault> {
        Ok(self.mirror().is_none() && Notes::of(&definition::saved(self.domain)?).switching.contains(&self.path))
    }

    pub fn end_doubt(&self) -> Result<(), Fault> {
        self.edit_notes(|notes| notes.switching.extract_if(.., |path| file_name(path) == self.volume()).count() > 0)
    }

    /// Says, before a copy is made, between which paths. With none, that the change of storage has ended.
    pub fn note_copies(&self, paths: &[&str]) -> Result<(), Fault> {
        self.edit_notes(|notes| {
            let before = notes.copies.clone();
            notes.copies.retain(|path| file_name(path) != self.volume());
            notes.copies.extend(paths.iter().map(|path| (*path).into()));
            notes.copies != before
        })
    }

    /// Whether a change of storage has made or left both this copy and the one in the drive.
    pub fn accounts_for(&self, path: &str) -> Result<bool, Fault> {
        let copies = Notes::of(&definition::saved(self.domain)?).copies;
        Ok(copies.contains(path) && copies.contains(&self.path))
    }

    /// `edit` says whether it has changed them.
    fn edit_notes(&self, edit: impl FnOnce(&mut Notes) -> bool) -> Result<(), Fault> {
        let mut notes = Notes::of(&definition::saved(self.domain)?);
        if edit(&mut notes) { notes.write(self.domain) } else { Ok(()) }
    }

    pub fn cancel_mirror(&self) -> Result<(), Fault> {
        let cancelled = ffi::end_block_job(self.domain, &self.target(), 0);
        if self.again()?.mirror().is_some() { cancelled } else { Ok(()) }
    }
}
