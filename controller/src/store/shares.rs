//! Which objects each host has. It is brought up to date one stack at a time, and wakes only the sessions of the hosts
//! that have news, so a commit costs the same however many others there are.

use super::{Scope, Store, rest_after};
use crate::state::{held_among, moves::passage};
use prost::Message;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{MutexGuard, PoisonError};
use steading_model::state::{Stack, State};
use steading_model::target::Object;
use tokio::sync::broadcast::{self, error::TryRecvError};
use tokio::sync::watch;
use tokio::time::Instant;

/// By host: the ID of each of its objects, with a hash of what the host must be told of it.
type Division = BTreeMap<String, Vec<(String, u64)>>;

pub struct Shares {
    scopes: broadcast::Receiver<Scope>,
    /// It is first built when it is first needed, which on a follower is never.
    is_built: bool,
    by_stack: BTreeMap<String, Division>,
    /// By host.
    bells: BTreeMap<String, watch::Sender<()>>,
}

impl Store {
    fn shares(&self) -> MutexGuard<'_, Shares> {
        self.shares.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Rings when the host's share has changed, as long as [`Self::keep_ringing`] runs.
    pub fn bell(&self, host: &str) -> watch::Receiver<()> {
        self.shares().bell(host)
    }

    pub async fn keep_ringing(&self) {
        let mut states = self.subscribe();
        states.mark_changed();
        while states.changed().await.is_ok() {
            let began = Instant::now();
            self.peek(|state| self.shares().catch_up(state));
            rest_after(began).await;
        }
        std::future::pending().await
    }

    /// [`Self::peek`], with the host's objects.
    pub fn peek_at_share<T>(&self, host: &str, look: impl FnOnce(&State, &[(&Stack, &Object)]) -> T) -> T {
        self.peek(|state| {
            let (mut shares, mut share) = (self.shares(), Vec::new());
            shares.catch_up(state);
            for (name, division) in &shares.by_stack {
                let Some((stack, ids)) = state.stack(name).zip(division.get(host)) else { continue };
                share.extend(ids.iter().filter_map(|(id, _)| Some((stack, stack.target().objects.get(id)?))));
            }
            drop(shares);
            look(state, &share)
        })
    }
}

impl Shares {
    pub fn new(scopes: broadcast::Receiver<Scope>) -> Self {
        Self { scopes, is_built: false, by_stack: BTreeMap::new(), bells: BTreeMap::new() }
    }

    fn bell(&mut self, host: &str) -> watch::Receiver<()> {
        self.bells.retain(|_, bell| !bell.is_closed());
        self.bells.entry(host.into()).or_default().subscribe()
    }

    /// No command may be applied meanwhile.
    fn catch_up(&mut self, state: &State) {
        let mut touched = BTreeSet::new();
        loop {
            match self.scopes.try_recv() {
                Ok(Scope::Stacks(names)) => touched.extend(names),
                Ok(Scope::Everything) | Err(TryRecvError::Lagged(_)) => self.is_built = false,
                Err(TryRecvError::Empty | TryRecvError::Closed) => break,
            }
        }
        if !std::mem::replace(&mut self.is_built, true) {
            touched = state.stacks.keys().chain(self.by_stack.keys()).cloned().collect();
        }
        for name in touched {
            let division = state.stack(&name).map(divide).unwrap_or_default();
            self.replace(name, division);
        }
    }

    fn replace(&mut self, stack: String, new: Division) {
        let old = self.by_stack.remove(&stack).unwrap_or_default();
        let changed = new.iter().filter(|(host, share)| old.get(*host) != Some(share)).map(|(host, _)| host);
        let left = old.keys().filter(|host| !new.contains_key(*host));
        changed.chain(left).filter_map(|host| self.bells.get(host)).for_each(|bell| bell.send_replace(()));
        if !new.is_empty() {
            self.by_stack.insert(stack, new);
        }
    }
}

fn divide(stack: &Stack) -> Division {
    let (is_held, mut division) = (held_among(stack), Division::new());
    for object in stack.target().objects.values() {
        // Successes alone are no news to the agent that reported them, but a failure may be a cancellation.
        let has_failed = stack.facts.get(&object.id).is_some_and(|facts| facts.failed);
        let mut gist = DefaultHasher::new();
        (object.encode_to_vec(), has_failed, is_held(object), passage(stack, object)).hash(&mut gist);
        division.entry(object.host.clone()).or_default().push((object.id.clone(), gist.finish()));
    }
    division
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_hosts_with_news_are_woken_and_only_the_stacks_in_scope_are_read() {
        let (scopes, hosts) = (broadcast::Sender::new(1), ["a", "b", "c"]);
        let (mut shares, mut state) = (Shares::new(scopes.subscribe()), State::default());
        let mut bells = hosts.map(|host| shares.bell(host));
        let mut woken = |told: &[&str], change: fn(&mut Stack)| {
            change(state.stacks.entry("s".into()).or_default());
            told.iter().for_each(|name| drop(scopes.send(Scope::Stacks([name.to_string()].into()))));
            shares.catch_up(&state);
            let has_rung = bells.each_mut().map(|bell| bell.borrow_and_update().has_changed());
            hosts.into_iter().zip(has_rung).filter(|(_, has_rung)| *has_rung).map(|(host, _)| host).collect::<String>()
        };
        fn put(stack: &mut Stack, id: &str, host: &str, generation: u64) {
            let object = Object { id: id.into(), host: host.into(), generation, ..Default::default() };
            stack.target.get_or_insert_default().objects.insert(id.into(), object);
        }
        assert_eq!(woken(&[], |stack| put(stack, "x", "a", 1)), "a");
        assert_eq!(woken(&["s"], |stack| put(stack, "y", "b", 1)), "b");
        assert_eq!(woken(&["s"], |stack| stack.facts.entry("x".into()).or_default().settled = 1), "");
        assert_eq!(woken(&["s"], |stack| stack.facts.entry("y".into()).or_default().failed = true), "b");
        assert_eq!(woken(&["s"], |stack| put(stack, "x", "c", 1)), "ac");
        assert_eq!(woken(&["other"], |stack| put(stack, "x", "c", 2)), "");
        // The first of these is lost.
        assert_eq!(woken(&["s", "other"], |_| ()), "c");
        assert_eq!(woken(&["s"], |stack| stack.target = None), "bc");
    }
}
