//! Between runs: ending a turn that its run has left, and approving the kubelets' renewals.

use super::wait::{Result, require};
use super::{Cluster, Work};
use crate::Controller;
use futures::FutureExt;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub async fn keep_up(controller: &Controller, stack: &str, id: &str) {
    let mut pause = SHORTEST_PAUSE;
    loop {
        let began = Instant::now();
        if let Err(fault) = attend(controller, stack, id).await {
            tracing::debug!(stack, "a cluster cannot be looked after: {fault}");
        }
        pause = if began.elapsed() > LONGEST_PAUSE { SHORTEST_PAUSE } else { LONGEST_PAUSE.min(2 * pause) };
        sleep(pause).await;
    }
}

async fn attend(controller: &Controller, stack: &str, id: &str) -> Result<()> {
    let cluster = Cluster::open(controller, &controller.store.latest(), stack, id)?;
    let work = Work::on(&cluster)?;
    let is_at_work = |member: &super::member::Member| member.is_queued && !member.object.tombstone;
    cluster.watch(|members| require(!members.iter().any(is_at_work), "the turn's holder")).await?;
    work.wind_up().await?;
    require(cluster.facts().bootstrapped, "it has not been bootstrapped")?;
    work.kubernetes.uncordon().await?;
    tokio::try_join!(approve_renewals(&work), work.distribution.keep_up().map(Ok)).map(drop)
}

async fn approve_renewals(work: &Work<'_>) -> Result<()> {
    loop {
        let seen = work.kubernetes.approve_certificates().await?;
        work.kubernetes.await_certificate_request(&seen).await?;
        sleep(SHORTEST_PAUSE).await;
    }
}
