//! Starting and stopping.

use super::{Job, Work};
use crate::node::{Loose, Method, Node, Parameters, Result, parameters, says, unless};
use crate::vm::Vm;
use std::time::Duration;
use steading_driver::{DriverError, POWER_CUT, Step, WIND_DOWN_PATIENCE};
use tokio::time::{Instant, sleep};

/// A guest that is still booting misses a request to shut down, so it is asked again after this long.
const SHUTDOWN_ROUND: Duration = Duration::from_secs(30);
/// HA pulls the plug when this has passed.
const HA_SHUTDOWN_SECONDS: u32 = 24 * 60 * 60;
const HA_PAUSE: Duration = Duration::from_secs(1);

impl Node {
    pub async fn is_running(&self, vm: &Vm) -> Result<bool> {
        Ok(self.get(&vm.path("/status/current")).await?["status"] == "running")
    }
}

impl Job<'_> {
    pub async fn start(&self) -> Result<()> {
        let _turn = self.proxmox.queues.for_vm(self.plan.vmid).await;
        let vm = self.proxmox.existing(self.object).await?;
        if self.node.is_running(&vm).await? {
            return Ok(());
        }
        let started = self.run(Method::POST, &vm.path("/status/start"), &Parameters::new(), "starting").await;
        let kind = unless(started, "already running")?.unwrap_or_default();
        self.await_power(&kind, &vm, true).await
    }

    pub async fn stop(&self) -> Result<()> {
        let _turn = self.proxmox.queues.for_vm(self.plan.vmid).await;
        let vm = self.proxmox.existing(self.object).await?;
        if self.machine.force_stop {
            return self.pull_plug(&vm).await;
        }
        if self.node.get(&vm.path("/status/current")).await?["ha"]["managed"].flag() {
            let request = parameters([("timeout", &HA_SHUTDOWN_SECONDS)]);
            let kind = self.run(Method::POST, &vm.path("/status/shutdown"), &request, "shutting down").await?;
            return self.await_power(&kind, &vm, false).await;
        }
        self.shut_down(&vm, self.step.shutdown_patience()).await
    }

    /// Before a deletion. The guest may hold more for the disks that outlive it in its memory.
    pub(super) async fn wind_down(&self, vm: &Vm) -> Result<()> {
        if !steading_driver::leaves_disks(self.object, self.step.leaving()) {
            return Ok(());
        }
        match self.shut_down(vm, WIND_DOWN_PATIENCE.min(self.step.shutdown_patience())).await {
            Err(DriverError::Failed(_)) => self.step.remark(POWER_CUT),
            other => other?,
        }
        Ok(())
    }

    async fn shut_down(&self, vm: &Vm, patience: Duration) -> Result<()> {
        let deadline = Instant::now() + patience;
        while self.node.is_running(vm).await? {
            let round = SHUTDOWN_ROUND.min(deadline.saturating_duration_since(Instant::now())).as_secs();
            if self.step.superseded.is_cancelled() {
                return Err(Step::overtaken());
            } else if round == 0 {
                return Err(self.step.would_not_shut_down());
            }
            match self
                .run(Method::POST, &vm.path("/status/shutdown"), &parameters([("timeout", &round)]), "shutting down")
                .await
            {
                Ok(kind) => self.await_power(&kind, vm, false).await?,
                Err(error) if says(&error, "got timeout") => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

impl Work<'_> {
    pub(super) async fn pull_plug(&self, vm: &Vm) -> Result<()> {
        if !self.node.is_running(vm).await? {
            return Ok(());
        }
        let kind = self.run(Method::POST, &vm.path("/status/stop"), &Parameters::new(), "stopping").await?;
        self.await_power(&kind, vm, false).await
    }

    async fn await_power(&self, task_kind: &str, vm: &Vm, running: bool) -> Result<()> {
        // HA may start it on any node.
        let is_so = async || match self.node.find(vm.vmid).await? {
            Some(vm) => Ok(self.node.is_running(&vm).await? == running),
            None => Ok(false),
        };
        self.await_ha(task_kind, if running { "start it" } else { "stop it" }, is_so).await
    }

    /// For a VM that HA manages, a task only files the request.
    pub(super) async fn await_ha<F>(&self, task_kind: &str, what: &str, is_done: impl Fn() -> F) -> Result<()>
    where
        F: Future<Output = Result<bool>>,
    {
        let patience = self.step.task().ready_timeout_seconds;
        let deadline = Instant::now() + Duration::from_secs(patience.into());
        while task_kind.starts_with("ha") && !is_done().await? {
            if self.step.superseded.is_cancelled() {
                return Err(Step::overtaken());
            } else if Instant::now() >= deadline {
                return Err(DriverError::Failed(format!(
                    "gave up after waiting {patience} s for Proxmox HA to {what}"
                )));
            }
            self.step.doing(format!("waiting for Proxmox HA to {what}"));
            sleep(HA_PAUSE).await;
        }
        Ok(())
    }
}
