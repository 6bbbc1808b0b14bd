//! Looking for a bridged guest from here too, since its host may have no address on that network.

use super::reports::current_excerpt;
use crate::{Controller, guests, ssh};
use std::time::Duration;
use steading_driver::{Answer, probe};
use steading_model::target::{Outcome, Progress, Ready};
use tokio::time::{Instant, sleep};

/// A host that can see its guest usually needs no help.
const HEAD_START: Duration = Duration::from_secs(3);
const PROBE_PAUSE: Duration = Duration::from_millis(500);

/// The report that the host would have sent, had it seen what the leader has. `None` once the host has stopped waiting.
pub async fn watch(controller: &Controller, host: &str, id: String, generation: u64) -> Option<Progress> {
    let began = Instant::now();
    sleep(HEAD_START).await;
    let is_awaited = |live: &&Progress| live.generation == generation && !live.awaited_address.is_empty();
    let latest = || controller.progress.borrow().get(&id).filter(is_awaited).cloned();
    loop {
        if sees(controller, host, &latest()?).await {
            let (outcome, waited_seconds) = (Outcome::Reached.into(), began.elapsed().as_secs() as u32);
            return latest().map(|live| Progress { outcome, waited_seconds, message: live.remark.clone(), ..live });
        }
        sleep(PROBE_PAUSE).await;
    }
}

async fn sees(controller: &Controller, host: &str, report: &Progress) -> bool {
    let (Some((stack, object)), Ok(address)) =
        (&current_excerpt(controller, host, report), report.awaited_address.parse())
    else {
        return false;
    };
    if !guests::may_dial(object, address) {
        return false;
    }
    let needs_ssh = object.machine().is_some_and(|machine| machine.ready() >= Ready::Ssh);
    let answer = probe(address).await;
    if answer != Answer::Ssh {
        return answer == Answer::Alive && !needs_ssh;
    }
    controller.shortcuts.note(object, address);
    // In another site, another computer may well have that address.
    let is_it =
        stack.facts_of(object).ssh_host_key.is_empty() || ssh::Session::open(controller, stack, object).await.is_ok();
    if !is_it {
        controller.shortcuts.forget(object);
    }
    is_it
}
