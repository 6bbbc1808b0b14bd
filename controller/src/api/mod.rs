//! The gRPC services. Each call is checked for its role here, and carried out in the module for its topic.

mod access;
mod enrolment;
mod planning;
mod runs;
mod status;

use crate::Controller;
use crate::seal::{Label, Unsealable};
use crate::state::Rejected;
use crate::store::StoreError;
use futures::stream::BoxStream;
use std::sync::Arc;
use steading_model::state::command;
use steading_model::{MAX_SECRET, Size, is_name};
use steading_proto::MAX_MESSAGE;
use steading_proto::identity::{Identity, Role};
use steading_proto::rpc::control_server::{Control, ControlServer};
use steading_proto::rpc::enrolment_server::{Enrolment, EnrolmentServer};
use steading_proto::rpc::*;
use tonic::service::Routes;
use tonic::service::interceptor::InterceptedService;
use tonic::{Request, Response, Status, Streaming};

/// Anyone may call, so little is read.
const MAX_ENROLMENT: usize = 4 << 10;

type Reply<T> = Result<Response<T>, Status>;

struct Api(Arc<Controller>);

pub fn routes(controller: Arc<Controller>) -> Routes {
    let control = ControlServer::new(Api(controller.clone())).max_decoding_message_size(MAX_MESSAGE);
    let admins_only = |request: Request<()>| admin(&request).map(|_| request);
    Routes::new(InterceptedService::new(control, admins_only))
        .add_service(EnrolmentServer::new(Api(controller)).max_decoding_message_size(MAX_ENROLMENT))
}

/// The caller's name.
fn admin<T>(request: &Request<T>) -> Result<String, Status> {
    match request.extensions().get::<Option<Identity>>() {
        Some(Some(peer)) if peer.role == Role::Admin => Ok(peer.name.clone()),
        Some(Some(peer)) => {
            Err(Status::permission_denied(format!("only an admin may do this, and {} is none", peer.name)))
        }
        _ => Err(Status::unauthenticated("this needs a client certificate")),
    }
}

impl From<StoreError> for Status {
    fn from(error: StoreError) -> Self {
        let message = error.to_string();
        match error {
            StoreError::Unavailable(_) => Self::unavailable(message),
            StoreError::Rejected(Rejected::Stale { .. } | Rejected::Conflict(_)) => Self::aborted(message),
            StoreError::Rejected(Rejected::BadToken) => Self::unauthenticated(message),
            StoreError::Rejected(Rejected::HostInUse(_) | Rejected::Founded) => Self::already_exists(message),
            StoreError::Rejected(Rejected::NotFound(_)) => Self::not_found(message),
        }
    }
}

impl From<Unsealable> for Status {
    fn from(error: Unsealable) -> Self {
        Self::failed_precondition(error.to_string())
    }
}

#[tonic::async_trait]
impl Enrolment for Api {
    async fn enrol_host(&self, request: Request<EnrolHostRequest>) -> Reply<Certificate> {
        enrolment::enrol_host(&self.0, request.into_inner()).await.map(Response::new)
    }
}

#[tonic::async_trait]
impl Control for Api {
    type WatchRunStream = BoxStream<'static, Result<RunUpdate, Status>>;
    type TunnelStream = Streaming<Chunk>;

    async fn plan(&self, request: Request<PlanRequest>) -> Reply<Plan> {
        planning::plan(&self.0, request.into_inner()).await.map(Response::new)
    }

    async fn apply(&self, request: Request<ApplyRequest>) -> Reply<RunId> {
        planning::apply(&self.0, admin(&request)?, request.into_inner()).await.map(Response::new)
    }

    async fn watch_run(&self, request: Request<RunId>) -> Reply<Self::WatchRunStream> {
        Ok(Response::new(runs::watch(self.0.clone(), request.into_inner().id)))
    }

    async fn list_runs(&self, _: Request<Empty>) -> Reply<Runs> {
        Ok(Response::new(Runs { runs: self.0.store.read().await?.runs.values().map(runs::heading).collect() }))
    }

    async fn status(&self, request: Request<StatusRequest>) -> Reply<Overview> {
        status::overview(&self.0, &request.into_inner().stack).await.map(Response::new)
    }

    async fn list_hosts(&self, _: Request<Empty>) -> Reply<Overview> {
        Ok(Response::new(status::hosts(&self.0, &*self.0.store.read().await?)))
    }

    async fn diagnose(&self, _: Request<Empty>) -> Reply<Findings> {
        status::diagnose(&self.0).await.map(Response::new)
    }

    async fn put_image(&self, request: Request<Streaming<Chunk>>) -> Reply<Empty> {
        access::put_image(&self.0, request).await
    }

    async fn tunnel(&self, request: Request<Streaming<Chunk>>) -> Reply<Streaming<Chunk>> {
        access::tunnel(&self.0, request).await.map(Response::new)
    }

    async fn ssh_access(&self, request: Request<SshAccessRequest>) -> Reply<SshLogin> {
        access::ssh_login(&self.0, request.into_inner()).await.map(Response::new)
    }

    async fn set_secret(&self, request: Request<Secret>) -> Reply<Empty> {
        let Secret { name, value } = request.into_inner();
        if !is_name(&name) {
            return Err(Status::invalid_argument("a secret's name is up to 63 lower-case letters, digits and hyphens"));
        }
        if value.as_ref().is_some_and(|value| value.len() as u64 > MAX_SECRET) {
            return Err(Status::invalid_argument(format!("a secret may be {} at most", Size(MAX_SECRET))));
        }
        let sealed = value.map(|value| self.0.sealer.seal(Label::Secret { name: &name }, value.as_bytes()));
        self.0.store.write(command::Kind::SetSecret(command::SetSecret { name, sealed })).await?;
        Ok(Response::new(Empty {}))
    }

    async fn list_secrets(&self, _: Request<Empty>) -> Reply<Names> {
        Ok(Response::new(Names { names: self.0.store.read().await?.sealed_secrets.keys().cloned().collect() }))
    }

    async fn invite_host(&self, _: Request<Empty>) -> Reply<Token> {
        enrolment::invite_host(&self.0).await.map(Response::new)
    }
}
