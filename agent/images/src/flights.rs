//! Lets callers that want one image at the same time share one transfer.
//!
//! The first caller does the work, within its own future, and the others watch. They take its success, and also its
//! failure if they would have used the same URL. Otherwise, or if it is cancelled, one of them takes over.

use crate::{Cached, Error};
use reqwest::Url;
use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
};
use tokio::sync::watch;

type Outcome = Result<Cached, Error>;

#[derive(Clone, Default)]
struct State {
    /// Bytes done and in all.
    progress: Option<(u64, u64)>,
    outcome: Option<Outcome>,
}

#[derive(Clone)]
struct Flight {
    url: Option<Url>,
    state: watch::Receiver<State>,
}

pub struct Reporter(watch::Sender<State>);

impl Reporter {
    pub fn report(&self, done: u64, total: u64) {
        self.0.send_modify(|state| state.progress = Some((done, total)));
    }
}

#[derive(Default)]
pub struct Flights(Mutex<HashMap<String, Flight>>);

impl Flights {
    /// `key` names the image, and `url` is where this caller would get it.
    pub async fn share<Work: Future<Output = Outcome>>(
        &self,
        key: &str,
        url: Option<&Url>,
        progress: impl Fn(u64, u64),
        work: impl FnOnce(Reporter) -> Work,
    ) -> Outcome {
        // Declared before `lead` and so dropped after it: a watcher that wakes finds the flight gone.
        let (sender, state) = watch::channel(State::default());
        let mine = Flight { url: url.cloned(), state };
        let lead = loop {
            let other = match self.lead_or_join(key, &mine) {
                Role::Lead(lead) => break lead,
                Role::Watch(other) => other,
            };
            let same_url = url.is_some() && other.url == mine.url;
            if let Some(outcome) = follow(other.state, &progress).await.filter(|outcome| outcome.is_ok() || same_url) {
                return outcome;
            }
        };
        let working = async {
            let outcome = work(Reporter(sender.clone())).await;
            drop(lead);
            sender.send_modify(|state| state.outcome = Some(outcome.clone()));
            outcome
        };
        tokio::join!(working, follow(mine.state, &progress)).0
    }

    fn lead_or_join<'a>(&'a self, key: &'a str, mine: &Flight) -> Role<'a> {
        let mut flights = self.lock();
        if let Some(other) = flights.get(key) {
            return Role::Watch(other.clone());
        }
        flights.insert(key.to_owned(), mine.clone());
        Role::Lead(Lead { flights: self, key })
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, Flight>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

enum Role<'a> {
    Lead(Lead<'a>),
    Watch(Flight),
}

struct Lead<'a> {
    flights: &'a Flights,
    key: &'a str,
}

impl Drop for Lead<'_> {
    fn drop(&mut self) {
        self.flights.lock().remove(self.key);
    }
}

/// Passes progress on until the flight ends. There is no outcome if it was cancelled.
async fn follow(mut state: watch::Receiver<State>, progress: impl Fn(u64, u64)) -> Option<Outcome> {
    loop {
        let now = state.borrow_and_update().clone();
        if let Some((done, total)) = now.progress {
            progress(done, total);
        }
        if now.outcome.is_some() {
            return now.outcome;
        }
        state.changed().await.ok()?;
    }
}
