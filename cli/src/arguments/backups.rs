//! The arguments of `backups`.

use super::duration;
use clap::Subcommand;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Subcommand)]
pub enum BackupsCommand {
    /// Have the leader back up the controllers and every cluster's etcd, and wait for the first backups
    Schedule {
        /// On each controller
        #[arg(default_value = "/var/backups/steading")]
        folder: String,
        /// The age key that opens them, which is made if there is no such file. Only its public half is sent
        #[arg(long, value_name = "FILE", required_unless_present = "to")]
        key: Option<PathBuf>,
        /// The public half of an age key that opens them
        #[arg(long, value_name = "age1...")]
        to: Vec<String>,
        #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = duration)]
        every: Duration,
        /// How many of the controllers', and of each cluster's
        #[arg(long, value_name = "N", default_value_t = 14, value_parser = clap::value_parser!(u32).range(1..))]
        keep: u32,
    },
    /// Show the schedule, and the newest backup of each thing
    List,
    /// End the schedule. Its files stay
    Stop,
}
