//! Private files that hold one message each, behind a line that names their format.

use prost::Message;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, lchown};
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("cannot read {}", .0.display())]
    Read(PathBuf, #[source] io::Error),
    #[error("cannot write {}", .0.display())]
    Write(PathBuf, #[source] io::Error),
    #[error("{} is damaged, or is not a Steading {kind} file", path.display())]
    Damaged { path: PathBuf, kind: &'static str },
    #[error("{} has format {found}, which this version of Steading does not read", path.display())]
    OtherVersion { path: PathBuf, found: String },
}

pub struct Format {
    pub kind: &'static str,
    pub version: u32,
}

impl Format {
    fn prefix(&self) -> String {
        format!("steading {} ", self.kind)
    }

    /// Whether `bytes` start like a file of this kind, of any version.
    pub fn matches(&self, bytes: &[u8]) -> bool {
        bytes.starts_with(self.prefix().as_bytes())
    }

    /// `None` if there is no such file.
    pub fn read<M: Message + Default>(&self, path: &Path) -> Result<Option<M>, FileError> {
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other.map_err(|error| FileError::Read(path.into(), error))?,
        };
        self.decode(&bytes, path).map(Some)
    }

    /// `path` is for messages.
    pub fn decode<M: Message + Default>(&self, bytes: &[u8], path: &Path) -> Result<M, FileError> {
        let damaged = || FileError::Damaged { path: path.into(), kind: self.kind };
        let rest = bytes.strip_prefix(self.prefix().as_bytes()).ok_or_else(damaged)?;
        let (version, body) = rest.split_at(rest.iter().position(|byte| *byte == b'\n').ok_or_else(damaged)?);
        if version != self.version.to_string().as_bytes() {
            return Err(FileError::OtherVersion { path: path.into(), found: String::from_utf8_lossy(version).into() });
        }
        // The length comes first, because a message that is cut short can still be a valid one.
        M::decode_length_delimited(&body[1..]).map_err(|_| damaged())
    }

    pub fn encode(&self, message: &impl Message) -> Vec<u8> {
        [format!("{}{}\n", self.prefix(), self.version).into_bytes(), message.encode_length_delimited_to_vec()].concat()
    }

    pub fn write(&self, path: &Path, message: &impl Message) -> Result<(), FileError> {
        replace(path, &self.encode(message))
    }
}

/// Writes a file that only its owner can read. After a crash it is the old one or the new one, whole.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<(), FileError> {
    let write = || {
        let path = std::path::absolute(path)?;
        let directory = path.parent().unwrap_or(&path);
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(&path)?;
        File::open(directory)?.sync_all()
    };
    write().map_err(|error| FileError::Write(path.into(), error))
}

pub fn create_private_directory(path: &Path) -> Result<(), FileError> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(|error| FileError::Write(path.into(), error))
}

/// Gives what root has made in another user's folder to that user, who could not read it otherwise.
pub fn give_to_folder_owner(path: &Path) -> Result<(), FileError> {
    let give = || {
        let path = std::path::absolute(path)?;
        let folder = path.parent().unwrap_or(&path).metadata()?;
        if path.symlink_metadata()?.uid() == 0 && folder.uid() != 0 && rustix::process::geteuid().is_root() {
            lchown(&path, Some(folder.uid()), Some(folder.gid()))?;
        }
        Ok(())
    };
    give().map_err(|error| FileError::Write(path.into(), error))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rpc::Names;
    use std::os::unix::fs::PermissionsExt;

    const FORMAT: Format = Format { kind: "names", version: 1 };

    #[test]
    fn a_file_is_private_and_read_back_only_whole_and_in_its_own_format() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("file");
        assert_eq!(FORMAT.read::<Names>(&path).unwrap(), None);

        let names = Names { names: vec!["a".into(), "b".into()], stale: false };
        FORMAT.write(&path, &names).unwrap();
        assert_eq!(FORMAT.read(&path).unwrap(), Some(names));
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
        assert!(matches!(Format { version: 2, ..FORMAT }.read::<Names>(&path), Err(FileError::OtherVersion { .. })));

        let bytes = fs::read(&path).unwrap();
        fs::write(&path, &bytes[..bytes.len() - 3]).unwrap();
        assert!(matches!(FORMAT.read::<Names>(&path), Err(FileError::Damaged { .. })));
    }
}
