//! Who on the host uses which volume, pool or network.

use super::connections::found;
use super::domains::{self, Description};
use super::volumes::{self, Volume};
use super::{Fault, disks, pools};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use steading_driver::DriverError;
use virt::connect::Connect;
use virt::storage_pool::StoragePool;
use virt::sys;

/// libvirt follows no longer a chain of overlays.
pub const LONGEST_CHAIN: usize = 200;

#[derive(Default)]
pub struct Users {
    /// The VM's name, by real path, `POOL/VOLUME`, network or bridge.
    machines: BTreeMap<String, String>,
    /// The overlays' paths, by the real path of their base.
    overlays: BTreeMap<String, BTreeSet<String>>,
    /// A stopped VM's qcow2 disk that is in no pool and that we cannot read, so that it could be built on any base.
    unreadable: Option<String>,
}

/// Through symbolic links, as far as the agent may look.
pub fn real(path: &str) -> String {
    let resolved = Some(path).filter(|path| path.starts_with('/')).and_then(|path| fs::canonicalize(path).ok());
    resolved.map_or_else(|| path.into(), |path| path.to_string_lossy().into())
}

/// The backing file that a qcow2 header names.
fn backing_file(path: &str) -> io::Result<Option<String>> {
    let (file, mut offset, mut length, mut magic) = (File::open(path)?, [0; 8], [0; 4], [0; 4]);
    file.read_exact_at(&mut magic, 0)?;
    file.read_exact_at(&mut offset, 8)?;
    file.read_exact_at(&mut length, 16)?;
    if magic != *b"QFI\xfb" || offset == [0; 8] {
        return Ok(None);
    }
    let mut name = vec![0; u32::from_be_bytes(length).min(1023) as usize];
    file.read_exact_at(&mut name, u64::from_be_bytes(offset))?;
    Ok(Some(real(&Path::new(path).with_file_name("").join(&*String::from_utf8_lossy(&name)).to_string_lossy())))
}

impl Users {
    pub fn of_networks_and_pools(libvirt: &Connect) -> Result<Self, Fault> {
        Ok(Self::among_domains(libvirt, |_| false)?.0)
    }

    /// Also returns the qcow2 disks whose chain the definitions may not show.
    fn among_domains(
        libvirt: &Connect,
        ignored: impl Fn(&Description) -> bool,
    ) -> Result<(Self, BTreeSet<String>), Fault> {
        let (mut users, mut unexplored) = (Self::default(), BTreeSet::new());
        for (domain, live) in domains::all(libvirt)?.into_iter().filter(|(_, description)| !ignored(description)) {
            let saved = if live.active { domains::describe(&domain, sys::VIR_DOMAIN_XML_INACTIVE)? } else { None };
            let stopped = !live.active;
            for Description { name, sources, nics, .. } in saved.into_iter().chain([live]) {
                unexplored.extend(
                    sources.iter().filter(|source| stopped && source.qcow2).map(|source| real(&source.location)),
                );
                let used =
                    sources.iter().map(|source| real(&source.location)).chain(nics.into_iter().map(|nic| nic.device));
                users.machines.extend(used.map(|used| (used, name.clone())));
            }
        }
        Ok((users, unexplored))
    }

    /// Looks at every domain but those that are `ignored`, and at the files of every running pool.
    pub fn of_volumes(libvirt: &Connect, ignored: impl Fn(&Description) -> bool) -> Result<Self, Fault> {
        let (mut users, mut unexplored) = Self::among_domains(libvirt, ignored)?;
        for pool in libvirt.list_all_storage_pools(sys::VIR_CONNECT_LIST_STORAGE_POOLS_ACTIVE)? {
            pools::refresh(&pool);
            // Another stack's pool may go at this very moment.
            let volumes = volumes::all(&pool)
                .or_else(|fault| if pool.is_active().unwrap_or(false) { Err(fault) } else { Ok(Vec::new()) })?;
            for volume in volumes {
                unexplored.remove(&real(&volume.path));
                if !volume.backing.is_empty() {
                    users.overlays.entry(real(&volume.backing)).or_default().insert(volume.path);
                }
            }
        }
        for disk in unexplored.into_iter().filter(|disk| disk.starts_with('/')) {
            users.follow_chain(disk);
        }
        Ok(users)
    }

    fn follow_chain(&mut self, mut overlay: String) {
        for _ in 0..LONGEST_CHAIN {
            match backing_file(&overlay) {
                Ok(Some(base)) => {
                    self.overlays.entry(base.clone()).or_default().insert(std::mem::replace(&mut overlay, base));
                }
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    return self.unreadable = Some(overlay);
                }
                _ => return,
            }
        }
    }

    pub fn of(&self, pool: &StoragePool, volume: &Volume) -> Result<Option<String>, Fault> {
        Ok(self.machine(&format!("{}/{}", pool.name()?, volume.name)).or_else(|| self.of_path(&volume.path)))
    }

    /// It need be in no pool.
    pub fn of_file(&self, libvirt: &Connect, path: &str) -> Result<Option<String>, Fault> {
        let located = disks::locate(libvirt, path)?.or(disks::locate(libvirt, &real(path))?);
        located.map_or(Ok(self.of_path(path)), |disk| self.of(&disk.pool, &disk.volume))
    }

    fn of_path(&self, path: &str) -> Option<String> {
        self.machine(&real(path)).or_else(|| self.overlay_on(path))
    }

    fn machine(&self, location: &str) -> Option<String> {
        self.machines.get(location).map(|name| format!("the VM {name}"))
    }

    pub fn overlay_on(&self, path: &str) -> Option<String> {
        self.overlays.get(&real(path))?.first().map(|path| format!("the overlay {path}"))
    }

    /// Whether a base could have an overlay that [`Self::of`] does not know.
    pub fn may_be_incomplete(&self) -> Option<&str> {
        self.unreadable.as_deref()
    }

    /// Returns the user instead, if there is one.
    pub fn delete_if_unused(&mut self, pool: &StoragePool, volume: &Volume) -> Result<Option<String>, Fault> {
        let user = self.of(pool, volume)?;
        if user.is_none() {
            found(volume.handle.delete(0))?;
            self.overlays.entry(real(&volume.backing)).or_default().remove(&volume.path);
        }
        Ok(user)
    }

    pub fn check_unused(&self, name: &str, uses: impl Fn(&str) -> bool) -> Result<(), Fault> {
        let user = self.machines.iter().find(|(used, _)| uses(used));
        user.map_or(Ok(()), |(_, user)| {
            Err(DriverError::InUse { name: name.into(), user: format!("the VM {user}") }.into())
        })
    }
}
