//! `tests/run import`: moving in from a hypervisor, a cloud or Terraform, and out again.

/// Declares tests that plain `cargo test` reports as skipped. Each gets a lab.
macro_rules! import_tests {
    ($($(#[$meta:meta])* fn $name:ident($lab:ident) $body:block)*) => {
        $(
            $(#[$meta])*
            #[test]
            #[ignore = "needs root, libvirt and the programs in STEADING_TEST_TOOLS: run `tests/run import`"]
            fn $name() {
                let $lab = &steading_tests::Lab::default();
                $body
            }
        )*
    };
}

mod commands;
mod libvirt;
mod proxmox;
mod talos;
mod terraform;
