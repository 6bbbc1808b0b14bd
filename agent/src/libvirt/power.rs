//! Starting and stopping.

use super::job::Job;
use super::{Fault, domains};
use std::thread::sleep;
use std::time::{Duration, Instant};
use virt::connect::Connect;

const POLL: Duration = Duration::from_millis(100);
/// A guest that is still booting does not hear the power button.
const ASK_AGAIN: Duration = Duration::from_secs(3);

pub fn stop(libvirt: &Connect, job: &Job) -> Result<(), Fault> {
    let (domain, _) = domains::existing(libvirt, job.object())?;
    let force = job.object().machine().is_some_and(|machine| machine.force_stop);
    let (began, mut ask) = (Instant::now(), Instant::now());
    while domain.is_active()? {
        if Instant::now() >= ask {
            if let Err(error) = if force { domain.destroy() } else { domain.shutdown() } {
                tracing::debug!("a machine was not stopped: {}", error.message());
            }
            ask = Instant::now() + ASK_AGAIN;
        }
        if began.elapsed() > job.shutdown_patience {
            return Err(job.would_not_shut_down.clone().into());
        }
        sleep(POLL);
    }
    Ok(())
}
