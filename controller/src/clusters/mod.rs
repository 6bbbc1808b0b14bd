//! The leader does a cluster's work, as an agent does a machine's.
//!
//! Nothing is remembered here. Each attempt begins by looking at the record and the nodes, so that a new leader, or
//! this one after a new plan, simply makes another.
//!
//! - `converge` is the order of the work, `turns` takes members down one at a time, and `health` says whether it may.
//!   `adoption` takes a running cluster over, `departure` takes a member out, and `upkeep` goes on between runs.
//!   These, and `kubernetes`, know no distribution.
//! - `distribution` is what they ask of one, and `talos`, `k0s` and `okd` answer it.
//! - `cluster` reads and writes the record, `wait` has the deadlines, and `dial` reaches members.
//! - `planning` is what the planner cannot do for itself.

mod adoption;
mod cluster;
mod converge;
mod departure;
mod dial;
mod distribution;
mod health;
mod k0s;
mod kubernetes;
mod member;
mod okd;
pub mod planning;
mod redact;
mod restore;
mod snapshot;
mod talos;
mod turns;
mod upkeep;
pub mod wait;

pub use cluster::Cluster;
pub use k0s::K0s;
pub use restore::{Restores, in_words as restore_in_words};
pub use snapshot::{BrokenSnapshot, SnapshotCheck};
pub use talos::visit_node;
pub use wait::Fault;

use crate::Controller;
use crate::state::is_unsettled;
use distribution::Distribution;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use kubernetes::Kubernetes;
use std::collections::BTreeMap;
use std::time::Duration;
use steading_model::state::{Stack, State};
use steading_model::target::Object;
use steading_model::target::cluster::Distribution as Kind;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use wait::Result;

const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// A cluster, and the connections to it.
pub struct Work<'a> {
    cluster: &'a Cluster<'a>,
    kubernetes: Kubernetes<'a>,
    pub distribution: Box<dyn Distribution + 'a>,
}

impl<'a> Work<'a> {
    pub fn on(cluster: &'a Cluster<'a>) -> Result<Self> {
        let distribution: Box<dyn Distribution + 'a> = match &cluster.wanted.distribution {
            Some(Kind::Talos(settings)) => Box::new(talos::Talos::new(cluster, settings)?),
            Some(Kind::K0s(settings)) => Box::new(K0s::new(cluster, settings)?),
            Some(Kind::Okd(settings)) => Box::new(okd::Okd::new(cluster, settings)?),
            _ => return Err(Fault::Failed("this version of Steading does not know its distribution".into())),
        };
        Ok(Self { cluster, kubernetes: Kubernetes::new(cluster, distribution.kubernetes_login()?)?, distribution })
    }
}

/// When any of this changes, what is being done for the cluster or load balancer is dropped and begun again.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Duty {
    stack: String,
    id: String,
    run: u64,
    generation: u64,
    has_work: bool,
    is_balancer: bool,
}

fn duties(state: &State) -> Vec<Duty> {
    let duty = |(stack, object): (&Stack, &Object)| Duty {
        stack: object.stack.clone(),
        id: object.id.clone(),
        run: stack.run,
        generation: object.generation,
        has_work: is_unsettled(stack, object),
        is_balancer: object.load_balancer().is_some(),
    };
    state.hostless().filter(|_| !state.paused).map(duty).collect()
}

pub async fn keep_converging(controller: &Controller) {
    // What an earlier leader has ended must not be taken up again.
    while controller.store.read().await.is_err() {
        sleep(RETRY_PAUSE).await;
    }
    let mut states = controller.store.subscribe();
    let (mut begun, mut tasks) = (BTreeMap::new(), FuturesUnordered::new());
    loop {
        let duties = duties(&states.borrow_and_update());
        begun.retain(|duty, _| duties.contains(duty));
        for duty in duties {
            begun.entry(duty.clone()).or_insert_with(|| {
                let ended = CancellationToken::new();
                tasks.push(discharge(controller, duty, ended.clone()).boxed());
                ended.drop_guard()
            });
        }
        tokio::select! {
            biased;
            changed = states.changed() => if changed.is_err() {
                return std::future::pending().await;
            },
            Some(()) = tasks.next() => {}
        }
    }
}

async fn discharge(controller: &Controller, duty: Duty, ended: CancellationToken) {
    let work = async {
        if duty.is_balancer {
            return crate::balancers::discharge(controller, &duty.stack, &duty.id).await;
        }
        if !duty.has_work {
            return upkeep::keep_up(controller, &duty.stack, &duty.id).await;
        }
        while let Err(fault) = converge::attempt(controller, &duty.stack, &duty.id).await {
            tracing::warn!(stack = duty.stack, "a cluster's work was interrupted: {fault}");
            sleep(RETRY_PAUSE).await;
        }
    };
    tokio::select! {
        biased;
        () = ended.cancelled() => {}
        () = work => {}
    }
}
