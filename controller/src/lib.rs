//! The controller: it keeps the accepted plans in Raft, and sees them carried out.
//!
//! - `server` accepts connections. A client's is served by `api`; an agent's is entered in `links`.
//! - `rollout` runs once for each connected agent: assignments go down, and reports come up into Raft.
//! - `store` is Raft on disk, and `state` is what its commands mean.
#![forbid(unsafe_code)]

mod api;
mod authority;
mod booted;
mod founding;
mod links;
mod rollout;
mod seal;
mod server;
mod ssh;
mod state;
mod store;

pub use founding::{Founding, Layout, found};
pub use server::run;

use links::Links;
use seal::Sealer;
use std::collections::BTreeMap;
use steading_model::target::Progress;
use store::Store;
use tokio::sync::watch;

/// What every task of a running controller shares.
struct Controller {
    name: String,
    /// Where others reach it.
    address: String,
    store: Store,
    sealer: Sealer,
    links: Links,
    /// Of unfinished objects, by ID. It changes too often for Raft, and agents repeat it after a reconnection.
    progress: watch::Sender<BTreeMap<String, Progress>>,
}

fn random<const N: usize>() -> [u8; N] {
    use ring::rand::{SecureRandom, SystemRandom};
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect("the operating system has no random numbers");
    bytes
}

fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}
