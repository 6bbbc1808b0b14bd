//! `machine snapshot` and `machine rollback`. These are calls to the machine's host, and not runs.

use super::prompt::confirm_by_name;
use crate::view::runs::time;
use crate::{client, view};
use anyhow::Context;
use serde_json::{Value, json};
use steading_model::inventory::Snapshot;
use steading_proto::link::Pace;
use steading_proto::rpc::{SnapshotRequest, snapshot_request::Action};

/// Returns the snapshots that the machine then has, oldest first.
pub async fn call(machine: &str, action: Option<Action>) -> anyhow::Result<Vec<Snapshot>> {
    let request = SnapshotRequest { machine: machine.into(), action };
    Ok(client::connect_at(Pace::Patient).await?.snapshot(request).await?.into_inner().snapshots)
}

fn all_json(snapshots: &[Snapshot]) -> Value {
    snapshots.iter().map(|snapshot| json!({"name": snapshot.name, "taken": time(snapshot.taken)})).collect()
}

fn report(name: &str, snapshots: &[Snapshot], text: &str, json: bool) -> anyhow::Result<()> {
    if json {
        return view::json(&json!({"snapshot": name, "snapshots": all_json(snapshots)}));
    }
    view::print(&view::printable(text))
}

pub async fn list(machine: &str, json: bool) -> anyhow::Result<()> {
    let snapshots = call(machine, None).await?;
    if json {
        return view::json(&json!({"snapshots": all_json(&snapshots)}));
    }
    if snapshots.is_empty() {
        eprintln!("{machine} has no snapshots.");
    }
    let rows = snapshots.into_iter().map(|snapshot| [snapshot.name, time(snapshot.taken).unwrap_or_default()]);
    view::print(&view::table(["SNAPSHOT", "TAKEN"], rows))
}

pub fn default_name() -> String {
    jiff::Timestamp::now().strftime("snap-%Y%m%d-%H%M%S").to_string()
}

pub async fn take(machine: &str, name: Option<String>, json: bool) -> anyhow::Result<()> {
    let name = name.unwrap_or_else(default_name);
    let snapshots = call(machine, Some(Action::Take(name.clone()))).await?;
    report(&name, &snapshots, &format!("Took snapshot {name} of {machine}.\n"), json)
}

pub async fn delete(machine: &str, name: String, json: bool) -> anyhow::Result<()> {
    let snapshots = call(machine, Some(Action::Delete(name.clone()))).await?;
    report(&name, &snapshots, &format!("Deleted snapshot {name} of {machine}.\n"), json)
}

pub async fn roll_back(machine: &str, name: Option<String>, yes: bool, json: bool) -> anyhow::Result<()> {
    let snapshots = call(machine, None).await?;
    let Snapshot { name, taken } = choose(machine, &snapshots, name.as_deref())?;
    let when = time(*taken).map(|time| format!(" ({time})")).unwrap_or_default();
    let warning = format!("Whatever it has written to its disks since snapshot {name}{when} will be lost.");
    confirm_by_name(&view::printable(&warning), machine, yes)?;
    let snapshots = call(machine, Some(Action::RollBackTo(name.clone()))).await?;
    report(name, &snapshots, &format!("Rolled {machine} back to snapshot {name}.\n"), json)
}

fn choose<'a>(machine: &str, snapshots: &'a [Snapshot], name: Option<&str>) -> anyhow::Result<&'a Snapshot> {
    let latest = snapshots.last();
    let latest =
        latest.with_context(|| format!("{machine} has no snapshots; `steading machine snapshot` takes one"))?;
    let Some(name) = name else { return Ok(latest) };
    snapshots.iter().find(|snapshot| snapshot.name == name).with_context(|| {
        let names: Vec<_> = snapshots.iter().map(|snapshot| snapshot.name.as_str()).collect();
        format!("{machine} has no snapshot named `{name}`; it has {}", names.join(", "))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rollback_goes_to_the_named_snapshot_or_else_the_latest() {
        let snapshots = ["old", "new"].map(|name| Snapshot { name: name.into(), taken: 0 });
        let chosen =
            |snapshots, name| choose("box", snapshots, name).map_or_else(|why| why.to_string(), |it| it.name.clone());
        assert_eq!([chosen(&snapshots, None), chosen(&snapshots, Some("old"))], ["new", "old"]);
        assert_eq!(chosen(&snapshots, Some("odl")), "box has no snapshot named `odl`; it has old, new");
        assert!(chosen(&[], None).starts_with("box has no snapshots"));
    }
}
