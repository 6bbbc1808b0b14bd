//! The little of the Kubernetes API that the life cycle needs, spoken to whichever control plane is ready.

mod admission;
mod certificates;
mod drain;
pub mod manifests;

use super::Cluster;
use super::dial::{self, BRIEF, Kept, Login};
use super::member::Member;
use super::wait::{Fault, Result, require};
use bytes::Bytes;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::client::conn::http2::{self, SendRequest};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::Value;
use std::fmt::Display;
use std::time::Duration;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

const PORT: u16 = 6443;
/// Every API server's certificate has it.
const SERVER_NAME: &str = "kubernetes";
/// An admission webhook may take 30 s to give up.
const WRITE_DEADLINE: Duration = Duration::from_secs(40);
const LARGEST_REPLY: usize = 128 << 20;
const JSON: &str = "application/json";
const MERGE: &str = "application/merge-patch+json";

pub struct Kubernetes<'a> {
    cluster: &'a Cluster<'a>,
    tls: TlsConnector,
    server_name: Option<String>,
    connections: Kept<SendRequest<Full<Bytes>>>,
    /// Those that were ready when they were last asked.
    ready: Kept<()>,
}

#[derive(Clone, Default)]
pub struct Node {
    pub name: String,
    pub is_ready: bool,
    /// Kubernetes has stopped hearing from it.
    pub is_lost: bool,
    pub is_cordoned: bool,
    bears_our_mark: bool,
    pub kubelet: String,
    pub boot_id: String,
}

struct Reply {
    status: StatusCode,
    body: Value,
}

impl Reply {
    fn message(&self) -> String {
        self.body["message"].as_str().map_or_else(|| self.status.to_string(), String::from)
    }

    fn ok(self) -> Result<Value> {
        require(self.status.is_success(), self.message()).map(|()| self.body)
    }

