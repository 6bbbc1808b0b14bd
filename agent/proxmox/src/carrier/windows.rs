//! Reading and writing a stretch of a volume as its guest sees it. qemu-img does it, whatever the storage and format.

use crate::node::{Loose, Result, escape};
use crate::vm::Vm;
use crate::vm::drive::Drive;
use crate::{Proxmox, failed};
use serde_json::json;
use std::path::Path;
use steading_driver::DriverError;
use tokio::process::Command;

pub struct Volume {
    id: String,
    path: String,
    format: String,
    pub size: u64,
}

async fn run(program: &str, arguments: &[&str]) -> std::result::Result<(), String> {
    let mut command = Command::new(program);
    command.args(arguments).kill_on_drop(true);
    let output = command.output().await.map_err(|error| format!("cannot run {program}: {error}"))?;
    if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).trim().into()) }
}

impl Volume {
    pub async fn of(proxmox: &Proxmox, vm: &Vm, drive: &Drive) -> Result<Self> {
        let path = format!("/nodes/{}/storage/{}/content/{}", vm.node, escape(drive.storage()), escape(drive.volume()));
        let found = proxmox.node.get(&path).await?;
        let path = found["path"].text();
        let volume = Self {
            id: drive.volume().into(),
            path: proxmox.node.options.path(&path).to_string_lossy().into(),
            format: found["format"].text(),
            size: found["size"].number(),
        };
        if !path.starts_with('/') {
            return Err(volume
                .failure("it is neither a file nor a device of the node; use another `storage` for the move".into()));
        }
        Ok(volume)
    }

    fn failure(&self, why: String) -> DriverError {
        DriverError::Failed(format!("cannot copy {}: {why}", self.id))
    }

    /// As qemu-img names it.
    async fn stretch(&self, offset: u64, length: usize) -> Result<String> {
        // Proxmox deactivates a stopped VM's logical volumes.
        let is_device = self.path.starts_with("/dev/");
        if is_device && !Path::new(&self.path).exists() {
            run("lvchange", &["--activate", "y", "--ignoreactivationskip", &self.path])
                .await
                .map_err(|why| self.failure(why))?;
        }
        let file = json!({"driver": if is_device { "host_device" } else { "file" }, "filename": self.path});
        Ok(format!(
            "json:{}",
            json!({"driver": "raw", "offset": offset, "size": length, "file": {"driver": self.format, "file": file}})
        ))
    }

    pub async fn read(&self, scratch: &Path, offset: u64, length: usize) -> Result<Vec<u8>> {
        if length == 0 {
            return Ok(Vec::new());
        }
        let (source, copy) =
            (self.stretch(offset, length).await?, tempfile::NamedTempFile::new_in(scratch).map_err(failed)?);
        let target = copy.path().to_string_lossy();
        run("qemu-img", &["convert", "-O", "raw", &source, &target]).await.map_err(|why| self.failure(why))?;
        tokio::fs::read(copy.path()).await.map_err(failed)
    }

    /// Writes no zeros over zeros, so that a thin volume stays thin.
    pub async fn write(&self, scratch: &Path, offset: u64, bytes: Vec<u8>) -> Result<()> {
        let present = self.read(scratch, offset, bytes.len()).await?;
        if present == bytes {
            return Ok(());
        }
        let (target, copy) =
            (self.stretch(offset, bytes.len()).await?, tempfile::NamedTempFile::new_in(scratch).map_err(failed)?);
        tokio::fs::write(copy.path(), bytes).await.map_err(failed)?;
        let is_blank = steading_driver::carrier::extents(&present).is_empty();
        // Unlike the default cache mode, this one flushes at the end.
        let options = ["convert", "-n", "-t", "writeback", "-f", "raw", "-O", "raw"]
            .into_iter()
            .chain(is_blank.then_some("--target-is-zero"));
        let source = copy.path().to_string_lossy();
        run("qemu-img", &options.chain([&*source, &target]).collect::<Vec<_>>()).await.map_err(|why| self.failure(why))
    }
}
