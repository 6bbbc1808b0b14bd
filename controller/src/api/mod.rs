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
use steading_model::state::{Run, command};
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
    // Before a large message is read. Calls that change something, or show a secret, then ask for an admin.
    let users_only = |request: Request<()>| caller(&request, &[Role::Admin, Role::Viewer]).map(|_| request);
    Routes::new(InterceptedService::new(control, users_only))
        .add_service(EnrolmentServer::new(Api(controller)).max_decoding_message_size(MAX_ENROLMENT))
}

fn caller<T>(request: &Request<T>, roles: &[Role]) -> Result<Identity, Status> {
    match request.extensions().get::<Option<Identity>>() {
        Some(Some(peer)) if roles.contains(&peer.role) => Ok(peer.clone()),
        Some(Some(peer)) => Err(Status::permission_denied(format!("{peer} may not do this; it takes an admin"))),
        _ => Err(Status::unauthenticated("this needs a client certificate")),
    }
}

/// The caller's name.
fn admin<T>(request: &Request<T>) -> Result<String, Status> {
    caller(request, &[Role::Admin]).map(|admin| admin.name)
}

impl Api {
    /// For an admin's call that is one command.
    async fn commit<T>(&self, request: Request<T>, command: impl FnOnce(T) -> command::Kind) -> Reply<Empty> {
        admin(&request)?;
        self.0.store.write(command(request.into_inner())).await?;
        Ok(Response::new(Empty {}))
    }
}

