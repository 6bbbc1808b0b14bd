//! Several callers at once, and callers that leave.

use super::{
    samples::raw,
    server::{Reply, Server},
    *,
};
use futures::{FutureExt, StreamExt, future::BoxFuture, stream};
use tokio::sync::watch;

const HALF: usize = 5000;

fn disk() -> Vec<u8> {
    raw(1, 2 * HALF)
}

async fn server_that_holds_halfway() -> Server {
    Server::start(|_| Reply::whole(&disk()).held_at(HALF)).await
}

/// Runs a fetch until it has reported half of the disk.
async fn halfway<'a>(host: &'a Host, url: &'a str, digest: &'a str) -> BoxFuture<'a, Result<Cached, Error>> {
    let (progress, mut seen) = watch::channel(0);
    let mut fetch = host.cache.fetch(url, digest, move |done, _| _ = progress.send_replace(done)).boxed();
    tokio::select! {
        outcome = &mut fetch => panic!("ended early: {outcome:?}"),
        _ = seen.wait_for(|done| *done == HALF as u64) => fetch,
    }
}

#[tokio::test]
async fn callers_share_one_download_and_all_see_its_progress() {
    for digest in [String::new(), sha256(&disk())] {
        let (host, server) = (Host::new(), server_that_holds_halfway().await);
        let (first, second) = (halfway(&host, &server.url, &digest).await, halfway(&host, &server.url, &digest).await);
        assert!(host.cache.list().is_empty());
        server.release();
        let (first, second) = tokio::try_join!(first, second).unwrap();
        assert_eq!((first.path, server.requests().len()), (second.path, 1));
    }
}

#[tokio::test]
async fn a_stream_is_not_read_while_or_after_another_caller_brings_the_image() {
    let (host, server, digest) = (Host::new(), server_that_holds_halfway().await, sha256(&disk()));
    let unread = || stream::poll_fn(|_| panic!("the stream was read"));
    let fetch = halfway(&host, &server.url, &digest).await;
    server.release();
    tokio::try_join!(host.cache.receive(&digest, unread()), fetch).unwrap();
    host.cache.receive(&digest, unread()).await.unwrap();
}

#[tokio::test]
async fn a_failure_is_shared_only_with_callers_of_the_same_url() {
    let (host, digest) = (Host::new(), sha256(&disk()));
    let wrong = Server::start(|_| Reply::whole(&raw(2, 2 * HALF)).held_at(HALF)).await;
    let right = Server::start(|_| Reply::whole(&disk())).await;
    let first = halfway(&host, &wrong.url, &digest).await;
    let (same, other) = (halfway(&host, &wrong.url, &digest).await, halfway(&host, &right.url, &digest).await);
    wrong.release();
    let outcomes = tokio::join!(first, same, other);
    assert!(matches!(outcomes, (Err(Error::WrongChecksum { .. }), Err(Error::WrongChecksum { .. }), Ok(_))));
    assert_eq!(wrong.requests().len(), 1);
}

#[tokio::test]
async fn a_cancelled_download_leaves_nothing() {
    let (host, server) = (Host::new(), server_that_holds_halfway().await);
    let fetch = halfway(&host, &server.url, "").await;
    assert_eq!(host.partial_files(), 1);
    drop(fetch);
    host.assert_empty();
}

#[tokio::test]
async fn a_waiting_caller_takes_over_from_a_cancelled_one() {
    let (host, server, digest) = (Host::new(), server_that_holds_halfway().await, sha256(&disk()));
    let half_then_silence = stream::iter([chunk(&disk()[..HALF])]).chain(stream::pending());
    let mut receive = host.cache.receive(&digest, half_then_silence).boxed();
    assert!(futures::poll!(&mut receive).is_pending());
    let fetch = halfway(&host, &server.url, &digest).await;
    assert!(server.requests().is_empty());
    drop(receive);
    server.release();
    assert_holds(&fetch.await.unwrap(), &disk());
    assert_eq!(host.partial_files(), 0);
}
