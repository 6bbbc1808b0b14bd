//! The messages that Steading's parts exchange and store, with no runtime or transport.
#![forbid(unsafe_code)]

mod digest;
mod names;
mod objects;
mod size;

// Boxing the larger variants would complicate every match for no measurable gain.
#[allow(clippy::large_enum_variant)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/messages.rs"));
}

pub use digest::{BadDigest, Hasher, normalise_digest};
pub use generated::steading::{inventory::v1 as inventory, spec::v1 as spec, state::v1 as state, target::v1 as target};
pub use names::is_name;
pub use size::{GIB, MIB, Size};
