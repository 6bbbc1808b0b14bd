//! The cache's folder, and what may enter it.

use super::{samples::raw, *};
use crate::unpack::Unpack;
use futures::{StreamExt, stream};
use std::os::unix::fs::PermissionsExt;

#[tokio::test]
async fn reopening_keeps_the_images_and_clears_what_a_crash_left() {
    let host = Host::new();
    let image = host.receive(&raw(1, 5000)).await.unwrap();
    fs::write(host.directory().join("partial/left"), "half").unwrap();
    let cache = Cache::open(&host.directory()).unwrap();
    assert_eq!(host.partial_files(), 0);
    assert_eq!(cache.get(&image.digest.to_uppercase()).unwrap().path, image.path);
    assert_eq!(cache.list().into_iter().map(|image| image.digest).collect::<Vec<_>>(), [image.digest]);
}

#[test]
fn only_its_owner_can_enter_a_new_cache() {
    let host = Host::new();
    assert_eq!(fs::metadata(host.directory()).unwrap().permissions().mode() & 0o777, 0o700);
}

#[test]
fn a_cache_of_another_layout_is_refused_and_left_alone() {
    let host = Host::new();
    fs::write(host.directory().join("layout"), "2\n").unwrap();
    fs::write(host.directory().join("partial/kept"), "half").unwrap();
    assert!(matches!(Cache::open(&host.directory()), Err(Error::UnknownLayout { found, .. }) if found == "2"));
    assert_eq!(host.partial_files(), 1);
}

#[tokio::test]
async fn a_malformed_digest_never_becomes_a_path() {
    let host = Host::new();
    for digest in ["", "sha256:../../layout", "md5:900150983cd24fb0d6963f7d28e17f72"] {
        assert!(host.cache.get(digest).is_none());
        assert!(matches!(host.cache.receive(digest, stream::empty()).await, Err(Error::BadDigest { .. })));
    }
}

#[tokio::test]
async fn a_stream_that_ends_early_fails_or_goes_silent_leaves_nothing() {
    let host = Host::with(Limits { stall: Duration::from_millis(10), ..Limits::default() });
    let disk = raw(1, 5000);
    let (digest, half) = (sha256(&disk), || stream::iter([chunk(&disk[..2500])]));
    assert!(matches!(host.cache.receive(&digest, half()).await, Err(Error::WrongChecksum { .. })));
    for ending in [stream::iter([Err(io::Error::other("link lost"))]).boxed(), stream::pending().boxed()] {
        let error = host.cache.receive(&digest, half().chain(ending)).await.unwrap_err();
        assert!(matches!(error, Error::Interrupted { received: 2500, .. }) && error.is_transient());
    }
    host.assert_empty();
}

#[test]
fn a_full_disk_is_reported_as_that() {
    let (chunks, queue) = tokio::sync::mpsc::channel(1);
    chunks.try_send(raw(1, 5000).into()).unwrap();
    drop(chunks);
    let unpack = Unpack {
        output: fs::File::options().write(true).open("/dev/full").unwrap(),
        directory: "cache".into(),
        expected_digest: String::new(),
        size_limit: u64::MAX,
        cancelled: Default::default(),
    };
    assert!(matches!(unpack.run(queue), Err(Error::DiskFull { .. })));
}
