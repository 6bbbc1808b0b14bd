//! The controller and agent that start on demand. They are the ordinary ones, with their own CA, Raft log and
//! enrolment; this only launches them.

mod process;

use crate::client::{self, Client};
use crate::home::Home;
use anyhow::{Context, bail, ensure};
use process::{Launch, POLL, agent_program, command, spawn, stop_process};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use steading_controller::{Layout, Origin, Seat};
use steading_proto::daemon::StateLock;
use steading_proto::files::{self, create_private_directory};
use steading_proto::identity::{CREDENTIALS, Identity, Role};
use steading_proto::keyring::Keyring;
use steading_proto::link::{self, LinkError};
use steading_proto::rpc::{Credentials, Empty, Hello, Text};
use tokio::time::sleep;

const NAME: &str = "local";
const IDLE_EXIT: &str = "10m";
const CERTIFICATE_LIFETIME: Duration = Duration::from_secs(365 * 24 * 3600);
const URI_VARIABLE: &str = "LIBVIRT_DEFAULT_URI";

pub struct Local {
    folder: PathBuf,
    controller: PathBuf,
    agent: PathBuf,
}

struct LocalHost {
    enrolled: bool,
    in_use: bool,
    /// Its agent can connect, and has not yet.
    awaited: bool,
}

impl Local {
    pub fn new(home: &Home) -> Self {
        let folder = home.local();
        Self { controller: folder.join("controller"), agent: folder.join("agent"), folder }
    }

    pub fn exists(&self) -> bool {
        Layout(&self.controller).is_founded()
    }

    /// Keeps two commands, or two connections of one, from starting or stopping the same thing at once.
    async fn take_turn(&self) -> anyhow::Result<File> {
        create_private_directory(&self.folder)?;
        let folder = File::open(&self.folder)?;
        // The turn may be another task's, on this very thread.
        Ok(tokio::task::spawn_blocking(|| folder.lock().map(|()| folder)).await??)
    }

    pub async fn connect(&self) -> anyhow::Result<Client> {
        let _turn = self.take_turn().await?;
        if !self.exists() {
            let seat = Seat {
                name: NAME.into(),
                site: NAME.into(),
                listen: Some(([127, 0, 0, 1], 0).into()),
                advertise: None,
            };
            let origin = Origin::Nothing { certificate_lifetime: CERTIFICATE_LIFETIME };
            steading_controller::found(&self.controller, seat, &client::user_name(), origin).await?;
        }
        let mut client = self.reach_controller().await?;
        // A laptop that only drives clouds needs no agent. Whatever does need one asks again, and is told why not.
        match self.reach_agent(&mut client, true).await {
            Err(error) if self.host(&mut client).await?.in_use => Err(error),
            _ => Ok(client),
        }
    }

    pub async fn require_agent(&self, client: &mut Client) -> anyhow::Result<()> {
        let _turn = self.take_turn().await?;
        match StateLock::holder(&self.agent) {
            Some(_) => Ok(()),
            None => self.reach_agent(client, true).await,
        }
    }

    async fn reach_controller(&self) -> anyhow::Result<Client> {
        let layout = Layout(&self.controller);
        let mut launch = Launch::new("controller", &self.controller);
        loop {
            launch.keep_running(|| {
                // The port of its last run may be someone else's by now.
                let _ = fs::remove_file(layout.address());
                Ok(command(std::env::current_exe()?, ["controller", "run", "--idle-exit", IDLE_EXIT], &self.controller))
            })?;
            let controllers = fs::read_to_string(layout.address()).into_iter().collect();
            // Read after the address, since the controller renews it before it is ready.
            let admin: Credentials = CREDENTIALS
                .read(&layout.admin())?
                .with_context(|| format!("{} is missing", layout.admin().display()))?;
            match link::dial_any(&Credentials { controllers, ..admin }, &Hello::default()).await {
                Ok(dialled) => return Ok(client::over(dialled.connection.into_channel().await?)),
                Err(refused @ LinkError::Refused { .. }) => return Err(refused.into()),
                Err(_) => {}
            }
            sleep(POLL).await;
        }
    }

    pub fn controller_folder(&self) -> &Path {
        &self.controller
    }

    fn agent_keyring(&self) -> anyhow::Result<Option<Keyring>> {
        Ok(Keyring::open(self.agent.join("credentials"))?)
    }

    pub fn point_agent_at(&self, controllers: &[String]) -> anyhow::Result<()> {
        self.agent_keyring()?.inspect(|keyring| keyring.point_at(controllers.into()));
        Ok(())
    }

