//! Collects mistakes while a file is read.

use crate::{limits, suggest};
use std::collections::HashSet;
use std::fmt;

/// A range of bytes in the text.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

impl Span {
    /// For what no one line is to blame for. It sorts last.
    pub const NOWHERE: Self = Self { start: usize::MAX, end: usize::MAX };
}

/// What is wrong and how to mend it, not yet tied to a place.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mistake {
    pub message: String,
    pub help: Option<String>,
}

impl Mistake {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), help: None }
    }

    #[must_use]
    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// Says where in a referenced file or secret the mistake is.
    #[must_use]
    pub fn within(self, place: impl fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.help.iter().try_for_each(|help| write!(f, "; {help}"))
    }
}

impl std::error::Error for Mistake {}

/// The user's text in a message: in backquotes, on one line, and of a bounded length.
pub struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const LONGEST: usize = 200;
        f.write_str("`")?;
        for (index, character) in self.0.chars().enumerate() {
            match character {
                _ if index == LONGEST => return f.write_str("…`"),
                _ if character.is_control() => write!(f, "{}", character.escape_default())?,
                _ => write!(f, "{character}")?,
            }
        }
        f.write_str("`")
    }
}

#[derive(Default)]
pub struct Report {
    pub mistakes: Vec<(Span, Mistake)>,
    /// Parts of the spec that no excerpt may show.
    pub concealed: Vec<Span>,
    seen: HashSet<(Span, String)>,
}

impl Report {
    /// The same message at the same place counts once, however many machines or aliases lead there.
    pub fn add(&mut self, span: Span, mistake: Mistake) {
        if self.seen.insert((span, mistake.message.clone())) && !self.is_full() {
            self.mistakes.push((span, mistake));
        }
    }

    pub fn check<T>(&mut self, span: Span, result: Result<T, Mistake>) -> Option<T> {
        result.map_err(|mistake| self.add(span, mistake)).ok()
    }

    /// Suggests one of `known` in place of `word`, else gives the mistake's own help.
    pub fn add_unknown<'a>(&mut self, span: Span, mistake: Mistake, word: &str, known: impl Iterator<Item = &'a str>) {
        // Searching for every one of thousands of mistakes would be quadratic.
        let worth_searching = !self.is_full() && !self.seen.contains(&(span, mistake.message.clone()));
        match worth_searching.then(|| suggest::nearest(word, known)).flatten() {
            Some(near) => self.add(span, mistake.help(suggest::did_you_mean(near))),
            None => self.add(span, mistake),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.seen.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.mistakes.len() >= limits::REPORTED
    }

    /// How many mistakes were counted but not kept.
    pub fn left_out(&self) -> usize {
        self.seen.len() - self.mistakes.len()
    }
}

/// The line and column of a byte, both from 1.
pub fn position(text: &str, offset: usize) -> (usize, usize) {
    let before = &text[..text.floor_char_boundary(offset)];
    let line = before.rsplit('\n').next().unwrap_or_default();
    (before.matches('\n').count() + 1, line.chars().count() + 1)
}
