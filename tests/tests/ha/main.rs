//! `tests/run ha`: replicated controllers and enrolled agents, as real processes on real libvirt hosts.

/// Declares tests that plain `cargo test` reports as skipped.
macro_rules! lab_tests {
    ($($(#[$meta:meta])* fn $name:ident($($host:ident),+) $body:block)*) => {
        $(
            $(#[$meta])*
            #[test]
            #[ignore = "needs root and libvirt: run `tests/run ha`"]
            fn $name() {
                let lab = steading_tests::Lab::default();
                $(let $host = lab.host(stringify!($host));)+
                $body
            }
        )*
    };
}

mod access;
mod backups;
mod doctor;
mod faults;
mod guests;
mod hosts;
mod ignition;
mod leaders;
mod membership;
mod moves;
mod quorum;
mod recovery;
mod upgrades;

use serde_json::Value;
use steading_tests::{Host, halting_spec};

/// Gives the host a network of its own making, `lan`. Machines on it can be placed on any host that has one.
fn add_lan(host: &Host<'_>) {
    host.start_foreign_network("lan", "10.40.0");
    host.virsh("net-autostart lan");
}

fn lan_spec(machines: &str) -> String {
    halting_spec(&format!("networks: {{lan: {{mode: existing}}}}\nmachines: {{{machines}}}"))
}

/// The sorted names in a list of strings, or of objects that have a `name`.
#[track_caller]
fn names(list: &Value) -> Vec<&str> {
    let items = list.as_array().unwrap_or_else(|| panic!("{list} is not a list")).iter();
    let mut names: Vec<_> = items.map(|item| item.get("name").unwrap_or(item).as_str().unwrap()).collect();
    names.sort_unstable();
    names
}

/// Each running VM with its ID, which changes if it is restarted, and its UUID, which changes if it is made again.
#[track_caller]
fn incarnations(host: &Host<'_>) -> Vec<String> {
    host.list("virsh list --id --uuid --name")
}
