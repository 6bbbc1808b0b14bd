//! What a machine gets at creation when its spec does not say. The loader leaves these fields unset, so that
//! a machine keeps its value when a default changes.

use steading_model::GIB;

pub const CPUS: u32 = 1;
pub const MEMORY: u64 = GIB;
pub const DISK: u64 = 10 * GIB;
pub const USER: &str = "steading";
