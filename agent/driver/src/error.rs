use std::net::SocketAddr;

#[derive(Debug, Clone, thiserror::Error)]
pub enum DriverError {
    /// The platform is down or busy.
    #[error("{0}")]
    Unavailable(String),
    #[error("the Proxmox cluster has lost quorum")]
    NoQuorum,
    /// The host has no route to the machine, though the leader may.
    #[error("the host cannot connect to {address}: {why}")]
    Unreachable { address: SocketAddr, why: String },
    #[error("the {kind} {name} is not Steading's, and is left alone")]
    NotOurs { kind: &'static str, name: String },
    #[error("the {kind} {name} is not on the host")]
    Missing { kind: &'static str, name: String },
    #[error("{name} is still used by {user}")]
    InUse { name: String, user: String },
    #[error("the machine is not running; `steading machine start` starts it, unless it is paused")]
    Stopped,
    #[error("{0}")]
    Failed(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Recovery {
    /// Safe for every step, since each looks before it acts.
    Retry,
    /// For as long as it takes, like work for a host that is off.
    Wait,
    AskOperator,
}

impl DriverError {
    pub fn recovery(&self) -> Recovery {
        match self {
            Self::Unavailable(_) => Recovery::Retry,
            Self::NoQuorum => Recovery::Wait,
            Self::NotOurs { .. }
            | Self::Missing { .. }
            | Self::InUse { .. }
            | Self::Unreachable { .. }
            | Self::Stopped
            | Self::Failed(_) => Recovery::AskOperator,
        }
    }
}
