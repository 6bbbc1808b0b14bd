//! A make-believe guest's serial port, which echoes.

use std::io;
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use crate::cluster::held;

pub struct Echo {
    socket: Option<PathBuf>,
    line: Arc<Mutex<Line>>,
}

#[derive(Default)]
struct Line {
    closed: bool,
    client: Option<Arc<UnixStream>>,
}

impl Echo {
    pub fn open(socket: Option<PathBuf>) -> io::Result<Self> {
        let line = Arc::<Mutex<Line>>::default();
        if let Some(socket) = &socket {
            let (listener, line) = (UnixListener::bind(socket)?, line.clone());
            std::thread::spawn(move || serve(&listener, &line));
        }
        Ok(Self { socket, line })
    }

    pub fn is_open(&self) -> bool {
        !held(&self.line).closed
    }

    pub fn close(&self) {
        let mut line = held(&self.line);
        if std::mem::replace(&mut line.closed, true) {
            return;
        }
        if let Some(client) = line.client.take() {
            let _ = client.shutdown(Shutdown::Both);
        }
        if let Some(socket) = &self.socket {
            // Wakes the thread that waits for a client.
            let _ = UnixStream::connect(socket);
            let _ = std::fs::remove_file(socket);
        }
    }
}

/// Like QEMU, this leaves a second client in the backlog, connected and unheard, until the first has gone.
fn serve(listener: &UnixListener, line: &Mutex<Line>) {
    for client in listener.incoming().flatten().map(Arc::new) {
        let mut state = held(line);
        if state.closed {
            return;
        }
        state.client = Some(client.clone());
        drop(state);
        let _ = io::copy(&mut &*client, &mut &*client);
        held(line).client = None;
    }
}
