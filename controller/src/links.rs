//! The agents that are connected, and the calls that are made to them.

use crate::random;
use futures::future::join_all;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use steading_model::inventory::Query;
use steading_planner::Inventories;
use steading_proto::MAX_MESSAGE;
use steading_proto::link::{Connection, LinkError};
use steading_proto::rpc::{Build, Ticket, agent_client::AgentClient};
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tonic::Status;
use tonic::transport::Channel;

/// After an election, agents get this long to come back before their hosts count as offline.
const GRACE: Duration = Duration::from_secs(3);
/// A hypervisor answers slowly while it starts dozens of machines.
const CALL_DEADLINE: Duration = Duration::from_secs(30);

pub type Agent = AgentClient<Channel>;

pub async fn agent_on(connection: Connection) -> Result<Agent, LinkError> {
    connection.into_channel().await.map(agent)
}

pub fn agent(channel: Channel) -> Agent {
    AgentClient::new(channel).max_decoding_message_size(MAX_MESSAGE)
}

#[derive(Clone)]
pub struct Link {
    pub agent: Agent,
    pub build: Arc<Build>,
    /// Fires when the connection is lost or replaced.
    pub ended: CancellationToken,
}

/// Dropping it ends the link, and the host is offline unless another has replaced it.
pub struct Entry<'a> {
    links: &'a Links,
    host: &'a str,
    ended: CancellationToken,
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        self.ended.cancel();
        self.links.by_host.send_modify(|links| links.retain(|_, link| !link.ended.is_cancelled()));
        tracing::info!(host = self.host, "agent disconnected");
    }
}

pub struct Links {
    by_host: watch::Sender<BTreeMap<String, Link>>,
    /// Connections that were asked for, by host and ticket.
    expected: Mutex<BTreeMap<(String, u64), oneshot::Sender<Connection>>>,
    grace_ends: watch::Sender<Instant>,
}

impl Links {
    pub fn new() -> Self {
        Self {
            by_host: watch::Sender::default(),
            expected: Mutex::default(),
            grace_ends: watch::Sender::new(Instant::now() + GRACE),
        }
    }

    pub fn begin_grace(&self) {
        self.grace_ends.send_replace(Instant::now() + GRACE);
    }

    pub fn subscribe(&self) -> watch::Receiver<BTreeMap<String, Link>> {
        self.by_host.subscribe()
    }

    pub fn is_online(&self, host: &str) -> bool {
        self.by_host.borrow().contains_key(host)
    }

    pub fn build(&self, host: &str) -> Option<Arc<Build>> {
        self.by_host.borrow().get(host).map(|link| link.build.clone())
    }

    /// A new connection replaces the old one, which may be dead without our knowing yet.
    pub fn enter<'a>(&'a self, host: &'a str, link: Link) -> Entry<'a> {
        let ended = link.ended.clone();
        self.by_host.send_modify(|links| {
            if let Some(old) = links.insert(host.into(), link) {
                old.ended.cancel();
            }
        });
        tracing::info!(host, "agent connected");
        Entry { links: self, host, ended }
    }

    /// Makes one call on a host's control connection.
    pub async fn call<T, F>(&self, host: &str, call: impl FnOnce(Agent) -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<tonic::Response<T>, Status>>,
    {
        let answer = timeout(CALL_DEADLINE, call(self.link(host).await?.agent)).await;
        Ok(answer.map_err(|_| Status::unavailable("its agent does not answer"))??.into_inner())
    }

    /// A host's control connection. A call that is made on it directly lasts as long as it likes, or as the link does.
    pub async fn link(&self, host: &str) -> Result<Link, Status> {
        let mut links = self.subscribe();
        let grace_ends = *self.grace_ends.borrow();
        let _ = timeout_at(grace_ends, links.wait_for(|links| links.contains_key(host))).await;
        let why =
            if steading_model::is_cloud(host) { "the cloud does not answer" } else { "its agent is not connected" };
        links.borrow().get(host).cloned().ok_or_else(|| Status::unavailable(why))
    }

    pub async fn observe(&self, hosts: impl IntoIterator<Item = &String>, query: &Query) -> Inventories {
        let ask = |host: &String| {
            let host = host.clone();
            async move {
                let seen = self.call(&host, |mut agent| async move { agent.observe(query.clone()).await }).await;
                (host, seen.map_err(|status| status.message().to_owned()))
            }
        };
        join_all(hosts.into_iter().map(ask)).await.into_iter().collect()
    }

    pub async fn dedicated(&self, host: &str) -> Result<Agent, Status> {
        if steading_model::is_cloud(host) {
            return self.link(host).await.map(|link| link.agent);
        }
        self.dedicated_channel(host).await.map(agent)
    }

    /// A connection of its own, for an image, a tunnel or a move. It closes with the last stream on it.
    pub async fn dedicated_channel(&self, host: &str) -> Result<Channel, Status> {
        let number = u64::from_be_bytes(random()) | 1;
        let (sender, arrival) = oneshot::channel();
        self.expected().retain(|_, waiting| !waiting.is_closed());
        self.expected().insert((host.into(), number), sender);
        let failed = |why: &str| Status::unavailable(format!("host {host} cannot be reached: {why}"));
        self.call(host, |mut agent| async move { agent.dial(Ticket { number }).await })
            .await
            .map_err(|status| failed(status.message()))?;
        let connection = timeout(CALL_DEADLINE, arrival).await.ok().and_then(Result::ok);
        let connection = connection.ok_or_else(|| failed("its agent did not call back"))?;
        connection.into_channel().await.map_err(|error| failed(&error.to_string()))
    }

    /// A connection that nobody expects is closed.
    pub fn deliver(&self, host: &str, ticket: u64, connection: Connection) {
        if let Some(waiting) = self.expected().remove(&(host.into(), ticket)) {
            let _ = waiting.send(connection);
        }
    }

    fn expected(&self) -> MutexGuard<'_, BTreeMap<(String, u64), oneshot::Sender<Connection>>> {
        self.expected.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
