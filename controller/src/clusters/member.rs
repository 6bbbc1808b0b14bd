//! A cluster's machine, as the record has it at one moment.

use crate::state::{awaited, clusters, is_unsettled, moves};
use std::net::IpAddr;
use steading_model::natural_order;
use steading_model::state::{Action, Stack, State};
use steading_model::target::{Machine, Object, Outcome, Role};

#[derive(Clone, Default)]
pub struct Member {
    pub object: Object,
    pub name: String,
    pub hostname: String,
    pub role: Role,
    /// The one that has it now.
    pub host: String,
    /// Its host has made it.
    pub exists: bool,
    /// Its host has work to do on it, now or later.
    pub has_work: bool,
    /// That work needs the turn.
    pub is_queued: bool,
    /// It needs the turn, or failed to get through one, so it may not be as the record wants it.
    pub lingers: bool,
    /// Its work comes after other work that is not done.
    pub is_blocked: bool,
    /// The latest run does something to it.
    pub is_in_run: bool,
    /// The latest run makes it.
    pub is_new: bool,
    /// In the latest run.
    pub has_failed: bool,
}

/// Control planes first.
pub fn all(state: &State, stack: &Stack, cluster: &str) -> Vec<Member> {
    let member = |object: &Object| {
        let membership = object.membership()?;
        let step = state.run(stack.run).and_then(|run| run.steps.get(&object.id));
        Some(Member {
            object: object.clone(),
            name: object.name.clone(),
            hostname: membership.hostname.to_ascii_lowercase(),
            role: membership.role(),
            host: moves::whereabouts(stack.target(), object).host.clone(),
            exists: stack.facts_of(object).complete,
            has_work: is_unsettled(stack, object),
            is_queued: clusters::arbiter(stack, object).is_some(),
            lingers: membership.needs_turn && (is_unsettled(stack, object) || stack.facts_of(object).failed),
            is_blocked: awaited(stack, object).next().is_some(),
            is_in_run: step.is_some(),
            is_new: step.and_then(|step| step.change.as_ref()).is_some_and(|change| change.action() == Action::Create),
            has_failed: step.is_some_and(|step| step.outcome() == Outcome::Failed),
        })
    };
    let mut members: Vec<_> = clusters::members(stack.target(), cluster).filter_map(member).collect();
    members.sort_by_cached_key(|member| (!member.is_control_plane(), natural_order(&member.name)));
    members
}

impl Member {
    pub fn id(&self) -> &str {
        &self.object.id
    }

    pub fn is_control_plane(&self) -> bool {
        self.role == Role::ControlPlane
    }

    /// It is neither to be deleted nor to be off.
    pub fn is_to_run(&self) -> bool {
        !self.object.tombstone && self.object.machine().is_some_and(Machine::is_to_run)
    }

    /// It exists, running or not, and has not been let go.
    pub fn is_present(&self) -> bool {
        self.exists && (!self.object.tombstone || self.lingers)
    }

    /// One that is to go stays up until its turn.
    pub fn may_be_up(&self) -> bool {
        self.exists && (self.is_to_run() || self.lingers)
    }

    pub fn fixed_addresses(&self) -> Vec<IpAddr> {
        self.object.machine().into_iter().flat_map(Machine::addresses).filter_map(|ip| ip.parse().ok()).collect()
    }

    /// The one that tunnels lead to, if it is known before boot.
    pub fn address(&self) -> Option<IpAddr> {
        self.object.machine()?.nics.first()?.addresses.first()?.ip.parse().ok()
    }

    /// What it may register as: its host name alone, and with its domain.
    pub fn names(&self) -> Vec<String> {
        let short = self.hostname.split('.').next().unwrap_or_default();
        let nics = self.object.machine().into_iter().flat_map(|machine| &machine.nics);
        let qualified = nics.filter(|nic| !nic.domain.is_empty()).map(|nic| format!("{short}.{}", nic.domain));
        let mut names: Vec<_> = [short.to_owned(), self.hostname.clone()].into_iter().chain(qualified).collect();
        names.dedup();
        names
    }

    pub fn is_called(&self, name: &str) -> bool {
        self.names().iter().any(|own| own.eq_ignore_ascii_case(name))
    }
}
