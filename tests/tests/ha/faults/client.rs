//! A user who works with secrets, and notes what each command answered and when.

use super::dice::Dice;
use super::history::{Event, Operation};
use std::time::{Duration, Instant};
use steading_tests::{Host, Outcome};

/// Only names that start so are registers. The others are written once, and looked for at the end.
const REGISTER: &str = "door";

pub struct Client<'a> {
    host: &'a Host<'a>,
    start: Instant,
    pub history: Vec<Operation>,
    /// The names that are written once, where that was acknowledged.
    pub acknowledged: Vec<String>,
}

impl<'a> Client<'a> {
    pub fn new(host: &'a Host<'a>, start: Instant) -> Self {
        Self { host, start, history: Vec::new(), acknowledged: Vec::new() }
    }

    /// Each round has its own registers, so that old unacknowledged writes cannot explain new faults away.
    pub fn act(&mut self, dice: &mut Dice, round: u64) {
        let register = format!("{REGISTER}-{round}-{}", dice.below(2));
        match dice.below(8) {
            0 | 1 => _ = self.set(&register),
            2 | 3 => self.remove(&register),
            4..7 => _ = self.list(),
            _ => {
                let name = format!("once-{}-{}", self.host.name, self.start.elapsed().as_micros());
                if self.host.set_secret(&name).code == Some(0) {
                    self.acknowledged.push(name);
                }
            }
        }
    }

    pub fn set(&mut self, name: &str) -> Event {
        let (began, outcome) = self.run(&format!("set {name} <<<value"));
        self.note(began, if outcome.code == Some(0) { Event::Set(name.into()) } else { Event::MaybeSet(name.into()) })
    }

    fn remove(&mut self, name: &str) {
        let (began, outcome) = self.run(&format!("remove {name}"));
        let event = match outcome.code {
            Some(0) => Event::Removed,
            Some(1) if outcome.stderr.contains("there is no secret") => Event::Missing,
            _ => Event::MaybeRemoved,
        };
        self.note(began, event(name.into()));
    }

    /// `None` if no controller answered.
    pub fn list(&mut self) -> Option<Event> {
        let (began, outcome) = self.run("list --json");
        let answer = outcome.json_or_null();
        let event = if answer["stale"].as_bool()? { Event::ListedStale } else { Event::Listed };
        let registers = crate::names(&answer["secrets"]).into_iter().filter(|name| name.starts_with(REGISTER));
        Some(self.note(began, event(registers.map(String::from).collect())))
    }

    fn run(&self, arguments: &str) -> (Duration, Outcome) {
        let began = self.start.elapsed();
        let outcome = self.host.run(&format!("timeout 120 steading secret {arguments}"));
        assert!(!matches!(outcome.code, Some(101 | 124)), "`secret {arguments}` panicked or hung: {outcome:?}");
        (began, outcome)
    }

    fn note(&mut self, began: Duration, event: Event) -> Event {
        self.history.push(Operation {
            client: self.host.name,
            began,
            ended: self.start.elapsed(),
            event: event.clone(),
        });
        event
    }
}
