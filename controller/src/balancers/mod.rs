//! The leader does a load balancer's work, as it does a cluster's.
//!
//! `picture` says what a balancer should be doing now, and [`Balancer::follow`] has `haproxy` or `octavia` do it and
//! returns a `sight`. Anyone may call that at any time, so a new leader needs nothing from the old.
//!
//! `converge` is a balancer's step in a run. `usher` is what a turn means for balancers, whoever gives it.

mod converge;
mod haproxy;
mod octavia;
mod picture;
mod sight;
mod status;
mod usher;

pub use converge::discharge;
pub use status::summary;
pub use usher::Usher;

use crate::Controller;
use crate::clusters::wait::{Fault, Result};
use crate::state::is_unsettled;
use picture::Picture;
use sight::Sight;
use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError};
use std::time::Duration;
use steading_model::state::command::{Kind, Record};
use steading_model::state::{Stack, State};
use steading_model::target::{Object, Outcome, Progress};
use tokio::sync::Mutex;

/// What spares the leader from doing things twice, by balancer ID.
#[derive(Default)]
pub struct Balancers(std::sync::Mutex<BTreeMap<String, Arc<Memory>>>);

#[derive(Default)]
struct Memory {
    /// What all of it was last made to do. Whoever changes the balancer holds the lock.
    applied: Mutex<Option<Picture>>,
    glance: status::Glance,
}

#[derive(Clone)]
struct Balancer<'a> {
    controller: &'a Controller,
    stack: String,
    id: String,
    name: String,
    memory: Arc<Memory>,
}

impl<'a> Balancer<'a> {
    fn new(controller: &'a Controller, object: &Object) -> Self {
        let mut all = controller.balancers.0.lock().unwrap_or_else(PoisonError::into_inner);
        let Object { stack, id, name, .. } = object.clone();
        Self { controller, memory: all.entry(id.clone()).or_default().clone(), stack, id, name }
    }

    fn forget(&self) {
        self.controller.balancers.0.lock().unwrap_or_else(PoisonError::into_inner).remove(&self.id);
    }

    fn find<'s>(&self, state: &'s State) -> Result<(&'s Stack, &'s Object)> {
        let found = state.stack(&self.stack).and_then(|it| Some((it, it.target().objects.get(&self.id)?)));
        let gone = || Fault::NotYet(format!("load balancer {} is being deleted or handed back", self.name));
        found.filter(|(_, object)| !object.is_leaving()).ok_or_else(gone)
    }

    async fn picture(&self) -> Result<Picture> {
        let state = self.controller.store.latest();
        let (stack, object) = self.find(&state)?;
        let mut picture = Picture::of(&state, stack, object);
        picture.locate(self.controller, &state, stack).await;
        Ok(picture)
    }

    /// Makes it do what it should, as far as it can be reached.
    async fn follow(&self) -> Result<Sight> {
        let mut applied = self.memory.applied.lock().await;
        *applied = None;
        let picture = self.picture().await?;
        let reports = match picture.wanted.octavia() {
            Some(_) => vec![(octavia::NAME.into(), octavia::apply(self.controller, &picture).await)],
            None => haproxy::apply(self.controller, &picture).await,
        };
        let sight = Sight { picture, reports };
        *applied = sight.all_answer().is_ok().then(|| sight.picture.clone());
        let state = self.controller.store.latest();
        let (stack, object) = self.find(&state)?;
        if sight.answers().next().is_some() && !stack.facts_of(object).created && is_unsettled(stack, object) {
            record(self.controller, Progress { created: true, ..progress_of(object) }).await?;
        }
        Ok(sight)
    }

    /// Changes nothing. Each of its machines gets `limit` to answer.
    async fn look(&self, limit: Duration) -> Result<Sight> {
        let picture = self.picture().await?;
        let reports = match picture.wanted.octavia() {
            Some(_) => vec![(octavia::NAME.into(), within(limit, octavia::look(self.controller, &picture)).await)],
            None => haproxy::look(self.controller, &picture, limit).await,
        };
        Ok(Sight { picture, reports })
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Fault::NotYet(format!("no answer in {} s", limit.as_secs()));
    tokio::time::timeout(limit, work).await.map_err(late)?
}

fn progress_of(Object { id, stack, generation, .. }: &Object) -> Progress {
    Progress { id: id.clone(), stack: stack.clone(), generation: *generation, ..Default::default() }
}

async fn record(controller: &Controller, report: Progress) -> Result<()> {
    let ended = (report.outcome() != Outcome::Pending).then(|| report.id.clone());
    controller.store.write(Kind::Record(Record { reports: vec![report], ..Default::default() })).await?;
    controller.progress.send_if_modified(|all| ended.is_some_and(|id| all.remove(&id).is_some()));
    Ok(())
}
