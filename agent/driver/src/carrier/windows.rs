//! Reading and writing a stretch of a disk as its guest sees it. qemu-img does it, whatever the storage and format.

use super::{WINDOW, extents};
use crate::DriverError;
use serde_json::json;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use steading_model::target::Task;
use steading_proto::rpc::Part;
use tempfile::NamedTempFile;
use tokio::process::Command;

pub struct GuestDisk<'a> {
    /// For messages.
    pub name: String,
    /// Of a file or a block device.
    pub path: String,
    pub format: String,
    /// A folder for one window at a time.
    pub scratch: &'a Path,
}

impl GuestDisk<'_> {
    fn failure(&self, why: impl ToString) -> DriverError {
        DriverError::Failed(format!("cannot copy {}: {}", self.name, why.to_string()))
    }

    pub async fn run(&self, program: &str, arguments: &[&str]) -> Result<(), DriverError> {
        let output = Command::new(program).args(arguments).kill_on_drop(true).output().await;
        let output = output.map_err(|error| self.failure(format!("cannot run {program}: {error}")))?;
        match String::from_utf8_lossy(&output.stderr).trim() {
            _ if output.status.success() => Ok(()),
            // The qemu-img of an agent that was killed may not have ended yet.
            why if why.contains("another process using the image") => {
                Err(DriverError::Unavailable(self.failure(why).to_string()))
            }
            why => Err(self.failure(why)),
        }
    }

    /// As qemu-img names it.
    fn stretch(&self, offset: u64, length: usize) -> String {
        let driver = if self.path.starts_with("/dev/") { "host_device" } else { "file" };
        let image = json!({"driver": self.format, "file": {"driver": driver, "filename": self.path}});
        format!("json:{}", json!({"driver": "raw", "offset": offset, "size": length, "file": image}))
    }

    fn scratch_file(&self) -> Result<NamedTempFile, DriverError> {
        NamedTempFile::new_in(self.scratch).map_err(|error| self.failure(error))
    }

    /// Up to a [`WINDOW`]. The disk may be larger than the part, as storages round sizes up.
    pub async fn read(&self, part: &Part, offset: u64) -> Result<Vec<u8>, DriverError> {
        self.read_exactly(offset, part.size.saturating_sub(offset).min(WINDOW as u64) as usize).await
    }

    async fn read_exactly(&self, offset: u64, length: usize) -> Result<Vec<u8>, DriverError> {
        if length == 0 {
            return Ok(Vec::new());
        }
        let (source, copy) = (self.stretch(offset, length), self.scratch_file()?);
        self.run("qemu-img", &["convert", "-O", "raw", &source, &copy.path().to_string_lossy()]).await?;
        let bytes = tokio::fs::read(copy.path()).await.map_err(|error| self.failure(error))?;
        // An early end would otherwise pass for the disk's.
        if bytes.len() == length { Ok(bytes) } else { Err(self.failure("it ends too early")) }
    }

    /// Writes no zeros over zeros, so that a thin disk stays thin.
    pub async fn write(&self, offset: u64, bytes: Vec<u8>) -> Result<(), DriverError> {
        let present = self.read_exactly(offset, bytes.len()).await?;
        if present == bytes {
            return Ok(());
        }
        let (target, copy) = (self.stretch(offset, bytes.len()), self.scratch_file()?);
        tokio::fs::write(copy.path(), bytes).await.map_err(|error| self.failure(error))?;
        // Unlike the default cache mode, this one flushes at the end.
        let mut arguments = vec!["convert", "-n", "-t", "writeback", "-f", "raw", "-O", "raw"];
        arguments.extend(extents(&present).is_empty().then_some("--target-is-zero"));
        let source = copy.path().to_string_lossy();
        arguments.extend([&*source, &target]);
        self.run("qemu-img", &arguments).await
    }
}

type Key = (String, u64, String);

/// How much has been written of each part, which a disk of a fixed size cannot tell. After a restart a part begins anew.
#[derive(Default)]
pub struct Copied(Mutex<BTreeMap<Key, u64>>);

impl Copied {
    fn all(&self) -> MutexGuard<'_, BTreeMap<Key, u64>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn key(task: &Task, part: &Part) -> Key {
        (task.object().id.clone(), task.object().generation, part.role.clone())
    }

    pub fn note(&self, task: &Task, part: &Part, end: u64) {
        self.all().insert(Self::key(task, part), end);
    }

    pub fn of(&self, task: &Task, part: &Part) -> u64 {
        self.all().get(&Self::key(task, part)).copied().unwrap_or(0)
    }

    pub fn forget(&self, task: &Task) {
        self.all().retain(|(id, ..), _| *id != task.object().id);
    }
}
