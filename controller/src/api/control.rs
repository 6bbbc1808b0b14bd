//! The users' calls. Each is checked for its role here, and carried out in the module for its topic.

use super::{
    Api, Reply, admin, adoption, changes, clusters, enrolment, logins, lookup, machines, planning, runs, status,
    streams,
};
use crate::seal::Label;
use crate::{backups, doctor};
use futures::stream::BoxStream;
use steading_model::state::{BackupSchedule, command};
use steading_model::{MAX_SECRET, Size, is_name};
use steading_proto::link::versions;
use steading_proto::rpc::control_server::Control;
use steading_proto::rpc::*;
use tonic::{Request, Response, Status, Streaming};

impl Api {
    /// For an admin's call that is one command.
    async fn commit<T>(&self, request: Request<T>, command: impl FnOnce(T) -> command::Kind) -> Reply<Empty> {
        admin(&request)?;
        self.0.store.write(command(request.into_inner())).await?;
        Ok(Response::new(Empty {}))
    }
}

#[tonic::async_trait]
impl Control for Api {
    type WatchRunStream = BoxStream<'static, Result<RunUpdate, Status>>;
    type WatchChangesStream = BoxStream<'static, Result<Empty, Status>>;
    type TunnelStream = BoxStream<'static, Result<Chunk, Status>>;
    type BackUpClusterStream = BoxStream<'static, Result<Chunk, Status>>;
    type RestoreClusterStream = BoxStream<'static, Result<Text, Status>>;

    async fn plan(&self, request: Request<PlanRequest>) -> Reply<Plan> {
        admin(&request)?;
        planning::plan(&self.0, versions::unpack(request, "the spec")?).await.map(Response::new)
    }

    async fn apply(&self, request: Request<ApplyRequest>) -> Reply<RunId> {
        planning::apply(&self.0, admin(&request)?, request.into_inner()).await.map(Response::new)
    }

    async fn watch_run(&self, request: Request<RunId>) -> Reply<Self::WatchRunStream> {
        Ok(Response::new(runs::watch(self.0.clone(), request.get_ref().id, admin(&request).is_ok())))
    }

    async fn list_runs(&self, _: Request<Empty>) -> Reply<Runs> {
        let (state, stale) = self.0.store.glance().await;
        Ok(Response::new(Runs { runs: state.runs.values().map(|run| runs::heading(run)).collect(), stale }))
    }

    async fn get_run(&self, request: Request<RunId>) -> Reply<RunUpdate> {
        runs::get(&self.0, request.get_ref().id, admin(&request).is_ok()).await.map(Response::new)
    }

    async fn watch_changes(&self, _: Request<Empty>) -> Reply<Self::WatchChangesStream> {
        Ok(Response::new(changes::watch(&self.0)))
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
        Ok(Response::new(doctor::diagnose(&self.0).await))
    }

    async fn put_image(&self, request: Request<Streaming<Chunk>>) -> Reply<Empty> {
        admin(&request)?;
        streams::put_image(&self.0, request).await
    }

    async fn tunnel(&self, request: Request<Streaming<Chunk>>) -> Reply<Self::TunnelStream> {
        admin(&request)?;
        streams::tunnel(&self.0, request).await.map(Response::new)
    }

    async fn ssh_access(&self, request: Request<SshAccessRequest>) -> Reply<SshLogin> {
        admin(&request)?;
        logins::ssh_login(&self.0, request.into_inner()).await.map(Response::new)
    }

    async fn set_secret(&self, request: Request<Secret>) -> Reply<Empty> {
        admin(&request)?;
        let Secret { name, value, never_replace } = request.into_inner();
        if !is_name(&name) {
            return Err(Status::invalid_argument("a secret's name is up to 63 lower-case letters, digits and hyphens"));
        }
        if value.as_ref().is_some_and(|value| value.len() as u64 > MAX_SECRET) {
            return Err(Status::invalid_argument(format!("a secret may be {} at most", Size(MAX_SECRET))));
        }
        if never_replace && let Some(stored) = self.0.store.read().await?.sealed_secrets.get(&name) {
            let stored = self.0.sealer.open_text(Label::Secret { name: &name }, stored)?;
            // `secret set` drops a last line break.
            if value.as_deref().map(str::trim_end) == Some(stored.trim_end()) {
                return Ok(Response::new(Empty {}));
            }
        }
        let sealed = value.map(|value| self.0.sealer.seal(Label::Secret { name: &name }, value.as_bytes()));
        self.0.store.write(command::Kind::SetSecret(command::SetSecret { name, sealed, never_replace })).await?;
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
        let (_, machine) = lookup::machine(&state, &request.get_ref().text)?;
        let forget = command::ForgetMachine { stack: machine.stack.clone(), id: machine.id.clone() };
        self.commit(request, |_| command::Kind::ForgetMachine(forget)).await
    }

