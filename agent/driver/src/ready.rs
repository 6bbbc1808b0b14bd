//! Finding out whether a machine is up, and reaching it.

use crate::{Driver, DriverError, Recovery, Reporter};
use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;
use steading_model::target::{Machine, Object, Ready};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

const SSH_PORT: u16 = 22;
/// Short, because a fresh attempt finds a guest that has just come up sooner than TCP's own back-off does.
const PROBE_DEADLINE: Duration = Duration::from_secs(1);
const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// A guest that is busy booting accepts long before it greets.
const GREETING_DEADLINE: Duration = Duration::from_secs(10);
const PROBE_PAUSE: Duration = Duration::from_millis(100);
/// Asking the platform takes CPU time from booting guests, so it is done less often than probing.
const PLATFORM_INTERVAL: Duration = Duration::from_secs(5);
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(1);

/// Opens a TCP connection to one of our machines.
pub async fn connect(driver: &dyn Driver, object: &Object, port: u16) -> Result<TcpStream, DriverError> {
    driver.check_running(object).await?;
    let address = match object.machine().and_then(fixed_address) {
        Some(address) => address,
        None => *driver.addresses(object).await?.first().ok_or_else(|| DriverError::Failed(NO_ADDRESS.into()))?,
    };
    let address = SocketAddr::new(address, port);
    let stream = timeout(CONNECT_DEADLINE, TcpStream::connect(address))
        .await
        .unwrap_or_else(|_| Err(ErrorKind::TimedOut.into()))
        .and_then(|stream| stream.set_nodelay(true).map(|()| stream));
    stream.map_err(|error| DriverError::Failed(format!("the host cannot connect to {address}: {error}")))
}

const NO_ADDRESS: &str = "the machine's address is not known; give it an `ip`, or run qemu-guest-agent in it";

fn fixed_address(machine: &Machine) -> Option<IpAddr> {
    machine.nics.first()?.addresses.first()?.ip.parse().ok()
}

/// Waits as far as a host can see. Whether first boot has finished takes the stack's key, so the controller asks that.
pub(crate) async fn wait(
    driver: &dyn Driver,
    object: &Object,
    patience: Duration,
    reporter: &Reporter<'_>,
) -> Result<(), DriverError> {
    let Some(machine) = object.machine().filter(|machine| machine.ready() != Ready::Started) else { return Ok(()) };
    let needs_ssh = machine.ready() >= Ready::Ssh;
    let fixed = fixed_address(machine);
    let interval = if needs_ssh && fixed.is_some() { PLATFORM_INTERVAL } else { DISCOVERY_INTERVAL };
    let deadline = Instant::now() + patience;
    let mut ask_platform = Instant::now() + interval;
    let mut seen = None;
    loop {
        if Instant::now() >= ask_platform {
            let asked = match fixed {
                Some(_) if needs_ssh => driver.check_running(object).await.map(|()| Vec::new()),
                _ => driver.addresses(object).await,
            };
            match asked {
                Ok(addresses) => seen = addresses.first().copied(),
                Err(DriverError::Stopped) => {
                    return Err(DriverError::Failed("it stopped or was paused before it was ready".into()));
                }
                Err(error) if error.recovery() == Recovery::Retry => {}
                Err(error) => return Err(error),
            }
            ask_platform = Instant::now() + interval;
        }
        let answer = match fixed.or(seen) {
            Some(address) => probe(address).await,
            None => Answer::Silence,
        };
        if answer == Answer::Ssh || (!needs_ssh && (answer == Answer::Alive || seen.is_some())) {
            return Ok(());
        }
        let awaited = match fixed.or(seen) {
            Some(address) if needs_ssh => format!("SSH on {address}"),
            _ => "an address".to_owned(),
        };
        if Instant::now() >= deadline {
            let hint = if fixed.or(seen).is_none() { format!(": {NO_ADDRESS}") } else { String::new() };
            return Err(DriverError::Failed(format!(
                "gave up after waiting {} s for {awaited}{hint}",
                patience.as_secs()
            )));
        }
        reporter.doing(format!("waiting for {awaited}"));
        sleep(PROBE_PAUSE).await;
    }
}

#[derive(PartialEq)]
enum Answer {
    Silence,
    Alive,
    Ssh,
}

async fn probe(address: IpAddr) -> Answer {
    let stream = match timeout(PROBE_DEADLINE, TcpStream::connect((address, SSH_PORT))).await {
        Ok(Ok(stream)) => stream,
        Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => return Answer::Alive,
        _ => return Answer::Silence,
    };
    // A server may send other lines before its version (RFC 4253, 4.2).
    let greeting = async {
        let mut lines = BufReader::new(stream.take(8192)).lines();
        while !lines.next_line().await.ok()??.starts_with("SSH-") {}
        Some(Answer::Ssh)
    };
    timeout(GREETING_DEADLINE, greeting).await.ok().flatten().unwrap_or(Answer::Alive)
}
