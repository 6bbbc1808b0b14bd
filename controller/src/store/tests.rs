use super::*;
use openraft::storage::RaftStateMachine;
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{RaftSnapshotBuilder, StorageError};
use steading_model::state::{Entry, LogId, Snapshot, entry::Payload};
use tempfile::TempDir;

struct OnDisk;

impl StoreBuilder<Types, Disk, Machine, TempDir> for OnDisk {
    async fn build(&self) -> Result<(TempDir, Disk, Machine), StorageError<Types>> {
        let directory = tempfile::tempdir().unwrap();
        let disk = Disk::create(&directory.path().join("store")).unwrap();
        Ok((directory, disk.clone(), Machine::load(disk).await.unwrap()))
    }
}

#[tokio::test]
async fn the_store_passes_openrafts_storage_suite() {
    Suite::test_all(OnDisk).await.unwrap();
}

#[tokio::test]
async fn every_write_is_there_after_a_restart_on_either_side_of_a_snapshot() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("store");
    let mut store = Store::found(&path, 7, Member::default()).await.unwrap();
    let mut written = 0;
    for batch in [3, SNAPSHOT_EVERY + 5, 1] {
        for _ in 0..batch {
            written += 1;
            let secret =
                command::SetSecret { name: format!("s{written}"), sealed: Some(vec![1]), never_replace: false };
            store.write(command::Kind::SetSecret(secret)).await.unwrap();
        }
        store.close().await;
        store = Store::open(&path, 7, Peers::default()).await.unwrap();
        assert_eq!(store.latest().sealed_secrets.len(), written);
    }
    store.close().await;
    assert_eq!(Store::salvage(&path).await.unwrap().sealed_secrets.len(), written);
}

#[tokio::test]
async fn a_snapshot_is_written_again_only_once_the_log_outweighs_it() {
    let (_directory, disk, mut machine) = OnDisk.build().await.unwrap();
    let mut index = 0;
    let mut set_secret = async |machine: &mut Machine, size: usize| {
        index += 1;
        let secret =
            command::SetSecret { name: format!("s{index}"), sealed: Some(vec![1; size]), never_replace: false };
        let command = Command { kind: Some(command::Kind::SetSecret(secret)), ..Default::default() };
        let id = Some(LogId { term: 1, leader: 1, index });
        let entry = encoding::decode_entry(Entry { id, payload: Some(Payload::Command(command)) }).unwrap();
        machine.apply(futures::stream::iter([Ok((entry, None))])).await.unwrap();
    };
    set_secret(&mut machine, 1 << 20).await;
    machine.try_create_snapshot_builder(false).await.unwrap().build_snapshot().await.unwrap();
    let stored = disk.read(|transaction| disk::get::<Snapshot>(transaction, "snapshot")).await.unwrap().unwrap();
    assert_eq!((stored.last.unwrap().index, stored.state.unwrap().sealed_secrets.len()), (1, 1));

    set_secret(&mut machine, 1).await;
    assert!(machine.try_create_snapshot_builder(false).await.is_none());
    assert!(machine.try_create_snapshot_builder(true).await.is_some());
    set_secret(&mut machine, 2 << 20).await;
    assert!(machine.try_create_snapshot_builder(false).await.is_some());
}

#[tokio::test]
async fn a_lost_file_is_an_error_and_not_an_empty_state() {
    let directory = tempfile::tempdir().unwrap();
    let error = Store::open(&directory.path().join("store"), 7, Peers::default()).await.err().unwrap();
    assert!(error.to_string().starts_with("cannot open"), "{error}");
}
