//! Runs a simulated Proxmox VE cluster, and talks to one that runs.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, Parser, ValueEnum};
use steading_proxmox_sim::{GuestArguments, Message, Options, Simulator, Storage, StorageKind, Version, send};

type Outcome = Result<ExitCode, Box<dyn Error>>;

/// A simulated Proxmox VE cluster
#[derive(Parser)]
#[command(name = "proxmox-sim")]
enum Command {
    /// Run a cluster until killed. Prints the environment for each node's agent, and then `ready`
    Run(Box<Run>),
    /// Read counters and inject faults; `control --dir DIR help` lists the commands
    Control {
        #[arg(long)]
        dir: PathBuf,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// What a node's qm, pvesh and pveum run
    #[command(hide = true)]
    Tool {
        dir: PathBuf,
        node: String,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<String>,
    },
}

#[derive(Args)]
struct Run {
    /// A new or empty folder with a short path
    #[arg(long)]
    dir: PathBuf,
    #[arg(long, default_value = "9")]
    version: Version,
    /// One node is standalone
    #[arg(long, value_delimiter = ',', default_value = "pve1")]
    nodes: Vec<String>,
    /// The first node's port, with the others following [default: free ones]
    #[arg(long)]
    port: Option<u16>,
    /// A storage beside local and local-lvm, as NAME:TYPE[:CONTENT,...]. The types are dir, lvmthin, lvm and zfspool,
    /// and the shared nfs and rbd
    #[arg(long, value_parser = parse_storage)]
    storage: Vec<Storage>,
    #[arg(long, value_delimiter = ',', default_value = "vmbr0,vmbr1")]
    bridges: Vec<String>,
    /// An image from which to make a template, as VM 9000 on the first node
    #[arg(long)]
    template: Option<PathBuf>,
    #[arg(long, default_value = "debian-12-cloudinit")]
    template_name: String,
    #[arg(long, default_value = "local-lvm")]
    template_storage: String,
    /// Real seconds for each simulated second
    #[arg(long, default_value_t = 0.1)]
    time_scale: f64,
    /// The official API schema [default: the one in ../shared/proxmox beside the repository, if it is there]
    #[arg(long)]
    schema: Option<PathBuf>,
    /// Serve a self-signed pveproxy-ssl.pem for this DNS name
    #[arg(long)]
    custom_certificate: Option<String>,
    /// Start an emulated QEMU for each VM. Its NICs join bridges of this network namespace, named BRIDGE or BRIDGEvTAG
    #[arg(long)]
    real_guests: bool,
    #[command(flatten)]
    guest: GuestArguments,
}

fn parse_storage(text: &str) -> Result<Storage, String> {
    match text.split(':').collect::<Vec<_>>()[..] {
        [name, kind] => Ok(Storage::new(name, StorageKind::from_str(kind, true)?)),
        [name, kind, content] => Ok(Storage::new(name, StorageKind::from_str(kind, true)?).content(content)),
        _ => Err("expected NAME:TYPE or NAME:TYPE:CONTENT".to_owned()),
    }
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Run(arguments) => run(*arguments),
        Command::Control { dir, arguments } => relay(&dir, &Message::Control(arguments)),
        Command::Tool { dir, node, command } => relay(&dir, &Message::Tool { node, command }),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("proxmox-sim: {error}");
        ExitCode::FAILURE
    })
}

fn relay(dir: &Path, message: &Message) -> Outcome {
    let output = send(dir, message).map_err(|cause| format!("no simulator answers in {}: {cause}", dir.display()))?;
    print!("{}", output.stdout);
    eprint!("{}", output.stderr);
    Ok(output.code.into())
}

fn run(run: Run) -> Outcome {
    let nodes: Vec<_> = run.nodes.iter().map(String::as_str).collect();
    let stock = run.storage.into_iter().fold(Options::new(run.version, &nodes), Options::with_storage);
    let sim = Simulator::start(Options {
        dir: Some(run.dir),
        first_port: run.port,
        bridges: run.bridges,
        time_scale: run.time_scale,
        schema: run.schema.or(run.version.schema()),
        custom_certificate: run.custom_certificate,
        real_guests: run.real_guests,
        guest: run.guest.into(),
        ..stock
    })?;
    if !sim.checks_schema() {
        eprintln!("proxmox-sim: there is no schema, so requests are not checked against it");
    }
    if let Some(image) = run.template {
        sim.add_template(nodes[0], 9000, &run.template_name, &run.template_storage, &image)?;
        sim.reset_counters();
    }
    for node in nodes {
        println!("{node}: {}", sim.environment(node).map(|(name, value)| format!("{name}={value}")).join(" "));
    }
    println!("ready");
    loop {
        std::thread::park();
    }
}
