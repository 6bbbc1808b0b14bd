//! The step that adopts a running cluster. It only reads.

use super::Work;
use super::member::Member;
use super::turns::check_hosts;
use super::wait::{Fault, Result, require};
use futures::future::try_join_all;
use steading_model::state::command::note_cluster::Note;

impl Work<'_> {
    /// Returns a remark.
    pub(super) async fn adopt(&self) -> Result<String> {
        let cluster = self.cluster;
        let marked = cluster.watch(|members| {
            check_hosts(&members, true)?;
            require(!members.iter().any(|member| member.has_work && !member.is_queued), "its machines")
        });
        marked.await?;
        let members = cluster.those(|member| !member.object.tombstone);
        if let Some(idle) = members.iter().find(|member| !member.exists || !member.is_to_run()) {
            return Err(Fault::Failed(format!("{} is stopped or was not adopted, so it cannot be read", idle.name)));
        }
        let ask = || try_join_all(members.iter().map(|member| self.differences_of(member)).collect::<Vec<_>>());
        let mut differences = cluster.until("its nodes to answer", self.gate_patience(), ask).await?.concat();
        if differences.is_empty() {
            differences = self.compare_etcd(&members).await?;
        }
        if !differences.is_empty() {
            return Err(Fault::Failed(format!(
                "it is not as the spec says, and no node was changed: {}; mend the spec and apply it again, or \
                 `steading release {}`",
                differences.join("; "),
                cluster.object.stack
            )));
        }
        let nodes = cluster.until("Kubernetes to answer", self.gate_patience(), || self.kubernetes.nodes()).await?;
        cluster.note(Note::Bootstrapped(true)).await?;
        let others = nodes.iter().filter(|node| !members.iter().any(|member| member.is_called(&node.name)));
        let others = others.map(|node| format!("Node {} is not in the spec, and gets no config or upgrade", node.name));
        Ok(others.collect::<Vec<_>>().join("; "))
    }

    async fn differences_of(&self, member: &Member) -> Result<Vec<String>> {
        let named = |why: &str| format!("{} {why}", member.name);
        let found = self.distribution.differences(member).await.map_err(|fault| fault.map(|why| named(&why)))?;
        Ok(found.iter().map(|why| named(why)).collect())
    }

    /// Quorums are counted by the spec's control planes.
    async fn compare_etcd(&self, members: &[Member]) -> Result<Vec<String>> {
        let control_planes: Vec<_> = members.iter().filter(|member| member.is_control_plane()).collect();
        let Some(first) = control_planes.first() else { return Ok(vec!["it has no control plane".into()]) };
        let ask = || self.distribution.etcd_members(first);
        let listed = self.cluster.until("etcd to list its members", self.gate_patience(), ask).await?;
        let strangers = listed.iter().filter(|it| !control_planes.iter().any(|member| member.is_called(&it.hostname)));
        let absent = control_planes.iter().filter(|member| !listed.iter().any(|it| member.is_called(&it.hostname)));
        let strangers = strangers.map(|it| format!("etcd has the member {}, which the spec lacks", it.hostname));
        Ok(strangers.chain(absent.map(|member| format!("{} is not in etcd", member.name))).collect())
    }
}
