//! A balancer's step in a run, and its upkeep between runs.

use super::haproxy::Runner;
use super::picture::is_coming;
use super::usher::{check, is_runner, runners};
use super::{Balancer, Usher, octavia, progress_of, record};
use crate::Controller;
use crate::clusters::wait::{self, Fault, Result, require};
use crate::state::balancers::{is_to_run, may_be_up};
use crate::state::{awaited, clusters, is_due, is_unsettled};
use std::net::SocketAddr;
use std::time::Duration;
use steading_model::natural_order;
use steading_model::state::command::{Kind, NoteCluster, note_cluster::Note};
use steading_model::state::turn::Phase;
use steading_model::state::{Stack, State, Turn};
use steading_model::target::{LoadBalancer, Object, Outcome, Progress};
use tokio::time::{sleep, timeout};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// For members whose addresses may change, and for machines that could not be reached.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// It is dropped when the balancer's duty changes.
pub async fn discharge(controller: &Controller, stack: &str, id: &str) {
    let found = {
        let state = controller.store.latest();
        let stack = state.stack(stack);
        stack.and_then(|it| {
            it.target()
                .objects
                .get(id)
                .map(|object| (object.clone(), is_unsettled(it, object), wait::patience(&state, it)))
        })
    };
    let Some((object, has_work, patience)) = found else { return };
    let report = |message| {
        let progress = Progress { message, ..progress_of(&object) };
        controller
            .progress
            .send_if_modified(|all| has_work && all.insert(id.into(), progress.clone()) != Some(progress));
    };
    let step = Step {
        balancer: Balancer::new(controller, &object),
        usher: Usher { controller, arbiter: &object, patience, report: Box::new(report) },
        object: &object,
        wanted: &object.load_balancer().cloned().unwrap_or_default(),
    };
    let work = async {
        while let Err(fault) = if has_work { step.attempt().await } else { step.wind_up().await } {
            tracing::warn!(stack, "a load balancer's work was interrupted: {fault}");
            sleep(SHORTEST_PAUSE).await;
        }
    };
    tokio::join!(work, step.keep_following());
}

struct Step<'a> {
    balancer: Balancer<'a>,
    usher: Usher<'a>,
    object: &'a Object,
    wanted: &'a LoadBalancer,
}

