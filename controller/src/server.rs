//! The running controller and its tasks.

use crate::authority::Authority;
use crate::founding::{Layout, SETTINGS};
use crate::links::Links;
use crate::metrics::{self, Metrics, MetricsOptions};
use crate::seal::Sealer;
use crate::store::{Peers, Store};
use crate::{Controller, chronicle, clouds, membership, mesh, reception};
use anyhow::{Context, bail, ensure};
use futures::future::OptionFuture;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use steading_model::state::RunState;
use steading_model::target::Outcome;
use steading_proto::daemon::{StateLock, now};
use steading_proto::files;
use steading_proto::identity::CREDENTIALS;
use steading_proto::link::Acceptor;
use steading_proto::rpc::Credentials;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

/// Accepting fails while the process is out of file descriptors, and would otherwise spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// The clock may jump, as it does after a suspend.
const LONGEST_SLEEP: i64 = 600;
const SUPERSEDED: &str =
    "a recovery has replaced this controller; to use this computer again, join with an empty state folder";

/// Serves until `stop` is ready or, given `idle_exit`, until nothing has needed the controller for that long.
pub async fn run(
    directory: &Path,
    idle_exit: Option<Duration>,
    metrics: Option<MetricsOptions>,
    stop: impl Future,
) -> anyhow::Result<()> {
    let layout = Layout(directory);
    ensure!(layout.is_founded(), "{} holds no controller; `steading controller init` makes one", directory.display());
    let _lock = StateLock::acquire(directory)?;
    let settings = layout.read_settings()?;
    ensure!(!settings.superseded, SUPERSEDED);
    let listener = match settings.listen.as_str() {
        "" => None,
        listen => Some(TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))?),
    };
    let bound = listener.as_ref().map(TcpListener::local_addr).transpose()?.map(|address| address.to_string());
    let (metrics, scrapes) = OptionFuture::from(metrics.map(Metrics::open)).await.transpose()?.unzip();
    let controller = Arc::new(Controller {
        store: Store::open(&layout.store(), settings.node_id, Peers::default()).await?,
        sealer: Sealer::new(&settings.sealing_key),
        links: Links::new(),
        clouds: clouds::Clouds::open(&layout.images())?,
        progress: watch::Sender::default(),
        held: Default::default(),
        shortcuts: Default::default(),
        restores: Default::default(),
        balancers: Default::default(),
        backups: Default::default(),
        directory: directory.into(),
        snapshots: Default::default(),
        metrics,
        name: settings.name.clone(),
        address: if settings.advertise.is_empty() { bound.unwrap_or_default() } else { settings.advertise.clone() },
        settings: watch::Sender::new(settings),
    });
    let image_age = steading_worker::collection::age()?;
    renew(&controller, &layout)?;
    files::replace(&layout.address(), controller.address.as_bytes())?;
    tracing::info!(name = controller.name, address = controller.address, "serving");

    let (clients, mut connections) = (watch::Sender::new(0), JoinSet::new());
    let stopping = async {
        stop.await;
        controller.store.hand_over().await;
    };
    let ended = tokio::select! {
        failed = accept(&controller, listener, &mut connections, &clients) => failed,
        failed = keep_settings(&controller, &layout) => failed,
        failed = metrics::serve(&controller, scrapes) => failed,
        () = chronicle::keep_logging(&controller) => Ok(()),
        () = mesh::keep_connected(&controller) => Ok(()),
        () = mesh::shut_out_former(&controller) => Ok(()),
        () = membership::keep_in_order(&controller) => Ok(()),
        () = clouds::keep_images_collected(&controller, image_age) => Ok(()),
        never = steading_proto::service::keep_reporting(|| controller.store.ping()) => match never {},
        () = stopping => Ok(()),
        () = idle(&controller, clients.subscribe(), idle_exit) => Ok(()),
        failure = controller.store.failure() => Err(failure.into()),
    };
    connections.shutdown().await;
    controller.store.close().await;
    ended
}

async fn accept(
    controller: &Arc<Controller>,
    listener: Option<TcpListener>,
    connections: &mut JoinSet<()>,
    clients: &watch::Sender<usize>,
) -> anyhow::Result<()> {
    let Some(listener) = listener else { return std::future::pending().await };
    let (mut settings, mut acceptor) = (controller.settings.subscribe(), Acceptor::new(&controller.credentials())?);
    loop {
        let Ok((socket, _)) =
            listener.accept().await.inspect_err(|error| tracing::warn!("cannot accept a connection: {error}"))
        else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        if settings.has_changed()? {
            settings.mark_unchanged();
            acceptor = Acceptor::new(&controller.credentials())?;
        }
        let (controller, acceptor, clients) = (controller.clone(), acceptor.clone(), clients.clone());
        connections.spawn(async move {
            let Ok((connection, hello)) =
                acceptor.accept(socket).await.inspect_err(|error| tracing::debug!("a handshake failed: {error}"))
            else {
                return;
            };
            metrics::note_connection(&controller, &connection, &hello);
            if let Err(error) = reception::receive(controller, connection, hello, clients).await {
                chronicle::log_connection_failure(&error);
            }
        });
        while connections.try_join_next().is_some() {}
    }
}

/// Its own certificate, and that of the admin who founded it, whose file is the way back in for a locked-out admin.
fn renew(controller: &Controller, layout: &Layout<'_>) -> anyhow::Result<()> {
    let (state, mut own) = (controller.store.latest(), controller.credentials());
    // One that has just joined has no CA key yet.
    if !own.is_due() || state.ca_certificate.is_empty() {
        return Ok(());
    }
    let authority = Authority::of(&state, &controller.sealer)?;
    if let Some(mut admin) = CREDENTIALS.read::<Credentials>(&layout.admin())? {
        authority.renew(&mut admin)?;
        CREDENTIALS.write(&layout.admin(), &admin)?;
    }
    authority.renew(&mut own)?;
    controller.settings.send_modify(|settings| settings.credentials = Some(own));
    Ok(SETTINGS.write(&layout.settings(), &*controller.settings.borrow())?)
}

async fn keep_settings(controller: &Controller, layout: &Layout<'_>) -> anyhow::Result<()> {
    let mut settings = controller.settings.subscribe();
    loop {
        let until_due = (controller.credentials().renew_at - now()).clamp(1, LONGEST_SLEEP);
        if timeout(Duration::from_secs(until_due.unsigned_abs()), settings.wait_for(|settings| settings.superseded))
            .await
            .is_ok()
        {
            SETTINGS.write(&layout.settings(), &*controller.settings.borrow())?;
            bail!(SUPERSEDED);
        }
        renew(controller, layout)?;
    }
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
        if quiet && !hosts.any(|host| host.is_empty() || controller.links.is_online(host)) {
            return tracing::info!("stopping, as nothing has happened for {} s", limit.as_secs());
        }
    }
}
