//! `steading`: parses a command and hands it to its module in `commands`.
// `json!` takes a few levels for each key of a machine.
#![recursion_limit = "256"]

mod allocator;
mod arguments;
mod client;
mod commands;
mod exit;
mod follow;
mod home;
mod images;
mod local;
mod openssh;
mod specs;
mod timeline;
mod ui;
mod view;

use arguments::{Arguments, Command, ControllerCommand};
use clap::Parser;
use exit::Exit;

fn main() {
    let Arguments { json, command } = Arguments::parse();
    // A command mostly waits, and starts sooner without a pool of threads.
    let mut runtime = match command {
        Command::Controller(ControllerCommand::Run { .. }) => {
            allocator::keep_little();
            tokio::runtime::Builder::new_multi_thread()
        }
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    let result = runtime.enable_all().build().map_err(anyhow::Error::from).and_then(|runtime| {
        let result = runtime.block_on(commands::run(command, json));
        // A read of standard input cannot be cancelled, and is not waited for.
        runtime.shutdown_background();
        result
    });
    std::process::exit(result.unwrap_or_else(|error| Exit::after(&error, json)).code());
}
