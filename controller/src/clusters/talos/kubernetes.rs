//! Upgrading Kubernetes, which is changing the images in the configs, one component and one node at a time.

use super::Talos;
use super::upgrade::Inspected;
use crate::clusters::Work;
use crate::clusters::health::Absence;
use crate::clusters::kubernetes::manifests;
use crate::clusters::wait::{Result, require};
use futures::future::try_join_all;
use steading_model::target::Manifest;
use steading_talos_api::common::ContainerdNamespace;
use steading_talos_api::resources::MANIFESTS;
use steading_talos_config::Component;

impl Inspected {
    /// The image that it is to change to.
    pub(super) fn new_image(&self, component: Component) -> Option<&str> {
        self.wanted.image(component).filter(|image| self.config.image(component).is_some_and(|old| old != *image))
    }
}

impl Talos<'_> {
    pub(super) fn is_upgrading_kubernetes(&self) -> bool {
        self.cluster.facts().kubernetes != self.cluster.wanted.kubernetes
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
                    _ if member.is_control_plane() => self.await_pod(work, member, component, &node.config).await?,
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
