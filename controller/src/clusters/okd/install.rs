//! The waits of an installation. The cluster installs itself, and all that it needs of us is approvals.

use super::Okd;
use crate::clusters::member::Member;
use crate::clusters::wait::{Fault, Result, require};
use crate::state::is_unsettled;
use futures::future::join_all;
use std::time::Duration;
use steading_model::NOT_ATTEMPTED;
use steading_model::target::Object;
use steading_proto::daemon::now;
use tokio::time::sleep;

/// Bootstrap and the rollout of the release each get this many times the patience for a node: an hour by default, as
/// openshift-install allows on bare metal.
const PHASE_FACTOR: u32 = 2;
const APPROVAL_PAUSE: Duration = Duration::from_secs(1);
/// How long after a run has begun its machines may join, as OpenShift allows the machines that it makes itself.
const JOINING_SECONDS: i64 = 2 * 3600;
const LATECOMERS_PAUSE: Duration = Duration::from_secs(5);

impl Okd<'_> {
    /// Both signs that the bootstrap machine is no longer needed.
    pub(super) async fn check_bootstrapped(&self) -> Result<()> {
        self.api.check_bootstrap().await?;
        self.api.check_bootstrap_member().await?;
        let control_planes = self.cluster.those(|member| member.is_control_plane() && member.may_be_up());
        let answers = join_all(control_planes.iter().map(|member| self.api.check(member)).collect::<Vec<_>>()).await;
        require(answers.iter().any(Result::is_ok), "no control plane's own API server is ready")
    }

    /// Until the hosts, or the leader, have done the work that these objects have.
    async fn await_objects(&self, which: impl Fn(&Object) -> bool) -> Result<()> {
        let look = |_| {
            let state = self.cluster.controller.store.latest();
            let Some(stack) = state.stack(&self.cluster.object.stack) else { return Ok(()) };
            let mut objects = stack.target().objects.values().filter(|object| which(object));
            let has_failed = |object: &&Object| !is_unsettled(stack, object) && stack.facts_of(object).failed;
            if let Some(failed) = objects.clone().find(has_failed) {
                return Err(Fault::Failed(format!(
                    "{NOT_ATTEMPTED}, because {} {} failed",
                    failed.kind(),
                    failed.name
                )));
            }
            let busy = objects.find(|object| is_unsettled(stack, object));
            busy.map_or(Ok(()), |busy| Err(Fault::NotYet(format!("{} {}", busy.kind(), busy.name))))
        };
        self.cluster.watch(look).await
    }

    pub(super) async fn await_bootstrap(&self) -> Result<()> {
        let (cluster, patience) = (self.cluster, self.cluster.patience);
        let is_bootstrap = |id: &String| *id == self.settings.bootstrap;
        let is_needed = |object: &Object| {
            let listeners = object.load_balancer().into_iter().flat_map(|balancer| &balancer.listeners);
            is_bootstrap(&object.id) || listeners.flat_map(|it| &it.backends).any(|it| is_bootstrap(&it.id))
        };
        self.await_objects(is_needed).await?;
        let waits = async {
            cluster.until("the Kubernetes API", patience, || self.api.read("/version")).await?;
            cluster.until("bootstrap to complete", PHASE_FACTOR * patience, || self.api.check_bootstrap()).await?;
            cluster.until("the bootstrap machine to leave etcd", patience, || self.check_bootstrapped()).await
        };
        let hint = format!(
            "nodes must reach {} on ports 6443 and 22623; `openshift-install gather bootstrap` collects the logs",
            self.kubeconfig.internal_name()
        );
        self.approving(waits).await.map_err(|fault| fault.map(|why| format!("{why} ({hint})")))
    }

    /// Later runs do not wait for the operators, which may be in the middle of an upgrade.
    pub(super) async fn await_installation(&self) -> Result<()> {
        let (cluster, patience) = (self.cluster, self.cluster.patience);
        if cluster.facts().installed {
            return Ok(());
        }
        let waits = async {
            cluster.until("its nodes to join", patience, || self.check_joined()).await?;
            cluster.until("the install to complete", PHASE_FACTOR * patience, || self.api.check_release()).await?;
            cluster.until("the cluster operators to settle", patience, || self.api.check_operators()).await
        };
        self.approving(waits).await
    }

    async fn check_joined(&self) -> Result<()> {
        let nodes = self.api.nodes().await?;
        let is_missing = |member: &Member| !nodes.iter().any(|node| member.is_called(&node.name));
        let Some(missing) = self.cluster.running().into_iter().find(is_missing) else { return Ok(()) };
        Err(Fault::NotYet(format!("{} has not registered with Kubernetes", missing.name)))
    }

    /// Those that the last run made or started, and did not see join.
    pub(super) async fn admit_latecomers(&self) {
        let expected = self.cluster.those(|member| member.is_in_run && member.is_to_run());
        while !expected.is_empty() && now() < self.cluster.run_began() + JOINING_SECONDS {
            if self.check_joined().await.is_ok() {
                return;
            }
            let _ = self.api.admit(&expected).await;
            sleep(LATECOMERS_PAUSE).await;
        }
    }

    /// Operators cannot finish while kubelets lack their certificates.
    async fn approving(&self, waits: impl Future<Output = Result<()>>) -> Result<()> {
        let approve = async {
            loop {
                // What keeps the API from answering shows in the wait.
                let _ = self.api.admit(&self.cluster.running()).await;
                let _ = self.api.approve_certificates().await;
                sleep(APPROVAL_PAUSE).await;
            }
        };
        tokio::select! {
            ended = waits => ended,
            never = approve => never,
        }
    }
}
