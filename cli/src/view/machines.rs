//! Hosts, machines and kept disks.

use super::runs::run_json;
use super::table;
use serde_json::{Value, json};
use steading_model::Size;
use steading_proto::rpc::Overview;

fn stacked(tables: impl IntoIterator<Item = String>) -> String {
    tables.into_iter().filter(|table| !table.is_empty()).collect::<Vec<_>>().join("\n")
}

pub fn stack_tables(overview: &Overview) -> String {
    let machines = overview.machines.iter().map(|machine| {
        let note = machine.note.lines().next().unwrap_or_default().to_owned();
        [
            format!("{}/{}", machine.stack, machine.name),
            machine.host.clone(),
            machine.state.clone(),
            machine.addresses.join(", "),
            note,
        ]
    });
    let disks = overview.kept_disks.iter().map(|disk| {
        [
            format!("{}/{}", disk.stack, disk.name),
            disk.host.clone(),
            Size(disk.size).to_string(),
            disk.storage.clone(),
            disk.volume.clone(),
        ]
    });
    stacked([
        table(["MACHINE", "HOST", "STATE", "ADDRESSES", "NOTE"], machines),
        table(["KEPT DISK", "HOST", "SIZE", "STORAGE", "VOLUME"], disks),
    ])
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
    let state = |online| if overview.stale { "unknown" } else { presence(online) };
    table(
        ["HOST", "SITE", "STATE", "PROBLEM"],
        overview.hosts.iter().map(|it| [it.name.as_str(), &it.site, state(it.online), &it.problem].map(String::from)),
    )
}

pub fn controllers_json(overview: &Overview) -> Value {
    let controllers = overview.controllers.iter();
    controllers.map(|it| json!({"name": it.name, "site": it.site, "address": it.address, "leader": it.leader, "voter": it.voter, "online": it.online})).collect()
}

pub fn hosts_json(overview: &Overview) -> Value {
    overview
        .hosts
        .iter()
        .map(|it| json!({"name": it.name, "site": it.site, "online": it.online, "problem": it.problem}))
        .collect()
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
        runs.collect(),
    ])
}

pub fn machines_json(overview: &Overview) -> Value {
    let machines = overview.machines.iter();
    machines.map(|it| json!({"stack": it.stack, "name": it.name, "host": it.host, "state": it.state, "addresses": it.addresses, "note": it.note})).collect()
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
        "controllers": controllers_json(overview),
        "hosts": hosts_json(overview),
        "machines": machines_json(overview),
        "kept_disks": kept_disks_json(overview),
        "runs": overview.runs.iter().map(run_json).collect::<Value>(),
    })
}
