//! apid: TLS, routing and roles, in front of the services.

mod configure;
mod fan_out;
mod lifecycle;
mod machine;
mod resources;

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures::stream::BoxStream;
use http_body_util::{BodyExt, Full};
use hyper::{Request, Response, body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use steading_talos_api::cosi::state_server::StateServer;
use steading_talos_api::machine::{
    image_service_server::ImageServiceServer, lifecycle_service_server::LifecycleServiceServer,
    machine_service_server::MachineServiceServer,
};
use steading_talos_api::{MAX_MESSAGE, PORT};
use tokio::{net::TcpStream, task::JoinSet};
use tokio_rustls::TlsAcceptor;
use tonic::{Code, Status, body::Body, service::Routes};
use tower::ServiceExt;

use crate::simulator::{System, held, listen};
use crate::{Fact, Stage, pki};

type Reply<T> = Result<tonic::Response<T>, Status>;
type Items<T> = BoxStream<'static, Result<T, Status>>;

const FOR_READERS: &str = "Version ServiceList Events EtcdMemberList EtcdStatus State/Get State/List State/Watch";
const FOR_OPERATORS: &str = "Reboot Shutdown ImagePull ImageService/Pull EtcdSnapshot";
const FOR_BACKUPS: &str = "EtcdMemberList EtcdStatus EtcdSnapshot";

/// Of the caller's certificate. There are none in maintenance mode.
#[derive(Clone, Default)]
struct Roles(Vec<String>);

impl Roles {
    fn has(&self, role: &str) -> bool {
        self.0.iter().any(|own| own == role)
    }

    fn allow(&self, method: &str) -> bool {
        let among = |methods: &str| methods.split(' ').any(|allowed| allowed == method);
        self.has("os:admin")
            || (self.has("os:operator") && (among(FOR_READERS) || among(FOR_OPERATORS)))
            || (self.has("os:reader") && among(FOR_READERS))
            || (self.has("os:etcd:backup") && among(FOR_BACKUPS))
    }
}

/// Dropping this cuts its connections.
pub async fn serve(system: &System, address: IpAddr, tls: Arc<rustls::ServerConfig>) -> Result<Infallible> {
    let (listener, mut connections) = (listen((address, PORT).into()).await?, JoinSet::new());
    loop {
        let (stream, _) = listener.accept().await?;
        while connections.try_join_next().is_some() {}
        connections.spawn(converse(system.clone(), TlsAcceptor::from(tls.clone()), stream));
    }
}

async fn converse(system: System, tls: TlsAcceptor, stream: TcpStream) -> Result<()> {
    stream.set_nodelay(true)?;
    let stream = tls.accept(stream).await?;
    let session = stream.get_ref().1;
    ensure!(session.alpn_protocol().is_some(), "missing selected ALPN property");
    let roles = Roles(session.peer_certificates().map(|chain| pki::roles(&chain[0])).transpose()?.unwrap_or_default());
    let service = service_fn(move |request| {
        let routed = route(system.clone(), roles.clone(), request);
        async move { Ok::<_, Infallible>(routed.await.unwrap_or_else(Status::into_http)) }
    });
    Ok(http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service).await?)
}

fn method_of<T>(request: &Request<T>) -> String {
    request.uri().path().rsplit('.').next().unwrap_or_default().trim_start_matches("MachineService/").into()
}

async fn route(system: System, roles: Roles, request: Request<Incoming>) -> Result<Response<Body>, Status> {
    let (mut parts, body) = request.into_parts();
    let body = body.collect().await.map_err(|error| Status::cancelled(error.to_string()))?.to_bytes();
    parts.extensions.insert(roles);
    let request = Request::from_parts(parts, body);
    let values = |key| -> Vec<String> {
        request.headers().get_all(key).iter().filter_map(|value| Some(value.to_str().ok()?.into())).collect()
    };
    let (node, nodes) = (values("node"), values("nodes"));
    if system.read(|_, node| node.boot.stage == Stage::Maintenance)? {
        return answer(system, request).await;
    }
    let forwards = system.read(|_, node| node.boot.is_control_plane())?;
    let is_own = |target: &String| find(&system, target).is_ok_and(|found| found.name == system.name);
    match (&node[..], &nodes[..]) {
        ([_, _, ..], _) => Err(Status::invalid_argument("node metadata must be single-valued")),
        ([], []) => answer(system, request).await,
        ([], [target]) | ([target], []) if !forwards && is_own(target) => answer(system, request).await,
        _ if !forwards => Err(Status::permission_denied("no request forwarding")),
        ([target], []) => answer(find(&system, target)?, request).await,
        _ if method_of(&request).starts_with("State/") => {
            Err(Status::invalid_argument("one-2-many proxying is not supported for COSI methods"))
        }
        _ => Ok(fan_out::to(&system, nodes, request).await),
    }
}

