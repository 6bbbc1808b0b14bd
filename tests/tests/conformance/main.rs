//! What every driver must do, written once. `tests/run libvirt` holds real libvirt to it, and `tests/run proxmox` the
//! simulator.

/// Declares each test for every platform, with one host unless it says otherwise.
macro_rules! conformance_tests {
    ($(fn $name:ident($desk:ident, $site:ident $(with $hosts:literal hosts)?) $body:block)*) => {
        $(mod $name {
            use super::*;
            use steading_tests::proxmox::Version;

            const HOSTS: usize = [$($hosts,)? 1][0];

            fn run($site: &dyn crate::platform::Platform) {
                let $desk = $site.desk();
                $body
            }

            #[test]
            #[ignore = "needs root and libvirt: run `tests/run libvirt`"]
            fn on_libvirt() {
                crate::libvirt::with_hosts(HOSTS, run);
            }

            #[test]
            #[ignore = "needs root and the schemas in ../shared/proxmox: run `tests/run proxmox`"]
            fn on_proxmox_8() {
                crate::proxmox::with_nodes(Version::V8, HOSTS, run);
            }

            #[test]
            #[ignore = "needs root and the schemas in ../shared/proxmox: run `tests/run proxmox`"]
            fn on_proxmox_9() {
                crate::proxmox::with_nodes(Version::V9, HOSTS, run);
            }
        })*
    };
}

mod libvirt;
mod platform;
mod proxmox;

mod disks;
mod edits;
mod ownership;
