//! The file that `controller backup` writes, and `controller recover` reads.

use super::backups::{self, Subject};
use super::encrypted;
use super::prompt::read_secret;
use crate::client;
use crate::home::Home;
use crate::local::Local;
use age::scrypt;
use anyhow::{Context, ensure};
use std::io::{IsTerminal, Read};
use std::path::Path;
use steading_controller::BACKUP;
use steading_proto::files;
use steading_proto::link::Pace;
use steading_proto::rpc::{Backup, Empty};

pub async fn back_up(path: &Path) -> anyhow::Result<()> {
    // Connecting would make an empty local controller, and its backup would pass for the real one.
    let home = Home::find()?;
    ensure!(
        home.context().exists() || Local::new(&home).exists(),
        "this account is logged in to no controller; use one that is, or `steading login`"
    );
    let passphrase = read_secret("Passphrase")?;
    ensure!(
        !std::io::stdin().is_terminal() || read_secret("Passphrase again")? == passphrase,
        "the two passphrases differ"
    );
    // Any age file looks like a backup until it is opened.
    let replaceable = |about: std::fs::Metadata| {
        about.is_file() && (about.len() == 0 || read_backup(path, None, || Ok(passphrase.clone())).is_ok())
    };
    ensure!(
        path.symlink_metadata().map_or(true, replaceable),
        "{} exists and is not a backup with this passphrase, so it is left as it is",
        path.display()
    );
    let backup = client::connect_at(Pace::Patient).await?.take_backup(Empty {}).await?.into_inner();
    let sealed = age::encrypt(&scrypt::Recipient::new(passphrase.into()), &BACKUP.encode(&backup))?;
    files::replace(path, &sealed).with_context(|| format!("cannot write {}", path.display()))?;
    files::give_to_folder_owner(path)?;
    backups::note(Subject::Controllers).await;
    eprintln!("Wrote {}. With the passphrase it opens every secret; without, nothing.", path.display());
    Ok(())
}

pub fn read_backup(
    path: &Path,
    key: Option<&Path>,
    passphrase: impl FnOnce() -> anyhow::Result<String>,
) -> anyhow::Result<Backup> {
    let mut bytes = Vec::new();
    encrypted::open(path, key, passphrase)?
        .read_to_end(&mut bytes)
        .with_context(|| format!("cannot read {}", path.display()))?;
    steading_controller::decode_backup(&bytes, path)
}
