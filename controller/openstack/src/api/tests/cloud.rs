//! A cloud on loopback that logs anyone in, and answers the rest as a test says.

use crate::api::Api;
use rustls::ServerConfig;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use steading_model::target::{CloudLogin, cloud_login::Named};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

pub const PASSWORD: &str = "hunter2";
pub const LOGIN: &str = "POST /v3/auth/tokens";

#[derive(Clone)]
pub struct Request {
    /// The method and the path with its query.
    pub line: String,
    pub headers: BTreeMap<String, String>,
    pub body: Value,
    /// How many had the same line before.
    pub repeats: usize,
}

pub enum Reply {
    /// What a working cloud answers to a login or a question about versions, and else an empty list.
    Usual,
    Json(u16, Value),
    WithHeader(u16, String),
    /// The connection is closed.
    Lost,
}

type Script = dyn Fn(&Request) -> Reply + Send + Sync;

struct Shared {
    url: String,
    script: Box<Script>,
    requests: Mutex<Vec<Request>>,
}

pub struct Cloud {
    shared: Arc<Shared>,
    _server: AbortOnDropHandle<()>,
}

impl Cloud {
    pub async fn start(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self::with_tls(None, script).await
    }

    pub async fn with_tls(
        tls: Option<ServerConfig>,
        script: impl Fn(&Request) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr().unwrap());
        let shared = Arc::new(Shared { url, script: Box::new(script), requests: Mutex::default() });
        let (served, tls) = (shared.clone(), tls.map(|config| TlsAcceptor::from(Arc::new(config))));
        let server = tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                match &tls {
                    None => served.answer(stream).await,
                    Some(tls) => async { served.answer(tls.accept(stream).await.ok()?).await }.await,
                };
            }
        });
        Self { shared, _server: AbortOnDropHandle::new(server) }
    }

    pub fn url(&self) -> String {
        self.shared.url.clone()
    }

    pub fn login(&self) -> CloudLogin {
        let named = |name: &str| Some(Named { name: name.into(), ..Default::default() });
        let (auth_url, region, password) = (self.url(), "One".into(), PASSWORD.into());
        CloudLogin { auth_url, region, password, user: named("me"), project: named("ours"), ..Default::default() }
    }

    pub fn api(&self) -> Api {
        Api::new(self.login())
    }

    /// Those that begin so.
    pub fn requests(&self, start: &str) -> Vec<Request> {
        self.shared.requests.lock().unwrap().iter().filter(|it| it.line.starts_with(start)).cloned().collect()
    }
}

impl Shared {
    async fn answer(&self, stream: impl AsyncRead + AsyncWrite + Unpin) -> Option<()> {
        let mut lines = BufReader::new(stream).lines();
        let line = lines.next_line().await.ok()??.strip_suffix(" HTTP/1.1")?.to_owned();
        let mut headers = BTreeMap::new();
        while let Some((name, value)) = lines.next_line().await.ok()??.split_once(": ") {
            headers.insert(name.to_owned(), value.to_owned());
        }
        let mut stream = lines.into_inner();
        let mut body = vec![0; headers.get("content-length").map_or(0, |it| it.parse().unwrap())];
        stream.read_exact(&mut body).await.ok()?;
        let repeats = self.requests.lock().unwrap().iter().filter(|it| it.line == line).count();
        let request = Request { line, headers, body: serde_json::from_slice(&body).unwrap_or_default(), repeats };
        self.requests.lock().unwrap().push(request.clone());
        let token = format!("x-subject-token: token-{repeats}");
        let (status, header, body) = match (self.script)(&request) {
            Reply::Usual => (200, token, self.usual(&request)),
            Reply::Json(status, body) => (status, token, body),
            Reply::WithHeader(status, header) => (status, header, json!({})),
            Reply::Lost => return None,
        };
        let reply = format!("HTTP/1.1 {status} X\r\nconnection: close\r\n{header}\r\n\r\n{body}");
        stream.write_all(reply.as_bytes()).await.ok()?;
        stream.shutdown().await.ok()
    }

    fn usual(&self, request: &Request) -> Value {
        let entry = |kind: &str, path: &str| {
            let places = [("Two", "public", "/two"), ("One", "internal", "/inside"), ("One", "public", "")];
            let endpoints = places.map(|(region, interface, prefix)| {
                json!({"region_id": region, "interface": interface, "url": format!("{}{prefix}/{path}", self.url)})
            });
            json!({"type": kind, "endpoints": endpoints})
        };
        let catalog = [entry("compute", "nova/v2.1/p1"), entry("network", "neutron/"), entry("image", "glance")];
        let (issued, expires) = ("2001-01-01T00:00:00.000000Z", "2001-01-01T01:00:00.000000Z");
        json!({
            "token": {"project": {"id": "p1"}, "catalog": catalog, "issued_at": issued, "expires_at": expires},
            "version": {"version": if request.line.ends_with("/v2.1/") { "2.104" } else { "" }},
            "servers": [], "ports": [], "images": [], "server_groups": [],
        })
    }
}
