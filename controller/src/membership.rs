//! The leader's duty to make Raft's members follow the state's controllers, one step at a time.

use crate::Controller;
use crate::store::{Metrics, Standing, is_recent};
use openraft::ChangeMembers;
use openraft::async_runtime::WatchReceiver;
use std::collections::BTreeMap;
use std::time::Duration;
use steading_model::state::{self, Member, State, command};
use steading_proto::rpc::overview;
use tokio::time::sleep;

const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// Of the controllers that listen, the leader's first.
pub fn addresses(controller: &Controller) -> Vec<String> {
    let metrics = controller.store.metrics();
    let mut members: Vec<_> = metrics.membership_config.nodes().collect();
    members.sort_by_key(|(id, _)| metrics.current_leader != Some(**id));
    // The local controller's port is not known until it listens.
    let addresses =
        members.into_iter().map(|(id, member)| if *id == metrics.id { &controller.address } else { &member.address });
    addresses.filter(|address| !address.is_empty()).cloned().collect()
}

/// Every controller as this one sees it, and the term.
pub fn roll(controller: &Controller, state: &State) -> (Vec<overview::Controller>, u64) {
    let metrics = controller.store.metrics();
    let alone = matches!(*controller.store.standing().borrow(), Standing::Alone { .. });
    let controllers = state.controllers.iter().map(|(name, record)| {
        let id = record.node_id;
        let answers = metrics.heartbeat.as_ref().is_none_or(|heard| is_recent(heard.get(&id).and_then(Option::as_ref)));
        overview::Controller {
            name: name.clone(),
            site: record.site.clone(),
            address: if id == metrics.id { &controller.address } else { &record.address }.clone(),
            leader: !alone && metrics.current_leader == Some(id),
            voter: metrics.membership_config.voter_ids().any(|voter| voter == id),
            online: id == metrics.id || (controller.store.peers.is_connected(id) && answers),
        }
    });
    (controllers.collect(), metrics.current_term)
}

pub async fn keep_in_order(controller: &Controller) {
    let mut standing = controller.store.standing();
    loop {
        if matches!(*standing.borrow_and_update(), Standing::Leading { .. }) {
            tracing::info!("leading");
            controller.links.begin_grace();
            controller.progress.send_replace(Default::default());
            tokio::select! {
                // A deposed leader takes no further step.
                biased;
                _ = standing.changed() => {}
                () = lead(controller) => {}
                () = controller.store.keep_ringing() => {}
                () = crate::moves::keep_moving(controller) => {}
                () = crate::clusters::keep_converging(controller) => {}
                () = crate::clouds::keep_working(controller) => {}
                () = crate::repair::keep_mending(controller) => {}
                () = crate::backups::keep_backing_up(controller) => {}
            }
        } else if standing.changed().await.is_err() {
            return std::future::pending().await;
        }
    }
}

async fn lead(controller: &Controller) {
    // Steps are taken only on a state that has all that earlier leaders committed.
    while controller.store.read().await.is_err() {
        sleep(RETRY_PAUSE).await;
    }
    let mut metrics = controller.store.raft.metrics();
    loop {
        let controllers = controller.store.peek(|state| state.controllers.clone());
        match step(controller, &controllers, &controller.store.metrics()).await {
            Ok(()) if metrics.changed().await.is_ok() => {}
            Ok(()) => return std::future::pending().await,
            Err(error) => {
                tracing::warn!("the controllers' membership was not changed: {error}");
                sleep(RETRY_PAUSE).await;
            }
        }
    }
}

async fn step(
    controller: &Controller,
    controllers: &BTreeMap<String, state::Controller>,
    metrics: &Metrics,
) -> anyhow::Result<()> {
    let (store, members) = (&controller.store, &metrics.membership_config);
    let change = async |change: ChangeMembers<u64, Member>| store.raft.change_membership(change, false).await.map(drop);
    // Nobody can be relayed to a leader that does not listen.
    if controller.address.is_empty() || controllers.get(&controller.name).is_some_and(|own| own.leaving) {
        store.hand_over().await;
        return Ok(());
    }
    // An earlier leader got halfway through a change.
    if let [_, goal] = members.get_joint_config().as_slice() {
        return Ok(change(ChangeMembers::ReplaceAllVoters(goal.clone())).await?);
    }
    if let Some(capability) = store.peek(|state| crate::versions::ripe(controller, state)) {
        tracing::info!(capability, "every controller has it now");
        store.write(command::Kind::Enable(capability)).await?;
    }
    for (name, record) in controllers {
        let id = record.node_id;
        let (known, votes) = (members.get_node(&id).is_some(), members.voter_ids().any(|voter| voter == id));
        let matched = metrics.replication.as_ref().and_then(|all| *all.get(&id)?).map(|log| log.index);
        let caught_up =
            matched.is_some() && matched >= metrics.last_applied.map(|log| log.index) && store.peers.is_connected(id);
        match (record.leaving, known, votes) {
            (true, _, true) => change(ChangeMembers::RemoveVoters([id].into())).await?,
            (true, true, false) => change(ChangeMembers::RemoveNodes([id].into())).await?,
            (true, false, _) => drop(store.write(command::Kind::RetireController(name.clone())).await?),
            (false, false, _) => {
                change(ChangeMembers::AddNodes(
                    [(id, Member { name: name.clone(), address: record.address.clone() })].into(),
                ))
                .await?
            }
            (false, true, false) if caught_up => change(ChangeMembers::AddVoterIds([id].into())).await?,
            (false, true, _) => continue,
        }
        return Ok(());
    }
    Ok(())
}
