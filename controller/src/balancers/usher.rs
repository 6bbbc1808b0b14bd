//! What a turn means for load balancers, whether a cluster gives it or one of them.

use super::Balancer;
use super::haproxy::Runner;
use super::picture::is_coming;
use super::sight::Sight;
use crate::Controller;
use crate::clusters::wait::{self, Fault, GATE, Result, require};
use crate::state::{awaited, balancers, clusters, is_due, is_unsettled, moves::whereabouts};
use futures::future::join_all;
use std::net::SocketAddr;
use std::time::Duration;
use steading_model::NOT_ATTEMPTED;
use steading_model::state::{Stack, State};
use steading_model::target::{LoadBalancer, Object, Outcome};
use tokio::time::{sleep, timeout};

const DRAIN_PAUSE: Duration = Duration::from_millis(500);

/// Acts for the cluster or balancer that gives turns.
pub struct Usher<'a> {
    pub controller: &'a Controller,
    pub arbiter: &'a Object,
    /// How long a machine may take to boot.
    pub patience: Duration,
    pub report: Box<dyn Fn(String) + Send + Sync + 'a>,
}

fn has_failed(state: &State, stack: &Stack, object: &Object) -> bool {
    let step = state.run(stack.run).and_then(|run| run.steps.get(&object.id));
    step.is_some_and(|step| step.outcome() == Outcome::Failed)
}

/// Fails if any of them has in this run.
pub(super) fn check<'o>(state: &State, stack: &Stack, objects: impl IntoIterator<Item = &'o Object>) -> Result<()> {
    let Some(failed) = objects.into_iter().find(|object| has_failed(state, stack, object)) else { return Ok(()) };
    Err(Fault::Failed(format!("{NOT_ATTEMPTED}, because {} {} failed", failed.noun(), failed.name)))
}

pub(super) fn runners<'s>(stack: &'s Stack, balancer: &'s LoadBalancer) -> impl Iterator<Item = &'s Object> {
    balancer.runners().filter_map(|id| stack.target().objects.get(id))
}

pub(super) fn is_runner(stack: &Stack, machine: &str) -> bool {
    balancers::live(stack.target()).any(|(_, balancer)| balancer.runners().any(|id| id == machine))
}

impl<'a> Usher<'a> {
    fn read<T>(&self, look: impl FnOnce(&State, &Stack) -> T) -> T {
        let state = self.controller.store.latest();
        look(&state, state.stack(&self.arbiter.stack).unwrap_or(&Stack::default()))
    }

    pub(super) async fn watch<T>(&self, look: impl Fn(&State, &Stack) -> Result<T>) -> Result<T> {
        wait::watch(self.controller, &self.report, || self.read(&look)).await
    }

