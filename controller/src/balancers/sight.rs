//! What a balancer was found to be doing.

use super::picture::{Picture, Port, Server};
use crate::clusters::wait::{Fault, Result, require};
use std::collections::BTreeMap;
use std::net::IpAddr;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Health {
    Up,
    Down,
    /// It has not been checked yet, or the balancer does not tell.
    Unknown,
}

/// From one of its machines, or from Octavia.
#[derive(Debug, Clone, Default)]
pub struct Report {
    /// Clients reach this one.
    pub has_traffic: bool,
    /// By port and machine ID.
    pub servers: BTreeMap<(u32, String), (IpAddr, Health)>,
    /// Those that the record does not know.
    pub addresses: Vec<IpAddr>,
}

impl Report {
    pub fn health(&self, port: &Port, server: &Server) -> Health {
        self.servers.get(&(port.port, server.id.clone())).map_or(Health::Unknown, |(_, health)| *health)
    }
}

pub struct Sight {
    pub picture: Picture,
    /// By the name of the machine.
    pub reports: Vec<(String, Result<Report>)>,
}

impl Sight {
    pub fn answers(&self) -> impl Iterator<Item = (&String, &Report)> {
        self.reports.iter().filter_map(|(name, report)| Some((name, report.as_ref().ok()?)))
    }

    /// What keeps any of its machines from serving.
    pub fn all_answer(&self) -> Result<()> {
        let faults = self.reports.iter().filter_map(|(name, report)| Some((name, report.as_ref().err()?)));
        let worst = faults.min_by_key(|(_, fault)| matches!(fault, Fault::NotYet(_)));
        worst.map_or(Ok(()), |(name, fault)| Err(fault.clone().map(|why| format!("{name}: {why}"))))
    }

    pub fn any_answers(&self) -> Result<()> {
        if self.answers().next().is_some() { Ok(()) } else { self.all_answer() }
    }

    /// The one that has the traffic, whatever has become of the others. None if no machine is to serve.
    pub fn serving(&self) -> Result<Option<(&String, &Report)>> {
        let found = self.answers().find(|(_, report)| report.has_traffic);
        if found.is_none() && !self.reports.is_empty() {
            self.all_answer()?;
            return Err(Fault::NotYet("none of its machines holds the VIP".into()));
        }
        Ok(found)
    }

    pub fn is_sound(&self) -> Result<()> {
        self.all_answer()?;
        let Some((name, report)) = self.serving()? else { return Ok(()) };
        let rival = self.answers().find(|(other, report)| *other != name && report.has_traffic);
        if let Some((rival, _)) = rival.filter(|_| self.picture.vip().is_some()) {
            return Err(Fault::NotYet(format!("{name} and {rival} both hold the VIP; VRRP must pass between them")));
        }
        let servers = self.picture.ports.iter().flat_map(|port| port.servers.iter().map(|it| (port.port, it)));
        let mut unplaced = servers.filter(|(port, it)| !report.servers.contains_key(&(*port, it.id.clone())));
        unplaced.next().map_or(Ok(()), |(_, it)| Err(Fault::NotYet(format!("no address is known for {}", it.name))))
    }

    /// Whether every port that the member serves has another that does. Returns whether it serves any.
    pub fn can_spare(&self, member: &str) -> Result<bool> {
        let Some((_, report)) = self.serving()?.filter(|_| self.picture.wanted.haproxy().is_some()) else {
            return Ok(false);
        };
        let mut is_up = false;
        for port in &self.picture.ports {
            let Some(own) = port.servers.iter().find(|server| server.id == member) else { continue };
            let health = report.health(port, own);
            require(health != Health::Unknown || own.address.is_none(), format!("{} has not been checked", own.name))?;
            let mut others = port.servers.iter().filter(|other| other.id != member && other.is_to_run).peekable();
            let is_spare = others.peek().is_none() || others.any(|other| report.health(port, other) == Health::Up);
            require(
                health != Health::Up || is_spare,
                format!("no member but {} is up on port {}", own.name, port.port),
            )?;
            is_up |= health == Health::Up;
        }
        Ok(is_up)
    }

    /// Whether it passes its check on any port.
    pub fn is_up(&self, member: &str) -> Result<bool> {
        let mut servers = self.serving()?.into_iter().flat_map(|(_, report)| &report.servers);
        Ok(servers.any(|((_, id), (_, health))| id == member && *health == Health::Up))
    }
}
