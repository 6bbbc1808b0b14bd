//! Simulated Talos nodes, written from Talos's source and held to the real talosctl.
//!
//! ```no_run
//! use steading_talos_sim::{Machine, Options, Seed, Simulator};
//!
//! let sim = Simulator::start(Options::default())?;
//! let seed = Seed::fixed("cp-1", "127.7.0.11".parse()?, &std::fs::read_to_string("controlplane.yaml")?);
//! sim.power_on("cp-1", Machine { seed: Some(seed), ..Machine::of("v1.12.6") });
//!
//! std::process::Command::new("talosctl").args(["-e", "127.7.0.11", "-n", "127.7.0.11", "bootstrap"]).status()?;
//!
//! assert_eq!(sim.take_violations(), []);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Nodes listen on their own addresses, which must be local to the thread that starts the [`Simulator`].

mod api;
mod boot;
mod config;
mod controls;
mod etcd;
mod factory;
mod faults;
mod journal;
mod kubernetes;
mod options;
mod pki;
mod seed;
mod shutdown;
mod simulator;
mod world;

pub use controls::{Controls, NodeReport};
pub use factory::Release;
pub use faults::{Ailment, Effect, Fault};
pub use journal::{Entry, Fact, Violation};
pub use kubernetes::serving_request;
pub use options::{Delays, Machine, Options};
pub use seed::Seed;
pub use simulator::Simulator;
pub use steading_talos_api::machine::machine_status_event::MachineStage as Stage;
pub use tonic::Code;