    /// A balancer whose machines this run has not touched gets less time than a boot takes.
    pub(super) async fn until<T, F>(&self, balancer: &Balancer<'_>, what: &str, probe: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let may_be_booting = self.read(|state, stack| {
            let Some(wanted) = balancer.find(state).ok().and_then(|(_, object)| object.load_balancer()) else {
                return false;
            };
            let is_in_run = |it: &&Object| state.run(stack.run).is_some_and(|run| run.steps.contains_key(&it.id));
            let machines = wanted.machines().filter_map(|id| stack.target().objects.get(id));
            wanted.octavia().is_some() || machines.filter(is_in_run).any(|it| !it.tombstone && !is_unsettled(stack, it))
        });
        let limit = if may_be_booting { self.patience } else { self.patience.min(GATE) };
        // The first try may be a long one, which installs HAProxy.
        (self.report)(format!("waiting for {what}"));
        wait::until(&self.report, what, limit, probe).await
    }

    pub(super) fn is_in_reach(&self, stack: &Stack, machine: &Object) -> bool {
        self.controller.links.is_online(&whereabouts(stack.target(), machine).host)
    }

    /// Its work is being done, or could be.
    pub(super) fn is_at_work(&self, stack: &Stack, machine: &Object) -> bool {
        is_unsettled(stack, machine) && awaited(stack, machine).next().is_none() && self.is_in_reach(stack, machine)
    }

    /// The machine's balancers that have ever served.
    pub(super) fn balancers_of(&self, machine: &Object) -> Vec<Balancer<'a>> {
        self.read(|_, stack| {
            let all = balancers::of(stack.target(), &machine.id).map(|(object, _)| object);
            let serving = all.filter(|it| stack.facts_of(it).created && stack.facts_of(machine).complete);
            serving.map(|object| Balancer::new(self.controller, object)).collect()
        })
    }

    /// A balancer's own machines come first, since a member's turn needs the balancer.
    pub(super) fn has_way(&self, stack: &Stack, machine: &Object) -> Result<()> {
        if let Some(shared) = balancers::contested(stack, &self.arbiter.id, &machine.id) {
            return Err(Fault::NotYet(format!("another machine of load balancer {} to have its turn", shared.name)));
        }
        let is_elsewhere =
            |runner: &&Object| clusters::arbiter(stack, runner).is_none_or(|it| it.id != self.arbiter.id);
        let all = balancers::of(stack.target(), &machine.id).flat_map(|(_, balancer)| runners(stack, balancer));
        let busy = all.filter(is_elsewhere).find(|runner| self.is_at_work(stack, runner));
        // They may be waiting for a turn that is out already.
        let may_go_first = is_runner(stack, &machine.id) || stack.cluster_facts(&self.arbiter.id).turn.is_some();
        busy.filter(|_| !may_go_first).map_or(Ok(()), |busy| Err(Fault::NotYet(format!("machine {}", busy.name))))
    }

    /// Comes before the machine is given the turn.
    pub async fn await_way(&self, machine: &Object) -> Result<()> {
        self.watch(|_, stack| self.has_way(stack, machine)).await
    }

    /// Comes once the machine has the turn, and before it goes down.
    pub async fn withdraw(&self, machine: &Object) -> Result<()> {
        for balancer in self.balancers_of(machine) {
            let wanted = balancer.picture().await?.wanted;
            if wanted.runners().any(|id| *id == machine.id) {
                self.hand_over(&balancer, &wanted, machine).await?;
            }
            if wanted.backends().any(|backend| backend.id == machine.id) {
                let what = format!("load balancer {} to drain {}", balancer.name, machine.name);
                let sight = self.until(&balancer, &what, || served(&balancer)).await?;
                let seen = sight.serving()?.into_iter().flat_map(|(_, report)| &report.servers);
                let peers = seen.filter(|((_, id), _)| *id == machine.id).filter_map(|((port, _), (address, _))| {
                    let listener = wanted.listeners.iter().find(|listener| listener.port == *port)?;
                    Some(SocketAddr::new(*address, listener.to_port.try_into().ok()?))
                });
                self.drain(&sight, &machine.name, &peers.collect::<Vec<_>>()).await;
            }
        }
        Ok(())
    }

    /// Gives connections their time to end.
    pub(super) async fn drain(&self, sight: &Sight, member: &str, peers: &[SocketAddr]) {
        let wait = |machine| async move {
            let runner = Runner::open(self.controller, machine).await?;
            while let count @ 1.. = runner.connections(peers).await? {
                (self.report)(format!("waiting for connections to {member} to end: {count} left"));
                sleep(DRAIN_PAUSE).await;
            }
            Ok::<_, Fault>(())
        };
        let has_traffic = |it: &&Object| sight.answers().any(|(name, report)| *name == it.name && report.has_traffic);
        let waits: Vec<_> = sight.picture.runners.iter().filter(has_traffic).map(wait).collect();
        if !peers.is_empty() {
            let _ = timeout(Duration::from_secs(sight.picture.wanted.drain_seconds.into()), join_all(waits)).await;
        }
    }

    async fn hand_over(&self, balancer: &Balancer<'_>, wanted: &LoadBalancer, machine: &Object) -> Result<()> {
        let has_heir = self.read(|_, stack| has_heir(stack, wanted, machine));
        if !has_heir || wanted.haproxy().is_none_or(|haproxy| haproxy.vip.is_empty()) {
            return Ok(());
        }
        let what = format!("{} to hand over the VIP of load balancer {}", machine.name, balancer.name);
        let probe = || async {
            let sight = balancer.follow().await?;
            let Ok(runner) = Runner::open(self.controller, machine).await else {
                // One that is dead has lost the VIP, and if no other answers either, it has nobody to give it to.
                return if sight.answers().next().is_some() { sight.serving().map(drop) } else { Ok(()) };
            };
            sight.any_answers()?;
            require(!sight.reports.is_empty(), "no other of its machines is up")?;
            runner.hand_over().await?;
            balancer.look(self.patience).await?.serving().map(drop)
        };
        self.until(balancer, &what, probe).await
    }

    /// Comes after the machine's turn has ended.
    pub async fn readmit(&self, machine: &Object) -> Result<()> {
        for balancer in self.balancers_of(machine) {
            let probe = || async {
                let sight = served(&balancer).await?;
                let own = sight.reports.iter().find(|(name, _)| *name == machine.name && !machine.tombstone);
                own.map_or(Ok(()), |(_, report)| report.clone().map(drop))
            };
            self.until(&balancer, &format!("load balancer {} to take {} back", balancer.name, machine.name), probe)
                .await?;
        }
        Ok(())
    }

    /// Until the balancer that is the cluster's endpoint serves, if one is. Its members need not be there yet.
    pub async fn await_endpoint(&self) -> Result<()> {
        let found = self.watch(|state, stack| {
            let cluster = self.arbiter.cluster();
            let mut all = balancers::live(stack.target());
            let Some((object, wanted)) = all.find(|(_, it)| cluster.is_some_and(|cluster| cluster.is_behind(it)))
            else {
                return Ok(None);
            };
            check(state, stack, [object])?;
            let is_ready = |it: &Object| balancers::may_be_up(stack, it) && !is_coming(state, stack, it);
            let is_awaited = |it: &Object| is_coming(state, stack, it) && clusters::arbiter(stack, it).is_none();
            let has_machine = runners(stack, wanted).any(is_ready);
            let can_serve = is_due(stack, object) && (has_machine || !runners(stack, wanted).any(is_awaited));
            require(can_serve, format!("load balancer {}", object.name))?;
            check(state, stack, runners(stack, wanted).filter(|_| !has_machine))?;
            Ok(Some(Balancer::new(self.controller, object)))
        });
        let Some(balancer) = found.await? else { return Ok(()) };
        let what = format!("load balancer {} to serve", balancer.name);
        let failure = |why| format!("its endpoint, load balancer {}, does not serve: {why}", balancer.name);
        self.until(&balancer, &what, || served(&balancer)).await.map(drop).map_err(|fault| fault.map(failure))
    }
}

/// Whether another of the balancer's machines is to run, and does not wait for this one to go.
fn has_heir(stack: &Stack, balancer: &LoadBalancer, machine: &Object) -> bool {
    let mut others = runners(stack, balancer).filter(|other| other.id != machine.id);
    others.any(|other| balancers::is_to_run(other) && awaited(stack, other).next().is_none())
}

async fn served(balancer: &Balancer<'_>) -> Result<Sight> {
    let sight = balancer.follow().await?;
    sight.serving()?;
    Ok(sight)
}
