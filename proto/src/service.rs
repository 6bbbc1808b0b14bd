//! Being a systemd service, and starting one. Without systemd, all of it does nothing.

use sd_notify::NotifyState;
use std::convert::Infallible;
use std::io;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

/// So many signs of life are due within the watchdog's time, so that a late one does no harm.
const BEATS: u32 = 4;

/// Tells systemd that the process is ready, and then that it lives, for as long as `probe` keeps returning. Await it
/// in the task that does the main work, so that it is stuck when that is.
pub async fn keep_reporting<F: Future>(probe: impl Fn() -> F) -> Infallible {
    notify(NotifyState::Ready);
    let Some(limit) = sd_notify::watchdog_enabled() else { return std::future::pending().await };
    keep_beating(limit / BEATS, probe, || notify(NotifyState::Watchdog)).await
}

async fn keep_beating<F: Future>(pause: Duration, probe: impl Fn() -> F, beat: impl Fn()) -> Infallible {
    loop {
        // The main task has a thread of its own, and would go on while the workers or the blocking pool are stuck.
        let _ = tokio::spawn(async {}).await;
        let _ = tokio::task::spawn_blocking(|| ()).await;
        probe().await;
        beat();
        tokio::time::sleep(pause).await;
    }
}

fn notify(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}

/// A unit of Steading's packages.
#[derive(Clone, Copy)]
pub struct Unit {
    pub name: &'static str,
    pub state_directory: &'static str,
}

pub const CONTROLLER: Unit = Unit { name: "steading-controller", state_directory: "/var/lib/steading" };
pub const AGENT: Unit = Unit { name: "steading-agent", state_directory: "/var/lib/steading-agent" };

impl Unit {
    /// The unit, if it is enabled here and runs from this state folder.
    pub fn serving(self, directory: &Path) -> Option<Self> {
        let is_its_folder = directory.canonicalize().ok().zip(Path::new(self.state_directory).canonicalize().ok());
        let serves = is_its_folder.map_or(directory == Path::new(self.state_directory), |(given, own)| given == own)
            && sd_notify::booted().unwrap_or(false)
            && self.systemctl("is-enabled").is_ok();
        serves.then_some(self)
    }

    /// Returns once the service is ready.
    pub fn start(self) -> io::Result<()> {
        self.systemctl("start")
    }

    pub fn stop(self) -> io::Result<()> {
        self.systemctl("stop")
    }

    fn systemctl(self, verb: &str) -> io::Result<()> {
        let output =
            Command::new("systemctl").args(["--no-ask-password", verb, self.name]).stdin(Stdio::null()).output()?;
        if output.status.success() {
            return Ok(());
        }
        let complaint = String::from_utf8_lossy(&output.stderr);
        Err(io::Error::other(format!("`systemctl {verb} {}` failed: {}", self.name, complaint.trim())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures::FutureExt;
    use std::cell::Cell;
    use std::pin::pin;
    use std::sync::mpsc;

    #[test]
    fn there_is_no_sign_of_life_while_the_workers_or_the_probe_are_stuck() {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_time().build().unwrap();
        let ((release, released), (stick, stuck)) = (mpsc::channel::<()>(), mpsc::channel());
        runtime.spawn(async move { stick.send(()).map(|()| released.recv()) });
        stuck.recv().unwrap();

        let (probes, beats, hung) = (Cell::new(0), Cell::new(0), tokio::sync::Notify::new());
        let probe = || async {
            if probes.replace(probes.get() + 1) == 2 {
                hung.notify_one();
                std::future::pending().await
            }
        };
        runtime.block_on(async {
            let mut beating = pin!(keep_beating(Duration::ZERO, probe, || beats.set(beats.get() + 1)));
            for _ in 0..1000 {
                beating.as_mut().now_or_never();
                std::thread::yield_now();
            }
            assert_eq!(beats.get(), 0);

            drop(release);
            tokio::select! {
                _ = beating => {}
                () = hung.notified() => {}
            }
            assert_eq!(beats.get(), 2);
        });
    }
}
