//! The bounds on one transfer.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Far above any real image; it ends a decompression bomb, whose zeros would never fill the disk.
    pub decompressed_size: u64,
    pub connect: Duration,
    /// How long a server or a sender may stay silent.
    pub stall: Duration,
    /// Attempts in a row that get no further than before. A bad link that makes headway has more.
    pub fruitless_attempts: u32,
    pub attempts: u32,
    /// Doubles with each fruitless attempt.
    pub first_pause: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            decompressed_size: 1 << 40,
            connect: Duration::from_secs(20),
            stall: Duration::from_secs(60),
            fruitless_attempts: 5,
            attempts: 100,
            first_pause: Duration::from_millis(250),
        }
    }
}
