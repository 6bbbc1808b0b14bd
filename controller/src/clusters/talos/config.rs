//! Giving running nodes their wanted config. An upgrade of Kubernetes is that too, one image at a time.

use super::Talos;
use super::connection::Trouble;
use super::node::{ORDER, ask, resource};
use super::upgrade::{Inspected, is_busy};
use crate::clusters::Work;
use crate::clusters::dial::BRIEF;
use crate::clusters::health::Absence;
use crate::clusters::kubernetes::manifests;
use crate::clusters::member::Member;
use crate::clusters::wait::{Fault, Result, require};
use futures::future::try_join_all;
use steading_model::state::turn::Purpose;
use steading_model::target::Manifest;
use steading_talos_api::common::ContainerdNamespace;
use steading_talos_api::machine::RebootRequest;
use steading_talos_api::machine::apply_configuration_request::Mode;
use steading_talos_api::resources::{CONFIG_VERSION, MANIFESTS, STATIC_PODS};
use steading_talos_config::{Component, Config};
use tonic::Code;

/// The components that are static pods, and where a config has their settings.
const SECTIONS: [(Component, &str); 3] = [
    (Component::ApiServer, "cluster.apiServer"),
    (Component::ControllerManager, "cluster.controllerManager"),
    (Component::Scheduler, "cluster.scheduler"),
];
/// A change to one of these is sure to replace the pod.
const POD_KEYS: [&str; 4] = ["extraArgs", "extraVolumes", "env", "resources"];

fn refusal(trouble: Trouble, member: &Member) -> Fault {
    match trouble {
        Trouble::Refused(status)
            if status.code() == Code::FailedPrecondition
                || is_busy(&status) && status.code() != Code::InvalidArgument =>
        {
            Fault::NotYet(status.message().into())
        }
        other => other.firmly(member, "its config"),
    }
}

impl Inspected {
    /// The image that it is to change to.
    fn new_image(&self, component: Component) -> Option<&str> {
        self.wanted.image(component).filter(|image| self.config.image(component).is_some_and(|old| old != *image))
    }
}

