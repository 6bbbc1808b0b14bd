//! Sorting the connections that arrive: who may come in, and whether they are served here or relayed to the leader.
//!
//! A relay passes bytes, so every call and stream works through any controller with no code of its own. A connection
//! is cut when the leader changes or its identity is revoked, and its owner dials again.

use crate::links::{Link, agent_on};
use crate::store::{Lane, Standing};
use crate::{Controller, api, membership, rollout};
use anyhow::Context;
use std::sync::Arc;
use std::time::Duration;
use steading_model::state::State;
use steading_proto::identity::{Identity, Role};
use steading_proto::link::{self, CONTROL_TICKET, Connection, LinkError};
use steading_proto::rpc::{Build, Greeting, Hello};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

/// Ample for one enrolment, which is all that a client with no certificate can do.
const ANONYMOUS_DEADLINE: Duration = Duration::from_secs(30);
/// How long after losing its leader a controller lets callers wait for the next.
const ELECTION_PATIENCE: Duration = Duration::from_secs(4);
/// Lets the answer to the call that ended a connection's welcome get out first.
const LAST_WORDS: Duration = Duration::from_millis(20);

fn is_admitted(state: &State, peer: &Identity) -> bool {
    match peer.role {
        Role::Controller => !state.retired_keys.contains(&peer.public_key),
        _ => state.identities.get(&peer.to_string()) == Some(&peer.public_key),
    }
}

async fn revoked(controller: &Controller, peer: Option<&Identity>) {
    controller.store.wait_for_wide(|state| peer.filter(|peer| !is_admitted(state, peer)).map(drop)).await;
    sleep(LAST_WORDS).await;
}

fn greeting(controller: &Controller, quorum: bool) -> Greeting {
    let (epoch, node_id) = (controller.credentials().epoch, controller.settings.borrow().node_id);
    let (controllers, build) = (membership::addresses(controller), Some(Build::own().clone()));
    Greeting { refusal: String::new(), quorum, epoch, node_id, controllers, build, time: steading_proto::daemon::now() }
}

async fn refuse(controller: &Controller, mut connection: Connection, refusal: String) -> anyhow::Result<()> {
    Ok(connection.send(&Greeting { refusal, controllers: Vec::new(), ..greeting(controller, false) }).await?)
}

/// `clients` counts the connections of users.
pub async fn receive(
    controller: Arc<Controller>,
    mut connection: Connection,
    hello: Hello,
    clients: watch::Sender<usize>,
) -> anyhow::Result<()> {
    let _on_drop = connection.closed().drop_guard();
    let epoch = controller.credentials().epoch;
    let Some(peer) = connection.peer.clone().filter(|peer| peer.role == Role::Controller) else {
        return route(controller, connection, hello, false, clients).await;
    };
    let admitted = is_admitted(&controller.store.latest(), &peer);
    if admitted && hello.epoch > epoch {
        controller.settings.send_modify(|settings| settings.superseded = true);
    }
    if !admitted || hello.epoch != epoch {
        return refuse(&controller, connection, format!("{peer} has been removed, or replaced by a recovery")).await;
    }
    let served = async {
        if let Some(certificate) = &hello.on_behalf_of {
            connection.peer = Identity::of_certificate(certificate);
            return route(controller.clone(), connection, hello, true, clients).await;
        }
        connection.send(&greeting(&controller, false)).await?;
        match hello.ticket {
            Some(ticket) => Ok(controller.store.peers.hold(hello.node_id, Lane::of_ticket(ticket), connection).await?),
            None => Ok(connection.serve(crate::doctor::peer_routes(&controller)).await?),
        }
    };
    tokio::select! {
        served = served => served,
        () = revoked(&controller, Some(&peer)) => Ok(()),
    }
}

