//! MachineService.

use std::time::SystemTime;

use futures::{StreamExt, TryStreamExt};
use steading_talos_api::machine::{machine_service_server::MachineService, reset_request::WipeMode, *};
use steading_talos_api::{BOOT_ID_PATH, common::Data};
use tonic::{Request, Response, Status, Streaming};

use super::{Items, Reply, configure, stream, unknown};
use crate::etcd::{Etcd, Member};
use crate::shutdown::Sequence;
use crate::simulator::System;
use crate::world::World;
use crate::{Fact, Stage, Violation, kubernetes};

/// The reply of a node that speaks for itself.
macro_rules! reply {
    ($response:ident, $message:expr) => {
        Ok(Response::new($response { messages: vec![$message] }))
    };
}

fn chunks(bytes: &[u8], size: usize) -> Reply<Items<Data>> {
    stream(bytes.chunks(size).map(|chunk| Data { metadata: None, bytes: chunk.into() }).collect())
}

/// Its health is unknown unless it runs.
fn service(id: &str, state: &str, healthy: bool, since: Option<SystemTime>) -> ServiceInfo {
    let since = since.map(Into::into);
    let events = vec![ServiceEvent { msg: format!("Service is {state}"), state: state.into(), ts: since }];
    let unknown = state != "Running";
    let last_message = if healthy || unknown { "" } else { "context deadline exceeded" }.into();
    let health = ServiceHealth { unknown, healthy, last_message, last_change: since };
    ServiceInfo { id: id.into(), state: state.into(), events: Some(ServiceEvents { events }), health: Some(health) }
}

impl System {
    fn require_control_plane(&self, call: &str) -> Result<(), Status> {
        match self.config()?.is_control_plane() {
            true => Ok(()),
            false => Err(Status::unimplemented(format!("{call} is only available on control plane nodes"))),
        }
    }
}

#[tonic::async_trait]
impl MachineService for System {
    type EventsStream = Items<Event>;
    type ReadStream = Items<Data>;
    type KubeconfigStream = Items<Data>;
    type EtcdSnapshotStream = Items<Data>;

    async fn apply_configuration(
        &self,
        request: Request<ApplyConfigurationRequest>,
    ) -> Reply<ApplyConfigurationResponse> {
        reply!(ApplyConfigurationResponse, configure::apply(self, request.into_inner()).await?)
    }

    async fn version(&self, _: Request<()>) -> Reply<VersionResponse> {
        let tag = self.read(|_, node| node.boot.release.clone())?.map(|release| release.version).unwrap_or_default();
        let version = Some(VersionInfo { tag, os: "linux".into(), arch: "amd64".into(), ..Default::default() });
        let platform = Some(PlatformInfo { name: "nocloud".into(), mode: "cloud".into() });
        reply!(
            VersionResponse,
            Version { metadata: None, version, platform, features: Some(FeaturesInfo { rbac: true }) }
        )
    }

    async fn service_list(&self, _: Request<()>) -> Reply<ServiceListResponse> {
        let services = self.read(|world, node| {
            let kubelet_since = node.boot.kubelet.as_ref().map(|kubelet| kubelet.since);
            let service = |id, state, healthy| {
                service(id, state, healthy, kubelet_since.filter(|_| id == "kubelet").or(node.boot.since))
            };
            let mut services: Vec<_> = ["apid", "containerd", "machined"].map(|id| service(id, "Running", true)).into();
            let has_kubelet = node.boot.kubelet.is_some();
            if node.boot.allows_bootstrap {
                services.push(service("kubelet", if has_kubelet { "Running" } else { "Waiting" }, has_kubelet));
            }
            if node.boot.allows_bootstrap && node.boot.is_control_plane() {
                let state = match node.boot.etcd {
                    Etcd::Preparing => "Preparing",
                    Etcd::Running => "Running",
                    Etcd::Failed => "Waiting",
                    Etcd::Finished => "Finished",
                };
                services.push(service("etcd", state, world.etcd_is_healthy(&self.name)));
                services.push(service("trustd", "Running", true));
            }
            services
        })?;
        reply!(ServiceListResponse, ServiceList { metadata: None, services })
    }

