//! What a server's state means, and which of two servers with one mark is the machine.

use super::comparison::RESTARTS;
use crate::api::{ApiError, redact};
use crate::mark::{self, Marked, owned};
use crate::resources::{Port, Server};
use crate::survey::Survey;
use steading_driver::DriverError;
use steading_model::inventory::Power;

const PASSING: [&str; 7] = ["BUILD", "REBOOT", "HARD_REBOOT", "REBUILD", "RESIZE", "REVERT_RESIZE", "MIGRATING"];

impl Server {
    pub fn power(&self) -> Power {
        match self.status.as_str() {
            "SHUTOFF" | "SHELVED" | "SHELVED_OFFLOADED" | "ERROR" => Power::Stopped,
            "PAUSED" | "SUSPENDED" | "RESCUE" => Power::Paused,
            "UNKNOWN" => Power::Unknown,
            _ => Power::Running,
        }
    }

    /// A server that has failed may keep its task for ever.
    pub fn is_busy(&self) -> bool {
        PASSING.contains(&self.status.as_str()) || (!self.task.is_empty() && self.status != "ERROR")
    }

    /// It failed before it ever ran, so its disk holds nothing. An older cloud may hide when a server was launched,
    /// but one that has a disk has a hypervisor.
    pub fn is_stillborn(&self) -> bool {
        self.status == "ERROR" && self.launched.is_empty() && self.host.is_empty() && !self.is_adopted()
    }

    pub fn is_adopted(&self) -> bool {
        self.part() == mark::ADOPTED
    }

    /// Some clouds keep a deleted server for a while, with its ports and volumes, so that it can be restored.
    pub fn is_soft_deleted(&self) -> bool {
        self.status == "SOFT_DELETED"
    }

    pub fn trouble(&self) -> String {
        let reason = redact(&self.fault.message, &[]);
        if reason.is_empty() { self.status.clone() } else { format!("{}: {reason}", self.status) }
    }

    pub fn failure(&self) -> DriverError {
        DriverError::Failed(format!("the cloud reports {}", self.trouble()))
    }

    /// The machine's `restarts` when the server was last seen off.
    pub fn restarts(&self) -> u64 {
        self.metadata.get(RESTARTS).and_then(|count| count.parse().ok()).unwrap_or(0)
    }
}

/// Nova answers 409 both while it is busy with a server and when someone has locked it.
pub fn refusal(error: ApiError) -> DriverError {
    if error.message.contains("is locked") { error.into() } else { error.busy_if_conflict() }
}

fn ports<'a>(survey: &'a Survey, server: &'a Server) -> impl Iterator<Item = &'a Port> {
    survey.ports.iter().filter(|port| port.device_id == server.id)
}

/// The one that has run and has the machine's ports; of equals, the older.
pub fn real<'a>(survey: &'a Survey, owner: &str) -> Option<&'a Server> {
    let rank = |server: &&Server| (server.is_stillborn(), !ports(survey, server).any(|port| port.belongs_to(owner)));
    owned(&survey.servers, owner).into_iter().min_by_key(rank)
}

/// Metadata can be copied. A second server that has ports, but none of ours, is someone's copy.
pub fn is_copy(survey: &Survey, owner: &str, server: &Server) -> bool {
    let mut own = ports(survey, server).peekable();
    real(survey, owner) != Some(server) && own.peek().is_some() && !own.any(|port| port.belongs_to(owner))
}

/// The servers that a repeated or failed create has left, and that nobody can have put anything on.
pub fn surplus<'a>(survey: &'a Survey, owner: &str, is_complete: bool) -> Vec<&'a Server> {
    let mut all = owned(&survey.servers, owner);
    let has_twin = all.len() > 1;
    all.retain(|server| {
        let is_unreachable = ports(survey, server).next().is_none();
        let is_empty = match real(survey, owner) == Some(server) {
            // Two creates that race for one port can leave the winner without it.
            true => has_twin && is_unreachable && !is_complete,
            false => is_unreachable || (!is_complete && !is_copy(survey, owner, server)),
        };
        server.is_stillborn() || is_empty
    });
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each server is its ID, its status, and the owner of its port if it has one. They are in order of age.
    fn surplus_of(servers: &[(&str, &str, Option<&str>)], is_complete: bool) -> Vec<String> {
        let server = |&(id, status, _): &(&str, &str, _)| Server {
            id: id.into(),
            status: status.replace("BROKEN", "ERROR"),
            launched: if status == "ERROR" { "" } else { "once" }.into(),
            metadata: [(mark::KEY.into(), mark::text("web", ""))].into(),
            ..Default::default()
        };
        let port = |&(id, _, owner): &(&str, _, Option<&str>)| {
            Some(Port { device_id: id.into(), description: mark::text(owner?, "nic:"), ..Default::default() })
        };
        let ports = Vec::from_iter(servers.iter().filter_map(port)).into();
        let survey = Survey { servers: Vec::from_iter(servers.iter().map(server)).into(), ports, ..Default::default() };
        surplus(&survey, "web", is_complete).into_iter().map(|server| server.id.clone()).collect()
    }

    #[test]
    fn only_a_server_that_can_hold_nothing_is_surplus() {
        let ours = Some("web");
        assert_eq!(surplus_of(&[("a", "ERROR", None)], true), ["a"]);
        assert_eq!(surplus_of(&[("a", "ACTIVE", None), ("b", "ACTIVE", ours)], true), ["a"]);
        assert_eq!(surplus_of(&[("a", "ACTIVE", ours), ("b", "ACTIVE", ours)], false), ["b"]);
        assert_eq!(surplus_of(&[("a", "ERROR", None), ("b", "ACTIVE", None)], false), ["a", "b"]);
        assert!(surplus_of(&[("a", "BROKEN", ours)], true).is_empty());
        assert!(!Server { status: "ERROR".into(), host: "one".into(), ..Default::default() }.is_stillborn());
        assert!(surplus_of(&[("a", "ACTIVE", None)], true).is_empty());
        assert!(surplus_of(&[("a", "ACTIVE", ours), ("b", "ACTIVE", ours)], true).is_empty());
        assert!(surplus_of(&[("a", "ACTIVE", ours), ("b", "ACTIVE", Some("other"))], false).is_empty());
    }
}
