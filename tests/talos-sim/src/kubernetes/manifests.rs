//! Stand-ins for the bootstrap manifests, with the real names and with the images that the config asks for.

use serde_json::{Value, json};

use crate::config::{Config, documents, items, text};

fn workload(kind: &str, name: &str, app: &str, image: &str) -> Value {
    let (labels, is_daemon) = (json!({"k8s-app": app}), kind == "DaemonSet");
    let tolerated = if is_daemon { "" } else { "node-role.kubernetes.io/control-plane" };
    let pod = json!({
        "containers": [{"name": name, "image": image}],
        "hostNetwork": is_daemon,
        "tolerations": [{"key": tolerated, "operator": "Exists", "effect": "NoSchedule"}],
    });
    let mut spec =
        json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    if !is_daemon {
        spec["replicas"] = 2.into();
    }
    let metadata = json!({"name": name, "namespace": "kube-system", "labels": labels});
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec})
}

/// By ID, in the order in which they are applied.
pub fn manifests(config: &Config) -> Vec<(String, Vec<Value>)> {
    let (id, secret) = config.text("cluster.token").split_once('.').unwrap_or_default();
    let token = json!({
        "apiVersion": "v1", "kind": "Secret", "type": "bootstrap.kubernetes.io/token",
        "metadata": {"name": format!("bootstrap-token-{id}"), "namespace": "kube-system"},
        "stringData": {"token-id": id, "token-secret": secret, "usage-bootstrap-authentication": "true"},
    });
    let is_enabled = |section: &str| config.at(section)["disabled"] != true;
    let proxy = workload("DaemonSet", "kube-proxy", "kube-proxy", config.text("cluster.proxy.image"));
    let stock = [
        ("00-kubelet-bootstrapping-token", true, token),
        ("05-flannel", config.cni() == "flannel", workload("DaemonSet", "kube-flannel", "flannel", "flannel")),
        ("10-kube-proxy", is_enabled("cluster.proxy"), proxy),
        ("11-core-dns", is_enabled("cluster.coreDNS"), workload("Deployment", "coredns", "kube-dns", "coredns")),
    ];
    let inline = items(config.at("cluster.inlineManifests"))
        .map(|it| (format!("99-{}", text(&it["name"])), documents(text(&it["contents"])).unwrap_or_default()));
    stock.into_iter().filter(|(_, is_on, _)| *is_on).map(|(id, _, it)| (id.into(), vec![it])).chain(inline).collect()
}
