//! What the controller and the agent do alike as processes.

use crate::files::FileError;
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;
use rustix::process::{FlockType, Pid, fcntl_getlk};
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

const LOCK_FILE: &str = "pid";

#[derive(Debug, thiserror::Error)]
#[error("STEADING_LOG_FORMAT is `{0}`, and must be `text` or `json`")]
pub struct BadLogFormat(String);

/// Logs to standard error, as `STEADING_LOG` and `STEADING_LOG_FORMAT` ask.
pub fn init_logging() -> Result<(), BadLogFormat> {
    let filter = EnvFilter::try_from_env("STEADING_LOG").unwrap_or_else(|_| "warn,steading=info,openraft=error".into());
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr);
    match &*std::env::var_os("STEADING_LOG_FORMAT").unwrap_or_default().to_string_lossy() {
        "" | "text" => logger.with_ansi(io::stderr().is_terminal()).init(),
        "json" => logger.json().flatten_event(true).init(),
        other => return Err(BadLogFormat(other.into())),
    }
    Ok(())
}

/// Waits for SIGTERM or SIGINT.
pub async fn stop_requested() -> io::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        interrupted = tokio::signal::ctrl_c() => interrupted,
    }
}

/// An error and its causes on one line.
pub fn chain(error: &dyn std::error::Error) -> String {
    // A gRPC status prints all its fields, and rustls points to its manual whenever the other process has ended.
    let causes = std::iter::successors(error.source(), |cause| cause.source())
        .map(|cause| cause.downcast_ref::<tonic::Status>().map_or_else(|| cause.to_string(), |it| it.message().into()));
    let parts = std::iter::once(error.to_string()).chain(causes);
    let plain =
        |part: String| if part.starts_with("peer closed connection") { "the other end has gone".into() } else { part };
    parts.map(plain).collect::<Vec<_>>().join(": ")
}

#[derive(Debug, thiserror::Error)]
pub enum LockError {
    #[error("another process is already running in {}", .0.display())]
    Held(PathBuf),
    #[error(transparent)]
    File(#[from] FileError),
}

/// One process's claim to a state folder. The kernel ends it with the process, so it is never stale.
pub struct StateLock {
    _file: File,
}

impl StateLock {
    pub fn acquire(directory: &Path) -> Result<Self, LockError> {
        let path = directory.join(LOCK_FILE);
        let failed = |error| FileError::Write(path.clone(), error);
        let mut file = File::options().write(true).create(true).truncate(false).open(&path).map_err(failed)?;
        match fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::AGAIN | Errno::ACCESS) => return Err(LockError::Held(directory.into())),
            other => other.map_err(|error| failed(error.into()))?,
        }
        file.set_len(0).and_then(|()| writeln!(file, "{}", std::process::id())).map_err(failed)?;
        Ok(Self { _file: file })
    }

    /// The other process that holds `directory`. The kernel names it, so the ID is right in any PID namespace, or
    /// missing if the process cannot be seen from this one.
    pub fn holder(directory: &Path) -> Option<Option<Pid>> {
        let file = File::open(directory.join(LOCK_FILE)).ok()?;
        Some(fcntl_getlk(&file, &FlockType::WriteLock.into()).ok()??.pid)
    }
}

/// Leaves the terminal's session, so that Ctrl-C and hang-ups no longer arrive.
pub fn detach() {
    // It fails only for a process that leads its own group, and so was not started by the CLI.
    let _ = rustix::process::setsid();
}

/// Seconds since 1970.
pub fn now() -> i64 {
    now_ms() / 1000
}

pub fn now_ms() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}
