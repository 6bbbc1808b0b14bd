//! Starting and stopping.

use super::connections::found;
use super::domains::{self, Life};
use super::job::Job;
use super::{Fault, definition, snapshots};
use std::thread::sleep;
use std::time::{Duration, Instant};
use steading_driver::DriverError;
use steading_model::target::Object;
use virt::connect::Connect;
use virt::domain::{Domain, DomainPausedReason, DomainShutoffReason, DomainState, DomainStateReason};
use virt::sys;

const POLL: Duration = Duration::from_millis(100);
/// A guest that is still booting does not hear the request.
const ASK_AGAIN: Duration = Duration::from_secs(2);

pub fn start(libvirt: &Connect, machine: &Object) -> Result<(), Fault> {
    let (domain, description) = domains::existing(libvirt, machine)?;
    if description.active {
        // A start that a killed agent began may be under way, and may yet fail.
        let starting = domain.state()?.1 == DomainStateReason::Paused(DomainPausedReason::StartingUp.into()).into();
        if starting {
            return Err(DriverError::Unavailable("it is starting".into()).into());
        }
    } else if has_left(&domain)? {
        return Err(Fault::failed(format!(
            "it has been migrated by hand, and may be running elsewhere. If this copy is the one that counts, \
             `virsh start {}` starts it",
            description.name
        )));
    } else if let Some(name) = snapshots::unfinished_rollback(&domain)? {
        return Err(Fault::failed(format!(
            "its rollback to `{name}` did not finish, so its disks may be of different times; roll it back again, or \
             delete that snapshot to go on with them as they are"
        )));
    } else if let Err(error) = domain.create()
        && !domain.is_active()?
    {
        return Err(error.into());
    }
    domains::note(&domain, &description, Life::Started)
}

/// Whether it is off because it was migrated. libvirt forgets that when it is restarted.
pub fn has_left(domain: &Domain) -> Result<bool, Fault> {
    Ok(domain.state()?.1 == DomainStateReason::Shutoff(DomainShutoffReason::Migrated.into()).into())
}

pub fn stop(libvirt: &Connect, job: &Job) -> Result<(), Fault> {
    let (domain, _) = domains::existing(libvirt, job.object())?;
    if job.object().machine().is_some_and(|machine| machine.force_stop) {
        return pull_plug(&domain);
    }
    shut_down(&domain, job, job.shutdown_patience)
}

pub fn shut_down(domain: &Domain, job: &Job, patience: Duration) -> Result<(), Fault> {
    // libvirt prefers the guest agent, which may accept the request and then do nothing.
    let mut ways = [sys::VIR_DOMAIN_SHUTDOWN_DEFAULT, sys::VIR_DOMAIN_SHUTDOWN_ACPI_POWER_BTN].into_iter().cycle();
    let (began, mut ask) = (Instant::now(), Instant::now());
    while domain.is_active()? {
        if job.superseded.is_cancelled() {
            return Err(steading_driver::Step::overtaken().into());
        } else if began.elapsed() > patience {
            return Err(job.would_not_shut_down.clone().into());
        }
        if Instant::now() >= ask {
            let awake = if domain.state()?.0.is(DomainState::Paused) { domain.resume() } else { Ok(()) };
            if let Err(error) = awake.and_then(|()| domain.shutdown_flags(ways.next().unwrap_or_default())) {
                tracing::debug!("a guest was not asked to shut down: {}", error.message());
            }
            ask = Instant::now() + ASK_AGAIN;
        }
        sleep(POLL);
    }
    Ok(())
}

/// Succeeds if it is off already.
pub fn pull_plug(domain: &Domain) -> Result<(), Fault> {
    match domain.destroy() {
        Err(error) if found(domain.is_active())? == Some(true) => Err(error.into()),
        _ => Ok(()),
    }
}

/// A running domain that was undefined by hand would vanish when it stops.
pub fn keep_defined(domain: &Domain) -> Result<(), Fault> {
    if domain.is_persistent()? { Ok(()) } else { definition::save(domain, &definition::saved(domain)?) }
}

/// A machine that is suspended to disk only looks off: it would wake with its old devices, and expect its disks as
/// they were.
pub fn wake(domain: &Domain) -> Result<(), Fault> {
    if domain.has_managed_save(0)? && !domain.is_active()? {
        domain.create()?;
    }
    Ok(())
}
