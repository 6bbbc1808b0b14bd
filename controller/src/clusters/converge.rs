//! A cluster's step in a run, from beginning to end.

use super::cluster::progress_of;
use super::distribution::Etcd;
use super::health::Look;
use super::kubernetes::manifests;
use super::member::Member;
use super::turns::check_hosts;
use super::wait::{Fault, Result, finish_all, pause, require};
use super::{Cluster, Work};
use crate::Controller;
use crate::state::is_due;
use futures::future::join_all;
use std::time::Duration;
use steading_model::state::command::{Kind, Record, note_cluster::Note};
use steading_model::target::{EndpointKind, Handover, Object, Outcome, Progress};
use tokio::time::{Instant, sleep};

/// A kubelet asks as it starts. One that has not by then is seen to after the run.
const CERTIFICATE_PATIENCE: Duration = Duration::from_secs(60);

/// Records the outcome, unless it is interrupted.
pub async fn attempt(controller: &Controller, stack: &str, id: &str) -> Result<()> {
    let (object, is_known, cluster) = {
        let mut states = controller.store.subscribe();
        let find = |state: &steading_model::state::State| {
            let stack = state.stack(stack)?;
            let object = stack.target().objects.get(id).filter(|object| is_due(stack, object))?;
            Some((object.clone(), stack.facts_of(object).created))
        };
        let _ = states.wait_for(|state| find(state).is_some()).await;
        let state = controller.store.latest();
        let (object, is_known) = find(&state).ok_or(Fault::NotYet("the record has changed".into()))?;
        (object, is_known, Cluster::open(controller, &state, stack, id))
    };
    if !is_known {
        record(controller, &object, Outcome::Pending, String::new()).await?;
    }
    let work = cluster.as_ref().map_err(Fault::clone).and_then(Work::on);
    let ended = match &work {
        _ if object.tombstone => Ok(String::new()),
        Ok(work) if object.handover() == Handover::Adopt => work.adopt().await,
        Ok(work) => work.converge().await,
        Err(fault) => Err(fault.clone()),
    };
    let (outcome, message) = match ended {
        Ok(remark) => (Outcome::Reached, remark),
        Err(Fault::Failed(why)) => (Outcome::Failed, why),
        Err(interruption) => return Err(interruption),
    };
    if let Ok(work) = work {
        // What this leaves, `upkeep` takes up.
        let _ = work.wind_up().await;
    }
    record(controller, &object, outcome, message).await
}

async fn record(controller: &Controller, cluster: &Object, outcome: Outcome, message: String) -> Result<()> {
    let reports = vec![Progress { outcome: outcome.into(), message, ..progress_of(cluster) }];
    controller.store.write(Kind::Record(Record { reports, ..Default::default() })).await?;
    controller.progress.send_modify(|all| drop(all.remove(&cluster.id)));
    Ok(())
}

