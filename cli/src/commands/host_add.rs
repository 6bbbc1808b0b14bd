//! `host add`: installing the agent on a computer and enrolling it, over the user's own ssh.

use super::admin::invite;
use crate::arguments::NewHost;
use crate::client;
use anyhow::{Context, bail, ensure};
use std::fs::File;
use std::io::{IsTerminal, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use steading_model::{is_name, name_from};
use steading_proto::identity::Role;
use steading_proto::rpc::Empty;
use tempfile::TempDir;

const ONLINE_DEADLINE: Duration = Duration::from_secs(120);
const ONLINE_POLL: Duration = Duration::from_millis(200);
/// Starts the line that is ours, as a login script may print others.
const ANSWER: &str = "steading: ";

pub async fn add(host: NewHost) -> anyhow::Result<()> {
    let NewHost { destination, site, name, package } = host;
    for text in name.iter().chain([&site]) {
        ensure!(is_name(text), "`{text}` cannot name a host or site: use lower-case letters, digits and hyphens");
    }
    let token = invite(Role::Agent).await?;
    let remote = Remote { destination, folder: tempfile::tempdir()? };
    let system = remote.examine()?;
    let name = name.unwrap_or_else(|| name_from(&system.host_name));
    let package = match package {
        Some(path) => Some(system.choose_package(&path)?),
        None if system.has_agent => None,
        None => bail!(
            "{} has no {} yet: add --package with the folder that `deploy/build-packages` filled",
            remote.destination,
            system.package
        ),
    };
    remote.install_and_join(package.as_deref(), &token, &site, &name)?;
    drop(remote);
    wait_until_online(&name).await
}

struct System {
    host_name: String,
    architecture: String,
    /// The name of the package that it needs.
    package: String,
    has_agent: bool,
}

impl System {
    /// `path` is a package, or a folder of them.
    fn choose_package(&self, path: &Path) -> anyhow::Result<PathBuf> {
        if !path.is_dir() {
            return Ok(path.into());
        }
        let (start, end) = (format!("{}_", self.package), format!("_{}.deb", self.architecture));
        let files = path.read_dir().with_context(|| format!("cannot read {}", path.display()))?.flatten();
        let names = files.filter_map(|file| file.file_name().into_string().ok());
        match &names.filter(|name| name.starts_with(&start) && name.ends_with(&end)).collect::<Vec<_>>()[..] {
            [name] => Ok(path.join(name)),
            [] => bail!("{} holds no {start}VERSION{end}, which the host needs", path.display()),
            several => bail!("{} holds {}: give --package one of them", path.display(), several.join(" and ")),
        }
    }
}

/// One ssh connection for all commands, so that a password or a touch is asked for once.
struct Remote {
    destination: String,
    folder: TempDir,
}

impl Remote {
    fn ssh(&self, options: &[&str]) -> Command {
        let mut ssh = Command::new("ssh");
        ssh.args(["-o", "ControlMaster=auto", "-o", "ControlPersist=60", "-S"]).arg(self.folder.path().join("ssh"));
        ssh.args(options).arg("--").arg(&self.destination);
        ssh
    }

    /// The user's login shell may be of any kind, so a script is one line for `sh`.
    fn script(&self, options: &[&str], script: &str) -> anyhow::Result<Command> {
        let mut ssh = self.ssh(options);
        ssh.arg(shlex::try_join(["sh", "-c", script])?);
        Ok(ssh)
    }

    /// What the script leaves in `$answer`.
    fn ask(&self, script: &str, input: Stdio) -> anyhow::Result<String> {
        let mut ssh = self.script(&["-T"], &format!("set -e; {script}; echo; echo \"{ANSWER}$answer\""))?;
        let output =
            ssh.stdin(input).stderr(Stdio::inherit()).output().context("cannot start ssh; is it installed?")?;
        let text = String::from_utf8_lossy(&output.stdout);
        let answer = text.lines().rev().find_map(|line| line.strip_prefix(ANSWER));
        answer.map(String::from).with_context(|| format!("ssh to {} ended with {}", self.destination, output.status))
    }

    fn examine(&self) -> anyhow::Result<System> {
        let script = "package=steading-agent; [ -x /usr/bin/pvesh ] && package=steading-agent-proxmox; \
            [ -d /run/systemd/system ] && architecture=$(dpkg --print-architecture) || architecture=; \
            status=$(dpkg-query -W -f '${db:Status-Status}' $package 2>/dev/null) || status=; \
            answer=\"$(uname -n) $architecture $package $status\"";
        let answer = self.ask(script, Stdio::null())?;
        match answer.split(' ').collect::<Vec<_>>()[..] {
            [host_name, architecture, package, status] if !architecture.is_empty() => Ok(System {
                host_name: host_name.into(),
                architecture: architecture.into(),
                package: package.into(),
                has_agent: status == "installed",
            }),
            _ => bail!(
                "{} lacks dpkg or systemd; install the agent there by hand, and run `steading-agent join`",
                self.destination
            ),
        }
    }

    /// The token travels in a file, since a command line is there for all to see, and sudo may need the terminal.
    fn install_and_join(&self, package: Option<&Path>, token: &str, site: &str, name: &str) -> anyhow::Result<()> {
        let open = |path: &Path| File::open(path).with_context(|| format!("cannot read {}", path.display()));
        let package = package.map(open).transpose()?;
        let mut token_file = tempfile::tempfile()?;
        token_file.write_all(token.as_bytes()).and_then(|()| token_file.rewind())?;
        let folder = self.ask("umask 077; answer=$(mktemp -d); cat >\"$answer/token\"", token_file.into())?;
        let folder = shlex::try_quote(&folder)?;

        let mut work = String::from("set -e; ");
        if let Some(package) = package {
            eprintln!("Installing the agent on {}.", self.destination);
            // apt reads the package as a user of its own.
            self.ask(&format!("cd {folder}; umask 022; chmod 711 .; cat >agent.deb"), package.into())?;
            // A Proxmox node with no subscription has a source that always fails.
            work += "apt-get -qq update || true; DEBIAN_FRONTEND=noninteractive \
                apt-get -qq -o DPkg::Lock::Timeout=300 install --yes --no-remove ./agent.deb </dev/null; ";
        }
        work += &format!("steading-agent join - --site {site} --name {name} <token");
        let script = format!(
            "cd {folder} || exit; sudo=sudo; [ $(id -u) = 0 ] && sudo=; $sudo sh -c {}; \
             status=$?; rm -r {folder}; exit $status",
            shlex::try_quote(&work)?
        );
        let terminal = if std::io::stdin().is_terminal() { "-t" } else { "-T" };
        let status = self.script(&[terminal], &script)?.stdout(std::io::stderr()).status()?;
        ensure!(status.success(), "{} was not added; once the cause above is mended, repeat this", self.destination);
        Ok(())
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        let _ = self.ssh(&["-O", "exit"]).output();
    }
}

async fn wait_until_online(name: &str) -> anyhow::Result<()> {
    let deadline = Instant::now() + ONLINE_DEADLINE;
    loop {
        let hosts = client::connect().await?.list_hosts(Empty {}).await?.into_inner().hosts;
        if hosts.iter().any(|host| host.name == name && host.online) {
            eprintln!("Host {name} is online. `steading doctor` checks its set-up.");
            return Ok(());
        }
        ensure!(
            Instant::now() < deadline,
            "host {name} is enrolled, but has not connected; `journalctl -u steading-agent` there says why"
        );
        tokio::time::sleep(ONLINE_POLL).await;
    }
}
