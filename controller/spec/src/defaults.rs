//! What a machine gets at creation when its spec does not say. The loader leaves these fields unset, so that
//! a machine keeps its value when a default changes.

use steading_model::GIB;

pub const CPUS: u32 = 1;
pub const MEMORY: u64 = GIB;
pub const DISK: u64 = 10 * GIB;
pub const USER: &str = "steading";

/// What to write in place of a NAT network, which is the default and lives on one host.
pub const SPANNING_NETWORKS: &str = "write `networks: {lan: {mode: bridge, bridge: br0}}` for a bridge that the hosts \
    have, or `networks: {default: {mode: existing}}` for each host's own NAT network";
