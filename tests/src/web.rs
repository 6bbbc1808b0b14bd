use crate::Host;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::{Arc, Mutex};

/// Serves a host's working folder on that host's loopback. It knows no ranges.
///
/// Below `/broken/`, the first answer breaks off halfway. Below `/stalled/`, the first stops there and stays open.
pub struct WebServer {
    pub url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl WebServer {
    pub fn start(host: &Host<'_>) -> Self {
        let namespace = File::open(format!("/proc/{}/ns/net", host.pid())).unwrap();
        // A socket stays in the namespace of the thread that made it.
        let bind = move || {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            TcpListener::bind("127.0.0.1:0").unwrap()
        };
        let listener = std::thread::spawn(bind).join().unwrap();
        let server = Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let (folder, requests) = (host.path(""), server.requests.clone());
        std::thread::spawn(move || {
            let mut stalled = Vec::new();
            for client in listener.incoming().flatten() {
                stalled.extend(answer(client, &folder, &requests));
            }
        });
        server
    }

    pub fn requests_for(&self, path: &str) -> usize {
        self.requests.lock().unwrap().iter().filter(|asked| *asked == path).count()
    }
}

/// Returns the connection if it is to stay open.
fn answer(mut client: TcpStream, folder: &Path, requests: &Mutex<Vec<String>>) -> Option<TcpStream> {
    let head: Vec<_> =
        BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let path = head.first()?.split([' ', '?']).nth(1)?.to_owned();
    let first = !requests.lock().unwrap().contains(&path);
    requests.lock().unwrap().push(path.clone());
    let (status, body) =
        fs::read(folder.join(path.rsplit('/').next()?)).map_or(("404 Not Found", Vec::new()), |body| ("200 OK", body));
    let stalls = first && path.starts_with("/stalled/");
    let sent = if stalls || (first && path.starts_with("/broken/")) { body.len() / 2 } else { body.len() };
    write!(client, "HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len()).ok()?;
    client.write_all(&body[..sent]).ok()?;
    stalls.then_some(client)
}
