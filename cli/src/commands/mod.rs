//! The commands.

mod admin;
mod apply;
mod backups;
mod cluster;
mod console;
mod controller;
mod controller_backup;
mod doctor;
mod encrypted;
pub mod execution;
mod forward;
mod host;
mod host_add;
mod import;
mod k0sctl;
mod machine;
mod offline;
mod prompt;
mod release;
pub mod snapshots;
mod ssh;
mod ssh_config;
mod status;

use crate::arguments::{
    ClusterCommand, Command, ControllerCommand, DiskCommand, HostCommand, IdentityCommand, LocalCommand,
    MachineCommand, RunCommand, SecretCommand, TokenCommand,
};
use crate::client;
use crate::exit::Exit;

/// One for each leader that a command may lose.
const ATTEMPTS: usize = 4;

pub async fn run(command: Command, json: bool) -> anyhow::Result<Exit> {
    let mut attempts = 1..ATTEMPTS;
    loop {
        match run_once(command.clone(), json).await {
            Err(error) if client::is_lost(&error) && is_repeatable(&command) && attempts.next().is_some() => {}
            result => return result,
        }
    }
}

/// It only looks, or it plans afresh and so finds what its first attempt did.
fn is_repeatable(command: &Command) -> bool {
    match command {
        Command::Apply { run, .. } | Command::Destroy { run, .. } => run.yes,
        Command::Host(HostCommand::Drain(options) | HostCommand::Resume(options)) => options.yes,
        Command::Plan { .. } | Command::Status { .. } | Command::Doctor | Command::SshConfig { .. } => true,
        Command::Import(_) | Command::Backups(_) => true,
        Command::Machine(command) => matches!(
            command,
            MachineCommand::Show(_)
                | MachineCommand::Log { .. }
                | MachineCommand::Snapshot { list: true, .. }
                | MachineCommand::Start { .. }
                | MachineCommand::Stop(_)
        ),
        Command::Cluster(command) => !matches!(command, ClusterCommand::Restore { .. }),
        Command::Run(command) => !matches!(command, RunCommand::Cancel { .. }),
        Command::Secret(SecretCommand::List)
        | Command::Disk(DiskCommand::List { .. })
        | Command::Host(HostCommand::List)
        | Command::Identity(IdentityCommand::List) => true,
        Command::Controller(ControllerCommand::List | ControllerCommand::Resume { .. }) | Command::Token(_) => true,
        _ => false,
    }
}

async fn run_once(command: Command, json: bool) -> anyhow::Result<Exit> {
    let done = |()| Exit::Done;
    match command {
        Command::Init { example } => offline::init(example).map(done),
        Command::Schema => crate::view::json(&steading_spec::schema()).map(done),
        Command::Completions { shell } => offline::completions(shell).map(done),
        Command::Manual { folder } => offline::manual(&folder).map(done),
        Command::Validate(spec) => offline::validate(&spec, json).map(done),
        Command::Render { spec, machine, part } => offline::render(&spec, &machine, part, json).map(done),
        Command::Plan { spec, out } => apply::plan(&spec, out.as_deref(), json).await.map(done),
        Command::Apply { spec, allow_destroy, run } => apply::apply(&spec, allow_destroy, &run, json).await,
        Command::Destroy { stack, include_kept, run } => apply::destroy(stack, include_kept, &run, json).await,
        Command::Import(options) => import::import(&options, json).await.map(done),
        Command::Release { stack, options } => release::release(stack, &options, json).await,
        Command::Status { stack, watch } => status::status(stack, watch, json).await.map(done),
        Command::Ui { port, no_open } => crate::ui::serve(port.unwrap_or(0), !no_open, json).await.map(done),
        Command::Ssh { machine, forget_host_key, command } => ssh::ssh(machine, forget_host_key, &command).await,
        Command::Proxy { machine, port } => forward::proxy(machine, port).await.map(done),
        Command::Forward { machine, ports } => forward::forward(machine, ports, json).await.map(done),
        Command::SshConfig { stack } => ssh_config::ssh_config(stack, json).await.map(done),
        Command::Console { machine } => console::attach(machine).await.map(done),
        Command::Run(RunCommand::List) => status::list_runs(json).await.map(done),
        Command::Run(RunCommand::Watch { id, timeout }) => status::watch_run(id, timeout, json).await,
        Command::Doctor => doctor::doctor(json).await,
        Command::Secret(command) => admin::secret(command, json).await.map(done),
        Command::Run(RunCommand::Show { id }) => status::show_run(id, json).await.map(done),
        Command::Run(RunCommand::Cancel { id }) => status::cancel_run(id).await.map(done),
        Command::Token(TokenCommand::Create { role }) => admin::create_token(role).await.map(done),
        Command::Login { token, name } => admin::login(&token, name).await.map(done),
        Command::Context => admin::context(json).map(done),
        Command::Identity(command) => admin::identity(command, json).await.map(done),
        Command::Host(command) => host::host(command, json).await,
        Command::Machine(command) => machine::machine(command, json).await,
        Command::Cluster(command) => cluster::cluster(command, json).await,
        Command::Backups(command) => backups::backups(command, json).await,
        Command::Disk(command) => machine::disk(command, json).await,
        Command::Controller(command) => controller::run(command, json).await.map(done),
        Command::Local(LocalCommand::Stop) => admin::stop_local().await.map(done),
    }
}
