//! A root shell on a machine, over SSH with the stack's key.

use crate::clusters::Fault;
use crate::{Controller, ssh};
use russh::ChannelMsg;
use std::time::Duration;
use steading_model::state::Stack;
use steading_model::target::Object;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::Semaphore;
use tokio::time::timeout;

const LOGIN_DEADLINE: Duration = Duration::from_secs(30);
/// A guest is not trusted to keep its answer short.
const MAX_OUTPUT: usize = 4 << 20;
const MAX_COMPLAINT: usize = 600;
/// sudo's own path lacks `/usr/local` on some systems, and doas keeps the user's.
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Prints what makes the user root, and then what runs services.
const SURVEY: &str = r#"if [ "$(id -u)" = 0 ]; then echo root
elif sudo -n true 2>/dev/null; then echo sudo
elif doas -n true 2>/dev/null; then echo doas
else echo nothing; fi
if [ -d /run/systemd/system ]; then echo systemd; elif [ -d /run/openrc ]; then echo openrc; fi"#;

#[derive(Debug, thiserror::Error)]
pub enum ShellError {
    /// It may pass. A command may or may not have run.
    #[error("{0}")]
    Unreachable(String),
    #[error("{0}")]
    Failed(String),
}

pub type Result<T, E = ShellError> = std::result::Result<T, E>;

impl From<ShellError> for Fault {
    fn from(error: ShellError) -> Self {
        match error {
            ShellError::Unreachable(why) => Self::NotYet(why),
            ShellError::Failed(why) => Self::Failed(why),
        }
    }
}

fn unreachable(error: impl Into<anyhow::Error>) -> ShellError {
    let error = error.into();
    let kind = if error.is::<ssh::OtherHostKey>() { ShellError::Failed } else { ShellError::Unreachable };
    kind(format!("{error:#}"))
}

/// One word for `sh`, whatever is in it.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

#[derive(Debug, Default)]
pub struct Output {
    pub status: u32,
    pub stdout: Vec<u8>,
    /// The end of its standard error, on one line.
    pub complaint: String,
}

