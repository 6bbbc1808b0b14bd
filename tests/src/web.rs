use crate::Host;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex};

/// Serves a host's working folder on that host's loopback. It knows no ranges.
///
/// Below `/broken/`, the first answer breaks off halfway. Below `/stalled/`, the first stops there and stays open
/// until [`Self::release`].
pub struct WebServer {
    pub url: String,
    requests: Arc<Mutex<Vec<String>>>,
    stalled: Arc<Mutex<Vec<Stalled>>>,
}

struct Stalled {
    client: TcpStream,
    rest: Vec<u8>,
}

impl WebServer {
    pub fn start(host: &Host<'_>) -> Self {
        let listener = host.on_network(|| TcpListener::bind("127.0.0.1:0").unwrap());
        let url = format!("http://{}", listener.local_addr().unwrap());
        let server = Self { url, requests: Arc::default(), stalled: Arc::default() };
        let (folder, requests, stalled) = (host.path(""), server.requests.clone(), server.stalled.clone());
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                stalled.lock().unwrap().extend(answer(client, &folder, &requests));
            }
        });
        server
    }

    /// Sends the rest of each stalled answer. It fails if a client has left.
    #[track_caller]
    pub fn release(&self) {
        for Stalled { mut client, rest } in self.stalled.lock().unwrap().drain(..) {
            client.write_all(&rest).unwrap();
        }
    }

    pub fn requests_for(&self, path: &str) -> usize {
        self.requests.lock().unwrap().iter().filter(|asked| *asked == path).count()
    }
}

/// Returns the connection if it is to stay open.
fn answer(mut client: TcpStream, folder: &Path, requests: &Mutex<Vec<String>>) -> Option<Stalled> {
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
    stalls.then(|| Stalled { client, rest: body[sent..].into() })
}
