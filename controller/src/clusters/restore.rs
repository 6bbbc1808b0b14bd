//! Taking a snapshot of etcd, and putting one back. Snapshots hold secrets, and never touch a controller's disk.

use super::distribution::Etcd;
use super::health::Look;
use super::member::Member;
use super::wait::{Fault, GATE, Result, finish_all, require};
use super::{Cluster, SnapshotCheck, Work};
use bytes::Bytes;
use futures::future::try_join_all;
use futures::stream::BoxStream;
use std::collections::BTreeSet;
use std::time::Duration;
use steading_model::state::Restore;
use steading_model::state::command::note_cluster::Note;
use steading_model::target::Object;
use tokio::sync::watch;

/// What a restore in the record asks of the user.
pub fn in_words(restore: &Restore, cluster: &Object) -> String {
    let command = format!("`steading cluster restore {}/{} FILE`", cluster.stack, cluster.name);
    if restore.sha256.is_empty() {
        return format!("no control plane that had etcd's data is left; {command} brings it back");
    }
    format!("a restore has not been finished; if it was interrupted, repeat {command}")
}

/// The IDs of the clusters that this controller is restoring.
#[derive(Default)]
pub struct Restores(watch::Sender<BTreeSet<String>>);

struct Claim<'a>(&'a Cluster<'a>);

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.0.controller.restores.0.send_modify(|ids| ids.retain(|id| *id != self.0.object.id));
    }
}

impl Restores {
    pub(super) async fn await_end(&self, cluster: &Cluster<'_>) {
        if self.0.borrow().contains(&cluster.object.id) {
            cluster.report("waiting for a restore to end".into());
            let _ = self.0.subscribe().wait_for(|ids| !ids.contains(&cluster.object.id)).await;
        }
    }
}

