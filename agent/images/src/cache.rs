//! The two ways into the cache, the look-ups, and the way out.

use crate::{
    Cached, Error,
    download::Download,
    flights::{Flights, Reporter},
    http,
    intake::Intake,
    limits::Limits,
    store::Store,
};
use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use std::{collections::BTreeSet, io, path::Path, pin::pin, sync::Arc, time::Duration};
use steading_model::{normalise_digest, target::Task};

/// Disk images by the digest of their published bytes.
///
/// Dropping a `fetch` or a `receive` ends its work and removes its partial file. If other callers were waiting for the
/// same image, one of them starts again.
pub struct Cache {
    store: Store,
    flights: Flights,
    limits: Limits,
}

impl Cache {
    /// Removes what a crash left half written, so only one `Cache` may use a directory at a time.
    pub fn open(directory: &Path) -> Result<Self, Error> {
        Self::with_limits(directory, Limits::default())
    }

    pub(crate) fn with_limits(directory: &Path, limits: Limits) -> Result<Self, Error> {
        Ok(Self { store: Store::open(directory)?, flights: Flights::default(), limits })
    }

    /// This counts as a use, and so writes to the disk. `list` does not.
    pub fn get(&self, digest: &str) -> Option<Cached> {
        self.store.get(digest)
    }

    /// In order of digest.
    pub fn list(&self) -> Vec<Cached> {
        self.store.list()
    }

    /// Starts the image's time in the cache anew.
    pub fn note_use(&self, digest: &str) {
        self.store.note_use(digest);
    }

    /// The digests of the tasks' images and CD-ROMs: those given, those pinned, and what their URLs last served.
    pub fn named_by(&self, tasks: &[Task]) -> BTreeSet<String> {
        let machines = tasks.iter().filter_map(|task| task.object().machine());
        let images = machines.flat_map(|machine| [&machine.image, &machine.cdrom]).flatten();
        let urls: BTreeSet<_> = images.clone().filter_map(|image| image.url()).collect();
        let served = urls.into_iter().filter_map(|url| self.store.origin(http::parse_url(url).ok()?.as_str()));
        let known = images.map(|image| &image.digest).chain(tasks.iter().map(|task| &task.pinned_digest));
        known.filter(|digest| !digest.is_empty()).cloned().chain(served.map(|origin| origin.digest)).collect()
    }

    /// Removes the images that are not `named`, that nobody holds, and that have not been used for `age`. Returns their
    /// digests. If there are none, nothing is written.
    pub fn collect(&self, named: &BTreeSet<String>, age: Duration) -> Result<Vec<String>, Error> {
        let mut removed = Vec::new();
        for digest in self.store.digests().into_iter().filter(|digest| !named.contains(digest)) {
            if self.store.remove_if_unused(&digest, age)? {
                removed.push(digest);
            }
        }
        self.store.forget_origins_of(&removed)?;
        Ok(removed)
    }

    /// Downloads an image, unless `digest` is cached.
    ///
    /// With an empty `digest`, the result's is the SHA-256 of whatever the URL serves now, and an earlier download is
    /// reused if the server says that it is current.
    ///
    /// `progress` gets the published bytes done and in all (0 if unknown). It is called often and must not block. The
    /// count falls back when a download restarts, and there is no call when nothing is transferred.
    pub async fn fetch(
        &self,
        url: &str,
        digest: &str,
        progress: impl Fn(u64, u64) + Send + Sync,
    ) -> Result<Cached, Error> {
        let digest = &if digest.is_empty() { String::new() } else { checked(digest)? };
        let url = &http::parse_url(url)?;
        let key = if digest.is_empty() { url.as_str() } else { digest };
        let work = |reporter| async move {
            match self.get(digest) {
                Some(image) => Ok(image),
                None => Download { store: &self.store, limits: self.limits, url, digest, reporter }.run().await,
            }
        };
        self.flights.share(key, Some(url), progress, work).await
    }

    /// Stores an image from its published bytes. `digest` is required, as only it shows that the stream was whole.
    ///
    /// `chunks` is dropped unread if the image is cached, or if another caller brings it first.
    pub async fn receive(
        &self,
        digest: &str,
        chunks: impl Stream<Item = io::Result<Bytes>> + Send,
    ) -> Result<Cached, Error> {
        let digest = &checked(digest)?;
        let work = |reporter| async move {
            match self.get(digest) {
                Some(image) => Ok(image),
                None => self.read_stream(digest, chunks, reporter).await,
            }
        };
        self.flights.share(digest, None, |_, _| (), work).await
    }

    async fn read_stream(
        &self,
        digest: &str,
        chunks: impl Stream<Item = io::Result<Bytes>>,
        reporter: Reporter,
    ) -> Result<Cached, Error> {
        let mut chunks = pin!(chunks);
        let mut intake = Intake::start(&self.store, digest, self.limits.decompressed_size)?;
        loop {
            let next = tokio::time::timeout(self.limits.stall, chunks.try_next()).await;
            match next.unwrap_or_else(|elapsed| Err(elapsed.into())) {
                Ok(Some(chunk)) => intake.push(chunk).await?,
                Ok(None) => return intake.finish().await,
                Err(cause) => return Err(Error::Interrupted { received: intake.received(), source: Arc::new(cause) }),
            }
            reporter.report(intake.received(), 0);
        }
    }
}

fn checked(digest: &str) -> Result<String, Error> {
    normalise_digest(digest).map_err(|_| Error::BadDigest { given: digest.to_owned() })
}
