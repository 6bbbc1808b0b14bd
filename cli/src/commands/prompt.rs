//! Asking the user.

use anyhow::{Context, bail, ensure};
use std::io::{self, IsTerminal, Read};
use steading_model::{MAX_SECRET, Size};

fn ask(question: &str) -> anyhow::Result<String> {
    eprint!("{question} ");
    let mut answer = String::new();
    if io::stdin().read_line(&mut answer)? == 0 {
        eprintln!();
        bail!("nothing was changed, as there was no answer; --yes goes on without asking");
    }
    Ok(answer.trim().into())
}

pub fn confirm(question: &str, yes: bool) -> anyhow::Result<()> {
    ensure!(
        yes || matches!(ask(&format!("{question} [y/N]"))?.to_lowercase().as_str(), "y" | "yes"),
        "nothing was changed"
    );
    Ok(())
}

pub fn confirm_by_name(warning: &str, name: &str, yes: bool) -> anyhow::Result<()> {
    ensure!(
        yes || ask(&format!("{warning} Type `{name}` to go on:"))? == name,
        "that is not its name; nothing was changed"
    );
    Ok(())
}

/// A single line loses the line end that `echo` gave it. Several lines, such as a key, stay as they are.
pub fn read_secret(what: &str) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    if io::stdin().is_terminal() {
        eprint!("{what}: ");
        bytes = console::Term::stderr().read_secure_line()?.into();
    } else {
        io::stdin().take(MAX_SECRET + 1).read_to_end(&mut bytes)?;
    }
    ensure!(bytes.len() as u64 <= MAX_SECRET, "a secret may be {} at most", Size(MAX_SECRET));
    let text =
        String::from_utf8(bytes).ok().context("a secret must be UTF-8 text; encode anything else with base64")?;
    let text = text.trim_start_matches('\u{feff}');
    let line = text.trim_end_matches(['\r', '\n']);
    ensure!(!line.is_empty(), "nothing was done, as standard input was empty");
    Ok(if line.contains('\n') { text } else { line }.into())
}
