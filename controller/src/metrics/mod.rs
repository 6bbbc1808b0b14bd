//! Prometheus metrics, for a controller that is asked for them. A scrape reads only memory: what hosts must be asked
//! for comes from a survey that the leader makes on a schedule of its own.

mod figures;

use crate::store::Standing;
use crate::{Controller, api};
use anyhow::Context;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use steading_proto::daemon::now;
use steading_proto::identity::{Identity, Role};
use steading_proto::link::Connection;
use steading_proto::rpc::{Hello, Overview};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::sleep;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Clone, Copy)]
pub struct MetricsOptions {
    pub listen: SocketAddr,
    pub survey_interval: Duration,
}

pub struct Metrics {
    survey_interval: Duration,
    /// And when it was made. Only a leader has one.
    survey: watch::Sender<Option<Arc<(Overview, i64)>>>,
    /// By host: when the newest certificate that its agent has shown or been given expires.
    certificates: watch::Sender<BTreeMap<String, i64>>,
}

impl Metrics {
    pub async fn open(
        MetricsOptions { listen, survey_interval }: MetricsOptions,
    ) -> anyhow::Result<(Self, TcpListener)> {
        let listener = TcpListener::bind(listen).await.with_context(|| format!("cannot serve metrics on {listen}"))?;
        tracing::info!(address = %listener.local_addr()?, "metrics are at /metrics");
        Ok((Self { survey_interval, survey: Default::default(), certificates: Default::default() }, listener))
    }
}

pub fn note_connection(controller: &Controller, connection: &Connection, hello: &Hello) {
    let is_relay = connection.peer.as_ref().is_some_and(|peer| peer.role == Role::Controller);
    match hello.on_behalf_of.as_ref().filter(|_| is_relay) {
        Some(relayed) => note_certificate(controller, relayed),
        None => note_certificate(controller, &connection.peer_certificate()),
    }
}

/// Certificates are not in the state, so agents' are noted as they pass.
pub fn note_certificate(controller: &Controller, der: &[u8]) {
    let Some(metrics) = &controller.metrics else { return };
    if let (Some(Identity { role: Role::Agent, name, .. }), Some(expires)) =
        (Identity::of_certificate(der), expiry(der))
    {
        metrics.certificates.send_modify(|all| {
            let known = all.entry(name).or_default();
            *known = expires.max(*known);
        });
    }
}

fn expiry(der: &[u8]) -> Option<i64> {
    Some(x509_parser::parse_x509_certificate(der).ok()?.1.validity().not_after.timestamp())
}

pub async fn serve(controller: &Arc<Controller>, listener: Option<TcpListener>) -> anyhow::Result<()> {
    let Some(listener) = listener else { return std::future::pending().await };
    // An open connection must not keep a controller that has stopped alive.
    let weak = Arc::downgrade(controller);
    let scrape = async move || {
        let text = weak.upgrade().map(|controller| figures::text(&controller));
        ([(CONTENT_TYPE, OPEN_METRICS)], text.unwrap_or_default())
    };
    tokio::select! {
        served = axum::serve(listener, axum::Router::new().route("/metrics", get(scrape))) => Ok(served?),
        () = keep_surveying(controller) => Ok(()),
    }
}

async fn keep_surveying(controller: &Controller) {
    let Some(metrics) = &controller.metrics else { return };
    let mut standing = controller.store.standing();
    loop {
        let leads = matches!(*standing.borrow_and_update(), Standing::Leading { .. });
        let survey = async {
            loop {
                if let Some(overview) = api::overview(controller, "").await.ok().filter(|it| !it.stale) {
                    metrics.survey.send_replace(Some(Arc::new((overview, now()))));
                }
                sleep(metrics.survey_interval).await;
            }
        };
        tokio::select! {
            () = survey, if leads => {}
            Ok(()) = standing.changed() => drop(metrics.survey.send_replace(None)),
            else => std::future::pending().await,
        }
    }
}
