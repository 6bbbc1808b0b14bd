//! Workers, each a thread with a log and an outcome.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::call::Call;
use crate::cluster::{held, unix_time};
use crate::error::Result;
use crate::faults::Stage;

pub struct Task {
    pub node: String,
    pub kind: &'static str,
    pub id: String,
    pub who: String,
    pub pid: usize,
    pub pstart: u64,
    pub started: u64,
    /// The VM that the work is for, which for a clone is not the one in `id`.
    pub subject: Option<u32>,
    killed: AtomicBool,
    cancelled: AtomicBool,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    log: Vec<String>,
    warnings: usize,
    /// The exit status, and when it came.
    end: Option<(String, u64)>,
}

/// A task as tests see it.
#[derive(Debug, Clone, serde::Serialize)]
pub struct TaskReport {
    pub upid: String,
    pub kind: &'static str,
    pub vmid: Option<u32>,
    /// `None` while it runs.
    pub exit_status: Option<String>,
    pub log: Vec<String>,
}

pub fn is_success(exit_status: &str) -> bool {
    exit_status == "OK" || exit_status.starts_with("WARNINGS: ")
}

impl Task {
    pub fn upid(&self) -> String {
        let Self { node, pid, pstart, started, kind, id, who, .. } = self;
        format!("UPID:{node}:{pid:08X}:{pstart:08X}:{started:08X}:{kind}:{id}:{who}:")
    }

    pub fn log(&self, line: String) {
        if !self.is_killed() {
            held(&self.progress).log.push(line);
        }
    }

    pub fn count_warning(&self) {
        held(&self.progress).warnings += 1;
    }

    pub fn end(&self) -> Option<(String, u64)> {
        held(&self.progress).end.clone()
    }

    pub fn report(&self) -> TaskReport {
        let progress = held(&self.progress);
        let exit_status = progress.end.clone().map(|(status, _)| status);
        TaskReport { upid: self.upid(), kind: self.kind, vmid: self.subject, exit_status, log: progress.log.clone() }
    }

    pub fn kill(&self) {
        self.killed.store(true, Ordering::SeqCst);
    }

    pub fn is_killed(&self) -> bool {
        self.killed.load(Ordering::SeqCst)
    }

    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::SeqCst);
    }

    pub fn take_cancellation(&self) -> bool {
        self.cancelled.swap(false, Ordering::SeqCst)
    }

    fn finish(&self, outcome: Result<()>) -> String {
        let warnings = held(&self.progress).warnings;
        let status = match outcome {
            _ if self.is_killed() => "unexpected status".to_owned(),
            Err(error) => error.to_string().replace('\n', " "),
            Ok(()) if warnings > 0 => format!("WARNINGS: {warnings}"),
            Ok(()) => "OK".to_owned(),
        };
        self.log(if is_success(&status) { format!("TASK {status}") } else { format!("TASK ERROR: {status}") });
        held(&self.progress).end = Some((status.clone(), unix_time()));
        status
    }
}

impl Call {
    /// Starts a worker and answers with its UPID.
    pub fn fork(
        &self,
        kind: &'static str,
        id: impl ToString,
        work: impl FnOnce(&Call) -> Result<()> + Send + 'static,
    ) -> Result<Value> {
        self.alive()?;
        let mut state = self.cluster.state();
        let task = Arc::new(Task {
            node: self.node.clone(),
            kind,
            id: id.to_string(),
            who: self.who.clone(),
            pid: 1000 + state.tasks.len(),
            pstart: 100_000 + self.cluster.started.elapsed().as_millis() as u64 / 10,
            started: unix_time(),
            subject: self.number("newid").or(self.number("vmid")),
            killed: AtomicBool::new(false),
            cancelled: AtomicBool::new(false),
            progress: Mutex::default(),
        });
        state.tasks.push(task.clone());
        drop(state);

        let upid = task.upid();
        let worker = Call { task: Some(task.clone()), ..self.clone() };
        let run = move || {
            let outcome = worker.reach(Stage::Begun).and_then(|()| work(&worker));
            task.finish(outcome.and_then(|()| worker.reach(Stage::Done)))
        };
        match &self.terminal {
            Some(terminal) => match run().as_str() {
                "OK" => {}
                status => match status.strip_prefix("WARNINGS: ") {
                    Some(count) => held(terminal).stderr += &format!("Task finished with {count} warning(s)!\n"),
                    None => held(terminal).stderr += &format!("{status}\n"),
                },
            },
            None => drop(std::thread::spawn(run)),
        }
        Ok(upid.into())
    }

    pub fn find_task(&self, upid: &str) -> Option<Arc<Task>> {
        self.cluster.state().tasks.iter().find(|task| task.upid() == upid).cloned()
    }

    /// Waits some simulated seconds for a forked task: null if it succeeds by then, and its UPID if it still runs.
    pub fn linger(&self, upid: Value, seconds: Option<f64>) -> Result<Value> {
        let (Some(seconds), Some(task)) = (seconds, upid.as_str().and_then(|upid| self.find_task(upid))) else {
            return Ok(upid);
        };
        self.wait_for(self.cluster.scaled(seconds), || task.end().is_some())?;
        match task.end() {
            None => Ok(upid),
            Some((status, _)) if is_success(&status) => Ok(Value::Null),
            Some((status, _)) => fail!("{status}"),
        }
    }
}