impl Output {
    /// Its standard output, unless it failed.
    pub fn text(self) -> Result<String> {
        match self.status {
            0 => Ok(String::from_utf8_lossy(&self.stdout).into_owned()),
            status if self.complaint.is_empty() => Err(ShellError::Failed(format!("a command ended with {status}"))),
            _ => Err(ShellError::Failed(self.complaint)),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Init {
    Systemd,
    OpenRc,
}

#[derive(Debug, Clone, Copy)]
pub enum Service {
    /// At boot.
    Enable,
    Disable,
    Start,
    Stop,
    Restart,
    Reload,
    /// Only a status.
    IsRunning,
}

impl Init {
    /// A command, which may be a part of a script.
    pub fn command(self, action: Service, service: &str) -> String {
        let name = quote(service);
        match (self, action) {
            (Self::Systemd, Service::Enable) => format!("systemctl --quiet enable {name}"),
            (Self::Systemd, Service::Disable) => format!("systemctl --quiet disable {name}"),
            (Self::Systemd, Service::Start) => format!("systemctl start {name}"),
            (Self::Systemd, Service::Stop) => format!("systemctl stop {name}"),
            (Self::Systemd, Service::Restart) => format!("systemctl restart {name}"),
            (Self::Systemd, Service::Reload) => format!("systemctl reload {name}"),
            (Self::Systemd, Service::IsRunning) => format!("systemctl --quiet is-active {name}"),
            (Self::OpenRc, Service::Enable) => format!("rc-update --quiet add {name} default"),
            (Self::OpenRc, Service::Disable) => format!("{{ rc-update --quiet --all del {name} || :; }}"),
            (Self::OpenRc, Service::Start) => format!("rc-service {name} start"),
            (Self::OpenRc, Service::Stop) => format!("rc-service {name} stop"),
            (Self::OpenRc, Service::Restart) => format!("rc-service {name} restart"),
            (Self::OpenRc, Service::Reload) => format!("rc-service {name} reload"),
            (Self::OpenRc, Service::IsRunning) => format!("rc-service {name} status >/dev/null 2>&1"),
        }
    }
}

/// Commands run at the same time as far as the server allows, and the rest wait. None has a deadline of its own, but
/// a silent machine ends them all.
pub struct Shell {
    session: ssh::Session,
    slots: Semaphore,
    elevation: &'static str,
    init: Option<Init>,
}

impl Shell {
    pub async fn open(controller: &Controller, stack: &Stack, machine: &Object) -> Result<Self> {
        let user = ssh::user(stack, machine);
        let login = async {
            let mut session = ssh::Session::open(controller, stack, machine).await?;
            let given = ssh::given_key(controller, machine)?.map(|(_, key)| Ok(key));
            session.log_in(&user, &given.unwrap_or_else(|| ssh::private_key(controller, stack))?).await?;
            if stack.facts_of(machine).ssh_host_key.is_empty() {
                session.record_host_key(controller, machine).await?;
            }
            let (_, survey) = session.run(&format!("sh -c {}", quote(SURVEY))).await?;
            anyhow::Ok((session, String::from_utf8_lossy(&survey).into_owned()))
        };
        let late = |_| ShellError::Unreachable("SSH does not answer".into());
        let (session, survey) = timeout(LOGIN_DEADLINE, login).await.map_err(late)?.map_err(unreachable)?;
        let says = |word: &str| survey.lines().any(|line| line == word);
        let ways = [("root", ""), ("sudo", "sudo -n "), ("doas", "doas -n ")];
        // First boot may be about to allow it.
        let (_, elevation) = ways.into_iter().find(|(word, _)| says(word)).ok_or_else(|| {
            ShellError::Unreachable(format!("user {user} cannot become root by sudo or doas without a password"))
        })?;
        let inits = [("systemd", Init::Systemd), ("openrc", Init::OpenRc)];
        let init = inits.into_iter().find(|(word, _)| says(word)).map(|(_, init)| init);
        Ok(Self { slots: Semaphore::new(session.capacity()), session, elevation, init })
    }

    pub fn init(&self) -> Result<Init> {
        self.init.ok_or_else(|| ShellError::Failed("it runs neither systemd nor OpenRC".into()))
    }

    /// Runs a script with `sh -e`, and returns what it prints. Every user of the machine can see a script, so
    /// secrets go in as input.
    pub async fn run(&self, script: &str) -> Result<String> {
        self.feed(script, &[][..]).await?.text()
    }

    /// A status other than 0 is no error here.
    pub async fn feed(&self, script: &str, input: impl AsyncRead + Unpin) -> Result<Output> {
        let mut stdout = Vec::new();
        let output = self.exchange(script, input, &mut stdout, MAX_OUTPUT).await?;
        Ok(Output { stdout, ..output })
    }

    /// For output of any size. A status other than 0 is no error here.
    pub async fn stream(&self, script: &str, output: impl AsyncWrite + Unpin) -> Result<Output> {
        self.exchange(script, &[][..], output, usize::MAX).await
    }

    /// Replaces a file in one step, and only if all `length` bytes arrive. Its folder is made if need be.
    pub async fn write(&self, path: &str, mode: u32, content: impl AsyncRead + Unpin, length: u64) -> Result<()> {
        let script = format!(
            r#"path={}; mkdir -p "${{path%/*}}"; part=$(mktemp "$path.XXXXXX"); trap 'rm -f "$part"' EXIT
            cat >"$part"; [ "$(wc -c <"$part")" -eq {length} ]
            chmod {mode:o} "$part"; sync "$part" 2>/dev/null || sync; mv -f "$part" "$path""#,
            quote(path)
        );
        let written = self.feed(&script, content).await?.text();
        written.map(drop).map_err(|error| ShellError::Failed(format!("cannot write {path}: {error}")))
    }

    async fn exchange(
        &self,
        script: &str,
        input: impl AsyncRead + Unpin,
        mut output: impl AsyncWrite + Unpin,
        mut room: usize,
    ) -> Result<Output> {
        let script = format!("export PATH={PATH} LC_ALL=C; umask 022\n{script}");
        let command = format!("{}sh -ec {}", self.elevation, quote(&script));
        let _slot = self.slots.acquire().await.map_err(unreachable)?;
        let (mut incoming, outgoing) = self.session.start(&command).await.map_err(unreachable)?.split();
        // A script need not read its input, so only its end ends the exchange.
        let sending = async {
            let _ = outgoing.data(input).await;
            let _ = outgoing.eof().await;
            std::future::pending().await
        };
        let receiving = async {
            let (mut status, mut stderr) = (None, Vec::new());
            let unwritable = |error| ShellError::Failed(format!("a command's output cannot be kept: {error}"));
            while let Some(message) = incoming.wait().await {
                match message {
                    ChannelMsg::Data { data } => {
                        room =
                            room.checked_sub(data.len()).ok_or(ShellError::Failed("its answer is too long".into()))?;
                        output.write_all(&data).await.map_err(unwritable)?;
                    }
                    ChannelMsg::ExtendedData { data, .. } => {
                        stderr.extend_from_slice(&data);
                        stderr.drain(..stderr.len().saturating_sub(MAX_COMPLAINT));
                    }
                    ChannelMsg::ExitStatus { exit_status } => status = Some(exit_status),
                    _ => {}
                }
            }
            output.flush().await.map_err(unwritable)?;
            let status = status.ok_or(ShellError::Unreachable("the SSH connection was lost".into()))?;
            Ok(Output { status, stdout: Vec::new(), complaint: on_one_line(&stderr) })
        };
        tokio::select! {
            ended = receiving => ended,
            never = sending => never,
        }
    }
}

/// It ends up on the user's terminal, which a guest must not be able to steer.
fn on_one_line(text: &[u8]) -> String {
    let text = String::from_utf8_lossy(text);
    let words = text.split(|it: char| it.is_whitespace() || it.is_control()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_text_reaches_a_command_as_it_is() {
        for text in ["", "a b", "it's", "$(false) `x` \\ \"\n;*"] {
            let script = format!("sh -c {}", quote(&format!("printf %s {}", quote(text))));
            let printed = std::process::Command::new("sh").args(["-c", &script]).output().unwrap().stdout;
            assert_eq!(printed, text.as_bytes());
        }
    }
}