impl Talos<'_> {
    fn is_upgrading_kubernetes(&self) -> bool {
        self.cluster.facts().kubernetes != self.cluster.wanted.kubernetes
    }

    /// Nothing runs on it yet, so it may reboot as it likes.
    pub(super) async fn configure_unfounded(&self, member: &Member) -> Result<()> {
        let Some(wanted) = self.wanted(member)? else { return Ok(()) };
        let probe = || async {
            let vitals = self.look(member).await?;
            require(!vitals.is_going_down, "it is rebooting")?;
            if self.config(member).await? == wanted {
                return Ok(());
            }
            self.apply(member, &wanted, Mode::Auto, false).await.map_err(|trouble| refusal(trouble, member))?;
            Err(Fault::NotYet("it has yet to show it".into()))
        };
        self.cluster.until(&format!("{} to take its config", member.name), self.cluster.patience, probe).await
    }

    /// One node at a time, so that a config that breaks a node breaks only the first.
    pub(super) async fn configure(&self, work: &Work<'_>, nodes: &mut [Inspected]) -> Result<()> {
        for node in nodes {
            let mut next = node.wanted.clone();
            for component in Component::UPGRADE_ORDER.into_iter().filter(|_| self.is_upgrading_kubernetes()) {
                if let Some(old) = node.config.image(component).filter(|_| node.new_image(component).is_some()) {
                    next = next.with_image(component, old);
                }
            }
            if next == node.config {
                continue;
            }
            if node.config.needs_reboot(&next) || !self.configure_live(work, node, &next).await? {
                self.configure_by_reboot(work, &node.member, &next).await?;
            }
            node.config = next;
        }
        Ok(())
    }

    /// Returns false if the node finds that it takes a reboot.
    async fn configure_live(&self, work: &Work<'_>, node: &Inspected, next: &Config) -> Result<bool> {
        let member = &node.member;
        // The change may be part of a cure that takes all nodes, so one that is unwell is not waited for.
        let is_well = !work.is_sick(member).await;
        let (differences, mut pods) = (node.config.diff(next), Vec::new());
        for (component, section) in SECTIONS.into_iter().filter(|_| is_well && member.is_control_plane()) {
            let is_changed = |key: &&str| differences.iter().any(|it| it.path.starts_with(&format!("{section}.{key}")));
            let is_replaced = POD_KEYS.iter().any(is_changed);
            let before = if is_replaced { self.pod_settings(member, component).await? } else { None };
            pods.push((component, before.map(|(version, _)| version)));
        }
        if !self.send_live(member, next).await? {
            return Ok(false);
        }
        for (component, stale) in pods {
            self.await_pod(work, member, component, next, stale).await?;
        }
        if is_well {
            work.await_health(member).await?;
        }
        Ok(true)
    }

    async fn send_live(&self, member: &Member, config: &Config) -> Result<bool> {
        let send = || async {
            let sent = match self.apply(member, config, Mode::NoReboot, false).await {
                // A bad config is refused in the same way.
                Err(refused) if refused.has_code(Code::InvalidArgument) => {
                    self.apply(member, config, Mode::Staged, true).await.map(|()| false)
                }
                sent => sent.map(|()| true),
            };
            sent.map_err(|trouble| refusal(trouble, member))
        };
        self.cluster.report(format!("giving {} its new config", member.name));
        self.cluster.until(&format!("{} to take its config", member.name), self.cluster.patience, send).await
    }

    async fn configure_by_reboot(&self, work: &Work<'_>, member: &Member, config: &Config) -> Result<()> {
        let (what, patience) = (format!("{} to take its config", member.name), self.cluster.patience);
        let try_out =
            || async { self.apply(member, config, Mode::Staged, true).await.map_err(|it| refusal(it, member)) };
        self.cluster.until(&what, patience, try_out).await?;
        let order = || async {
            let sent = match self.apply(member, config, Mode::Reboot, false).await {
                // From Talos 1.14.
                Err(refused) if refused.has_code(Code::Unimplemented) => {
                    self.apply(member, config, Mode::Staged, false).await.map_err(|it| refusal(it, member))?;
                    ask!(self, member, ORDER, reboot(RebootRequest::default())).await.map(drop)
                }
                sent => sent,
            };
            sent.map_err(|trouble| refusal(trouble, member))
        };
        work.reboot(member, work.begin_turn(member, Purpose::Config).await?, order).await?;
        work.finish_turn(member).await
    }

    /// The version and the YAML of what a static pod is to run, unless it is turned off.
    async fn pod_settings(&self, member: &Member, component: Component) -> Result<Option<(String, String)>> {
        let Some((name, kind)) = STATIC_PODS.into_iter().find(|(name, _)| *name == component.name()) else {
            return Ok(None);
        };
        let found = match self.call(member, BRIEF, |channel| resource(channel, kind, name)).await {
            Err(absent) if absent.has_code(Code::NotFound) => return Ok(None),
            found => found?,
        };
        let (version, yaml) = (found.metadata.unwrap_or_default().version, found.spec.unwrap_or_default().yaml_spec);
        Ok((!yaml.lines().any(|line| line == "enabled: false")).then_some((version, yaml)))
    }

    /// The old pod stays Ready for a while. `stale` is a version of its settings that is known to be the old one.
    async fn await_pod(
        &self,
        work: &Work<'_>,
        member: &Member,
        component: Component,
        config: &Config,
        stale: Option<String>,
    ) -> Result<()> {
        let probe = || async {
            let Some((version, yaml)) = self.pod_settings(member, component).await? else { return Ok(()) };
            let is_new = yaml.contains(config.image(component).unwrap_or_default()) && stale.as_ref() != Some(&version);
            require(is_new, "Talos has yet to change its settings")?;
            work.kubernetes.check_static_pod(member, component.name(), (CONFIG_VERSION, &version)).await
        };
        self.cluster.until(&format!("{} on {}", component.name(), member.name), self.cluster.patience, probe).await
    }

    /// What an earlier attempt has changed is waited for all the same, so that no component overtakes another.
    pub(super) async fn upgrade_kubernetes(&self, work: &Work<'_>, nodes: &mut [Inspected]) -> Result<()> {
        if !self.is_upgrading_kubernetes() {
            return Ok(());
        }
        let old_version = self.cluster.facts().kubernetes;
        try_join_all(nodes.iter().map(|node| self.pull_components(node)).collect::<Vec<_>>()).await?;
        for component in Component::UPGRADE_ORDER {
            for node in nodes.iter_mut() {
                let member = &node.member;
                if let Some(image) = node.new_image(component) {
                    // One that has an image of neither version may be unwell for that reason.
                    let is_untouched = node.config.image(component).is_some_and(|old| old.contains(&old_version));
                    work.gate(member, Absence::Brief, is_untouched).await?;
                    let next = node.config.with_image(component, image);
                    if !self.send_live(member, &next).await? {
                        self.configure_by_reboot(work, member, &next).await?;
                    }
                    node.config = next;
                }
                match component {
                    Component::Kubelet => self.await_kubelet(work, node).await?,
                    _ if member.is_control_plane() => {
                        self.await_pod(work, member, component, &node.config, None).await?
                    }
                    _ => {}
                }
            }
        }
        let Some(first) = nodes.first() else { return Ok(()) };
        let list = || async { Ok(self.list(&first.member, MANIFESTS).await?) };
        let listed = self.cluster.until("Talos's own manifests", self.cluster.patience, list).await?;
        let own: Vec<_> =
            listed.into_iter().map(|yaml| Manifest { origin: "Talos's own manifests".into(), yaml }).collect();
        work.kubernetes.apply(&manifests::read(&own)?).await
    }

    async fn pull_components(&self, node: &Inspected) -> Result<()> {
        for component in Component::UPGRADE_ORDER {
            let Some(image) = node.new_image(component) else { continue };
            match component {
                Component::Proxy if !node.wanted.runs_kube_proxy() => continue,
                Component::Kubelet => self.pull(&node.member, image, ContainerdNamespace::NsSystem).await?,
                _ => self.pull(&node.member, image, ContainerdNamespace::NsCri).await?,
            };
        }
        Ok(())
    }

    async fn await_kubelet(&self, work: &Work<'_>, node: &Inspected) -> Result<()> {
        let (member, version) = (&node.member, &self.cluster.wanted.kubernetes);
        // A patch may have given it an image of another version.
        if node.config.image(Component::Kubelet).is_some_and(|image| image.contains(version)) {
            let probe = || async {
                let runs = work.kubernetes.node(member).await?.kubelet;
                require(runs == *version, format!("it runs {runs}"))
            };
            self.cluster.until(&format!("the kubelet on {}", member.name), self.cluster.patience, probe).await?;
        }
        work.await_health(member).await
    }
}
