//! What the life cycle asks of a distribution. Every call may be repeated, and dropped at any point.

use super::Work;
use super::dial::Login;
use super::member::Member;
use super::wait::{Fault, Result};
use bytes::Bytes;
use futures::stream::BoxStream;

/// What a node says of itself.
#[derive(Clone, Default)]
pub struct Vitals {
    /// Each reads on from its name.
    pub problems: Vec<String>,
    /// It has yet to see its Node become Ready, which takes a CNI.
    pub awaits_network: bool,
    pub is_going_down: bool,
    /// It begins with the kernel's, and is another after each of the distribution's own comebacks.
    pub boot_id: String,
    pub etcd: Etcd,
    /// It is a control plane with no kubelet.
    pub has_no_node: bool,
    /// The version that its Node is to report, if it can have another without a reboot.
    pub kubelet: String,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Etcd {
    /// It has no data, and waits to found a cluster or to join one; or it has yet to get that far.
    #[default]
    Waiting,
    Unhealthy,
    Healthy,
}

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct EtcdMember {
    pub id: u64,
    pub hostname: String,
    pub is_learner: bool,
    /// The command that takes it out.
    pub removal: String,
}

#[tonic::async_trait]
pub trait Distribution: Send + Sync {
    /// An admin's, issued afresh.
    fn kubernetes_login(&self) -> Result<Login>;
    fn kubeconfig(&self) -> Result<String>;
    /// For the distribution's own command line.
    async fn client_config(&self) -> Result<String>;
    /// Whether nodes become Ready with nothing added.
    fn has_network(&self) -> bool;
    /// Whether its kubelet asks for a serving certificate.
    fn asks_for_certificate(&self, member: &Member) -> bool;
    /// The connection to it is likely dead.
    fn hang_up(&self, member: &Member);
    /// What a member does to take an upgrade or a config. It follows "waiting for it to".
    fn comeback(&self) -> &'static str {
        "reboot"
    }
    /// The paths of the objects that stand for a member, besides its Node.
    fn records_of(&self, _: &Member) -> Vec<String> {
        Vec::new()
    }

    /// With `admit`, one that waits for its config or its token is given it. Fails for good only if the node is someone else's.
    async fn vitals(&self, member: &Member, admit: bool) -> Result<Vitals>;
    async fn version(&self, member: &Member) -> Result<String>;
    /// Fails without a quorum.
    async fn etcd_members(&self, member: &Member) -> Result<Vec<EtcdMember>>;
    /// What is amiss with the cluster as a whole. It is shown, and holds nothing up.
    async fn problems(&self) -> Vec<String> {
        Vec::new()
    }

    /// How one that is to be adopted is not as the record wants it. Each reads on from its name. It changes nothing.
    async fn differences(&self, _: &Member) -> Result<Vec<String>> {
        Err(Fault::Failed("is of a distribution that cannot be adopted".into()))
    }
    /// Brings its config up to date, in a cluster that has not been founded.
    async fn prepare(&self, member: &Member) -> Result<()>;
    /// Tells it to start etcd, unless it has.
    async fn found(&self, member: &Member) -> Result<()>;
    /// Brings the running members' versions and configs up to date.
    async fn update(&self, work: &Work<'_>) -> Result<()>;
    /// Whatever it has to do between runs.
    async fn keep_up(&self) {}

    /// Has it hand on the leadership of etcd, if it can.
    async fn step_down(&self, member: &Member);
    /// Tells it to leave the cluster and go down.
    async fn retire(&self, member: &Member) -> Result<()>;
    async fn expel(&self, survivor: &Member, etcd_id: u64) -> Result<()>;

    async fn snapshot(&self, member: &Member) -> Result<BoxStream<'static, Result<Bytes>>>;
    /// Asked before a restore changes anything.
    fn check_restorable(&self) -> Result<()> {
        Ok(())
    }
    /// Says why a snapshot that is whole cannot be put back here.
    fn check_snapshot(&self, snapshot: &[u8]) -> Result<(), String> {
        super::snapshot::check_cluster(snapshot, &self.kubernetes_login().map_err(|fault| fault.to_string())?.ca)
    }
    /// Tells it to lose its etcd data and begin afresh.
    async fn wipe(&self, member: &Member) -> Result<()>;
    /// As `found`, from a snapshot.
    async fn recover(&self, member: &Member, snapshot: Bytes) -> Result<()>;
}
