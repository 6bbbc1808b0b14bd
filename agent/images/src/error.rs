//! What can go wrong, worded for the person who chose the image.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};
use steading_model::{BadDigest, Size};

/// Causes are shared, since every caller that waited for one transfer gets its error.
/// No variant holds a URL's password or query string.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("`{given}` is not a checksum: {}", BadDigest)]
    BadDigest { given: String },
    #[error("`{url}` is not an http or https URL")]
    BadUrl { url: String },
    #[error("the image's checksum is {actual}, but {expected} was expected")]
    WrongChecksum { expected: String, actual: String },
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the image's {compression} data is damaged or cut short")]
    Decompress { compression: &'static str, source: Arc<io::Error> },
    #[error("cannot download {url}")]
    Download { url: String, source: Fault },
    #[error("gave up on {url} after {attempts} attempts")]
    GaveUp { url: String, attempts: u32, source: Fault },
    #[error("the image broke off after {}", Size(*received))]
    Interrupted { received: u64, source: Arc<io::Error> },
    #[error("there is no room for the image in {directory}")]
    DiskFull { directory: PathBuf, source: Arc<io::Error> },
    #[error("cannot use the image cache in {directory}")]
    Storage { directory: PathBuf, source: Arc<io::Error> },
    #[error("the image cache in {directory} has layout `{found}`, which this version cannot read")]
    UnknownLayout { directory: PathBuf, found: String },
    #[error("the first-boot data is {}, and the limit is {}", Size(*size), Size(*limit))]
    SeedTooLarge { size: u64, limit: u64 },
}

impl Error {
    /// Whether the same call may work later, with no change to the spec or the host.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::GaveUp { .. } | Self::Interrupted { .. } => true,
            Self::BadDigest { .. }
            | Self::BadUrl { .. }
            | Self::WrongChecksum { .. }
            | Self::Refused(_)
            | Self::Decompress { .. }
            | Self::Download { .. }
            | Self::DiskFull { .. }
            | Self::Storage { .. }
            | Self::UnknownLayout { .. }
            | Self::SeedTooLarge { .. } => false,
        }
    }

    pub(crate) fn storage(directory: &Path, cause: io::Error) -> Self {
        let (directory, source) = (directory.to_owned(), Arc::new(cause));
        match source.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::DiskFull { directory, source },
            _ => Self::Storage { directory, source },
        }
    }
}

/// Why some bytes cannot serve as a base disk.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the image is empty")]
    Empty,
    #[error("the image is {what}, not a disk; check that the URL or path leads to the disk itself")]
    Text { what: &'static str },
    #[error("the image is {what}, not a disk; unpack it, and use the qcow2 or raw disk inside")]
    Packed { what: &'static str },
    #[error("the image is a {format} disk; convert it with `qemu-img convert -O qcow2 IMAGE NEW.qcow2`")]
    OtherFormat { format: &'static str },
    #[error(
        "the qcow2 image refers to {what}, which could show the host's files to the guest; \
         if you trust it, flatten it with `qemu-img convert -O qcow2 IMAGE NEW.qcow2`"
    )]
    NotSelfContained { what: &'static str },
    #[error("the qcow2 image is encrypted")]
    Encrypted,
    #[error("the qcow2 image is cut short: it has {length} bytes, and needs at least {needed}")]
    Truncated { length: u64, needed: u64 },
    #[error("the qcow2 image is damaged: {why}")]
    Damaged { why: &'static str },
    #[error("the image is larger than {} when decompressed", Size(*limit))]
    TooLarge { limit: u64 },
}

/// Why one attempt at a download failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Fault {
    #[error("the server answered {0}")]
    Status(reqwest::StatusCode),
    #[error("the server sent nothing for {0:?}")]
    Stalled(Duration),
    #[error("the server sent {received} of {total} bytes")]
    Incomplete { received: u64, total: u64 },
    #[error("the server did not go on from where the download broke off")]
    NotResumed,
    #[error(transparent)]
    Http(Arc<reqwest::Error>),
}

impl Fault {
    pub(crate) fn is_worth_retrying(&self) -> bool {
        match self {
            Self::Status(status) => matches!(status.as_u16(), 408 | 429 | 500 | 502..=504),
            Self::Stalled(_) | Self::Incomplete { .. } | Self::NotResumed => true,
            Self::Http(error) => !error.is_redirect() && !error.is_builder(),
        }
    }
}

impl From<reqwest::Error> for Fault {
    fn from(error: reqwest::Error) -> Self {
        Self::Http(Arc::new(error.without_url()))
    }
}