impl Work<'_> {
    fn control_planes(&self) -> Vec<Member> {
        self.cluster.those(|member| member.is_control_plane() && member.is_present())
    }

    pub async fn back_up(&self) -> Result<BoxStream<'static, Result<Bytes>>> {
        let survey = self.survey(self.control_planes(), Look::Passive).await;
        // Without a quorum it may lack the last writes, but is the best that can be had.
        let running = survey.checkups.iter().filter(|it| it.vitals.as_ref().is_ok_and(|it| it.etcd != Etcd::Waiting));
        let source = survey.quorate().chain(running).next();
        let source =
            source.ok_or(Fault::Failed("no control plane has etcd running; see `steading cluster health`".into()))?;
        self.distribution.snapshot(&source.member).await
    }

    /// Returns its checksum.
    fn vet(&self, snapshot: &[u8]) -> Result<String> {
        let refuse = |why: &dyn std::fmt::Display| Fault::Failed(format!("nothing was changed: {why}"));
        let mut check = SnapshotCheck::default();
        check.update(snapshot);
        let sha256 = check.finish().map_err(|broken| refuse(&broken))?;
        self.distribution.check_snapshot(snapshot).map_err(|why| refuse(&why))?;
        Ok(sha256)
    }

    /// Another attempt with the same snapshot goes on from where this one is interrupted.
    pub async fn restore(&self, snapshot: Bytes) -> Result<()> {
        let cluster = self.cluster;
        self.distribution.check_restorable()?;
        let sha256 = tokio::task::block_in_place(|| self.vet(&snapshot))?;
        if !cluster.controller.restores.0.send_if_modified(|ids| ids.insert(cluster.object.id.clone())) {
            return Err(Fault::Failed("a restore of this cluster is under way".into()));
        }
        let _claim = Claim(cluster);
        if cluster.has_work() {
            return Err(Fault::Failed(
                "a run is working on the cluster; wait for it, or `steading run cancel` it".into(),
            ));
        }

        let members = self.control_planes();
        let earlier = cluster.facts().restore;
        let patience = if earlier.is_some() { cluster.patience } else { GATE };
        let boot_ids = self.hear_all(&members, patience).await?;
        let resumed = earlier.filter(|earlier| earlier.sha256 == sha256 && earlier.wiped);
        let resumed = resumed.and_then(|earlier| members.iter().find(|member| member.id() == earlier.founder));
        let founder =
            resumed.or(members.first()).ok_or(Fault::Failed("it has no control plane; apply its spec first".into()))?;
        let note = |wiped| {
            cluster.note(Note::Restore(Restore { founder: founder.id().into(), sha256: sha256.clone(), wiped }))
        };
        if resumed.is_none() {
            note(false).await?;
            cluster.report("wiping etcd on the control planes".into());
            // All at once, or one that was wiped would join the others again.
            let wipes: Vec<_> = members.iter().zip(&boot_ids).map(|(member, id)| self.wipe(member, id)).collect();
            try_join_all(wipes).await?;
            note(true).await?;
        }
        let recovered = self.recover(founder, snapshot, &members).await;
        if matches!(recovered, Err(Fault::Failed(_))) {
            note(false).await?;
        }
        recovered?;
        cluster.note(Note::Restored(true)).await
    }

    /// One that kept its data would go on as a cluster of its own. Returns their boot IDs.
    async fn hear_all(&self, members: &[Member], limit: Duration) -> Result<Vec<String>> {
        let hear = |member: &'_ Member| {
            let member = member.clone();
            async move {
                let vitals = self.distribution.vitals(&member, true).await;
                let vitals = vitals.map_err(|fault| fault.map(|why| format!("{} {why}", member.name)))?;
                require(!vitals.is_going_down, format!("{} is going down", member.name)).map(|()| vitals.boot_id)
            }
        };
        let probe = || finish_all(members.iter().map(hear).collect());
        let heard = self.cluster.until("every control plane to answer", limit, probe).await;
        heard.map_err(|fault| fault.map(|why| format!("{why}; start it, or `steading machine replace --force` it")))
    }

    async fn wipe(&self, member: &Member, boot_id: &str) -> Result<()> {
        let order = || async {
            let vitals = self.distribution.vitals(member, false).await?;
            if vitals.boot_id == boot_id && !vitals.is_going_down {
                self.distribution.wipe(member).await
            } else {
                Ok(())
            }
        };
        self.cluster.until(&format!("{} to be wiped", member.name), self.cluster.patience, order).await?;
        self.await_boot(member, boot_id, self.cluster.patience).await?;
        if self.answer(member).await.is_ok_and(|etcd| etcd != Etcd::Waiting) {
            return Err(Fault::Failed(format!(
                "{} has rebooted, but its etcd is running; repeat the restore",
                member.name
            )));
        }
        Ok(())
    }

    async fn recover(&self, founder: &Member, snapshot: Bytes, members: &[Member]) -> Result<()> {
        let (cluster, name) = (self.cluster, &founder.name);
        cluster.report(format!("sending the snapshot to {name}"));
        let send = || async {
            match self.answer(founder).await? {
                Etcd::Waiting => self.distribution.recover(founder, snapshot.clone()).await,
                Etcd::Unhealthy | Etcd::Healthy => Ok(()),
            }
        };
        cluster.until(&format!("{name} to take the snapshot"), cluster.patience, send).await?;
        self.await_etcd(founder).await?;
        // The snapshot may be from before the CNI, so the nodes are not waited for.
        let probe = || async {
            for member in members {
                require(self.answer(member).await? == Etcd::Healthy, format!("{} has not joined etcd", member.name))?;
                let listed = self.distribution.etcd_members(member).await?;
                let votes = listed.iter().any(|it| member.is_called(&it.hostname) && !it.is_learner);
                require(votes, format!("{} has not joined etcd", member.name))?;
                self.kubernetes.check(member).await?;
            }
            self.kubernetes.uncordon().await
        };
        cluster.until("the control planes to be healthy", cluster.patience, probe).await
    }
}
