//! Telling a whole etcd snapshot from a broken one: it is a database in pages, and then the SHA-256 of that.

use ring::digest::{Context, SHA256, SHA256_OUTPUT_LEN};

const PAGE_UNIT: u64 = 512;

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
}

impl Default for SnapshotCheck {
    fn default() -> Self {
        Self { hash: Context::new(&SHA256), tail: Vec::new(), hashed: 0 }
    }
}

impl SnapshotCheck {
    pub fn update(&mut self, bytes: &[u8]) {
        for piece in bytes.chunks(1 << 20) {
            self.tail.extend_from_slice(piece);
            let body = self.tail.drain(..self.tail.len().saturating_sub(SHA256_OUTPUT_LEN));
            self.hash.update(body.as_slice());
            self.hashed += body.len() as u64;
        }
    }

    /// Returns the checksum, in hex.
    pub fn finish(self) -> Result<String, BrokenSnapshot> {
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
