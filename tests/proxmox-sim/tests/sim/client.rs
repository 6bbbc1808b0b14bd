//! An HTTPS client that verifies the node's certificate, keeps the reason phrase, and sends any bytes it is given.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::Value;
use steading_proxmox_sim::Simulator;

pub const FORM: &str = "application/x-www-form-urlencoded";

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub reason: String,
    pub content_type: Option<String>,
    pub text: String,
}

impl Response {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_default()
    }

    #[track_caller]
    pub fn data(&self) -> Value {
        assert_eq!(self.status, 200, "{self:?}");
        self.json()["data"].take()
    }
}

#[derive(Clone)]
pub struct Client {
    pub token: Option<String>,
    address: std::net::SocketAddr,
    name: ServerName<'static>,
    tls: Arc<ClientConfig>,
}

impl Client {
    pub fn new(sim: &Simulator, node: &str, token: Option<String>) -> Self {
        Self { token, ..Self::trusting(sim, node, "etc/pve/pve-root-ca.pem", "127.0.0.1") }
    }

    pub fn trusting(sim: &Simulator, node: &str, certificate: &str, name: &'static str) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(sim.root(node).join(certificate)).unwrap()).unwrap();
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but the alternative is aws-lc")]
        let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let tls = builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        Self {
            token: None,
            address: sim.address(node),
            name: name.try_into().unwrap(),
            tls: tls.with_no_client_auth().into(),
        }
    }

    /// `path` is below `/api2/json`, and `form` is encoded already.
    pub fn send(&self, method: &str, path: &str, form: &str) -> Response {
        let headers = format!("Connection: close\r\nContent-Type: {FORM}\r\nContent-Length: {}\r\n", form.len());
        self.exchange(method, &format!("/api2/json{path}"), &headers, form).unwrap()
    }

    /// Reads until the server closes the connection.
    pub fn exchange(&self, method: &str, url: &str, headers: &str, body: &str) -> std::io::Result<Response> {
        let connection = ClientConnection::new(self.tls.clone(), self.name.clone()).unwrap();
        let mut stream = StreamOwned::new(connection, TcpStream::connect(self.address)?);
        let token =
            self.token.as_ref().map(|token| format!("Authorization: PVEAPIToken={token}\r\n")).unwrap_or_default();
        stream.write_all(
            format!("{method} {url} HTTP/1.1\r\nHost: 127.0.0.1\r\n{token}{headers}\r\n{body}").as_bytes(),
        )?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer)?;
        let (head, text) = answer.split_once("\r\n\r\n").ok_or(std::io::ErrorKind::UnexpectedEof)?;
        let (status, reason) = head.lines().next().unwrap()["HTTP/1.1 ".len()..].split_once(' ').unwrap();
        let content_type = head.lines().find_map(|line| line.strip_prefix("Content-Type: ")).map(str::to_owned);
        Ok(Response { status: status.parse().unwrap(), reason: reason.to_owned(), content_type, text: text.to_owned() })
    }

    /// Polls a task, and returns its last status.
    pub fn follow(&self, upid: &Value) -> Value {
        let upid = upid.as_str().expect("a UPID");
        let path = format!("/nodes/{}/tasks/{}/status", upid.split(':').nth(1).unwrap(), upid.replace('>', "%3E"));
        let mut status = Value::Null;
        crate::lab::wait_until(upid, || {
            status = self.send("GET", &path, "").data();
            status["status"] == "stopped"
        });
        status
    }

    pub fn exit_status(&self, upid: &Value) -> String {
        self.follow(upid)["exitstatus"].as_str().unwrap().to_owned()
    }

    /// Starts a task, and returns its exit status.
    pub fn task(&self, method: &str, path: &str, form: &str) -> String {
        self.exit_status(&self.send(method, path, form).data())
    }
}
