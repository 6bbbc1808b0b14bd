//! What OKD would do, done by hand on a real API server. The guests only pass port 6443 on to it.

use serde_json::{Value, json};
use steading_tests::{Host, Process, guest_image, wait_until};

pub const DOMAIN: &str = "okd.example.net";
const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/lab/okd-stage");
const GATEWAY: &str = "192.168.126.1";
const PORT: u16 = 16443;
const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
pub const BOOTSTRAPPER: &str = "system:serviceaccount:openshift-machine-config-operator:node-bootstrapper";
pub const ETCD: &str = "/apis/operator.openshift.io/v1/etcds/cluster";
pub const VERSION: &str = "/apis/config.openshift.io/v1/clusterversions/version";
pub const INGRESS: &str = "/apis/config.openshift.io/v1/clusteroperators/ingress";
pub const ETCD_MEMBERS: &str = "/api/v1/namespaces/openshift-etcd/configmaps/etcd-endpoints";

pub struct Stage<'a> {
    pub host: &'a Host<'a>,
    _servers: Process<'a>,
}

/// Such as `Available=True`, with a message after a space.
pub fn conditions(all: &[&str]) -> Value {
    let read = |text: &&str| {
        let (kind, rest) = text.split_once('=').unwrap();
        let (status, message) = rest.split_once(' ').unwrap_or((rest, ""));
        json!({"type": kind, "status": status, "message": message})
    };
    json!({"status": {"conditions": all.iter().map(read).collect::<Vec<_>>()}})
}

pub fn node(machine: &str) -> String {
    format!("/api/v1/nodes/{machine}.{DOMAIN}")
}

impl<'a> Stage<'a> {
    pub fn set(host: &'a Host<'a>) -> Self {
        host.run(&format!(
            "{SCRIPT} files {DOMAIN}; mkdir /var/lib/libvirt/coreos; cp {} /var/lib/libvirt/coreos/fedora-coreos-qemu.qcow2
             virsh 'pool-define-as images dir --target /var/lib/libvirt/coreos; pool-start images'",
            guest_image("tiny")
        ))
        .ok();
        let stage = Self { host, _servers: host.start(&format!("{SCRIPT} serve {DOMAIN}")) };
        wait_until("the API server is up", || stage.has("/api/v1/namespaces/kube-node-lease"));
        stage.create("/api/v1/namespaces/openshift-etcd", json!({}));
        // Anyone may ask for a certificate.
        let role = json!({"kind": "ClusterRole", "name": "system:node-bootstrapper"});
        let binding = json!({"roleRef": role, "subjects": [{"kind": "Group", "name": "system:authenticated"}]});
        stage.create("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/askers", binding);
        for (kind, path) in [("Etcd", ETCD), ("ClusterVersion", VERSION), ("ClusterOperator", INGRESS)] {
            let [_, _, group, _, plural, _] = path.split('/').collect::<Vec<_>>()[..] else { unreachable!() };
            let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
            let versions = json!([{"name": "v1", "served": true, "storage": true, "schema": schema}]);
            let spec = json!({"group": group, "scope": "Cluster", "names": {"kind": kind, "plural": plural}, "versions": versions});
            stage.create(
                &format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{plural}.{group}"),
                json!({"spec": spec}),
            );
            wait_until("its kind is served", || stage.has(path.rsplit_once('/').unwrap().0));
            stage.create(path, json!({"apiVersion": format!("{group}/v1"), "kind": kind}));
        }
        stage
    }

    pub fn expire_bootstrap_config(&self) {
        self.host.run(&format!("{SCRIPT} files {DOMAIN} -1")).ok();
    }

    pub fn renew_bootstrap_config(&self) {
        self.host.run(&format!("{SCRIPT} files {DOMAIN}")).ok();
    }

    /// As the admin, with the server at `address`.
    pub fn curl(&self, address: &str, path: &str, options: &str) -> steading_tests::Outcome {
        self.host.run(&format!(
            "curl -sS --fail-with-body --noproxy '*' --connect-to ::{address} --cacert tls/lb-signer.crt \
             --cert tls/admin.crt --key tls/admin.key {options} https://api.{DOMAIN}:6443{path}"
        ))
    }

    pub fn get(&self, path: &str) -> Value {
        self.curl(&format!("127.0.0.1:{PORT}"), path, "").json_or_null()
    }

    pub fn has(&self, path: &str) -> bool {
        !self.get(path).is_null()
    }

    #[track_caller]
    fn send(&self, path: &str, options: &str, body: &Value) {
        self.host.write("body.json", body.to_string());
        self.curl(&format!("127.0.0.1:{PORT}"), path, &format!("{options} -d @body.json")).ok();
    }

    #[track_caller]
    fn create_with(&self, path: &str, options: &str, mut object: Value) {
        let (list, name) = path.rsplit_once('/').unwrap();
        object["metadata"]["name"] = name.into();
        self.send(list, &format!("--header content-type:application/json {options}"), &object);
    }

