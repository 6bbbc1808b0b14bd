//! How a node is. Steading has no login on it, so all of this is what the Kubernetes API says.

use super::Okd;
use crate::clusters::distribution::{Etcd, EtcdMember, Vitals};
use crate::clusters::kubernetes::{condition, text};
use crate::clusters::member::Member;
use crate::clusters::wait::{Fault, Result, require};
use serde_json::Value;
use std::net::IpAddr;

/// The etcd operator lists the voting members in it: their addresses, by their IDs in hex.
pub(super) const ETCD_MEMBERS: &str = "/api/v1/namespaces/openshift-etcd/configmaps/etcd-endpoints";
/// After a restart a Node goes on saying Ready until its kubelet speaks, and that may renew its lease first.
const HEARTBEATS: usize = 2;

fn addresses(node: &Value) -> impl Iterator<Item = IpAddr> {
    let listed = node["status"]["addresses"].as_array().into_iter().flatten();
    listed.filter_map(|entry| text(&entry["address"]).parse().ok())
}

impl Okd<'_> {
    pub(super) async fn examine(&self, member: &Member, admit: bool) -> Result<Vitals> {
        if !self.cluster.facts().bootstrapped {
            let etcd = if self.check_bootstrapped().await.is_ok() { Etcd::Healthy } else { Etcd::Waiting };
            return Ok(Vitals { etcd, problems: vec!["waits for bootstrap to complete".into()], ..Default::default() });
        }
        let node = self.api.node_object(member).await.map_err(|it| it.map(|why| format!("cannot be seen: {why}")))?;
        let Some(node) = node else {
            require(member.is_to_run(), "has left the cluster")?;
            if admit {
                self.api.admit(std::slice::from_ref(member)).await?;
            }
            return Ok(Vitals::default());
        };
        let name = text(&node["metadata"]["name"]);
        if condition(&node, "Ready") == "Unknown" {
            return Err(Fault::NotYet(self.silence(member, name).await));
        }
        let mut vitals = Vitals { boot_id: text(&node["status"]["nodeInfo"]["bootID"]).into(), ..Default::default() };
        if !self.has_spoken(member, name).await? {
            vitals.problems.push("has not been heard from since its host's work".into());
        }
        if member.is_control_plane() {
            let pod = self.api.read(&format!("/api/v1/namespaces/openshift-etcd/pods/etcd-{name}")).await?;
            let is_ready = pod.is_some_and(|pod| condition(&pod, "Ready") == "True");
            let is_healthy = is_ready && !self.api.is_etcd_member_down(name).await?;
            vitals.etcd = if is_healthy { Etcd::Healthy } else { Etcd::Unhealthy };
            vitals.problems.extend((!is_healthy).then(|| "has no healthy member of etcd".into()));
        }
        Ok(vitals)
    }

    /// Nothing in a client request shows who has made it, so one in the name of a known node is for the user to judge.
    async fn silence(&self, member: &Member, node: &str) -> String {
        let Some(request) = self.api.client_request(member).await else {
            return "has stopped reporting to Kubernetes".into();
        };
        format!(
            "has joined before, yet a new client certificate is asked for in its name; if its own has expired, run \
             `oc adm certificate approve {request}`, and if it was made anew, `oc delete node {node}`"
        )
    }

    async fn has_spoken(&self, member: &Member, node: &str) -> Result<bool> {
        let Some(mut seen) = self.heartbeats.get(member).filter(|seen| seen.len() <= HEARTBEATS) else {
            return Ok(true);
        };
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{node}");
        seen.insert(self.api.read(&path).await?.unwrap_or_default()["spec"]["renewTime"].to_string());
        Ok(self.heartbeats.keep(member, seen).len() > HEARTBEATS)
    }

    /// One that is no machine's goes by its address.
    pub(super) async fn voters(&self) -> Result<Vec<EtcdMember>> {
        let listed = self.api.read(ETCD_MEMBERS).await?.ok_or(Fault::NotYet("its operator lists none".into()))?;
        let mut names = Vec::new();
        for member in self.cluster.those(Member::is_control_plane) {
            let node = self.api.node_object(&member).await?.unwrap_or_default();
            names.extend(addresses(&node).chain(member.fixed_addresses()).map(|it| (it, member.hostname.clone())));
        }
        let voter = |(id, address): (&String, &Value)| {
            let known = names.iter().find(|(own, _)| text(address).parse() == Ok(*own));
            let hostname = known.map_or(text(address), |(_, name)| name).into();
            EtcdMember {
                id: u64::from_str_radix(id, 16).unwrap_or_default(),
                hostname,
                is_learner: false,
                removal: format!("etcdctl member remove {id}"),
            }
        };
        Ok(listed["data"].as_object().into_iter().flatten().map(voter).collect())
    }
}
