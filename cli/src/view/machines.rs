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

pub fn status_text(overview: &Overview) -> String {
    let controllers = overview
        .controllers
        .iter()
        .map(|controller| [controller.name.clone(), if controller.leader { "leader" } else { "follower" }.into()]);
    let hosts = overview.hosts.iter().map(|host| {
        [
            host.name.clone(),
            host.site.clone(),
            if host.online { "online" } else { "offline" }.into(),
            host.problem.clone(),
        ]
    });
    let runs = overview
        .runs
        .iter()
        .map(|run| format!("Run {} of stack {} is going. `steading run watch {0}` follows it.\n", run.id, run.stack));
    let none = if overview.machines.is_empty() { "There are no machines.\n" } else { "" };
    stacked([
        table(["CONTROLLER", "ROLE"], controllers),
        table(["HOST", "SITE", "STATE", "PROBLEM"], hosts),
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
    let hosts = overview
        .hosts
        .iter()
        .map(|it| json!({"name": it.name, "site": it.site, "online": it.online, "problem": it.problem}));
    json!({
        "controllers": overview.controllers.iter().map(|it| json!({"name": it.name, "leader": it.leader})).collect::<Value>(),
        "hosts": hosts.collect::<Value>(),
        "machines": machines_json(overview),
        "kept_disks": kept_disks_json(overview),
        "runs": overview.runs.iter().map(run_json).collect::<Value>(),
    })
}