    #[track_caller]
    pub fn create(&self, path: &str, object: Value) {
        self.create_with(path, "", object);
    }

    #[track_caller]
    pub fn patch(&self, path: &str, patch: Value) {
        self.send(path, "-X PATCH --header content-type:application/merge-patch+json", &patch);
    }

    pub fn address(&self, machine: &str) -> String {
        self.host.machine(machine)["addresses"][0].as_str().unwrap().into()
    }

    /// Once its guest has booted.
    pub fn serve_api_on(&self, machine: &str) {
        let forward = format!("nc -ll -p 6443 -e nc {GATEWAY} {PORT}");
        let command = json!({"execute": "guest-exec", "arguments": {"path": "/bin/sh", "arg": ["-c", forward]}});
        let run = format!("virsh qemu-agent-command okd-{machine} '{command}'");
        wait_until(&format!("{machine} has booted"), || self.host.run(&run).code == Some(0));
    }

    /// Files a request for the node's certificate: a serving one if it has alternative `names`, and else a client one.
    pub fn request(&self, request: &str, requester: &str, machine: &str, names: &str) {
        let (signer, purpose, extension) = match names {
            "" => ("kube-apiserver-client-kubelet", "client auth", String::new()),
            _ => ("kubelet-serving", "server auth", format!("-addext subjectAltName={names}")),
        };
        let pem = self.host.run(&format!(
            "openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout node.key \
             -subj /O=system:nodes/CN=system:node:{machine}.{DOMAIN} {extension} | base64 -w0"
        ));
        let spec = json!({"request": pem.ok(), "signerName": format!("kubernetes.io/{signer}"), "usages": ["digital signature", purpose]});
        let group = if requester.starts_with("system:node:") { "--header impersonate-group:system:nodes" } else { "" };
        let options = format!("--header impersonate-user:{requester} {group}");
        self.create_with(&format!("{REQUESTS}/{request}"), &options, json!({"spec": spec}));
    }

    pub fn request_serving(&self, request: &str, machine: &str, address: &str) {
        let names = format!("DNS:{machine}.{DOMAIN},IP:{address}");
        self.request(request, &format!("system:node:{machine}.{DOMAIN}"), machine, &names);
    }

    pub fn await_approval(&self, request: &str) {
        let is_approved =
            || self.get(&format!("{REQUESTS}/{request}"))["status"]["conditions"][0]["type"] == "Approved";
        wait_until(&format!("{request} is approved"), is_approved);
    }

    pub fn pending(&self) -> Vec<String> {
        let list = self.get(REQUESTS);
        let pending = list["items"].as_array().unwrap().iter().filter(|it| it["status"]["conditions"].is_null());
        pending.map(|request| request["metadata"]["name"].as_str().unwrap().into()).collect()
    }

    /// As a new kubelet does: a client certificate, its Node, and then a serving certificate.
    pub fn join(&self, machine: &str) {
        let address = self.address(machine);
        self.request(&format!("{machine}-client"), BOOTSTRAPPER, machine, "");
        self.await_approval(&format!("{machine}-client"));
        let mut object = conditions(&["Ready=True"]);
        object["status"]["nodeInfo"] = json!({"bootID": "first", "kubeletVersion": "v1.33.5"});
        self.request_serving(&format!("{machine}-serving"), machine, &address);
        self.create(&format!("{LEASES}/{machine}.{DOMAIN}"), json!({}));
        self.create(&node(machine), object);
        self.await_approval(&format!("{machine}-serving"));
    }

    pub fn run_pod(&self, namespace: &str, name: &str, machine: &str) -> String {
        let path = format!("/api/v1/namespaces/{namespace}/pods/{name}");
        let (node, containers) = (format!("{machine}.{DOMAIN}"), json!([{"name": "it", "image": "it"}]));
        // With no grace period, it ends without a kubelet's word.
        let mut pod = json!({"spec": {"nodeName": node, "containers": containers, "terminationGracePeriodSeconds": 0}});
        if namespace == "openshift-etcd" {
            pod["metadata"] = json!({"annotations": {"kubernetes.io/config.mirror": "it"}});
        }
        self.create(&path, pod);
        self.patch(&format!("{path}/status"), conditions(&["Ready=True"]));
        path
    }

    /// Renews the node's lease until the condition holds.
    pub fn beat_until(&self, machine: &str, what: &str, mut condition: impl FnMut() -> bool) {
        let mut beats = 0;
        wait_until(what, || {
            beats += 1;
            let time = format!("2027-01-01T00:00:00.{beats:06}Z");
            self.patch(&format!("{LEASES}/{machine}.{DOMAIN}"), json!({"spec": {"renewTime": time}}));
            condition()
        });
    }
}
