//! Keeps a page current over a websocket, for as long as it is open.
//!
//! Each reading sends `{"view"}` if that has changed, `{}` if not, or `{"error"}`.

use super::Named;
use super::topics::Topic;
use crate::client;
use anyhow::Context;
use axum::extract::Path;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::response::Response;
use futures::stream::SplitSink;
use futures::{SinkExt, StreamExt};
use serde_json::{Value, json};
use std::convert::Infallible;
use std::time::Duration;
use steading_proto::rpc::Empty;
use tokio::time::{Instant, sleep, timeout};
use tonic::Status;

/// Longer than a controller waits for a silent host or cloud.
const DEADLINE: Duration = Duration::from_secs(40);
const RETRY: Duration = Duration::from_secs(3);
/// However many changes came during a rest, one reading covers them.
const CHANGES_AT_ONCE: usize = 1 << 16;

pub async fn overview(upgrade: WebSocketUpgrade) -> Response {
    follow(upgrade, Topic::Overview)
}

pub async fn runs(upgrade: WebSocketUpgrade) -> Response {
    follow(upgrade, Topic::Runs)
}

pub async fn run(upgrade: WebSocketUpgrade, Path(id): Path<u64>) -> Response {
    follow(upgrade, Topic::Run(id))
}

pub async fn cluster(upgrade: WebSocketUpgrade, Path(cluster): Path<Named>) -> Response {
    follow(upgrade, Topic::Cluster(cluster.to_string()))
}

pub async fn machine(upgrade: WebSocketUpgrade, Path(machine): Path<Named>) -> Response {
    follow(upgrade, Topic::Machine(machine.to_string()))
}

fn follow(upgrade: WebSocketUpgrade, topic: Topic) -> Response {
    upgrade.on_upgrade(async move |socket| {
        let (page, from_page) = socket.split();
        let mut feed = Feed { page, topic, sent: None };
        tokio::select! {
            _ = feed.publish() => {}
            _ = steading_proto::streams::until_error(from_page).count() => {}
        }
    })
}

struct Feed {
    page: SplitSink<WebSocket, Message>,
    topic: Topic,
    /// Over the present connection to a controller.
    sent: Option<Value>,
}

impl Feed {
    async fn publish(&mut self) -> Result<Infallible, axum::Error> {
        loop {
            let Err(error) = self.relay().await;
            // A change of leader cuts the connection, and is worth no alarm if the next one works.
            if self.sent.take().is_none() {
                let why = error.downcast_ref::<Status>().map_or_else(|| format!("{error:#}"), |it| it.message().into());
                self.send(json!({"error": why})).await?;
                sleep(RETRY).await;
            }
        }
    }

    async fn relay(&mut self) -> anyhow::Result<Infallible> {
        let mut client = client::connect().await?;
        let mut changes = client.watch_changes(Empty {}).await?.into_inner().ready_chunks(CHANGES_AT_ONCE);
        let (shortest, longest) = self.topic.rests();
        let mut rest = Duration::ZERO;
        loop {
            sleep(rest).await;
            if let Ok(news) = timeout(longest - rest, changes.next()).await {
                news.context("the controller has gone")?.into_iter().try_for_each(|change| change.map(drop))?;
            }
            let began = Instant::now();
            let view =
                timeout(DEADLINE, self.topic.read(&mut client)).await.context("the controller does not answer")??;
            // A reading that is costly is made less often.
            rest = (4 * began.elapsed()).clamp(shortest, longest);
            self.send(if self.sent.as_ref() == Some(&view) { json!({}) } else { json!({"view": view}) }).await?;
            self.sent = Some(view);
        }
    }

    async fn send(&mut self, message: Value) -> Result<(), axum::Error> {
        self.page.send(message.to_string().into()).await
    }
}
