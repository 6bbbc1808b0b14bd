//! The part of the Talos API that Steading speaks, as clients and servers.
//!
//! The definitions are our own and name only what is used. A test holds them to the descriptors inside talosctl.
//! Messages that carry configs, kubeconfigs or snapshots hold secrets, and must stay out of logs.
#![forbid(unsafe_code)]

pub mod resources;

mod generated {
    include!(concat!(env!("OUT_DIR"), "/api.rs"));
}

pub use generated::{
    common,
    cosi::resource as cosi,
    google::rpc,
    machine,
    resource::config::MachineConfigSpec,
    talos::resource::definitions::{
        enums::RuntimeMachineStage as Stage,
        runtime::{MachineStatusSpec, MachineStatusStatus, UnmetCondition},
    },
};

pub const PORT: u16 = 50000;

/// Talos sends and takes messages of up to this size, which is more than tonic does unless told.
pub const MAX_MESSAGE: usize = 32 << 20;

/// A file whose content is new after each boot.
pub const BOOT_ID_PATH: &str = "/proc/sys/kernel/random/boot_id";
