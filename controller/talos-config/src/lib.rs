//! Talos secrets, machine configs and patches, as talosctl makes them.
//!
//! Talos merges patches into typed structs, so a plain merge of YAML trees gives other results. `typed` knows those
//! types from a small data file; `patch`, `validate` and `diff` all walk a config beside its type. Nothing here reads
//! a clock, a file or a source of randomness.
#![forbid(unsafe_code)]

mod access;
mod changes;
pub mod compatibility;
mod components;
mod config;
mod diff;
mod factory;
mod generate;
mod network;
mod node;
mod patch;
mod secrets;
mod typed;
mod url;
mod validate;
mod value;
mod version;
mod write;

pub use access::{Merged, Talosconfig, kubeconfig, merge_kubeconfig, merge_talosconfig, talosconfig};
pub use components::Component;
pub use config::{Config, Role};
pub use diff::Difference;
pub use factory::{Factory, Platform, Schematic};
pub use generate::{Cluster, generate};
pub use node::{CloudController, Node, Refusal, USUAL_DISK, first_boot, render};
pub use patch::{Edit, Patch, Patches};
pub use secrets::{Authority, Credentials, Secrets};
pub use validate::Mode;
pub use version::{Contract, Version};

/// What is wrong and how to mend it. It never quotes a value from a config, since any might be a secret.
pub use steading_yaml::report::Mistake as Error;

pub type Result<T, E = Error> = std::result::Result<T, E>;
