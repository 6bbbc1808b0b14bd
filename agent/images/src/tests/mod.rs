//! Tests of the crate's public behaviour. They are inside it only so that they can shorten its limits.

mod collection;
mod content;
mod downloads;
mod resuming;
mod samples;
mod seeds;
mod server;
mod sharing;
mod storage;

use crate::{Cache, Cached, Error, limits::Limits};
use bytes::Bytes;
use std::{fs, io, path::PathBuf, process::Command, time::Duration};
use steading_model::Hasher;
use tempfile::TempDir;

struct Host {
    cache: Cache,
    folder: TempDir,
}

impl Host {
    fn new() -> Self {
        Self::with(Limits::default())
    }

    fn with(limits: Limits) -> Self {
        let folder = TempDir::new().unwrap();
        let limits = Limits { first_pause: Duration::ZERO, ..limits };
        Self { cache: Cache::with_limits(&folder.path().join("cache"), limits).unwrap(), folder }
    }

    fn directory(&self) -> PathBuf {
        self.folder.path().join("cache")
    }

    async fn fetch(&self, url: &str, digest: &str) -> Result<Cached, Error> {
        self.cache.fetch(url, digest, |_, _| ()).await
    }

    /// Sends chunks that line up with no block or header.
    async fn receive(&self, published: &[u8]) -> Result<Cached, Error> {
        let (first, rest) = published.split_at(published.len().min(3));
        let chunks: Vec<_> = [first, &[]].into_iter().chain(rest.chunks(10_007)).map(chunk).collect();
        self.cache.receive(&sha256(published), futures::stream::iter(chunks)).await
    }

    fn partial_files(&self) -> usize {
        fs::read_dir(self.directory().join("partial")).unwrap().count()
    }

    #[track_caller]
    fn assert_empty(&self) {
        assert_eq!((fs::read_dir(self.directory().join("images")).unwrap().count(), self.partial_files()), (0, 0));
    }
}

fn chunk(bytes: &[u8]) -> io::Result<Bytes> {
    Ok(Bytes::copy_from_slice(bytes))
}

fn digest(algorithm: &str, bytes: &[u8]) -> String {
    let mut hasher = Hasher::like(algorithm);
    hasher.update(bytes);
    hasher.finish()
}

fn sha256(bytes: &[u8]) -> String {
    digest("sha256", bytes)
}

#[track_caller]
fn assert_holds(image: &Cached, content: &[u8]) {
    assert!(fs::read(&image.path).unwrap() == content, "{image:?} has other content");
}

/// The error with its causes, as a user would see it.
fn message(error: &Error) -> String {
    let chain = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

#[track_caller]
fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
