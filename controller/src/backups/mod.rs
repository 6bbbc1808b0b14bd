//! Scheduled backups of the controllers' state and of each cluster's etcd, which the leader writes to its own folder.
//! They are encrypted to public keys, so no controller can open one.

mod folder;
#[cfg(test)]
mod tests;

pub use folder::AGE_START;

use crate::clusters::{Cluster, SnapshotCheck, Work};
use crate::state::clusters::members;
use crate::{Controller, versions};
use anyhow::{Context, anyhow};
use folder::Shelf;
use futures::TryStreamExt;
use futures::future::join_all;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use steading_model::BACKUPS;
use steading_model::state::{BackupSchedule, Stack, State, command};
use steading_model::target::{Object, cluster::Distribution};
use steading_proto::daemon::now;
use steading_proto::files::Format;
use steading_proto::identity::controller_set;
use steading_proto::link::versions::Later;
use steading_proto::rpc::{Backup, Backups, backups::Series};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tonic::Status;

pub const BACKUP: Format = Format { kind: "backup", version: 1 };

/// In seconds. New clusters and jumps of the clock are noticed this soon.
const LONGEST_SLEEP: i64 = 60;
const RETRY_SECONDS: i64 = 300;
/// A share or a node can hang for good.
const STALL: Duration = Duration::from_secs(600);

/// How the series stand, by stem.
type Notes = watch::Sender<BTreeMap<String, Note>>;

/// The leader's notes. They are replaced to make it begin afresh, so that what it was doing cannot end up in the new.
#[derive(Default)]
pub struct Memory(watch::Sender<Notes>);

#[derive(Clone)]
struct Note {
    series: Series,
    due: i64,
}

struct Subject {
    stem: String,
    /// `STACK/NAME`, or empty for the controllers' own state.
    name: String,
    id: String,
}

/// `path` is for messages.
pub fn decode_backup(bytes: &[u8], path: &Path) -> anyhow::Result<Backup> {
    let backup = BACKUP.decode(bytes, path)?;
    let is_whole = BACKUP.encode(&backup).len() >= bytes.len();
    is_whole.then_some(backup).ok_or(Later).with_context(|| format!("cannot use {}", path.display()))
}

pub async fn take(controller: &Controller) -> Result<Backup, Status> {
    let state = Some(Arc::unwrap_or_clone(controller.store.read().await?));
    Ok(Backup { state, sealing_key: controller.settings.borrow().sealing_key.clone() })
}

/// Also has what has failed tried again at once.
pub async fn schedule(controller: &Controller, mut schedule: BackupSchedule) -> Result<(), Status> {
    versions::require(controller, &*controller.store.read().await?, [BACKUPS]).map_err(Status::failed_precondition)?;
    schedule.recipients.sort();
    schedule.recipients.dedup();
    if !schedule.folder.is_empty() {
        check(&schedule).map_err(Status::invalid_argument)?;
    }
    controller.store.write(command::Kind::ScheduleBackups(schedule)).await?;
    controller.backups.0.send_replace(Notes::default());
    Ok(())
}

fn check(schedule: &BackupSchedule) -> Result<(), String> {
    if !Path::new(&schedule.folder).is_absolute() {
        return Err("the folder is on the controllers, so give its whole path".into());
    }
    if schedule.every_seconds == 0 || schedule.keep == 0 {
        return Err("neither the interval nor the number to keep can be 0".into());
    }
    folder::encryptor(schedule).map(drop)
}

/// It reads no folder. Only a leader's answer means anything.
pub fn overview(controller: &Controller, state: &State) -> Backups {
    let notes = controller.backups.0.borrow().clone();
    let series = |subject: Subject| match notes.borrow().get(&subject.stem) {
        Some(note) => note.series.clone(),
        None => Series { cluster: subject.name, pending: true, ..Default::default() },
    };
    Backups {
        schedule: state.backup_schedule.clone(),
        controller: controller.name.clone(),
        series: subjects(state).into_iter().map(series).collect(),
    }
}

/// Why this controller could not write them, should it come to lead.
pub async fn obstacle(schedule: BackupSchedule) -> Option<String> {
    on_shelf(&Shelf { schedule, stem: "steading-trial".into() }, Shelf::begin).await.err().map(|why| why.to_string())
}

/// None after a recovery until it is resumed: it may be a trial, which must not push the real backups out.
fn subjects(state: &State) -> Vec<Subject> {
    if state.backup_schedule.is_none() || state.paused {
        return Vec::new();
    }
    // Other controllers, and a later cluster of the same name, may use the same folder.
    let set = format!("steading-{:.8}", controller_set(&state.ca_certificate));
    let own = Subject { stem: format!("{set}-controllers"), name: String::new(), id: String::new() };
    let clusters = state.all_stacks().flat_map(|stack| {
        stack.target().objects.values().filter(|object| has_running_etcd(stack, object)).map(|object| Subject {
            stem: format!("{set}-etcd-{}.{}.{}", object.stack, object.name, object.short_id()),
            name: format!("{}/{}", object.stack, object.name),
            id: object.id.clone(),
        })
    });
    std::iter::once(own).chain(clusters).collect()
}

