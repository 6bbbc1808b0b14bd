//! The contract of a platform whose machines can be taken to another host.

pub mod contents;
mod windows;

pub use windows::{Copied, GuestDisk};

use crate::DriverError;
use async_trait::async_trait;
use steading_model::target::Task;
use steading_proto::rpc::{Manifest, MoveStanding, Part};

/// How much of a part is held in memory at a time.
pub const WINDOW: usize = 16 << 20;

/// The calls of `moves.proto`, which says what each is for. `task` is the machine's, as this host has it.
///
/// Guarantees:
///
/// - Every call converges from whatever it finds.
/// - From `prepare` on the new host, and from `hold` or `migrate` on the old, the copy cannot be started, by hand or
///   when the host boots. Only `stay`, and [`crate::Driver::ensure`] for a copy that is whole and current, undo that.
/// - The new copy does not run before the old host has recorded that its own is out of date.
/// - [`crate::Driver::remove`] deletes as a remnant only a copy that is fenced off in this way.
///
/// The caller makes one call for a machine at a time, and lets it run to its end.
#[async_trait]
pub trait Carrier: Send + Sync {
    /// Whether machines can be migrated from here to another host's migration URI.
    async fn can_reach(&self, uri: &str) -> bool;

    /// `uri` is where a migration would be going.
    async fn follow(&self, task: &Task, uri: String) -> Result<MoveStanding, DriverError>;

    /// With `live`, a running machine is described for a migration.
    async fn describe(&self, task: &Task, live: bool) -> Result<Manifest, DriverError>;

    async fn prepare(&self, task: &Task, manifest: Manifest) -> Result<Manifest, DriverError>;

    /// Keeps the machine from starting again once it is off.
    async fn hold(&self, task: &Task) -> Result<(), DriverError>;

    async fn migrate(&self, task: &Task, manifest: Manifest, uri: &str) -> Result<(), DriverError>;

    /// Up to a [`WINDOW`]. On the old host, a part that changes can be read only while the machine is held and off.
    async fn read(&self, task: &Task, part: Part, offset: u64) -> Result<Vec<u8>, DriverError>;

    /// Leaves holes for zeros.
    async fn write(&self, task: &Task, part: Part, offset: u64, bytes: Vec<u8>) -> Result<(), DriverError>;

    async fn flush(&self, task: &Task, part: Part) -> Result<u64, DriverError>;

    /// Fails with [`DriverError::Missing`] if there is no copy.
    async fn land(&self, task: &Task) -> Result<(), DriverError>;

    async fn stay(&self, task: &Task) -> Result<MoveStanding, DriverError>;
}

/// The ranges of `bytes` that are not zeros, in whole blocks of a file system.
pub fn extents(bytes: &[u8]) -> Vec<std::ops::Range<usize>> {
    const BLOCK: usize = 4096;
    let mut extents: Vec<std::ops::Range<usize>> = Vec::new();
    for (index, block) in bytes.chunks(BLOCK).enumerate().filter(|(_, block)| **block != [0; BLOCK][..block.len()]) {
        let (start, end) = (index * BLOCK, index * BLOCK + block.len());
        match extents.last_mut() {
            Some(last) if last.end == start => last.end = end,
            _ => extents.push(start..end),
        }
    }
    extents
}

/// Other hosts dial it, and libvirt's URIs can also name a program to run, so only the plain forms are accepted.
pub fn check_migration_uri(uri: &str) -> Result<&str, String> {
    let host = || {
        let (scheme, rest) = uri.split_once("://")?;
        let authority = rest.strip_suffix("/system")?;
        let place = authority.split_once('@').map_or(authority, |(_, place)| place);
        let host = place.find(']').map_or_else(|| place.split(':').next(), |end| place.get(..=end))?;
        let is_plain = authority.chars().all(|letter| letter.is_ascii_alphanumeric() || "-._:@[]".contains(letter));
        let is_option = authority.starts_with('-') || host.starts_with('-');
        let is_remote = ["qemu+ssh", "qemu+tls", "qemu+tcp"].contains(&scheme) && !host.is_empty();
        (is_plain && is_remote && !is_option).then_some(host)
    };
    host().ok_or_else(|| {
        format!("`{uri}` is not of the form qemu+ssh://[USER@]HOST[:PORT]/system, or the same with tls or tcp")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extents_cover_all_but_the_blocks_of_zeros() {
        let mut bytes = vec![0; 5 * 4096 + 10];
        assert!(extents(&bytes).is_empty());
        for index in [4096, 3 * 4096 - 1, 5 * 4096 + 9] {
            bytes[index] = 1;
        }
        assert_eq!(extents(&bytes), [4096..3 * 4096, 5 * 4096..bytes.len()]);
    }

    #[test]
    fn a_migration_uri_names_a_host_and_nothing_to_run() {
        assert_eq!(check_migration_uri("qemu+ssh://root@barn:2222/system"), Ok("barn"));
        assert_eq!(check_migration_uri("qemu+tls://[2001:db8::1]:16514/system"), Ok("[2001:db8::1]"));
        let bad = [
            "qemu:///system",
            "qemu+tcp:///system",
            "qemu+ext://barn/system",
            "qemu+ssh://barn/system?command=x",
            "qemu+ssh://barn/?command=x&a=/system",
            "qemu+ssh://-F/system",
        ];
        for uri in bad {
            assert!(check_migration_uri(uri).is_err(), "{uri}");
        }
    }
}