    /// Once the local controller has grown, commands still start its agent, until its folder is moved to a service.
    pub async fn keep_agent_for(&self, login: &Credentials, client: &mut Client) -> anyhow::Result<()> {
        let theirs =
            self.agent_keyring()?.is_some_and(|agent| agent.credentials().ca_certificate == login.ca_certificate);
        if theirs && StateLock::holder(&self.agent).is_none() {
            let _turn = self.take_turn().await?;
            if let Err(error) = self.reach_agent(client, false).await {
                crate::view::notices(&[format!("{error:#}")]);
            }
        }
        Ok(())
    }

    /// How the controllers see the local agent's host.
    async fn host(&self, client: &mut Client) -> anyhow::Result<LocalHost> {
        let identity =
            self.agent_keyring()?.and_then(|agent| Identity::of_certificate(&agent.credentials().certificate));
        let listed = client.list_hosts(Empty {}).await?.into_inner();
        let host = listed.hosts.iter().find(|host| identity.as_ref().is_some_and(|agent| agent.name == host.name));
        Ok(LocalHost {
            enrolled: host.is_some(),
            in_use: host.is_some_and(|host| host.in_use),
            // Without a quorum no agent connects.
            awaited: host.is_some_and(|host| !host.online) && !listed.stale,
        })
    }

    async fn reach_agent(&self, client: &mut Client, controller_is_local: bool) -> anyhow::Result<()> {
        let mut host = self.host(client).await?;
        let uri = self.settle_uri(host.in_use).await?;
        // Its certificate may have run out while nothing was running.
        let due = self.agent_keyring()?.is_some_and(|agent| agent.credentials().is_due());
        if controller_is_local && (!host.enrolled || (due && StateLock::holder(&self.agent).is_none())) {
            stop_process("agent", &self.agent).await?;
            self.enrol(client).await?;
        } else if !host.enrolled {
            return Ok(());
        }
        let mut launch = Launch::new("agent", &self.agent);
        loop {
            // A link can outlast its agent by a moment.
            let launched = launch.keep_running(|| {
                let mut agent = command(agent_program(), ["run", "--detach"], &self.agent);
                if controller_is_local {
                    agent.arg("--local").arg(Layout(&self.controller).address());
                }
                agent.env(URI_VARIABLE, &uri);
                Ok(agent)
            })?;
            if !host.awaited && !launched {
                return Ok(());
            }
            sleep(POLL).await;
            host = self.host(client).await?;
        }
    }

    /// The local host is one hypervisor. Shown another, the agent would report every machine gone.
    async fn settle_uri(&self, in_use: bool) -> anyhow::Result<String> {
        let record = self.folder.join("libvirt-uri");
        let last = fs::read_to_string(&record).ok();
        let asked = std::env::var(URI_VARIABLE).ok().filter(|uri| !uri.is_empty());
        let uri = asked.or(last.clone().filter(|_| in_use)).unwrap_or_else(|| "qemu:///system".into());
        match last {
            Some(last) if last == uri => return Ok(uri),
            Some(last) if in_use => bail!(
                "{URI_VARIABLE} is {uri}, but the stacks here are at {last}\n\
                 Use another STEADING_HOME for another hypervisor. If it is the same one, delete {}.",
                record.display()
            ),
            _ => {}
        }
        stop_process("agent", &self.agent).await?;
        files::replace(&record, uri.as_bytes())?;
        Ok(uri)
    }

    async fn enrol(&self, client: &mut Client) -> anyhow::Result<()> {
        // Finding out that there is no agent to run should not cost a write.
        spawn(Command::new(agent_program()).arg("--help").stdout(Stdio::null()).stderr(Stdio::null()))?.wait()?;
        let token = client.invite(Text { text: Role::Agent.as_str().into() }).await?.into_inner();
        let mut join = command(agent_program(), ["join", "-", "--site", NAME], &self.agent);
        let mut child = spawn(join.stdin(Stdio::piped()).stderr(Stdio::piped()))?;
        child.stdin.take().map(|mut input| write!(input, "{token}")).transpose()?;
        let output = child.wait_with_output()?;
        ensure!(
            output.status.success(),
            "the local agent could not enrol: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        );
        Ok(())
    }

    /// Whether anything was running.
    pub async fn stop(&self) -> anyhow::Result<bool> {
        if !self.folder.exists() {
            return Ok(false);
        }
        let _turn = self.take_turn().await?;
        Ok(stop_process("agent", &self.agent).await? | stop_process("controller", &self.controller).await?)
    }
}
