//! What the leader asks of this host to move a machine. It is done only for one that the assignment has in passage.

use crate::Worker;
use bytes::Bytes;
use futures::future::{BoxFuture, join_all};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use steading_driver::carrier::{Carrier, WINDOW, extents};
use steading_driver::{DriverError, Recovery, Step};
use steading_model::Hasher;
use steading_model::inventory::{Inventory, Query};
use steading_model::target::{Assignment, Passage, Task, object::Body};
use steading_proto::MAX_MESSAGE;
use steading_proto::rpc::moves_server::{Moves, MovesServer};
use steading_proto::rpc::{Empty, Extent, Manifest, MoveCall, MoveStanding, Window};
use tokio::task::block_in_place;
use tokio::time::timeout;
use tonic::{Request, Response, Status};

/// The leader's first call may overtake the assignment.
const ASSIGNMENT_PATIENCE: Duration = Duration::from_secs(5);
/// A plan is waiting for the answer.
const REACH_DEADLINE: Duration = Duration::from_secs(4);
const EITHER: [Passage; 2] = [Passage::Leaving, Passage::Arriving];

type Reply<T> = Result<Response<T>, Status>;

#[derive(Default)]
pub struct Passages {
    /// Where other hosts reach this one.
    migration_uri: String,
    /// By machine ID, the lock that one call holds at a time.
    turns: Mutex<BTreeMap<String, Arc<tokio::sync::Mutex<()>>>>,
}

impl Passages {
    pub fn new(migration_uri: Option<String>) -> Self {
        Self { migration_uri: migration_uri.unwrap_or_default(), ..Default::default() }
    }

    fn turn(&self, machine: &str) -> Arc<tokio::sync::Mutex<()>> {
        let mut turns = self.turns.lock().unwrap_or_else(PoisonError::into_inner);
        turns.retain(|_, turn| Arc::strong_count(turn) > 1);
        turns.entry(machine.into()).or_default().clone()
    }
}

/// Adds how this host and others can reach each other.
pub async fn with_routes(worker: &Worker, query: &Query, inventory: Inventory) -> Inventory {
    let Some(carrier) = worker.driver.carrier() else { return inventory };
    let migration_uri = worker.passages.migration_uri.clone();
    let reached = query.migration_uris.iter().filter(|uri| **uri != migration_uri).map(|uri| async move {
        timeout(REACH_DEADLINE, carrier.can_reach(uri)).await.unwrap_or(false).then(|| uri.clone())
    });
    let reachable_uris = join_all(reached).await.into_iter().flatten().collect();
    Inventory { migration_uri, reachable_uris, ..inventory }
}

pub struct Service(Arc<Worker>);

pub fn service(worker: Arc<Worker>) -> MovesServer<Service> {
    MovesServer::new(Service(worker)).max_decoding_message_size(MAX_MESSAGE)
}

struct Call<'a> {
    worker: &'a Worker,
    carrier: &'a dyn Carrier,
    task: Task,
    request: MoveCall,
}

impl Call<'_> {
    fn offset(&self) -> u64 {
        self.request.window.as_ref().map_or(0, |window| window.offset)
    }

    async fn read(&self) -> Result<(Window, Bytes), DriverError> {
        let bytes = self.carrier.read(&self.task, self.request.part.clone().unwrap_or_default(), self.offset()).await?;
        Ok((Window { offset: self.offset(), length: bytes.len() as u64, ..Default::default() }, bytes.into()))
    }
}

type Work<T> = for<'a> fn(Call<'a>) -> BoxFuture<'a, Result<T, DriverError>>;

impl Service {
    async fn call<T: Send + 'static>(&self, request: Request<MoveCall>, sides: &[Passage], work: Work<T>) -> Reply<T> {
        let (worker, request, sides) = (self.0.clone(), request.into_inner(), sides.to_vec());
        let turn = worker.passages.turn(&request.machine).lock_owned().await;
        let find = |assignment: &Arc<Assignment>| {
            let is_it = |task: &&Task| {
                let object = task.object();
                object.id == request.machine && object.generation == request.generation && object.machine().is_some()
            };
            assignment.tasks.iter().find(is_it).filter(|task| sides.contains(&task.passage())).cloned()
        };
        let mut assignments = worker.journal.assignments();
        let _ =
            timeout(ASSIGNMENT_PATIENCE, async { assignments.wait_for(|it| find(it).is_some()).await.map(drop) }).await;
        let task =
            find(&assignments.borrow()).ok_or_else(|| Status::unavailable("it has not been told of the move"))?;
        // A step is not left half done because the caller has gone.
        let done = tokio::spawn(async move {
            let _turn = turn;
            let unable = || DriverError::Failed("its platform cannot send or receive machines".into());
            work(Call { worker: &worker, carrier: worker.driver.carrier().ok_or_else(unable)?, task, request }).await
        });
        done.await.map_err(|error| Status::internal(error.to_string()))?.map(Response::new).map_err(status)
    }
}

fn status(error: DriverError) -> Status {
    match (&error, error.recovery()) {
        (DriverError::Missing { kind: "VM", .. }, _) => Status::not_found(error.to_string()),
        (_, Recovery::AskOperator) => Status::failed_precondition(error.to_string()),
        (_, Recovery::Retry | Recovery::Wait) => Status::unavailable(error.to_string()),
    }
}