fn has_running_etcd(stack: &Stack, object: &Object) -> bool {
    let Some(cluster) = object.cluster().filter(|_| !object.is_leaving()) else { return false };
    let facts = stack.cluster_facts(&object.id);
    matches!(cluster.distribution, Some(Distribution::Talos(_) | Distribution::K0s(_)))
        && facts.bootstrapped
        && facts.restore.is_none()
        && members(stack.target(), &object.id).filter_map(Object::machine).any(|machine| machine.is_to_run())
}

pub async fn keep_backing_up(controller: &Controller) {
    // A schedule that an earlier leader has ended must not be followed.
    while controller.store.read().await.is_err() {
        sleep(Duration::from_secs(1)).await;
    }
    controller.backups.0.send_replace(Notes::default());
    let mut memory = controller.backups.0.subscribe();
    loop {
        let notes = memory.borrow_and_update().clone();
        tokio::select! {
            () = round(controller, &notes) => {}
            _ = memory.changed() => {}
        }
    }
}

/// Takes those that are due, and waits for the next.
async fn round(controller: &Controller, notes: &Notes) {
    let (schedule, subjects) = {
        let state = controller.store.latest();
        (state.backup_schedule.clone().unwrap_or_default(), subjects(&state))
    };
    let every = i64::try_from(schedule.every_seconds).unwrap_or(i64::MAX);
    let tend = |subject: Subject| {
        let shelf = Shelf { schedule: schedule.clone(), stem: subject.stem.clone() };
        async move {
            let due = notes.borrow().get(&subject.stem).map(|note| note.due);
            if let Some(due) = due.filter(|due| (1..=every).contains(&(due - now()))) {
                return due;
            }
            let note = tend(controller, &subject, &shelf, every).await;
            notes.send_modify(|notes| drop(notes.insert(subject.stem, note.clone())));
            note.due
        }
    };
    let next = join_all(subjects.into_iter().map(tend)).await.into_iter().min().unwrap_or(i64::MAX);
    sleep(Duration::from_secs((next - now()).clamp(1, LONGEST_SLEEP).unsigned_abs())).await;
}

async fn tend(controller: &Controller, subject: &Subject, shelf: &Shelf, every: i64) -> Note {
    let list = async || on_shelf(shelf, |shelf| shelf.list(now())).await.unwrap_or_default();
    let due_after = |kept: &[folder::Kept]| {
        kept.iter().rfind(|it| it.has_current_keys).map_or(0, |newest| newest.taken.saturating_add(every))
    };
    let (mut kept, mut failure) = (list().await, String::new());
    if due_after(&kept) <= now() {
        if let Err(error) = write(controller, subject, shelf).await {
            failure = format!("{error:#}");
            tracing::warn!(cluster = subject.name, "a scheduled backup has failed: {failure}");
        }
        kept = list().await;
    }
    let due = due_after(&kept).max(if failure.is_empty() { 0 } else { now() + RETRY_SECONDS.min(every) });
    let (file, taken) = kept.last().map(|it| (it.path.display().to_string(), it.taken)).unwrap_or_default();
    let count = kept.len() as u32;
    Note { series: Series { cluster: subject.name.clone(), file, taken, count, failure, pending: false }, due }
}

async fn write(controller: &Controller, subject: &Subject, shelf: &Shelf) -> anyhow::Result<()> {
    let mut draft = on_shelf(shelf, Shelf::begin).await?;
    if let Some((stack, _)) = subject.name.split_once('/') {
        let cluster = Cluster::open(controller, &controller.store.latest(), stack, &subject.id)?;
        let (work, mut check) = (Work::on(&cluster)?, SnapshotCheck::default());
        let stalled = |_| anyhow!("the snapshot has stopped arriving");
        let mut snapshot = timeout(STALL, work.back_up()).await.map_err(stalled)??;
        while let Some(bytes) = timeout(STALL, snapshot.try_next()).await.map_err(stalled)?? {
            check.update(&bytes);
            draft = on_shelf(shelf, move |_| draft.write(&bytes)).await?;
        }
        check.finish().context("the snapshot did not arrive whole")?;
    } else {
        let backup = take(controller).await.map_err(|status| anyhow!("{}", status.message()))?;
        draft = on_shelf(shelf, move |_| draft.write(&BACKUP.encode(&backup))).await?;
    }
    on_shelf(shelf, |shelf| shelf.finish(draft, now())).await?;
    let stack = subject.name.split('/').next().unwrap_or_default().into();
    // It is there, whether or not the metrics hear of it.
    let _ =
        controller.store.write(command::Kind::NoteBackup(command::NoteBackup { stack, id: subject.id.clone() })).await;
    Ok(())
}

async fn on_shelf<T: Send + 'static>(
    shelf: &Shelf,
    work: impl FnOnce(&Shelf) -> std::io::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    let (own, folder) = (shelf.clone(), &shelf.schedule.folder);
    let done = timeout(STALL, tokio::task::spawn_blocking(move || work(&own))).await;
    done.map_err(|_| anyhow!("{folder} does not answer"))??.map_err(|error| anyhow!(folder::explain(folder, &error)))
}
