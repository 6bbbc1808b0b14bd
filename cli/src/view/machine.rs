//! One machine in full.

use super::machines::machine_json;
use super::printable;
use serde_json::{Map, Value, json};
use steading_proto::rpc::MachineReport;

pub fn text(report: &MachineReport) -> String {
    let machine = report.machine.clone().unwrap_or_default();
    let state = [
        ("machine", format!("{}/{}", machine.stack, machine.name)),
        ("host", machine.host),
        ("state", machine.state),
        ("addresses", machine.addresses.join(", ")),
        ("note", machine.note),
        ("drift", machine.drift.join("\n")),
        ("awaits restart", machine.awaits_restart.join(", ")),
        ("snapshots", report.snapshots.join(", ")),
    ];
    let settings: Vec<_> = report.settings.iter().map(|setting| (setting.key.as_str(), setting.new.clone())).collect();
    let width = state.iter().chain(&settings).map(|(key, _)| key.len()).max().unwrap_or(0);
    let section = |rows: &[(&str, String)]| -> String {
        let rows =
            rows.iter().flat_map(|(key, value)| std::iter::once(*key).chain(std::iter::repeat("")).zip(value.lines()));
        rows.map(|(key, line)| format!("{key:width$}  {line}\n")).collect()
    };
    printable(&format!("{}\n{}", section(&state), section(&settings)))
}

pub fn json(report: &MachineReport) -> Value {
    let mut value = machine_json(&report.machine.clone().unwrap_or_default());
    let settings = report.settings.iter().map(|setting| (setting.key.clone(), setting.new.clone().into()));
    value["settings"] = settings.collect::<Map<_, _>>().into();
    let disks = report.disks.iter();
    value["disks"] =
        disks.map(|it| json!({"name": it.name, "size": it.size, "storage": it.storage, "kept": it.kept})).collect();
    value["snapshots"] = report.snapshots.clone().into();
    value
}
