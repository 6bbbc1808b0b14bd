//! Finding a volume on the node, for qemu-img to read and write.

use crate::Proxmox;
use crate::node::{Loose, Result, escape};
use crate::vm::Vm;
use crate::vm::drive::Drive;
use std::path::Path;
use steading_driver::DriverError;
use steading_driver::carrier::GuestDisk;

pub struct Volume<'a> {
    disk: GuestDisk<'a>,
    pub size: u64,
}

impl<'a> Volume<'a> {
    pub async fn of(proxmox: &'a Proxmox, vm: &Vm, drive: &Drive) -> Result<Self> {
        let path = format!("/nodes/{}/storage/{}/content/{}", vm.node, escape(drive.storage()), escape(drive.volume()));
        let found = proxmox.node.get(&path).await?;
        let (name, path) = (drive.volume().to_owned(), found["path"].text());
        if !path.starts_with('/') {
            return Err(DriverError::Failed(format!(
                "cannot copy {name}: it is neither a file nor a device of the node; use another `storage` for the move"
            )));
        }
        let path = proxmox.node.options.path(&path).to_string_lossy().into();
        let disk = GuestDisk { name, path, format: found["format"].text(), scratch: &proxmox.scratch };
        Ok(Self { disk, size: found["size"].number() })
    }

    /// Proxmox deactivates a stopped VM's logical volumes.
    pub async fn activate(self) -> Result<GuestDisk<'a>> {
        let path = &self.disk.path;
        if path.starts_with("/dev/") && !Path::new(path).exists() {
            self.disk.run("lvchange", &["--activate", "y", "--ignoreactivationskip", path]).await?;
        }
        Ok(self.disk)
    }
}
