//! Versions of k0s, such as `v1.34.1+k0s.0`.

use crate::report::{Mistake, Quoted};
use std::fmt;
use std::str::FromStr;

/// Older releases come without checksums.
const OLDEST_MINOR: u32 = 30;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Version {
    pub minor: u32,
    patch: u32,
    /// Such as `-rc.0`.
    pre: String,
    build: u32,
}

impl Version {
    /// The version of Kubernetes that is in it.
    pub fn kubernetes(&self) -> String {
        format!("v1.{}.{}", self.minor, self.patch)
    }

    fn parse(text: &str) -> Option<Self> {
        let (release, build) = text.split_once("+k0s.").unwrap_or((text, "0"));
        let (numbers, pre) = release.split_at(release.find('-').unwrap_or(release.len()));
        let (minor, patch) = numbers.strip_prefix('v').unwrap_or(numbers).strip_prefix("1.")?.split_once('.')?;
        let is_plain = pre != "-" && pre.chars().all(|c| c.is_ascii_alphanumeric() || c == '.' || c == '-');
        let version = Self {
            minor: minor.parse().ok()?,
            patch: patch.parse().ok()?,
            pre: pre.into(),
            build: build.parse().ok()?,
        };
        is_plain.then_some(version)
    }
}

impl FromStr for Version {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        let unknown =
            || Mistake::new(format!("{} is not a version of k0s", Quoted(text))).help("write it like `v1.34.1+k0s.0`");
        let version = Self::parse(text).ok_or_else(unknown)?;
        if version.minor < OLDEST_MINOR {
            return Err(
                Mistake::new(format!("k0s {version} is too old")).help(format!("use 1.{OLDEST_MINOR} or later"))
            );
        }
        Ok(version)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}+k0s.{}", self.kubernetes(), self.pre, self.build)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_completed_or_refused() {
        for (written, full) in [("1.34.1", "v1.34.1+k0s.0"), ("v1.36.3-rc.0+k0s.1", "v1.36.3-rc.0+k0s.1")] {
            assert_eq!(written.parse::<Version>().unwrap().to_string(), full);
        }
        for bad in ["v1", "1.34", "v1.34.1+k3s1", "v1.29.0+k0s.0", "v2.34.1", "v1.34.1-", "v1.34.1-a/b", "latest"] {
            assert!(bad.parse::<Version>().is_err(), "{bad}");
        }
    }
}
