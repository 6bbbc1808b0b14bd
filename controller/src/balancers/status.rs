//! A balancer in `status`.

use super::Balancer;
use super::sight::{Health, Sight};
use crate::Controller;
use crate::clusters::wait::Result;
use crate::state::{
    balancers::{is_to_run, may_be_up},
    is_unsettled,
};
use std::sync::Arc;
use std::time::Duration;
use steading_model::state::{Stack, State};
use steading_model::target::{Backend, Listener, Object};
use steading_proto::rpc::overview;
use tokio::sync::Mutex;
use tokio::time::Instant;

const DEADLINE: Duration = Duration::from_secs(15);
/// `status --watch` asks every second, and each look is a login.
const FRESHNESS: Duration = Duration::from_secs(3);

/// The last look, with its time and the revision of the state.
#[derive(Default)]
pub(super) struct Glance(Mutex<Option<(Instant, u64, Looked)>>);

type Looked = Result<Arc<Sight>>;

impl Balancer<'_> {
    async fn glance(&self, revision: u64) -> Looked {
        let mut last = self.memory.glance.0.lock().await;
        if let Some((.., sight)) = last.as_ref().filter(|(at, of, _)| at.elapsed() < FRESHNESS && *of == revision) {
            return sight.clone();
        }
        let sight = self.look(DEADLINE).await.map(Arc::new);
        last.insert((Instant::now(), revision, sight)).2.clone()
    }
}

/// None for any other object. With `stale`, nothing is asked.
pub async fn summary(
    controller: &Controller,
    state: &State,
    stack: &Stack,
    object: &Object,
    stale: bool,
) -> Option<overview::LoadBalancer> {
    let (wanted, facts) = (object.load_balancer()?, stack.facts_of(object));
    let is_there = facts.created && !object.tombstone && !stale;
    let looked = if is_there { Some(Balancer::new(controller, object).glance(state.revision).await) } else { None };
    let sight = looked.as_ref().and_then(|looked| looked.as_ref().ok());
    let serving = sight.and_then(|sight| sight.serving().ok().flatten());
    let problem = looked.as_ref().and_then(|it| it.clone().and_then(|sight| sight.is_sound()).err());
    let word = match (serving, &problem) {
        _ if object.tombstone => "deleting",
        _ if !facts.created && facts.failed => "failed",
        _ if !facts.created => "creating",
        (Some(_), None) => "serving",
        (Some(_), Some(_)) => "degraded",
        (None, None) if !stale => "stopped",
        (None, _) => "unknown",
    };
    let port = |listener: &Listener| {
        let port = sight.and_then(|sight| sight.picture.ports.iter().find(|port| port.port == listener.port));
        let member = |backend: &Backend| {
            let machine = stack.target().objects.get(&backend.id)?;
            let server = port.and_then(|port| Some((port, port.servers.iter().find(|it| it.id == backend.id)?)));
            let word =
                match server.zip(serving).map(|((port, it), (_, report))| (it.is_drained, report.health(port, it))) {
                    _ if !is_to_run(machine) && !may_be_up(stack, machine) => "stopped",
                    Some((true, _)) => "drained",
                    Some((_, Health::Up)) => "up",
                    Some((_, Health::Down)) => "down",
                    _ => "unknown",
                };
            Some((backend.name.clone(), word.into()))
        };
        overview::Port { port: listener.port, members: listener.backends.iter().filter_map(member).collect() }
    };
    let step = state.run(stack.run).and_then(|run| run.steps.get(&object.id));
    let work = match is_unsettled(stack, object) {
        true => controller.progress.borrow().get(&object.id).map(|progress| progress.message.clone()),
        false => facts.failed.then(|| step.map_or("its last change failed".into(), |step| step.message.clone())),
    };
    let mut addresses: Vec<_> =
        serving.into_iter().flat_map(|(_, it)| &it.addresses).map(ToString::to_string).collect();
    addresses.extend(Some(wanted.address.clone()).filter(|own| !own.is_empty() && !addresses.contains(own)));
    Some(overview::LoadBalancer {
        stack: object.stack.clone(),
        name: object.name.clone(),
        state: word.into(),
        addresses,
        served_by: serving.map(|(name, _)| name.clone()).unwrap_or_default(),
        ports: wanted.listeners.iter().map(port).collect(),
        note: work.into_iter().chain(problem.map(|fault| fault.to_string())).collect::<Vec<_>>().join("; "),
    })
}
