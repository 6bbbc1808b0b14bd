//! How far a command reaches, so that what follows the state need not look at all of it after each.

use std::collections::BTreeSet;
use steading_model::state::Command;
use steading_model::state::command::Kind;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Scope {
    /// No other stack has changed, and neither have the hosts, the controllers or the identities.
    Stacks(BTreeSet<String>),
    Everything,
}

impl Scope {
    /// Only the frequent commands are told apart.
    pub fn of(command: &Command) -> Self {
        Self::Stacks(match &command.kind {
            Some(Kind::Accept(accept)) => {
                let target = accept.proposal.as_ref().and_then(|proposal| proposal.target.as_ref());
                [target.map(|target| target.name.clone()).unwrap_or_default()].into()
            }
            Some(Kind::Record(record)) => record.reports.iter().map(|report| report.stack.clone()).collect(),
            Some(Kind::NoteCluster(note)) => [note.stack.clone()].into(),
            Some(Kind::SetHostKey(key)) => [key.stack.clone()].into(),
            Some(Kind::SetSecret(_) | Kind::Invite(_)) => BTreeSet::new(),
            _ => return Self::Everything,
        })
    }
}
