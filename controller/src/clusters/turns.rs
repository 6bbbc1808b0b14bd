//! The disruption budget: one member at a time is drained, taken down, and seen healthy again.

use super::Work;
use super::dial::BRIEF;
use super::health::{Absence, Checkup, Look, Survey};
use super::member::Member;
use super::wait::{Fault, GATE, Result, require};
use std::time::Duration;
use steading_model::NOT_ATTEMPTED;
use steading_model::state::Turn;
use steading_model::state::command::note_cluster::Note;
use steading_model::state::turn::{Phase, Purpose};
use tokio::time::{Instant, timeout};

/// How long a node that Kubernetes does not miss must be silent to be taken for dead, and how long if its host is too.
const SILENCE: Duration = Duration::from_secs(3);
const HOST_SILENCE: Duration = Duration::from_secs(20);
/// An upgrade installs a system and then boots it, so it gets this many times the patience for a boot.
const REBOOT_FACTOR: u32 = 3;

fn absence(member: &Member) -> Absence {
    match member {
        _ if member.object.tombstone => Absence::Removal,
        _ if !member.exists => Absence::Arrival,
        _ if !member.is_to_run() => Absence::Stop,
        _ => Absence::Brief,
    }
}

fn turn_for(member: &Member, purpose: Purpose) -> Turn {
    let (machine, generation) = (member.id().into(), member.object.generation);
    Turn { machine, generation, purpose: purpose.into(), ..Default::default() }
}

fn is_released_task(turn: &Turn, member: &Member) -> bool {
    (turn.purpose(), turn.phase(), turn.generation) == (Purpose::Task, Phase::Released, member.object.generation)
}

/// Fails if a member could not be made or has failed its turn. With `waits`, not yet while hosts work on any.
pub fn check_hosts(members: &[Member], waits: bool) -> Result<()> {
    let matters = |member: &&Member| !member.exists || member.object.membership().is_some_and(|it| it.needs_turn);
    if let Some(member) = members.iter().filter(matters).find(|member| member.has_failed) {
        return Err(Fault::Failed(format!("{NOT_ATTEMPTED}, because machine {} failed", member.name)));
    }
    let is_busy = |it: &Member| it.has_work && !it.is_queued && !it.is_blocked && !it.object.tombstone;
    require(!waits || !members.iter().any(is_busy), "its machines")
}

