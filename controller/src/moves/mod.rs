//! The leader takes machines from one host to another, and ends their moves in the record.
//!
//! Nothing is remembered here. An attempt begins by asking the old host how things stand, so that a new leader, or
//! this one after any interruption, simply makes another.

mod journey;
mod parts;

use crate::Controller;
use crate::state::{is_due, moves};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use journey::Journey;
use std::collections::BTreeMap;
use std::time::Duration;
use steading_model::state::{Stack, State};
use tokio::time::sleep;

const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub async fn keep_moving(controller: &Controller) {
    // What an earlier leader has ended must not be taken up again.
    while controller.store.read().await.is_err() {
        sleep(RETRY_PAUSE).await;
    }
    let (mut states, mut links) = (controller.store.subscribe(), controller.links.subscribe());
    let mut attempts = FuturesUnordered::new();
    // By machine ID, the hosts that each attempt keeps busy.
    let mut busy = BTreeMap::<String, Vec<String>>::new();
    loop {
        let state = states.borrow_and_update().clone();
        for journey in due(controller, &state) {
            let hosts = journey.hosts();
            if let Some(absent) = hosts.iter().find(|host| !controller.links.is_online(host)) {
                journey.report(format!("waiting for host {absent}"), 0, 0);
                continue;
            }
            if busy.contains_key(&journey.machine.id) {
                continue;
            }
            let is_taken = |host: &&String| !journey.entry.cancelled && busy.values().flatten().any(|it| it == *host);
            if let Some(host) = hosts.iter().find(is_taken) {
                journey.report(format!("waiting for another move of host {host}"), 0, 0);
                continue;
            }
            busy.insert(journey.machine.id.clone(), hosts);
            attempts.push(async move {
                if let Err(status) = journey.attempt().await {
                    journey.report(format!("waiting: {}", status.message()), 0, 0);
                    sleep(RETRY_PAUSE).await;
                }
                journey.machine.id
            });
        }
        drop(state);
        tokio::select! {
            Ok(()) = states.changed() => {}
            _ = links.changed() => {}
            Some(id) = attempts.next() => drop(busy.remove(&id)),
        }
    }
}

/// The moves whose turn has come, those of the oldest run first.
fn due<'a>(controller: &'a Controller, state: &State) -> Vec<Journey<'a>> {
    // After a recovery, a host that has not been asked may know that the move has ended.
    let is_heard = |host: &String| state.hosts.get(host).is_some_and(|host| host.known_through.is_none());
    let journey = |stack: &Stack, id: &String| {
        let target = stack.target();
        let (machine, entry) = (target.objects.get(id)?, target.moves.get(id)?);
        let has_turn = entry.cancelled || is_due(stack, machine);
        let origin = moves::origin(target, machine).filter(|origin| is_heard(&origin.host))?;
        (has_turn && !state.paused && is_heard(&machine.host)).then(|| Journey {
            controller,
            machine: machine.clone(),
            origin: origin.clone(),
            entry: entry.clone(),
        })
    };
    let mut stacks: Vec<_> = state.all_stacks().collect();
    stacks.sort_by_key(|stack| stack.run);
    stacks.into_iter().flat_map(|stack| stack.target().moves.keys().filter_map(|id| journey(stack, id))).collect()
}
