//! pveproxy's HTTP. It is written by hand because its oddities are the point: errors in the reason phrase, refused
//! encodings, and connections that close early.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use crate::call::{Call, Params, add_param};
use crate::cluster::{Cluster, Health};
use crate::dispatch;
use crate::error::{Error, Result};
use crate::text::percent_decode;

/// Not scaled, because a client's pool keeps real time.
const IDLE_LIMIT: Duration = Duration::from_secs(5);
const BODY_LIMIT: usize = 512 << 10;

struct Incoming {
    method: String,
    target: String,
    /// With names in lower case.
    headers: Params,
    body: Vec<u8>,
}

struct Outgoing {
    status: u16,
    reason: String,
    content_type: Option<&'static str>,
    body: String,
}

pub fn serve(cluster: Arc<Cluster>, node: String, listener: TcpListener, tls: Arc<ServerConfig>) {
    for socket in listener.incoming().take_while(|_| !cluster.is_stopping()).flatten() {
        let (call, tls) = (Call::new(&cluster, &node, ""), tls.clone());
        std::thread::spawn(move || converse(&call, socket, tls));
    }
}

fn converse(call: &Call, socket: TcpStream, tls: Arc<ServerConfig>) -> io::Result<()> {
    socket.set_read_timeout(Some(IDLE_LIMIT))?;
    socket.set_nodelay(true)?;
    let health = || call.cluster.state().health(&call.node);
    let is_up = || call.wait_for(Duration::MAX, || health() != Health::ProxyFrozen).is_ok() && health() == Health::Up;
    let mut stream = BufReader::new(StreamOwned::new(ServerConnection::new(tls).map_err(io::Error::other)?, socket));
    while is_up() {
        let Ok(request) = read_request(&mut stream) else { break };
        if !is_up() {
            break;
        }
        let Outgoing { status, reason, content_type, body } = answer(call, &request);
        let close = status >= 400 || request.header("connection").eq_ignore_ascii_case("close");
        let connection = if close { "close" } else { "Keep-Alive" };
        let content_type = content_type.map(|name| format!("Content-Type: {name}\r\n")).unwrap_or_default();
        let response = format!(
            "HTTP/1.1 {status} {reason}\r\nCache-Control: max-age=0\r\nConnection: {connection}\r\n\
             Server: pve-api-daemon/3.0\r\nContent-Length: {}\r\n{content_type}\r\n{body}",
            body.len()
        );
        stream.get_mut().write_all(response.as_bytes())?;
        stream.get_mut().flush()?;
        if close {
            break;
        }
    }
    let StreamOwned { conn, sock } = stream.get_mut();
    conn.send_close_notify();
    conn.write_tls(sock)?;
    // Closing with input unread would reset the connection, and could take the answer with it.
    sock.shutdown(std::net::Shutdown::Write)?;
    io::copy(sock, &mut io::sink()).map(drop)
}

fn read_request(stream: &mut impl BufRead) -> io::Result<Incoming> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        if stream.read_until(b'\n', &mut head)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut parsed = httparse::Request::new(&mut headers);
    parsed.parse(&head).map_err(io::Error::other)?;
    let header = |h: &httparse::Header| (h.name.to_ascii_lowercase(), String::from_utf8_lossy(h.value).into_owned());
    let mut request = Incoming {
        method: parsed.method.unwrap_or_default().to_owned(),
        target: parsed.path.unwrap_or_default().to_owned(),
        headers: parsed.headers.iter().map(header).collect(),
        body: Vec::new(),
    };
    stream.take(request.header("content-length").parse().unwrap_or(0)).read_to_end(&mut request.body)?;
    Ok(request)
}

fn answer(call: &Call, request: &Incoming) -> Outgoing {
    let (path, query) = request.target.split_once('?').unwrap_or((&request.target, ""));
    let Some(path) = path.strip_prefix("/api2/json") else {
        return Outgoing::plain(Error::new(500, format!("no such file '{path}'")));
    };
    let identity = call.cluster.state().access.authenticate(request.headers.get("authorization").map(String::as_str));
    let who = match identity {
        Ok(who) => who,
        Err(error) => {
            call.cluster.sleep(3.0);
            return Outgoing::error(error);
        }
    };
    let params = match request.params(query) {
        Ok(params) => params,
        Err(error) => {
            dispatch::record_violation(call, &request.method, path, &error);
            return Outgoing::plain(error);
        }
    };
    match dispatch::serve(&Call { who, params, ..call.clone() }, &request.method, &percent_decode(path)) {
        Ok(envelope) => Outgoing::json(200, "OK", &envelope),
        Err(error) => Outgoing::error(error),
    }
}

impl Incoming {
    fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    fn params(&self, query: &str) -> Result<Params> {
        let takes_body = matches!(self.method.as_str(), "POST" | "PUT");
        if self.header("transfer-encoding").contains("chunked") {
            return Err(Error::new(501, "chunked transfer encoding not supported"));
        } else if !takes_body && !self.body.is_empty() {
            return Err(Error::new(501, format!("Unexpected content for method '{}'", self.method)));
        } else if self.body.len() > BODY_LIMIT {
            return Err(Error::new(501, "for data too large"));
        }
        let mut params = form(query);
        if takes_body && self.header("content-type").starts_with("application/json") {
            params.extend(json_object(&self.body)?);
        } else {
            params.extend(form(&String::from_utf8_lossy(&self.body)));
        }
        Ok(params)
    }
}

fn form(text: &str) -> Params {
    let mut params = Params::new();
    let decode = |text: &str| percent_decode(&text.replace('+', " "));
    for pair in text.split(['&', ';']).filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        add_param(&mut params, &decode(name), &decode(value));
    }
    params
}

fn json_object(body: &[u8]) -> Result<Params> {
    fn scalar(value: &Value) -> String {
        match value {
            Value::Null => String::new(),
            Value::Bool(on) => u8::from(*on).to_string(),
            Value::String(text) => text.clone(),
            Value::Array(items) => items.iter().map(scalar).collect::<Vec<_>>().join("\0"),
            other => other.to_string(),
        }
    }
    let Ok(Value::Object(object)) = serde_json::from_slice(body) else {
        fail!(
            "malformed JSON string, neither tag, array, object, number, string or atom, at character offset 0 \
             (before \"(end of string)\") at /usr/share/perl5/PVE/APIServer/AnyEvent.pm line 934."
        );
    };
    Ok(object.iter().map(|(name, value)| (name.clone(), scalar(value))).collect())
}

impl Outgoing {
    fn json(status: u16, reason: &str, body: &Value) -> Self {
        let content_type = Some("application/json;charset=UTF-8");
        Self { status, reason: reason.to_owned(), content_type, body: body.to_string() }
    }

    fn plain(error: Error) -> Self {
        Self { status: error.status, reason: error.message.clone(), content_type: None, body: error.message }
    }

    fn error(error: Error) -> Self {
        if matches!(error.status, 401 | 595 | 596) {
            return Self { body: String::new(), ..Self::plain(error) };
        }
        let line_end = if error.status == 501 { "" } else { "\n" };
        let mut body = json!({"data": null, "message": format!("{}{line_end}", error.message)});
        if !error.fields.is_empty() {
            body["errors"] = json!(error.fields);
        }
        Self::json(error.status, error.message.lines().next().unwrap_or_default(), &body)
    }
}
