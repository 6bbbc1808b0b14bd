//! `tests/run proxmox`: the real commands, controller and agents against the simulator.

/// Declares tests that plain `cargo test` reports as skipped. One that takes a version runs on both.
macro_rules! node_tests {
    ($(fn $name:ident($host:ident $(, $version:ident)?) $body:block)*) => {
        $(node_tests!(@one $name($host $(, $version)?) $body);)*
    };
    (@one $name:ident($host:ident, $version:ident) $body:block) => {
        mod $name {
            use super::*;

            fn run(host: &steading_tests::Host<'_>, $version: steading_tests::proxmox::Version) {
                let $host = host;
                $body
            }
            node_tests!(@one on_8(host) { run(host, steading_tests::proxmox::Version::V8) });
            node_tests!(@one on_9(host) { run(host, steading_tests::proxmox::Version::V9) });
        }
    };
    (@one $name:ident($host:ident) $body:block) => {
        #[test]
        #[ignore = "needs root and the schemas in ../shared/proxmox: run `tests/run proxmox`"]
        fn $name() {
            let lab = steading_tests::Lab::default();
            let $host = &lab.bare_host("nodes");
            $body
        }
    };
}

mod access;
mod appliances;
mod crashes;
mod crossing;
mod day_two;
mod doctor;
mod guests;
mod ignition;
mod load_balancers;
mod moves;
mod pitfalls;
mod routes;
mod settings;
