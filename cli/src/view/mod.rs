//! Everything that is shown. Results go to standard output, and the rest to standard error.

pub mod backups;
mod balancers;
pub mod clusters;
pub mod machine;
pub mod machines;
pub mod plan;
pub mod progress;
pub mod runs;
pub mod spec;
pub mod timeline;

use comfy_table::{Table, presets};
use console::style;
use miette::{GraphicalReportHandler, GraphicalTheme};
use std::io::{self, Write};
use steading_spec::Diagnostics;

/// Unlike `print!`, this does not panic when the reader has gone.
pub fn print(text: &str) -> anyhow::Result<()> {
    let mut output = io::stdout().lock();
    output.write_all(text.as_bytes())?;
    Ok(output.flush()?)
}

pub fn json(value: &serde_json::Value) -> anyhow::Result<()> {
    print(&format!("{value:#}\n"))
}

/// A list, in either form. Without a quorum it says that it may be out of date.
pub fn listing(mut value: serde_json::Value, text: &str, stale: bool, as_json: bool) -> anyhow::Result<()> {
    value["stale"] = stale.into();
    if stale {
        notices(&[STALE.into()]);
    }
    if as_json { json(&value) } else { print(text) }
}

pub const STALE: &str = "stale: there is no quorum, and this is what one controller last knew";

pub fn error(message: &str) {
    eprintln!("{} {}", style("error:").for_stderr().red().bold(), printable(message));
}

pub fn notices(notices: &[String]) {
    for notice in notices {
        eprintln!("{} {}", style("note:").for_stderr().yellow().bold(), printable(notice));
    }
}

pub fn diagnostics(diagnostics: &Diagnostics) {
    let theme = if console::colors_enabled_stderr() { GraphicalTheme::unicode() } else { GraphicalTheme::none() };
    let handler = GraphicalReportHandler::new_themed(theme).with_wrap_lines(false).with_context_lines(1);
    for item in diagnostics.items() {
        let mut text = String::new();
        if handler.render_report(&mut text, item).is_ok() {
            eprintln!("{text}");
        }
    }
}

/// Text from a guest or a host, without the codes by which it could steer the terminal.
pub fn printable(text: &str) -> String {
    console::strip_ansi_codes(text)
        .chars()
        .filter(|letter| !letter.is_control() || matches!(letter, '\n' | '\t'))
        .collect()
}

/// For a value that may be a whole description.
pub fn one_line(text: &str) -> String {
    printable(text).replace(['\n', '\t'], " ")
}

/// Empty if there are no rows. A column with nothing in it is left out.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    let shown: Vec<_> = (0..N).filter(|column| rows.iter().any(|row| !row[*column].is_empty())).collect();
    if shown.is_empty() {
        return String::new();
    }
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(shown.iter().map(|column| header[*column]));
    table.add_rows(rows.iter().map(|row| shown.iter().map(|column| printable(&row[*column]))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt() + "\n"
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guests_text_cannot_steer_the_terminal() {
        assert_eq!(printable("\x1b[2Jlogin:\x07\r\n\u{9d}x"), "login:\nx");
    }
}