    async fn describe(&self, request: Request<DescribeRequest>) -> Reply<Descriptions> {
        admin(&request)?;
        adoption::describe(&self.0, request.into_inner()).await.map(Response::new)
    }

    async fn take_keys(&self, request: Request<PlanRequest>) -> Reply<Keys> {
        admin(&request)?;
        adoption::keys(&self.0, request.into_inner().goal).await.map(Response::new)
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
        backups::take(&self.0).await.map(Response::new)
    }

    async fn note_backup(&self, request: Request<Text>) -> Reply<Empty> {
        admin(&request)?;
        let mut note = command::NoteBackup::default();
        if !request.get_ref().text.is_empty() {
            let state = self.0.store.read().await?;
            let cluster = super::lookup::cluster(&state, &request.get_ref().text)?;
            (note.stack, note.id) = (cluster.stack.clone(), cluster.id.clone());
        }
        self.0.store.write(command::Kind::NoteBackup(note)).await?;
        Ok(Response::new(Empty {}))
    }

    async fn schedule_backups(&self, request: Request<BackupSchedule>) -> Reply<Empty> {
        admin(&request)?;
        backups::schedule(&self.0, request.into_inner()).await.map(|()| Response::new(Empty {}))
    }

    async fn list_backups(&self, _: Request<Empty>) -> Reply<Backups> {
        Ok(Response::new(backups::overview(&self.0, &*self.0.store.read().await?)))
    }

    async fn resume(&self, request: Request<command::Resume>) -> Reply<Empty> {
        self.commit(request, command::Kind::Resume).await
    }

    async fn drain(&self, request: Request<command::Drain>) -> Reply<Names> {
        self.commit(request, command::Kind::Drain).await?;
        Ok(Response::new(Names { names: steading_planner::stacks_to_rehouse(&self.0.store.latest()), stale: false }))
    }

    async fn show_machine(&self, request: Request<Text>) -> Reply<MachineReport> {
        machines::show(&self.0, &request.get_ref().text).await.map(Response::new)
    }

    async fn console_log(&self, request: Request<LogRequest>) -> Reply<Text> {
        admin(&request)?;
        machines::console_log(&self.0, request.into_inner()).await.map(Response::new)
    }

    async fn snapshot(&self, request: Request<SnapshotRequest>) -> Reply<Snapshots> {
        admin(&request)?;
        machines::snapshot(&self.0, request.into_inner()).await.map(Response::new)
    }

    async fn kubeconfig(&self, request: Request<Text>) -> Reply<Text> {
        admin(&request)?;
        clusters::kubeconfig(&self.0, &request.get_ref().text).await.map(Response::new)
    }

    async fn talosconfig(&self, request: Request<Text>) -> Reply<Text> {
        admin(&request)?;
        clusters::talosconfig(&self.0, &request.get_ref().text).await.map(Response::new)
    }

    async fn k0sctl(&self, request: Request<Text>) -> Reply<steading_proto::rpc::K0sCluster> {
        admin(&request)?;
        clusters::k0sctl(&self.0, &request.get_ref().text).await.map(Response::new)
    }

    async fn cluster_health(&self, request: Request<Text>) -> Reply<Health> {
        clusters::health(&self.0, &request.get_ref().text).await.map(Response::new)
    }

    async fn back_up_cluster(&self, request: Request<Text>) -> Reply<Self::BackUpClusterStream> {
        admin(&request)?;
        clusters::back_up(&self.0, &request.get_ref().text).await.map(Response::new)
    }

    async fn restore_cluster(&self, request: Request<Streaming<Chunk>>) -> Reply<Self::RestoreClusterStream> {
        admin(&request)?;
        clusters::restore(self.0.clone(), request).await.map(Response::new)
    }
}
