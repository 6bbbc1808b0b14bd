//! Keeps one pass running for each stack that has unfinished tasks. Stacks never wait for each other.

use crate::Agent;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use steading_model::target::{Progress, Task};
use tokio_util::sync::CancellationToken;

struct Pass {
    /// ID and generation.
    covers: BTreeSet<(String, u64)>,
    superseded: CancellationToken,
}

fn generations(tasks: &[Task]) -> BTreeSet<(String, u64)> {
    tasks.iter().map(|task| (task.object().id.clone(), task.object().generation)).collect()
}

pub async fn supervise(agent: &Arc<Agent>) {
    let mut assignments = agent.journal.assignments();
    let mut passes: BTreeMap<String, Pass> = BTreeMap::new();
    let mut running = FuturesUnordered::new();
    loop {
        assignments.mark_unchanged();
        let unfinished = agent.journal.unfinished();
        // Its run was cancelled, or its objects were forgotten.
        passes
            .iter()
            .filter(|(stack, _)| !unfinished.contains_key(*stack))
            .for_each(|(_, pass)| pass.superseded.cancel());
        for (stack, tasks) in unfinished {
            let covers = generations(&tasks);
            match passes.get(&stack) {
                Some(pass) if covers.is_subset(&pass.covers) => {}
                // The new pass begins when this one has ended, so two never interleave.
                Some(pass) => pass.superseded.cancel(),
                None => {
                    let superseded = CancellationToken::new();
                    passes.insert(stack.clone(), Pass { covers, superseded: superseded.clone() });
                    running.push(async move {
                        let sink = |progress: &Progress| agent.journal.report(progress);
                        steading_driver::converge(&*agent.driver, &tasks, &sink, &superseded).await;
                        stack
                    });
                }
            }
        }
        tokio::select! {
            _ = assignments.changed() => {}
            Some(stack) = running.next() => drop(passes.remove(&stack)),
        }
    }
}
