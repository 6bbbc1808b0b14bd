//! The commands.

mod admin;
mod apply;
mod console;
mod offline;
mod ssh;
mod status;

use crate::arguments::{Command, ControllerCommand, LocalCommand, RunCommand, TokenCommand};
use crate::exit::Exit;

pub async fn run(command: Command, json: bool) -> anyhow::Result<Exit> {
    let done = |()| Exit::Done;
    match command {
        Command::Init { example } => offline::init(example).map(done),
        Command::Schema => crate::view::json(&steading_spec::schema()).map(done),
        Command::Completions { shell } => offline::completions(shell).map(done),
        Command::Validate(spec) => offline::validate(&spec, json).map(done),
        Command::Render { spec, machine, part } => offline::render(&spec, &machine, part, json).map(done),
        Command::Plan { spec, out } => apply::plan(&spec, out.as_deref(), json).await.map(done),
        Command::Apply { spec, allow_destroy, run } => apply::apply(&spec, allow_destroy, &run, json).await,
        Command::Destroy { stack, include_kept, run } => apply::destroy(stack, include_kept, &run, json).await,
        Command::Status { stack, watch } => status::status(stack, watch, json).await.map(done),
        Command::Ssh { machine, forget_host_key, command } => ssh::ssh(machine, forget_host_key, &command).await,
        Command::Proxy { machine, port } => ssh::proxy(machine, port).await.map(done),
        Command::Console { machine } => console::attach(machine).await.map(done),
        Command::Run(RunCommand::List) => status::list_runs(json).await.map(done),
        Command::Run(RunCommand::Watch { id, timeout }) => status::watch_run(id, timeout, json).await,
        Command::Doctor => status::doctor(json).await,
        Command::Secret(command) => admin::secret(command, json).await.map(done),
        Command::Token(TokenCommand::Create { .. }) => admin::create_token().await.map(done),
        Command::Controller(ControllerCommand::Init { name, listen, advertise, state }) => {
            admin::init_controller(&state.state_dir, name, listen, advertise).await.map(done)
        }
        Command::Controller(ControllerCommand::Run { state, idle_exit }) => {
            admin::run_controller(&state.state_dir, idle_exit).await.map(done)
        }
        Command::Local(LocalCommand::Stop) => admin::stop_local().await.map(done),
    }
}
