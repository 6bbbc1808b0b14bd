//! The real image files behind volumes.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::error::Result;

/// A file in the format that it really has. On block storage that is qcow2 for a linked clone, and otherwise raw.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
pub struct Image {
    pub file: PathBuf,
    pub format: &'static str,
}

pub fn run(command: &mut Command) -> Result<Vec<u8>> {
    let program = command.get_program().to_owned();
    let output = command.output().or_else(|cause| fail!("the simulator cannot run {}: {cause}", program.display()))?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim_end());
    Ok(output.stdout)
}

fn qemu_img(arguments: &[&str]) -> Command {
    let mut command = Command::new("qemu-img");
    command.args(arguments);
    command
}

impl Image {
    pub(crate) fn detect(file: &Path) -> Self {
        let raw = Self { file: file.to_owned(), format: "raw" };
        match &raw.bytes_at(0).unwrap_or_default() {
            b"QFI\xfb" => Self { format: "qcow2", ..raw },
            b"KDMV" => Self { format: "vmdk", ..raw },
            _ => raw,
        }
    }

    fn bytes_at<const N: usize>(&self, offset: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        File::open(&self.file).ok()?.read_exact_at(&mut bytes, offset).ok()?;
        Some(bytes)
    }

    /// As a guest sees it. `None` if the file is missing or unreadable.
    pub fn size(&self) -> Option<u64> {
        match self.format {
            "qcow2" => self.bytes_at(24).map(u64::from_be_bytes),
            "vmdk" => self.bytes_at(12).map(|sectors| u64::from_le_bytes(sectors) * 512),
            _ => self.file.metadata().ok().map(|metadata| metadata.len()),
        }
    }

    pub(crate) fn backing(&self) -> Option<String> {
        let offset = u64::from_be_bytes(self.bytes_at(8).filter(|_| self.format == "qcow2")?);
        let length = u32::from_be_bytes(self.bytes_at(16)?);
        let mut name = vec![0; length.min(1023) as usize];
        File::open(&self.file).ok()?.read_exact_at(&mut name, offset).ok()?;
        String::from_utf8(name).ok().filter(|_| offset != 0)
    }

    pub(crate) fn allocated(&self) -> u64 {
        self.file.metadata().map_or(0, |metadata| metadata.blocks() * 512)
    }

    /// About what a full copy has to move.
    pub(crate) fn data(&self) -> u64 {
        self.allocated() + self.backing().map_or(0, |name| Self::detect(&self.file.with_file_name(name)).data())
    }

    pub(crate) fn create(&self, size: u64) -> Result<()> {
        if self.format == "raw" {
            return Ok(File::create(&self.file)?.set_len(size)?);
        }
        run(qemu_img(&["create", "-q", "-f", self.format]).arg(&self.file).arg(size.to_string())).map(drop)
    }

    /// `backing` is relative to the file's folder.
    pub(crate) fn create_overlay(file: &Path, backing: &str, backing_format: &str) -> Result<()> {
        run(qemu_img(&["create", "-q", "-f", "qcow2", "-F", backing_format, "-b", backing]).arg(file)).map(drop)
    }

    pub(crate) fn resize(&self, size: u64) -> Result<()> {
        run(qemu_img(&["resize", "-q", "-f", self.format]).arg(&self.file).arg(size.to_string())).map(drop)
    }

    /// The target must be new, so that it holds only zeroes.
    pub(crate) fn copy_into(&self, target: &Self) -> Result<()> {
        let arguments = ["convert", "-U", "-n", "--target-is-zero", "-f", self.format, "-O", target.format];
        run(qemu_img(&arguments).args([&self.file, &target.file])).map(drop)
    }

    /// Writes as a guest would.
    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        let source = tempfile::NamedTempFile::new()?;
        std::fs::write(&source, bytes)?;
        let write = format!("write -q -s {} {offset} {}", source.path().display(), bytes.len());
        run(Command::new("qemu-io").args(["-f", self.format, "-c", &write]).arg(&self.file)).map(drop)
    }

    /// Reads as a guest would.
    pub fn read(&self, offset: u64, length: usize) -> Result<Vec<u8>> {
        let (copy, start) = (tempfile::NamedTempFile::new()?, offset / 512 * 512);
        let skip = (offset - start) as usize;
        let whole = serde_json::json!({"driver": self.format, "file": {"driver": "file", "filename": self.file}});
        let size = (skip + length).next_multiple_of(512);
        let window = serde_json::json!({"driver": "raw", "offset": start, "size": size, "file": whole});
        run(qemu_img(&["convert", "-U", "-O", "raw", &format!("json:{window}")]).arg(copy.path()))?;
        Ok(std::fs::read(copy)?[skip..skip + length].to_vec())
    }
}

/// The copy gets a finer time than the kernel would give it, since that time orders snapshots.
pub fn copy_sparse(from: &Path, to: &Path) -> Result<()> {
    run(Command::new("cp").args(["--sparse=always", "--"]).args([from, to]))?;
    Ok(File::open(to)?.set_modified(std::time::SystemTime::now())?)
}
