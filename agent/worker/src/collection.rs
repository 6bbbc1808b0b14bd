//! Removes the cached images that nothing needs any more.

use anyhow::Context;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;
use steading_images::Cache;
use steading_proto::daemon::chain;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::{MissedTickBehavior, interval};

const AGE_VARIABLE: &str = "STEADING_UNUSED_IMAGE_SECONDS";
const DEFAULT_AGE: Duration = Duration::from_secs(24 * 3600);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// How long an unused image is kept.
pub fn age() -> anyhow::Result<Duration> {
    let Ok(text) = std::env::var(AGE_VARIABLE) else { return Ok(DEFAULT_AGE) };
    text.parse()
        .map(Duration::from_secs)
        .with_context(|| format!("{AGE_VARIABLE} is `{text}`, not a number of seconds"))
}

/// `named_by` gives the digests that the latest of `targets` needs.
pub async fn keep_collected<T>(
    images: &Arc<Cache>,
    age: Duration,
    mut targets: watch::Receiver<T>,
    named_by: impl Fn(&T) -> BTreeSet<String>,
) {
    let mut sweeps = interval(age.clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
    sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut named = BTreeSet::new();
    loop {
        let is_due = tokio::select! {
            biased;
            _ = sweeps.tick() => true,
            _ = targets.changed() => false,
        };
        let before = std::mem::replace(&mut named, named_by(&targets.borrow_and_update()));
        // Being named counts as use, so that a stack that is destroyed and applied again finds its images.
        before.difference(&named).for_each(|digest| images.note_use(digest));
        if !is_due {
            continue;
        }
        let (images, named) = (images.clone(), named.clone());
        match spawn_blocking(move || images.collect(&named, age)).await {
            Ok(Ok(removed)) => removed.iter().for_each(|digest| tracing::info!(%digest, "removed an unused image")),
            Ok(Err(error)) => tracing::warn!("cannot remove unused images: {}", chain(&error)),
            Err(error) => tracing::warn!("cannot remove unused images: {error}"),
        }
    }
}
