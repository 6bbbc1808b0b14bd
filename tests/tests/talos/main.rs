//! `tests/run talos`: the real commands against simulated Talos nodes with a real Kubernetes API behind them.

/// Declares tests that plain `cargo test` reports as skipped. Each gets a host without libvirt.
macro_rules! talos_tests {
    ($($(#[$meta:meta])* fn $name:ident($host:ident) $body:block)*) => {
        $(
            $(#[$meta])*
            #[test]
            #[ignore = "needs root, ../shared and the programs in STEADING_TEST_TOOLS: run `tests/run talos`"]
            fn $name() {
                let lab = steading_tests::Lab::default();
                let $host = &lab.bare_host("nodes");
                $body
            }
        )*
    };
}

mod changes;
mod crashes;
mod creation;
mod example;
mod guards;
mod mishaps;
mod recovery;
mod scaling;
mod site;
mod upgrades;
