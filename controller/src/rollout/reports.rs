//! What an agent reports: progress is kept in memory, and outcomes are committed once the leader has done its part.

use super::{booted, lookout};
use crate::host_clock::HostClock;
use crate::links::Agent;
use crate::state::{is_to_boot, subject, unpinned_url};
use crate::{Controller, chronicle};
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use std::collections::BTreeSet;
use steading_model::state::{Stack, State, command};
use steading_model::target::{Activity, Object, Outcome, Progress, Span};
use steading_proto::daemon::now_ms;
use steading_proto::rpc::Empty;
use tokio::sync::Notify;

/// Reports that arrive during one commit go into the next one together.
const REPORTS_PER_COMMIT: usize = 256;

/// ID and generation.
type Key = (String, u64);

enum Event {
    /// With the machine's report, if it was seen from here.
    LookoutEnded(Key, Option<Box<Progress>>),
    FirstBootEnded(Key, anyhow::Result<()>),
}

struct Desk<'a> {
    controller: &'a Controller,
    host: &'a str,
    errands: FuturesUnordered<BoxFuture<'a, Event>>,
    looked_for: BTreeSet<Key>,
    booting: BTreeSet<Key>,
    /// Seen from here first, so the agent is still waiting for them.
    overtaken: BTreeSet<Key>,
}

/// `overtaken` is notified when the agent must be told of an outcome.
pub async fn take(controller: &Controller, host: &str, mut agent: Agent, overtaken: &Notify) -> anyhow::Result<()> {
    let mut batches = agent.watch(Empty {}).await?.into_inner().ready_chunks(REPORTS_PER_COMMIT);
    let mut clock = HostClock::default();
    let mut desk = Desk {
        controller,
        host,
        errands: FuturesUnordered::new(),
        looked_for: BTreeSet::new(),
        booting: BTreeSet::new(),
        overtaken: BTreeSet::new(),
    };
    loop {
        tokio::select! {
            batch = batches.next() => {
                let batch = batch.ok_or_else(|| anyhow::anyhow!("the agent closed the connection"))?;
                let batch = batch.into_iter().collect::<Result<Vec<_>, _>>()?;
                desk.take(batch.into_iter().flat_map(|report| clock.translate(report, now_ms())).collect()).await?;
            }
            Some(event) = desk.errands.next() => {
                let key = desk.finish(event).await?;
                if !desk.booting.contains(&key) && desk.overtaken.remove(&key) {
                    overtaken.notify_one();
                }
            }
        }
    }
}

impl Desk<'_> {
    async fn finish(&mut self, event: Event) -> anyhow::Result<Key> {
        match event {
            Event::LookoutEnded(key, seen) => {
                self.looked_for.remove(&key);
                if let Some(report) = seen {
                    self.take(vec![*report]).await?;
                    self.overtaken.insert(key.clone());
                }
                Ok(key)
            }
            Event::FirstBootEnded(key, recorded) => {
                self.booting.remove(&key);
                recorded.map(|()| key)
            }
        }
    }

    async fn take(&mut self, reports: Vec<Progress>) -> anyhow::Result<()> {
        let store = &self.controller.store;
        let news: Vec<_> = store.peek(|state| reports.into_iter().filter_map(|it| self.sort(state, it)).collect());
        if news.is_empty() { Ok(()) } else { record(self.controller, self.host, news, false).await }
    }

    /// Returns what of it belongs in Raft.
    fn sort(&mut self, state: &State, mut report: Progress) -> Option<Progress> {
        let (controller, host, key) = (self.controller, self.host, (report.id.clone(), report.generation));
        let (stack, object) = subject(state, host, &report)?;
        let facts = stack.facts_of(object);
        if report.generation != object.generation {
            return (report.created && !facts.created).then_some(report);
        }
        crate::clouds::explain_wait(stack.target(), object, &mut report);
        let is_told = report.first_boot_result.is_some();
        if self.overtaken.contains(&key) && !is_told {
            return None;
        }
        let awaits_first_boot = is_to_boot(object) && (report.new_disk || !facts.booted);
        if awaits_first_boot && report.outcome() == Outcome::Reached {
            if !is_told {
                begin_configuring(&mut report.spans);
            }
            if self.booting.insert(key.clone()) || is_told {
                let waiting = booted::await_and_record(controller, host, report.clone());
                self.errands.push(waiting.map(|recorded| Event::FirstBootEnded(key, recorded)).boxed());
            }
            report.set_outcome(Outcome::Pending);
            (report.message, report.awaited_address) = ("waiting for cloud-init to finish".into(), String::new());
        } else if report.outcome() == Outcome::Pending
            && report.created
            && !report.awaited_address.is_empty()
            && self.looked_for.insert(key.clone())
        {
            let watching = lookout::watch(controller, host, report.id.clone(), report.generation);
            self.errands.push(watching.map(|seen| Event::LookoutEnded(key, seen.map(Box::new))).boxed());
        }
        controller.progress.send_modify(|all| drop(all.insert(report.id.clone(), report.clone())));

        let pins = !report.image_digest.is_empty()
            && unpinned_url(object).is_some_and(|url| !stack.image_digests.contains_key(url));
        let has_uncreated_disk = || {
            let mut disks = object.machine().into_iter().flat_map(|machine| &machine.extra_disks);
            disks.any(|disk| stack.facts.get(&disk.id).is_some_and(|facts| !facts.created))
        };
        let creates = report.created && (!facts.complete || has_uncreated_disk());
        (report.outcome() != Outcome::Pending || creates || pins).then_some(report)
    }
}

/// From the end of the host's work, the wait is for first boot.
fn begin_configuring(spans: &mut Vec<Span>) {
    let Some(last) = spans.last_mut() else { return };
    if last.ended_ms == 0 {
        last.ended_ms = now_ms();
    }
    let began_ms = last.ended_ms;
    spans.push(Span { activity: Activity::Configuring.into(), began_ms, ended_ms: 0 });
}

/// The object that a report is about, while that very generation awaits its outcome.
pub fn current<'a>(state: &'a State, host: &str, report: &Progress) -> Option<(&'a Stack, &'a Object)> {
    subject(state, host, report).filter(|(_, object)| object.generation == report.generation)
}

/// As [`current`], with no hold on the state.
pub fn current_excerpt(controller: &Controller, host: &str, report: &Progress) -> Option<(Stack, Object)> {
    controller.store.peek(|state| current(state, host, report).map(|(stack, it)| crate::guests::excerpt(stack, it)))
}

pub async fn record(
    controller: &Controller,
    host: &str,
    reports: Vec<Progress>,
    conclusive: bool,
) -> anyhow::Result<()> {
    chronicle::log_outcomes(&controller.store.latest(), host, &reports);
    let finished: Vec<_> =
        reports.iter().filter(|report| report.outcome() != Outcome::Pending).map(|report| report.id.clone()).collect();
    controller.store.write(command::Kind::Record(command::Record { host: host.into(), reports, conclusive })).await?;
    controller.progress.send_modify(|all| finished.iter().for_each(|id| drop(all.remove(id))));
    Ok(())
}
