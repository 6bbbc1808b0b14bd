//! `forward` and `proxy`: a machine's TCP port, through its agent's link.

use crate::arguments::Ports;
use crate::{client, exit, view};
use anyhow::Context;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use std::io;
use steading_proto::link::Pace;
use steading_proto::rpc::{Text, TunnelEnd};
use steading_proto::{daemon, streams};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};

/// Each takes two descriptors, of the usual 1024. Further ones wait to be accepted.
const CONNECTIONS: usize = 400;

pub async fn forward(machine: String, Ports { local, remote }: Ports, json: bool) -> anyhow::Result<()> {
    let found = client::connect().await?.show_machine(Text { text: machine }).await?.into_inner();
    let machine = &found.machine.map(|found| format!("{}/{}", found.stack, found.name)).unwrap_or_default();
    let listener = TcpListener::bind(local).await.with_context(|| format!("cannot listen on {local}"))?;
    let local = listener.local_addr()?;
    view::print(&match json {
        true => format!("{}\n", json!({"machine": machine, "listen": local.to_string(), "port": remote})),
        false => format!("Forwarding {local} to port {remote} of {machine}. Ctrl-C ends it.\n"),
    })?;

    let accepted = stream::repeat(()).then(|()| listener.accept());
    let serving = accepted.try_for_each_concurrent(CONNECTIONS, |(socket, peer)| async move {
        if let Err(error) = serve(socket, machine, remote).await {
            view::error(&format!("the connection from {peer}: {}", exit::message(&error)));
        }
        Ok(())
    });
    tokio::select! {
        served = serving => served.with_context(|| format!("cannot accept connections on {local}")),
        stopped = daemon::stop_requested() => Ok(stopped?),
    }
}

async fn serve(socket: TcpStream, machine: &str, port: u16) -> anyhow::Result<()> {
    socket.set_nodelay(true)?;
    let (input, output) = socket.into_split();
    let result = tunnel(machine.into(), port, input, output).await;
    match result.as_ref().err().and_then(|error| error.downcast_ref()).map(io::Error::kind) {
        // Browsers hang up whenever they have seen enough.
        Some(io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) => Ok(()),
        _ => result,
    }
}

pub async fn proxy(machine: String, port: u16) -> anyhow::Result<()> {
    tunnel(machine, port, tokio::io::stdin(), tokio::io::stdout()).await
}

/// On a connection of its own, which finds the current leader and is not held up by another's slow reader.
async fn tunnel(
    machine: String,
    port: u16,
    input: impl AsyncRead + Send + 'static,
    mut output: impl AsyncWrite + Unpin,
) -> anyhow::Result<()> {
    let end = TunnelEnd { machine, port: Some(port.into()), ..Default::default() };
    let request = streams::with_header(&end, streams::chunks(input));
    let incoming = client::connect_at(Pace::Patient).await?.tunnel(request).await?.into_inner();
    tokio::io::copy_buf(&mut streams::reader(incoming), &mut output).await?;
    Ok(())
}
