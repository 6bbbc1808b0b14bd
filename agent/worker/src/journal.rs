//! The assignment that this host has accepted, and how far it has come with it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use steading_model::target::{Assignment, Object, Outcome, Progress, Task};
use steading_proto::daemon::chain;
use steading_proto::files::{FileError, Format};
use steading_proto::rpc::{self, Build};
use tokio::sync::{Mutex, Notify, watch};

const FORMAT: Format = Format { kind: "journal", version: 1 };

#[derive(Debug, thiserror::Error)]
pub enum AcceptError {
    #[error("the assignment is from other controllers than those that enrolled this host")]
    Stranger,
    #[error("assignment {offered:?} is older than {held:?}, which this host has accepted already")]
    Superseded { offered: (u64, u64), held: (u64, u64) },
    #[error("this agent is {0}; upgrade it")]
    Lacks(String),
    #[error(transparent)]
    File(#[from] FileError),
}

pub struct Journal {
    /// Locked while the file is written, so that an older content never lands on a newer.
    path: Mutex<Option<PathBuf>>,
    controller_set: String,
    assignment: watch::Sender<Arc<Assignment>>,
    /// By object ID.
    progress: watch::Sender<BTreeMap<String, Progress>>,
    unsaved: Notify,
}

impl Journal {
    pub fn open(path: PathBuf, controller_set: String) -> Result<Self, FileError> {
        let stored: rpc::Journal = FORMAT.read(&path)?.unwrap_or_default();
        // What other controllers once asked of this folder is not to be carried out.
        let stored = Some(stored)
            .filter(|stored| stored.assignment.as_ref().is_some_and(|held| held.controller_set == controller_set));
        let rpc::Journal { assignment, progress } = stored.unwrap_or_default();
        Ok(Self {
            path: Mutex::new(Some(path)),
            assignment: watch::Sender::new(Arc::new(assignment.unwrap_or_default())),
            progress: watch::Sender::new(progress),
            ..Self::in_memory(controller_set)
        })
    }

    /// For the leader, who has the assignment in Raft, and may not write first-boot data to its disk unsealed.
    pub fn in_memory(controller_set: String) -> Self {
        Self {
            path: Mutex::default(),
            controller_set,
            assignment: watch::Sender::default(),
            progress: watch::Sender::default(),
            unsaved: Notify::new(),
        }
    }

    /// Nothing is done about an assignment until it is on the disk.
    pub async fn accept(&self, assignment: Assignment) -> Result<(), AcceptError> {
        let path = self.path.lock().await;
        let order = |assignment: &Assignment| (assignment.epoch, assignment.generation);
        let (offered, held) = (order(&assignment), order(&self.assignment.borrow()));
        if assignment.controller_set != self.controller_set {
            return Err(AcceptError::Stranger);
        }
        if offered < held {
            return Err(AcceptError::Superseded { offered, held });
        }
        if let Some(lacking) = Build::own().shortfall(assignment.needs.iter().map(String::as_str)) {
            return Err(AcceptError::Lacks(lacking));
        }
        if let Some(path) = &*path {
            tokio::task::block_in_place(|| FORMAT.write(path, &self.stored(&assignment)))?;
        }
        let open: BTreeMap<_, _> = assignment
            .tasks
            .iter()
            .filter(|task| !task.settled)
            .map(|task| (&task.object().id, task.object().generation))
            .collect();
        self.progress.send_modify(|all| all.retain(|id, progress| open.get(id) == Some(&progress.generation)));
        self.assignment.send_replace(Arc::new(assignment));
        Ok(())
    }

    /// Only outcomes are stored, and first-boot data only until it has been used.
    fn stored(&self, assignment: &Assignment) -> rpc::Journal {
        let (mut assignment, mut progress) = (assignment.clone(), BTreeMap::new());
        for task in &mut assignment.tasks {
            if let Some(outcome) = outcome_of(&self.progress.borrow(), task.object()) {
                progress.insert(outcome.id.clone(), outcome.clone());
                task.first_boot = None;
            }
        }
        rpc::Journal { assignment: Some(assignment), progress }
    }

    /// What is held, with no secret in it.
    pub fn recall(&self) -> rpc::Journal {
        let mut assignment = Assignment::clone(&self.assignment.borrow());
        assignment.tasks.iter_mut().for_each(|task| task.first_boot = None);
        rpc::Journal { assignment: Some(assignment), progress: self.progress.borrow().clone() }
    }