impl From<StoreError> for Status {
    fn from(error: StoreError) -> Self {
        let message = error.to_string();
        match error {
            StoreError::Unavailable(_) => Self::unavailable(message),
            StoreError::NoQuorum => Self::failed_precondition(message),
            StoreError::Rejected(Rejected::Stale { .. } | Rejected::Conflict(_)) => Self::aborted(message),
            StoreError::Rejected(Rejected::BadToken) => Self::unauthenticated(message),
            StoreError::Rejected(Rejected::NameTaken(_) | Rejected::Founded) => Self::already_exists(message),
            StoreError::Rejected(Rejected::NotFound(_)) => Self::not_found(message),
            StoreError::Rejected(Rejected::Paused | Rejected::Unsafe(_)) => Self::failed_precondition(message),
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
    async fn enrol(&self, request: Request<EnrolRequest>) -> Reply<Certificate> {
        enrolment::enrol(&self.0, request.into_inner()).await.map(Response::new)
    }

    async fn renew(&self, request: Request<Empty>) -> Reply<Certificate> {
        let caller = caller(&request, &[Role::Admin, Role::Viewer, Role::Agent])?;
        // Only with a quorum is it certain that the caller has not been revoked.
        enrolment::certify(&self.0, &*self.0.store.read().await?, &caller).map(Response::new)
    }
}

#[tonic::async_trait]
impl Control for Api {
    type WatchRunStream = BoxStream<'static, Result<RunUpdate, Status>>;
    type TunnelStream = Streaming<Chunk>;

    async fn plan(&self, request: Request<PlanRequest>) -> Reply<Plan> {
        admin(&request)?;
        planning::plan(&self.0, request.into_inner()).await.map(Response::new)
    }

    async fn apply(&self, request: Request<ApplyRequest>) -> Reply<RunId> {
        planning::apply(&self.0, admin(&request)?, request.into_inner()).await.map(Response::new)
    }

    async fn watch_run(&self, request: Request<RunId>) -> Reply<Self::WatchRunStream> {
        Ok(Response::new(runs::watch(self.0.clone(), request.get_ref().id, admin(&request).is_ok())))
    }

    async fn list_runs(&self, _: Request<Empty>) -> Reply<Runs> {
        let (state, stale) = self.0.store.glance().await;
        Ok(Response::new(Runs { runs: state.runs.values().map(runs::heading).collect(), stale }))
    }

    async fn get_run(&self, request: Request<RunId>) -> Reply<Run> {
        runs::find(&self.0.store.glance().await.0, request.get_ref().id).cloned().map(Response::new)
    }

    async fn cancel_run(&self, request: Request<RunId>) -> Reply<Empty> {
        self.commit(request, |run| command::Kind::CancelRun(run.id)).await
    }

    async fn status(&self, request: Request<StatusRequest>) -> Reply<Overview> {
        status::overview(&self.0, &request.into_inner().stack).await.map(Response::new)
    }

    async fn list_hosts(&self, _: Request<Empty>) -> Reply<Overview> {
        let (state, stale) = self.0.store.glance().await;
        Ok(Response::new(status::hosts(&self.0, &state, stale)))
    }

    async fn diagnose(&self, _: Request<Empty>) -> Reply<Findings> {
        status::diagnose(&self.0).await.map(Response::new)
    }

    async fn put_image(&self, request: Request<Streaming<Chunk>>) -> Reply<Empty> {
        admin(&request)?;
        access::put_image(&self.0, request).await
    }

    async fn tunnel(&self, request: Request<Streaming<Chunk>>) -> Reply<Streaming<Chunk>> {
        admin(&request)?;
        access::tunnel(&self.0, request).await.map(Response::new)
    }

    async fn ssh_access(&self, request: Request<SshAccessRequest>) -> Reply<SshLogin> {
        admin(&request)?;
        access::ssh_login(&self.0, request.into_inner()).await.map(Response::new)
    }

    async fn set_secret(&self, request: Request<Secret>) -> Reply<Empty> {
        admin(&request)?;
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
        let (state, stale) = self.0.store.glance().await;
        Ok(Response::new(Names { names: state.sealed_secrets.keys().cloned().collect(), stale }))
    }

    async fn invite(&self, request: Request<Text>) -> Reply<Token> {
        admin(&request)?;
        enrolment::invite(&self.0, request.into_inner().text).await.map(Response::new)
    }

    async fn list_identities(&self, _: Request<Empty>) -> Reply<Names> {
        let (state, stale) = self.0.store.glance().await;
        let controllers = state.controllers.keys().map(|name| format!("controller/{name}"));
        Ok(Response::new(Names { names: state.identities.keys().cloned().chain(controllers).collect(), stale }))
    }

    async fn revoke(&self, request: Request<Text>) -> Reply<Empty> {
        self.commit(request, |identity| command::Kind::Revoke(identity.text)).await
    }

    async fn remove_host(&self, request: Request<command::RemoveHost>) -> Reply<Empty> {
        self.commit(request, command::Kind::RemoveHost).await
    }

    async fn forget_machine(&self, request: Request<Text>) -> Reply<Empty> {
        admin(&request)?;
        let state = self.0.store.read().await?;
        let (_, machine) = access::find(&state, &request.get_ref().text)?;
        let forget = command::ForgetMachine { stack: machine.stack.clone(), id: machine.id.clone() };
        self.commit(request, |_| command::Kind::ForgetMachine(forget)).await
    }

    async fn remove_controller(&self, request: Request<Text>) -> Reply<Empty> {
        admin(&request)?;
        let (mut others, _) = crate::membership::roll(&self.0, &*self.0.store.read().await?);
        others.retain(|other| other.name != request.get_ref().text);
        if !crate::quorum::holds(&others, |_| false) {
            return Err(Status::failed_precondition(
                "the other controllers would have no quorum without it, or none of them listens",
            ));
        }
        self.commit(request, |name| command::Kind::DismissController(name.text)).await
    }

    async fn take_backup(&self, request: Request<Empty>) -> Reply<Backup> {
        admin(&request)?;
        let state = Some(Arc::unwrap_or_clone(self.0.store.read().await?));
        Ok(Response::new(Backup { state, sealing_key: self.0.settings.borrow().sealing_key.clone() }))
    }

    async fn resume(&self, request: Request<command::Resume>) -> Reply<Empty> {
        self.commit(request, command::Kind::Resume).await
    }
}
