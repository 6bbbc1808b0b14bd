//! What to simulate.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use crate::{Release, Seed};

#[derive(Debug, Clone)]
pub struct Options {
    /// The folder with talosctl, etcd and Kubernetes's servers. By default `STEADING_TEST_TOOLS`.
    pub tools: Option<PathBuf>,
    /// Where the Image Factory listens, on a free port. By default loopback.
    pub factory: IpAddr,
    pub delays: Delays,
}

impl Default for Options {
    fn default() -> Self {
        let tools = std::env::var_os("STEADING_TEST_TOOLS").map(PathBuf::from);
        Self { tools, factory: [127, 0, 0, 1].into(), delays: Delays::default() }
    }
}

/// The defaults are short, but long enough that a client which does not wait meets the state before.
#[derive(Debug, Clone, Copy)]
pub struct Delays {
    /// From power to an open port.
    pub boot: Duration,
    /// From an open port until Bootstrap is allowed, and again until the time is in sync.
    pub services: Duration,
    /// For etcd to start, and again for a learner to catch up.
    pub etcd: Duration,
    /// For a config that has been accepted to take effect.
    pub reaction: Duration,
    /// For a pod or the kubelet to start or to end.
    pub pod: Duration,
    /// For an image to be pulled, and again to be installed.
    pub image: Duration,
    /// How long the old system still answers.
    pub linger: Duration,
    /// How long a node that drains itself tries.
    pub drain: Duration,
    /// How long a Node stays Ready after its kubelet has gone.
    pub heartbeat: Duration,
}

impl Default for Delays {
    fn default() -> Self {
        let ms = Duration::from_millis;
        Self {
            boot: ms(200),
            services: ms(100),
            etcd: ms(150),
            reaction: ms(100),
            pod: ms(150),
            image: ms(50),
            linger: ms(300),
            drain: ms(5000),
            heartbeat: ms(2000),
        }
    }
}

/// What a hypervisor gives a node.
#[derive(Debug, Clone)]
pub struct Machine {
    /// What a new disk holds. A node that has run before keeps its disk.
    pub release: Release,
    pub seed: Option<Seed>,
    /// Of its first NIC, in lower case.
    pub mac: String,
    /// What DHCP would offer.
    pub lease: Option<IpAddr>,
}

impl Machine {
    /// With a stock image of this version, such as `v1.12.6`.
    pub fn of(version: &str) -> Self {
        let release = Release { version: version.into(), schematic: None };
        Self { release, seed: None, mac: "02:00:00:00:00:00".into(), lease: None }
    }
}
