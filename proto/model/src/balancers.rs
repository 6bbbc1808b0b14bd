//! Accessors for load balancers.

use crate::target::{Backend, Check, Haproxy, LoadBalancer, Object, Octavia, load_balancer::Provider, object::Body};
use std::fmt;

impl Object {
    pub fn load_balancer_mut(&mut self) -> Option<&mut LoadBalancer> {
        if let Some(Body::LoadBalancer(balancer)) = &mut self.body { Some(balancer) } else { None }
    }

    /// It has no host, and the leader does its work.
    pub fn is_hostless(&self) -> bool {
        self.cluster().is_some() || self.load_balancer().is_some()
    }
}

impl LoadBalancer {
    pub fn haproxy(&self) -> Option<&Haproxy> {
        if let Some(Provider::Haproxy(haproxy)) = &self.provider { Some(haproxy) } else { None }
    }

    pub fn octavia(&self) -> Option<&Octavia> {
        if let Some(Provider::Octavia(octavia)) = &self.provider { Some(octavia) } else { None }
    }

    /// The IDs of the machines that it runs on, those that it is leaving too.
    pub fn runners(&self) -> impl Iterator<Item = &String> {
        self.haproxy().into_iter().flat_map(|haproxy| haproxy.machines.iter().chain(&haproxy.leaving))
    }

    /// Once for each port, those that are leaving too.
    pub fn backends(&self) -> impl Iterator<Item = &Backend> {
        self.listeners.iter().flat_map(|listener| listener.backends.iter().chain(&listener.leaving))
    }

    /// The IDs of its runners and members. They may repeat.
    pub fn machines(&self) -> impl Iterator<Item = &String> {
        self.runners().chain(self.backends().map(|backend| &backend.id))
    }

    pub fn involves(&self, machine: &str) -> bool {
        self.machines().any(|id| id == machine)
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Tcp => "tcp",
            Self::Tls => "tls",
            Self::Readyz => "readyz",
        })
    }
}
