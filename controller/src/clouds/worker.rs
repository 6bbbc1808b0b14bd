//! A worker for each cloud, served over a connection in memory and entered in the links like an agent.
//!
//! It lasts while this controller leads, the login stays the same and the cloud answers. Its journal is in memory, so
//! the next begins by looking at what is there.

use crate::links::{Link, agent};
use crate::{Controller, rollout};
use anyhow::Context;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use hyper_util::rt::TokioIo;
use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;
use steading_model::cloud_of;
use steading_model::state::{RunState, State};
use steading_openstack::OpenStack;
use steading_proto::identity::controller_set;
use steading_worker::{Journal, Worker};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::{Channel, Endpoint, Server};

/// A request that an earlier worker sent may still be on its way through the cloud, and not yet show in any list.
const SETTLING: Duration = Duration::from_secs(10);
const KNOCK_INTERVAL: Duration = Duration::from_secs(3);
const KNOCK_DEADLINE: Duration = Duration::from_secs(15);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const BUFFER: usize = 256 << 10;

/// Dropping it stops all work on clouds, in the middle of any call.
pub async fn keep_working(controller: &Controller) {
    // Work is begun only on a state that has all that earlier leaders committed.
    let inherited: BTreeSet<_> = loop {
        match controller.store.read().await {
            Ok(state) => break clouds(&state).filter(|cloud| has_unfinished_work(&state, cloud)).collect(),
            Err(_) => sleep(RETRY_PAUSE).await,
        }
    };
    let (mut states, settled) = (controller.store.subscribe(), Instant::now() + SETTLING);
    let (mut tended, mut tending) = (BTreeSet::new(), FuturesUnordered::new());
    loop {
        let wanted: Vec<_> = clouds(&states.borrow_and_update()).collect();
        for cloud in wanted.into_iter().filter(|cloud| tended.insert(cloud.clone())) {
            let not_before = if inherited.contains(&cloud) { settled } else { Instant::now() };
            tending.push(tend(controller, cloud, not_before));
        }
        tokio::select! {
            changed = states.changed() => if changed.is_err() {
                return std::future::pending().await;
            },
            Some(cloud) = tending.next() => drop(tended.remove(&cloud)),
        }
    }
}

fn clouds(state: &State) -> impl Iterator<Item = String> {
    state.all_stacks().flat_map(super::of)
}

fn has_unfinished_work(state: &State, cloud: &str) -> bool {
    state.unsettled().any(|(_, object)| object.host == cloud)
}

fn sealed_login<'a>(state: &'a State, cloud: &str) -> Option<&'a Vec<u8>> {
    let (stack, site) = cloud_of(cloud)?;
    Some(&state.stack(stack)?.target().clouds.get(site)?.sealed)
}

/// Gives the name back once the cloud has left the state.
async fn tend(controller: &Controller, cloud: String, mut not_before: Instant) -> String {
    let mut states = controller.store.subscribe();
    loop {
        let Some(login) = sealed_login(&states.borrow_and_update(), &cloud).cloned() else { return cloud };
        let mut latest = None;
        tokio::select! {
            // So that no new work is begun with the old login.
            biased;
            _ = async { states.wait_for(|state| sealed_login(state, &cloud) != Some(&login)).await.map(drop) } => {}
            ended = session(controller, &cloud, not_before, &mut latest) => if let Err(error) = ended {
                tracing::warn!(cloud, "{error:#}");
                sleep(RETRY_PAUSE).await;
            }
        }
        if latest.is_some_and(|worker| !worker.journal.unfinished().is_empty()) {
            not_before = Instant::now() + SETTLING;
        }
    }
}

/// Ends when the cloud has gone silent and come back. Meanwhile it is like a host that is off: its work waits.
async fn session(
    controller: &Controller,
    cloud: &str,
    not_before: Instant,
    latest: &mut Option<Arc<Worker>>,
) -> anyhow::Result<()> {
    let (stack, site) = cloud_of(cloud).unwrap_or_default();
    let state = controller.store.latest();
    let driver = super::driver(controller, state.stack(stack).context("its stack has gone")?, site)?;
    let worker = latest.insert(Arc::new(Worker {
        journal: Journal::in_memory(controller_set(&state.ca_certificate)),
        images: controller.clouds.images.clone(),
        driver: driver.clone(),
        passages: Default::default(),
        uplink: None,
    }));
    drop(state);
    {
        let agent = agent(connect(worker.clone()).await?);
        let worker = worker.clone();
        let _work = AbortOnDropHandle::new(tokio::spawn(async move {
            sleep_until(not_before).await;
            steading_worker::supervise(&worker).await;
        }));
        let build = steading_proto::rpc::Build::own().clone().into();
        let _entry =
            controller.links.enter(cloud, Link { agent: agent.clone(), build, ended: CancellationToken::new() });
        tokio::select! {
            served = rollout::serve(controller, cloud, agent) => return served,
            why = silence(controller, stack, &driver) => tracing::warn!(cloud, "its work waits: {why}"),
        }
    }
    while knock(&driver).await.is_err() {
        sleep(KNOCK_INTERVAL).await;
    }
    Ok(())
}

async fn connect(worker: Arc<Worker>) -> anyhow::Result<Channel> {
    let (ours, theirs) = tokio::io::duplex(BUFFER);
    let incoming = tokio_stream::once(io::Result::Ok(theirs));
    Server::builder().add_routes(steading_worker::routes(worker)).serve_with_incoming(incoming).await?;
    let mut once = Some(ours);
    let connector = tower::service_fn(move |_| {
        std::future::ready(once.take().map(TokioIo::new).ok_or(io::Error::from(io::ErrorKind::NotConnected)))
    });
    Ok(Endpoint::from_static("http://cloud").connect_with_connector(connector).await?)
}

async fn knock(driver: &OpenStack) -> Result<(), String> {
    let answer = timeout(KNOCK_DEADLINE, driver.answers()).await.map_err(|_| "the cloud does not answer")?;
    answer.map_err(|error| error.to_string())
}

/// Returns why, once two knocks in a row have failed. A cloud is left in peace while its stack has no run.
async fn silence(controller: &Controller, stack: &str, driver: &OpenStack) -> String {
    let is_running = |state: &State| {
        let run = state.stack(stack).and_then(|stack| state.run(stack.run));
        run.is_some_and(|run| run.state() == RunState::Running)
    };
    let mut has_failed = false;
    loop {
        sleep(KNOCK_INTERVAL).await;
        let is_needed = is_running(&controller.store.latest());
        match if is_needed { knock(driver).await } else { Ok(()) } {
            Err(why) if has_failed => return why,
            answer => has_failed = answer.is_err(),
        }
    }
}