    async fn events(&self, request: Request<EventsRequest>) -> Reply<Items<Event>> {
        let (past, actor) = (self.read(|_, node| node.boot.events.len())?, request.get_ref().with_actor_id.clone());
        let first = usize::try_from(request.get_ref().tail_events).map_or(0, |tail| past.saturating_sub(tail));
        let events = futures::stream::try_unfold((self.clone(), first), |(system, next)| async move {
            let event = system.wait_for(|_, node| node.boot.events.get(next).cloned()).await?;
            Ok(Some((event, (system, next + 1))))
        });
        let events = events.try_filter(move |event| std::future::ready(actor.is_empty() || event.actor_id == actor));
        Ok(Response::new(futures::stream::iter([Ok(Event::default())]).chain(events).boxed()))
    }

    async fn read(&self, request: Request<ReadRequest>) -> Reply<Items<Data>> {
        match request.get_ref().path.as_str() {
            BOOT_ID_PATH => chunks(self.read(|_, node| format!("{}\n", node.boot.id))?.as_bytes(), 1024),
            path => Err(Status::unknown(format!("stat {path}: no such file or directory"))),
        }
    }

    async fn kubeconfig(&self, _: Request<()>) -> Reply<Items<Data>> {
        self.require_control_plane("kubeconfig")?;
        chunks(&kubernetes::packed_kubeconfig(&*self.config()?).await.map_err(unknown)?, 1024)
    }

    async fn image_pull(&self, _: Request<ImagePullRequest>) -> Reply<ImagePullResponse> {
        self.sim.spend(|delays| delays.image).await;
        reply!(ImagePullResponse, ImagePull::default())
    }

    async fn reboot(&self, _: Request<RebootRequest>) -> Reply<RebootResponse> {
        reply!(RebootResponse, Reboot { metadata: None, actor_id: Sequence::reboot().begin(self)? })
    }

    async fn shutdown(&self, request: Request<ShutdownRequest>) -> Reply<ShutdownResponse> {
        let drains = !request.get_ref().force;
        let sequence = Sequence { stage: Stage::ShuttingDown, drains, powers_off: true, ..Sequence::default() };
        reply!(ShutdownResponse, Shutdown { metadata: None, actor_id: sequence.begin(self)? })
    }

    async fn reset(&self, request: Request<ResetRequest>) -> Reply<ResetResponse> {
        let request = request.into_inner();
        let partitions = &request.system_partitions_to_wipe;
        if let Some(other) = partitions.iter().find(|it| !["STATE", "EPHEMERAL", "META"].contains(&&*it.label)) {
            return Err(Status::unknown(format!("failed to get volume status with label {:?}", other.label)));
        }
        let wipes = |label| partitions.iter().any(|partition| partition.label == label && partition.wipe);
        let sequence = Sequence {
            stage: Stage::Resetting,
            drains: request.graceful,
            leaves_etcd: request.graceful,
            installs: None,
            wipes_state: wipes("STATE"),
            wipes_ephemeral: wipes("EPHEMERAL"),
            wipes_system: partitions.is_empty() && request.mode() != WipeMode::UserDisks,
            powers_off: !request.reboot,
        };
        reply!(ResetResponse, Reset { metadata: None, actor_id: sequence.begin(self)? })
    }

    async fn upgrade(&self, request: Request<UpgradeRequest>) -> Reply<UpgradeResponse> {
        let UpgradeRequest { image, force, .. } = request.into_inner();
        self.sim.spend(|delays| delays.image).await;
        let Some(release) = self.sim.factory.installer(&image) else {
            return Err(Status::unknown(format!("error validating installer image {image:?}: not found")));
        };
        if self.config()?.is_control_plane() && !force {
            self.read(|world, _| world.check_for_upgrade(&self.name))??;
        }
        let sequence =
            Sequence { stage: Stage::Upgrading, drains: true, installs: Some(release), ..Default::default() };
        let (ack, actor_id) = ("Upgrade request received".into(), sequence.begin(self)?);
        reply!(UpgradeResponse, Upgrade { metadata: None, ack, actor_id })
    }

    async fn bootstrap(&self, request: Request<BootstrapRequest>) -> Reply<BootstrapResponse> {
        self.edit(|node| {
            if !node.boot.allows_bootstrap {
                return Err(Status::failed_precondition("bootstrap is not available yet"));
            } else if !node.boot.is_control_plane() {
                return Err(Status::failed_precondition("bootstrap can only be performed on a control plane node"));
            } else if !node.boot.has_time {
                return Err(Status::failed_precondition("time is not in sync yet"));
            } else if node.disk.etcd.is_some() {
                return Err(Status::already_exists("etcd data directory is not empty"));
            }
            node.boot.bootstrap = Some(request.into_inner());
            Ok(())
        })??;
        reply!(BootstrapResponse, Bootstrap::default())
    }

