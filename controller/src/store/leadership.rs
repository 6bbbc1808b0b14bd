//! Who leads, as far as this controller can tell, and passing that on.

use super::{Consensus, ELECTION_TIMEOUT, Metrics, Store, Types};
use openraft::alias::SerdeInstantOf;
use openraft::async_runtime::WatchReceiver;
use openraft::raft::TransferLeaderRequest;
use openraft::{Instant as _, ServerState};
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

/// With no word for this long, the others may have elected someone else.
const SILENCE: Duration = Duration::from_millis(ELECTION_TIMEOUT.end + 400);
/// Silence makes no event, so it is looked for.
const LOOK_INTERVAL: Duration = Duration::from_millis(250);
/// In entries. One that is further behind would not catch up before the hand-over expires.
const HEIR_MAY_LAG: u64 = 8;
const HANDOVER_DEADLINE: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Standing {
    /// And a quorum has answered lately.
    Leading {
        term: u64,
    },
    /// A leader that listens, and has been heard from lately.
    Following {
        term: u64,
        address: String,
    },
    Alone {
        since: Instant,
    },
}

pub fn is_recent(time: Option<&SerdeInstantOf<Types>>) -> bool {
    time.is_some_and(|time| time.elapsed() < SILENCE)
}

fn assess(metrics: &Metrics) -> Option<Standing> {
    let term = metrics.current_term;
    if metrics.state == ServerState::Leader {
        let sole = metrics.membership_config.voter_ids().eq([metrics.id]);
        return (sole || is_recent(metrics.last_quorum_acked.as_ref())).then_some(Standing::Leading { term });
    }
    let address = metrics.membership_config.get_node(&metrics.current_leader?)?.address.clone();
    let heard = metrics.current_leader != Some(metrics.id) && is_recent(metrics.last_leader_contact.as_ref());
    (heard && !address.is_empty()).then_some(Standing::Following { term, address })
}

/// Ends when Raft does.
pub async fn keep_assessing(raft: Consensus, standing: watch::Sender<Standing>) {
    let mut metrics = raft.metrics();
    loop {
        let (assessed, stopped) = {
            let metrics = metrics.borrow_watched();
            (assess(&metrics), metrics.running_state.is_err())
        };
        standing.send_if_modified(|standing| {
            let alone = if let Standing::Alone { since } = standing { *since } else { Instant::now() };
            let new = assessed.unwrap_or(Standing::Alone { since: alone });
            std::mem::replace(standing, new.clone()) != new
        });
        if stopped || matches!(timeout(LOOK_INTERVAL, metrics.changed()).await, Ok(Err(_))) {
            return;
        }
    }
}

impl Store {
    /// Passes leadership to the voter that listens and has the most of the log, if there is one.
    pub async fn hand_over(&self) {
        let metrics = self.metrics();
        let (Some(replication), Some(heartbeats)) = (&metrics.replication, &metrics.heartbeat) else { return };
        let able = |id: &u64| {
            let listens = metrics.membership_config.get_node(id).is_some_and(|member| !member.address.is_empty());
            let matched = replication.get(id).copied().flatten().map(|log| log.index + HEIR_MAY_LAG);
            *id != metrics.id
                && matched >= metrics.last_log_index
                && listens
                && self.peers.is_connected(*id)
                && is_recent(heartbeats.get(id).and_then(Option::as_ref))
        };
        let Some(heir) =
            metrics.membership_config.voter_ids().filter(able).max_by_key(|id| replication.get(id).copied())
        else {
            return;
        };
        if self.raft.trigger().transfer_leader(heir).await.is_ok() {
            let deposed = |metrics: &Metrics| metrics.current_leader.is_some_and(|leader| leader != metrics.id);
            let _ = self.raft.wait(Some(HANDOVER_DEADLINE)).metrics(deposed, "to hand over").await;
        }
    }

    /// The leader's port is closed, so there is no need to wait out its silence. Every follower picks the same heir,
    /// and acts as if the leader had named it. A wrong guess costs only time: votes are counted as ever.
    pub async fn succeed(&self, dead_address: &str) {
        let metrics = self.metrics();
        let members = &metrics.membership_config;
        let address = |id: &u64| members.get_node(id).map_or("", |member| member.address.as_str());
        let Some(leader) =
            metrics.current_leader.filter(|leader| address(leader) == dead_address && metrics.vote.committed)
        else {
            return;
        };
        let alive = |id: &u64| *id != leader && (*id == metrics.id || self.peers.is_connected(*id));
        if let Some(heir) = members.voter_ids().filter(alive).max_by_key(|id| (!address(id).is_empty(), *id)) {
            let _ = self.raft.handle_transfer_leader(TransferLeaderRequest::new(metrics.vote, heir, None)).await;
        }
    }
}
