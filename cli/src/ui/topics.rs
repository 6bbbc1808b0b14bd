//! What each page shows. These are the documents that the commands print with `--json`, and a little more.

use crate::client::{self, Client};
use crate::timeline;
use crate::view::{clusters, machine, machines, runs};
use serde_json::{Value, json};
use std::time::Duration;
use steading_proto::identity::Role;
use steading_proto::rpc::{Empty, SnapshotRequest, StatusRequest, Text};

pub enum Topic {
    Overview,
    Runs,
    Run(u64),
    Cluster(String),
    Machine(String),
}

impl Topic {
    /// The shortest and the longest rest between two readings. The controller announces its own changes, but not what
    /// happens on a hypervisor or in a cluster.
    pub fn rests(&self) -> (Duration, Duration) {
        let (shortest, longest) = match self {
            Self::Runs | Self::Run(_) => (0.5, 15.),
            // These ask hosts.
            Self::Machine(_) => (1., 15.),
            Self::Overview => (2., 15.),
            // This dials every node.
            Self::Cluster(_) => (15., 30.),
        };
        (Duration::from_secs_f32(shortest), Duration::from_secs_f32(longest))
    }

    pub async fn read(&self, client: &mut Client) -> anyhow::Result<Value> {
        let (name, role) = client::user()?;
        let mut view = match self {
            Self::Overview => machines::status_json(client.status(StatusRequest::default()).await?.get_ref()),
            Self::Runs => json!({}),
            Self::Run(id) => timeline::fetch(client, *id).await?,
            Self::Cluster(name) => {
                return Ok(clusters::health_json(client.cluster_health(Text { text: name.clone() }).await?.get_ref()));
            }
            Self::Machine(name) => read_machine(client, name, role).await?,
        };
        let history = client.list_runs(Empty {}).await?.into_inner();
        view["stale"] = (history.stale || view["stale"] == true).into();
        view["history"] = history.runs.iter().map(runs::run_json).collect();
        view["user"] = json!({"name": name, "role": role.as_str()});
        Ok(view)
    }
}

async fn read_machine(client: &mut Client, name: &str, role: Role) -> anyhow::Result<Value> {
    let report = client.show_machine(Text { text: name.into() }).await?.into_inner();
    let mut view = machine::json(&report);
    view["snapshot_times"] = json!({});
    if role == Role::Admin
        && !report.snapshots.is_empty()
        && let Ok(listed) = client.snapshot(SnapshotRequest { machine: name.into(), action: None }).await
    {
        let snapshots = listed.into_inner().snapshots.into_iter();
        view["snapshot_times"] = snapshots.map(|snapshot| (snapshot.name, runs::time(snapshot.taken))).collect();
    }
    Ok(view)
}
