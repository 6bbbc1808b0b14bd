//! A stack's OpenStack site stands wherever a host's name would. No host's name has a slash.

use crate::target::{Machine, Object, load_balancer::Provider};

impl Machine {
    pub fn boots_from_volume(&self) -> bool {
        self.server.as_ref().is_some_and(|server| server.boot_volume)
    }
}

impl Object {
    /// Its host, or the cloud of an Octavia load balancer, which has none.
    pub fn place(&self) -> &str {
        match self.load_balancer().and_then(|balancer| balancer.provider.as_ref()) {
            Some(Provider::Octavia(octavia)) => &octavia.cloud,
            _ => &self.host,
        }
    }
}

pub fn cloud_host(stack: &str, site: &str) -> String {
    format!("{stack}/{site}")
}

/// The stack and the site.
pub fn cloud_of(host: &str) -> Option<(&str, &str)> {
    host.split_once('/')
}

pub fn is_cloud(host: &str) -> bool {
    cloud_of(host).is_some()
}
