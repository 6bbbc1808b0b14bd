//! Exit statuses, and how an error is shown.

use crate::{client, view};
use serde_json::json;
use std::io;
use steading_spec::Diagnostics;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Done,
    /// Refused or broken before any run began.
    Error,
    RunFailed,
    /// The run goes on: it waits for a host, or has outlasted `--timeout`.
    Unfinished,
    Interrupted,
    /// Of the command that `ssh` ran.
    Remote(i32),
}

impl Exit {
    pub fn code(self) -> i32 {
        match self {
            Self::Done => 0,
            Self::Error => 1,
            // 2 is a usage error, from clap.
            Self::RunFailed => 3,
            Self::Unfinished => 4,
            Self::Interrupted => 130,
            Self::Remote(code) => code,
        }
    }

    /// Of a command with several parts: that of the first which was not done.
    pub fn and(self, next: Self) -> Self {
        if self == Self::Done { next } else { self }
    }

    /// Shows the error.
    pub fn after(error: &anyhow::Error, json: bool) -> Self {
        // The reader of our output has seen enough, as `head` does.
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return Self::Error;
        }
        let errors = if let Some(diagnostics) = error.downcast_ref::<Diagnostics>() {
            view::diagnostics(diagnostics);
            let items = diagnostics.items().iter();
            items.map(|item| json!({"message": item.message, "help": item.help, "file": item.file, "line": item.line, "column": item.column})).collect()
        } else {
            let message = message(error);
            view::error(&message);
            vec![json!({"message": message})]
        };
        if json {
            let _ = view::json(&json!({"errors": errors}));
        }
        Self::Error
    }
}

pub fn message(error: &anyhow::Error) -> String {
    error.downcast_ref::<tonic::Status>().map_or_else(
        || format!("{error:#}"),
        |status| match client::is_lost(error) {
            true => format!(
                "the controller was lost before it answered, so this may or may not have been done: {}",
                status.message()
            ),
            false if status.code() == tonic::Code::Unimplemented && status.message().is_empty() => {
                "the controller is too old for this command; upgrade the controllers".into()
            }
            false => status.message().into(),
        },
    )
}
