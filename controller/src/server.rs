//! The running controller: it listens, and hands each connection to what serves it.

use crate::founding::{Layout, SETTINGS};
use crate::links::{Link, Links, agent_on};
use crate::seal::Sealer;
use crate::store::Store;
use crate::{Controller, api, rollout};
use anyhow::{Context, ensure};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use steading_model::state::RunState;
use steading_model::target::Outcome;
use steading_proto::daemon::StateLock;
use steading_proto::files;
use steading_proto::identity::Role;
use steading_proto::link::{Accepted, Acceptor, CONTROL_TICKET, Connection};
use steading_proto::rpc::ControllerSettings;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

/// Accepting fails while the process is out of file descriptors, and would otherwise spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// Ample for one enrolment, which is all that a client with no certificate can do.
const ANONYMOUS_DEADLINE: Duration = Duration::from_secs(30);

/// Serves until `stop` is ready or, given `idle_exit`, until nothing has needed the controller for that long.
pub async fn run(directory: &Path, idle_exit: Option<Duration>, stop: impl Future) -> anyhow::Result<()> {
    let layout = Layout(directory);
    ensure!(layout.is_founded(), "{} holds no controller; `steading controller init` makes one", directory.display());
    let _lock = StateLock::acquire(directory)?;
    let settings: ControllerSettings =
        SETTINGS.read(&layout.settings())?.with_context(|| format!("{} is missing", layout.settings().display()))?;
    let acceptor = Acceptor::new(&settings.credentials.unwrap_or_default())?;
    let listener =
        TcpListener::bind(&settings.listen).await.with_context(|| format!("cannot listen on {}", settings.listen))?;
    let address = if settings.advertise.is_empty() { listener.local_addr()?.to_string() } else { settings.advertise };
    let controller = Arc::new(Controller {
        store: Store::open(&layout.store(), settings.node_id).await?,
        sealer: Sealer::new(&settings.sealing_key),
        links: Links::new(),
        progress: watch::Sender::default(),
        name: settings.name,
        address,
    });
    files::replace(&layout.address(), controller.address.as_bytes())?;
    tracing::info!(name = controller.name, address = controller.address, "serving");

    let clients = watch::Sender::new(0);
    let mut connections = JoinSet::new();
    let accept = async {
        loop {
            match listener.accept().await {
                Ok((socket, _)) => {
                    drop(connections.spawn(handle(controller.clone(), acceptor.clone(), socket, clients.clone())))
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(ACCEPT_PAUSE).await;
                }
            }
            while connections.try_join_next().is_some() {}
        }
    };
    let ended = tokio::select! {
        () = accept => Ok(()),
        _ = stop => Ok(()),
        () = idle(&controller, clients.subscribe(), idle_exit) => Ok(()),
        failure = controller.store.failure() => Err(failure.into()),
    };
    drop(listener);
    connections.shutdown().await;
    controller.store.close().await;
    ended
}

async fn idle(controller: &Controller, mut clients: watch::Receiver<usize>, limit: Option<Duration>) {
    let Some(limit) = limit else { return std::future::pending().await };
    loop {
        let quiet = timeout(limit, clients.changed()).await.is_err() && *clients.borrow() == 0;
        let state = controller.store.latest();
        let steps =
            state.runs.values().filter(|run| run.state() == RunState::Running).flat_map(|run| run.steps.values());
        let mut hosts = steps
            .filter(|step| step.outcome() == Outcome::Pending)
            .filter_map(|step| Some(&step.change.as_ref()?.host));
        if quiet && !hosts.any(|host| controller.links.is_online(host)) {
            return tracing::info!("stopping, as nothing has happened for {} s", limit.as_secs());
        }
    }
}

async fn handle(controller: Arc<Controller>, acceptor: Acceptor, socket: TcpStream, clients: watch::Sender<usize>) {
    let handled = match acceptor.accept(socket).await {
        Ok(Accepted::Client(connection)) => {
            if connection.peer.is_none() {
                connection.close_after(ANONYMOUS_DEADLINE);
            }
            clients.send_modify(|count| *count += 1);
            let served = connection.serve(api::routes(controller)).await;
            clients.send_modify(|count| *count -= 1);
            served.map_err(anyhow::Error::from)
        }
        Ok(Accepted::Server { connection, ticket }) => handle_agent(&controller, connection, ticket).await,
        Err(error) => return tracing::debug!("a handshake failed: {error}"),
    };
    if let Err(error) = handled {
        tracing::warn!("{error:#}");
    }
}

async fn handle_agent(controller: &Controller, connection: Connection, ticket: u64) -> anyhow::Result<()> {
    let peer = connection
        .peer
        .clone()
        .filter(|peer| peer.role == Role::Agent)
        .context("refused a connection that is not an agent's")?;
    let host = peer.name;
    let enrolled =
        controller.store.latest().hosts.get(&host).is_some_and(|enrolled| enrolled.public_key == peer.public_key);
    ensure!(enrolled, "refused an agent for host {host}, which has since been enrolled with another key");
    if ticket != CONTROL_TICKET {
        controller.links.deliver(&host, ticket, connection);
        return Ok(());
    }

    let ended = connection.closed();
    let agent = agent_on(connection).await?;
    controller.links.enter(&host, Link { agent: agent.clone(), ended: ended.clone() });
    tracing::info!(host, "agent connected");
    let served = ended.run_until_cancelled(rollout::serve(controller, &host, agent)).await;
    ended.cancel();
    controller.links.drop_ended();
    tracing::info!(host, "agent disconnected");
    served.unwrap_or(Ok(())).with_context(|| format!("the session with host {host} ended"))
}
