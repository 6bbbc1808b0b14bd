//! k0s, by its own command line over SSH.

mod backup;
mod etcd;
mod guest;
mod join;
mod program;
mod token;
mod update;

use super::dial::{Kept, Login};
use super::distribution::{Distribution, Etcd, EtcdMember, Vitals};
use super::member::Member;
use super::wait::{Fault, Result, require};
use super::{Cluster, Work};
use crate::random;
use crate::shell::Shell;
use bytes::Bytes;
use futures::stream::BoxStream;
use guest::Seen;
use ring::digest::{SHA256, digest};
use std::sync::Arc;
use steading_model::target::{self, EndpointKind};
use steading_proto::daemon::now;
use steading_proto::rpc::{K0sCluster, k0s_cluster};
use steading_spec::k0s::{Config, Version};
use steading_talos_config::{Authority, Credentials};
use tokio::sync::{Mutex, OnceCell};

pub struct K0s<'a> {
    cluster: &'a Cluster<'a>,
    settings: &'a target::K0s,
    authority: Authority,
    /// With the endpoint, but with no controller's address.
    config: Config,
    shells: Kept<Arc<Shell>>,
    checksums: OnceCell<String>,
    /// Those that have all that they need to join, but a token.
    staged: Kept<()>,
    revived: Kept<()>,
    /// Held while a control plane is started on its join.
    etcd_door: Mutex<()>,
}

/// A new cluster's authority. k0s renews only certificates whose issuer has this name.
pub fn new_secrets() -> String {
    let authority = Authority::generate("kubernetes-ca", now(), random());
    authority.certificate_pem() + authority.key_pem()
}

fn unusable(error: steading_spec::Mistake) -> Fault {
    Fault::Failed(format!("what is stored of the cluster cannot be used: {error}"))
}

fn named(member: &Member) -> impl Fn(Fault) -> Fault {
    |fault| fault.map(|why| format!("{} {why}", member.name))
}

impl<'a> K0s<'a> {
    pub fn new(cluster: &'a Cluster<'a>, settings: &'a target::K0s) -> Result<Self> {
        let secrets = &cluster.data.secrets;
        let (certificate, key) = secrets.split_at(secrets.rfind("-----BEGIN").unwrap_or_default());
        let own = Config::parse(&cluster.data.config).map_err(unusable)?;
        // With no external address, k0s keeps workers in touch with every control plane.
        let is_member = cluster.wanted.endpoint_kind() == EndpointKind::Member;
        Ok(Self {
            cluster,
            settings,
            authority: Authority::from_pem(certificate, key).map_err(unusable)?,
            config: if is_member { own } else { own.behind(&cluster.wanted.endpoint) },
            shells: Kept::new(),
            checksums: OnceCell::new(),
            staged: Kept::new(),
            revived: Kept::new(),
            etcd_door: Mutex::new(()),
        })
    }

    /// What `k0sctl.yaml` is made of.
    pub fn export(cluster: &Cluster<'_>) -> Result<K0sCluster> {
        let settings = cluster
            .wanted
            .k0s()
            .ok_or_else(|| Fault::Failed(format!("cluster {} does not run k0s", cluster.full_name())))?;
        let host = |member: Member| k0s_cluster::Host {
            address: member.address().map(|address| address.to_string()).unwrap_or_default(),
            machine: format!("{}/{}", member.object.stack, member.name),
            role: member.role.into(),
            hostname: member.hostname,
        };
        Ok(K0sCluster {
            name: cluster.object.name.clone(),
            settings: Some(settings.clone()),
            config: K0s::new(cluster, settings)?.config.to_yaml(),
            hosts: cluster.those(|member| member.exists && !member.object.tombstone).into_iter().map(host).collect(),
        })
    }

    fn admin(&self) -> Result<Credentials> {
        self.authority.kubernetes_admin(now(), random()).map_err(unusable)
    }

    fn is_node(&self, member: &Member) -> bool {
        !member.is_control_plane() || self.settings.controllers_work
    }

    /// It names no other member, so that none restarts when the cluster grows.
    fn config_of(&self, member: &Member) -> String {
        member.address().map_or_else(|| self.config.clone(), |address| self.config.at_address(address)).to_yaml()
    }

    /// The program and the settings that a member is to be started with, each as one word.
    fn stamp(&self, member: &Member) -> (String, String) {
        let config = if member.is_control_plane() { self.config_of(member) } else { String::new() };
        let settings = digest(&SHA256, (self.flags(member).join("\n") + &config).as_bytes());
        (format!("{},{}", self.settings.version, self.settings.digest()), hex::encode(settings))
    }

