//! Proposals that are about to be applied. Sent to the user and back, a large one costs several round trips.

use crate::random;
use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use steading_model::state::Proposal;

/// Shorter than anything that is sealed.
pub type Ticket = [u8; 16];

const MOST: usize = 64;
const LIFE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct HeldProposals(Mutex<VecDeque<(Ticket, Instant, Proposal)>>);

impl HeldProposals {
    fn fresh(&self) -> MutexGuard<'_, VecDeque<(Ticket, Instant, Proposal)>> {
        let mut held = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        held.retain(|(_, since, _)| since.elapsed() < LIFE);
        held
    }

    pub fn hold(&self, proposal: Proposal) -> Ticket {
        let (mut held, ticket) = (self.fresh(), random());
        held.truncate(MOST - 1);
        held.push_front((ticket, Instant::now(), proposal));
        ticket
    }

    pub fn take(&self, ticket: Ticket) -> Option<Proposal> {
        let mut held = self.fresh();
        let index = held.iter().position(|(its, ..)| *its == ticket)?;
        held.remove(index).map(|(.., proposal)| proposal)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_gives_its_own_proposal_once_and_the_oldest_makes_room() {
        let held = HeldProposals::default();
        let tickets: Vec<_> =
            (0..=MOST as u64).map(|parent| held.hold(Proposal { parent, ..Default::default() })).collect();
        let taken = [0, 1, 1, MOST].map(|index| held.take(tickets[index]).map(|proposal| proposal.parent));
        assert_eq!(taken, [None, Some(1), None, Some(MOST as u64)]);
    }
}