impl Work<'_> {
    /// Returns a remark.
    async fn converge(&self) -> Result<String> {
        let cluster = self.cluster;
        cluster.controller.restores.await_end(cluster).await;
        self.discover_etcd().await?;
        let is_founded = cluster.facts().bootstrapped;
        // Nodes join through the endpoint.
        if cluster.members().iter().any(|member| member.is_to_run() && (member.is_new || !is_founded)) {
            cluster.usher().await_endpoint().await?;
        }
        self.serve_queue().await?;
        let can_found = cluster.members().iter().any(|member| member.is_control_plane() && member.is_to_run());
        if !is_founded && can_found && !cluster.wanted.turns_only {
            tokio::select! {
                founded = self.found() => founded?,
                never = self.admit_meanwhile() => never,
            }
        }
        cluster
            .watch(|members| {
                check_hosts(&members, true)?;
                require(!members.iter().any(|member| member.has_work && !member.object.tombstone), "its machines")
            })
            .await?;

        if let Some(need) = cluster.restore_need() {
            return Err(Fault::Failed(need));
        }
        if !can_found || !cluster.facts().bootstrapped {
            return Ok("it is not running".into());
        }
        if cluster.wanted.turns_only {
            let new = cluster.those(|member| member.is_new && member.is_to_run());
            if !new.is_empty() {
                self.await_all(&new, Look::Admitting).await?;
                self.approve_newcomers().await;
            }
            return Ok(String::new());
        }
        self.update(if is_founded { self.gate_patience() } else { cluster.patience })
            .await
            .map_err(|fault| self.with_dns_hint(fault))
    }

    /// `limit` is how long the nodes may take to answer.
    async fn update(&self, limit: Duration) -> Result<String> {
        let cluster = self.cluster;
        let objects = manifests::read(&cluster.data.manifests)?;
        self.await_answers(&cluster.running(), limit).await?;
        self.distribution.update(self).await?;
        self.kubernetes.apply(&objects).await?;
        let look = if manifests::may_bring_network(&objects) { Look::ExpectingNetwork } else { Look::Admitting };
        let has_network = self.await_all(&cluster.running(), look).await?;
        cluster.until("nodes to be uncordoned", cluster.patience, || self.kubernetes.uncordon()).await?;
        self.approve_newcomers().await;
        if has_network {
            cluster.until("CoreDNS", cluster.patience, || self.kubernetes.check_dns()).await?;
        }
        let stopped = cluster.those(|member| !member.is_to_run() && !member.object.tombstone);
        let remarks = stopped.iter().map(|member| format!("{} is stopped, and was left as it is", member.name));
        let no_network = (!has_network).then(|| "it has no CNI, so its nodes are not Ready yet".to_owned());
        Ok(no_network.into_iter().chain(remarks).collect::<Vec<_>>().join("; "))
    }

    /// Returns whether they are also Ready.
    async fn await_all(&self, members: &[Member], look: Look) -> Result<bool> {
        let probe = || async {
            let survey = self.survey(members.to_vec(), look).await;
            survey.is_sound().map(|()| survey.expects_ready)
        };
        self.cluster.until("its nodes to be healthy", self.cluster.patience, probe).await
    }

    async fn approve_newcomers(&self) {
        let mut askers = self.cluster.those(|member| member.is_new && member.is_to_run());
        askers.retain(|member| self.distribution.asks_for_certificate(member));
        let probe = || async {
            let approved = self.kubernetes.approve_certificates().await?.approved;
            let late = askers.iter().find(|member| !approved.iter().any(|name| member.is_called(name)));
            late.map_or(Ok(()), |late| {
                Err(Fault::NotYet(format!("{} has made no request that is in order", late.name)))
            })
        };
        if !askers.is_empty() {
            let limit = self.cluster.patience.min(CERTIFICATE_PATIENCE);
            let _ = self.cluster.until("the kubelets to ask for certificates", limit, probe).await;
        }
    }

    /// Nodes that cannot find the endpoint show it only by not joining.
    fn with_dns_hint(&self, fault: Fault) -> Fault {
        let wanted = &self.cluster.wanted;
        let is_first_run = self.cluster.members().iter().all(|member| member.is_new);
        if wanted.endpoint_kind() != EndpointKind::Address || !is_first_run {
            return fault;
        }
        fault
            .map(|why| format!("{why} (nodes join through {}, which must lead to the control planes)", wanted.endpoint))
    }

    /// Older control planes, which may know more than the record does: it can come from a backup.
    fn veterans(&self) -> Vec<Member> {
        self.cluster.those(|member| member.is_control_plane() && member.may_be_up() && !member.is_new)
    }

    /// Puts the record right if etcd is running where it says that it has never begun, or has been lost.
    async fn discover_etcd(&self) -> Result<()> {
        let correction = match self.cluster.facts() {
            facts if !facts.bootstrapped => Note::Bootstrapped(true),
            facts if facts.restore.as_ref().is_some_and(|restore| restore.sha256.is_empty()) => Note::Restored(true),
            _ => return Ok(()),
        };
        let veterans = self.veterans();
        let asked: Vec<_> = veterans.iter().map(|member| self.distribution.vitals(member, false)).collect();
        let is_running = join_all(asked).await.into_iter().flatten().any(|vitals| vitals.etcd == Etcd::Healthy);
        if is_running { self.cluster.note(correction).await } else { Ok(()) }
    }

    /// The founder is in the record before it is told, so no crash can lead to a second.
    async fn found(&self) -> Result<()> {
        let (cluster, patience) = (self.cluster, self.cluster.patience);
        let veterans = self.veterans();
        let states = self.await_answers(&veterans, patience).await?;
        let has_begun = veterans.iter().zip(states).find(|(_, etcd)| *etcd != Etcd::Waiting).map(|(member, _)| member);
        for member in &veterans {
            self.distribution.prepare(member).await?;
        }

        let chosen = cluster.facts().founder;
        let founder = cluster.watch(|members| {
            check_hosts(&members, false)?;
            let mut candidates = members.iter().filter(|member| member.is_control_plane() && member.is_to_run());
            let founder = has_begun.or(members.iter().find(|member| member.id() == chosen)).or(candidates.next());
            founder.filter(|member| member.exists).cloned().ok_or(Fault::NotYet("its machines".into()))
        });
        let founder = founder.await?;
        let name = &founder.name;
        if has_begun.is_none() {
            cluster.until(&format!("{name} to answer"), patience, || self.answer(&founder)).await?;
            cluster.note(Note::Founder(founder.id().into())).await?;
            let send = || async {
                let is_waiting = self.answer(&founder).await? == Etcd::Waiting;
                if is_waiting { self.distribution.found(&founder).await } else { Ok(()) }
            };
            cluster.until(&format!("{name} to accept the bootstrap"), patience, send).await?;
        }
        self.await_etcd(&founder).await?;
        cluster.note(Note::Bootstrapped(true)).await
    }

    pub(super) async fn await_etcd(&self, member: &Member) -> Result<()> {
        let probe = || async {
            let vitals = self.distribution.vitals(member, false).await?;
            require(vitals.etcd == Etcd::Healthy, format!("it {}", vitals.problems.join(", and ")))
        };
        self.cluster.until(&format!("etcd to be healthy on {}", member.name), self.cluster.patience, probe).await
    }

    async fn await_answers(&self, members: &[Member], limit: Duration) -> Result<Vec<Etcd>> {
        let ask = || finish_all(members.iter().map(|member| self.answer(member)).collect());
        self.cluster.until("its nodes to answer", limit, ask).await
    }

    pub(super) async fn answer(&self, member: &Member) -> Result<Etcd> {
        let vitals = self.distribution.vitals(member, true).await;
        vitals.map(|vitals| vitals.etcd).map_err(|fault| fault.map(|why| format!("{} {why}", member.name)))
    }

    /// Members with no first-boot media install themselves while etcd is being founded. It never returns.
    async fn admit_meanwhile(&self) {
        let admit = |id: String| async move {
            let began = Instant::now();
            // The founder is looked after already.
            let is_waiting = |member: &Member| member.is_to_run() && self.cluster.facts().founder != id;
            while let Some(member) = self.cluster.member(&id).filter(is_waiting) {
                if member.exists && !matches!(self.answer(&member).await, Err(Fault::NotYet(_))) {
                    break;
                }
                sleep(4 * pause(began.elapsed())).await;
            }
        };
        let mut members = self.cluster.those(Member::is_to_run).into_iter().skip(1).collect::<Vec<_>>();
        members.retain(|member| member.object.machine().is_some_and(|machine| !machine.cloud_init));
        let admissions: Vec<_> = members.into_iter().map(|member| admit(member.object.id)).collect();
        join_all(admissions).await;
        std::future::pending().await
    }
}
