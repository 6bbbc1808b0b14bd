//! Downloads over connections that break.

use super::{
    samples::{gzip, raw},
    server::{Reply, Request, Server},
    *,
};

const FIRST: (&str, &str) = ("etag", "\"first\"");
const SECOND: (&str, &str) = ("etag", "\"second\"");

fn old() -> Vec<u8> {
    raw(1, 10_000)
}

fn new() -> Vec<u8> {
    raw(2, 10_000)
}

/// Breaks off after 4000 bytes of the old content, and answers as `then` says from there on.
async fn breaking_once(headers: (&'static str, &'static str), then: fn(&Request) -> Reply) -> Server {
    Server::start(move |request| match request.number {
        0 => Reply::whole(&old()).header(headers.0, headers.1).cut_at(4000),
        _ => then(request),
    })
    .await
}

async fn assert_fetches(server: &Server, digest: &str, content: &[u8]) {
    let host = Host::new();
    assert_holds(&host.fetch(&server.url, digest).await.unwrap(), content);
    assert_eq!((host.cache.list().len(), host.partial_files()), (1, 0));
}

#[tokio::test]
async fn a_download_resumes_for_as_long_as_it_makes_headway() {
    for validator in [FIRST, ("last-modified", "Fri, 01 Jan 2027 00:00:00 GMT")] {
        let server = Server::start(move |request| Reply::correct(request, &gzip(&old()), validator).cut_at(1000)).await;
        assert_fetches(&server, "", &old()).await;
        assert_eq!(server.range_starts()[..3], [None, Some(1000), Some(2000)]);
        assert_eq!(server.requests()[1].header("if-range"), Some(validator.1));
    }
}

#[tokio::test]
async fn a_download_restarts_if_the_server_ignores_ranges() {
    assert_fetches(&breaking_once(FIRST, |_| Reply::whole(&old())).await, &sha256(&old()), &old()).await;
}

#[tokio::test]
async fn without_a_strong_validator_only_a_digest_makes_resuming_safe() {
    const WEAK: (&str, &str) = ("etag", "W/\"first\"");
    for (digest, range) in [(String::new(), None), (sha256(&old()), Some(4000))] {
        let server = breaking_once(WEAK, |request| Reply::correct(request, &old(), WEAK)).await;
        assert_fetches(&server, &digest, &old()).await;
        assert_eq!(server.range_starts(), [None, range]);
    }
}

#[tokio::test]
async fn content_that_changed_during_the_break_is_taken_whole() {
    assert_fetches(&breaking_once(FIRST, |request| Reply::correct(request, &new(), SECOND)).await, "", &new()).await;
}

#[tokio::test]
async fn a_part_that_does_not_fit_is_never_joined_on() {
    let misfits: [fn(&Request) -> Reply; 4] = [
        |_| Reply::rest(&new(), 4000).header(SECOND.0, SECOND.1),
        |_| Reply::rest(&old(), 3000),
        |_| Reply::rest(&raw(2, 12_000), 4000),
        |_| Reply::status(416),
    ];
    for misfit in misfits {
        let server = Server::start(move |request| match request.number {
            0 => Reply::correct(request, &old(), FIRST).cut_at(4000),
            1 => misfit(request),
            _ => Reply::correct(request, &new(), SECOND),
        });
        let server = server.await;
        assert_fetches(&server, "", &new()).await;
        assert_eq!(server.range_starts(), [None, Some(4000), None]);
    }
}

#[tokio::test]
async fn what_has_arrived_is_kept_through_an_outage() {
    let server = breaking_once(FIRST, |request| match request.number {
        1 => Reply::status(503),
        _ => Reply::correct(request, &old(), FIRST),
    });
    let server = server.await;
    assert_fetches(&server, "", &old()).await;
    assert_eq!(server.range_starts(), [None, Some(4000), Some(4000)]);
}

#[tokio::test]
async fn a_server_that_always_breaks_off_at_one_point_is_given_up_on() {
    let (host, server) = (Host::new(), Server::start(|_| Reply::whole(&old()).cut_at(4000)).await);
    assert!(matches!(host.fetch(&server.url, "").await, Err(Error::GaveUp { attempts: 6, .. })));
    host.assert_empty();
}

#[tokio::test]
async fn even_headway_does_not_allow_endless_attempts() {
    let host = Host::with(Limits { attempts: 7, ..Limits::default() });
    let server = Server::start(|request| Reply::correct(request, &old(), FIRST).cut_at(1)).await;
    assert!(matches!(host.fetch(&server.url, "").await, Err(Error::GaveUp { attempts: 7, .. })));
}

#[tokio::test]
async fn a_silent_server_is_not_waited_for_forever() {
    let host = Host::with(Limits { stall: Duration::from_millis(20), ..Limits::default() });
    let server = Server::start(|_| Reply::whole(&old()).held_at(4000)).await;
    let message = message(&host.fetch(&server.url, "").await.unwrap_err());
    assert!(message.contains("sent nothing"), "{message}");
    host.assert_empty();
}
