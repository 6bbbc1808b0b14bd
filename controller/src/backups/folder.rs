//! The files of scheduled backups. The folder is their only record, so a restart or a new leader has nothing to recall.

use age::stream::StreamWriter;
use age::{Encryptor, Recipient};
use jiff::Timestamp;
use ring::digest::{SHA256, digest};
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use steading_model::state::BackupSchedule;
use tempfile::NamedTempFile;

/// How every age file begins.
pub const AGE_START: &[u8] = b"age-encryption.org/";
const TIME: &str = "%Y%m%dT%H%M%SZ";
const KEY_TAG_BYTES: usize = 3;

/// The backups of one thing, each named `STEM-TIME-KEYS.age`.
#[derive(Clone)]
pub struct Shelf {
    pub schedule: BackupSchedule,
    pub stem: String,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kept {
    pub taken: i64,
    pub path: PathBuf,
    /// The keys of the schedule as it now is can open it.
    pub has_current_keys: bool,
}

/// It gets its name only once it is whole and on the disk. Dropping it leaves nothing.
pub struct Draft(StreamWriter<NamedTempFile>);

pub fn encryptor(schedule: &BackupSchedule) -> Result<Encryptor, String> {
    #[allow(deprecated, reason = "age before 1.3 makes and reads only such keys")]
    let parse = |text: &String| -> Option<Box<dyn Recipient>> {
        match text.parse::<age::pq::Recipient>() {
            Ok(recipient) => Some(Box::new(recipient)),
            Err(_) => Some(Box::new(text.parse::<age::x25519::Recipient>().ok()?)),
        }
    };
    let recipients: Option<Vec<_>> = schedule.recipients.iter().map(parse).collect();
    let recipients = recipients.ok_or("backups need a public age key, which begins with `age1`")?;
    Encryptor::with_recipients(recipients.iter().map(|it| &**it))
        .map_err(|error| format!("the keys cannot be used together: {error}"))
}

impl Shelf {
    fn folder(&self) -> PathBuf {
        self.schedule.folder.clone().into()
    }

    fn key_tag(&self) -> String {
        hex::encode(&digest(&SHA256, self.schedule.recipients.join(" ").as_bytes()).as_ref()[..KEY_TAG_BYTES])
    }

    fn recognise(&self, entry: &fs::DirEntry) -> Option<Kept> {
        let name = entry.file_name().into_string().ok()?;
        let (time, tag) = name.strip_prefix(&self.stem)?.strip_prefix('-')?.strip_suffix(".age")?.split_once('-')?;
        let taken = jiff::tz::Offset::UTC.to_timestamp(jiff::civil::DateTime::strptime(TIME, time).ok()?).ok()?;
        (hex::decode(tag).ok()?.len() == KEY_TAG_BYTES && entry.file_type().ok()?.is_file()).then_some(())?;
        let mut start = [0; AGE_START.len()];
        File::open(entry.path()).ok()?.read_exact(&mut start).ok()?;
        let (taken, has_current_keys) = (taken.as_second(), tag == self.key_tag());
        (start == AGE_START).then(|| Kept { taken, path: entry.path(), has_current_keys })
    }

    /// Oldest first. Those dated after `now` are left out, or a clock that was once wrong would stop all backups.
    pub fn list(&self, now: i64) -> io::Result<Vec<Kept>> {
        let entries = match fs::read_dir(self.folder()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?.collect::<io::Result<Vec<_>>>()?,
        };
        let mut kept: Vec<_> = entries.iter().filter_map(|entry| self.recognise(entry)).collect();
        kept.retain(|it| it.taken <= now);
        kept.sort();
        Ok(kept)
    }

    /// Makes the folder but not its parents, whose absence means that a disk or a share is not mounted.
    pub fn begin(&self) -> io::Result<Draft> {
        match DirBuilder::new().mode(0o700).create(self.folder()) {
            Err(_) if self.folder().is_dir() => {}
            made => made?,
        }
        let prefix = format!(".{}.draft-", self.stem);
        for entry in fs::read_dir(self.folder())?.flatten() {
            if entry.file_name().to_string_lossy().starts_with(&prefix) {
                // A crash has left it.
                let _ = fs::remove_file(entry.path());
            }
        }
        let file = tempfile::Builder::new().prefix(&prefix).tempfile_in(self.folder())?;
        encryptor(&self.schedule).map_err(io::Error::other)?.wrap_output(file).map(Draft)
    }

    /// Older ones go only once this one is safe.
    pub fn finish(&self, draft: Draft, now: i64) -> io::Result<()> {
        let time = Timestamp::from_second(now).map_err(io::Error::other)?.strftime(TIME);
        let path = self.folder().join(format!("{}-{time}-{}.age", self.stem, self.key_tag()));
        let file = draft.0.finish()?;
        file.as_file().sync_all()?;
        file.persist(&path)?;
        File::open(self.folder())?.sync_all()?;
        let older = self.list(now)?.into_iter().rev().filter(|it| it.path != path);
        older.skip((self.schedule.keep as usize).saturating_sub(1)).try_for_each(|old| fs::remove_file(old.path))
    }
}

impl Draft {
    pub fn write(mut self, bytes: &[u8]) -> io::Result<Self> {
        self.0.write_all(bytes).map(|()| self)
    }
}

/// What a failure means for whoever set the folder up.
pub fn explain(folder: &str, error: &io::Error) -> String {
    let hint = match error.kind() {
        io::ErrorKind::ReadOnlyFilesystem => "; under systemd, the controller's unit needs it in `ReadWritePaths=`",
        io::ErrorKind::PermissionDenied => "; it must belong to the user that the controller runs as",
        io::ErrorKind::NotFound => "; the folder above it must exist",
        _ => "",
    };
    format!("cannot write in {folder}: {}{hint}", error.kind())
}
