//! Starting and stopping a daemon, which is known by its state folder.

use anyhow::{Context, anyhow, ensure};
use rustix::process::{Signal, kill_process};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use steading_proto::daemon::StateLock;
use tokio::time::sleep;

pub const POLL: Duration = Duration::from_millis(5);
const DEADLINE: Duration = Duration::from_secs(30);
/// A log past this size is set aside at the next start.
const LOG_SIZE: u64 = 1 << 20;

/// Beside this program, or else on the PATH.
pub fn agent_program() -> PathBuf {
    let beside = std::env::current_exe().map(|own| own.with_file_name("steading-agent"));
    beside.ok().filter(|path| path.exists()).unwrap_or_else(|| "steading-agent".into())
}

pub fn command(program: PathBuf, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>, state: &Path) -> Command {
    let mut command = Command::new(program);
    command.args(arguments).arg("--state-dir").arg(state).current_dir("/").stdin(Stdio::null()).stdout(Stdio::null());
    command
}

pub fn spawn(command: &mut Command) -> anyhow::Result<Child> {
    command.spawn().with_context(|| format!("cannot start {}; is it installed?", command.get_program().display()))
}

/// One daemon on its way up.
pub struct Launch<'a> {
    what: &'static str,
    state: &'a Path,
    child: Option<Child>,
    deadline: Instant,
}

impl<'a> Launch<'a> {
    pub fn new(what: &'static str, state: &'a Path) -> Self {
        Self { what, state, child: None, deadline: Instant::now() + DEADLINE }
    }

    /// Starts it unless it is running, and says whether it did. One that was about to exit is thus replaced.
    pub fn keep_running(&mut self, command: impl FnOnce() -> anyhow::Result<Command>) -> anyhow::Result<bool> {
        let log = self.state.with_extension("log");
        let failure = |how: &str| {
            let text = fs::read_to_string(&log).unwrap_or_default();
            anyhow!(
                "the local {} {how}; the last line of {} is:\n{}",
                self.what,
                log.display(),
                text.lines().last().unwrap_or_default()
            )
        };
        if Instant::now() > self.deadline {
            return Err(failure("does not answer"));
        }
        match &mut self.child {
            Some(child) => child.try_wait()?.map_or(Ok(false), |_| Err(failure("stopped as it was starting"))),
            None if StateLock::holder(self.state).is_some() => Ok(false),
            None => {
                if fs::metadata(&log).is_ok_and(|log| log.len() > LOG_SIZE) {
                    fs::rename(&log, log.with_extension("log.old"))?;
                }
                self.child = Some(spawn(command()?.stderr(File::options().create(true).append(true).open(&log)?))?);
                Ok(true)
            }
        }
    }
}

pub async fn stop_process(what: &str, state: &Path) -> anyhow::Result<bool> {
    let Some(holder) = StateLock::holder(state) else { return Ok(false) };
    let pid =
        holder.with_context(|| format!("the local {what} runs in another container, and must be stopped there"))?;
    kill_process(pid, Signal::TERM)?;
    let deadline = Instant::now() + DEADLINE;
    while StateLock::holder(state).is_some() {
        ensure!(Instant::now() < deadline, "the local {what} (process {pid}) does not stop");
        sleep(POLL).await;
    }
    Ok(true)
}
