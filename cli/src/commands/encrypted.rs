//! Opening backups, and the age keys that do it.

use age::{Decryptor, IdentityFile, pq, secrecy::ExposeSecret};
use anyhow::{Context, anyhow, ensure};
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use steading_controller::AGE_START;

/// A backup made on a fast computer must open on a slow one. This much scrypt work takes 4 GiB.
const MOST_WORK: u8 = 22;

fn read_key(path: &Path) -> anyhow::Result<IdentityFile<age::NoCallbacks>> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    // It may have been through a password manager or an editor.
    let lines: Vec<_> = text.trim_start_matches('\u{feff}').lines().map(str::trim).collect();
    let is_key = lines.iter().any(|line| line.starts_with("AGE-SECRET-KEY-"));
    let key = IdentityFile::from_buffer(lines.join("\n").as_bytes()).ok().filter(|_| is_key);
    key.with_context(|| format!("{} is not an age key", path.display()))
}

/// The public halves of the keys in a file, which is made if it is not there.
pub fn public_keys(path: &Path) -> anyhow::Result<Vec<String>> {
    if path.symlink_metadata().is_err() {
        let make = || {
            let (key, path) = (pq::Identity::generate(), std::path::absolute(path)?);
            let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
            writeln!(file, "# Opens Steading's scheduled backups.\n{}", key.to_string().expose_secret())?;
            file.persist_noclobber(path)?.sync_all()
        };
        make().with_context(|| format!("cannot write {}", path.display()))?;
        eprintln!("Made {}. Nothing else opens the backups: keep a copy, away from the controllers.", path.display());
    }
    let mut listed = Vec::new();
    read_key(path)?.write_recipients_file(&mut listed)?;
    Ok(String::from_utf8(listed)?.lines().map(String::from).collect())
}

/// What a file holds, decrypted if need be. One that is damaged or cut short fails as it is read.
pub fn open(
    path: &Path,
    key: Option<&Path>,
    passphrase: impl FnOnce() -> anyhow::Result<String>,
) -> anyhow::Result<Box<dyn Read + Send>> {
    let shown = path.display();
    let mut file = BufReader::new(File::open(path).with_context(|| format!("cannot read {shown}"))?);
    ensure!(path.is_file(), "{shown} is not a file");
    if !file.fill_buf().with_context(|| format!("cannot read {shown}"))?.starts_with(AGE_START) {
        return Ok(Box::new(file));
    }
    let decryptor = Decryptor::new_buffered(file).with_context(|| format!("cannot open {shown}"))?;
    let (what, identities): (_, Vec<Box<dyn age::Identity + Send + Sync>>) = if decryptor.is_scrypt() {
        let mut identity = age::scrypt::Identity::new(passphrase()?.into());
        identity.set_max_work_factor(MOST_WORK);
        ("passphrase", vec![Box::new(identity)])
    } else {
        let key = key.with_context(|| format!("{shown} is encrypted to a key; name that key's file with --key"))?;
        ("key", read_key(key)?.into_identities()?)
    };
    let opened = decryptor.decrypt(identities.iter().map(|identity| &**identity as &dyn age::Identity));
    Ok(Box::new(opened.map_err(|error| anyhow!("cannot open {shown}, or the {what} is wrong: {error}"))?))
}
