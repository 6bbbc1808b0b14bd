//! Which versions go together, and which steps between them are allowed.

use crate::{Contract, Error, Result, Version};
use std::ops::RangeInclusive;

struct Series {
    minor: u32,
    kubernetes: RangeInclusive<u32>,
    /// The patch release of the newest Kubernetes that it comes with.
    kubernetes_patch: u32,
    upgrades_from: u32,
}

const SERIES: [Series; 6] = [
    Series { minor: 9, kubernetes: 27..=32, kubernetes_patch: 4, upgrades_from: 8 },
    Series { minor: 10, kubernetes: 28..=33, kubernetes_patch: 6, upgrades_from: 8 },
    Series { minor: 11, kubernetes: 29..=34, kubernetes_patch: 1, upgrades_from: 9 },
    Series { minor: 12, kubernetes: 30..=35, kubernetes_patch: 2, upgrades_from: 10 },
    Series { minor: 13, kubernetes: 31..=36, kubernetes_patch: 3, upgrades_from: 11 },
    Series { minor: 14, kubernetes: 32..=37, kubernetes_patch: 0, upgrades_from: 12 },
];

fn series(talos: &Version) -> Option<&'static Series> {
    SERIES.iter().find(|series| talos.major == 1 && series.minor == talos.minor)
}

/// The minor versions of Kubernetes 1 that this Talos runs, if that is known.
pub fn kubernetes_minors(talos: &Version) -> Option<RangeInclusive<u32>> {
    series(talos).map(|series| series.kubernetes.clone())
}

pub fn default_kubernetes(talos: &Version) -> Version {
    let series = SERIES.iter().rfind(|series| series.minor <= talos.minor).unwrap_or(&SERIES[0]);
    Version::new(1, *series.kubernetes.end(), series.kubernetes_patch)
}

/// A Talos that is newer than the table is left to judge for itself.
pub fn check_kubernetes(talos: &Version, kubernetes: &Version) -> Result<()> {
    Contract::for_talos(talos)?;
    match kubernetes_minors(talos) {
        Some(minors) if kubernetes.major != 1 || !minors.contains(&kubernetes.minor) => {
            let help = format!("it runs 1.{} to 1.{}", minors.start(), minors.end());
            Err(Error::new(format!("Talos {talos} does not run Kubernetes {kubernetes}")).help(help))
        }
        _ => Ok(()),
    }
}

/// Talos goes up by two minor versions at most, and down by one.
pub fn check_talos_upgrade(from: &Version, to: &Version) -> Result<()> {
    Contract::for_talos(to)?;
    let oldest = series(to).map_or(to.minor - 2, |series| series.upgrades_from);
    let step = match from.minor {
        minor if minor < oldest => minor + 2,
        minor if minor > to.minor.saturating_add(1) => minor - 1,
        _ => return Ok(()),
    };
    Err(Error::new(format!("Talos cannot go from {from} to {to} in one step")).help(format!("go to 1.{step} first")))
}

/// Kubernetes goes up by one minor version at a time, and never down by one.
pub fn check_kubernetes_upgrade(from: &Version, to: &Version) -> Result<()> {
    let help = match to.minor.checked_sub(from.minor).filter(|_| from.major == to.major) {
        Some(0 | 1) => return Ok(()),
        Some(_) => format!("go to {}.{} first", from.major, from.minor + 1),
        None => "it cannot go back to an earlier minor version".into(),
    };
    Err(Error::new(format!("Kubernetes cannot go from {from} to {to}")).help(help))
}
