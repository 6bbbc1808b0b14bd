//! Deleting what a move leaves: the old copy, or the unfinished new one.
//!
//! A remnant's files have the same names as the real machine's, and on shared storage are the same files. So they are
//! deleted only by way of a domain that a move has fenced off.

use super::fence::Fence;
use super::roles::{self, Role};
use crate::libvirt::users::Users;
use crate::libvirt::{Context, Fault, definition, disks, domains, power, removal};
use steading_driver::DriverError;
use steading_model::target::Task;
use virt::connect::Connect;
use virt::domain::DomainState;

/// As [`removal::remove`], for tasks among which there may be remnants.
pub fn remove(
    context: &Context,
    libvirt: &Connect,
    tasks: Vec<Task>,
) -> Result<Vec<Result<String, DriverError>>, Fault> {
    let is_plain = |task: &Task| task.object().remnant_of.is_empty();
    let plain: Vec<_> = tasks.iter().filter(|task| is_plain(task)).cloned().collect();
    let mut results = if plain.is_empty() { Vec::new() } else { removal::remove(context, libvirt, plain)? }.into_iter();
    let result = |task: &Task| {
        if is_plain(task) { results.next() } else { Some(discard(context, libvirt, task).map_err(|fault| fault.0)) }
    };
    Ok(tasks.iter().filter_map(result).collect())
}

fn discard(context: &Context, libvirt: &Connect, task: &Task) -> Result<String, Fault> {
    let object = task.object();
    // An extra disk has gone with its machine.
    if object.machine().is_none() {
        return Ok(String::new());
    }
    let Some((domain, description)) = domains::ours(libvirt, object)? else { return Ok(String::new()) };
    let saved = definition::saved(&domain)?;
    if Fence::of(&saved).is_none() || domain.state()?.0.is(DomainState::Running) {
        return Ok(format!("the VM {} is left alone, as it may have been used since the move", description.name));
    }
    Fence::Outdated.set(&domain, object)?;
    power::pull_plug(&domain)?;
    let (mut users, mut remarks) = (Users::of_volumes(libvirt, |other| other.id == object.id)?, Vec::new());
    for (_, path) in roles::drives(object, &saved).into_iter().filter(|(role, _)| matches!(role, Role::Disk(_))) {
        match disks::locate(libvirt, &path)? {
            Some(disk) => {
                let user = users.delete_if_unused(&disk.pool, &disk.volume)?;
                remarks.extend(user.map(|user| format!("{path} stays, as {user} uses it")));
            }
            None if std::path::Path::new(&path).exists() => {
                return Err(Fault::failed(format!("{path} is in no running pool")));
            }
            None => {}
        }
    }
    for result in removal::remove(context, libvirt, vec![task.clone()])? {
        remarks.extend(Some(result?).filter(|remark| !remark.is_empty()));
    }
    Ok(remarks.join("; "))
}
