//! `console`: this terminal as a machine's serial line.

use crate::client;
use futures::StreamExt;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};
use std::io::{self, Write};
use std::pin::pin;
use std::time::Duration;
use steading_proto::rpc::{Chunk, TunnelEnd};
use steading_proto::{daemon, streams};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

/// Ctrl-], as in telnet and virsh.
const DETACH: u8 = 0x1d;
/// A serial line has no end. Once piped input has ended, this much silence does instead.
const QUIET: Duration = Duration::from_secs(2);

/// Passes every key on, until it is dropped.
struct RawMode(Termios);

impl RawMode {
    /// `None` if standard input is not a terminal.
    fn enter() -> Option<Self> {
        let before = tcgetattr(io::stdin()).ok()?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw).ok().map(|()| Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
        eprintln!();
    }
}

pub async fn attach(machine: String) -> anyhow::Result<()> {
    let (keys, outgoing) = mpsc::channel(16);
    let request = streams::with_header(
        &TunnelEnd { machine: machine.clone(), ..Default::default() },
        ReceiverStream::new(outgoing),
    );
    let mut screen = client::connect().await?.tunnel(request).await?.into_inner();
    eprintln!("Attached to {machine}. Press Enter for a prompt, and Ctrl-] to detach.");
    let _raw = RawMode::enter();
    let (mut typed, mut stop) = (pin!(streams::chunks(tokio::io::stdin())), pin!(daemon::stop_requested()));
    let mut input_ended = false;
    loop {
        tokio::select! {
            output = screen.message() => {
                let Some(chunk) = output? else { return Ok(()) };
                io::stdout().write_all(&chunk.data).and_then(|()| io::stdout().flush())?;
            }
            input = typed.next(), if !input_ended => match input {
                Some(Chunk { data }) => {
                    let detach = data.iter().position(|key| *key == DETACH);
                    keys.send(Chunk { data: data.slice(..detach.unwrap_or(data.len())) }).await?;
                    if detach.is_some() {
                        return Ok(());
                    }
                }
                None => input_ended = true,
            },
            () = tokio::time::sleep(QUIET), if input_ended => return Ok(()),
            _ = &mut stop => return Ok(()),
        }
    }
}
