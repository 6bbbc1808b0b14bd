//! `ssh-config`: what plain ssh, scp and Ansible need to reach a stack's machines.

use crate::home::Home;
use crate::{client, openssh, view};
use anyhow::ensure;
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use steading_proto::files::{create_private_directory, replace};
use steading_proto::rpc::{SshAccessRequest, SshLogin, StatusRequest};

/// A machine whose host key is not on record yet is asked for it, which takes a moment.
const AT_ONCE: usize = 16;

pub struct Access {
    pub logins: Vec<SshLogin>,
    left_out: Vec<String>,
    folder: PathBuf,
    pub known_hosts: PathBuf,
}

impl Access {
    pub fn key(&self, login: &SshLogin) -> PathBuf {
        self.folder.join(if login.key_secret.is_empty() { "key".into() } else { format!("key-{}", login.key_secret) })
    }
}

/// Writes the stack's keys and its machines' host keys to files that stay.
pub async fn save_keys(stack: &str) -> anyhow::Result<Access> {
    ensure!(steading_model::is_name(stack), "`{stack}` is not the name of a stack");
    let (logins, left_out) = logins(stack).await?;
    view::notices(&left_out);
    ensure!(!logins.is_empty(), "stack {stack} has no machine that SSH reaches");

    let folder = Home::find()?.ssh().join(stack);
    let known_hosts = folder.join("known_hosts");
    create_private_directory(&folder)?;
    replace(&known_hosts, logins.iter().map(openssh::known_host).collect::<String>().as_bytes())?;
    let access = Access { logins, left_out, folder, known_hosts };
    let keys = access.logins.iter().filter(|login| !login.private_key.is_empty());
    for (file, key) in keys.map(|login| (access.key(login), &login.private_key)).collect::<BTreeMap<_, _>>() {
        replace(&file, key.as_bytes())?;
    }
    Ok(access)
}

pub async fn ssh_config(stack: String, json: bool) -> anyhow::Result<()> {
    let access = save_keys(&stack).await?;
    let Access { logins, left_out, known_hosts, .. } = &access;
    let blocks = logins.iter().map(|login| block(login, &access.key(login), known_hosts));
    let config = blocks.collect::<anyhow::Result<Vec<_>>>()?.join("\n");
    if !json {
        return view::print(&config);
    }
    let hosts = logins.iter().map(|login| {
        let key = Some(access.key(login)).filter(|_| !login.private_key.is_empty());
        json!({"machine": login.machine, "host": openssh::alias(login), "user": login.user, "key": key})
    });
    view::json(
        &json!({"config": config, "hosts": hosts.collect::<Value>(), "known_hosts": known_hosts, "notices": left_out}),
    )
}

/// And for each machine that has none, why.
async fn logins(stack: &str) -> anyhow::Result<(Vec<SshLogin>, Vec<String>)> {
    let mut client = client::connect().await?;
    let machines = client.status(StatusRequest { stack: stack.into() }).await?.into_inner().machines;
    let asked = machines.iter().map(async |machine| {
        let request = SshAccessRequest { machine: format!("{stack}/{}", machine.name), ..Default::default() };
        (&machine.name, client.clone().ssh_access(request).await)
    });
    let (mut logins, mut left_out) = (Vec::new(), Vec::new());
    for (name, answer) in stream::iter(asked).buffered(AT_ONCE).collect::<Vec<_>>().await {
        match answer {
            Ok(login) => logins.push(login.into_inner()),
            Err(status) if status.code() == tonic::Code::FailedPrecondition => {
                left_out.push(format!("{name} is left out, as its host key is not known: {}", status.message()));
            }
            Err(status) => return Err(status.into()),
        }
    }
    Ok((logins, left_out))
}

fn block(login: &SshLogin, key: &Path, known_hosts: &Path) -> anyhow::Result<String> {
    let name = login.machine.rsplit('/').next().unwrap_or_default();
    let options = openssh::options(login, key, known_hosts)?;
    let lines: String = options.iter().map(|(option, value)| format!("  {option} {value}\n")).collect();
    Ok(format!("Host {name} {}\n{lines}", openssh::alias(login)))
}
