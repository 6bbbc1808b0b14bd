//! Finding out whether a machine is up, and reaching it.

use crate::{Driver, DriverError, Recovery, Step};
use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;
use steading_model::target::{FirstBootResult, Machine, Object, Ready, nic::Attachment};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

pub const SSH_PORT: u16 = 22;
/// In a report, the address follows.
pub const AWAITED_SSH: &str = "SSH on ";
/// Short, because a fresh attempt finds a guest that has just come up sooner than TCP's own back-off does.
const PROBE_DEADLINE: Duration = Duration::from_secs(1);
const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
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
    stream.map_err(|error| match error.kind() {
        ErrorKind::ConnectionRefused => DriverError::Failed(format!("nothing listens on {address}")),
        _ => DriverError::Unreachable { address, why: error.to_string() },
    })
}

/// A guest says what it likes, and must not be able to point a tunnel at the host itself.
pub fn is_usable(address: &IpAddr) -> bool {
    let link_local = match address.to_canonical() {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    !(link_local || address.to_canonical().is_loopback() || address.is_unspecified() || address.is_multicast())
}

const NO_ADDRESS: &str = "the machine's address is not known; give it an `ip`, or run qemu-guest-agent in it";

/// The way to a server is for its cloud to say.
fn fixed_address(machine: &Machine) -> Option<IpAddr> {
    machine.nics.first().filter(|_| machine.server.is_none())?.addresses.first()?.ip.parse().ok()
}

/// Waits as far as a host can see. Asking over SSH whether first boot has finished takes the stack's key, so unless the
/// guest agent tells, the controller does that.
pub(crate) async fn wait(driver: &dyn Driver, step: &Step<'_>) -> Result<(), DriverError> {
    let object = step.object();
    let Some(machine) = object.machine().filter(|machine| machine.ready() != Ready::Started) else { return Ok(()) };
    let by_guest_agent = async {
        if machine.ready() != Ready::Booted || !machine.guest_agent {
            std::future::pending::<()>().await;
        }
        first_boot_result(driver, object).await
    };
    tokio::select! {
        reached = over_the_network(driver, step, machine) => reached,
        result = by_guest_agent => {
            step.update(|progress| progress.first_boot_result = Some(result));
            Ok(())
        }
    }
}

async fn first_boot_result(driver: &dyn Driver, object: &Object) -> FirstBootResult {
    loop {
        if let Some(result) = driver.first_boot_result(object).await {
            return result;
        }
        sleep(DISCOVERY_INTERVAL).await;
    }
}

async fn over_the_network(driver: &dyn Driver, step: &Step<'_>, machine: &Machine) -> Result<(), DriverError> {
    let (object, patience) = (step.object(), Duration::from_secs(step.task().ready_timeout_seconds.into()));
    let needs_ssh = machine.ready() >= Ready::Ssh;
    let fixed = fixed_address(machine);
    let is_bridged = machine.nics.first().is_some_and(|nic| matches!(nic.attachment, Some(Attachment::Bridge(_))));
    let interval = if needs_ssh && fixed.is_some() { PLATFORM_INTERVAL } else { DISCOVERY_INTERVAL };
    let deadline = Instant::now() + patience;
    // A cloud knows the address before the guest does.
    let mut ask_platform = Instant::now() + if machine.server.is_some() { Duration::ZERO } else { interval };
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
                Err(error) if error.recovery() != Recovery::AskOperator => {}
                Err(error) => return Err(error),
            }
            let is_final = machine.server.is_some() && seen.is_some();
            ask_platform = Instant::now() + if is_final { PLATFORM_INTERVAL } else { interval };
        }
        if seen.is_some() && !needs_ssh {
            return Ok(());
        }
        let address = fixed.or(seen);
        let answer = match address {
            Some(address) => probe(address).await,
            None => Answer::Silence,
        };
        if answer == Answer::Ssh || (!needs_ssh && answer == Answer::Alive) {
            return Ok(());
        }
        let awaited = match address {
            Some(address) if needs_ssh => format!("{AWAITED_SSH}{address}"),
            _ => "an address".to_owned(),
        };
        if Instant::now() >= deadline {
            let hint = if address.is_none() { format!(": {NO_ADDRESS}") } else { String::new() };
            let waited = patience.as_secs();
            return Err(DriverError::Failed(format!("gave up after waiting {waited} s for {awaited}{hint}")));
        }
        step.update(|progress| {
            progress.message = format!("waiting for {awaited}");
            progress.awaited_address = address.filter(|_| is_bridged).map(|it| it.to_string()).unwrap_or_default();
        });
        sleep(PROBE_PAUSE).await;
    }
}

#[derive(PartialEq)]
pub enum Answer {
    Silence,
    /// Something has the address.
    Alive,
    Ssh,
}

/// Knocks once at the SSH port.
pub async fn probe(address: IpAddr) -> Answer {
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
