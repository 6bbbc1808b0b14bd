//! `tests/run openstack`: the real commands against a real OpenStack, checked with its official client.

/// Declares tests that plain `cargo test` reports as skipped. Each gets a host without libvirt, and a new project.
macro_rules! openstack_tests {
    ($($(#[$meta:meta])* fn $name:ident($desk:ident, $project:pat_param) $body:block)*) => {
        $(
            $(#[$meta])*
            #[test]
            #[ignore = "needs root and the OpenStack lab: run `tests/run openstack`"]
            fn $name() {
                let lab = steading_tests::Lab::default();
                let $desk = &lab.bare_host("desk");
                let $project = steading_tests::openstack::Project::for_hosts(&[$desk]);
                $body
            }
        )*
    };
}

mod access;
mod adoption;
mod balancers;
mod edits;
mod leaders;
mod logins;
mod pitfalls;
mod talos;
mod terraform;
mod three_sites;
