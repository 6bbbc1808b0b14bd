//! The gRPC services, the mTLS link that carries them, and what both daemons need to keep their files and logs.
#![forbid(unsafe_code)]

pub mod daemon;
pub mod files;
pub mod identity;
pub mod keyring;
pub mod link;
pub mod service;
pub mod streams;

#[allow(clippy::large_enum_variant)]
pub mod rpc {
    include!(concat!(env!("OUT_DIR"), "/steading.rpc.v1.rs"));
}

/// The largest gRPC message. The largest spec, with first-boot data rendered for each machine, fits in it.
pub const MAX_MESSAGE: usize = 128 << 20;
