//! Downloads over connections that hold.

use super::{
    samples::{gzip, raw},
    server::{Reply, Server},
    *,
};
use crate::http::redirect_objection;
use std::sync::Mutex;

#[tokio::test]
async fn progress_counts_the_published_bytes_up_to_their_total_if_known() {
    let published = gzip(&raw(1, 100_000));
    let length = published.len() as u64;
    for (reply, total) in [(Reply::whole as fn(&[u8]) -> Reply, length), (Reply::whole_of_unknown_length, 0)] {
        let (host, body, seen) = (Host::new(), published.clone(), Mutex::new(Vec::new()));
        let server = Server::start(move |_| reply(&body)).await;
        let image = host.cache.fetch(&server.url, "", |done, total| seen.lock().unwrap().push((done, total))).await;
        let (image, seen) = (image.unwrap(), seen.into_inner().unwrap());
        assert_holds(&image, &raw(1, 100_000));
        assert_eq!(image.digest, sha256(&published));
        assert!(seen.is_sorted() && seen.last() == Some(&(length, total)), "{seen:?}");
    }
}

#[tokio::test]
async fn a_cached_digest_costs_no_request() {
    for algorithm in ["sha256", "sha512"] {
        let (host, server) = (Host::new(), Server::start(|_| Reply::whole(&raw(1, 5000))).await);
        let digest = digest(algorithm, &raw(1, 5000));
        for _ in 0..2 {
            assert_eq!(host.fetch(&server.url, &digest).await.unwrap().digest, digest);
        }
        assert_eq!(server.requests().len(), 1);
    }
}

#[tokio::test]
async fn a_wrong_checksum_names_both_and_stores_nothing() {
    let (host, server) = (Host::new(), Server::start(|_| Reply::whole(&raw(1, 5000))).await);
    let message = message(&host.fetch(&server.url, &sha256(b"other")).await.unwrap_err());
    assert!(message.contains(&sha256(b"other")) && message.contains(&sha256(&raw(1, 5000))), "{message}");
    assert_eq!(server.requests().len(), 1);
    host.assert_empty();
}

#[tokio::test]
async fn without_a_digest_an_image_is_downloaded_again_only_when_it_has_changed() {
    for (name, old, new) in [
        ("etag", "\"a\"", "\"b\""),
        ("last-modified", "Fri, 01 Jan 2027 00:00:00 GMT", "Sat, 02 Jan 2027 00:00:00 GMT"),
    ] {
        let server = Server::start(move |request| match request.number {
            0 | 1 => Reply::correct(request, &raw(1, 5000), (name, old)),
            _ => Reply::correct(request, &raw(2, 5000), (name, new)),
        });
        let (host, server) = (Host::new(), server.await);
        let first = host.fetch(&server.url, "").await.unwrap();
        let reopened = Cache::open(&host.directory()).unwrap();
        let again = reopened.fetch(&server.url, "", |_, _| panic!("nothing should be transferred")).await.unwrap();
        assert_eq!(again.digest, first.digest);
        assert_holds(&host.fetch(&server.url, "").await.unwrap(), &raw(2, 5000));
        assert_holds(&first, &raw(1, 5000));
    }
}

#[tokio::test]
async fn a_remembered_image_that_was_deleted_is_downloaded_again() {
    let server = Server::start(|request| Reply::correct(request, &raw(1, 5000), ("etag", "\"a\""))).await;
    let host = Host::new();
    fs::remove_file(host.fetch(&server.url, "").await.unwrap().path).unwrap();
    assert_holds(&host.fetch(&server.url, "").await.unwrap(), &raw(1, 5000));
}

#[tokio::test]
async fn a_refusal_is_final_and_an_outage_is_tried_a_few_times() {
    for (status, attempts) in [(404, 1), (403, 1), (304, 1), (206, 1), (503, 5), (429, 5)] {
        let server = Server::start(move |_| Reply::status(status)).await;
        let error = Host::new().fetch(&server.url, "").await.unwrap_err();
        assert!(message(&error).contains(&format!("answered {status}")), "{error:?}");
        assert_eq!((server.requests().len(), error.is_transient()), (attempts, attempts > 1));
    }
}

#[tokio::test]
async fn a_redirect_is_followed_without_passing_the_query_on() {
    let mirror = Server::start(|_| Reply::whole(&raw(1, 5000))).await;
    let location = mirror.url.clone();
    let front = Server::start(move |_| Reply::status(302).header("location", &location)).await;
    let host = Host::new();
    assert_holds(&host.fetch(&format!("{}?token=secret", front.url), "").await.unwrap(), &raw(1, 5000));
    assert_eq!(mirror.requests()[0].header("referer"), None);
}

#[test]
fn a_redirect_may_not_leave_https() {
    let [plain, secure] = ["http://a.test/", "https://a.test/"].map(|url| reqwest::Url::parse(url).unwrap());
    assert!(redirect_objection(std::slice::from_ref(&plain), &secure).is_none());
    assert!(redirect_objection(&[plain.clone(), secure], &plain).is_some());
}

#[tokio::test]
async fn no_error_shows_a_query_or_a_password() {
    let missing = Server::start(|_| Reply::status(404)).await;
    let broken = Server::start(|_| Reply::whole(&raw(1, 5000)).cut_at(10)).await;
    let circular = Server::start(|_| Reply::status(302).header("location", "/disk.img?token=secret")).await;
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let closed_url = format!("http://{}/disk.img", closed.local_addr().unwrap());
    for url in [&missing.url, &broken.url, &circular.url, &closed_url, "ftp://a.test/disk.img", "http://[/disk.img"] {
        let url = format!("{}?token=secret", url.replace("://", "://me:secret@"));
        let error = Host::new().fetch(&url, "").await.unwrap_err();
        let shown = format!("{} {error:?}", message(&error));
        assert!(shown.contains("/disk.img") && !shown.contains("secret"), "{shown}");
    }
}
