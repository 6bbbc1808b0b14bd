//! The gRPC services: who is calling, and what an error looks like to them.

mod adoption;
mod capacity;
mod changes;
mod clusters;
mod consoles;
mod control;
mod enrolment;
mod held;
mod logins;
mod lookup;
mod machines;
mod planning;
mod runs;
mod status;
mod streams;

pub use held::HeldProposals;

pub use status::overview;

use crate::Controller;
use crate::seal::Unsealable;
use crate::state::Rejected;
use crate::store::StoreError;
use std::sync::Arc;
use steading_proto::MAX_MESSAGE;
use steading_proto::identity::{Identity, Role};
use steading_proto::rpc::control_server::ControlServer;
use steading_proto::rpc::enrolment_server::{Enrolment, EnrolmentServer};
use steading_proto::rpc::{Certificate, Empty, EnrolRequest};
use tonic::service::Routes;
use tonic::service::interceptor::InterceptedService;
use tonic::{Request, Response, Status};

/// Anyone may call, so little is read.
const MAX_ENROLMENT: usize = 4 << 10;

type Reply<T> = Result<Response<T>, Status>;

struct Api(Arc<Controller>);

pub fn routes(controller: Arc<Controller>) -> Routes {
    let control = ControlServer::new(Api(controller.clone()))
        .max_decoding_message_size(MAX_MESSAGE)
        .send_compressed(tonic::codec::CompressionEncoding::Gzip);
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

impl From<StoreError> for Status {
    fn from(error: StoreError) -> Self {
        let message = error.to_string();
        match error {
            StoreError::Unavailable(_) => Self::unavailable(message),
            StoreError::NoQuorum => Self::failed_precondition(message),
            StoreError::Rejected(Rejected::Stale { .. } | Rejected::Conflict(_)) => Self::aborted(message),
            StoreError::Rejected(Rejected::BadToken) => Self::unauthenticated(message),
            StoreError::Rejected(Rejected::NameTaken(_) | Rejected::OtherSecret(_) | Rejected::Founded) => {
                Self::already_exists(message)
            }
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