    pub fn report(&self, progress: &Progress) {
        self.progress.send_modify(|all| drop(all.insert(progress.id.clone(), progress.clone())));
        if progress.outcome() != Outcome::Pending {
            self.unsaved.notify_one();
        }
    }

    pub async fn save(&self) -> Result<(), FileError> {
        let locked = self.path.lock().await;
        let Some(path) = &*locked else { return Ok(()) };
        let (path_copy, stored) = (path.clone(), self.stored(&self.assignment.borrow().clone()));
        let written = tokio::task::spawn_blocking(move || FORMAT.write(&path_copy, &stored)).await;
        written.unwrap_or_else(|error| Err(FileError::Write(path.clone(), error.into())))
    }

    /// Outcomes are reported before they are saved. Losing one costs a repeat of work that is found done.
    pub async fn keep_saved(&self) {
        loop {
            self.unsaved.notified().await;
            if let Err(error) = self.save().await {
                tracing::warn!("{}", chain(&error));
            }
        }
    }

    /// The tasks with no outcome yet, by stack.
    pub fn unfinished(&self) -> BTreeMap<String, Vec<Task>> {
        let (assignment, progress) = (self.assignment.borrow().clone(), self.progress.borrow());
        let mut stacks: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for task in
            assignment.tasks.iter().filter(|task| !task.settled && outcome_of(&progress, task.object()).is_none())
        {
            stacks.entry(task.object().stack.clone()).or_default().push(task.clone());
        }
        stacks
    }

    pub fn machine(&self, id: &str) -> Option<Object> {
        self.assignment
            .borrow()
            .tasks
            .iter()
            .map(Task::object)
            .find(|object| object.id == id && object.machine().is_some())
            .cloned()
    }

    pub fn assignments(&self) -> watch::Receiver<Arc<Assignment>> {
        self.assignment.subscribe()
    }

    pub fn progress(&self) -> watch::Receiver<BTreeMap<String, Progress>> {
        self.progress.subscribe()
    }
}

fn outcome_of<'a>(progress: &'a BTreeMap<String, Progress>, object: &Object) -> Option<&'a Progress> {
    progress
        .get(&object.id)
        .filter(|progress| progress.generation == object.generation && progress.outcome() != Outcome::Pending)
}

#[cfg(test)]
mod tests {
    use super::*;
    use steading_model::target::FirstBoot;

    fn assignment(generation: u64) -> Assignment {
        let object = Object { id: "a".into(), stack: "s".into(), generation, ..Default::default() };
        let first_boot = FirstBoot { user_data: "hunter2".into(), ..Default::default() };
        let task = Task { object: Some(object), first_boot: Some(first_boot), ..Default::default() };
        Assignment { controller_set: "ours".into(), generation, tasks: vec![task], ..Default::default() }
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn work_outlives_a_restart_until_it_has_an_outcome_and_its_secrets_no_longer() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("journal");
        let open = || Journal::open(path.clone(), "ours".into()).unwrap();
        let holds_secret = || std::fs::read(&path).unwrap().windows(7).any(|window| window == b"hunter2");
        open().accept(assignment(1)).await.unwrap();
        assert_eq!(open().unfinished()["s"], assignment(1).tasks);
        assert!(holds_secret());

        let journal = open();
        journal.report(&Progress {
            id: "a".into(),
            generation: 1,
            outcome: Outcome::Failed.into(),
            ..Default::default()
        });
        journal.save().await.unwrap();
        assert!(open().unfinished().is_empty() && !holds_secret());

        open().accept(assignment(2)).await.unwrap();
        assert_eq!(open().unfinished()["s"].len(), 1);
        assert!(Journal::open(path.clone(), "others".into()).unwrap().unfinished().is_empty());
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn an_older_a_foreign_or_a_too_demanding_assignment_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let journal = Journal::open(directory.path().join("journal"), "ours".into()).unwrap();
        journal.accept(assignment(5)).await.unwrap();
        assert!(matches!(journal.accept(assignment(4)).await, Err(AcceptError::Superseded { .. })));
        let foreign = Assignment { controller_set: "others".into(), ..assignment(6) };
        assert!(matches!(journal.accept(foreign).await, Err(AcceptError::Stranger)));
        let demanding = Assignment { needs: vec!["teleport".into()], ..assignment(6) };
        assert!(matches!(journal.accept(demanding).await, Err(AcceptError::Lacks(_))));
        journal.accept(Assignment { epoch: 1, ..assignment(1) }).await.unwrap();
    }
}
