//! Seeing a change of config take. Talos answers the call at once, and for a while the node is as healthy as it was.

use super::Talos;
use super::connection::Trouble;
use super::node::{resource, service};
use crate::clusters::Work;
use crate::clusters::dial::BRIEF;
use crate::clusters::health::Look;
use crate::clusters::member::Member;
use crate::clusters::wait::{Result, require};
use std::time::Duration;
use steading_talos_api::resources::{CONFIG_VERSION, STATIC_PODS};
use steading_talos_config::{Component, Config, Difference};
use tokio::time::Instant;
use tonic::Code;

/// What a change under each of these paths restarts.
const RESTARTS: [(&str, Component); 4] = [
    ("cluster.apiServer.", Component::ApiServer),
    ("cluster.controllerManager.", Component::ControllerManager),
    ("cluster.scheduler.", Component::Scheduler),
    ("machine.kubelet.", Component::Kubelet),
];
/// A component that has not restarted by then was not affected after all.
const REACTION: Duration = Duration::from_secs(30);
/// Nothing tells when a change to the network has taken, so a node must still be healthy this long after one.
const NETWORK_PROOF: Duration = Duration::from_secs(3);

pub struct Before {
    /// The components that are to restart, each with what tells its present run from the next.
    runs: Vec<(Component, String)>,
    touches_network: bool,
}

impl Talos<'_> {
    async fn present_run(&self, work: &Work<'_>, member: &Member, component: Component) -> Result<String> {
        if component != Component::Kubelet {
            return work.kubernetes.static_pod_marks(member, component.name()).await;
        }
        let kubelet = self.call(member, BRIEF, |channel| service(channel, "kubelet")).await?;
        let last =
            kubelet.and_then(|kubelet| kubelet.events?.events.into_iter().rfind(|event| event.state != "Running")?.ts);
        require(last.is_some(), "its kubelet has not started").map(|()| last.unwrap_or_default().to_string())
    }

    pub(super) async fn before_change(&self, work: &Work<'_>, member: &Member, differences: &[Difference]) -> Before {
        let mut runs = Vec::new();
        for (path, component) in RESTARTS {
            if differences.iter().any(|it| it.path.starts_with(path)) {
                runs.extend(self.present_run(work, member, component).await.map(|run| (component, run)));
            }
        }
        // Most documents beside the main one are about the network.
        let is_other = |path: &str| {
            path.starts_with("cluster.") || path.starts_with("machine.") && !path.starts_with("machine.network")
        };
        Before { runs, touches_network: !differences.iter().all(|it| is_other(&it.path)) }
    }

    pub(super) async fn await_effects(
        &self,
        work: &Work<'_>,
        member: &Member,
        config: &Config,
        before: Before,
    ) -> Result<()> {
        let (sent, patience) = (Instant::now(), self.cluster.patience);
        for (component, run) in before.runs {
            let probe =
                || async { require(self.present_run(work, member, component).await? != run, "it runs as it did") };
            let what = format!("{} to restart on {}", component.name(), member.name);
            let _ = self.cluster.until(&what, REACTION.min(patience).saturating_sub(sent.elapsed()), probe).await;
        }
        self.await_pods(work, member, config).await?;
        let probe = || async {
            let is_late_enough = !before.touches_network || sent.elapsed() > NETWORK_PROOF.min(patience / 2);
            work.survey(vec![member.clone()], Look::Passive).await.is_sound()?;
            require(is_late_enough, "its network may still be changing")
        };
        self.cluster.until(&format!("{} to be healthy", member.name), patience, probe).await
    }

    /// The version and the YAML of what a static pod is to run, unless it is turned off.
    async fn pod_settings(&self, member: &Member, component: Component) -> Result<Option<(String, String)>, Trouble> {
        let Some((name, kind)) = STATIC_PODS.into_iter().find(|(name, _)| *name == component.name()) else {
            return Ok(None);
        };
        // From Talos 1.14, pods are made from the first of these.
        for id in [format!("final-{name}"), name.into()] {
            let found = match self.call(member, BRIEF, |channel| resource(channel, kind, &id)).await {
                Err(absent) if absent.has_code(Code::NotFound) => continue,
                found => found?,
            };
            let (version, yaml) =
                (found.metadata.unwrap_or_default().version, found.spec.unwrap_or_default().yaml_spec);
            return Ok((!yaml.lines().any(|line| line == "enabled: false")).then_some((version, yaml)));
        }
        Ok(None)
    }

    pub(super) async fn await_pods(&self, work: &Work<'_>, member: &Member, config: &Config) -> Result<()> {
        for component in Component::UPGRADE_ORDER {
            self.await_pod(work, member, component, config).await?;
        }
        Ok(())
    }

    /// Until it runs as the config says, if it is a static pod of this member's.
    pub(super) async fn await_pod(
        &self,
        work: &Work<'_>,
        member: &Member,
        component: Component,
        config: &Config,
    ) -> Result<()> {
        if !member.is_control_plane() {
            return Ok(());
        }
        let probe = || async {
            let Some((version, yaml)) = self.pod_settings(member, component).await? else { return Ok(()) };
            require(
                yaml.contains(config.image(component).unwrap_or_default()),
                "Talos has yet to change its settings",
            )?;
            work.kubernetes.check_static_pod(member, component.name(), (CONFIG_VERSION, &version)).await
        };
        self.cluster.until(&format!("{} on {}", component.name(), member.name), self.cluster.patience, probe).await
    }
}
