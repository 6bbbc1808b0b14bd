//! Restarting k0s with another program or config, on one member at a time.

use super::guest::{self, Seen};
use super::{K0s, named};
use crate::clusters::Work;
use crate::clusters::health::Look;
use crate::clusters::member::Member;
use crate::clusters::wait::{Fault, Result};
use futures::future::try_join_all;
use steading_model::state::turn::Purpose;
use steading_spec::k0s::Version;

impl K0s<'_> {
    pub(super) fn shortfall(&self, member: &Member, seen: &Seen) -> Option<Purpose> {
        match &seen.stamp {
            _ if !self.has_program(member, seen) => Some(Purpose::Upgrade),
            Some(stamp) if *stamp == self.stamp(member) => None,
            _ => Some(Purpose::Config),
        }
    }

    /// A member may be ahead because of k0sctl, an upgrade that was called off, or a record that is from a backup.
    fn refuse_leaps(&self, member: &Member, seen: &Seen) -> Result<()> {
        let (runs, wanted) = (seen.version(), &self.settings.version);
        let minor = |text: &str| text.parse().ok().map(|version: Version| version.minor);
        match minor(&runs).zip(minor(wanted)) {
            Some((from, to)) if from > to || (to > from + 1 && member.is_control_plane()) => {
                Err(Fault::Failed(format!(
                    "{} runs k0s {runs}, and cannot go from there to {wanted}; set `k0s.version` to what it runs",
                    member.name
                )))
            }
            _ => Ok(()),
        }
    }

    /// Members that have joined come back as they should be, so only those from before are due.
    pub(super) async fn bring_up_to_date(&self, work: &Work<'_>) -> Result<()> {
        let (cluster, members) = (self.cluster, self.cluster.running());
        let look =
            |member: Member| async move { self.look(&member).await.map_err(named(&member)).map(|seen| (member, seen)) };
        let look_at_all = || try_join_all(members.iter().cloned().map(look).collect::<Vec<_>>());
        let mut due = cluster.until("its nodes to answer", work.gate_patience(), look_at_all).await?;
        due.iter().try_for_each(|(member, seen)| self.refuse_leaps(member, seen))?;
        due.retain(|(member, seen)| {
            (seen.has_identity || seen.stamp.is_some()) && self.shortfall(member, seen).is_some()
        });

        // What is wrong with the program or the config shows before anything is taken down.
        let stage = |(member, seen): &'_ (Member, Seen)| {
            let (member, seen) = (member.clone(), seen.clone());
            async move {
                let (what, stage) = (format!("k0s to reach {}", member.name), || self.stage(&member, &seen));
                cluster.until(&what, cluster.patience, || async { stage().await.map_err(named(&member)) }).await
            }
        };
        try_join_all(due.iter().map(stage).collect::<Vec<_>>()).await?;

        // The one whose turn failed is mended first. No kubelet may be newer than an API server.
        let last = cluster.facts().last_turn;
        due.sort_by_key(|(member, seen)| (seen.runs(), !member.is_control_plane(), member.id() != last));
        for (member, seen) in &due {
            // One that was down may have come up since, and then has pods and a vote to lose.
            let what = format!("{} to answer", member.name);
            let (_, now) = cluster.until(&what, work.gate_patience(), || look(member.clone())).await?;
            if [seen, &now].iter().any(|seen| seen.runs() && seen.has_identity) {
                self.await_newcomers(work).await?;
                self.restart_in_turn(work, member, self.shortfall(member, seen).unwrap_or(Purpose::Config)).await?;
            } else {
                self.restart_at_once(work, member).await?;
            }
        }
        Ok(())
    }

    /// They get the patience for a boot, where the gate would give them that for a cluster that should be well.
    async fn await_newcomers(&self, work: &Work<'_>) -> Result<()> {
        let new = self.cluster.those(|member| member.is_new && member.is_to_run());
        let probe = || async { work.survey(new.clone(), Look::Admitting).await.is_sound() };
        if new.is_empty() {
            Ok(())
        } else {
            self.cluster.until("its new nodes to be healthy", self.cluster.patience, probe).await
        }
    }

    pub(super) async fn restart(&self, member: &Member) -> Result<()> {
        let script = |init| format!("{}\n{}", guest::stop(init, member), self.launch(init, member, false));
        self.order(member, "restart k0s", script).await.map(drop).map_err(named(member))
    }

    async fn restart_in_turn(&self, work: &Work<'_>, member: &Member, purpose: Purpose) -> Result<()> {
        let begun = work.begin_turn(member, purpose).await?;
        work.reboot(member, begun, || self.restart(member)).await?;
        work.finish_turn(member).await
    }

    /// One whose k0s is down takes nothing more with it, and the cluster may not be well until it is back.
    async fn restart_at_once(&self, work: &Work<'_>, member: &Member) -> Result<()> {
        let what = format!("k0s to restart on {}", member.name);
        self.cluster.until(&what, self.cluster.patience, || self.restart(member)).await?;
        work.await_health(member).await
    }
}
