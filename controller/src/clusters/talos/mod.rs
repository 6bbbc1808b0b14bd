//! Talos, through its own API.

mod adoption;
mod config;
mod connection;
mod effects;
mod kubernetes;
mod node;
mod upgrade;
mod visit;

pub use visit::visit_node;

use super::dial::{self, BRIEF, Kept, Login};
use super::distribution::{Distribution, EtcdMember, Vitals};
use super::member::Member;
use super::wait::{Fault, Result};
use super::{Cluster, Work};
use crate::random;
use bytes::Bytes;
use connection::Trouble;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use node::{ORDER, ask, machine};
use std::sync::OnceLock;
use steading_model::target;
use steading_proto::daemon::now;
use steading_talos_api::common::Data;
use steading_talos_api::machine::*;
use steading_talos_config::{Config, Secrets};
use tokio::time::Instant;
use tokio_rustls::TlsConnector;
use tonic::Code;
use tonic::transport::Channel;

const CHUNK_SIZE: usize = 256 << 10;

pub struct Talos<'a> {
    cluster: &'a Cluster<'a>,
    settings: &'a target::Talos,
    secrets: Secrets,
    tls: TlsConnector,
    connections: Kept<Channel>,
    /// When each was last sent its config in maintenance mode.
    admitted: Kept<Instant>,
    has_network: OnceLock<bool>,
}

fn unusable(error: steading_talos_config::Error) -> Fault {
    Fault::Failed(format!("what is stored of the cluster cannot be used: {error}"))
}

impl<'a> Talos<'a> {
    pub fn new(cluster: &'a Cluster<'a>, settings: &'a target::Talos) -> Result<Self> {
        let secrets = Secrets::parse(&cluster.data.secrets).map_err(unusable)?;
        let tls = dial::mutual(secrets.talos_admin(now(), random()).map_err(unusable)?.into())?;
        Ok(Self {
            cluster,
            settings,
            secrets,
            tls,
            connections: Kept::new(),
            admitted: Kept::new(),
            has_network: OnceLock::new(),
        })
    }

    fn wanted(&self, member: &Member) -> Result<Option<Config>> {
        self.cluster
            .first_boot(member)?
            .map(|first_boot| Config::parse(&first_boot.user_data).map_err(unusable))
            .transpose()
    }

    async fn bootstrap(&self, member: &Member, recover_etcd: bool) -> Result<()> {
        let request = BootstrapRequest { recover_etcd, ..Default::default() };
        match ask!(self, member, ORDER, bootstrap(request)).await {
            Ok(_) => Ok(()),
            Err(done) if done.has_code(Code::AlreadyExists) => Ok(()),
            // It is early in its boot, or its clock has not been set.
            Err(Trouble::Refused(status))
                if status.code() == Code::FailedPrecondition && !status.message().contains("control plane") =>
            {
                Err(Fault::NotYet(status.message().into()))
            }
            Err(trouble) => Err(trouble.firmly(member, "the bootstrap")),
        }
    }

    /// With no partitions it wipes nothing: the usual mode would take the whole disk, and no user disk is named.
    async fn reset(&self, member: &Member, partitions: &[&str], graceful: bool, reboot: bool) -> Result<(), Trouble> {
        let wipe = partitions.iter().map(|label| ResetPartitionSpec { label: (*label).into(), wipe: true });
        let mut request =
            ResetRequest { graceful, reboot, system_partitions_to_wipe: wipe.collect(), ..Default::default() };
        if partitions.is_empty() {
            request.set_mode(reset_request::WipeMode::UserDisks);
        }
        ask!(self, member, ORDER, reset(request)).await.map(drop)
    }
}

