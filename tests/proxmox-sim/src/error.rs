//! Errors as Proxmox reports them.

use std::collections::BTreeMap;
use std::fmt;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    pub status: u16,
    pub message: String,
    /// What is wrong with each parameter, in a 400.
    pub fields: BTreeMap<String, String>,
}

impl Error {
    pub(crate) fn new(status: u16, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), fields: BTreeMap::new() }
    }

    pub(crate) fn parameters(fields: BTreeMap<String, String>) -> Self {
        Self { fields, ..Self::new(400, "Parameter verification failed.") }
    }

    pub(crate) fn parameter(name: &str, problem: impl Into<String>) -> Self {
        Self::parameters([(name.to_owned(), problem.into())].into())
    }

    pub(crate) fn forbidden(detail: impl fmt::Display) -> Self {
        Self::new(403, format!("Permission check failed ({detail})"))
    }

    pub(crate) fn prefixed(self, prefix: impl fmt::Display) -> Self {
        Self::new(500, format!("{prefix}{self}"))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.status != 500 {
            write!(f, "{} ", self.status)?;
        }
        f.write_str(&self.message)?;
        self.fields.iter().try_for_each(|(name, problem)| write!(f, "\n{name}: {}", problem.trim_end()))
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(cause: std::io::Error) -> Self {
        Self::new(500, format!("the simulator failed: {cause}"))
    }
}

/// Returns a 500, which is what nearly every failure in Proxmox is.
macro_rules! fail {
    ($($text:tt)+) => {
        return Err($crate::error::Error::new(500, format!($($text)+)))
    };
}

macro_rules! ensure {
    ($condition:expr, $($text:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            fail!($($text)+);
        }
    }};
}

/// Returns a 400 about one parameter unless the condition holds.
macro_rules! ensure_parameter {
    ($condition:expr, $name:expr, $($text:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::Error::parameter($name, format!($($text)+)));
        }
    };
}
