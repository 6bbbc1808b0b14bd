//! `steading ui`: the dashboard's web server. It passes a browser's requests on to the controllers as the user, who can
//! therefore do nothing there that the commands would refuse. The page itself is in `cli/ui`.

mod actions;
mod assets;
mod console;
mod gate;
mod live;
mod topics;

use crate::{client, view};
use anyhow::Context;
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Router, middleware};
use gate::Gate;
use serde_json::json;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use steading_proto::daemon;
use tempfile::NamedTempFile;
use tokio::net::TcpListener;

pub async fn serve(port: u16, open_browser: bool, json: bool) -> anyhow::Result<()> {
    let wanted = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    let listener = TcpListener::bind(wanted).await.with_context(|| format!("cannot listen on {wanted}"))?;
    // A login that does not work is better explained here than in a browser.
    client::connect().await?;
    let (gate, url) = Gate::new(listener.local_addr()?.port())?;
    view::print(&if json { format!("{}\n", json!({"url": url})) } else { format!("{url}\n") })?;
    eprintln!("The key in this address lets one browser in. Ctrl-C ends the dashboard.");
    let _doorstep = open_browser.then(|| open_in_browser(&url)).transpose().inspect_err(|error| {
        view::notices(&[format!("no browser could be started ({error}), so open the address yourself")]);
    });

    // A console sends each key by itself.
    let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
    tokio::select! {
        served = axum::serve(listener, routes(gate)) => Ok(served?),
        stopped = daemon::stop_requested() => Ok(stopped?),
    }
}

/// By way of a private file that leads there, since other users can read a browser's command line.
fn open_in_browser(url: &str) -> std::io::Result<NamedTempFile> {
    let mut doorstep = NamedTempFile::with_suffix(".html")?;
    write!(doorstep, r#"<!doctype html><meta http-equiv="refresh" content="0; url={url}">"#)?;
    open::that_detached(doorstep.path())?;
    Ok(doorstep)
}

fn routes(gate: Gate) -> Router {
    let dashboard = Router::new()
        .route("/api/live/overview", get(live::overview))
        .route("/api/live/runs", get(live::runs))
        .route("/api/live/runs/{id}", get(live::run))
        .route("/api/live/clusters/{stack}/{name}", get(live::cluster))
        .route("/api/live/machines/{stack}/{name}", get(live::machine))
        .route("/api/machines/{stack}/{name}", post(actions::act))
        .route("/api/machines/{stack}/{name}/console", get(console::open))
        .fallback(get(assets::file));
    Router::new().nest_service(&gate.root, dashboard).layer(middleware::from_fn_with_state(Arc::new(gate), gate::guard))
}

/// The two last parts of a path, which are shown as `STACK/NAME`.
#[derive(serde::Deserialize)]
struct Named {
    stack: String,
    name: String,
}

impl std::fmt::Display for Named {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}/{}", self.stack, self.name)
    }
}
