//! Which images go, and which stay.

use super::{
    samples::raw,
    server::{Reply, Server},
    *,
};
use futures::{SinkExt, channel::mpsc};
use std::{collections::BTreeSet, time::SystemTime};
use steading_model::target::{Image, Machine, Object, Task, image::Source, object::Body};

const DAY: Duration = Duration::from_secs(24 * 3600);

impl Host {
    /// Stores an image that nobody holds, and returns its digest.
    async fn store(&self, seed: u8) -> String {
        self.receive(&raw(seed.into(), 5000)).await.unwrap().digest
    }

    fn let_two_days_pass(&self) {
        for image in self.cache.list() {
            fs::File::open(image.path).unwrap().set_modified(SystemTime::now() - 2 * DAY).unwrap();
        }
    }

    fn collect(&self, tasks: &[Task]) -> Vec<String> {
        self.cache.collect(&self.cache.named_by(tasks), DAY).unwrap()
    }
}

fn task(image: Option<Image>, cdrom: Option<Image>, pinned_digest: &str) -> Task {
    let body = Some(Body::Machine(Machine { image, cdrom, ..Default::default() }.into()));
    Task {
        object: Some(Object { body, ..Default::default() }),
        pinned_digest: pinned_digest.into(),
        ..Default::default()
    }
}

#[tokio::test]
async fn an_old_image_goes_unless_a_task_names_it_by_digest_pin_or_url() {
    let (host, server) = (Host::new(), Server::start(|_| Reply::whole(&raw(9, 5000))).await);
    let [disk, cdrom, pinned, unused] =
        [host.store(1).await, host.store(2).await, host.store(3).await, host.store(4).await];
    let fetched = host.fetch(&server.url, "").await.unwrap().digest;
    assert!(host.collect(&[]).is_empty());

    host.let_two_days_pass();
    let by_digest = |digest: &str| Some(Image { digest: digest.into(), source: None });
    let by_url = Some(Image { source: Some(Source::Url(server.url.replace("http:", "HTTP:"))), digest: String::new() });
    assert_eq!(host.collect(&[task(by_digest(&disk), by_digest(&cdrom), ""), task(None, by_url, &pinned)]), [unused]);
    assert_eq!(BTreeSet::from_iter(host.collect(&[])), [disk, cdrom, pinned, fetched].into());
    host.assert_empty();
    assert_eq!(fs::read_dir(host.directory().join("origins")).unwrap().count(), 0);
}

#[tokio::test]
async fn every_use_starts_the_day_anew_but_a_listing_does_not() {
    let host = Host::new();
    let server = Server::start(|request| Reply::correct(request, &raw(9, 5000), ("etag", "\"1\""))).await;
    let [got, _, listed] = [host.store(1).await, host.store(2).await, host.store(3).await];
    host.fetch(&server.url, "").await.unwrap();
    host.let_two_days_pass();

    host.cache.get(&got).unwrap();
    host.store(2).await;
    host.fetch(&server.url, "").await.unwrap();
    assert_eq!(host.cache.list().len(), 4);
    assert_eq!(host.collect(&[]), [listed]);
}

#[tokio::test]
async fn an_image_that_is_held_or_still_arriving_stays_however_old() {
    let host = Host::new();
    let collect_all = || host.cache.collect(&BTreeSet::new(), Duration::ZERO).unwrap();
    let (disk, (mut sender, chunks)) = (raw(1, 5000), mpsc::channel(0));
    let digest = sha256(&disk);
    let (image, ()) = tokio::join!(host.cache.receive(&digest, chunks), async {
        for part in disk.chunks(1000) {
            sender.send(chunk(part)).await.unwrap();
            assert!(collect_all().is_empty());
        }
        drop(sender);
    });
    let copy = image.unwrap().clone();
    assert!(collect_all().is_empty());
    assert_holds(&copy, &disk);
    drop(copy);
    assert_eq!(collect_all(), [digest]);
}