    async fn etcd_member_list(&self, request: Request<EtcdMemberListRequest>) -> Reply<EtcdMemberListResponse> {
        self.require_control_plane("member list")?;
        let describe = |member: &Member| EtcdMember {
            id: member.id,
            hostname: member.hostname.clone(),
            peer_urls: vec![format!("https://{}:2380", member.address)],
            client_urls: vec![format!("https://{}:2379", member.address)],
            is_learner: member.is_learner,
        };
        let members: Vec<_> = self.read(|world, _| {
            let cluster = world.reach(&self.name, request.get_ref().query_local);
            cluster.map(|cluster| world.clusters[cluster].members.iter().map(describe).collect())
        })??;
        let legacy_members = members.iter().map(|member| member.hostname.clone()).collect();
        reply!(EtcdMemberListResponse, EtcdMembers { metadata: None, legacy_members, members })
    }

    async fn etcd_status(&self, _: Request<()>) -> Reply<EtcdStatusResponse> {
        self.require_control_plane("etcd status")?;
        let status = self.read(|world, node| {
            let (cluster, member) = world.member(&self.name).filter(|_| node.boot.etcd == Etcd::Running)?;
            Some(EtcdMemberStatus {
                member_id: member.id,
                leader: cluster.leader.unwrap_or(0),
                raft_index: 1,
                errors: cluster.leader.is_none().then(|| "etcdserver: no leader".into()).into_iter().collect(),
                is_learner: member.is_learner,
            })
        })?;
        let status = status.ok_or_else(|| Status::unknown("failed to query etcd status: context deadline exceeded"))?;
        reply!(EtcdStatusResponse, EtcdStatus { metadata: None, member_status: Some(status) })
    }

    async fn etcd_leave_cluster(&self, _: Request<EtcdLeaveClusterRequest>) -> Reply<EtcdLeaveClusterResponse> {
        self.require_control_plane("etcd leave")?;
        let is_undrained = kubernetes::is_undrained(&self.sim, &self.name).await;
        self.update(World::leave)?
            .map_err(|it| Status::unknown(format!("failed to leave cluster: {}", it.message())))?;
        if is_undrained {
            self.sim.note(&self.name, Fact::Violation(Violation::Undrained));
        }
        reply!(EtcdLeaveClusterResponse, EtcdLeaveCluster::default())
    }

    async fn etcd_remove_member_by_id(
        &self,
        request: Request<EtcdRemoveMemberByIdRequest>,
    ) -> Reply<EtcdRemoveMemberByIdResponse> {
        self.require_control_plane("etcd remove member")?;
        self.update(|world, name| world.remove_member(world.reach(name, false)?, request.get_ref().member_id))??;
        reply!(EtcdRemoveMemberByIdResponse, EtcdRemoveMemberById::default())
    }

    async fn etcd_forfeit_leadership(
        &self,
        _: Request<EtcdForfeitLeadershipRequest>,
    ) -> Reply<EtcdForfeitLeadershipResponse> {
        self.require_control_plane("etcd forfeit leadership")?;
        let member = self.update(World::forfeit)??;
        reply!(EtcdForfeitLeadershipResponse, EtcdForfeitLeadership { metadata: None, member })
    }

    async fn etcd_snapshot(&self, _: Request<EtcdSnapshotRequest>) -> Reply<Items<Data>> {
        self.require_control_plane("etcd snapshot")?;
        let servers = self.read(|world, node| {
            world.member(&self.name).filter(|_| node.boot.etcd == Etcd::Running)?.0.servers.clone()
        })?;
        let servers = servers.ok_or_else(|| Status::unknown("failed reading etcd snapshot: connection refused"))?;
        let _busy = self.sim.busy();
        chunks(&servers.snapshot().await.map_err(unknown)?, 32 << 10)
    }

    async fn etcd_recover(&self, request: Request<Streaming<Data>>) -> Reply<EtcdRecoverResponse> {
        if !self.read(|_, node| node.boot.allows_bootstrap)? {
            return Err(Status::failed_precondition("etcd service is not ready for recovery yet"));
        }
        self.require_control_plane("etcd recover")?;
        let snapshot = request.into_inner().map_ok(|data| data.bytes).try_concat().await?;
        self.edit(|node| node.boot.snapshot = Some(snapshot))?;
        reply!(EtcdRecoverResponse, EtcdRecover::default())
    }
}
