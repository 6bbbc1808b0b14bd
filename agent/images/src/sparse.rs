//! Writes a new file from front to back, leaving holes for zeros.

use rustix::fs::{Advice, fadvise};
use std::{fs::File, io, num::NonZeroU64, os::unix::fs::FileExt};

const BLOCK: usize = 4096;
static ZEROS: [u8; BLOCK] = [0; BLOCK];
const WRITEBACK_STEP: u64 = 16 << 20;

pub struct SparseWriter<'a> {
    file: &'a File,
    length: u64,
    written_back: u64,
}

impl<'a> SparseWriter<'a> {
    pub fn new(file: &'a File) -> Self {
        Self { file, length: 0, written_back: 0 }
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// Holes line up with the file system's blocks as long as every call but the last brings whole blocks.
    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let mut data_start = 0;
        for (index, block) in bytes.chunks(BLOCK).enumerate() {
            if *block == ZEROS[..block.len()] {
                self.file.write_all_at(&bytes[data_start..index * BLOCK], self.length + data_start as u64)?;
                data_start = index * BLOCK + block.len();
            }
        }
        self.file.write_all_at(&bytes[data_start..], self.length + data_start as u64)?;
        self.length += bytes.len() as u64;
        self.start_writeback();
        Ok(())
    }

    /// Gives the file its length, which a hole at the end has not done.
    pub fn finish(self) -> io::Result<u64> {
        self.file.set_len(self.length)?;
        Ok(self.length)
    }

    /// This advice makes Linux start on the dirty pages now, so that the final fsync has little left to wait for.
    fn start_writeback(&mut self) {
        let pending = self.length - self.written_back;
        if pending >= WRITEBACK_STEP {
            let _ = fadvise(self.file, self.written_back, NonZeroU64::new(pending), Advice::DontNeed);
            self.written_back = self.length;
        }
    }
}