    fn if_found(self) -> Result<Option<Value>> {
        if self.status == StatusCode::NOT_FOUND { Ok(None) } else { self.ok().map(Some) }
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a str {
    items(&object["status"]["conditions"]).iter().find(|it| it["type"] == kind).map_or("", |it| text(&it["status"]))
}

fn has_condition(object: &Value, kind: &str) -> bool {
    condition(object, kind) == "True"
}

fn not_yet(error: impl Display) -> Fault {
    Fault::NotYet(error.to_string())
}

impl<'a> Kubernetes<'a> {
    pub fn new(cluster: &'a Cluster<'a>, login: Login) -> Result<Self> {
        Ok(Self {
            cluster,
            server_name: login.server_name.clone(),
            tls: dial::mutual(login)?,
            connections: Kept::new(),
            ready: Kept::new(),
        })
    }

    pub fn hang_up(&self, member: &Member) {
        self.connections.forget(member);
        self.ready.forget(member);
    }

    async fn open(
        &self,
        member: &Member,
        method: Method,
        path: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<Response<Incoming>> {
        let mut connection = match self.connections.get(member).filter(|kept| !kept.is_closed()) {
            Some(kept) => kept,
            None => {
                let stream = match &self.server_name {
                    Some(name) => dial::dial_as(self.cluster, member, PORT, name, &self.tls).await,
                    None => dial::dial(self.cluster, member, PORT, SERVER_NAME, &self.tls).await,
                };
                let (sender, driver) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream.map_err(not_yet)?))
                    .await
                    .map_err(not_yet)?;
                // It ends with the last sender and stream.
                tokio::spawn(driver);
                self.connections.keep(member, sender)
            }
        };
        let (kind, bytes) = body.map_or((JSON, String::new()), |(kind, body)| (kind, body.to_string()));
        let request = Request::builder().method(method).uri(format!("https://{SERVER_NAME}{path}"));
        let request = request.header("content-type", kind).header("accept", JSON).header("user-agent", "steading");
        connection.send_request(request.body(bytes.into()).map_err(not_yet)?).await.map_err(not_yet)
    }

    async fn send_to(
        &self,
        member: &Member,
        method: Method,
        path: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<Reply> {
        let limit = if method == Method::GET { BRIEF } else { WRITE_DEADLINE };
        let exchange = async {
            let (head, body) = self.open(member, method, path, body).await?.into_parts();
            let bytes = Limited::new(body, LARGEST_REPLY).collect().await.map_err(not_yet)?.to_bytes();
            let body = serde_json::from_slice(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
            Ok(Reply { status: head.status, body })
        };
        let reply = timeout(limit, exchange).await.unwrap_or_else(|_| Err(not_yet("it does not answer")));
        match &reply {
            Err(_) => self.hang_up(member),
            Ok(reply) if reply.status.is_server_error() => self.ready.forget(member),
            Ok(_) => {}
        }
        reply
    }

    /// That this control plane's API server is ready.
    pub async fn check(&self, member: &Member) -> Result<()> {
        let reply = self.send_to(member, Method::GET, "/readyz", None).await?;
        let failed = text(&reply.body).lines().find_map(|line| line.strip_prefix("[-]")?.split(' ').next());
        require(
            reply.status.is_success(),
            failed.map_or_else(|| reply.message(), |name| format!("its {name} check fails")),
        )?;
        self.ready.keep(member, ());
        Ok(())
    }

    /// A ready one, and if possible not the one that has the turn.
    async fn server(&self) -> Result<Member> {
        let holder = self.cluster.facts().turn.map(|turn| turn.machine).unwrap_or_default();
        let mut servers = self.cluster.those(|member| member.is_control_plane() && member.may_be_up());
        servers.extend(self.cluster.bootstrap_machine());
        let (holders, others): (Vec<_>, Vec<_>) = servers.into_iter().partition(|member| member.id() == holder);
        let mut fault = not_yet("no control plane is running");
        for candidates in [others, holders].into_iter().filter(|candidates| !candidates.is_empty()).collect::<Vec<_>>()
        {
            if let Some(known) = candidates.iter().find(|member| self.ready.get(member).is_some()) {
                return Ok(known.clone());
            }
            let mut checks = FuturesUnordered::new();
            for member in &candidates {
                checks.push(self.check(member).map(move |checked| (member, checked)).boxed());
            }
            while let Some((member, checked)) = checks.next().await {
                match checked {
                    Ok(()) => return Ok(member.clone()),
                    // Always the same one's, or what is being waited for would seem to change at every try.
                    Err(why) if candidates.last().is_some_and(|last| last.id() == member.id()) => fault = why,
                    Err(_) => {}
                }
            }
        }
        Err(fault)
    }

    async fn send(&self, method: Method, path: &str, body: Option<(&str, &Value)>) -> Result<Reply> {
        self.send_to(&self.server().await?, method, path, body).await
    }

    async fn get(&self, path: &str) -> Result<Reply> {
        self.send(Method::GET, path, None).await
    }

    /// The object or the list, if there is one.
    pub async fn read(&self, path: &str) -> Result<Option<Value>> {
        self.get(path).await?.if_found()
    }

    pub async fn nodes(&self) -> Result<Vec<Node>> {
        let list = self.get("/api/v1/nodes").await?.ok()?;
        let node = |node: &Value| Node {
            name: text(&node["metadata"]["name"]).into(),
            is_ready: has_condition(node, "Ready"),
            is_lost: condition(node, "Ready") == "Unknown",
            is_cordoned: node["spec"]["unschedulable"] == true,
            bears_our_mark: node["metadata"]["annotations"][drain::MARK].is_string(),
            kubelet: text(&node["status"]["nodeInfo"]["kubeletVersion"]).into(),
            boot_id: text(&node["status"]["nodeInfo"]["bootID"]).into(),
        };
        Ok(items(&list["items"]).iter().map(node).collect())
    }

    pub async fn node(&self, member: &Member) -> Result<Node> {
        let node = self.nodes().await?.into_iter().find(|node| member.is_called(&node.name));
        node.ok_or_else(|| not_yet("it has not registered with Kubernetes"))
    }

    pub async fn delete(&self, path: &str) -> Result<()> {
        self.send(Method::DELETE, path, None).await?.if_found().map(drop)
    }

    pub async fn delete_node(&self, member: &Member) -> Result<()> {
        for name in member.names() {
            self.delete(&format!("/api/v1/nodes/{name}")).await?;
        }
        Ok(())
    }

    async fn static_pod(&self, member: &Member, name: &str) -> Result<Value> {
        self.get(&format!("/api/v1/namespaces/kube-system/pods/{name}-{}", self.node(member).await?.name)).await?.ok()
    }

    /// What changes whenever a control plane's static pod is replaced.
    pub async fn static_pod_marks(&self, member: &Member, name: &str) -> Result<String> {
        Ok(self.static_pod(member, name).await?["metadata"]["annotations"].to_string())
    }

    /// That it is Ready, and has this value in this annotation.
    pub async fn check_static_pod(&self, member: &Member, name: &str, (key, value): (&str, &str)) -> Result<()> {
        let pod = self.static_pod(member, name).await?;
        require(pod["metadata"]["annotations"][key] == value, "its pod has the old settings")?;
        require(has_condition(&pod, "Ready"), "its pod is not Ready")
    }

    /// That CoreDNS serves, if it is deployed and has a Node to run on.
    pub async fn check_dns(&self) -> Result<()> {
        let found = self.get("/apis/apps/v1/namespaces/kube-system/deployments/coredns").await?.if_found()?;
        let is_down =
            |it: Value| it["spec"]["replicas"] != 0 && it["status"]["availableReplicas"].as_u64().unwrap_or(0) == 0;
        require(!found.is_some_and(is_down) || self.nodes().await?.is_empty(), "none of its pods is available")
    }
}
