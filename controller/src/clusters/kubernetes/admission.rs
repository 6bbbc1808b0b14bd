//! Letting OpenShift's nodes join, by approving their first client certificates. Kubernetes renews these itself.
//!
//! Every node asks with the same account, and a request has only a name in it. So what can be checked is that a machine
//! of that name is expected just now.

use super::certificates::{Asked, PATH, USER_PREFIX, has_usages};
use super::{Kubernetes, items, text};
use crate::clusters::member::Member;
use crate::clusters::wait::Result;
use serde_json::Value;
use std::collections::BTreeSet;

const SIGNER: &str = "kubernetes.io/kube-apiserver-client-kubelet";
const REQUESTER: &str = "system:serviceaccount:openshift-machine-config-operator:node-bootstrapper";
const GROUPS: [&str; 3] =
    ["system:authenticated", "system:serviceaccounts", "system:serviceaccounts:openshift-machine-config-operator"];
/// How far the cluster's clock may be behind ours. If it is more, the kubelet's next request will do.
const CLOCK_SKEW_SECONDS: i64 = 60;

/// The node in whose name a pending request asks, if it is just what a new kubelet sends.
fn applicant(request: &Value) -> Option<String> {
    let spec = &request["spec"];
    let asked = Asked::read(spec)?;
    let is_in_order = items(&request["status"]["conditions"]).is_empty()
        && spec["signerName"] == SIGNER
        && spec["username"] == REQUESTER
        && items(&spec["groups"]).iter().map(text).collect::<BTreeSet<_>>() == GROUPS.into()
        && has_usages(spec, "client auth")
        && asked.names.is_empty()
        && asked.addresses.is_empty();
    asked.user.strip_prefix(USER_PREFIX).filter(|_| is_in_order).map(String::from)
}

/// One from before a machine was ordered cannot be its own.
fn is_since(request: &Value, time: i64) -> bool {
    let made = text(&request["metadata"]["creationTimestamp"]).parse::<jiff::Timestamp>();
    made.is_ok_and(|made| made.as_second() >= time - CLOCK_SKEW_SECONDS)
}

impl Kubernetes<'_> {
    pub async fn node_object(&self, member: &Member) -> Result<Option<Value>> {
        for name in member.names() {
            if let Some(node) = self.read(&format!("/api/v1/nodes/{name}")).await? {
                return Ok(Some(node));
            }
        }
        Ok(None)
    }

    /// Each with the name in it.
    async fn client_requests(&self) -> Result<Vec<(String, Value)>> {
        let list = self.get(&format!("{PATH}?fieldSelector=spec.signerName%3D{SIGNER}")).await?.ok()?;
        Ok(items(&list["items"]).iter().filter_map(|it| Some((applicant(it)?, it.clone()))).collect())
    }

    /// The name of the newest that is pending.
    pub async fn client_request(&self, member: &Member) -> Option<String> {
        let own = self.client_requests().await.ok()?.into_iter().filter(|(name, _)| member.is_called(name));
        let (_, newest) = own.max_by_key(|(_, request)| request["metadata"]["creationTimestamp"].to_string())?;
        Some(text(&newest["metadata"]["name"]).into())
    }

    /// Approves the requests of those of the members that run, and have not joined. Others are left pending.
    pub async fn admit(&self, members: &[Member]) -> Result<()> {
        for (name, request) in self.client_requests().await? {
            let is_expected = |member: &&Member| {
                member.exists && member.is_to_run() && (!member.is_new || is_since(&request, self.cluster.run_began()))
            };
            let Some(member) = members.iter().filter(is_expected).find(|member| member.is_called(&name)) else {
                continue;
            };
            if self.node_object(member).await?.is_none() {
                self.approve(&request, "It is in the name of a machine of the cluster that has yet to join.").await?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::super::certificates::tests::request;
    use super::*;
    use serde_json::json;

    fn client(common_name: &str, group: &str, names: &[&str]) -> Value {
        let mut spec = request(common_name, group, names, |_| {});
        (spec["signerName"], spec["username"]) = (json!(SIGNER), json!(REQUESTER));
        (spec["groups"], spec["usages"]) = (json!(GROUPS), json!(["digital signature", "client auth"]));
        json!({"metadata": {"creationTimestamp": "1970-01-01T01:00:00Z"}, "spec": spec})
    }

    #[test]
    fn a_client_request_counts_only_if_it_is_what_a_new_kubelet_sends() {
        let good = client("system:node:one", "system:nodes", &[]);
        assert_eq!(applicant(&good).as_deref(), Some("one"));
        for bad in [
            client("system:node:one", "system:masters", &[]),
            client("system:admin", "system:nodes", &[]),
            client("system:node:one", "system:nodes", &["one"]),
            client("system:node:one", "system:nodes", &["192.0.2.7"]),
        ] {
            assert_eq!(applicant(&bad), None);
        }
        for (part, key, value) in [
            ("spec", "username", json!("system:serviceaccount:default:default")),
            ("spec", "groups", json!(["system:authenticated"])),
            ("spec", "usages", json!(["digital signature", "client auth", "server auth"])),
            ("spec", "signerName", json!("kubernetes.io/kube-apiserver-client")),
            ("status", "conditions", json!([{"type": "Denied", "status": "True"}])),
        ] {
            let mut bad = good.clone();
            bad[part][key] = value;
            assert_eq!(applicant(&bad), None, "{key}");
        }
    }

    #[test]
    fn a_request_from_before_its_machine_is_not_its_own() {
        let request = client("system:node:one", "system:nodes", &[]);
        assert!(is_since(&request, 3600 + CLOCK_SKEW_SECONDS) && !is_since(&request, 3601 + CLOCK_SKEW_SECONDS));
    }
}