    fn judge(&self, member: &Member, seen: &Seen) -> Vitals {
        let has_workloads = seen.status["Workloads"] == true;
        let problem = match seen {
            Seen { ticket: Some(_), .. } => Some("has not finished joining".into()),
            Seen { has_identity: false, stamp: None, .. } => Some("has not joined".into()),
            _ if !seen.runs() => Some("has no k0s running".into()),
            _ if member.is_control_plane() && !seen.etcd.is_object() => Some("has an etcd that does not answer".into()),
            _ if has_workloads && seen.status["WorkerToAPIConnectionStatus"]["Success"] != true => {
                Some("has a kubelet that cannot reach the API".into())
            }
            _ => None,
        };
        let etcd = match seen {
            _ if !member.is_control_plane() => Etcd::Waiting,
            _ if seen.is_sponsor() => Etcd::Healthy,
            // One that was started with other settings, and has come to nothing, is started again.
            Seen { has_identity: false, stamp, .. } if *stamp != Some(self.stamp(member)) => Etcd::Waiting,
            _ => Etcd::Unhealthy,
        };
        Vitals {
            problems: problem.into_iter().collect(),
            boot_id: seen.boot_id.clone(),
            etcd,
            has_no_node: member.is_control_plane() && !has_workloads,
            kubelet: seen.version().parse().map(|version: Version| version.kubernetes()).unwrap_or_default(),
            ..Default::default()
        }
    }
}

#[tonic::async_trait]
impl Distribution for K0s<'_> {
    fn kubernetes_login(&self) -> Result<Login> {
        self.admin().map(Login::from)
    }

    fn kubeconfig(&self) -> Result<String> {
        Ok(steading_talos_config::kubeconfig(&self.cluster.object.name, &self.cluster.wanted.endpoint, &self.admin()?))
    }

    async fn client_config(&self) -> Result<String> {
        Err(Fault::Failed(format!("cluster {} runs k0s; see `steading cluster k0sctl`", self.cluster.full_name())))
    }

    fn has_network(&self) -> bool {
        self.config.has_network()
    }

    /// k0s approves those itself.
    fn asks_for_certificate(&self, _: &Member) -> bool {
        false
    }

    fn hang_up(&self, member: &Member) {
        self.shells.forget(member);
    }

    fn comeback(&self) -> &'static str {
        "restart k0s"
    }

    fn records_of(&self, member: &Member) -> Vec<String> {
        let names = member.names().into_iter().filter(|_| member.is_control_plane());
        names.map(|name| format!("/apis/autopilot.k0sproject.io/v1beta2/controlnodes/{name}")).collect()
    }

    async fn vitals(&self, member: &Member, admit: bool) -> Result<Vitals> {
        let seen = self.look(member).await?;
        match if admit { self.admit(member, &seen).await } else { Ok(false) } {
            Ok(true) => Ok(self.judge(member, &self.look(member).await?)),
            Ok(false) => Ok(self.judge(member, &seen)),
            Err(Fault::NotYet(why)) => Ok(Vitals { problems: vec![why], ..self.judge(member, &seen) }),
            Err(failure) => Err(failure),
        }
    }

    async fn version(&self, member: &Member) -> Result<String> {
        Ok(self.look(member).await?.version())
    }

    async fn etcd_members(&self, member: &Member) -> Result<Vec<EtcdMember>> {
        let listed = self.listed(&self.look(member).await.map_err(named(member))?);
        require(!listed.is_empty(), format!("{} has an etcd that does not answer", member.name))?;
        Ok(listed.into_iter().map(|(listed, _)| listed).collect())
    }

    /// One that has data but has never been healthy may be failing for its config.
    async fn prepare(&self, member: &Member) -> Result<()> {
        let mend = || async {
            let seen = self.look(member).await?;
            if seen.has_identity && !seen.is_sponsor() && self.shortfall(member, &seen).is_some() {
                self.stage(member, &seen).await?;
                self.restart(member).await?;
            }
            Ok(())
        };
        self.cluster.until(&format!("{} to answer", member.name), self.cluster.patience, mend).await
    }

    async fn found(&self, member: &Member) -> Result<()> {
        self.found_on(member).await.map_err(named(member))
    }

    async fn update(&self, work: &Work<'_>) -> Result<()> {
        self.bring_up_to_date(work).await
    }

    /// etcd hands on its leadership when it is stopped.
    async fn step_down(&self, _: &Member) {}

    /// It leaves etcd while it still votes, since of two members the other has no quorum alone.
    async fn retire(&self, member: &Member) -> Result<()> {
        let leave = async {
            if member.is_control_plane() {
                let peers = self.peers(member).await;
                let (survivor, seen) = Self::sponsor(&peers)?;
                self.strike_off(member, survivor, seen).await?;
            }
            self.reset(member).await
        };
        leave.await.map_err(named(member))
    }

    async fn expel(&self, survivor: &Member, etcd_id: u64) -> Result<()> {
        let listed = self.listed(&self.look(survivor).await.map_err(named(survivor))?);
        match listed.into_iter().find(|(listed, _)| listed.id == etcd_id) {
            Some((_, peer)) => self.remove_peer(survivor, &peer).await,
            None => Ok(()),
        }
    }

    async fn snapshot(&self, member: &Member) -> Result<BoxStream<'static, Result<Bytes>>> {
        self.output_of(member, "k0s backup --save-path -".into()).await.map_err(named(member))
    }

    fn check_snapshot(&self, snapshot: &[u8]) -> Result<(), String> {
        self.check_backup(snapshot)
    }

    async fn wipe(&self, member: &Member) -> Result<()> {
        self.reset(member).await.map_err(named(member))
    }

    async fn recover(&self, member: &Member, snapshot: Bytes) -> Result<()> {
        self.restore_on(member, snapshot).await.map_err(named(member))
    }
}
