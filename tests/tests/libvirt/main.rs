//! `tests/run libvirt`: the real commands against real libvirt hosts and guests.

/// Declares tests that plain `cargo test` reports as skipped.
macro_rules! lab_tests {
    ($($(#[$meta:meta])* fn $name:ident($($host:ident),+) $body:block)*) => {
        $(
            $(#[$meta])*
            #[test]
            #[ignore = "needs root and libvirt: run `tests/run libvirt`"]
            fn $name() {
                let lab = steading_tests::Lab::default();
                $(let $host = lab.host(stringify!($host));)+
                $body
            }
        )*
    };
}

mod access;
mod appliances;
mod crashes;
mod disks;
mod drift;
mod edits;
mod extras;
mod guests;
mod hosts;
mod ignition;
mod images;
mod lifecycle;
mod names;
mod networks;
mod ownership;
mod refusals;
mod restarts;
mod runs;
mod snapshots;
