//! `steading backups`: their schedule, and how they stand.

use super::encrypted;
use crate::arguments::BackupsCommand;
use crate::client;
use crate::exit::Exit;
use crate::view::{self, backups};
use anyhow::Context;
use std::time::Duration;
use steading_model::state::BackupSchedule;
use steading_proto::rpc::{Backups, Empty, StatusRequest, Text};

const POLL: Duration = Duration::from_millis(100);

pub async fn backups(command: BackupsCommand, json: bool) -> anyhow::Result<Exit> {
    let mut client = client::connect().await?;
    match command {
        BackupsCommand::Schedule { folder, key, mut to, every, keep } => {
            anyhow::ensure!(!folder.is_empty(), "the folder's name is empty");
            to.extend(key.as_deref().map(encrypted::public_keys).transpose()?.into_iter().flatten());
            let schedule = BackupSchedule { folder, every_seconds: every.as_secs(), keep, recipients: to };
            client.schedule_backups(schedule).await?;
            eprintln!("Scheduled. Waiting for those that are due.");
            loop {
                let listed = client.list_backups(Empty {}).await?.into_inner();
                if listed.series.iter().all(|series| !series.pending) {
                    return show(&listed, json);
                }
                tokio::time::sleep(POLL).await;
            }
        }
        BackupsCommand::List => show(client.list_backups(Empty {}).await?.get_ref(), json),
        BackupsCommand::Stop => {
            client.schedule_backups(BackupSchedule::default()).await?;
            eprintln!("No more backups are taken. Those in the folder stay.");
            Ok(Exit::Done)
        }
    }
}

fn show(listed: &Backups, json: bool) -> anyhow::Result<Exit> {
    if json {
        view::json(&backups::json(listed))?
    } else {
        view::print(&backups::text(listed))?
    }
    Ok(if listed.series.iter().all(|series| series.failure.is_empty()) { Exit::Done } else { Exit::Error })
}

pub enum Subject<'a> {
    Controllers,
    /// With no name, the only one.
    Cluster(Option<&'a str>),
}

/// Has a backup that is on disk counted, for status and alerts.
pub async fn note(subject: Subject<'_>) {
    let tell = async {
        let mut client = client::connect().await?;
        let text = match subject {
            Subject::Controllers => String::new(),
            Subject::Cluster(Some(name)) if !name.is_empty() => name.into(),
            Subject::Cluster(_) => {
                let mut clusters = client.status(StatusRequest::default()).await?.into_inner().clusters;
                clusters.pop().map(|it| format!("{}/{}", it.stack, it.name)).context("the cluster has gone")?
            }
        };
        anyhow::Ok(client.note_backup(Text { text }).await?)
    };
    if let Err(error) = tell.await {
        view::notices(&[format!("the backup is whole, but the controllers have no record of it: {error:#}")]);
    }
}