fn done(result: Result<(), DriverError>) -> Result<Empty, DriverError> {
    result.map(|()| Empty {})
}

#[tonic::async_trait]
impl Moves for Service {
    async fn follow(&self, request: Request<MoveCall>) -> Reply<MoveStanding> {
        self.call(request, &[Passage::Leaving], |it| {
            Box::pin(async move { it.carrier.follow(&it.task, it.request.uri).await })
        })
        .await
    }

    async fn describe(&self, request: Request<MoveCall>) -> Reply<Manifest> {
        self.call(request, &[Passage::Leaving], |it| {
            Box::pin(async move { it.carrier.describe(&it.task, !it.request.uri.is_empty()).await })
        })
        .await
    }

    async fn prepare(&self, request: Request<MoveCall>) -> Reply<Manifest> {
        self.call(request, &[Passage::Arriving], |it| {
            Box::pin(async move { it.carrier.prepare(&it.task, it.request.manifest.unwrap_or_default()).await })
        })
        .await
    }

    async fn halt(&self, request: Request<MoveCall>) -> Reply<Empty> {
        self.call(request, &[Passage::Leaving], |mut it| {
            Box::pin(async move {
                it.carrier.hold(&it.task).await?;
                // That was asked of an earlier generation.
                if let Some(Body::Machine(machine)) = it.task.object.as_mut().and_then(|object| object.body.as_mut()) {
                    machine.force_stop = false;
                }
                done(it.worker.driver.stop(&Step::for_each(&[it.task], &|_| {})[0]).await)
            })
        })
        .await
    }

    async fn migrate(&self, request: Request<MoveCall>) -> Reply<Empty> {
        self.call(request, &[Passage::Leaving], |it| {
            let MoveCall { manifest, uri, .. } = it.request;
            Box::pin(async move { done(it.carrier.migrate(&it.task, manifest.unwrap_or_default(), &uri).await) })
        })
        .await
    }

    async fn read(&self, request: Request<MoveCall>) -> Reply<Window> {
        self.call(request, &[Passage::Leaving], |it| {
            Box::pin(async move { it.read().await.map(|(window, bytes)| Window { extents: pack(&bytes), ..window }) })
        })
        .await
    }

    async fn write(&self, request: Request<MoveCall>) -> Reply<Empty> {
        self.call(request, &[Passage::Arriving], |it| {
            Box::pin(async move {
                let (part, window) = (it.request.part.unwrap_or_default(), it.request.window.unwrap_or_default());
                let bytes = unpack(&window).ok_or_else(|| DriverError::Failed("a window is malformed".into()))?;
                done(it.carrier.write(&it.task, part, window.offset, bytes).await)
            })
        })
        .await
    }

    async fn flush(&self, request: Request<MoveCall>) -> Reply<Window> {
        self.call(request, &[Passage::Arriving], |it| {
            Box::pin(async move {
                let length = it.carrier.flush(&it.task, it.request.part.unwrap_or_default()).await?;
                Ok(Window { length, ..Default::default() })
            })
        })
        .await
    }

    async fn digest(&self, request: Request<MoveCall>) -> Reply<Window> {
        self.call(request, &EITHER, |it| {
            Box::pin(async move {
                let ((window, bytes), mut hasher) = (it.read().await?, Hasher::like(""));
                block_in_place(|| hasher.update(&bytes));
                Ok(Window { digest: hasher.finish(), ..window })
            })
        })
        .await
    }

    async fn land(&self, request: Request<MoveCall>) -> Reply<Empty> {
        self.call(request, &[Passage::Arriving], |it| Box::pin(async move { done(it.carrier.land(&it.task).await) }))
            .await
    }

    async fn stay(&self, request: Request<MoveCall>) -> Reply<MoveStanding> {
        if self.0.driver.carrier().is_none() {
            return Ok(Response::new(MoveStanding::default()));
        }
        self.call(request, &[Passage::Leaving], |it| Box::pin(async move { it.carrier.stay(&it.task).await })).await
    }
}

fn pack(bytes: &Bytes) -> Vec<Extent> {
    extents(bytes).into_iter().map(|range| Extent { offset: range.start as u64, data: bytes.slice(range) }).collect()
}

fn unpack(window: &Window) -> Option<Vec<u8>> {
    let mut bytes = vec![0; usize::try_from(window.length).ok().filter(|length| *length <= WINDOW)?];
    for Extent { offset, data } in &window.extents {
        bytes.get_mut(usize::try_from(*offset).ok()?..)?.get_mut(..data.len())?.copy_from_slice(data);
    }
    Some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_travels_without_its_zeros_and_must_fit_its_length() {
        let bytes = Bytes::from([vec![0; 8192], vec![7; 4096], vec![0; 5000]].concat());
        let window = Window { length: bytes.len() as u64, extents: pack(&bytes), ..Default::default() };
        assert_eq!(window.extents.iter().map(|extent| extent.data.len()).sum::<usize>(), 4096);
        assert_eq!(unpack(&window).as_deref(), Some(&*bytes));
        assert_eq!(unpack(&Window { length: 9000, ..window.clone() }), None);
        assert_eq!(unpack(&Window { length: u64::MAX, ..window }), None);
    }
}
