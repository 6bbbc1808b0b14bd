//! One image on its way into the store, unpacked on a thread of its own while more of it arrives.

use crate::{Cached, Error, store::Store, unpack::Unpack};
use bytes::Bytes;
use tempfile::TempPath;
use tokio::{sync::mpsc, task::JoinHandle};
use tokio_util::sync::{CancellationToken, DropGuard};

/// Keeps the network busy while the thread waits for the disk.
const QUEUED_CHUNKS: usize = 32;

/// Dropping it removes the partial file at once, and stops the thread.
pub struct Intake {
    // First, so that the thread knows of the cancellation by the time its input ends.
    _cancel: DropGuard,
    chunks: mpsc::Sender<Bytes>,
    unpacking: JoinHandle<Result<String, Error>>,
    partial: TempPath,
    store: Store,
    received: u64,
}

impl Intake {
    pub fn start(store: &Store, expected_digest: &str, size_limit: u64) -> Result<Self, Error> {
        let (output, partial) = store.new_partial()?.into_parts();
        let cancelled = CancellationToken::new();
        let _cancel = cancelled.clone().drop_guard();
        let (directory, expected_digest) = (store.directory().to_owned(), expected_digest.to_owned());
        let unpack = Unpack { output, directory, expected_digest, size_limit, cancelled };
        let (chunks, queue) = mpsc::channel(QUEUED_CHUNKS);
        let unpacking = tokio::task::spawn_blocking(|| unpack.run(queue));
        Ok(Self { _cancel, chunks, unpacking, partial, store: store.clone(), received: 0 })
    }

    pub fn received(&self) -> u64 {
        self.received
    }

    /// After an error, the intake can only be dropped.
    pub async fn push(&mut self, chunk: Bytes) -> Result<(), Error> {
        self.received += chunk.len() as u64;
        if self.chunks.send(chunk).await.is_err() {
            // The thread hangs up early only when it has failed.
            joined(&mut self.unpacking).await?;
        }
        Ok(())
    }

    /// Declares the input complete. This is the only way into the store.
    pub async fn finish(self) -> Result<Cached, Error> {
        let Self { _cancel, chunks, mut unpacking, partial, store, .. } = self;
        drop(chunks);
        let digest = joined(&mut unpacking).await?;
        blocking(move || store.publish(partial, &digest)).await
    }
}

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    joined(&mut tokio::task::spawn_blocking(work)).await
}

async fn joined<T>(task: &mut JoinHandle<T>) -> T {
    match task.await.map_err(|error| error.try_into_panic()) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this future.
        Err(Err(_)) => std::future::pending().await,
    }
}