impl Work<'_> {
    /// Machines that this run has made or started get their time to boot.
    pub(super) fn gate_patience(&self) -> Duration {
        let is_booting = |member: &Member| member.is_in_run && !member.is_queued && !member.object.tombstone;
        let patience = self.cluster.patience;
        if self.cluster.members().iter().any(is_booting) { patience } else { patience.min(GATE) }
    }

    /// Whether there is a cluster to spare.
    fn is_guarded(&self) -> bool {
        let facts = self.cluster.facts();
        let stays_up = self.cluster.members().iter().any(Member::is_to_run);
        facts.bootstrapped && facts.restore.is_none() && stays_up
    }

    /// Until no member waits for the turn.
    pub(super) async fn serve_queue(&self) -> Result<()> {
        self.resume_turn().await?;
        loop {
            let is_guarded = self.is_guarded();
            let due = self.cluster.watch(|members| {
                let is_empty = !members.iter().any(|member| member.is_queued);
                check_hosts(&members, is_guarded && !is_empty)?;
                // A member can be taken out of the cluster without its host.
                let is_ready = |it: &Member| {
                    it.is_queued && !it.is_blocked && (it.object.tombstone || self.cluster.is_in_reach(it))
                };
                let due: Vec<_> = members.into_iter().filter(is_ready).collect();
                require(is_empty || !due.is_empty(), "the hosts of its machines")?;
                Ok(due)
            });
            let Some(next) = self.choose(due.await?, is_guarded).await else { return Ok(()) };
            if is_guarded {
                self.clear_for_task(&next).await?;
            } else {
                let facts = self.cluster.facts();
                if next.object.tombstone && next.is_control_plane() && facts.bootstrapped && facts.restore.is_none() {
                    let why = "cannot leave etcd while the cluster is stopped; start the cluster first";
                    return Err(Fault::Failed(format!("{} {why}", next.name)));
                }
                self.end_others_turn(&next).await?;
            }
            self.advance(&turn_for(&next, Purpose::Task), Phase::Released).await?;
            self.see_task_through(&next).await?;
        }
    }

    /// What is down comes first. Then the cluster grows before it shrinks.
    async fn choose(&self, due: Vec<Member>, is_guarded: bool) -> Option<Member> {
        let existing: Vec<_> = due.iter().filter(|member| member.exists).cloned().collect();
        let survey = if due.len() > 1 && is_guarded { Some(self.survey(existing, Look::Passive).await) } else { None };
        let facts = self.cluster.facts();
        let begun = facts.turn.filter(|turn| turn.phase() != Phase::Draining).map(|turn| turn.machine);
        due.into_iter().min_by_key(|member| {
            let checkup = survey.as_ref().and_then(|survey| survey.of(member));
            let (is_silent, is_sick) = checkup.map_or((false, false), |it| (it.vitals.is_err(), it.is_sick()));
            let is_last = facts.last_turn == member.id() && member.exists && !member.object.tombstone;
            (begun.as_deref() != Some(member.id()), !is_silent, !is_sick, !is_last, absence(member) as u8)
        })
    }

    /// Sees to a turn that an earlier leader or run has left, as far as its holder may be down.
    async fn resume_turn(&self) -> Result<()> {
        let Some(turn) = self.cluster.facts().turn else { return Ok(()) };
        let Some(holder) = self.cluster.member(&turn.machine) else { return self.wind_up().await };
        if is_released_task(&turn, &holder) && (holder.has_work || holder.is_in_run) {
            return self.see_task_through(&holder).await;
        }
        if holder.is_queued {
            return Ok(());
        }
        if turn.purpose() != Purpose::Task && turn.phase() == Phase::Released && holder.may_be_up() {
            let what = format!("{} to {}", holder.name, self.distribution.comeback());
            let boot_id = self.cluster.until(&what, REBOOT_FACTOR * self.cluster.patience, || async {
                let vitals = self.distribution.vitals(&holder, false).await?;
                require(!vitals.is_going_down, "it is going down").map(|()| vitals.boot_id)
            });
            if boot_id.await? != turn.boot_id {
                return self.finish_turn(&holder).await;
            }
        }
        // If it still needs the turn, it is the first to get it. One that is to reboot stays cordoned until then, or
        // the pods that have been evicted would come back.
        if turn.purpose() == Purpose::Task { self.wind_up().await } else { Ok(()) }
    }

    async fn end_others_turn(&self, next: &Member) -> Result<()> {
        if self.cluster.facts().turn.is_some_and(|turn| turn.machine != next.id()) {
            self.wind_up().await?;
        }
        Ok(())
    }

    /// Takes the turn back without waiting for health, unless a host is still using it. A node that cannot be
    /// uncordoned now bears our mark, and is looked for until it is.
    pub(super) async fn wind_up(&self) -> Result<()> {
        let Some(turn) = self.cluster.facts().turn else { return Ok(()) };
        let is_in_use = |it: Member| is_released_task(&turn, &it) && it.has_work && !it.object.tombstone;
        require(!self.cluster.member(&turn.machine).is_some_and(is_in_use), "a host is still using the turn")?;
        let _ = timeout(BRIEF, self.kubernetes.uncordon()).await;
        self.cluster.note(Note::EndTurn(turn.machine)).await
    }

    async fn advance(&self, turn: &Turn, phase: Phase) -> Result<()> {
        let (usher, holder) = (self.cluster.usher(), self.cluster.member(&turn.machine).unwrap_or_default().object);
        usher.await_way(&holder).await?;
        self.cluster.note(Note::Turn(Turn { phase: phase.into(), ..turn.clone() })).await?;
        if phase == Phase::Draining { usher.withdraw(&holder).await } else { Ok(()) }
    }

    /// Waits until the cluster can do without the member, and with `is_strict`, until that too is well.
    pub(super) async fn gate(&self, member: &Member, absence: Absence, is_strict: bool) -> Result<Survey> {
        self.cluster.usher().await_way(&member.object).await?;
        let what = format!("the cluster to be healthy enough for {}'s turn", member.name);
        let (began, limit) = (Instant::now(), self.gate_patience());
        let survey = self.cluster.until(&what, limit, || async {
            let survey = self.survey(self.cluster.those(Member::may_be_up), Look::Admitting).await;
            if is_strict {
                survey.is_sound()?;
            }
            if let Some(Checkup { vitals: Err(silence), node, .. }) = survey.of(member) {
                let doubt = if self.cluster.is_in_reach(member) { SILENCE } else { HOST_SILENCE }.min(limit / 2);
                let is_dead = node.as_ref().is_some_and(|node| node.is_lost) || began.elapsed() > doubt;
                require(is_dead, format!("{} {silence}", member.name))?;
            }
            let strays: String = survey.strays(&self.cluster.members()).map(|stray| format!("; {stray}")).collect();
            survey.can_spare(member, absence).map(|()| survey).map_err(|fault| fault.map(|why| why + &strays))
        });
        survey.await
    }

    /// That may take minutes, so it ends by passing the gate again.
    async fn drain(&self, member: &Member, absence: Absence, survey: Survey) -> Result<Survey> {
        let Some(checkup) = survey.of(member) else { return Ok(survey) };
        let is_up = checkup.vitals.is_ok();
        // The pods of a node that is down are beyond any budget's help, and never say that they have ended.
        let Some(node) = checkup.node.as_ref().filter(|node| is_up || node.is_ready) else { return Ok(survey) };
        if survey.checkups.len() > 1 {
            self.kubernetes.drain(node, is_up).await?;
        } else {
            // Its pods have nowhere to go, so no budget could ever let them.
            self.kubernetes.cordon(node).await?;
        }
        let survey = self.gate(member, absence, false).await?;
        if is_up && member.is_control_plane() {
            self.distribution.step_down(member).await;
        }
        Ok(survey)
    }

    /// All that comes before the member's host may do its work.
    async fn clear_for_task(&self, member: &Member) -> Result<()> {
        let (absence, turn) = (absence(member), turn_for(member, Purpose::Task));
        let survey = self.gate(member, absence, false).await?;
        self.end_others_turn(member).await?;
        self.advance(&turn, Phase::Draining).await?;
        let survey = self.drain(member, absence, survey).await?;
        match absence {
            Absence::Removal => {
                self.advance(&turn, Phase::Leaving).await?;
                self.take_out(member, &survey).await
            }
            // A control plane that is made again cannot join while etcd lists its former self.
            Absence::Arrival => {
                let members = self.cluster.those(Member::is_control_plane);
                let is_vacant = |name: &str| {
                    let mut bearers = members.iter().filter(|member| member.is_called(name)).peekable();
                    bearers.peek().is_some() && bearers.all(|member| !member.is_present())
                };
                self.expel(member, &survey, is_vacant).await
            }
            Absence::Brief | Absence::Stop => Ok(()),
        }
    }

    async fn see_task_through(&self, member: &Member) -> Result<()> {
        let is_removal = member.object.tombstone;
        let done = self.cluster.watch(|members| {
            let Some(now) = members.into_iter().find(|now| now.id() == member.id()) else { return Ok(None) };
            let can_wait = is_removal && !self.cluster.is_in_reach(&now);
            require(!now.has_work || can_wait, format!("machine {}", now.name))?;
            check_hosts(std::slice::from_ref(&now), false).map(|()| Some(now))
        });
        let now = done.await?;
        self.distribution.hang_up(member);
        self.kubernetes.hang_up(member);
        if !self.is_guarded() {
            return self.wind_up().await;
        }
        if is_removal {
            // One that was only taken for dead may have registered again.
            let _ = self.kubernetes.delete_node(member).await;
        }
        match now.filter(Member::is_to_run) {
            Some(now) => self.finish_turn(&now).await,
            None => self.wind_up().await,
        }
    }

    pub(super) async fn await_health(&self, member: &Member) -> Result<()> {
        let probe = || async { self.survey(vec![member.clone()], Look::Admitting).await.is_sound() };
        self.cluster.until(&format!("{} to be healthy", member.name), self.cluster.patience, probe).await
    }

    pub(super) async fn finish_turn(&self, member: &Member) -> Result<()> {
        self.await_health(member).await?;
        let what = format!("{} to be uncordoned", member.name);
        self.cluster.until(&what, self.cluster.patience, || self.kubernetes.uncordon()).await?;
        self.cluster.note(Note::EndTurn(member.id().into())).await?;
        self.cluster.usher().readmit(&member.object).await
    }

    /// For a reboot that the distribution brings about. [`Self::reboot`] and [`Self::finish_turn`] follow.
    pub(super) async fn begin_turn(&self, member: &Member, purpose: Purpose) -> Result<(Turn, Survey)> {
        // One that its last turn has left unwell may be about to be cured.
        let survey = self.gate(member, Absence::Brief, self.cluster.facts().last_turn != member.id()).await?;
        let what = format!("{} to answer", member.name);
        let vitals =
            self.cluster.until(&what, self.gate_patience(), || self.distribution.vitals(member, false)).await?;
        let turn = Turn { boot_id: vitals.boot_id, ..turn_for(member, purpose) };
        self.end_others_turn(member).await?;
        self.advance(&turn, Phase::Draining).await?;
        Ok((turn, survey))
    }

    /// Drains it, calls `order` until it is on its way down, and waits until it has booted.
    pub(super) async fn reboot<F>(
        &self,
        member: &Member,
        (turn, survey): (Turn, Survey),
        order: impl Fn() -> F + Sync,
    ) -> Result<()>
    where
        F: Future<Output = Result<()>>,
    {
        self.drain(member, Absence::Brief, survey).await?;
        self.advance(&turn, Phase::Released).await?;
        let (what, limit) =
            (format!("{} to {}", member.name, self.distribution.comeback()), REBOOT_FACTOR * self.cluster.patience);
        let send = || async {
            let vitals = self.distribution.vitals(member, false).await?;
            if vitals.boot_id == turn.boot_id && !vitals.is_going_down { order().await } else { Ok(()) }
        };
        self.cluster.until(&what, limit, send).await?;
        self.await_boot(member, &turn.boot_id, limit).await
    }

    /// The old system goes on answering for a while.
    pub(super) async fn await_boot(&self, member: &Member, old_id: &str, limit: Duration) -> Result<()> {
        let probe = || async {
            require(self.distribution.vitals(member, false).await?.boot_id != old_id, "it has yet to go down")
        };
        self.cluster.until(&format!("{} to {}", member.name, self.distribution.comeback()), limit, probe).await?;
        self.kubernetes.hang_up(member);
        Ok(())
    }
}
