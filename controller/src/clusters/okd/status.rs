//! What OpenShift's operators say in their objects. The conditions are those that `openshift-install wait-for` uses.

use super::nodes::ETCD_MEMBERS;
use crate::clusters::kubernetes::{Kubernetes, condition, items, text};
use crate::clusters::wait::{Fault, Result, require};
use serde_json::Value;

const BOOTSTRAP: &str = "/api/v1/namespaces/kube-system/configmaps/bootstrap";
const ETCD: &str = "/apis/operator.openshift.io/v1/etcds/cluster";
const VERSION: &str = "/apis/config.openshift.io/v1/clusterversions/version";
const OPERATORS: &str = "/apis/config.openshift.io/v1/clusteroperators";
const BOOTSTRAP_ADDRESS: &str = "alpha.installer.openshift.io/etcd-bootstrap";
const LONGEST_MESSAGE: usize = 300;

/// Why the condition is as it is, on one line.
fn reason(object: &Value, kind: &str) -> String {
    let found = items(&object["status"]["conditions"]).iter().find(|it| it["type"] == kind);
    let words: Vec<_> = found.map_or("", |it| text(&it["message"])).split_whitespace().collect();
    words.join(" ").chars().filter(|letter| !letter.is_control()).take(LONGEST_MESSAGE).collect()
}

fn unsettled_version(version: &Value) -> Option<String> {
    let wanted = [("Failing", "False"), ("Progressing", "False"), ("Available", "True")];
    let unmet: Vec<_> = wanted.into_iter().filter(|(kind, status)| condition(version, kind) != *status).collect();
    let explained = unmet.iter().map(|(kind, _)| reason(version, kind)).find(|reason| !reason.is_empty());
    unmet.first().map(|(kind, status)| explained.unwrap_or_else(|| format!("its ClusterVersion lacks {kind}={status}")))
}

fn operator_fault(operator: &Value) -> Option<String> {
    let (state, kind) = match (condition(operator, "Available"), condition(operator, "Degraded")) {
        ("True", "True") => ("degraded", "Degraded"),
        ("True", _) => return None,
        _ => ("not available", "Available"),
    };
    let words = format!("operator {} is {state}: {}", text(&operator["metadata"]["name"]), reason(operator, kind));
    Some(words.trim_end_matches([':', ' ']).into())
}

/// The condition came with an update of 4.15. Before, the operator only took the address off its list of members.
fn has_forgotten_bootstrap(release: &str, members: &Value) -> bool {
    let minor = release.strip_prefix("4.").and_then(|rest| rest.split('.').next()?.parse::<u32>().ok());
    minor.is_some_and(|minor| minor <= 15)
        && members["data"].is_object()
        && members["metadata"]["annotations"][BOOTSTRAP_ADDRESS].is_null()
}

