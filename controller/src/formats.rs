//! What earlier builds have stored, as `tests/lab/record-formats` recorded it, must open whole in this one.

use crate::founding::SETTINGS;
use crate::seal::{Label, Sealer};
use crate::store::Store;
use crate::{BACKUP, decode_backup};
use prost::Message;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use steading_model::state::{Entry, LogId, State};
use steading_model::target::FirstBoot;
use steading_proto::files::Format;
use steading_proto::identity::{CREDENTIALS, controller_set};
use steading_proto::rpc::{ControllerSettings, Credentials};
use steading_worker::Journal;

fn recordings() -> Vec<PathBuf> {
    let entries = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/formats")).unwrap();
    let folders: Vec<_> = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
    assert!(!folders.is_empty());
    folders
}

fn unpack_store(recording: &Path, folder: &Path) -> PathBuf {
    let (mut packed, path) =
        (flate2::read::GzDecoder::new(File::open(recording.join("raft.redb.gz")).unwrap()), folder.join("raft.redb"));
    std::io::copy(&mut packed, &mut File::create(&path).unwrap()).unwrap();
    path
}

/// It would be written again as the same bytes, so nothing of it was dropped.
fn read_whole<M: Message + Default>(format: &Format, path: &Path) -> M {
    let message = format.read(path).unwrap().unwrap();
    assert!(format.encode(&message) == fs::read(path).unwrap(), "{} has lost something", path.display());
    message
}

/// A log that is applied to another state than before means that two versions would disagree: such a change to the
/// state machine must wait for a capability.
#[tokio::test]
async fn a_recorded_store_replays_to_the_state_in_its_backup_whose_secrets_open() {
    for recording in recordings() {
        let mut passphrase = age::scrypt::Identity::new("fixture".to_owned().into());
        passphrase.set_max_work_factor(22);
        let bytes = age::decrypt(&passphrase, &fs::read(recording.join("backup.age")).unwrap()).unwrap();
        let backup = decode_backup(&bytes, &recording).unwrap();
        assert!(BACKUP.encode(&backup) == bytes);

        let (folder, settings) =
            (tempfile::tempdir().unwrap(), read_whole::<ControllerSettings>(&SETTINGS, &recording.join("settings")));
        let path = unpack_store(&recording, folder.path());
        let store = Store::open(&path, settings.node_id, Default::default()).await.unwrap();
        let (state, metrics) = (store.read().await.unwrap(), store.metrics());
        store.close().await;
        assert!(metrics.snapshot.is_some() && metrics.snapshot < metrics.last_applied);
        assert_eq!(Some(&*state), backup.state.as_ref());

        let (sealer, target) = (Sealer::new(&backup.sealing_key), state.stacks["s"].target());
        assert_eq!(sealer.open_text(Label::Secret { name: "door" }, &state.sealed_secrets["door"]).unwrap(), "fixture");
        sealer.open(Label::CaKey, &state.sealed_ca_key).unwrap();
        sealer.open(Label::StackKey { stack_id: &target.id }, &target.sealed_ssh_key).unwrap();
        let (machine_id, stored) = target.first_boot.first_key_value().unwrap();
        let first_boot: FirstBoot = sealer.open_message(Label::FirstBoot { machine_id }, &stored.sealed).unwrap();
        assert!(first_boot.user_data.starts_with("#cloud-config"));
    }
}

#[test]
fn a_recorded_agent_knows_who_it_is_and_all_that_it_holds() {
    for recording in recordings() {
        let credentials: Credentials = read_whole(&CREDENTIALS, &recording.join("credentials"));
        let journal = Journal::open(recording.join("journal"), controller_set(&credentials.ca_certificate)).unwrap();
        let (recalled, bytes) = (journal.recall(), fs::read(recording.join("journal")).unwrap());
        assert!(bytes.ends_with(&recalled.encode_length_delimited_to_vec()));
        let tasks = recalled.assignment.unwrap().tasks;
        assert_eq!(tasks.iter().filter(|task| task.object().machine().is_some()).count(), 2);
    }
}

#[tokio::test]
async fn a_store_with_fields_of_a_later_version_is_refused() {
    const LATER_FIELD: [u8; 3] = [0xf8, 0x7f, 1];
    let folder = tempfile::tempdir().unwrap();
    let path = unpack_store(&recordings()[0], folder.path());
    assert_ne!(Store::salvage(&path).await.unwrap(), State::default());

    let (database, index) = (redb::Database::open(&path).unwrap(), u64::from(u32::MAX));
    let entry =
        [Entry { id: Some(LogId { term: 9, leader: 1, index }), payload: None }.encode_to_vec(), LATER_FIELD.into()];
    let transaction = database.begin_write().unwrap();
    let log = redb::TableDefinition::<u64, &[u8]>::new("log");
    transaction.open_table(log).unwrap().insert(index, entry.concat().as_slice()).unwrap();
    transaction.commit().unwrap();
    drop(database);
    assert!(Store::salvage(&path).await.unwrap_err().to_string().contains("later version"));
}
