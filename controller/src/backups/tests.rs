use super::folder::Shelf;
use super::{AGE_START, BACKUP, decode_backup};
use age::pq::Identity;
use std::fs;
use std::path::Path;
use steading_model::state::BackupSchedule;
use steading_proto::rpc::Backup;

const DAY: i64 = 86_400;

fn shelf(folder: &Path, key: &Identity, keep: u32) -> Shelf {
    let (folder, recipients) = (folder.display().to_string(), vec![key.to_public().to_string()]);
    Shelf { schedule: BackupSchedule { folder, every_seconds: 1, keep, recipients }, stem: "ours".into() }
}

fn put(shelf: &Shelf, day: i64) {
    shelf.finish(shelf.begin().unwrap().write(&day.to_be_bytes()).unwrap(), day * DAY).unwrap();
}

fn days(shelf: &Shelf) -> Vec<i64> {
    shelf.list(i64::MAX).unwrap().iter().map(|kept| kept.taken / DAY).collect()
}

#[test]
fn only_our_own_oldest_files_are_pruned() {
    let (folder, key) = (tempfile::tempdir().unwrap(), Identity::generate());
    let shelf = shelf(folder.path(), &key, 2);
    let others = [
        ("ours-19700101T000000Z-abcdef.age", &b"a file that only has such a name"[..]),
        ("ours-19700101T000001Z-abcdef.age.keep", AGE_START),
        ("ours-19700101T000002Z-before-upgrade.age", AGE_START),
        ("ours-too-19700101T000003Z-abcdef.age", AGE_START),
        ("ours.age", AGE_START),
    ];
    others.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    std::os::unix::fs::symlink("ours.age", folder.path().join("ours-19700101T000004Z-abcdef.age")).unwrap();
    (1..=4).for_each(|day| put(&shelf, day));

    assert_eq!(days(&shelf), [3, 4]);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), others.len() + 3);
    let newest = fs::read(&shelf.list(i64::MAX).unwrap()[1].path).unwrap();
    assert_eq!(age::decrypt(&key, &newest).unwrap(), 4i64.to_be_bytes());
}

#[test]
fn an_unfinished_backup_costs_no_good_one_and_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let shelf = shelf(folder.path(), &Identity::generate(), 1);
    put(&shelf, 1);
    // As after a crash.
    std::mem::forget(shelf.begin().unwrap().write(b"half").unwrap());
    assert_eq!(days(&shelf), [1]);
    drop(shelf.begin().unwrap().write(b"half").unwrap());
    assert_eq!((days(&shelf), fs::read_dir(folder.path()).unwrap().count()), (vec![1], 1));
}

#[test]
fn neither_a_wrong_clock_nor_a_former_key_makes_a_backup_count_as_fresh() {
    let folder = tempfile::tempdir().unwrap();
    let [former, current] = [(); 2].map(|()| shelf(folder.path(), &Identity::generate(), 1));
    put(&former, 900);
    put(&former, 1);
    let kept = current.list(2 * DAY).unwrap();
    assert!(matches!(&kept[..], [only] if only.taken == DAY && !only.has_current_keys), "{kept:?}");
    put(&current, 2);
    assert_eq!(days(&current), [2, 900]);
}

#[test]
fn a_backup_with_fields_of_a_later_version_is_refused() {
    let mut bytes = BACKUP.encode(&Backup::default());
    assert!(decode_backup(&bytes, Path::new("file")).is_ok());
    // In place of the length 0: two bytes, which are the field 15.
    bytes.pop();
    bytes.extend([2, 15 << 3, 1]);
    assert!(format!("{:#}", decode_backup(&bytes, Path::new("file")).err().unwrap()).contains("later version"));
}
