//! `tests/run clusters`: load balancers, Ignition, k0s and OKD.

/// Declares tests that plain `cargo test` reports as skipped. Each gets a lab.
macro_rules! cluster_tests {
    ($($(#[$meta:meta])* fn $name:ident($lab:ident) $body:block)*) => {
        $(
            $(#[$meta])*
            #[test]
            #[ignore = "needs root, libvirt and the programs in STEADING_TEST_TOOLS: run `tests/run clusters`"]
            fn $name() {
                let $lab = &steading_tests::Lab::default();
                $body
            }
        )*
    };
}

mod balancers;
mod k0s;
mod okd;
