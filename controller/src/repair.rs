//! `drift: repair`. The leader watches such stacks, and commits a plan when there is something to mend.

use crate::state::is_unsettled;
use crate::{Controller, clouds, guests, random};
use futures::future::join_all;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use steading_model::inventory::Query;
use steading_model::state::{Impact, Proposal, RunState, Stack, State, command};
use steading_planner::{Operation, World};
use tokio::time::{Instant, sleep};

const LOOK_INTERVAL: Duration = Duration::from_secs(3);
/// For a stack with something in a cloud, whose API is shared and often rationed.
const CLOUD_LOOK_INTERVAL: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// Drift that comes back sooner is taken for the same, such as a guest that shuts down whenever it is started.
const LASTING: Duration = Duration::from_secs(600);
const READY_TIMEOUT_SECONDS: u32 = 600;
const AUTHOR: &str = "drift repair";

/// The latest of a stack's repairs in a row.
struct Repair {
    run: u64,
    began: Instant,
    /// How long the next must wait after it.
    pause: Duration,
}

impl Repair {
    fn after(last: Option<&Self>, run: u64, now: Instant) -> Self {
        let recurs = last.filter(|last| now < last.began + last.pause + LASTING);
        Self { run, began: now, pause: recurs.map_or(LOOK_INTERVAL, |last| LONGEST_PAUSE.min(2 * last.pause)) }
    }
}

pub async fn keep_mending(controller: &Controller) {
    let mut repairs = BTreeMap::<String, Repair>::new();
    let mut clouds_seen = Instant::now();
    loop {
        sleep(LOOK_INTERVAL).await;
        let is_clouds_turn = clouds_seen.elapsed() >= CLOUD_LOOK_INTERVAL;
        if is_clouds_turn {
            clouds_seen = Instant::now();
        }
        let state = controller.store.latest();
        // Someone else's run is a fresh start.
        repairs.retain(|name, repair| state.stack(name).is_some_and(|stack| stack.run == repair.run));
        let is_due = |(name, stack): &(&String, &Stack)| {
            (is_clouds_turn || stack.target().clouds.is_empty())
                && is_watched(&state, stack)
                && repairs.get(*name).is_none_or(|last| last.began.elapsed() >= last.pause)
        };
        let mending =
            state.stacks.iter().map(|(name, stack)| (name, &**stack)).filter(is_due).map(|(name, stack)| async {
                let run = mend(controller, &state, stack).await?;
                Some((name.clone(), run))
            });
        for (name, run) in join_all(mending).await.into_iter().flatten() {
            let repair = Repair::after(repairs.get(&name), run, Instant::now());
            repairs.insert(name, repair);
        }
    }
}

fn is_watched(state: &State, stack: &Stack) -> bool {
    let target = stack.target();
    let is_busy = || {
        state.run(stack.run).is_some_and(|run| run.state() == RunState::Running)
            || target.objects.values().any(|object| is_unsettled(stack, object))
    };
    target.repair_drift && !target.destroyed && !state.paused && !is_busy()
}

/// The run that it has begun, if any. A plan from a state that is out of date is refused at the commit.
async fn mend(controller: &Controller, state: &State, stack: &Stack) -> Option<u64> {
    let name = &stack.target().name;
    let is_quiet = || controller.snapshots.try_write().is_ok();
    is_quiet().then_some(())?;
    let proposal = plan(controller, state, stack).await.filter(|_| is_quiet())?;
    let accept = command::Accept {
        proposal: Some(Proposal { command: "repair".into(), ..proposal }),
        author: AUTHOR.into(),
        ready_timeout_seconds: READY_TIMEOUT_SECONDS,
    };
    let written = controller.store.write(command::Kind::Accept(accept)).await;
    written.inspect_err(|error| tracing::warn!(stack = name, "cannot repair drift: {error}")).ok()
}

async fn plan(controller: &Controller, state: &State, stack: &Stack) -> Option<Proposal> {
    let name = &stack.target().name;
    let hosts = guests::hosts_of(state, stack).into_iter().chain(clouds::of(stack)).collect();
    let query = Query { for_plan: false, ..steading_planner::query(name, None, state) };
    let plan_on = async |hosts: BTreeSet<String>| {
        let inventories = clouds::survey(controller, state, hosts, &query).await;
        let world = World { state, inventories: &inventories };
        let proposal = steading_planner::operate(name, Operation::Repair, false, world, random()).ok()?.proposal;
        Some(proposal).filter(|proposal| !proposal.changes.is_empty())
    };
    plan_on(hosts).await?;
    // A machine that seems stopped may have been migrated by hand to any other host.
    let proposal = plan_on(state.hosts.keys().cloned().chain(clouds::of(stack)).collect()).await?;
    // Nobody has consented to anything more.
    let is_harmless = proposal.changes.iter().all(|change| change.impact() != Impact::Destroy);
    is_harmless.then_some(proposal)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repairs_that_do_not_last_come_ever_more_rarely_until_one_does() {
        let mut repair = Repair::after(None, 1, Instant::now());
        for _ in 0..20 {
            let next = Repair::after(Some(&repair), 1, repair.began + repair.pause);
            assert!(next.pause > repair.pause || next.pause == LONGEST_PAUSE);
            repair = next;
        }
        assert_eq!(Repair::after(Some(&repair), 1, repair.began + repair.pause + LASTING).pause, LOOK_INTERVAL);
    }
}
