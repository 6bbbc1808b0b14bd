//! Checks that a qcow2 file stands alone and is all there.

use crate::Refusal;
use std::{fs::File, io, os::unix::fs::FileExt};

pub const MAGIC: &[u8] = b"QFI\xfb";

const VERSION_2_HEADER_LENGTH: usize = 72;
const VERSION_3_HEADER_LENGTH: usize = 104;
const MARKED_CORRUPT: u64 = 1 << 1;
const EXTERNAL_DATA_FILE: u64 = 1 << 2;
const EXTENDED_L2_ENTRIES: u64 = 1 << 4;
/// QEMU opens no image with a larger table.
const MAX_L1_BYTES: u64 = 32 << 20;
const ENTRY_OFFSET: u64 = 0x00ff_ffff_ffff_fe00;
const ENTRY_COMPRESSED: u64 = 1 << 62;
const ENTRY_READS_AS_ZEROS: u64 = 1;

pub struct Header {
    pub virtual_size: u64,
    cluster_bits: u64,
    l1_offset: u64,
    l1_bytes: u64,
    l2_entry_bytes: usize,
    refcount_table_offset: u64,
}

impl Header {
    pub fn parse(head: &[u8]) -> Result<Self, Refusal> {
        let version_3 = head.get(4..8).map(big_endian) == Some(3);
        let needed = if version_3 { VERSION_3_HEADER_LENGTH } else { VERSION_2_HEADER_LENGTH };
        if head.len() < needed {
            return Err(Refusal::Truncated { length: head.len() as u64, needed: needed as u64 });
        }
        let version = big_endian(&head[4..8]);
        let backing_file_offset = big_endian(&head[8..16]);
        let encryption = big_endian(&head[32..36]);
        let features = if version_3 { big_endian(&head[72..80]) } else { 0 };
        let header = Self {
            cluster_bits: big_endian(&head[20..24]),
            virtual_size: big_endian(&head[24..32]),
            l1_bytes: big_endian(&head[36..40]) * 8,
            l1_offset: big_endian(&head[40..48]),
            refcount_table_offset: big_endian(&head[48..56]),
            l2_entry_bytes: if features & EXTENDED_L2_ENTRIES == 0 { 8 } else { 16 },
        };
        let damaged = |why| Refusal::Damaged { why };
        let faults = [
            (!(2..=3).contains(&version), damaged("its version is neither 2 nor 3")),
            (backing_file_offset != 0, Refusal::NotSelfContained { what: "a backing file" }),
            (features & EXTERNAL_DATA_FILE != 0, Refusal::NotSelfContained { what: "an external data file" }),
            (encryption != 0, Refusal::Encrypted),
            (features & MARKED_CORRUPT != 0, damaged("QEMU has marked it corrupt")),
            (!(9..=21).contains(&header.cluster_bits), damaged("its cluster size is impossible")),
            (header.l1_bytes > MAX_L1_BYTES, damaged("its L1 table is too large")),
            (header.virtual_size == 0, Refusal::Empty),
        ];
        faults.into_iter().find(|(found, _)| *found).map_or(Ok(header), |(_, refusal)| Err(refusal))
    }

    /// The length below which the file's own tables point past its end. QEMU would read zeros there, silently.
    pub fn least_length(&self, file: &File, length: u64) -> io::Result<u64> {
        let cluster = 1 << self.cluster_bits;
        let mut least = self.l1_offset.saturating_add(self.l1_bytes).max(self.refcount_table_offset.saturating_add(8));
        if least > length {
            return Ok(least);
        }
        let mut l1 = vec![0; self.l1_bytes as usize];
        file.read_exact_at(&mut l1, self.l1_offset)?;
        let l2_offsets = l1.chunks_exact(8).map(|entry| big_endian(entry) & ENTRY_OFFSET).filter(|offset| *offset != 0);
        // Each table has a cluster to itself, which also bounds the work that a crafted file can cause.
        least = least.max(l2_offsets.clone().count() as u64 * cluster);
        let mut l2 = vec![0; cluster as usize];
        for offset in l2_offsets {
            least = least.max(offset + cluster);
            if least > length {
                break;
            }
            file.read_exact_at(&mut l2, offset)?;
            let entries = l2.chunks_exact(self.l2_entry_bytes).map(|entry| big_endian(&entry[..8]));
            // A file may end within its last cluster, so only the first byte of each is required.
            least = entries.map(|entry| self.data_offset(entry) + 1).fold(least, u64::max);
        }
        Ok(least)
    }

    fn data_offset(&self, l2_entry: u64) -> u64 {
        if l2_entry & ENTRY_COMPRESSED != 0 {
            l2_entry & ((1 << (70 - self.cluster_bits)) - 1)
        } else if l2_entry & ENTRY_READS_AS_ZEROS != 0 {
            0
        } else {
            l2_entry & ENTRY_OFFSET
        }
    }
}

fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
}
