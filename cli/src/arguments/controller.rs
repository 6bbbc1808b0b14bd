//! The arguments of `controller`.

use super::duration;
use clap::{Args, Subcommand};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Subcommand)]
pub enum ControllerCommand {
    /// Make the first controller, and log in as its admin. It takes over the local controller's stacks
    Init {
        #[command(flatten)]
        seat: SeatOptions,
        /// Certificates are renewed when half of it has passed
        #[arg(long, value_name = "DURATION", default_value = "8760h", value_parser = duration)]
        certificate_lifetime: Duration,
    },
    /// Make a further controller
    Join {
        /// From `steading token create controller`; `-` reads it from standard input
        token: String,
        #[command(flatten)]
        seat: SeatOptions,
    },
    /// Show the controllers, and which losses they survive
    List,
    /// Take a controller out for good
    Remove {
        name: String,
        /// Do not ask for confirmation
        #[arg(long, short)]
        yes: bool,
    },
    /// Write an encrypted backup; the passphrase is read from standard input
    Backup { file: PathBuf },
    /// Start over with one controller, when quorum is lost for good
    Recover {
        #[command(flatten)]
        seat: SeatOptions,
        /// A backup; a passphrase is read from standard input [default: the stopped survivor in --state-dir]
        #[arg(long, value_name = "FILE")]
        from: Option<PathBuf>,
        /// The age key that opens a scheduled backup
        #[arg(long, value_name = "FILE", requires = "from")]
        key: Option<PathBuf>,
    },
    /// End the pause that follows a recovery
    Resume {
        /// Do not wait to hear from this host. Machines that were made on it after the backup may then be made again
        #[arg(long, value_name = "HOST")]
        without: Vec<String>,
    },
    /// Run the controller until it is stopped
    Run {
        #[command(flatten)]
        state: StateDirectory,
        /// Serve Prometheus metrics at /metrics here, in plain HTTP and to anyone
        #[arg(long, value_name = "IP:PORT", env = "STEADING_METRICS")]
        metrics: Option<SocketAddr>,
        /// How often the leader asks hosts and clouds for what the metrics say of them
        #[arg(long, value_name = "DURATION", env = "STEADING_METRICS_INTERVAL", default_value = "1m", value_parser = duration)]
        metrics_interval: Duration,
        /// Leave the terminal, and exit when idle for this long
        #[arg(long, hide = true, value_parser = duration)]
        idle_exit: Option<Duration>,
    },
}

#[derive(Clone, Args)]
pub struct SeatOptions {
    #[arg(long)]
    pub name: String,
    /// The place that it is in [default: its name]
    #[arg(long)]
    pub site: Option<String>,
    /// IP:PORT. Without it, a controller that joins only dials out
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<SocketAddr>,
    /// Where others reach it, if not at --listen
    #[arg(long, value_name = "HOST:PORT", requires = "listen")]
    pub advertise: Option<String>,
    #[command(flatten)]
    pub state: StateDirectory,
}

#[derive(Clone, Args)]
pub struct StateDirectory {
    /// Where the controller keeps its state and keys
    #[arg(long, value_name = "DIR", default_value = steading_proto::service::CONTROLLER.state_directory)]
    pub state_dir: PathBuf,
}
