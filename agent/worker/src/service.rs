//! What the controller can ask of a worker.

use crate::journal::AcceptError;
use crate::{Worker, moves};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use steading_driver::{DriverError, SnapshotAction};
use steading_model::inventory::{Inventory, Query};
use steading_model::target::{Assignment, Image, Object, Outcome, Progress, Task};
use steading_proto::daemon::{chain, now_ms};
use steading_proto::rpc::agent_server::{self, AgentServer};
use steading_proto::rpc::{
    Addresses, Chunk, Empty, Findings, ImageUpload, Journal, LogRequest, Report, SnapshotRequest, Snapshots, Text,
    Ticket, TunnelEnd, snapshot_request::Action,
};
use steading_proto::{MAX_MESSAGE, streams};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, timeout_at};
use tokio_util::io::ReaderStream;
use tonic::service::Routes;
use tonic::{Code, Request, Response, Status, Streaming};

/// A download's progress changes thousands of times a second.
const REPORT_INTERVAL: Duration = Duration::from_millis(25);
const CHUNK_SIZE: usize = 256 << 10;

type Reply<T> = Result<Response<T>, Status>;

struct Service(Arc<Worker>);

pub fn routes(worker: Arc<Worker>) -> Routes {
    Routes::new(AgentServer::new(Service(worker.clone())).max_decoding_message_size(MAX_MESSAGE))
        .add_service(moves::service(worker))
}

fn refusal(error: DriverError) -> Status {
    match error {
        // The details tell the leader where to try by itself.
        DriverError::Unreachable { address, .. } => {
            Status::with_details(Code::OutOfRange, error.to_string(), address.to_string().into())
        }
        _ => Status::failed_precondition(error.to_string()),
    }
}

impl Service {
    /// Tunnels reach only what the assignment holds.
    fn machine(&self, id: &str) -> Result<Object, Status> {
        self.0.journal.machine(id).ok_or_else(|| Status::not_found("the host has no such machine"))
    }
}

#[tonic::async_trait]
impl agent_server::Agent for Service {
    type WatchStream = BoxStream<'static, Result<Report, Status>>;
    type GetImageStream = BoxStream<'static, Result<Chunk, Status>>;
    type TunnelStream = BoxStream<'static, Result<Chunk, Status>>;

    async fn assign(&self, request: Request<Assignment>) -> Reply<Empty> {
        match self.0.journal.accept(request.into_inner()).await {
            Ok(()) => Ok(Response::new(Empty {})),
            Err(error) => {
                tracing::warn!("refused an assignment: {}", chain(&error));
                let status = if matches!(error, AcceptError::File(_)) {
                    Status::unavailable
                } else {
                    Status::failed_precondition
                };
                Err(status(chain(&error)))
            }
        }
    }

    async fn introduce(&self, request: Request<Addresses>) -> Reply<Empty> {
        if let Some(uplink) = &self.0.uplink {
            uplink.add_addresses(request.into_inner().addresses);
        }
        Ok(Response::new(Empty {}))
    }

    async fn recall(&self, _: Request<Empty>) -> Reply<Journal> {
        Ok(Response::new(self.0.journal.recall()))
    }

    async fn watch(&self, _: Request<Empty>) -> Reply<Self::WatchStream> {
        let mut all = self.0.journal.progress();
        all.mark_changed();
        let start = (all, BTreeMap::<String, Progress>::new(), Instant::now());
        let reports = stream::unfold(start, |(mut all, sent, not_before)| async move {
            all.changed().await.ok()?;
            // Someone is waiting for the last outcome, and nothing will follow it.
            let is_over = |all: &BTreeMap<String, Progress>| all.values().all(|it| it.outcome() != Outcome::Pending);
            let _ = timeout_at(not_before, all.wait_for(is_over)).await;
            let now = all.borrow_and_update().clone();
            let progress = now.values().filter(|progress| sent.get(&progress.id) != Some(progress)).cloned().collect();
            Some((Ok(Report { progress, sent_ms: now_ms() }), (all, now, Instant::now() + REPORT_INTERVAL)))
        });
        Ok(Response::new(reports.boxed()))
    }

    async fn observe(&self, request: Request<Query>) -> Reply<Inventory> {
        let assignment = self.0.journal.assignments().borrow().clone();
        let objects: Vec<_> = assignment.tasks.iter().map(Task::object).collect();
        let inventory = self.0.driver.observe(request.get_ref(), &objects).await.map_err(refusal)?;
        Ok(Response::new(moves::with_routes(&self.0, request.get_ref(), inventory).await))
    }

