//! A loopback HTTP server that misbehaves on cue.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone)]
pub struct Request {
    /// Counts from 0.
    pub number: usize,
    headers: HashMap<String, String>,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    pub fn range_start(&self) -> Option<usize> {
        self.header("range")?.strip_prefix("bytes=")?.strip_suffix('-')?.parse().ok()
    }
}

#[derive(Default)]
pub struct Reply {
    status: u16,
    headers: String,
    body: Vec<u8>,
    hold_at: Option<usize>,
}

impl Reply {
    pub fn status(status: u16) -> Self {
        Self { status, ..Self::default() }
    }

    pub fn whole(content: &[u8]) -> Self {
        Self::whole_of_unknown_length(content).header("content-length", &content.len().to_string())
    }

    pub fn whole_of_unknown_length(content: &[u8]) -> Self {
        Self { body: content.to_vec(), ..Self::status(200) }
    }

    pub fn rest(content: &[u8], start: usize) -> Self {
        let range = format!("bytes {start}-{}/{}", content.len() - 1, content.len());
        Self { status: 206, ..Self::whole(&content[start..]) }.header("content-range", &range)
    }

    /// What a correct server answers. `validator` is the name and value of a header.
    pub fn correct(request: &Request, content: &[u8], (name, value): (&str, &str)) -> Self {
        let condition = if name == "etag" { "if-none-match" } else { "if-modified-since" };
        let reply = match request.range_start() {
            _ if request.header(condition) == Some(value) => Self::status(304),
            Some(start) if request.header("if-range").is_none_or(|given| given == value) => Self::rest(content, start),
            _ => Self::whole(content),
        };
        reply.header(name, value)
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }

    /// Hangs up after this much of the body.
    pub fn cut_at(mut self, length: usize) -> Self {
        self.body.truncate(length);
        self
    }

    /// Goes silent after this much of the body, until `Server::release`.
    pub fn held_at(self, length: usize) -> Self {
        Self { hold_at: Some(length), ..self }
    }

    async fn send(self, mut stream: TcpStream, mut released: watch::Receiver<bool>) -> std::io::Result<()> {
        let (before, after) = self.body.split_at(self.hold_at.unwrap_or(self.body.len()));
        let head = format!("HTTP/1.1 {} X\r\nconnection: close\r\n{}\r\n", self.status, self.headers);
        stream.write_all(&[head.as_bytes(), before].concat()).await?;
        if self.hold_at.is_some() {
            let _ = released.wait_for(|released| *released).await;
        }
        stream.write_all(after).await
    }
}

pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
    released: watch::Sender<bool>,
    _task: AbortOnDropHandle<()>,
}

impl Server {
    pub async fn start(answer: impl Fn(&Request) -> Reply + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/disk.img", listener.local_addr().unwrap());
        let requests = Arc::new(Mutex::new(Vec::new()));
        let (log, (released, release_seen)) = (requests.clone(), watch::channel(false));
        let task = tokio::spawn(async move {
            let mut replies = JoinSet::new();
            for number in 0.. {
                let (mut stream, _) = listener.accept().await.unwrap();
                let request = Request { number, headers: read_headers(&mut stream).await };
                log.lock().unwrap().push(request.clone());
                replies.spawn(answer(&request).send(stream, release_seen.clone()));
            }
        });
        Self { url, requests, released, _task: AbortOnDropHandle::new(task) }
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    pub fn range_starts(&self) -> Vec<Option<usize>> {
        self.requests().iter().map(Request::range_start).collect()
    }

    pub fn release(&self) {
        self.released.send_replace(true);
    }
}

async fn read_headers(stream: &mut TcpStream) -> HashMap<String, String> {
    let mut lines = BufReader::new(stream).lines();
    let mut headers = HashMap::new();
    while let Ok(Some(line)) = lines.next_line().await
        && !line.is_empty()
    {
        headers.extend(line.split_once(": ").map(|(name, value)| (name.to_ascii_lowercase(), value.to_owned())));
    }
    headers
}
