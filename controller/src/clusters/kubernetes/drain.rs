//! Emptying a node by evictions, so that PodDisruptionBudgets hold, and opening it again.

use super::{JSON, Kubernetes, MERGE, Node, items, text};
use crate::clusters::wait::{Fault, Result};
use futures::future::join_all;
use hyper::{Method, StatusCode};
use serde_json::{Value, json};
use std::collections::BTreeSet;

/// On the nodes that we have cordoned. It is how they are found whatever the record has lost, and how one that the user
/// has cordoned stays so.
pub const MARK: &str = "steading.dev/cordoned";

/// A DaemonSet's pod would come straight back, and a static pod cannot be evicted.
fn must_leave(pod: &Value) -> bool {
    let is_daemon = |owner: &Value| owner["controller"] == true && owner["kind"] == "DaemonSet";
    !items(&pod["metadata"]["ownerReferences"]).iter().any(is_daemon)
        && pod["metadata"]["annotations"]["kubernetes.io/config.mirror"].is_null()
        && !["Succeeded", "Failed"].contains(&text(&pod["status"]["phase"]))
}

impl Kubernetes<'_> {
    async fn set_cordon(&self, node: &Node, is_on: bool) -> Result<()> {
        let patch = json!({
            "metadata": {"annotations": {MARK: is_on.then_some("true")}},
            "spec": {"unschedulable": is_on.then_some(true)},
        });
        self.send(Method::PATCH, &format!("/api/v1/nodes/{}", node.name), Some((MERGE, &patch)))
            .await?
            .if_found()
            .map(drop)
    }

    /// Every node that we have cordoned.
    pub async fn uncordon(&self) -> Result<()> {
        for node in self.nodes().await? {
            if node.bears_our_mark {
                self.set_cordon(&node, false).await?;
            }
        }
        Ok(())
    }

    async fn pods_on(&self, node: &Node) -> Result<Vec<Value>> {
        let list = self.get(&format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{}", node.name)).await?.ok()?;
        Ok(items(&list["items"]).iter().filter(|pod| must_leave(pod)).cloned().collect())
    }

    /// Returns the pods that a drain would evict.
    pub async fn cordon(&self, node: &Node) -> Result<Vec<Value>> {
        let cordon = || async {
            if !node.is_cordoned || node.bears_our_mark {
                self.set_cordon(node, true).await?;
            }
            self.pods_on(node).await
        };
        self.cluster.until(&format!("{} to be cordoned", node.name), self.cluster.patience, cordon).await
    }

    /// Only a node that `is_up` can say that its pods have ended.
    pub async fn drain(&self, node: &Node, is_up: bool) -> Result<()> {
        let (what, patience) = (format!("{} to be drained", node.name), self.cluster.patience);
        // A pod that tolerates the cordon may be scheduled here again for ever.
        let pods = self.cordon(node).await?;
        let first: BTreeSet<_> = pods.iter().map(|pod| text(&pod["metadata"]["uid"])).collect();
        let evict = || async {
            let mut left = self.pods_on(node).await?;
            left.retain(|pod| first.contains(text(&pod["metadata"]["uid"])));
            let evictions: Vec<_> = left.iter().map(|pod| self.evict(pod)).collect();
            join_all(evictions).await.into_iter().collect::<Result<()>>()?;
            let ending = left.first().filter(|_| is_up);
            ending.map_or(Ok(()), |pod| Err(Fault::NotYet(format!("pod {} has yet to end", full_name(pod)))))
        };
        if first.is_empty() { Ok(()) } else { self.cluster.until(&what, patience, evict).await }
    }

    async fn evict(&self, pod: &Value) -> Result<()> {
        let metadata = &pod["metadata"];
        if metadata["deletionTimestamp"].is_string() {
            return Ok(());
        }
        let (namespace, name) = (text(&metadata["namespace"]), text(&metadata["name"]));
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": namespace, "name": name},
            "deleteOptions": {"preconditions": {"uid": metadata["uid"]}},
        });
        let path = format!("/api/v1/namespaces/{namespace}/pods/{name}/eviction");
        let reply = self.send(Method::POST, &path, Some((JSON, &eviction))).await?;
        let why = match reply.body["details"]["causes"][0]["message"].as_str() {
            Some(budget) if reply.status == StatusCode::TOO_MANY_REQUESTS => {
                format!("a PodDisruptionBudget forbids it: {budget}")
            }
            _ => reply.message(),
        };
        reply
            .if_found()
            .map(drop)
            .map_err(|_| Fault::NotYet(format!("pod {} cannot be evicted: {why}", full_name(pod))))
    }
}

fn full_name(pod: &Value) -> String {
    format!("{}/{}", text(&pod["metadata"]["namespace"]), text(&pod["metadata"]["name"]))
}