    async fn diagnose(&self, _: Request<Empty>) -> Reply<Findings> {
        let (driver, assignment) = (&*self.0.driver, self.0.journal.assignments().borrow().clone());
        let findings = match &self.0.uplink {
            Some(uplink) => [crate::examine(driver, &assignment).await, uplink.examine()].concat(),
            None => driver.diagnose().await,
        };
        Ok(Response::new(Findings { findings, time: steading_proto::daemon::now() }))
    }

    async fn console_log(&self, request: Request<LogRequest>) -> Reply<Text> {
        let LogRequest { machine, lines } = request.into_inner();
        let text = self.0.driver.console_log(&self.machine(&machine)?, lines as usize).await.map_err(refusal)?;
        Ok(Response::new(Text { text }))
    }

    async fn snapshot(&self, request: Request<SnapshotRequest>) -> Reply<Snapshots> {
        let SnapshotRequest { machine, action } = request.into_inner();
        let (worker, machine) = (self.0.clone(), self.machine(&machine)?);
        let mut unfinished = worker.journal.unfinished().into_values().flatten();
        if action.is_some() && unfinished.any(|task| task.object().id == machine.id) {
            return Err(Status::failed_precondition("the machine is being changed; wait for its run to end"));
        }
        // A rollback must not be left half done because the caller has gone.
        let done = tokio::spawn(async move {
            let action = match &action {
                None => SnapshotAction::List,
                Some(Action::Take(name)) => SnapshotAction::Take(name),
                Some(Action::RollBackTo(name)) => SnapshotAction::RollBackTo(name),
                Some(Action::Delete(name)) => SnapshotAction::Delete(name),
            };
            worker.driver.snapshot(&machine, action).await
        });
        let snapshots = done.await.map_err(|error| Status::internal(error.to_string()))?.map_err(refusal)?;
        Ok(Response::new(Snapshots { snapshots }))
    }

    async fn dial(&self, request: Request<Ticket>) -> Reply<Empty> {
        let uplink = self.0.uplink.as_ref().ok_or_else(|| Status::unimplemented("it runs in the leader"))?;
        let connection =
            uplink.dial(request.get_ref().number).await.map_err(|error| Status::unavailable(chain(&error)))?;
        tokio::spawn(connection.serve(routes(self.0.clone())));
        Ok(Response::new(Empty {}))
    }

    async fn put_image(&self, request: Request<Streaming<Chunk>>) -> Reply<Empty> {
        let upload: ImageUpload = streams::header(&request)?;
        let received = self.0.images.receive(&upload.digest, streams::bytes(request.into_inner())).await;
        received.map(|_| Response::new(Empty {})).map_err(|error| Status::failed_precondition(chain(&error)))
    }

    async fn get_image(&self, request: Request<Image>) -> Reply<Self::GetImageStream> {
        let (image, images) = (request.into_inner(), &self.0.images);
        let cached = match image.url() {
            Some(url) => images.fetch(url, &image.digest, |_, _| ()).await.map_err(|error| chain(&error)),
            None => images.get(&image.digest).ok_or("the file is not in its cache; apply again to send it".into()),
        };
        let file = tokio::fs::File::open(&cached.map_err(Status::failed_precondition)?.path).await?;
        let chunks = ReaderStream::with_capacity(file, CHUNK_SIZE);
        Ok(Response::new(chunks.map(|read| Ok(Chunk { data: read? })).boxed()))
    }

    async fn tunnel(&self, request: Request<Streaming<Chunk>>) -> Reply<Self::TunnelStream> {
        let end: TunnelEnd = streams::header(&request)?;
        let visitor = end.visitor.filter(|_| end.port.is_none());
        let (driver, machine) = (&*self.0.driver, visitor.map_or_else(|| self.machine(&end.machine), Ok)?);
        Ok(Response::new(match end.port.map(u16::try_from) {
            Some(Ok(port)) => {
                splice(steading_driver::connect(driver, &machine, port).await.map_err(refusal)?, request.into_inner())
            }
            Some(Err(_)) => return Err(Status::invalid_argument("that is not a port")),
            None => splice(driver.console(&machine).await.map_err(refusal)?, request.into_inner()),
        }))
    }
}

/// Each direction ends by itself, and both end when the caller goes away.
fn splice(
    guest: impl AsyncRead + AsyncWrite + Send + 'static,
    incoming: Streaming<Chunk>,
) -> BoxStream<'static, Result<Chunk, Status>> {
    let (from_guest, mut to_guest) = tokio::io::split(guest);
    tokio::spawn(async move {
        let _ = tokio::io::copy_buf(&mut streams::reader(incoming), &mut to_guest).await;
        let _ = to_guest.shutdown().await;
    });
    streams::chunks(from_guest).map(Ok).boxed()
}
