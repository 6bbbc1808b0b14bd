//! The messages that Steading's parts exchange and store, with no runtime or transport.
#![forbid(unsafe_code)]

mod balancers;
mod capabilities;
mod clouds;
mod clusters;
mod digest;
mod names;
mod objects;
mod outline;
pub mod route;
mod shared;
mod size;

// Boxing all of the larger variants would complicate every match for no measurable gain.
#[allow(clippy::large_enum_variant)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/messages.rs"));
}

pub use capabilities::{BACKUPS, CAPABILITIES};
pub use clouds::{cloud_host, cloud_of, is_cloud};
pub use digest::{BadDigest, Hasher, normalise_digest};
pub use generated::steading::{inventory::v1 as inventory, spec::v1 as spec, state::v1 as state, target::v1 as target};
pub use names::{is_name, name_from, natural_order};
pub use outline::is_unsettled;
pub use shared::{Parts, Shared};
pub use size::{GIB, MIB, Size};

pub const MAX_SECRET: u64 = MIB;

/// How the message of a failure begins when it only follows from another.
pub const NOT_ATTEMPTED: &str = "not attempted";
