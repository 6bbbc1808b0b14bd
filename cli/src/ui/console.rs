//! A machine's serial line over a websocket.
//!
//! Binary messages are the line's bytes. Text ones are `{"log"}`, then `{"attached"}`, and last `{"ended"}` with why.

use super::Named;
use crate::{client, exit, view};
use axum::extract::Path;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::response::Response;
use futures::stream::SplitSink;
use futures::{SinkExt, StreamExt};
use serde_json::json;
use steading_proto::link::Pace;
use steading_proto::rpc::{Chunk, LogRequest, TunnelEnd};
use steading_proto::streams;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

const EARLIER_LINES: u32 = 200;

type Page = SplitSink<WebSocket, Message>;

pub async fn open(upgrade: WebSocketUpgrade, Path(machine): Path<Named>) -> Response {
    upgrade.on_upgrade(async move |socket| {
        let (mut page, mut from_page) = socket.split();
        let (keys, typed) = mpsc::channel(16);
        let typing = async {
            while let Some(Ok(message)) = from_page.next().await {
                if let Message::Binary(data) = message {
                    // If the tunnel has ended, the other half says why.
                    let _ = keys.send(Chunk { data }).await;
                }
            }
        };
        let shown = tokio::select! {
            shown = show(&mut page, machine.to_string(), typed) => shown,
            () = typing => return,
        };
        let why = shown.map_or_else(|error| exit::message(&error), |()| "the machine closed its console".into());
        let _ = page.send(json!({"ended": why}).to_string().into()).await;
        let _ = page.close().await;
    })
}

async fn show(page: &mut Page, machine: String, typed: mpsc::Receiver<Chunk>) -> anyhow::Result<()> {
    let mut client = client::connect_at(Pace::Patient).await?;
    // Not every platform keeps one. It goes without its control codes, as the terminal would answer old queries.
    if let Ok(log) = client.console_log(LogRequest { machine: machine.clone(), lines: EARLIER_LINES }).await {
        page.send(json!({"log": view::printable(&log.get_ref().text)}).to_string().into()).await?;
    }
    let request = streams::with_header(&TunnelEnd { machine, ..Default::default() }, ReceiverStream::new(typed));
    let mut screen = client.tunnel(request).await?.into_inner();
    page.send(json!({"attached": true}).to_string().into()).await?;
    while let Some(chunk) = screen.message().await? {
        page.send(Message::Binary(chunk.data)).await?;
    }
    Ok(())
}
