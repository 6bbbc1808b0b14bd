//! A simulated Proxmox VE cluster, held to recordings of the real one and, where they are silent, to its source.
//!
//! ```no_run
//! use steading_proxmox_sim::{Options, Simulator, Stage, Storage, TaskFault, Version};
//!
//! let options = Options::new(Version::V9, &["pve1", "pve2"]).with_storage(Storage::nfs("nas"));
//! let sim = Simulator::start(options)?;
//! sim.add_template("pve1", 9000, "debian-12-cloudinit", "nas", "debian.qcow2".as_ref())?;
//! sim.reset_counters();
//! let killed = sim.on_task("qmclone", Stage::Described, TaskFault::Kill);
//!
//! std::process::Command::new("steading-agent").envs(sim.environment("pve2")).status()?;
//!
//! assert!(killed.reached());
//! assert_eq!(sim.disk(100, "scsi0")?.read(510, 2)?, [0x55, 0xaa]);
//! assert_eq!(sim.counters().of(100).disk_copies, 1);
//! assert!(sim.checks_schema() && sim.violations().is_empty());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! - [`Options`], [`Storage`] and [`Guest`] describe a cluster, and [`Simulator`] runs it on threads of its own.
//! - [`Controls`] has all that a test does by hand, looks at, or breaks. Its methods block.
//! - Each node has a folder that stands for its `/`. The paths in API answers are below it, and a file put into a
//!   storage's folder is a volume.
//! - A node's `qm`, `pvesh` and `pveum` run the `proxmox-sim` program, which must have been built into the same
//!   target folder as the test: `cargo build -p steading-proxmox-sim`.
//! - Volumes need `qemu-img` and `qemu-io`. Real guests need `qemu-system-x86_64`, `genisoimage`, `setpriv` and `ip`.

#[macro_use]
mod error;

mod access;
mod api;
mod call;
mod cli;
mod cluster;
mod controls;
mod counters;
mod dispatch;
mod faults;
mod guest;
mod http;
mod locks;
mod node_files;
mod options;
mod pki;
mod schema;
mod simulator;
mod storage;
mod tasks;
mod text;
mod vm;

pub use cli::Output;
#[doc(hidden)]
pub use cli::{Message, control::GuestArguments, send};
pub use cluster::Health;
pub use controls::{Controls, VmReport};
pub use counters::{Counters, Counts, Request};
pub use error::Error;
pub use faults::{Fault, Matching, RequestFault, Stage, TaskFault};
pub use guest::Guest;
pub use locks::LockGuard;
pub use options::{Options, Version, reference_folder};
pub use simulator::Simulator;
pub use storage::image::Image;
pub use storage::{Storage, StorageKind};
pub use tasks::TaskReport;
