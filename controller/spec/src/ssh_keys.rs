//! Checks text in the form of `authorized_keys`. No message shows any of it.

use crate::report::{Mistake, Span};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

const PRIVATE_MARK: &str = "PRIVATE KEY--";

pub fn is_private(text: &str) -> bool {
    text.contains(PRIVATE_MARK) || text.contains("PuTTY-User-Key-File")
}

/// What lies between the first and last line of each PEM private key, under whichever key it was written.
pub fn private_parts(text: &str) -> impl Iterator<Item = Span> {
    let mut marks = text.match_indices(PRIVATE_MARK).map(|(at, _)| at);
    std::iter::from_fn(move || Some(Span { start: marks.next()? + PRIVATE_MARK.len(), end: marks.next()? }))
}

/// The keys in `text`, one for each line that is neither blank nor a comment.
pub fn public_keys(text: &str) -> Result<Vec<String>, Mistake> {
    if is_private(text) {
        return Err(Mistake::new("this is a private key").help("give the public one, whose file ends in `.pub`"));
    }
    let lines = text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
    let keys = lines.map(|(line, number)| match is_public_key(line) {
        true => Ok(line.to_owned()),
        false if line.starts_with(['~', '/', '.']) || line.ends_with(".pub") => {
            Err(Mistake::new("this is a path, not an SSH public key").help("to read a file, write `{file: PATH}`"))
        }
        false => Err(Mistake::new(format!("line {number} is not a whole SSH public key"))
            .help("a key is one line, such as `ssh-ed25519 AAAA… comment`")),
    });
    keys.collect()
}

/// Options may come first, so any two words may be the key's type and data.
fn is_public_key(line: &str) -> bool {
    let words = || line.split_ascii_whitespace();
    words().zip(words().skip(1)).any(|(kind, data)| STANDARD.decode(data).is_ok_and(|data| is_key_of(kind, &data)))
}

/// A key's data is a series of fields, each after its length, and the first repeats the type.
fn is_key_of(kind: &str, data: &[u8]) -> bool {
    let Some((_, mut rest)) = split_field(data).filter(|(first, rest)| *first == kind.as_bytes() && !rest.is_empty())
    else {
        return false;
    };
    while let Some((_, after)) = split_field(rest) {
        rest = after;
    }
    rest.is_empty()
}

fn split_field(data: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = data.split_first_chunk()?;
    rest.split_at_checked(u32::from_be_bytes(*length) as usize)
}
