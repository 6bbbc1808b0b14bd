//! Installer images, which are copied from the cache into a storage that takes ISOs and shared by all machines.

use super::{Job, Work};
use crate::node::{Loose, Result};
use crate::vm::Vm;
use std::path::{Path, PathBuf};
use std::time::Duration;
use steading_driver::DriverError;
use steading_model::Hasher;
use steading_model::target::Image;

const PREFIX: &str = "steading-";
/// Another stack's machine may be about to get one that was just copied.
const YOUTH: Duration = Duration::from_secs(60);

/// It follows from the spec alone, so that drift can be seen without fetching anything.
pub fn iso_name(image: &Image) -> String {
    let mut hasher = Hasher::like("");
    hasher.update(image.url().filter(|_| image.digest.is_empty()).unwrap_or(&image.digest).as_bytes());
    format!("{PREFIX}{}.iso", &hasher.finish()["sha256:".len()..][..24])
}

impl Job<'_> {
    /// The image, with the volume and the file that it is to be.
    async fn iso(&self) -> Result<Option<(&Image, String, PathBuf)>> {
        let Some(image) = &self.machine.cdrom else { return Ok(None) };
        let none = || DriverError::Failed(format!("no storage of the node {} takes ISO images", self.here));
        let storage = &self.storages().await?.for_isos.first().ok_or_else(none)?.platform_name;
        let name = iso_name(image);
        Ok(Some((image, format!("{storage}:iso/{name}"), self.iso_folder(storage).await?.join(name))))
    }

    pub(super) async fn stage_cdrom(&self) -> Result<()> {
        match self.iso().await? {
            Some((image, _, path)) if !path.exists() => self.step.fetch(&self.proxmox.images, image).await.map(drop),
            _ => Ok(()),
        }
    }

    /// Its volume, or nothing if the machine has none.
    pub(super) async fn cdrom(&self, vm: &Vm) -> Result<String> {
        let Some((image, volume, path)) = self.iso().await? else { return Ok(String::new()) };
        let _turn = self.proxmox.queues.for_file(&volume).await;
        if !path.exists() && vm.node == self.here {
            let (cached, target) = (self.step.fetch(&self.proxmox.images, image).await?, path.clone());
            self.step.doing("copying its CD-ROM");
            let copied = tokio::task::spawn_blocking(move || copy(&cached.path, &target)).await;
            copied
                .unwrap_or_else(|error| Err(error.into()))
                .map_err(|error| DriverError::Failed(format!("cannot write {}: {error}", path.display())))?;
        }
        Ok(volume)
    }
}

/// Proxmox does not list the partial file, and the next attempt overwrites it.
fn copy(from: &Path, to: &Path) -> std::io::Result<()> {
    let partial = to.with_extension("partial");
    to.parent().map(std::fs::create_dir_all).transpose()?;
    let copied = std::fs::copy(from, &partial).and_then(|_| std::fs::File::open(&partial)?.sync_all());
    copied.and_then(|()| std::fs::rename(&partial, to)).inspect_err(|_| drop(std::fs::remove_file(&partial)))
}

impl Work<'_> {
    async fn iso_folder(&self, storage: &str) -> Result<PathBuf> {
        let configs = self.node.get("/storage").await?;
        let config = configs.items().iter().find(|config| config["storage"] == storage);
        let config = config.ok_or_else(|| DriverError::Missing { kind: "storage", name: storage.into() })?;
        let folders = config["content-dirs"].text();
        let folder = folders.split(',').find_map(|entry| entry.strip_prefix("iso=")).unwrap_or("template/iso");
        Ok(self.node.options.path(&config["path"].text()).join(folder.trim_start_matches('/')))
    }

    /// Other nodes' VMs may use one on a shared storage, so that is left.
    pub(super) async fn own_isos(&self) -> Result<Vec<PathBuf>> {
        let Some(storage) = self.storages().await?.for_isos.first().filter(|storage| !storage.shared) else {
            return Ok(Vec::new());
        };
        let files = std::fs::read_dir(self.iso_folder(&storage.platform_name).await?).into_iter().flatten().flatten();
        let is_ours = |name: &str| {
            let hash = name.strip_prefix(PREFIX).and_then(|rest| rest.strip_suffix(".iso"));
            hash.is_some_and(|hash| hash.len() == 24 && hash.bytes().all(|byte| byte.is_ascii_hexdigit()))
        };
        Ok(files.filter(|file| is_ours(&file.file_name().to_string_lossy())).map(|file| file.path()).collect())
    }

    /// `vms` are all of this node's. What a snapshot has in its drive is not shown, so one keeps them all.
    pub(super) fn collect_isos(&self, isos: Vec<PathBuf>, vms: &[Vm]) {
        for path in isos {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let uses_it = |vm: &Vm| {
                let mut values = vm.saved.values().chain(vm.live.values());
                values.any(|value| value.contains(&*name)) || (vm.mark.built && vm.saved.contains_key("parent"))
            };
            let age = path.metadata().and_then(|file| file.modified()).ok().and_then(|time| time.elapsed().ok());
            if !vms.iter().any(uses_it) && age.is_some_and(|age| age > YOUTH) {
                let _ = std::fs::remove_file(&path);
            }
        }
    }
}
