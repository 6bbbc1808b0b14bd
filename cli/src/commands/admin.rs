//! Secrets, tokens, and the controller itself.

use crate::arguments::SecretCommand;
use crate::home::Home;
use crate::local::Local;
use crate::{client, view};
use anyhow::{Context, ensure};
use serde_json::json;
use std::io::{self, IsTerminal, Read};
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;
use steading_controller::{Founding, Layout};
use steading_model::{MAX_SECRET, Size};
use steading_proto::daemon;
use steading_proto::files::create_private_directory;
use steading_proto::identity::CREDENTIALS;
use steading_proto::rpc::{Credentials, Empty, Secret};

pub async fn secret(command: SecretCommand, json: bool) -> anyhow::Result<()> {
    let secret = match command {
        SecretCommand::Set { name } => Secret { value: Some(read_secret(&name)?), name },
        SecretCommand::Remove { name } => Secret { name, value: None },
        SecretCommand::List => {
            let names = client::connect().await?.list_secrets(Empty {}).await?.into_inner().names;
            return if json {
                view::json(&json!({"secrets": names}))
            } else {
                view::print(&names.iter().map(|name| format!("{name}\n")).collect::<String>())
            };
        }
    };
    client::connect().await?.set_secret(secret).await?;
    Ok(())
}

/// A single line loses the line end that `echo` gave it. Several lines, such as a key, stay as they are.
fn read_secret(name: &str) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    if io::stdin().is_terminal() {
        eprint!("Value of {name}: ");
        bytes = console::Term::stderr().read_secure_line()?.into();
    } else {
        io::stdin().take(MAX_SECRET + 1).read_to_end(&mut bytes)?;
    }
    ensure!(bytes.len() as u64 <= MAX_SECRET, "a secret may be {} at most", Size(MAX_SECRET));
    let text =
        String::from_utf8(bytes).ok().context("a secret must be UTF-8 text; encode anything else with base64")?;
    let text = text.trim_start_matches('\u{feff}');
    let line = text.trim_end_matches(['\r', '\n']);
    ensure!(!line.is_empty(), "standard input was empty, so {name} was not set");
    Ok(if line.contains('\n') { text } else { line }.into())
}

pub async fn create_token() -> anyhow::Result<()> {
    ensure!(
        Home::find()?.context().exists(),
        "the local controller listens only on loopback, so no other host could use a token; `steading controller init` makes one that they can reach"
    );
    view::print(&format!("{}\n", client::connect().await?.invite_host(Empty {}).await?.into_inner()))
}

pub async fn init_controller(
    directory: &Path,
    name: String,
    listen: SocketAddr,
    advertise: Option<String>,
) -> anyhow::Result<()> {
    let home = Home::find()?;
    let context = home.context();
    ensure!(
        !context.exists(),
        "{} logs you in to another controller; move it away, or use another STEADING_HOME",
        context.display()
    );
    ensure!(listen.port() != 0, "--listen needs a fixed port, since agents come back to it");
    context.parent().map(create_private_directory).transpose()?;
    steading_controller::found(directory, Founding { name, listen, advertise, admin: client::user_name() }).await?;
    let admin: Credentials =
        CREDENTIALS.read(&Layout(directory).admin())?.context("the admin's credentials are missing")?;
    CREDENTIALS.write(&context, &admin)?;
    eprintln!("You are its admin. `steading controller run --state-dir {}` starts it.", directory.display());
    if Local::new(&home).exists() {
        view::notices(&[format!(
            "the local controller keeps its own stacks, and is used again if you move {} away",
            context.display()
        )]);
    }
    Ok(())
}

pub async fn run_controller(directory: &Path, idle_exit: Option<Duration>) -> anyhow::Result<()> {
    if idle_exit.is_some() {
        daemon::detach();
    }
    daemon::init_logging();
    steading_controller::run(directory, idle_exit, daemon::stop_requested()).await
}

pub async fn stop_local() -> anyhow::Result<()> {
    let stopped = Local::new(&Home::find()?).stop().await?;
    eprintln!(
        "{}",
        if stopped {
            "Stopped the local controller and agent. Machines keep running."
        } else {
            "Nothing local is running."
        }
    );
    Ok(())
}