/// A connection that has been relayed once is not relayed again.
async fn route(
    controller: Arc<Controller>,
    mut connection: Connection,
    hello: Hello,
    relayed: bool,
    clients: watch::Sender<usize>,
) -> anyhow::Result<()> {
    if connection.peer.is_none() {
        connection.close_after(ANONYMOUS_DEADLINE);
    }
    let (mut standing, arrived) = (controller.store.standing(), Instant::now());
    let quorum = loop {
        let now = standing.borrow_and_update().clone();
        let since = match now {
            Standing::Leading { .. } => break true,
            _ if relayed => break false,
            Standing::Alone { since } => since,
            Standing::Following { address, .. } => {
                let (credentials, hello) = (
                    controller.credentials(),
                    Hello { on_behalf_of: Some(connection.peer_certificate()), ..hello.clone() },
                );
                let dialled = tokio::select! {
                    dialled = link::dial(&credentials, &address, &hello) => dialled,
                    _ = standing.changed() => continue,
                };
                match dialled {
                    Ok(mut leader) if leader.greeting.quorum => {
                        connection.send(&leader.greeting).await?;
                        tokio::select! {
                            _ = tokio::io::copy_bidirectional_with_sizes(&mut connection, &mut leader.connection, 1 << 16, 1 << 16) => {}
                            _ = standing.changed() => {}
                        }
                        return Ok(());
                    }
                    Err(LinkError::Refused { greeting, .. }) => return Ok(connection.send(&greeting).await?),
                    // A new leader may take a moment to hear from its quorum.
                    _ if arrived.elapsed() < ELECTION_PATIENCE => {
                        let _ = tokio::time::timeout(LAST_WORDS, standing.changed()).await;
                        continue;
                    }
                    _ => break false,
                }
            }
        };
        if !matches!(timeout_at(since + ELECTION_PATIENCE, standing.changed()).await, Ok(Ok(()))) {
            break false;
        }
    };

    let peer = connection.peer.clone();
    let admitted = |state: &State| peer.as_ref().is_none_or(|peer| is_admitted(state, peer));
    // A new leader may not yet have applied the enrolment.
    if !admitted(&controller.store.latest()) && !admitted(&controller.store.glance().await.0) {
        let who = peer.map(|peer| peer.to_string()).unwrap_or_default();
        return refuse(
            &controller,
            connection,
            format!("{who} has been revoked, or is not known here; it can enrol again with a new token"),
        )
        .await;
    }
    connection.send(&greeting(&controller, quorum)).await?;
    let served = async {
        match (hello.ticket, &peer) {
            (None, _) => {
                let _counted = Counted::new(&clients);
                Ok(connection.serve(api::routes(controller.clone())).await?)
            }
            (Some(ticket), Some(Identity { role: Role::Agent, name, .. })) if quorum => {
                serve_agent(&controller, name, connection, ticket).await
            }
            (Some(_), _) => Ok(()),
        }
    };
    tokio::select! {
        served = served => served,
        () = revoked(&controller, peer.as_ref()) => Ok(()),
        _ = standing.changed() => Ok(()),
    }
}

struct Counted<'a>(&'a watch::Sender<usize>);

impl<'a> Counted<'a> {
    fn new(count: &'a watch::Sender<usize>) -> Self {
        count.send_modify(|count| *count += 1);
        Self(count)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

async fn serve_agent(controller: &Controller, host: &str, connection: Connection, ticket: u64) -> anyhow::Result<()> {
    let ended = connection.closed();
    if ticket != CONTROL_TICKET {
        controller.links.deliver(host, ticket, connection);
        ended.cancelled().await;
        return Ok(());
    }
    let build = Arc::new(connection.build.clone());
    let agent = agent_on(connection).await?;
    let session = async {
        rollout::readopt(controller, host, agent.clone()).await?;
        let _entry = controller.links.enter(host, Link { agent: agent.clone(), build, ended: ended.clone() });
        rollout::serve(controller, host, agent).await
    };
    ended
        .run_until_cancelled(session)
        .await
        .unwrap_or(Ok(()))
        .with_context(|| format!("the session with host {host} ended"))
}
