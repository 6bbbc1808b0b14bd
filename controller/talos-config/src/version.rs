//! Versions of Talos and Kubernetes, and the contracts that fix the shape of a generated config.

use crate::{Error, Result};
use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;
use steading_yaml::report::Quoted;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Version {
    pub major: u32,
    pub minor: u32,
    pub patch: u32,
    /// Such as `rc.0`; empty for a release.
    pub pre: String,
}

impl Version {
    pub const fn new(major: u32, minor: u32, patch: u32) -> Self {
        Self { major, minor, patch, pre: String::new() }
    }

    /// The release that this is, or leads up to.
    pub fn release(&self) -> Self {
        Self::new(self.major, self.minor, self.patch)
    }
}

impl FromStr for Version {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bare = text.strip_prefix('v').unwrap_or(text);
        let (numbers, pre) = bare.split_once('-').unwrap_or((bare, ""));
        let is_plain = !bare.ends_with('-') && bare.chars().all(|c| c.is_ascii_alphanumeric() || c == '.' || c == '-');
        match numbers.split('.').map(str::parse).collect::<Vec<_>>()[..] {
            [Ok(major), Ok(minor), Ok(patch)] if is_plain => Ok(Self { major, minor, patch, pre: pre.into() }),
            _ => {
                Err(Error::new(format!("{} is not a version", Quoted(text)))
                    .help("give all three numbers, as in v1.12.6"))
            }
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { major, minor, patch, pre } = self;
        write!(f, "v{major}.{minor}.{patch}{}{pre}", if pre.is_empty() { "" } else { "-" })
    }
}

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        fn rank(version: &Version) -> impl Ord {
            let pre: Vec<_> = version.pre.split('.').map(|part| (part.parse().unwrap_or(u64::MAX), part)).collect();
            (version.major, version.minor, version.patch, version.pre.is_empty(), pre)
        }
        rank(self).cmp(&rank(other))
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// A cluster keeps the contract that it was made with, so that upgrading Talos does not change its configs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Contract {
    minor: u32,
}

impl Contract {
    pub const ALL: [Self; 4] = [Self { minor: 9 }, Self { minor: 10 }, Self { minor: 11 }, Self { minor: 12 }];
    pub const NEWEST: Self = Self::ALL[Self::ALL.len() - 1];

    /// The newest one that nodes of this version can read.
    pub fn for_talos(talos: &Version) -> Result<Self> {
        Self::ALL.into_iter().rfind(|contract| contract.runs_on(talos)).ok_or_else(|| {
            Error::new(format!("Talos {talos} is not supported")).help(format!("use {} or a later 1.x", Self::ALL[0]))
        })
    }

    pub fn runs_on(self, talos: &Version) -> bool {
        talos.major == 1 && talos.minor >= self.minor
    }

    /// From 1.12 the host name has a document of its own, and switches that are always on are left out.
    pub(crate) fn has_several_documents(self) -> bool {
        self.minor >= 12
    }
}

impl FromStr for Contract {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|contract| contract.to_string() == text.trim_start_matches('v'));
        let help = format!("there are {} to {}", Self::ALL[0], Self::NEWEST);
        found.ok_or_else(|| Error::new(format!("{} is not a config contract", Quoted(text))).help(help))
    }
}

impl fmt::Display for Contract {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "1.{}", self.minor)
    }
}
