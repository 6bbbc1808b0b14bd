//! HAProxy and keepalived on the stack's own machines. `config` writes their files, `survey` finds how a machine is,
//! and `runner` changes it.

mod config;
mod runner;
mod survey;

pub use runner::Runner;

use super::picture::Picture;
use super::sight::Report;
use crate::Controller;
use crate::clusters::wait::Result;
use futures::future::join_all;
use std::time::Duration;
use steading_model::target::Object;

type Reports = Vec<(String, Result<Report>)>;

async fn on_each<'p, F: Future<Output = Result<Report>>>(
    picture: &'p Picture,
    work: impl Fn(&'p Object) -> F,
) -> Reports {
    let reports = join_all(picture.runners.iter().map(work).collect::<Vec<_>>()).await;
    picture.runners.iter().map(|runner| runner.name.clone()).zip(reports).collect()
}

pub async fn apply(controller: &Controller, picture: &Picture) -> Reports {
    on_each(picture, |machine| async move { Runner::open(controller, machine).await?.apply(picture).await }).await
}

pub async fn look(controller: &Controller, picture: &Picture, limit: Duration) -> Reports {
    let look = |machine| async move { Runner::open(controller, machine).await?.look(picture).await };
    on_each(picture, |machine| super::within(limit, look(machine))).await
}
