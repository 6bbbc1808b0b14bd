#[derive(Debug, Clone, thiserror::Error)]
pub enum DriverError {
    /// The platform is down or busy.
    #[error("{0}")]
    Unavailable(String),
    #[error("the {kind} {name} is not Steading's, and is left alone")]
    NotOurs { kind: &'static str, name: String },
    #[error("the {kind} {name} is not on the host")]
    Missing { kind: &'static str, name: String },
    #[error("{name} is still used by {user}")]
    InUse { name: String, user: String },
    #[error("the machine is not running; `steading apply` starts it, unless it is paused")]
    Stopped,
    #[error("{0}")]
    Failed(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Recovery {
    /// Safe for every step, since each looks before it acts.
    Retry,
    AskOperator,
}

impl DriverError {
    pub fn recovery(&self) -> Recovery {
        match self {
            Self::Unavailable(_) => Recovery::Retry,
            Self::NotOurs { .. } | Self::Missing { .. } | Self::InUse { .. } | Self::Stopped | Self::Failed(_) => {
                Recovery::AskOperator
            }
        }
    }
}
