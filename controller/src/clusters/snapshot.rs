//! Telling a whole backup from a broken one.
//!
//! An etcd snapshot is a database in pages, and then the SHA-256 of that. k0s puts one first in a gzipped tar archive.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::write::GzDecoder;
use memchr::memmem;
use ring::digest::{Context, SHA256, SHA256_OUTPUT_LEN};
use std::io::{self, Write};

const PAGE_UNIT: u64 = 512;
/// A database begins with the number of its first page, which is 0.
const GZIP_START: u8 = 0x1f;
const ARCHIVE_START: &[u8] = b"etcd-snapshot.db\0";
/// Every API server keeps its CA in the ConfigMap that has this key.
const CA_KEY: &[u8] = b"/registry/configmaps/kube-system/extension-apiserver-authentication";
/// Of a certificate, these bytes make its first line of PEM, and hold its serial number.
const PEM_LINE: usize = 48;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BrokenSnapshot {
    #[error("it is not an etcd snapshot, or it has been cut short")]
    Length,
    #[error("it is damaged: its checksum does not match")]
    Checksum,
}

pub struct SnapshotCheck {
    hash: Context,
    /// The last bytes so far, which are not hashed until others follow.
    tail: Vec<u8>,
    hashed: u64,
    /// For an archive, with whether it could be unpacked so far.
    archive: Option<(GzDecoder<Beginning>, bool)>,
}

/// Keeps the first bytes.
#[derive(Default)]
struct Beginning(Vec<u8>);

impl Write for Beginning {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.extend(bytes.iter().take(ARCHIVE_START.len() - self.0.len()));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// That a bare snapshot is of the cluster whose authority has this certificate.
pub fn check_cluster(snapshot: &[u8], ca: &[u8]) -> Result<(), String> {
    if memmem::find(snapshot, b"/registry/").is_none() {
        return Err("the snapshot is of an etcd that holds no Kubernetes cluster".into());
    }
    let first_line = BASE64_STANDARD.encode(ca.get(..PEM_LINE).unwrap_or_default());
    if memmem::find(snapshot, CA_KEY).is_some() && memmem::find(snapshot, first_line.as_bytes()).is_none() {
        return Err("the snapshot is of a cluster with other secrets, without which it cannot be read".into());
    }
    Ok(())
}

impl Default for SnapshotCheck {
    fn default() -> Self {
        Self { hash: Context::new(&SHA256), tail: Vec::new(), hashed: 0, archive: None }
    }
}

impl SnapshotCheck {
    pub fn update(&mut self, bytes: &[u8]) {
        if self.archive.is_none() && self.tail.is_empty() && bytes.first() == Some(&GZIP_START) {
            self.archive = Some((GzDecoder::new(Beginning::default()), true));
        }
        if let Some((decoder, is_sound)) = &mut self.archive {
            *is_sound = *is_sound && decoder.write_all(bytes).is_ok();
            return self.hash.update(bytes);
        }
        for piece in bytes.chunks(1 << 20) {
            self.tail.extend_from_slice(piece);
            let body = self.tail.drain(..self.tail.len().saturating_sub(SHA256_OUTPUT_LEN));
            self.hash.update(body.as_slice());
            self.hashed += body.len() as u64;
        }
    }

    /// Returns the checksum, in hex.
    pub fn finish(self) -> Result<String, BrokenSnapshot> {
        if let Some((decoder, is_sound)) = self.archive {
            return match decoder.finish() {
                Ok(Beginning(start)) if is_sound && start == ARCHIVE_START => Ok(hex::encode(self.hash.finish())),
                _ => Err(BrokenSnapshot::Length),
            };
        }
        if self.hashed == 0 || !self.hashed.is_multiple_of(PAGE_UNIT) {
            return Err(BrokenSnapshot::Length);
        }
        (self.hash.finish().as_ref() == self.tail).then(|| hex::encode(self.tail)).ok_or(BrokenSnapshot::Checksum)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(bytes: &[u8]) -> Result<String, BrokenSnapshot> {
        let mut check = SnapshotCheck::default();
        bytes.chunks(7).for_each(|piece| check.update(piece));
        check.finish()
    }

    #[test]
    fn only_a_whole_archive_of_k0s_passes() {
        let packed = |name: &[u8]| {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
            encoder.write_all(&[name, &[0; 4096]].concat()).unwrap();
            encoder.finish().unwrap()
        };
        let mut archive = packed(b"etcd-snapshot.db");
        assert!(check(&archive).is_ok());
        assert!(check(&archive[..archive.len() - 1]).is_err() && check(&packed(b"photos")).is_err());
        archive[100] ^= 1;
        assert!(check(&archive).is_err());
    }

    #[test]
    fn only_a_whole_snapshot_passes() {
        let pages = [7; 4096];
        let mut snapshot = [&pages, ring::digest::digest(&SHA256, &pages).as_ref()].concat();
        assert!(check(&snapshot).is_ok());
        assert_eq!(check(&pages), Err(BrokenSnapshot::Length));
        assert_eq!(check(&[]), Err(BrokenSnapshot::Length));
        assert_eq!(check(&snapshot[512..]), Err(BrokenSnapshot::Checksum));
        snapshot[100] ^= 1;
        assert_eq!(check(&snapshot), Err(BrokenSnapshot::Checksum));
    }
}