impl Kubernetes<'_> {
    async fn existing(&self, path: &str, name: &str) -> Result<Value> {
        self.read(path).await?.ok_or_else(|| Fault::NotYet(format!("there is no {name} yet")))
    }

    pub(super) async fn check_bootstrap(&self) -> Result<()> {
        let map = self.existing(BOOTSTRAP, "ConfigMap kube-system/bootstrap").await?;
        require(map["data"]["status"] == "complete", "ConfigMap kube-system/bootstrap does not say so")
    }

    /// Until then etcd's quorum may depend on the bootstrap machine.
    pub(super) async fn check_bootstrap_member(&self) -> Result<()> {
        let etcd = self.existing(ETCD, "etcd operator").await?;
        if condition(&etcd, "EtcdBootstrapMemberRemoved") == "True" {
            return Ok(());
        }
        let members = self.read(ETCD_MEMBERS).await?.unwrap_or_default();
        let is_removed = has_forgotten_bootstrap(&self.release().await.unwrap_or_default(), &members);
        require(is_removed, "the etcd operator has not reported EtcdBootstrapMemberRemoved")
    }

    /// Whether the etcd operator has found the node's member down. It says so only in words.
    pub(super) async fn is_etcd_member_down(&self, node: &str) -> Result<bool> {
        let report = reason(&self.existing(ETCD, "etcd operator").await?, "EtcdMembersAvailable");
        Ok(report.split(", ").any(|remark| remark.split(' ').next() == Some(node)))
    }

    pub(super) async fn release(&self) -> Result<String> {
        Ok(text(&self.existing(VERSION, "ClusterVersion").await?["status"]["desired"]["version"]).into())
    }

    pub(super) async fn check_release(&self) -> Result<()> {
        unsettled_version(&self.existing(VERSION, "ClusterVersion").await?)
            .map_or(Ok(()), |why| Err(Fault::NotYet(why)))
    }

    async fn operators(&self) -> Result<Vec<Value>> {
        Ok(items(&self.existing(OPERATORS, "cluster operator").await?["items"]).to_vec())
    }

    pub(super) async fn operator_faults(&self) -> Result<Vec<String>> {
        Ok(self.operators().await?.iter().filter_map(operator_fault).collect())
    }

    /// That all are well, and none has work left.
    pub(super) async fn check_operators(&self) -> Result<()> {
        let operators = self.operators().await?;
        require(!operators.is_empty(), "there is no cluster operator yet")?;
        if let Some(fault) = operators.iter().find_map(operator_fault) {
            return Err(Fault::NotYet(fault));
        }
        let busy = operators.iter().filter(|operator| condition(operator, "Progressing") != "False");
        let busy: Vec<_> = busy.map(|operator| text(&operator["metadata"]["name"])).collect();
        require(busy.is_empty(), format!("still progressing: {}", busy.join(", ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn with(conditions: &[(&str, &str, &str)]) -> Value {
        let each =
            conditions.iter().map(|(kind, status, words)| json!({"type": kind, "status": status, "message": words}));
        json!({"metadata": {"name": "dns"}, "status": {"conditions": each.collect::<Vec<_>>()}})
    }

    #[test]
    fn a_version_is_settled_only_when_all_three_conditions_say_so_and_a_failure_is_told_first() {
        let (available, sound, idle) =
            (("Available", "True", ""), ("Failing", "False", ""), ("Progressing", "False", ""));
        let (working, failing) = (("Progressing", "True", "Working\n towards"), ("Failing", "True", "dns is down"));
        assert_eq!(unsettled_version(&with(&[available, sound, idle])), None);
        assert_eq!(unsettled_version(&with(&[available, working])).unwrap(), "Working towards");
        assert_eq!(unsettled_version(&with(&[available, working, failing])).unwrap(), "dns is down");
        assert_eq!(unsettled_version(&with(&[sound, idle])).unwrap(), "its ClusterVersion lacks Available=True");
    }

    #[test]
    fn only_an_early_release_shows_the_end_of_bootstrap_in_its_list_of_members() {
        let after = json!({"data": {"1f": "192.0.2.7"}});
        let before = json!({"data": after["data"], "metadata": {"annotations": {BOOTSTRAP_ADDRESS: "192.0.2.6"}}});
        let early = "4.14.0-0.okd-2024-01-26-175629";
        assert!(has_forgotten_bootstrap(early, &after));
        for (release, members) in [(early, &before), (early, &Value::Null), ("4.16.0", &after), ("", &after)] {
            assert!(!has_forgotten_bootstrap(release, members), "{release} {members}");
        }
    }

    #[test]
    fn an_operator_is_at_fault_unless_it_is_available_and_not_degraded() {
        let available = ("Available", "True", "");
        assert_eq!(operator_fault(&with(&[available])), None);
        assert_eq!(operator_fault(&with(&[])).unwrap(), "operator dns is not available");
        assert_eq!(
            operator_fault(&with(&[available, ("Degraded", "True", "no")])).unwrap(),
            "operator dns is degraded: no"
        );
    }
}
