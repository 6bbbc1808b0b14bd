//! A machine's serial console, live and as logged.

use super::connections::found;
use super::definition::{self, file_name};
use super::{Fault, domains, ffi, machines, pools, volumes};
use std::fs;
use std::sync::{Mutex, PoisonError};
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
/// virtlogd begins a new file at 2 MiB, but a host can do without it.
const LONGEST_LOG: u64 = 8 << 20;
/// As many as virtlogd keeps by default.
const ROTATED_LOGS: usize = 3;

/// The one folder where SELinux lets virtlogd write.
const LOG_FOLDER: &str = "/var/log/libvirt/qemu";
const LOG_POOL: &str = "steading.console-logs";

pub fn log_path(machine: &Object) -> String {
    format!("{LOG_FOLDER}/{}.console.log", machines::stem(machine))
}

/// The newest first.
fn log_paths(path: String) -> impl Iterator<Item = String> {
    [path.clone()].into_iter().chain((0..ROTATED_LOGS).map(move |number| format!("{path}.{number}")))
}

/// Only root can, and a log that stays does no harm.
pub fn remove_log(machine: &Object) {
    log_paths(log_path(machine)).for_each(|path| drop(fs::remove_file(path)));
}

/// With a `count` of 0, every line that is kept.
pub fn tail(libvirt: &Connect, machine: &Object, count: usize) -> Result<String, Fault> {
    check_has_console(machine)?;
    let newest = if machine.adopted.is_empty() { log_path(machine) } else { own_log(libvirt, machine)? };
    // Only root may read the log, but libvirt will, as a volume of a pool that lasts for this call.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let pool = found(libvirt.lookup_storage_pool_by_name(LOG_POOL))?
        .map_or_else(|| pools::start_transient(libvirt, LOG_POOL, LOG_FOLDER, 0), Ok)?;
    let read = || -> Result<Vec<String>, Fault> {
        let (mut bytes, mut lines) = (Vec::new(), Vec::new());
        for path in log_paths(newest.clone()) {
            let Some(log) = volumes::find_afresh(&pool, file_name(&path))? else { break };
            bytes.splice(..0, volumes::download(libvirt, &log, log.size.saturating_sub(LONGEST_LOG), LONGEST_LOG)?);
            let text = String::from_utf8_lossy(&bytes);
            lines = text.lines().map(str::trim_end).filter(|line| !line.is_empty()).map(String::from).collect();
            // The first line may have begun in an older file.
            if count > 0 && lines.len() > count {
                return Ok(lines.split_off(lines.len() - count));
            }
        }
        Ok(lines)
    };
    let lines = read();
    if !pool.is_persistent()? {
        pool.destroy()?;
    }
    let lines = lines?;
    Ok(if lines.is_empty() { "(it has written nothing)".into() } else { lines.join("\n") })
}

/// Where an adopted machine's serial port is logged.
fn own_log(libvirt: &Connect, machine: &Object) -> Result<String, Fault> {
    let saved = definition::saved(&domains::existing(libvirt, machine)?.0)?;
    let is_file = saved.attribute("devices/serial", "type") == "file";
    let path = if is_file {
        saved.attribute("devices/serial/source", "path")
    } else {
        saved.attribute("devices/serial/log", "file")
    };
    match path.rsplit_once('/') {
        Some((LOG_FOLDER, _)) => Ok(path),
        Some(_) => Err(Fault::failed(format!("it was adopted, and logs its console to {path} on its host"))),
        None => {
            Err(Fault::failed("it was adopted with a console that is not logged; `steading console` attaches to it"))
        }
    }
}

fn check_has_console(machine: &Object) -> Result<(), Fault> {
    if machine.machine().is_some_and(|machine| machine.no_serial_console) {
        return Err(Fault::failed("the machine has no serial console"));
    }
    Ok(())
}

/// Fails rather than take the console from someone who is attached.
pub fn open(libvirt: &Connect, machine: &Object) -> Result<Stream, Fault> {
    check_has_console(machine)?;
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
