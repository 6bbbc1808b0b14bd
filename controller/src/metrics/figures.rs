//! The metrics themselves. Labels name controllers, hosts, stacks and clusters, and never a machine or a run.

use super::{Metrics, expiry};
use crate::store::Standing;
use crate::{Controller, membership};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use std::collections::BTreeMap;
use steading_model::state::{Run, RunState, State};
use steading_proto::daemon::now;
use steading_proto::rpc::{Overview, overview};

const MACHINE_STATES: [&str; 6] = ["running", "stopped", "paused", "pending", "absent", "unknown"];
const RUN_STATES: [RunState; 4] = [RunState::Running, RunState::Succeeded, RunState::Failed, RunState::Cancelled];

struct Page(Registry);

impl Page {
    fn single(&mut self, name: &str, help: &str, value: impl TryInto<i64>) {
        self.0.register(name, help, ConstGauge::new(value.try_into().unwrap_or(i64::MAX)));
    }

    fn labelled<'a, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        labels: [&'static str; N],
        rows: impl IntoIterator<Item = ([&'a str; N], impl TryInto<i64>)>,
    ) {
        let family = Family::<Vec<(&str, String)>, Gauge>::default();
        for (values, value) in rows {
            let labels = labels.into_iter().zip(values.map(String::from)).collect();
            family.get_or_create(&labels).set(value.try_into().unwrap_or(i64::MAX));
        }
        self.0.register(name, help, family);
    }

    fn text(&self) -> String {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.0).expect("writing to a string cannot fail");
        text
    }
}

/// Only the leader tells of more than itself, so that nothing is counted twice.
pub fn text(controller: &Controller) -> String {
    let (mut page, state) = (Page(Registry::with_prefix("steading")), controller.store.latest());
    let standing = controller.store.standing().borrow().clone();
    let leader = controller.metrics.as_ref().filter(|_| matches!(standing, Standing::Leading { .. }));
    raft(&mut page, controller, &standing);
    certificates(&mut page, controller, &state, leader);
    if let Some(metrics) = leader {
        members(&mut page, controller, &state);
        runs(&mut page, &state);
        backups(&mut page, &state);
        let survey = metrics.survey.borrow().clone();
        if let Some((overview, made)) = survey.as_deref() {
            page.single("survey_timestamp_seconds", "When the hosts were last asked", *made);
            capacity(&mut page, overview);
            machines(&mut page, overview);
        }
    }
    page.text()
}

fn raft(page: &mut Page, controller: &Controller, standing: &Standing) {
    let (raft, version) = (controller.store.metrics(), env!("CARGO_PKG_VERSION"));
    let labels = ["controller", "version"];
    page.labelled("build_info", "This controller's name and version", labels, [([&*controller.name, version], 1)]);
    page.single("raft_leader", "Whether it leads a quorum", matches!(standing, Standing::Leading { .. }));
    page.single("raft_quorum", "Whether it leads or follows a leader", !matches!(standing, Standing::Alone { .. }));
    page.single("raft_term", "Its term, which rises with each election", raft.current_term);
    page.single("raft_voters", "How many controllers vote", raft.membership_config.voter_ids().count());
    page.single("raft_last_index", "The last entry in its log", raft.last_log_index.unwrap_or(0));
    page.single("raft_applied_index", "The last entry that it has applied", raft.last_applied.map_or(0, |it| it.index));
}

fn certificates(page: &mut Page, controller: &Controller, state: &State, leader: Option<&Metrics>) {
    let own = controller.credentials();
    let agents = leader.map(|metrics| metrics.certificates.borrow().clone()).unwrap_or_default();
    let agents = agents.iter().filter(|(host, _)| state.identities.contains_key(&format!("agent/{host}")));
    let rows = agents
        .map(|(host, expires)| (["agent", host], *expires))
        .chain([(["controller", &controller.name], own.expires)])
        .chain(expiry(&own.ca_certificate).map(|expires| (["ca", "steading"], expires)));
    page.labelled("certificate_expiry_timestamp_seconds", "When a certificate expires", ["role", "name"], rows);
}

fn members(page: &mut Page, controller: &Controller, state: &State) {
    let (roll, _) = membership::roll(controller, state);
    let rows = roll.iter().map(|it| ([&*it.name, &it.site], it.online));
    page.labelled("controller_online", "Whether a controller answers the leader", ["controller", "site"], rows);
    let raft = controller.store.metrics();
    let rows = state.controllers.iter().filter_map(|(name, it)| {
        let matched = raft.replication.as_ref()?.get(&it.node_id)?.map_or(0, |log| log.index);
        Some(([&**name], raft.last_log_index?.saturating_sub(matched)))
    });
    page.labelled("raft_lag_entries", "How many of the leader's entries a controller lacks", ["controller"], rows);
    page.single("paused", "Whether a recovery waits for `controller resume`", state.paused);

    let rows = state.hosts.iter().map(|(name, it)| ([&**name, &it.site], controller.links.is_online(name)));
    page.labelled("host_online", "Whether a host's agent is connected", ["host", "site"], rows);
    let rows = state.hosts.iter().map(|(name, it)| ([&**name, &it.site], it.drained));
    page.labelled("host_drained", "Whether machines are to keep off a host", ["host", "site"], rows);
}

