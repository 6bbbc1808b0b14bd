//! Hosts, machines and kept disks.

use super::balancers::{balancers_json, balancers_text};
use super::clusters::{clusters_json, clusters_text};
use super::runs::run_json;
use super::{one_line, table};
use serde_json::{Value, json};
use steading_model::Size;
use steading_proto::rpc::{Overview, overview::Machine};

/// `machine show` has the rest.
const LONGEST_DRIFT: usize = 100;

fn stacked(tables: impl IntoIterator<Item = String>) -> String {
    tables.into_iter().filter(|table| !table.is_empty()).collect::<Vec<_>>().join("\n")
}

pub fn stack_tables(overview: &Overview) -> String {
    let machines = overview.machines.iter().map(|machine| {
        [
            format!("{}/{}", machine.stack, machine.name),
            machine.host.clone(),
            machine.state.clone(),
            machine.addresses.join(", "),
            remarks(machine),
        ]
    });
    stacked([
        table(["MACHINE", "HOST", "STATE", "ADDRESSES", "NOTE"], machines),
        balancers_text(overview),
        clusters_text(overview),
        kept_disks_text(overview),
    ])
}

/// A line for each thing that needs the user's eye.
fn remarks(machine: &Machine) -> String {
    let note = machine.note.lines().next().map(String::from);
    let drift = machine
        .drift
        .iter()
        .map(|drift| format!("drift: {}", console::truncate_str(&one_line(drift), LONGEST_DRIFT, "…")));
    let keys = Some(machine.awaits_restart.join(", ")).filter(|keys| !keys.is_empty());
    let restart = keys.map(|keys| format!("awaits a restart: {keys}"));
    note.into_iter().chain(drift).chain(restart).collect::<Vec<_>>().join("\n")
}

pub fn kept_disks_text(overview: &Overview) -> String {
    let disks = overview.kept_disks.iter().map(|disk| {
        [
            format!("{}/{}", disk.stack, disk.name),
            disk.host.clone(),
            Size(disk.size).to_string(),
            disk.storage.clone(),
            disk.volume.clone(),
        ]
    });
    table(["KEPT DISK", "HOST", "SIZE", "STORAGE", "VOLUME"], disks)
}

pub fn controllers_text(overview: &Overview) -> String {
    let controllers = overview.controllers.iter().map(|it| {
        let role = if it.leader {
            "leader"
        } else if it.voter {
            "follower"
        } else {
            "learner"
        };
        let address = if it.address.is_empty() { "dials out" } else { &it.address };
        [it.name.as_str(), &it.site, address, role, presence(it.online)].map(String::from)
    });
    // With one controller, the sentence would say the same every time.
    let quorum =
        overview.quorum.iter().filter(|_| overview.controllers.len() > 1).map(|sentence| format!("{sentence}\n"));
    table(["CONTROLLER", "SITE", "ADDRESS", "ROLE", "STATE"], controllers) + &quorum.collect::<String>()
}

fn presence(online: bool) -> &'static str {
    if online { "online" } else { "offline" }
}

pub fn hosts_text(overview: &Overview) -> String {
    let hosts = overview.hosts.iter().map(|it| {
        let state = if overview.stale { "unknown" } else { presence(it.online) };
        let state = format!("{state}{}", if it.drained { ", drained" } else { "" });
        [it.name.clone(), it.site.clone(), state, it.problem.clone()]
    });
    table(["HOST", "SITE", "STATE", "PROBLEM"], hosts)
}

pub fn controllers_json(overview: &Overview) -> Value {
    let controllers = overview.controllers.iter();
    controllers.map(|it| json!({"name": it.name, "site": it.site, "address": it.address, "leader": it.leader, "voter": it.voter, "online": it.online})).collect()
}

pub fn hosts_json(overview: &Overview) -> Value {
    let hosts = overview.hosts.iter().map(|it| {
        json!({
            "name": it.name,
            "site": it.site,
            "online": it.online,
            "drained": it.drained,
            "problem": it.problem,
            "cpus": it.cpus,
            "cpus_in_use": it.cpus_in_use,
            "memory": it.memory,
            "memory_in_use": it.memory_in_use,
            "storage_free": it.storage_free,
        })
    });
    hosts.collect()
}

pub fn status_text(overview: &Overview) -> String {
    let stale = if overview.stale { format!("({})\n", super::STALE) } else { String::new() };
    let paused = if overview.paused {
        "Paused after a recovery. Once the hosts are online, run `steading controller resume`.\n"
    } else {
        ""
    };
    let runs = overview
        .runs
        .iter()
        .map(|run| format!("Run {} of stack {} is going. `steading run watch {0}` follows it.\n", run.id, run.stack));
    let none = if overview.machines.is_empty() { "There are no machines.\n" } else { "" };
    stacked([
        stale,
        paused.into(),
        controllers_text(overview),
        hosts_text(overview),
        none.into(),
        stack_tables(overview),
        overview.backups.as_ref().map(super::backups::failures).unwrap_or_default(),
        runs.collect(),
    ])
}

pub fn machine_json(machine: &Machine) -> Value {
    json!({
        "stack": machine.stack,
        "name": machine.name,
        "host": machine.host,
        "state": machine.state,
        "addresses": machine.addresses,
        "note": machine.note,
        "drift": machine.drift,
        "awaits_restart": machine.awaits_restart,
        "site": machine.site,
        "cpus": machine.cpus,
        "memory": machine.memory,
        "failed": machine.failed,
    })
}

pub fn machines_json(overview: &Overview) -> Value {
    overview.machines.iter().map(machine_json).collect()
}

pub fn kept_disks_json(overview: &Overview) -> Value {
    let disks = overview.kept_disks.iter();
    disks.map(|it| json!({"stack": it.stack, "name": it.name, "host": it.host, "size": it.size, "storage": it.storage, "volume": it.volume})).collect()
}

pub fn status_json(overview: &Overview) -> Value {
    json!({
        "stale": overview.stale,
        "paused": overview.paused,
        "quorum": overview.quorum,
        "backed_up": super::runs::time(overview.backed_up),
        "controllers": controllers_json(overview),
        "hosts": hosts_json(overview),
        "machines": machines_json(overview),
        "load_balancers": balancers_json(overview),
        "clusters": clusters_json(overview),
        "backups": overview.backups.as_ref().map(super::backups::json),
        "kept_disks": kept_disks_json(overview),
        "runs": overview.runs.iter().map(run_json).collect::<Value>(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use steading_proto::rpc::overview::Host;

    #[test]
    fn status_shows_drift_pending_restarts_and_drained_hosts() {
        let machine = Machine {
            stack: "s".into(),
            name: "web".into(),
            host: "one".into(),
            state: "running".into(),
            drift: vec!["memory is 2GiB, not 1GiB".into(), "description is a\n\x1b[2Jb, not unset".into()],
            awaits_restart: vec!["cpus".into(), "tpm".into()],
            ..Default::default()
        };
        let host = Host { name: "one".into(), online: true, drained: true, ..Default::default() };
        insta::assert_snapshot!(status_text(&Overview {
            machines: vec![machine],
            hosts: vec![host],
            ..Default::default()
        }));
    }
}
