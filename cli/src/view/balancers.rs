//! Load balancers.

use super::{one_line, table};
use serde_json::{Value, json};
use steading_model::natural_order;
use steading_proto::rpc::{Overview, overview::Port};

const LONGEST_NOTE: usize = 100;

/// The members that are up are counted, and the others named. Octavia does not tell how any is.
fn port_text(Port { port, members }: &Port) -> String {
    if members.values().all(|state| state == "unknown") {
        return format!("{port}: {}", super::count(members.len(), "member"));
    }
    let mut others: Vec<_> = members.iter().filter(|(_, state)| *state != "up").collect();
    others.sort_by_cached_key(|(name, _)| natural_order(name));
    let named: String = others.iter().map(|(name, state)| format!(", {name} {state}")).collect();
    format!("{port}: {} of {} up{named}", members.len() - others.len(), members.len())
}

pub fn balancers_text(overview: &Overview) -> String {
    let balancers = overview.load_balancers.iter().map(|it| {
        [
            format!("{}/{}", it.stack, it.name),
            it.state.clone(),
            it.addresses.join(", "),
            it.served_by.clone(),
            it.ports.iter().map(port_text).collect::<Vec<_>>().join("\n"),
            console::truncate_str(&one_line(&it.note), LONGEST_NOTE, "…").into(),
        ]
    });
    table(["LOAD BALANCER", "STATE", "ADDRESSES", "SERVED BY", "PORTS", "NOTE"], balancers)
}

pub fn balancers_json(overview: &Overview) -> Value {
    let balancers = overview.load_balancers.iter().map(|it| {
        json!({
            "stack": it.stack,
            "name": it.name,
            "state": it.state,
            "addresses": it.addresses,
            "served_by": it.served_by,
            "ports": it.ports.iter().map(|it| json!({"port": it.port, "members": it.members})).collect::<Value>(),
            "note": it.note,
        })
    });
    balancers.collect()
}
