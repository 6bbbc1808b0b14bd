//! What bounds the time and memory that any text can take.

pub const NESTING: usize = 64;
/// How much aliases may add to a document.
pub const ALIAS_NODES: u64 = 1_000_000;
/// How much text aliases may add, and a spec's vars as much again.
pub const EXPANSION_BYTES: u64 = 32 << 20;
/// Problems beyond these are only counted.
pub const REPORTED: usize = 50;
