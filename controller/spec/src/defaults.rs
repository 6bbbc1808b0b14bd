//! What a machine gets at creation when its spec does not say. The loader leaves these fields unset, so that
//! a machine keeps its value when a default changes.

use steading_model::GIB;
use steading_model::spec::Machine;
use steading_model::target::Role;

pub const USER: &str = "steading";

pub fn cpus(machine: &Machine) -> u32 {
    if machine.runs_talos() { 2 } else { 1 }
}

pub fn memory(machine: &Machine) -> u64 {
    if machine.runs_talos() { 2 * least_memory(machine.role()) } else { GIB }
}

pub fn disk(machine: &Machine) -> u64 {
    if machine.runs_talos() { 2 * LEAST_DISK } else { 10 * GIB }
}

/// What Talos requires, like `least_memory`.
pub(crate) const LEAST_DISK: u64 = 10 * GIB;

pub(crate) fn least_memory(role: Role) -> u64 {
    match role {
        Role::ControlPlane => 2 * GIB,
        Role::Worker => GIB,
    }
}

/// What to write in place of a NAT network, which is the default and lives on one host.
pub const SPANNING_NETWORKS: &str = "write `networks: {lan: {mode: bridge, bridge: br0}}` for a bridge that the hosts \
    have, or `networks: {default: {mode: existing}}` for each host's own NAT network";
