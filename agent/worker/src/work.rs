//! Keeps one pass running for each stack that has unfinished tasks. Stacks never wait for each other.

use crate::Worker;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};
use steading_model::target::{Outcome, Progress, Task};
use tokio_util::sync::CancellationToken;

/// ID and generation.
type Generations = BTreeSet<(String, u64)>;

struct Pass {
    /// Its tasks that have no outcome yet.
    open: Arc<Mutex<Generations>>,
    superseded: CancellationToken,
}

fn generations(tasks: &[Task]) -> Generations {
    tasks.iter().map(|task| (task.object().id.clone(), task.object().generation)).collect()
}

pub async fn supervise(worker: &Arc<Worker>) {
    let mut assignments = worker.journal.assignments();
    let mut passes: BTreeMap<String, Pass> = BTreeMap::new();
    let mut running = FuturesUnordered::new();
    loop {
        assignments.mark_unchanged();
        let unfinished = worker.journal.unfinished();
        // Work was added, changed, cancelled or forgotten. The new pass begins when this one has ended.
        for (stack, pass) in &passes {
            if *pass.open.lock().unwrap_or_else(PoisonError::into_inner)
                != generations(unfinished.get(stack).map_or(&[], Vec::as_slice))
            {
                pass.superseded.cancel();
            }
        }
        for (stack, tasks) in unfinished {
            let Entry::Vacant(vacant) = passes.entry(stack.clone()) else { continue };
            let (open, superseded) = (Arc::new(Mutex::new(generations(&tasks))), CancellationToken::new());
            vacant.insert(Pass { open: open.clone(), superseded: superseded.clone() });
            running.push(async move {
                let sink = |progress: &Progress| {
                    if progress.outcome() != Outcome::Pending {
                        open.lock()
                            .unwrap_or_else(PoisonError::into_inner)
                            .remove(&(progress.id.clone(), progress.generation));
                    }
                    worker.journal.report(progress);
                };
                steading_driver::converge(&*worker.driver, &tasks, &sink, &superseded).await;
                stack
            });
        }
        tokio::select! {
            _ = assignments.changed() => {}
            Some(stack) = running.next() => drop(passes.remove(&stack)),
        }
    }
}
