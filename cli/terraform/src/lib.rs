//! Finds the machines, clusters and keys in a Terraform or OpenTofu state.
//!
//! `state` reads the file. A module for each platform describes its machines as a driver would, and says which other
//! resources they rest on. A [`Survey`] puts the hosts' own descriptions in place of those, and ends in an [`Outcome`].
//! Nothing here does any I/O, and no message quotes an attribute that could be a secret.
#![forbid(unsafe_code)]

mod grouping;
mod guest;
mod keys;
mod leftovers;
mod libvirt;
mod links;
mod openstack;
mod outcome;
mod proxmox;
mod state;
mod survey;
mod talos;

pub use openstack::Region;
pub use outcome::Outcome;
pub use state::{MAX_BYTES, State, Unreadable};
pub use survey::Survey;
