//! Reading and making Kubernetes objects.

use std::net::IpAddr;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use steading_talos_api::resources::CONFIG_VERSION;

use crate::config::{items, text};
use crate::pki::describe;
use crate::world::Revision;

pub const CORDONED_BY_TALOS: &str = "talos.dev/cordoned";
pub const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
const MIRROR: &str = "kubernetes.io/config.mirror";

pub fn name_of(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn path_of(pod: &Value) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", text(&pod["metadata"]["namespace"]), name_of(pod))
}

pub fn is_mirror(pod: &Value) -> bool {
    !pod["metadata"]["annotations"][MIRROR].is_null()
}

pub fn is_daemon(pod: &Value) -> bool {
    items(&pod["metadata"]["ownerReferences"]).any(|owner| owner["kind"] == "DaemonSet")
}

pub fn is_evictable(pod: &Value) -> bool {
    !is_mirror(pod) && !is_daemon(pod)
}

pub fn is_terminating(pod: &Value) -> bool {
    !pod["metadata"]["deletionTimestamp"].is_null()
}

/// The status of a Node's or a pod's condition `Ready`.
pub fn readiness(object: &Value) -> &str {
    items(&object["status"]["conditions"]).find(|it| it["type"] == "Ready").map_or("", |it| text(&it["status"]))
}

pub fn ready_condition(status: &str, reason: &str, message: &str) -> Value {
    let now = prost_types::Timestamp::from(std::time::SystemTime::now()).to_string();
    json!([{"type": "Ready", "status": status, "reason": reason, "message": message, "lastTransitionTime": now}])
}

pub fn condition_patch(status: &str, reason: &str, message: &str) -> Value {
    json!({"status": {"conditions": ready_condition(status, reason, message)}})
}

pub fn mirror_pod(component: &str, node: &Value, revision: &Revision) -> Value {
    let hash = format!("{}-{}", revision.version, revision.image);
    json!({
        "metadata": {
            "name": format!("{component}-{}", name_of(node)), "namespace": "kube-system",
            "labels": {"tier": "control-plane", "k8s-app": component, "component": component},
            "annotations": {MIRROR: hash, CONFIG_VERSION: revision.version.to_string()},
            "ownerReferences": [
                {"apiVersion": "v1", "kind": "Node", "name": name_of(node), "uid": node["metadata"]["uid"], "controller": true},
            ],
        },
        "spec": {"nodeName": name_of(node), "hostNetwork": true, "containers": [{"name": component, "image": revision.image}]},
    })
}

pub fn is_same_mirror(pod: &Value, other: &Value) -> bool {
    name_of(pod) == name_of(other) && pod["metadata"]["annotations"][MIRROR] == other["metadata"]["annotations"][MIRROR]
}

pub fn running_status(pod: &Value, address: IpAddr) -> Value {
    let container = |it: &Value| {
        json!({
            "name": it["name"], "image": it["image"], "imageID": "", "ready": true, "restartCount": 0,
            "state": {"running": {}},
        })
    };
    json!({"status": {
        "phase": "Running", "hostIP": address, "hostIPs": [{"ip": address}], "conditions": ready_condition("True", "", ""),
        "containerStatuses": Value::from_iter(items(&pod["spec"]["containers"]).map(container)),
    }})
}

/// A CertificateSigningRequest like the one with which the kubelet of a Node asks to serve under these names.
pub fn serving_request(node: &str, names: &[&str]) -> Result<Value> {
    let params = describe(&format!("system:node:{node}"), "system:nodes", names.iter().map(|&it| it.into()).collect())?;
    let request = BASE64_STANDARD.encode(params.serialize_request(&rcgen::KeyPair::generate()?)?.pem()?);
    let usages = ["digital signature", "server auth"];
    Ok(json!({
        "apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest",
        "metadata": {"generateName": "csr-"},
        "spec": {"request": request, "signerName": "kubernetes.io/kubelet-serving", "usages": usages},
    }))
}
