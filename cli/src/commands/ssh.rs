//! `ssh`: the user's own ssh program, with the stack's key and the recorded host key, through the agent's link.

use crate::client;
use crate::exit::Exit;
use anyhow::Context;
use std::path::Path;
use steading_proto::link::Pace;
use steading_proto::rpc::{SshAccessRequest, TunnelEnd};
use steading_proto::streams;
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
    let alias = login.machine.replace('/', ".");
    let (key, known_hosts) =
        (private_file(&login.private_key)?, private_file(&format!("{alias} {}\n", login.host_key))?);

    let program = std::env::current_exe()?;
    let proxy = shlex::try_join([&*program.to_string_lossy(), "proxy", &login.machine, "22"])?;
    let mut options = vec![
        format!("ProxyCommand={}", proxy.replace('%', "%%")),
        format!("UserKnownHostsFile={}", quoted(known_hosts.path())),
        format!("HostKeyAlias={alias}"),
    ];
    options.extend(
        [
            "GlobalKnownHostsFile=/dev/null",
            "StrictHostKeyChecking=yes",
            "UpdateHostKeys=no",
            "ControlPath=none",
            "CanonicalizeHostname=no",
        ]
        .map(String::from),
    );
    if !login.private_key.is_empty() {
        options.extend([format!("IdentityFile={}", quoted(key.path())), "IdentitiesOnly=yes".into()]);
    }
    let line = match command {
        [] => None,
        [line] => Some(line.clone()),
        words => Some(shlex::try_join(words.iter().map(String::as_str))?),
    };
    let mut ssh = Command::new("ssh");
    ssh.args(options.iter().flat_map(|option| ["-o", option]))
        .args(["-l", &login.user, "--", &alias])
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

/// A path as the value of an ssh option.
fn quoted(path: &Path) -> String {
    format!("\"{}\"", path.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\"").replace('%', "%%"))
}

pub async fn proxy(machine: String, port: u16) -> anyhow::Result<()> {
    let request =
        streams::with_header(&TunnelEnd { machine, port: Some(port.into()) }, streams::chunks(tokio::io::stdin()));
    let mut incoming = streams::reader(client::connect_at(Pace::Patient).await?.tunnel(request).await?.into_inner());
    tokio::io::copy(&mut incoming, &mut tokio::io::stdout()).await?;
    Ok(())
}
