//! Whether a history of operations on secrets is linearizable. Each name is a register that is present or absent.
//!
//! The check sweeps the history in order of time, and keeps every way in which the register may have got there.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event {
    Set(String),
    Removed(String),
    /// A removal that was told that there is no such secret.
    Missing(String),
    /// With no acknowledgement, it may take effect at any later time, or never.
    MaybeSet(String),
    MaybeRemoved(String),
    Listed(BTreeSet<String>),
    /// It promises nothing, and is left out.
    ListedStale(BTreeSet<String>),
}

#[derive(Debug, Clone)]
pub struct Operation {
    pub client: &'static str,
    pub began: Duration,
    pub ended: Duration,
    pub event: Event,
}

/// An operation that no order of those before and beside it explains.
#[derive(Debug)]
pub struct Violation {
    pub name: String,
    /// The last operations on that name, of which the culprit ends last.
    pub evidence: Vec<String>,
}

pub fn check(history: &[Operation]) -> Result<(), Violation> {
    let mut moments: Vec<_> = (history.iter().enumerate())
        .flat_map(|(index, operation)| [(operation.began, Edge::Begin, index), (operation.ended, Edge::End, index)])
        .collect();
    moments.sort_unstable();
    let names: BTreeSet<_> = history.iter().flat_map(|operation| operation.event.names()).collect();
    for name in names {
        let mut register = Register::new();
        for (position, &(_, edge, index)) in moments.iter().enumerate() {
            match (history[index].event.effect_on(name), edge) {
                (Some(effect), Edge::Begin) => register.begin(index, effect),
                (Some(Effect::Sure(_)), Edge::End) if !register.end(index) => {
                    return Err(Violation {
                        name: name.clone(),
                        evidence: evidence(history, &moments[..=position], name),
                    });
                }
                _ => {}
            }
        }
    }
    Ok(())
}

fn evidence(history: &[Operation], moments: &[(Duration, Edge, usize)], name: &str) -> Vec<String> {
    const LINES: usize = 30;
    let begun = moments.iter().rev().filter(|(_, edge, _)| *edge == Edge::Begin).map(|&(.., index)| &history[index]);
    let describe = |Operation { client, began, ended, event }: &Operation| {
        let what = match event {
            Event::Listed(names) => format!("Listed(present: {})", names.contains(name)),
            other => format!("{other:?}"),
        };
        event.effect_on(name).map(|_| format!("{began:.3?} to {ended:.3?} {client}: {what}"))
    };
    let mut lines: Vec<_> = begun.filter_map(describe).take(LINES).collect();
    lines.reverse();
    lines
}

/// At the same instant, operations count as overlapping.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Edge {
    Begin,
    End,
}

#[derive(Clone, Copy)]
struct Step {
    needs: Option<bool>,
    leaves: bool,
}

enum Effect {
    Sure(Step),
    Maybe { leaves: bool },
}

impl Event {
    fn names(&self) -> Vec<&String> {
        match self {
            Self::Set(name) | Self::Removed(name) | Self::Missing(name) => vec![name],
            Self::MaybeSet(name) | Self::MaybeRemoved(name) => vec![name],
            Self::Listed(names) => names.iter().collect(),
            Self::ListedStale(_) => Vec::new(),
        }
    }

    fn effect_on(&self, register: &str) -> Option<Effect> {
        let sure = |needs, leaves| Some(Effect::Sure(Step { needs, leaves }));
        match self {
            Self::Set(name) if name == register => sure(None, true),
            Self::Removed(name) if name == register => sure(Some(true), false),
            Self::Missing(name) if name == register => sure(Some(false), false),
            Self::MaybeSet(name) if name == register => Some(Effect::Maybe { leaves: true }),
            Self::MaybeRemoved(name) if name == register => Some(Effect::Maybe { leaves: false }),
            Self::Listed(names) => {
                let present = names.contains(register);
                sure(Some(present), present)
            }
            _ => None,
        }
    }
}

/// One way in which the history so far may have gone.
#[derive(Clone, Default)]
struct World {
    present: bool,
    /// The open operations that have taken effect.
    done: BTreeSet<usize>,
    /// How many unacknowledged removals and sets have. Once begun, those of a kind are all alike.
    spent: [usize; 2],
}

impl World {
    /// Whether this can do all that the other can.
    fn covers(&self, other: &Self) -> bool {
        (self.present, &self.done) == (other.present, &other.done)
            && self.spent.iter().zip(&other.spent).all(|(ours, theirs)| ours <= theirs)
    }
}

struct Register {
    worlds: Vec<World>,
    open: BTreeMap<usize, Step>,
    /// How many unacknowledged removals and sets have begun.
    unsure: [usize; 2],
}

impl Register {
    fn new() -> Self {
        Self { worlds: vec![World::default()], open: BTreeMap::new(), unsure: [0; 2] }
    }

    fn begin(&mut self, index: usize, effect: Effect) {
        match effect {
            Effect::Sure(step) => _ = self.open.insert(index, step),
            Effect::Maybe { leaves } => self.unsure[usize::from(leaves)] += 1,
        }
    }

    /// Keeps the worlds in which the operation has taken effect by now. Returns whether there are any.
    fn end(&mut self, index: usize) -> bool {
        let mut queue = std::mem::take(&mut self.worlds);
        let mut seen: Vec<World> = Vec::new();
        while let Some(mut world) = queue.pop() {
            if seen.iter().any(|known| known.covers(&world)) {
                continue;
            }
            seen.push(world.clone());
            if !world.done.remove(&index) {
                queue.extend(self.successors(&world));
            } else if !self.worlds.iter().any(|kept| kept.covers(&world)) {
                self.worlds.retain(|kept| !world.covers(kept));
                self.worlds.push(world);
            }
        }
        self.open.remove(&index);
        !self.worlds.is_empty()
    }

    fn successors(&self, world: &World) -> Vec<World> {
        let mut worlds = Vec::new();
        for (&index, step) in &self.open {
            if !world.done.contains(&index) && step.needs.is_none_or(|needed| needed == world.present) {
                let mut next = World { present: step.leaves, ..world.clone() };
                next.done.insert(index);
                worlds.push(next);
            }
        }
        // An unacknowledged write matters only where it changes the register.
        let flip = usize::from(!world.present);
        if world.spent[flip] < self.unsure[flip] {
            let mut next = World { present: !world.present, ..world.clone() };
            next.spent[flip] += 1;
            worlds.push(next);
        }
        worlds
    }
}