/// Another node's apid, under the same authority.
fn find(from: &System, target: &str) -> Result<System, Status> {
    let own = from.config()?;
    let found = from.read(|world, _| {
        let (name, node) = world.nodes.iter().find(|(_, crate::world::Node { boot, .. })| {
            let is_named = boot.hostname == target || boot.address.is_some_and(|it| it.to_string() == target);
            let trusts = boot.config.as_ref().is_some_and(|it| it.at("machine.ca.crt") == own.at("machine.ca.crt"));
            is_named && boot.apid && trusts
        })?;
        Some(System { sim: from.sim.clone(), name: name.clone(), stop: node.boot.stop.clone() })
    });
    found?.ok_or_else(|| Status::unavailable(format!("dial tcp {target}:{PORT}: connect: connection refused")))
}

async fn answer(system: System, request: Request<Bytes>) -> Result<Response<Body>, Status> {
    let method = method_of(&request);
    let strike = held(&system.sim.faults).strike(&method);
    let substitute = strike.await?;
    // In a task of its own, so that a call which has begun is finished even if its caller dies.
    let task = tokio::spawn(async move {
        let response = carry_out(&system, &method, request).await.unwrap_or_else(Status::into_http);
        let code = Status::from_header_map(response.headers()).map_or(Code::Ok, |status| status.code());
        system.sim.note(&system.name, Fact::Call { method: method.clone(), code });
        let hook = held(&system.sim.faults).after_each_call.clone();
        if let Some(hook) = hook.filter(|_| code == Code::Ok) {
            tokio::task::spawn_blocking(move || hook(&system.name, &method)).await.ok();
        }
        response
    });
    let response = task.await.map_err(|error| Status::internal(error.to_string()))?;
    substitute.map_or(Ok(response), Err)
}

async fn carry_out(system: &System, method: &str, request: Request<Bytes>) -> Result<Response<Body>, Status> {
    let (stage, minor) = system.read(|_, node| (node.boot.stage, node.boot.minor()))?;
    let is_for_maintenance = method == "ApplyConfiguration" || method.starts_with("State/");
    let roles = match stage {
        Stage::Maintenance if is_for_maintenance => None,
        Stage::Maintenance if minor < 13 => {
            return Err(Status::unimplemented("API is not implemented in maintenance mode"));
        }
        Stage::Maintenance => Some(Roles(vec!["os:reader".into()])),
        _ => request.extensions().get().cloned(),
    };
    if roles.is_some_and(|roles| !roles.allow(method)) {
        return Err(Status::permission_denied("not authorized"));
    }
    let machine = MachineServiceServer::new(system.clone()).max_decoding_message_size(MAX_MESSAGE);
    let mut routes = Routes::new(machine).add_service(StateServer::new(system.clone()));
    if minor >= 13 {
        routes = routes.add_service(ImageServiceServer::new(system.clone()));
        routes = routes.add_service(LifecycleServiceServer::new(system.clone()));
    }
    let Ok(response) = routes.oneshot(request.map(Full::new)).await;
    Ok(response)
}

fn stream<T: Send + 'static>(items: Vec<T>) -> Reply<Items<T>> {
    Ok(tonic::Response::new(Box::pin(futures::stream::iter(items.into_iter().map(Ok)))))
}

fn unknown(error: impl Into<anyhow::Error>) -> Status {
    Status::unknown(format!("{:#}", error.into()))
}
