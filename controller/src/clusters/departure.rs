//! Taking a drained member out of the cluster.

use super::Work;
use super::health::Survey;
use super::member::Member;
use super::wait::{Fault, Result, require};

impl Work<'_> {
    pub(super) async fn take_out(&self, member: &Member, survey: &Survey) -> Result<()> {
        let (name, patience) = (&member.name, self.cluster.patience);
        if survey.of(member).is_some_and(|checkup| checkup.vitals.is_ok()) {
            let ask = || async {
                match self.distribution.vitals(member, false).await {
                    Ok(vitals) if !vitals.is_going_down => self.distribution.retire(member).await,
                    _ => Ok(()),
                }
            };
            self.cluster.until(&format!("{name} to begin leaving"), patience, ask).await?;
            let boot_id = survey.of(member).and_then(|it| Some(&it.vitals.as_ref().ok()?.boot_id));
            let is_off = || async {
                let vitals = self.distribution.vitals(member, false).await;
                require(vitals.as_ref().ok().map(|vitals| &vitals.boot_id) != boot_id, "it is still up")
            };
            self.cluster.until(&format!("{name} to leave the cluster"), patience, is_off).await?;
        }
        if member.is_control_plane() {
            self.expel(member, survey, |hostname| member.is_called(hostname)).await?;
        }
        let delete = || async {
            for path in self.distribution.records_of(member) {
                self.kubernetes.delete(&path).await?;
            }
            self.kubernetes.delete_node(member).await
        };
        self.cluster.until(&format!("{name}'s Node to be deleted"), patience, delete).await
    }

    /// Until a survivor lists no member of such a name.
    pub(super) async fn expel(
        &self,
        holder: &Member,
        survey: &Survey,
        is_gone: impl Fn(&str) -> bool + Sync,
    ) -> Result<()> {
        let survivor = survey.quorate().map(|checkup| &checkup.member).find(|member| member.id() != holder.id());
        let survivor = survivor.ok_or(Fault::Failed("no other control plane has a quorum in etcd".into()))?;
        let probe = || async {
            let listed = self.distribution.etcd_members(survivor).await?;
            let Some(found) = listed.into_iter().find(|listed| is_gone(&listed.hostname)) else { return Ok(()) };
            self.distribution.expel(survivor, found.id).await?;
            Err(Fault::NotYet(format!("it lists {}", found.hostname)))
        };
        self.cluster.until("etcd to drop a member that is gone", self.cluster.patience, probe).await
    }
}