fn runs(page: &mut Page, state: &State) {
    page.single("runs_begun", "The number of the latest run", state.last_run);
    let latest: Vec<&Run> = state.all_stacks().filter_map(|stack| state.run(stack.run)).collect();
    let states = RUN_STATES.map(|state| (state, state.to_string()));
    let rows = latest.iter().flat_map(|run| states.iter().map(|(it, word)| ([&*run.stack, word], run.state() == *it)));
    page.labelled("run_state", "Whether a stack's latest run is in this state", ["stack", "state"], rows);
    let rows = latest.iter().map(|run| ([&*run.stack], run.started));
    page.labelled("run_start_timestamp_seconds", "When a stack's latest run began", ["stack"], rows);
    let end = |run: &Run| if run.state() == RunState::Running { now() } else { run.ended };
    let rows = latest.iter().map(|run| ([&*run.stack], (end(run) - run.started).max(0)));
    page.labelled("run_duration_seconds", "How long a stack's latest run took, or has taken", ["stack"], rows);
}

fn backups(page: &mut Page, state: &State) {
    let clusters = state.all_stacks().flat_map(|stack| {
        stack.target().objects.values().filter(|object| !object.tombstone).filter_map(|object| {
            // Steading takes no backups of OKD.
            let facts = object.cluster().filter(|it| it.okd().is_none()).map(|_| stack.cluster_facts(&object.id))?;
            facts.bootstrapped.then_some((["etcd", &object.stack, &object.name], facts.backed_up))
        })
    });
    let rows = clusters.chain([(["controllers", "", ""], state.backed_up)]);
    let help = "When the last backup was taken, or 0 for never";
    page.labelled("backup_timestamp_seconds", help, ["of", "stack", "cluster"], rows);
}

fn capacity(page: &mut Page, overview: &Overview) {
    let labels = ["host", "site"];
    let rows = overview.hosts.iter().map(|it| ([&*it.name, &it.site], it.problem.is_empty()));
    page.labelled("host_answers", "Whether a host could say what is on it", labels, rows);
    let mut figure = |name, help, value: fn(&overview::Host) -> u64| {
        let known = overview.hosts.iter().filter(|it| it.memory > 0);
        page.labelled(name, help, labels, known.map(|it| ([&*it.name, &it.site], value(it))));
    };
    figure("host_cpus", "A host's CPUs", |it| it.cpus.into());
    figure("host_used_cpus", "The CPUs of Steading's running machines on a host", |it| it.cpus_in_use.into());
    figure("host_memory_bytes", "A host's memory", |it| it.memory);
    figure("host_used_memory_bytes", "The memory of all running VMs on a host", |it| it.memory_in_use);
    let with_storage = overview.hosts.iter().filter(|it| it.storage_free > 0);
    let rows = with_storage.map(|it| ([&*it.name, &it.site], it.storage_free));
    page.labelled(
        "host_free_storage_bytes",
        "The room in a host's usual storage, or else in its fullest",
        labels,
        rows,
    );
}

fn machines(page: &mut Page, overview: &Overview) {
    let mut stacks = BTreeMap::<&str, Vec<_>>::new();
    for machine in &overview.machines {
        stacks.entry(&machine.stack).or_default().push(machine);
    }
    let rows = stacks.iter().flat_map(|(stack, all)| {
        MACHINE_STATES.map(|state| ([*stack, state], all.iter().filter(|it| it.state == state).count()))
    });
    page.labelled("machines", "A stack's machines in this state", ["stack", "state"], rows);
    let mut count = |name, help, counts: fn(&overview::Machine) -> bool| {
        let rows = stacks.iter().map(|(stack, all)| ([*stack], all.iter().filter(|it| counts(it)).count()));
        page.labelled(name, help, ["stack"], rows);
    };
    count("machines_drifted", "A stack's machines that were changed by hand", |it| !it.drift.is_empty());
    count("machines_failed", "A stack's machines whose last work failed", |it| it.failed);
    count("machines_awaiting_restart", "A stack's machines with changes that need one", |it| {
        !it.awaits_restart.is_empty()
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use steading_model::state::{ClusterFacts, Facts};
    use steading_model::target::{Object, object::Body};

    #[test]
    fn a_cluster_is_expected_to_have_backups_once_it_has_an_etcd() {
        let mut state = State { backed_up: 5, ..Default::default() };
        let stack = state.stacks.entry("s".into()).or_default();
        for (name, bootstrapped, backed_up) in [("new", false, 0), ("never", true, 0), ("safe", true, 9)] {
            let body = Some(Body::Cluster(Default::default()));
            let object = Object { id: name.into(), stack: "s".into(), name: name.into(), body, ..Default::default() };
            stack.target.get_or_insert_default().objects.insert(name.into(), object);
            let cluster = Some(ClusterFacts { bootstrapped, backed_up, ..Default::default() });
            stack.facts.insert(name.into(), Facts { cluster, ..Default::default() });
        }
        let mut page = Page(Registry::default());
        backups(&mut page, &state);
        let text = page.text();
        let mut series: Vec<_> =
            text.lines().filter_map(|line| line.strip_prefix("backup_timestamp_seconds")).collect();
        series.sort_unstable();
        let expected = [
            r#"{of="controllers",stack="",cluster=""} 5"#,
            r#"{of="etcd",stack="s",cluster="never"} 0"#,
            r#"{of="etcd",stack="s",cluster="safe"} 9"#,
        ];
        assert_eq!(series, expected);
    }
}
