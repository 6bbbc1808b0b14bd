use clap::{CommandFactory, Parser, Subcommand};
use std::path::PathBuf;
use steading_proto::{daemon, service};

/// Carries out one hypervisor's share of Steading's plans. It listens on nothing.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// Where the agent keeps its key, journal and image cache
    #[arg(long, global = true, value_name = "DIR", default_value = service::AGENT.state_directory)]
    state_dir: PathBuf,
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    proxmox: steading_proxmox::Options,
}

#[derive(Subcommand)]
enum Command {
    /// Enrol this host with the controllers
    Join {
        /// From `steading token create agent`; `-` reads it from standard input
        token: String,
        /// The place that this host is in
        #[arg(long)]
        site: String,
        /// This host's name in specs [default: its host name]
        #[arg(long)]
        name: Option<String>,
    },
    /// Look for faults on this host, with or without a controller, and say how to mend them
    Doctor,
    /// Connect to the controllers and do what they assign
    Run {
        /// Where other hosts reach this one's libvirt to migrate running machines here, such as qemu+ssh://HOST/system.
        /// Whatever the scheme, their memory and disks travel unencrypted
        #[arg(long, env = "STEADING_MIGRATION_URI", value_name = "URI", value_parser = migration_uri)]
        migration_uri: Option<String>,
        /// Serve the local controller whose address is in this file, and exit soon after it does
        #[arg(long, hide = true)]
        local: Option<PathBuf>,
        /// Leave the terminal
        #[arg(long, hide = true)]
        detach: bool,
    },
    /// Write the man pages to a folder
    #[command(hide = true)]
    Manual { folder: PathBuf },
}

fn migration_uri(uri: &str) -> Result<String, String> {
    steading_driver::carrier::check_migration_uri(uri).map(|_| uri.into())
}

#[tokio::main(worker_threads = 2)]
async fn main() {
    let result = run(Arguments::parse()).await;
    if let Err(error) = &result {
        eprintln!("error: {error:#}");
    }
    // Every step can be cut short safely, so calls that block are not waited for.
    std::process::exit(result.is_err().into())
}

async fn run(Arguments { state_dir, command, proxmox }: Arguments) -> anyhow::Result<()> {
    daemon::init_logging()?;
    match command {
        Command::Join { token, site, name } => {
            steading_agent::join(&state_dir, &token, site, name, proxmox.is_on_node()).await
        }
        Command::Manual { folder } => clap_mangen::generate_to(Arguments::command(), folder).map_err(Into::into),
        Command::Doctor => steading_agent::doctor(&state_dir, proxmox).await,
        Command::Run { migration_uri, local, detach } => {
            if detach {
                daemon::detach();
            }
            steading_agent::run(&state_dir, local, migration_uri, proxmox).await
        }
    }
}
