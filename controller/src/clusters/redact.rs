//! Errors about a document may quote it, and documents hold secrets.

use std::collections::BTreeSet;

/// A shorter word is hidden only where it is set off as a value, since it may be an ordinary one.
const LONG: usize = 6;
const LONGEST_MESSAGE: usize = 600;

fn is_separator(letter: char) -> bool {
    letter.is_whitespace() || "\"'`,:;()[]{}\\".contains(letter)
}

/// The message on one line, without any of the document's values. The document is YAML, or JSON with a key to a line.
pub fn redact(message: &str, document: &str) -> String {
    let values = document.lines().map(str::trim).filter(|line| !line.starts_with('#') && !line.ends_with(':'));
    let values = values.map(|line| line.split_once(": ").map_or(line, |(_, value)| value));
    let words: BTreeSet<_> = values.flat_map(|value| value.split(is_separator)).filter(|it| !it.is_empty()).collect();
    // Lines after the first are a dump or a diff, unless they are a list of reasons.
    let lines =
        message.lines().map(str::trim).enumerate().filter(|(index, line)| *index == 0 || line.starts_with("* "));
    let message = lines.map(|(_, line)| line).collect::<Vec<_>>().join(" ");

    let mut shown = String::new();
    for piece in message.split_inclusive(is_separator) {
        let word = piece.trim_end_matches(is_separator);
        let is_set_off = shown.ends_with(['"', '\'', '`', ':']);
        // Parsers cut long values short, and join them to other text.
        let stem = word.trim_end_matches('.');
        let overlaps = |value: &&str| {
            (value.len() >= LONG && word.contains(*value))
                || (word.ends_with("...") && !stem.is_empty() && value.starts_with(stem))
        };
        let is_value = (is_set_off && words.contains(word)) || words.iter().any(overlaps);
        shown += if is_value { "…" } else { word };
        shown += &piece[word.len()..];
    }
    shown.chars().take(LONGEST_MESSAGE).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_hidden_however_they_are_quoted_and_keys_and_reasons_stay() {
        let document = "machine:\n  token: abcdef.0123456789\n  pin: 1234\n  env:\n    - hunter22\n  note: a b\n";
        for (message, shown) in [
            ("machine.token: a bad value \"abcdef.0123456789\"", "machine.token: a bad value \"…\""),
            ("cannot unmarshal `abcdef....` into int, nor '1234'", "cannot unmarshal `…` into int, nor '…'"),
            ("unknown keys:\nmachine:\n  pin: 1234", "unknown keys:"),
            ("2 errors:\n\t* x=hunter22 is wrong\n\t* so is env\n", "2 errors: * … is wrong * so is env"),
        ] {
            assert_eq!(redact(message, document), shown);
        }
    }
}
