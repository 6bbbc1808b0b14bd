//! The cache's folder.
//!
//! ```text
//! layout              the number of this layout
//! images/sha256-HEX   a complete, decompressed disk, which never changes. Its modification time is that of its last use
//! origins/sha256-HEX  what a URL last served, under the URL's hash, as a URL can hold a credential
//! partial/            files being written
//! ```

use crate::{
    Error, Format,
    disk::{Disk, HEAD_LENGTH},
    http::Version,
    leases::{Lease, Leases},
    unpack::read_up_to,
};
use serde::{Deserialize, Serialize};
use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};
use steading_model::{Hasher, normalise_digest};
use tempfile::{NamedTempFile, TempPath};

const LAYOUT: &str = "1";
const LAYOUT_FILE: &str = "layout";
const IMAGES: &str = "images";
const ORIGINS: &str = "origins";
const PARTIAL: &str = "partial";

/// The file stays for as long as this lives.
#[derive(Clone, Debug)]
pub struct Cached {
    /// Of the bytes as published, before decompression.
    pub digest: String,
    pub path: PathBuf,
    pub format: Format,
    /// The size of the disk that a guest sees.
    pub virtual_size: u64,
    /// The length of the file at `path`, holes included.
    pub file_size: u64,
    _lease: Lease,
}

#[derive(Serialize, Deserialize)]
pub struct Origin {
    pub digest: String,
    pub version: Version,
}

#[derive(Clone)]
pub struct Store {
    directory: PathBuf,
    leases: Arc<Leases>,
}

impl Store {
    pub fn open(directory: &Path) -> Result<Self, Error> {
        let store = Self { directory: directory.to_owned(), leases: Arc::default() };
        let layout = directory.join(LAYOUT_FILE);
        let found = if_present(fs::read_to_string(&layout)).map_err(|cause| store.error(cause))?;
        if let Some(found) = found.as_deref().map(str::trim).filter(|found| *found != LAYOUT) {
            return Err(Error::UnknownLayout { directory: store.directory, found: found.to_owned() });
        }
        store.prepare_folders().map_err(|cause| store.error(cause))?;
        if found.is_none() {
            store.write(&layout, format!("{LAYOUT}\n").as_bytes())?;
        }
        Ok(store)
    }

    fn prepare_folders(&self) -> io::Result<()> {
        // The state of a hash and a decoder dies with the process, so no partial file can be continued.
        if_present(fs::remove_dir_all(self.directory.join(PARTIAL)))?;
        [IMAGES, ORIGINS, PARTIAL]
            .iter()
            .try_for_each(|name| DirBuilder::new().recursive(true).mode(0o700).create(self.directory.join(name)))
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn get(&self, digest: &str) -> Option<Cached> {
        self.describe(&normalise_digest(digest).ok()?).ok().inspect(|image| self.note_use(&image.digest))
    }

    /// On a disk that takes no writes the image still serves, and only goes sooner.
    pub fn note_use(&self, digest: &str) {
        let Ok(digest) = normalise_digest(digest) else { return };
        let _ = File::open(self.path(IMAGES, &digest)).and_then(|file| file.set_modified(SystemTime::now()));
    }

    /// In order.
    pub fn digests(&self) -> Vec<String> {
        let digest = |path: PathBuf| normalise_digest(&path.file_name()?.to_str()?.replace('-', ":")).ok();
        let mut digests: Vec<_> = self.files(IMAGES).filter_map(digest).collect();
        digests.sort();
        digests
    }

    fn files(&self, folder: &str) -> impl Iterator<Item = PathBuf> {
        fs::read_dir(self.directory.join(folder)).into_iter().flatten().flatten().map(|entry| entry.path())
    }

    pub fn list(&self) -> Vec<Cached> {
        self.digests().iter().filter_map(|digest| self.describe(digest).ok()).collect()
    }

    /// Whether it was removed: it is not if somebody holds it, or has used it within `age`.
    pub fn remove_if_unused(&self, digest: &str, age: Duration) -> Result<bool, Error> {
        let path = self.path(IMAGES, digest);
        let unlink = || {
            let file = File::open(&path)?;
            let is_old = file.metadata()?.modified()?.elapsed().is_ok_and(|unused| unused >= age);
            // Its blocks are freed when it is closed, which may be slow, and is left until others can take leases again.
            is_old.then(|| fs::remove_file(&path).map(|()| file)).transpose()
        };
        let removed = self.leases.unless_held(digest, unlink).transpose().map_err(|cause| self.error(cause))?;
        Ok(removed.flatten().is_some())
    }

    pub fn forget_origins_of(&self, digests: &[String]) -> Result<(), Error> {
        let is_void = |path: &PathBuf| read_origin(path).is_some_and(|origin| digests.contains(&origin.digest));
        self.files(ORIGINS).filter(is_void).try_for_each(fs::remove_file).map_err(|cause| self.error(cause))
    }

    pub fn new_partial(&self) -> Result<NamedTempFile, Error> {
        NamedTempFile::new_in(self.directory.join(PARTIAL)).map_err(|cause| self.error(cause))
    }

    /// `partial` must be on disk already.
    pub fn publish(&self, partial: TempPath, digest: &str) -> Result<Cached, Error> {
        let _lease = self.leases.take(digest);
        rename_durably(partial, &self.path(IMAGES, digest))
            .and_then(|()| self.describe(digest))
            .map_err(|cause| self.error(cause))
    }

    pub fn origin(&self, url: &str) -> Option<Origin> {
        read_origin(&self.origin_path(url))
    }

    pub fn remember(&self, url: &str, origin: &Origin) -> Result<(), Error> {
        let record = serde_json::to_vec(origin).map_err(|cause| self.error(cause.into()))?;
        self.write(&self.origin_path(url), &record)
    }

    fn describe(&self, digest: &str) -> io::Result<Cached> {
        let (path, _lease) = (self.path(IMAGES, digest), self.leases.take(digest));
        let file = File::open(&path)?;
        let file_size = file.metadata()?.len();
        let mut head = Vec::new();
        read_up_to(HEAD_LENGTH, file, &mut head)?;
        let (format, virtual_size) = match Disk::recognise(&head).map_err(io::Error::other)? {
            Disk::Qcow2(header) => (Format::Qcow2, header.virtual_size),
            Disk::Raw => (Format::Raw, file_size),
        };
        Ok(Cached { digest: digest.to_owned(), path, format, virtual_size, file_size, _lease })
    }

    fn write(&self, path: &Path, content: &[u8]) -> Result<(), Error> {
        let (mut file, partial) = self.new_partial()?.into_parts();
        file.write_all(content)
            .and_then(|()| file.sync_all())
            .and_then(|()| rename_durably(partial, path))
            .map_err(|cause| self.error(cause))
    }

    fn origin_path(&self, url: &str) -> PathBuf {
        let mut hasher = Hasher::like("");
        hasher.update(url.as_bytes());
        self.path(ORIGINS, &hasher.finish())
    }

    /// QEMU's tools would take the part before a colon for a protocol.
    fn path(&self, folder: &str, digest: &str) -> PathBuf {
        self.directory.join(folder).join(digest.replace(':', "-"))
    }

    fn error(&self, cause: io::Error) -> Error {
        Error::storage(&self.directory, cause)
    }
}

fn read_origin(path: &Path) -> Option<Origin> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

fn rename_durably(partial: TempPath, path: &Path) -> io::Result<()> {
    partial.persist(path)?;
    path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}

fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
