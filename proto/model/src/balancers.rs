//! Accessors for load balancers.

use crate::spec::{self, endpoint::Kind};
use crate::target::{
    Backend, Check, Cluster, EndpointKind, Haproxy, LoadBalancer, Object, Octavia, load_balancer::Provider,
    object::Body,
};
use std::fmt;
use std::net::SocketAddr;

const API_PORT: u32 = 6443;

impl Object {
    pub fn load_balancer_mut(&mut self) -> Option<&mut LoadBalancer> {
        if let Some(Body::LoadBalancer(balancer)) = &mut self.body { Some(balancer) } else { None }
    }

    /// Its kind, for a sentence.
    pub fn noun(&self) -> String {
        self.kind().replace('_', " ")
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

impl Cluster {
    /// Whether the balancer is its endpoint.
    pub fn is_behind(&self, balancer: &LoadBalancer) -> bool {
        let endpoint = self.endpoint.trim_start_matches("https://").parse::<SocketAddr>();
        self.endpoint_kind() == EndpointKind::Balancer
            && endpoint.is_ok_and(|it| Ok(it.ip()) == balancer.address.parse())
    }
}

impl spec::Cluster {
    /// The name of the one that is its endpoint.
    pub fn load_balancer(&self) -> Option<&str> {
        if let Some(Kind::LoadBalancer(name)) = &self.endpoint.as_ref()?.kind { Some(name) } else { None }
    }
}

impl spec::LoadBalancer {
    /// The port that leads to the cluster's API.
    pub fn api_port(&self, cluster: &spec::Cluster) -> Option<u16> {
        let has_control_plane =
            |it: &&spec::Listener| it.members.iter().any(|name| cluster.control_plane.contains(name));
        let leading = self.listeners.iter().filter(|listener| listener.to_port == API_PORT).filter(has_control_plane);
        leading.map(|listener| listener.port).min_by_key(|port| *port != API_PORT)?.try_into().ok()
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
