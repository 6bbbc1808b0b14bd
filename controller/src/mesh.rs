//! The connections that this controller opens to the others. One that does not listen opens as many again, on
//! which it serves.

use crate::Controller;
use crate::store::Lane;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use openraft::async_runtime::WatchReceiver;
use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;
use steading_proto::daemon::chain;
use steading_proto::link::{self, LinkError};
use steading_proto::rpc::Hello;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// A fresh attempt gets through a mended link sooner than TCP's own back-off does.
const DIAL_DEADLINE: Duration = Duration::from_secs(3);
const FORMER_PAUSE: Duration = Duration::from_secs(30);

pub async fn keep_connected(controller: &Arc<Controller>) {
    let mut metrics = controller.store.raft.metrics();
    let (mut kept, mut running) = (BTreeMap::new(), FuturesUnordered::new());
    loop {
        let mut wanted: BTreeSet<_> = {
            let metrics = metrics.borrow_watched();
            metrics
                .membership_config
                .nodes()
                .filter(|(id, _)| **id != metrics.id)
                .map(|(_, member)| member.address.clone())
                .collect()
        };
        // Until it has caught up with its own joining, only the token's addresses are current.
        if !controller.store.peek(|state| state.controllers.contains_key(&controller.name)) {
            wanted.extend(controller.credentials().controllers);
        }
        wanted.retain(|address| !address.is_empty() && *address != controller.address);
        kept.retain(|address, _| wanted.contains(address));
        for address in wanted {
            kept.entry(address.clone()).or_insert_with(|| {
                let unwanted = CancellationToken::new();
                let directions = [false, true].into_iter().filter(|serves| !serves || controller.address.is_empty());
                for (serves, lane) in directions.flat_map(|serves| [(serves, Lane::Control), (serves, Lane::Bulk)]) {
                    running.push(unwanted.clone().run_until_cancelled_owned(keep_one(
                        controller,
                        address.clone(),
                        serves,
                        lane,
                    )));
                }
                unwanted.drop_guard()
            });
        }
        tokio::select! {
            changed = metrics.changed() => if changed.is_err() {
                return std::future::pending().await;
            },
            Some(_) = running.next() => {}
        }
    }
}

async fn keep_one(controller: &Arc<Controller>, address: String, serves: bool, lane: Lane) {
    // Of the connections to one address, this one speaks for all.
    let is_first = !serves && lane == Lane::Control;
    let hello = Hello {
        ticket: serves.then_some(lane as u64),
        node_id: controller.settings.borrow().node_id,
        ..Default::default()
    };
    let (mut pause, mut complaint, mut was_connected) = (FIRST_PAUSE, String::new(), false);
    loop {
        let credentials = controller.credentials();
        match timeout(DIAL_DEADLINE, link::dial(&credentials, &address, &hello)).await {
            Ok(Ok(link::Dialled { connection, greeting, .. })) => {
                let _on_drop = connection.closed().drop_guard();
                let _ = if serves {
                    connection.serve(crate::doctor::peer_routes(controller)).await
                } else {
                    controller.store.peers.hold(greeting.node_id, lane, connection).await
                };
                (pause, was_connected) = (FIRST_PAUSE, true);
                complaint.clear();
            }
            Ok(Err(error)) => {
                match &error {
                    LinkError::Unreachable { cause, .. }
                        if cause.kind() == ErrorKind::ConnectionRefused
                            && is_first
                            && std::mem::take(&mut was_connected) =>
                    {
                        controller.store.succeed(&address).await;
                    }
                    LinkError::Refused { greeting, .. } if greeting.epoch > credentials.epoch => {
                        controller.settings.send_modify(|settings| settings.superseded = true);
                    }
                    _ => {}
                }
                if std::mem::replace(&mut complaint, chain(&error)) != complaint && is_first {
                    tracing::warn!("{complaint}");
                }
            }
            Err(_) => {}
        }
        sleep(pause).await;
        pause = (2 * pause).min(LONGEST_PAUSE);
    }
}

/// Tells the controllers from before a recovery that it has happened, should any come back. They then stop.
pub async fn shut_out_former(controller: &Controller) {
    let hello = Hello { node_id: controller.settings.borrow().node_id, ..Default::default() };
    loop {
        let state = controller.store.latest();
        let reused = |address: &String| state.controllers.values().any(|current| current.address == *address);
        let former: Vec<_> = state.former_addresses.iter().filter(|address| !reused(address)).cloned().collect();
        drop(state);
        let credentials = controller.credentials();
        futures::future::join_all(former.iter().map(|address| link::dial(&credentials, address, &hello))).await;
        sleep(FORMER_PAUSE).await;
    }
}
