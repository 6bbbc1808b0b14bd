//! The image cache and the seed disks of a Steading host.
//!
//! An image enters the [`Cache`] from a URL (`download`) or a stream. Either way its chunks go through an `intake` to
//! a thread that hashes, decompresses and writes them in one pass (`unpack`), and the finished file is renamed into
//! the `store`. Callers that want the same image share that work (`flights`). An image that
//! nothing names is removed after a while, but never while somebody has one of its `leases`.

mod cache;
mod compression;
mod disk;
mod download;
mod error;
mod flights;
mod http;
mod intake;
mod iso9660;
mod leases;
mod limits;
mod qcow2;
pub mod seed;
mod sparse;
mod store;
#[cfg(test)]
mod tests;
mod unpack;

pub use cache::Cache;
pub use disk::Format;
pub use error::{Error, Fault, Refusal};
pub use store::Cached;