#[tonic::async_trait]
impl Distribution for Talos<'_> {
    fn kubernetes_login(&self) -> Result<Login> {
        self.secrets.kubernetes_admin(now(), random()).map(Login::from).map_err(unusable)
    }

    fn kubeconfig(&self) -> Result<String> {
        let admin = self.secrets.kubernetes_admin(now(), random()).map_err(unusable)?;
        Ok(steading_talos_config::kubeconfig(&self.cluster.object.name, &self.cluster.wanted.endpoint, &admin))
    }

    /// A VIP needs etcd, so it is no endpoint for the tool that mends etcd.
    async fn client_config(&self) -> Result<String> {
        let mut endpoints = Vec::new();
        for member in self.cluster.those(|member| member.is_control_plane() && !member.object.tombstone) {
            // A server's fixed address may be a private one behind a floating one.
            let address = match member.address().filter(|_| !steading_model::is_cloud(&member.host)) {
                None => self.cluster.seen_addresses(&member).await.first().copied(),
                fixed => fixed,
            };
            endpoints.extend(address.map(|address| address.to_string()));
        }
        let admin = self.secrets.talos_admin(now(), random()).map_err(unusable)?;
        let nodes = endpoints.get(..1).unwrap_or_default();
        Ok(steading_talos_config::talosconfig(&self.cluster.object.name, &endpoints, nodes, &admin))
    }

    fn has_network(&self) -> bool {
        let config = || self.cluster.running().iter().find_map(|member| self.wanted(member).ok()?);
        match self.has_network.get() {
            Some(known) => *known,
            None => config().is_some_and(|config| *self.has_network.get_or_init(|| !config.cni_is_none())),
        }
    }

    fn asks_for_certificate(&self, member: &Member) -> bool {
        self.wanted(member).ok().flatten().is_some_and(|config| config.rotates_kubelet_certificates())
    }

    fn hang_up(&self, member: &Member) {
        self.connections.forget(member);
    }

    async fn vitals(&self, member: &Member, admit: bool) -> Result<Vitals> {
        match self.look(member).await {
            // One that is to go may have been wiped so that it would not join again.
            Err(Trouble::Open(channel)) if admit && member.is_to_run() => Err(self.admit(member, channel).await),
            seen => Ok(seen?),
        }
    }

    async fn version(&self, member: &Member) -> Result<String> {
        Ok(ask!(self, member, BRIEF, version(())).await?.version.unwrap_or_default().tag)
    }

    async fn etcd_members(&self, member: &Member) -> Result<Vec<EtcdMember>> {
        let listed = ask!(self, member, BRIEF, etcd_member_list(EtcdMemberListRequest { query_local: true })).await;
        let listed = listed.map_err(|trouble| Fault::from(trouble).map(|why| format!("{} {why}", member.name)))?;
        let member = |it: steading_talos_api::machine::EtcdMember| EtcdMember {
            id: it.id,
            hostname: it.hostname,
            is_learner: it.is_learner,
            removal: format!("talosctl etcd remove-member {:016x}", it.id),
        };
        Ok(listed.members.into_iter().map(member).collect())
    }

    async fn differences(&self, member: &Member) -> Result<Vec<String>> {
        self.compare(member).await
    }

    async fn prepare(&self, member: &Member) -> Result<()> {
        self.configure_unfounded(member).await
    }

    async fn found(&self, member: &Member) -> Result<()> {
        self.bootstrap(member, false).await
    }

    /// Talos first, since the rest may need the new one.
    async fn update(&self, work: &Work<'_>) -> Result<()> {
        let mut nodes = self.inspect_all(work).await?;
        nodes.iter().try_for_each(|node| self.refuse_surprises(node))?;
        self.upgrade_talos(work, &nodes).await?;
        self.configure(work, &mut nodes).await?;
        self.upgrade_kubernetes(work, &mut nodes).await
    }

    async fn step_down(&self, member: &Member) {
        let _ = ask!(self, member, BRIEF, etcd_forfeit_leadership(EtcdForfeitLeadershipRequest {})).await;
    }

    /// Talos stays on the disk, so that if the deletion is called off, the machine starts as a new member.
    async fn retire(&self, member: &Member) -> Result<()> {
        let is_kept = member.object.machine().is_some_and(|machine| machine.keeps_disk);
        self.reset(member, if is_kept { &[] } else { &["STATE", "EPHEMERAL"] }, true, false)
            .await
            .map_err(|trouble| trouble.firmly(member, "to leave"))
    }

    async fn expel(&self, survivor: &Member, member_id: u64) -> Result<()> {
        match ask!(self, survivor, ORDER, etcd_remove_member_by_id(EtcdRemoveMemberByIdRequest { member_id })).await {
            Err(trouble) if !trouble.has_code(Code::NotFound) => {
                Err(Fault::from(trouble).map(|why| format!("{} {why}", survivor.name)))
            }
            _ => Ok(()),
        }
    }

    async fn snapshot(&self, member: &Member) -> Result<BoxStream<'static, Result<Bytes>>> {
        let begun =
            self.call(member, ORDER, |channel| async { machine(channel).etcd_snapshot(EtcdSnapshotRequest {}).await });
        let chunks = begun.await.map_err(|trouble| trouble.firmly(member, "to take a snapshot"))?.into_inner();
        let broken = |status: tonic::Status| Fault::Failed(format!("the snapshot broke off: {}", status.message()));
        Ok(chunks.map_ok(|data| data.bytes.into()).map_err(broken).boxed())
    }

    async fn wipe(&self, member: &Member) -> Result<()> {
        // From Talos 1.14, etcd may have a volume of its own. If it has none, this is refused and nothing is done.
        let may_have_volume = self
            .version(member)
            .await?
            .parse::<steading_talos_config::Version>()
            .is_ok_and(|it| (it.major, it.minor) >= (1, 14));
        if may_have_volume {
            match self.reset(member, &["EPHEMERAL", "ETCD"], false, true).await {
                Err(Trouble::Refused(_)) => {}
                sent => return Ok(sent?),
            }
        }
        self.reset(member, &["EPHEMERAL"], false, true).await.map_err(|trouble| trouble.firmly(member, "to be wiped"))
    }

    async fn recover(&self, member: &Member, snapshot: Bytes) -> Result<()> {
        let length = snapshot.len();
        let chunk = move |start: usize| Data {
            bytes: snapshot[start..snapshot.len().min(start + CHUNK_SIZE)].into(),
            metadata: None,
        };
        let chunks = futures::stream::iter((0..length).step_by(CHUNK_SIZE).map(chunk));
        let sent = self
            .call(member, 6 * self.cluster.patience, |channel| async { machine(channel).etcd_recover(chunks).await });
        match sent.await {
            Err(early) if early.has_code(Code::FailedPrecondition) => Err(early.into()),
            Err(trouble) => Err(trouble.firmly(member, "the snapshot")),
            Ok(_) => self.bootstrap(member, true).await,
        }
    }
}
