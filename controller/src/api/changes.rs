//! Telling a watcher that it is worth looking again.

use crate::Controller;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use std::time::Duration;
use steading_proto::rpc::Empty;
use tonic::Status;

/// Changes that come sooner after a message share the next.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

pub fn watch(controller: &Controller) -> BoxStream<'static, Result<Empty, Status>> {
    let (mut states, mut standing) = (controller.store.subscribe(), controller.store.standing());
    states.mark_unchanged();
    standing.mark_unchanged();
    let sources = (states, standing, controller.links.subscribe(), controller.progress.subscribe());
    let later = stream::unfold(sources, |(mut states, mut standing, mut links, mut progress)| async move {
        tokio::time::sleep(SHORTEST_INTERVAL).await;
        let changed = tokio::select! {
            changed = states.changed() => changed,
            changed = standing.changed() => changed,
            changed = links.changed() => changed,
            changed = progress.changed() => changed,
        };
        changed.ok()?;
        states.mark_unchanged();
        links.mark_unchanged();
        progress.mark_unchanged();
        Some((Empty {}, (states, standing, links, progress)))
    });
    stream::iter([Empty {}]).chain(later).map(Ok).boxed()
}
