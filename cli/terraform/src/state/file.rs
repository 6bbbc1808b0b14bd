//! From bytes to the JSON of a state, or to what they are instead. Nothing of the file is quoted.

use serde_json::Value;
use steading_model::{MIB, Size};

pub const MAX_BYTES: u64 = 64 * MIB;
const FORMAT: u64 = 4;
const PULL: &str = "`terraform state pull | steading import --stack NAME --terraform -`";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error(
        "it is larger than {}, the most that is read; `terraform state mv -state-out` splits a state",
        Size(MAX_BYTES)
    )]
    TooLarge,
    #[error("it is empty; if the state is in a backend, use {PULL}")]
    Empty,
    #[error("it is truncated: it ends at line {0}, in the middle of its JSON; try terraform.tfstate.backup, or {PULL}")]
    Truncated(usize),
    #[error("it is not valid JSON at line {line}, column {column}; try terraform.tfstate.backup, or {PULL}")]
    Malformed { line: usize, column: usize },
    #[error("it is encrypted by OpenTofu; use `tofu show -json | steading import --stack NAME --terraform -`")]
    EncryptedByOpenTofu,
    #[error("it is encrypted with {0}; decrypt it into a pipe, and give `--terraform -`")]
    Encrypted(&'static str),
    #[error("it is compressed; unpack it into a pipe, and give `--terraform -`")]
    Compressed,
    #[error("it is {0}; save it as UTF-8")]
    Encoding(&'static str),
    #[error("it has format {0}, from before Terraform 0.12; let a newer Terraform refresh it")]
    TooOld(u64),
    #[error("it has format {0}, and only {FORMAT} is known; give what `terraform show -json` prints")]
    TooNew(u64),
    #[error("it is a plan, and not a state; give what `terraform show -json` prints with no file named")]
    Plan,
    #[error("it only says which backend has the state; use {PULL}")]
    BackendPointer,
    #[error("it is {0}, and not a Terraform state; give terraform.tfstate, or what `terraform show -json` prints")]
    Foreign(&'static str),
    #[error("it is a damaged state: {0}")]
    Damaged(&'static str),
    #[error("it is a state with no resources; is it from the right folder and workspace?")]
    NoResources,
}

pub fn open(bytes: &[u8]) -> Result<Value, Unreadable> {
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Unreadable::TooLarge);
    }
    let text = decode(bytes)?;
    let text = text.trim_start_matches('\u{feff}');
    if !text.trim_start().starts_with('{') {
        return Err(other_text(text.trim_start()));
    }
    let document = serde_json::from_str(text.trim_end()).map_err(|error| match error.is_eof() {
        true => Unreadable::Truncated(error.line()),
        false => Unreadable::Malformed { line: error.line(), column: error.column() },
    })?;
    check(&document).map(|()| document)
}

/// A character that the end of the file cuts in two is dropped, so that the file is called truncated.
fn decode(bytes: &[u8]) -> Result<String, Unreadable> {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        let is_cut = units.last().is_some_and(|last| (0xd800..0xdc00).contains(last));
        String::from_utf16(&units[..units.len() - usize::from(is_cut)])
            .map_err(|_| Unreadable::Encoding("damaged UTF-16"))
    };
    match bytes {
        [b'P', b'K', 3, 4, ..] if bytes.windows(6).any(|name| name == b"tfplan") => Err(Unreadable::Plan),
        [b'P', b'K', 3, 4, ..] | [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] | [0xfd, b'7', b'z', ..] => {
            Err(Unreadable::Compressed)
        }
        _ if bytes.starts_with(b"\0GITCRYPT") => Err(Unreadable::Encrypted("git-crypt")),
        _ if bytes.starts_with(b"age-encryption.org/") => Err(Unreadable::Encrypted("age")),
        _ if bytes.starts_with(b"Salted__") => Err(Unreadable::Encrypted("OpenSSL")),
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => Err(Unreadable::Encoding("UTF-32")),
        [0xff, 0xfe, ..] | [b'{', 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, b'{', ..] => utf16(u16::from_be_bytes),
        _ => match str::from_utf8(bytes) {
            Ok(text) => Ok(text.into()),
            Err(cut) if cut.error_len().is_none() => Ok(String::from_utf8_lossy(&bytes[..cut.valid_up_to()]).into()),
            Err(_) if bytes.trim_ascii_start().starts_with(b"{") => {
                Err(Unreadable::Encoding("neither UTF-8 nor UTF-16"))
            }
            Err(_) => Err(Unreadable::Foreign("binary data, perhaps encrypted")),
        },
    }
}

fn other_text(text: &str) -> Unreadable {
    let has_line = |start: &str| text.lines().any(|line| line.starts_with(start));
    match () {
        () if text.is_empty() => Unreadable::Empty,
        () if text.starts_with("-----BEGIN AGE") => Unreadable::Encrypted("age"),
        () if text.starts_with("-----BEGIN PGP MESSAGE") => Unreadable::Encrypted("PGP"),
        () if text.starts_with("$ANSIBLE_VAULT") => Unreadable::Encrypted("Ansible Vault"),
        () if has_line("sops:") => Unreadable::Encrypted("SOPS"),
        () if text.starts_with("version https://git-lfs") => Unreadable::Foreign("a Git LFS pointer"),
        () if ["resource \"", "module \"", "provider \"", "terraform {"].into_iter().any(has_line) => {
            Unreadable::Foreign("HCL, like a .tf file or what `terraform show` prints without -json")
        }
        () if has_line("{") => Unreadable::Foreign("JSON with other text before it"),
        () if text.starts_with('[') => Unreadable::Foreign("a JSON list"),
        () => Unreadable::Foreign("text that is not JSON"),
    }
}

fn check(document: &Value) -> Result<(), Unreadable> {
    let has = |key: &str| document.get(key).is_some();
    let is_state = has("serial") || has("lineage") || has("terraform_version");
    let is_bare = document.as_object().is_some_and(|keys| keys.len() == 1);
    match document["version"].as_u64().filter(|_| is_state) {
        _ if has("encrypted_data") || has("encryption_version") => Err(Unreadable::EncryptedByOpenTofu),
        _ if has("sops") => Err(Unreadable::Encrypted("SOPS")),
        _ if has("planned_values") || has("resource_changes") => Err(Unreadable::Plan),
        _ if (has("backend") || has("state_store")) && has("version") => Err(Unreadable::BackendPointer),
        Some(FORMAT) => Ok(()),
        Some(old @ ..FORMAT) => Err(Unreadable::TooOld(old)),
        Some(new) => Err(Unreadable::TooNew(new)),
        None if has("format_version") && (has("values") || is_bare) => Ok(()),
        None if has("checkpoint") || has("deployment") => Err(Unreadable::Foreign("a Pulumi state")),
        None if has("resource") || has("terraform") => Err(Unreadable::Foreign("a Terraform configuration")),
        None => Err(Unreadable::Foreign("JSON of another kind")),
    }
}
