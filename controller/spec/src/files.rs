//! The only module that touches the file system.

use crate::report::{Mistake, Quoted};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use steading_model::Size;

/// The folder that a spec's paths are relative to, spelled the same from any working directory.
pub fn folder_of(spec: &Path) -> PathBuf {
    let folder = Path::new(".").join(spec.parent().unwrap_or(spec));
    folder.canonicalize().unwrap_or(folder)
}

pub fn resolve(folder: &Path, written: &str) -> Result<PathBuf, Mistake> {
    let path = match written.strip_prefix("~/") {
        Some(rest) => std::env::home_dir()
            .ok_or_else(|| Mistake::new("`~` has no meaning, as there is no home folder").help("set HOME"))?
            .join(rest),
        None => folder.join(written),
    };
    Ok(path.components().collect())
}

/// Looks without opening, since opening a FIFO waits for a writer.
pub fn require_regular(path: &Path) -> Result<(), Mistake> {
    if fs::metadata(path).map_err(|error| unreadable(path, &error))?.is_file() {
        Ok(())
    } else {
        Err(about(path, "is not a regular file"))
    }
}

pub fn read_text(path: &Path, limit: u64) -> Result<String, Mistake> {
    require_regular(path)?;
    let mut bytes = Vec::new();
    let length = File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .map_err(|error| unreadable(path, &error))?;
    if length as u64 > limit {
        return Err(about(path, &format!("is larger than the limit of {}", Size(limit))));
    }
    match str::from_utf8(&bytes) {
        Ok(text) => Ok(tidy(text)),
        Err(_) if matches!(bytes[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) => {
            Err(about(path, "is UTF-16, not UTF-8").help("save it as UTF-8"))
        }
        Err(error) => {
            let line = bytes[..error.valid_up_to()].split(|byte| *byte == b'\n').count();
            Err(about(path, &format!("is not UTF-8 text, from line {line}")).help("save it as UTF-8"))
        }
    }
}

/// Undoes what Windows editors add: a byte-order mark and carriage returns.
pub fn tidy(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n")
}

fn unreadable(path: &Path, error: &io::Error) -> Mistake {
    match error.kind() {
        io::ErrorKind::NotFound => about(path, "does not exist"),
        kind => about(path, &format!("cannot be read: {kind}")),
    }
}

fn about(path: &Path, what: &str) -> Mistake {
    Mistake::new(format!("{} {what}", Quoted(&path.to_string_lossy())))
}
