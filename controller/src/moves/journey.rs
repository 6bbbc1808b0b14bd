//! One attempt at one move.

use super::parts;
use crate::Controller;
use crate::store::StoreError;
use steading_model::state::Move;
use steading_model::state::command::{EndMove, Kind};
use steading_model::target::{Object, Progress};
use steading_proto::MAX_MESSAGE;
use steading_proto::rpc::move_standing::Stage;
use steading_proto::rpc::moves_client::MovesClient;
use steading_proto::rpc::{Manifest, MoveCall};
use tonic::transport::Channel;
use tonic::{Code, Response, Status};

/// One of the two hosts, on a connection of its own.
pub struct End {
    pub host: String,
    client: MovesClient<Channel>,
    call: MoveCall,
}

impl End {
    async fn open(controller: &Controller, object: &Object) -> Result<Self, Status> {
        let channel = controller.links.dedicated_channel(&object.host).await?;
        Ok(Self {
            host: object.host.clone(),
            client: MovesClient::new(channel).max_decoding_message_size(MAX_MESSAGE),
            call: MoveCall { machine: object.identity().into(), generation: object.generation, ..Default::default() },
        })
    }

    pub async fn ask<T, F>(&self, call: impl FnOnce(MovesClient<Channel>, MoveCall) -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let answer = call(self.client.clone(), self.call.clone()).await.map(Response::into_inner);
        answer.map_err(|status| Status::new(status.code(), format!("host {}: {}", self.host, status.message())))
    }
}

/// Calls an [`End`], with any further fields of the `MoveCall`.
macro_rules! ask {
    ($end:expr, $method:ident $(, $field:ident: $value:expr)*) => {{
        $(let $field = $value;)*
        $end.ask(|mut client, call| async move { client.$method(MoveCall { $($field,)* ..call }).await })
    }};
}
pub(super) use ask;

/// Whether the host has said no. Anything else is taken for an interruption.
fn is_refusal(status: &Status) -> bool {
    [Code::FailedPrecondition, Code::NotFound, Code::InvalidArgument, Code::Unimplemented].contains(&status.code())
}

pub struct Journey<'a> {
    pub controller: &'a Controller,
    /// As it will be on its new host.
    pub machine: Object,
    pub origin: Object,
    pub entry: Move,
}

impl Journey<'_> {
    /// Those that it cannot do without. A machine that has not left can stay whatever has become of its new host.
    pub fn hosts(&self) -> Vec<String> {
        let new = (!self.entry.cancelled).then_some(&self.machine.host);
        [&self.origin.host].into_iter().chain(new).cloned().collect()
    }

    pub fn report(&self, message: String, bytes_done: u64, bytes_total: u64) {
        let Object { id, stack, generation, .. } = &self.machine;
        let (id, stack, generation) = (id.clone(), stack.clone(), *generation);
        let progress = Progress { id, stack, generation, message, bytes_done, bytes_total, ..Default::default() };
        self.controller
            .progress
            .send_if_modified(|all| all.insert(progress.id.clone(), progress.clone()).as_ref() != Some(&progress));
    }

    /// An error asks for another attempt.
    pub async fn attempt(&self) -> Result<(), Status> {
        if self.entry.cancelled {
            return self.stay().await;
        }
        let mut states = self.controller.store.subscribe();
        let changed = states.wait_for(|state| {
            let target = state.stack(&self.machine.stack).map(|stack| stack.target());
            target.and_then(|target| target.moves.get(&self.machine.id)) != Some(&self.entry)
        });
        let carried = tokio::select! {
            _ = async { changed.await.map(drop) } => return Ok(()),
            carried = self.carry() => carried,
        };
        match carried {
            Ok(copied) => self.commit(Kind::EndMove(EndMove { copied, ..self.end("") })).await,
            Err(status) if is_refusal(&status) => self.commit(Kind::CallOffMove(self.end(status.message()))).await,
            Err(status) => Err(status),
        }
    }

    fn end(&self, failure: &str) -> EndMove {
        let Object { id, stack, generation, .. } = self.machine.clone();
        EndMove { stack, id, generation, failure: failure.into(), copied: false }
    }

    async fn commit(&self, command: Kind) -> Result<(), Status> {
        self.controller.progress.send_modify(|all| drop(all.remove(&self.machine.id)));
        match self.controller.store.write(command).await {
            // The move has changed meanwhile, and is looked at afresh.
            Ok(_) | Err(StoreError::Rejected(_)) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Returns whether the machine was copied, and not migrated.
    async fn carry(&self) -> Result<bool, Status> {
        let (old, new) =
            &tokio::try_join!(End::open(self.controller, &self.origin), End::open(self.controller, &self.machine))?;
        let follow = async || ask!(old, follow, uri: self.entry.uri.clone()).await;
        if follow().await?.stage() == Stage::Here {
            let manifest = self.prepare(old, new).await?;
            if manifest.landed {
                return Ok(true);
            }
            parts::copy(self, old, new, manifest.parts.iter().filter(|part| !part.changes)).await?;
            if manifest.live_definition.is_empty() {
                self.report("shutting down".into(), 0, 0);
                ask!(old, halt).await?;
                // Only now are its files what they will remain.
                let manifest = self.prepare(old, new).await?;
                parts::copy(self, old, new, manifest.parts.iter().filter(|part| part.changes)).await?;
                return ask!(new, land).await.map(|_| true);
            }
            ask!(old, migrate, uri: self.entry.uri.clone(), manifest: Some(manifest)).await?;
        }
        loop {
            let standing = follow().await?;
            match standing.stage() {
                Stage::Migrating => self.report("migrating".into(), standing.bytes_done, standing.bytes_total),
                Stage::Gone => return ask!(new, land).await.map(|_| false),
                Stage::Here => return Err(Status::unavailable("the migration was interrupted")),
            }
        }
    }

    async fn prepare(&self, old: &End, new: &End) -> Result<Manifest, Status> {
        let manifest = ask!(old, describe, uri: self.entry.uri.clone()).await?;
        ask!(new, prepare, manifest: Some(manifest)).await
    }

    async fn stay(&self) -> Result<(), Status> {
        let (host, reason) = (&self.origin.host, &self.entry.reason);
        self.report(format!("putting it back on host {host}"), 0, 0);
        let old = End::open(self.controller, &self.origin).await?;
        let failure = match ask!(old, stay).await.map(|standing| standing.stage()) {
            Ok(Stage::Here) => format!("{reason}; it stays on host {host}"),
            Ok(Stage::Migrating) => return Err(Status::unavailable("the migration has not stopped yet")),
            // It is too late for that. Only the want of a copy on the new host makes the record name the old one.
            Ok(Stage::Gone) => {
                let new = End::open(self.controller, &self.machine).await?;
                match ask!(new, land).await {
                    Ok(_) => String::new(),
                    Err(status) if status.code() == Code::NotFound => {
                        format!("it has left host {host} but not arrived: {}", status.message())
                    }
                    Err(status) => return Err(status),
                }
            }
            Err(status) if is_refusal(&status) => format!("{reason}; nor could it be put back: {}", status.message()),
            Err(status) => return Err(status),
        };
        self.commit(Kind::EndMove(self.end(&failure))).await
    }
}
