//! A machine's serial console, live and as logged.

use super::{Fault, domains, ffi};
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::time::Duration;
use steading_model::target::Object;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::task::block_in_place;
use virt::connect::Connect;
use virt::stream::Stream;
use virt::sys;

/// The crate's stream callbacks can outlive their stream, so an attached console is polled instead.
const POLL: Duration = Duration::from_millis(5);
const BUFFER: usize = 16 << 10;
const TAIL_BYTES: u64 = 8 << 10;
const TAIL_LINES: usize = 20;
/// As many as virtlogd keeps by default.
const ROTATED_LOGS: usize = 3;

/// The one folder where SELinux lets virtlogd write.
pub fn log_path(machine: &Object) -> String {
    format!("/var/log/libvirt/qemu/{}.{}.console.log", machine.platform_name, machine.short_id())
}

/// Only root can, and a log that stays does no harm.
pub fn remove_log(machine: &Object) {
    let path = log_path(machine);
    for path in (0..ROTATED_LOGS).map(|number| format!("{path}.{number}")).chain([path.clone()]) {
        let _ = fs::remove_file(path);
    }
}

pub fn tail(machine: &Object) -> String {
    let path = log_path(machine);
    let read = || -> io::Result<Vec<u8>> {
        let (mut file, mut bytes) = (File::open(&path)?, Vec::new());
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
        file.take(TAIL_BYTES).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    let text = match read() {
        Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        Err(error) => return format!("(the agent cannot read {path}: {error})"),
    };
    let lines: Vec<_> = text.lines().map(str::trim_end).filter(|line| !line.is_empty()).collect();
    if lines.is_empty() {
        "(it has written nothing)".into()
    } else {
        lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n")
    }
}

/// Fails rather than take the console from someone who is attached.
pub fn open(libvirt: &Connect, machine: &Object) -> Result<Stream, Fault> {
    let (domain, _) = domains::running(libvirt, machine)?;
    let stream = Stream::new(libvirt, sys::VIR_STREAM_NONBLOCK)?;
    domain.open_console(None, &stream, sys::VIR_DOMAIN_CONSOLE_SAFE)?;
    Ok(stream)
}

pub fn attach(stream: Stream) -> DuplexStream {
    let (ours, theirs) = tokio::io::duplex(BUFFER);
    tokio::spawn(async move {
        let (mut keys, mut screen) = tokio::io::split(ours);
        let input = async {
            let mut buffer = vec![0; BUFFER];
            while let Ok(count @ 1..) = keys.read(&mut buffer).await {
                block_in_place(|| stream.send(&buffer[..count])).ok()?;
            }
            Some(())
        };
        let output = async {
            let mut buffer = vec![0; BUFFER];
            loop {
                match ffi::receive(&stream, &mut buffer).ok()? {
                    Some(0) => return Some(()),
                    Some(count) => screen.write_all(&buffer[..count]).await.ok()?,
                    None => tokio::time::sleep(POLL).await,
                }
            }
        };
        tokio::select! {
            _ = input => {}
            _ = output => {}
        }
        let _ = block_in_place(|| stream.abort());
    });
    theirs
}
