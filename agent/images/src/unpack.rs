//! The one pass over an image's bytes: hash, decompress, check and write. It blocks.

use crate::{
    Error, Refusal,
    compression::Compression,
    disk::{Disk, HEAD_LENGTH},
    sparse::SparseWriter,
};
use bytes::{Buf, Bytes};
use std::{
    fs::File,
    io::{self, BufRead, Read},
    path::PathBuf,
    sync::Arc,
};
use steading_model::Hasher;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

/// A whole number of file system blocks that fits a processor's cache.
const BATCH: usize = 256 << 10;

pub struct Unpack {
    pub output: File,
    /// Named in errors.
    pub directory: PathBuf,
    /// Empty if any content will do.
    pub expected_digest: String,
    pub size_limit: u64,
    pub cancelled: CancellationToken,
}

impl Unpack {
    /// Returns the digest of `chunks` once the output is complete, sound and on disk.
    pub fn run(self, chunks: mpsc::Receiver<Bytes>) -> Result<String, Error> {
        let mut published = HashedChunks { chunks, current: Bytes::new(), hasher: Hasher::like(&self.expected_digest) };
        let (disk, length) = self.write(&mut published)?;
        // The digest covers whatever follows the end of the compressed data, too.
        io::copy(&mut published, &mut io::sink()).map_err(|cause| self.storage(cause))?;
        let actual = published.hasher.finish();
        if !self.expected_digest.is_empty() && actual != self.expected_digest {
            return Err(Error::WrongChecksum { expected: self.expected_digest, actual });
        }
        if let Disk::Qcow2(header) = disk {
            let needed = header.least_length(&self.output, length).map_err(|cause| self.storage(cause))?;
            if needed > length {
                return Err(Refusal::Truncated { length, needed }.into());
            }
        }
        self.output.sync_all().map_err(|cause| self.storage(cause))?;
        Ok(actual)
    }

    fn write(&self, mut published: impl BufRead) -> Result<(Disk, u64), Error> {
        let mut head = Vec::new();
        read_up_to(HEAD_LENGTH, &mut published, &mut head).map_err(|cause| self.storage(cause))?;
        let compression = Compression::of(&head);
        let unreadable = |cause| match compression {
            Some(compression) => Error::Decompress { compression: compression.name(), source: Arc::new(cause) },
            None => self.storage(cause),
        };
        let published = Read::chain(head.as_slice(), published);
        let mut content = match compression {
            Some(compression) => compression.decoder(published).map_err(unreadable)?,
            None => Box::new(published),
        };

        let mut batch = Vec::with_capacity(BATCH);
        read_up_to(BATCH, &mut content, &mut batch).map_err(unreadable)?;
        let disk = Disk::recognise(&batch[..batch.len().min(HEAD_LENGTH)])?;
        let mut writer = SparseWriter::new(&self.output);
        while !batch.is_empty() {
            if writer.length() + batch.len() as u64 > self.size_limit {
                return Err(Refusal::TooLarge { limit: self.size_limit }.into());
            }
            writer.append(&batch).map_err(|cause| self.storage(cause))?;
            read_up_to(BATCH, &mut content, &mut batch).map_err(unreadable)?;
            // A few queued chunks can hold gigabytes of output, so the end of the input comes too late.
            if self.cancelled.is_cancelled() {
                return Err(self.storage(io::ErrorKind::Interrupted.into()));
            }
        }
        Ok((disk, writer.finish().map_err(|cause| self.storage(cause))?))
    }

    fn storage(&self, cause: io::Error) -> Error {
        Error::storage(&self.directory, cause)
    }
}

/// Replaces the content of `buffer`. It gets fewer than `length` bytes only at the end of the input.
pub fn read_up_to(length: usize, input: impl Read, buffer: &mut Vec<u8>) -> io::Result<usize> {
    buffer.clear();
    input.take(length as u64).read_to_end(buffer)
}

struct HashedChunks {
    chunks: mpsc::Receiver<Bytes>,
    current: Bytes,
    hasher: Hasher,
}

impl BufRead for HashedChunks {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.current.is_empty()
            && let Some(chunk) = self.chunks.blocking_recv()
        {
            self.hasher.update(&chunk);
            self.current = chunk;
        }
        Ok(&self.current)
    }

    fn consume(&mut self, amount: usize) {
        self.current.advance(amount);
    }
}

impl Read for HashedChunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let amount = self.fill_buf()?.read(buffer)?;
        self.consume(amount);
        Ok(amount)
    }
}