impl Step<'_> {
    /// Members come and go without this step's leave, and so do clusters' turns.
    async fn keep_following(&self) {
        if self.object.is_leaving() {
            return;
        }
        let (balancer, mut pause) = (&self.balancer, SHORTEST_PAUSE);
        let mut states = balancer.controller.store.subscribe();
        *balancer.memory.applied.lock().await = None;
        loop {
            states.mark_unchanged();
            if let Err(fault) = self.follow_if_changed().await {
                tracing::debug!(stack = balancer.stack, "load balancer {} cannot follow: {fault}", balancer.name);
                sleep(pause).await;
            }
            pause = match timeout(pause, states.changed()).await {
                Ok(Ok(())) => SHORTEST_PAUSE,
                Ok(Err(_)) => return,
                Err(_) => LONGEST_PAUSE.min(2 * pause),
            };
            // Reports come in bursts.
            sleep(SHORTEST_PAUSE / 4).await;
        }
    }

    async fn follow_if_changed(&self) -> Result<()> {
        let balancer = &self.balancer;
        let (has_work, may_begin) = {
            let state = balancer.controller.store.latest();
            let (stack, object) = balancer.find(&state)?;
            let has_work = is_unsettled(stack, object);
            (has_work, if has_work { is_due(stack, object) } else { stack.facts_of(object).created })
        };
        // Only a run makes an Octavia balancer, and its members' addresses stay as they are.
        let is_left_alone = !has_work && self.wanted.octavia().is_some();
        if !may_begin {
            return Ok(());
        }
        let picture = balancer.picture().await?;
        if balancer.memory.applied.lock().await.as_ref() == Some(&picture) {
            return Ok(());
        }
        if is_left_alone {
            octavia::look(balancer.controller, &picture).await?;
        }
        balancer.follow().await?.all_answer()
    }

    /// Records the outcome, unless it is interrupted.
    async fn attempt(&self) -> Result<()> {
        self.usher.watch(|_, stack| require(is_due(stack, self.object), "its network")).await?;
        let ended = if self.object.is_leaving() { self.remove().await } else { self.converge().await };
        let (outcome, message) = match ended {
            Ok(remark) => (Outcome::Reached, remark),
            Err(Fault::Failed(why)) => (Outcome::Failed, why),
            Err(interruption) => return Err(interruption),
        };
        let created = outcome == Outcome::Reached;
        if created && self.object.is_leaving() {
            self.balancer.forget();
        }
        let report = Progress { outcome: outcome.into(), message, created, ..progress_of(self.object) };
        record(self.balancer.controller, report).await
    }

    /// Returns a remark.
    async fn converge(&self) -> Result<String> {
        self.wind_up().await?;
        let remark = self.retire(self.wanted.haproxy().into_iter().flat_map(|it| &it.leaving).collect()).await?;
        self.serve_queue().await?;
        let machines = self.usher.watch(|state, stack| {
            check(state, stack, runners(stack, self.wanted).filter(|runner| !runner.tombstone))?;
            let mut machines = self.wanted.machines().filter_map(|id| stack.target().objects.get(id));
            let is_awaited = |it: &&Object| is_unsettled(stack, it) && (!it.tombstone || it.arbiter().is_some());
            require(!machines.any(|it| is_awaited(&it)), "its machines")
        });
        machines.await?;
        let probe = || async {
            let sight = self.balancer.follow().await?;
            sight.is_sound().map(|()| sight)
        };
        let sight = self.usher.until(&self.balancer, "it to serve", probe).await?;
        for listener in &self.wanted.listeners {
            for gone in listener.leaving.iter().filter(|gone| self.waits_to_go(&gone.id)) {
                let peer = gone.address.parse().ok().zip(listener.to_port.try_into().ok());
                self.usher.drain(&sight, &gone.name, peer.map(|(ip, port)| SocketAddr::new(ip, port)).as_slice()).await;
            }
        }
        let addresses = sight.answers().flat_map(|(_, report)| &report.addresses).next();
        Ok(match addresses.filter(|address| address.to_string() != self.wanted.address) {
            _ if sight.reports.is_empty() => "it is not running".into(),
            Some(address) => format!("it is at {address}"),
            None => remark,
        })
    }

    /// It is deleted once this step is done.
    fn waits_to_go(&self, machine: &str) -> bool {
        let state = self.balancer.controller.store.latest();
        let found = self.balancer.find(&state).ok().and_then(|(stack, _)| stack.target().objects.get(machine));
        found.is_some_and(|machine| machine.after.contains(&self.object.id))
    }

    /// Deletes it or hands it back.
    async fn remove(&self) -> Result<String> {
        // Whoever is still changing it finishes first, and then finds the tombstone.
        drop(self.balancer.memory.applied.lock().await);
        if self.wanted.octavia().is_none() {
            return self.retire(self.wanted.runners().collect()).await;
        }
        let remove = || octavia::remove(self.balancer.controller, self.object);
        wait::until(&self.usher.report, "Octavia to be done with it", self.usher.patience, remove)
            .await
            .map(|()| String::new())
    }

    /// Takes it off those of the machines that stay, once its new ones can take over. Returns a remark.
    async fn retire(&self, ids: Vec<&String>) -> Result<String> {
        let found = self.usher.watch(|state, stack| {
            let is_taken_over = |id: &str| {
                let mut live = crate::state::balancers::live(stack.target()).filter_map(|(_, it)| it.haproxy());
                live.any(|haproxy| haproxy.machines.iter().any(|runner| runner == id))
            };
            let machines = ids.iter().filter_map(|id| stack.target().objects.get(*id));
            let machines = machines.filter(|it| !it.tombstone && stack.facts_of(it).complete && !is_taken_over(&it.id));
            let machines: Vec<_> = machines.cloned().collect();
            let is_booting =
                |it: &Object| is_coming(state, stack, it) && it.arbiter().is_none() && self.usher.is_at_work(stack, it);
            require(machines.is_empty() || !runners(stack, self.wanted).any(is_booting), "its machines")?;
            Ok(machines)
        });
        let (running, stopped): (Vec<_>, Vec<_>) = found.await?.into_iter().partition(is_to_run);
        if !running.is_empty() && !self.object.tombstone {
            let probe = || async { self.balancer.follow().await?.any_answers() };
            self.usher.until(&self.balancer, "its new machines", probe).await?;
        }
        for machine in &running {
            let retire = || async { Runner::open(self.balancer.controller, machine).await?.retire().await };
            self.usher.until(&self.balancer, &format!("HAProxy to be stopped on {}", machine.name), retire).await?;
        }
        let remarks =
            stopped.iter().map(|machine| format!("{} is stopped, and still has HAProxy set up", machine.name));
        Ok(remarks.collect::<Vec<_>>().join("; "))
    }

    async fn note(&self, note: Note) -> Result<()> {
        let Object { stack, id, generation, .. } = self.object.clone();
        let noted = NoteCluster { stack, id, generation, note: Some(note) };
        self.balancer.controller.store.write(Kind::NoteCluster(noted)).await?;
        Ok(())
    }

    /// The holder of its turn, once that holder's host has no more use for it.
    async fn await_holder(&self) -> Result<Option<(String, Option<Object>)>> {
        let holder = self.usher.watch(|_, stack| {
            let Some(turn) = &stack.cluster_facts(&self.object.id).turn else { return Ok(None) };
            let machine = stack.target().objects.get(&turn.machine);
            if let Some(machine) = machine.filter(|it| clusters::releases(turn, it) && is_unsettled(stack, it)) {
                // One that has left the balancer can wait for a silent host without keeping the others waiting.
                let can_wait = machine.tombstone && !self.usher.is_in_reach(stack, machine);
                require(can_wait, format!("machine {}", machine.name))?;
            }
            Ok(Some((turn.machine.clone(), machine.cloned())))
        });
        holder.await
    }

    /// Takes back a turn that an earlier attempt, run or leader has left.
    async fn wind_up(&self) -> Result<()> {
        let Some((holder, _)) = self.await_holder().await? else { return Ok(()) };
        self.note(Note::EndTurn(holder)).await
    }

    /// Those that could have the turn now, the most pressing first. Empty if none waits for it.
    fn due(&self, state: &State, stack: &Stack) -> Result<Vec<Object>> {
        let own = stack.target().objects.values().filter(|machine| machine.arbiter() == Some(&self.object.id));
        check(state, stack, own.clone())?;
        let is_blocked = |machine: &Object| awaited(stack, machine).next().is_some();
        let queued: Vec<_> = own.filter(|machine| is_unsettled(stack, machine)).collect();
        if queued.is_empty() {
            return Ok(Vec::new());
        }
        // It grows before it shrinks.
        let machines = self.wanted.machines().filter_map(|id| stack.target().objects.get(id));
        let mut coming = machines.filter(|it| is_coming(state, stack, it) && it.arbiter().is_none());
        require(!coming.any(|machine| self.usher.is_at_work(stack, machine)), "its new machines")?;
        let is_free = |it: &&Object| !is_blocked(it) && (it.tombstone || self.usher.is_in_reach(stack, it));
        let mut due: Vec<_> = queued.into_iter().filter(is_free).collect();
        let last = &stack.cluster_facts(&self.object.id).last_turn;
        due.sort_by_cached_key(|it| {
            (it.id != *last, !is_runner(stack, &it.id), !is_to_run(it), natural_order(&it.name))
        });
        self.usher.has_way(stack, due.first().ok_or(Fault::NotYet("the hosts of its machines".into()))?)?;
        Ok(due.into_iter().filter(|machine| self.usher.has_way(stack, machine).is_ok()).cloned().collect())
    }

    /// The first that all its balancers can do without, and those in which it is up.
    async fn choose(&self, due: &[Object]) -> Result<(Object, Vec<Balancer<'_>>)> {
        let mut obstacle = None;
        for machine in due {
            match self.can_spare(machine).await {
                Ok(up_in) => return Ok((machine.clone(), up_in)),
                Err(fault) => drop(obstacle.get_or_insert(fault)),
            }
        }
        Err(obstacle.unwrap_or(Fault::NotYet("no machine is due".into())))
    }

    async fn can_spare(&self, machine: &Object) -> Result<Vec<Balancer<'_>>> {
        let mut up_in = Vec::new();
        for balancer in self.usher.balancers_of(machine) {
            let sight = balancer.follow().await?;
            let serves = sight.answers().any(|(name, _)| *name == machine.name);
            if sight.picture.wanted.runners().any(|id| *id == machine.id) {
                // One that does not serve goes before the last that does.
                if serves && sight.answers().count() == 1 {
                    sight.all_answer()?;
                }
            } else if sight.can_spare(&machine.id)? {
                up_in.push(balancer);
            }
        }
        Ok(up_in)
    }

    async fn serve_queue(&self) -> Result<()> {
        loop {
            let due = self.usher.watch(|state, stack| self.due(state, stack)).await?;
            let Some(first) = due.first() else { return Ok(()) };
            let what = format!("it to be healthy enough for {}'s turn", first.name);
            let (machine, up_in) = self.usher.until(&self.balancer, &what, || self.choose(&due)).await?;
            let turn = Turn { machine: machine.id.clone(), generation: machine.generation, ..Default::default() };
            self.note(Note::Turn(turn.clone())).await?;
            self.usher.withdraw(&machine).await?;
            self.note(Note::Turn(Turn { phase: Phase::Released.into(), ..turn })).await?;
            self.await_holder().await?;
            let is_back = self.usher.watch(|state, stack| {
                let now = stack.target().objects.get(&machine.id);
                check(state, stack, now).map(|()| now.is_some_and(|now| is_to_run(now) && may_be_up(stack, now)))
            });
            let is_back = is_back.await?;
            for balancer in up_in.iter().filter(|_| is_back) {
                let probe = || async { require(balancer.follow().await?.is_up(&machine.id)?, "it fails its check") };
                self.usher.until(balancer, &format!("{} to be up again", machine.name), probe).await?;
            }
            self.note(Note::EndTurn(machine.id.clone())).await?;
            if is_back {
                self.usher.readmit(&machine).await?;
            }
        }
    }
}
