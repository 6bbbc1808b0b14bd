//! What each command in the log means. Every controller must come to the same state, so this reads no clock and
//! makes no choices, and a command that is rejected changes nothing.

pub mod balancers;
pub mod clusters;
mod forgetting;
mod handovers;
mod history;
mod members;
pub mod moves;
mod okd;
mod order;
mod recovery;
mod runs;
#[cfg(test)]
mod tests;

pub use members::invited_role;
pub use order::{awaited, held_among, is_due, is_held, is_unsettled};
pub use recovery::prepare_recovery;
pub use runs::{is_to_boot, subject, unpinned_url};

use steading_model::Parts;
use steading_model::state::command::{Kind, SetHostKey, SetSecret};
use steading_model::state::{Command, State};
use steading_proto::rpc::Build;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Rejected {
    #[error("stack {stack} has changed since this plan was made; plan again")]
    Stale { stack: String },
    #[error("another stack has changed since this plan was made: {0}")]
    Conflict(String),
    #[error("the token has expired or has been used; `steading token create` makes another")]
    BadToken,
    #[error(
        "{0} is enrolled already; choose another --name, or if its key is lost, first run `steading identity revoke {0}`"
    )]
    NameTaken(String),
    #[error("the secret `{0}` is stored already, with another value")]
    OtherSecret(String),
    #[error("there is no {0}")]
    NotFound(String),
    #[error(
        "the controllers are paused after a recovery; check `steading status`, then run `steading controller resume`"
    )]
    Paused,
    /// It would leave things in a state that cannot be worked with.
    #[error("{0}")]
    Unsafe(String),
    #[error("the controllers have been founded already")]
    Founded,
}

/// The run that carries a command out, or 0.
pub type Answer = Result<u64, Rejected>;

/// Something from a later version, which must stop this controller rather than be skipped.
#[derive(Debug, thiserror::Error)]
pub enum TooOld {
    #[error("the log holds a command that this version of Steading does not know")]
    UnknownCommand,
    #[error("the controllers' state needs a later version than this {0}; upgrade it")]
    Lacks(String),
}

pub fn check_capabilities(state: &State) -> Result<(), TooOld> {
    Build::own().shortfall(state.capabilities.iter().map(String::as_str)).map(TooOld::Lacks).map_or(Ok(()), Err)
}

pub fn apply(state: &mut State, command: Command) -> Result<Answer, TooOld> {
    let (time, mut run) = (command.time, 0);
    let time_ms = time.saturating_mul(1000).saturating_add(command.millisecond.into());
    let done = match command.kind.ok_or(TooOld::UnknownCommand)? {
        Kind::Accept(accepted) => runs::accept(state, accepted, time_ms).map(|id| run = id),
        Kind::Found(first) => {
            check_capabilities(&first)?;
            state.ca_certificate.is_empty().then(|| *state = first).ok_or(Rejected::Founded)
        }
        Kind::Invite(invite) => {
            state.invitations.retain(|_, invitation| invitation.expires > time);
            state.invitations.insert(invite.hash, invite.invitation.unwrap_or_default());
            Ok(())
        }
        Kind::Enrol(enrolment) => members::enrol(state, enrolment, time),
        Kind::Revoke(identity) => members::revoke(state, &identity),
        Kind::DismissController(name) => members::dismiss(state, &name),
        Kind::RetireController(name) => members::retire(state, &name),
        Kind::SetSecret(secret) => set_secret(state, secret),
        Kind::Record(reports) => {
            runs::record(state, reports, time_ms);
            Ok(())
        }
        Kind::CancelRun(id) => runs::cancel(state, id, time),
        Kind::SetHostKey(key) => set_host_key(state, key),
        Kind::RemoveHost(removal) => forgetting::remove_host(state, removal, time),
        Kind::ForgetMachine(machine) => forgetting::forget_machine(state, machine, time),
        Kind::Readopt(held) => recovery::readopt(state, held, time),
        Kind::Resume(resume) => recovery::resume(state, &resume.without),
        Kind::Enable(capability) => {
            state.capabilities.retain(|on| *on != capability);
            state.capabilities.push(capability);
            check_capabilities(state)?;
            Ok(())
        }
        Kind::ScheduleBackups(schedule) => {
            state.backup_schedule = Some(schedule).filter(|schedule| !schedule.folder.is_empty());
            Ok(())
        }
        Kind::Drain(drain) => members::drain(state, drain),
        Kind::EndMove(end) => moves::end(state, &end, time_ms),
        Kind::CallOffMove(end) => moves::fail(state, &end),
        Kind::NoteCluster(noted) => clusters::note(state, noted.note.clone().ok_or(TooOld::UnknownCommand)?, &noted),
        Kind::NoteBackup(backup) => history::note_backup(state, &backup, time),
    };
    state.revision += u64::from(done.is_ok());
    Ok(done.map(|()| run))
}

fn set_secret(state: &mut State, SetSecret { name, sealed, never_replace }: SetSecret) -> Result<(), Rejected> {
    match sealed {
        _ if never_replace && state.sealed_secrets.contains_key(&name) => return Err(Rejected::OtherSecret(name)),
        Some(sealed) => drop(state.sealed_secrets.insert(name, sealed)),
        None => drop(state.sealed_secrets.remove(&name).ok_or(Rejected::NotFound(format!("secret named `{name}`")))?),
    }
    Ok(())
}

fn set_host_key(state: &mut State, SetHostKey { stack, id, key }: SetHostKey) -> Result<(), Rejected> {
    let stack = state.stacks.edit(&stack).filter(|stack| stack.target().objects.contains_key(&id));
    let facts = stack.ok_or(Rejected::NotFound("such machine".into()))?.facts.entry(id).or_default();
    if key.is_empty() || facts.ssh_host_key.is_empty() {
        facts.ssh_host_key = key;
    }
    Ok(())
}
