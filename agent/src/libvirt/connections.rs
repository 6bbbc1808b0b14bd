//! Connections to libvirt, and what its errors mean.

use super::Fault;
use super::job::Job;
use std::sync::{Mutex, MutexGuard, PoisonError};
use steading_driver::{DriverError, Recovery};
use virt::connect::Connect;
use virt::error::{Error, ErrorDomain, ErrorNumber};

/// libvirt's own default for anyone but root is their session, which can make no networks.
const SYSTEM_URI: &str = "qemu:///system";
/// A daemon that has hung is given up after this many seconds, times this many tries.
const KEEPALIVE: (i32, u32) = (10, 6);

/// The daemon serves five calls at a time on one connection, so each call borrows its own.
pub struct Connections {
    pub uri: String,
    idle: Mutex<Vec<Connect>>,
}

impl Connections {
    pub fn new() -> anyhow::Result<Self> {
        // Otherwise libvirt prints every error, the expected ones too.
        virt::error::clear_error_callback();
        // The event loop answers keepalives, notices a closed connection and feeds consoles.
        virt::event::event_register_default_impl()?;
        std::thread::Builder::new()
            .name("libvirt-events".into())
            .spawn(|| while virt::event::event_run_default_impl().is_ok() {})?;
        let uri = std::env::var("LIBVIRT_DEFAULT_URI")
            .ok()
            .filter(|uri| !uri.is_empty())
            .unwrap_or_else(|| SYSTEM_URI.into());
        // The agent judges KVM, bridges and free space by its own computer, and reaches guests from there.
        anyhow::ensure!(
            uri.contains(":///"),
            "LIBVIRT_DEFAULT_URI is {uri}, but an agent serves only its own computer; unset it, or enrol that host with `steading-agent join`"
        );
        Ok(Self { uri, idle: Mutex::default() })
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Connect>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn with<T>(&self, call: impl FnOnce(&Connect) -> Result<T, Fault>) -> Result<T, DriverError> {
        let idle = std::iter::from_fn(|| self.idle().pop()).find(|libvirt| libvirt.is_alive().unwrap_or(false));
        let open =
            || Connect::open(Some(&self.uri)).inspect(|libvirt| drop(libvirt.set_keep_alive(KEEPALIVE.0, KEEPALIVE.1)));
        let libvirt = idle.map_or_else(open, Ok).map_err(|error| {
            DriverError::Unavailable(format!("cannot connect to libvirt at {}: {}", self.uri, error.message()))
        })?;
        let result = call(&libvirt).map_err(|fault| fault.0);
        if !libvirt.is_alive().unwrap_or(false) {
            // Whatever the call made of it, the cause was the lost connection.
            return result
                .map_err(|error| DriverError::Unavailable(format!("lost the connection to libvirt: {error}")));
        }
        if !result.as_ref().is_err_and(|error| error.recovery() == Recovery::Retry) {
            self.idle().push(libvirt);
        }
        result
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let message = error.message().trim().to_owned();
        // A call that a killed agent began may still be running in the daemon.
        let busy = ["is still being allocated", "is still in use", "asynchronous jobs running"]
            .iter()
            .any(|words| message.contains(words));
        let passing = [ErrorNumber::OperationTimeout, ErrorNumber::StorageVolExist, ErrorNumber::NoConnect];
        if busy || error.domain().is(ErrorDomain::Rpc) || error.code().is_any(passing.into()) {
            Self(DriverError::Unavailable(message))
        } else {
            Self::failed(message)
        }
    }
}

/// `None` only where libvirt says that there is no such thing. Any other failure leaves the question open.
pub fn found<T>(lookup: Result<T, Error>) -> Result<Option<T>, Fault> {
    let absent =
        [ErrorNumber::NoDomain, ErrorNumber::NoNetwork, ErrorNumber::NoStoragePool, ErrorNumber::NoStorageVolume];
    match lookup {
        Err(error) if error.code().is_any(absent.into()) => Ok(None),
        other => Ok(Some(other?)),
    }
}

/// For a thing that was not found by its ID: anything else of that name is in the way, unless it is about to go.
pub fn name_is_free(job: &Job, kind: &'static str, holder: Result<String, Error>) -> Result<(), Fault> {
    match found(holder)? {
        Some(id) if !job.leaving.contains(&id) => {
            Err(DriverError::NotOurs { kind, name: job.object().platform_name.clone() }.into())
        }
        _ => Ok(()),
    }
}
