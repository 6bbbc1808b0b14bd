//! `ssh`: the user's own ssh program, with the stack's key and the recorded host key, through the agent's link.

use crate::exit::Exit;
use crate::{client, openssh};
use anyhow::Context;
use std::path::Path;
use steading_proto::rpc::SshAccessRequest;
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};

/// What ssh exits with when the fault is not the remote command's.
const SSH_FAILED: i32 = 255;

pub async fn ssh(machine: String, forget_host_key: bool, command: &[String]) -> anyhow::Result<Exit> {
    let login = client::connect()
        .await?
        .ssh_access(SshAccessRequest { machine, forget_host_key, check_host_key: false })
        .await?
        .into_inner();
    // From here on a signal must let us delete the key.
    let [mut interrupt, mut terminate, mut hang_up] =
        [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::hangup())?];
    let in_memory = std::env::var_os("XDG_RUNTIME_DIR").filter(|folder| Path::new(folder).is_dir());
    let folder = in_memory.map_or_else(std::env::temp_dir, Into::into);
    let private_file = |content: &str| -> anyhow::Result<_> {
        let file = tempfile::Builder::new().prefix("steading-").tempfile_in(&folder)?;
        std::fs::write(&file, content)?;
        Ok(file)
    };
    let (key, known_hosts) = (private_file(&login.private_key)?, private_file(&openssh::known_host(&login))?);
    let mut options = openssh::options(&login, key.path(), known_hosts.path())?;
    options.push(("ControlPath", "none".into()));
    let line = match command {
        [] => None,
        [line] => Some(line.clone()),
        words => Some(shlex::try_join(words.iter().map(String::as_str))?),
    };
    let mut ssh = Command::new("ssh");
    ssh.args(options.iter().flat_map(|(option, value)| ["-o".into(), format!("{option}={value}")]))
        .args(["--", &openssh::alias(&login)])
        .args(line)
        .kill_on_drop(true);
    let mut child = ssh.spawn().context("cannot start ssh; is an OpenSSH client installed?")?;
    let status = tokio::select! {
        status = child.wait() => status?,
        _ = interrupt.recv() => return Ok(Exit::Interrupted),
        _ = terminate.recv() => return Ok(Exit::Remote(SSH_FAILED)),
        _ = hang_up.recv() => return Ok(Exit::Remote(SSH_FAILED)),
    };
    if status.code() == Some(SSH_FAILED) && key_has_changed(&login.machine).await {
        eprintln!(
            "Its host key is not the one on record. Ignore ssh's advice: if you know why, run `steading ssh --forget-host-key {}`.",
            login.machine
        );
    }
    Ok(Exit::Remote(status.code().unwrap_or(SSH_FAILED)))
}

async fn key_has_changed(machine: &str) -> bool {
    let request = SshAccessRequest { machine: machine.into(), check_host_key: true, ..Default::default() };
    let Ok(mut client) = client::connect().await else { return false };
    client.ssh_access(request).await.is_err_and(|status| status.code() == tonic::Code::DataLoss)
}
