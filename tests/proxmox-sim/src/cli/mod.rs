//! Commands that reach a running simulator through its control socket: a node's tools, and `proxmox-sim control`.

pub mod control;
mod tools;

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::cluster::Cluster;
pub use tools::{Caller, run_tool};

pub const SOCKET: &str = "control.sock";

/// What a command printed, and its exit code.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Output {
    pub code: u8,
    pub stdout: String,
    pub stderr: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    /// The tool's name, and then its arguments.
    Tool {
        node: String,
        command: Vec<String>,
    },
    Control(Vec<String>),
}

/// Sends a command to the simulator that runs in `dir`.
pub fn send(dir: &Path, message: &Message) -> io::Result<Output> {
    let mut socket = UnixStream::connect(dir.join(SOCKET))?;
    socket.write_all(&serde_json::to_vec(message)?)?;
    socket.shutdown(Shutdown::Write)?;
    Ok(serde_json::from_reader(io::BufReader::new(socket))?)
}

pub fn serve(cluster: Arc<Cluster>, listener: UnixListener) {
    let desk = Arc::new(control::Desk::new(&cluster));
    for mut socket in listener.incoming().take_while(|_| !cluster.is_stopping()).flatten() {
        let (cluster, desk) = (cluster.clone(), desk.clone());
        std::thread::spawn(move || {
            let mut request = Vec::new();
            socket.read_to_end(&mut request)?;
            let output = match serde_json::from_slice(&request)? {
                Message::Tool { node, command } => run_tool(&cluster, &node, Caller::Client, &command),
                Message::Control(arguments) => desk.run(&arguments),
            };
            socket.write_all(&serde_json::to_vec(&output)?)
        });
    }
}
