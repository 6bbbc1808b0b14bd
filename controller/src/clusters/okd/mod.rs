//! OKD and OpenShift, installed from the files of `openshift-install`.
//!
//! Its operators found etcd, configure nodes and upgrade, so most of this is watching them: `status` reads what they
//! say, `install` waits for it, and `nodes` tells how one member is. What takes a shell on a control plane is refused.

mod install;
mod nodes;
mod status;

use super::dial::{Kept, Login};
use super::distribution::{Distribution, EtcdMember, Vitals};
use super::kubernetes::Kubernetes;
use super::member::Member;
use super::wait::{Fault, Result};
use super::{Cluster, Work};
use bytes::Bytes;
use futures::stream::BoxStream;
use std::collections::BTreeSet;
use steading_model::target;
use steading_spec::okd::Kubeconfig;

pub struct Okd<'a> {
    cluster: &'a Cluster<'a>,
    settings: &'a target::Okd,
    kubeconfig: Kubeconfig,
    api: Kubernetes<'a>,
    /// The times in the lease of a member that may just have been restarted, as they have been seen since.
    heartbeats: Kept<BTreeSet<String>>,
}

impl<'a> Okd<'a> {
    pub fn new(cluster: &'a Cluster<'a>, settings: &'a target::Okd) -> Result<Self> {
        let kubeconfig = Kubeconfig::parse(&cluster.data.secrets)
            .map_err(|mistake| Fault::Failed(format!("its kubeconfig cannot be used: {}", mistake.message)))?;
        let api = Kubernetes::new(cluster, login(&kubeconfig))?;
        Ok(Self { cluster, settings, kubeconfig, api, heartbeats: Kept::new() })
    }
}

fn login(kubeconfig: &Kubeconfig) -> Login {
    let mut authorities = kubeconfig.authorities.iter().cloned();
    Login {
        ca: authorities.next().unwrap_or_default(),
        other_cas: authorities.collect(),
        certificate: kubeconfig.certificate.clone(),
        key: kubeconfig.key.clone(),
        server_name: Some(kubeconfig.internal_name()),
    }
}

/// `procedure` is a title in OpenShift's documentation.
fn by_hand(what: &str, procedure: &str) -> Fault {
    Fault::Failed(format!("{what}, as OpenShift's documentation says under \"{procedure}\""))
}

fn still_in_etcd(name: &str) -> Fault {
    let what = format!("etcd still has {name} as a member; apply again after running `etcdctl member remove`");
    by_hand(&what, "Replacing an unhealthy etcd member")
}

fn no_restore() -> Fault {
    let what = "Steading does not restore OKD; run /usr/local/bin/cluster-restore.sh on a control plane";
    by_hand(what, "Restoring to a previous cluster state")
}

#[tonic::async_trait]
impl Distribution for Okd<'_> {
    fn kubernetes_login(&self) -> Result<Login> {
        Ok(login(&self.kubeconfig))
    }

    fn kubeconfig(&self) -> Result<String> {
        Ok(self.cluster.data.secrets.clone())
    }

    async fn client_config(&self) -> Result<String> {
        Err(Fault::Failed("OKD has no talosconfig; `oc` takes what `steading cluster kubeconfig` prints".into()))
    }

    fn has_network(&self) -> bool {
        true
    }

    fn asks_for_certificate(&self, _: &Member) -> bool {
        true
    }

    fn hang_up(&self, member: &Member) {
        self.api.hang_up(member);
        self.heartbeats.keep(member, BTreeSet::new());
    }

    async fn vitals(&self, member: &Member, admit: bool) -> Result<Vitals> {
        self.examine(member, admit).await
    }

    async fn version(&self, _: &Member) -> Result<String> {
        self.api.release().await
    }

    async fn etcd_members(&self, _: &Member) -> Result<Vec<EtcdMember>> {
        self.voters().await
    }

    async fn problems(&self) -> Vec<String> {
        self.api.operator_faults().await.unwrap_or_default()
    }

    /// Its config comes from the cluster.
    async fn prepare(&self, _: &Member) -> Result<()> {
        Ok(())
    }

    async fn found(&self, _: &Member) -> Result<()> {
        self.await_bootstrap().await
    }

    async fn update(&self, _: &Work<'_>) -> Result<()> {
        self.await_installation().await
    }

    async fn keep_up(&self) {
        self.admit_latecomers().await;
    }

    /// Its etcd hands the lead on as it is stopped.
    async fn step_down(&self, _: &Member) {}

    /// A kubelet registers only as it starts, so the Node stays away until the host deletes the machine.
    async fn retire(&self, member: &Member) -> Result<()> {
        if member.is_control_plane() && self.voters().await?.iter().any(|voter| member.is_called(&voter.hostname)) {
            return Err(still_in_etcd(&member.name));
        }
        self.api.delete_node(member).await
    }

    async fn expel(&self, _: &Member, etcd_id: u64) -> Result<()> {
        let listed = self.voters().await?.into_iter().find(|voter| voter.id == etcd_id);
        listed.map_or(Ok(()), |voter| Err(still_in_etcd(&format!("{} ({etcd_id:x})", voter.hostname))))
    }

    async fn snapshot(&self, member: &Member) -> Result<BoxStream<'static, Result<Bytes>>> {
        let script = "/usr/local/bin/cluster-backup.sh";
        Err(by_hand(&format!("Steading does not back up OKD; run {script} on {}", member.name), "Backing up etcd"))
    }

    fn check_restorable(&self) -> Result<()> {
        Err(no_restore())
    }

    async fn wipe(&self, _: &Member) -> Result<()> {
        Err(no_restore())
    }

    async fn recover(&self, _: &Member, _: Bytes) -> Result<()> {
        Err(no_restore())
    }
}
