//! The parts of Kubernetes whose images a config names. Kubernetes is upgraded by changing them one by one.

use crate::{Config, Version};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Component {
    ApiServer,
    ControllerManager,
    Scheduler,
    Proxy,
    Kubelet,
}

impl Component {
    pub const UPGRADE_ORDER: [Self; 5] =
        [Self::ApiServer, Self::ControllerManager, Self::Scheduler, Self::Proxy, Self::Kubelet];

    pub fn name(self) -> &'static str {
        match self {
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
            Self::Proxy => "kube-proxy",
            Self::Kubelet => "kubelet",
        }
    }

    pub fn default_image(self, kubernetes: &Version) -> String {
        let registry = if self == Self::Kubelet { "ghcr.io/siderolabs" } else { "registry.k8s.io" };
        format!("{registry}/{}:{kubernetes}", self.name())
    }

    pub(crate) fn image_path(self) -> &'static str {
        match self {
            Self::ApiServer => "cluster.apiServer.image",
            Self::ControllerManager => "cluster.controllerManager.image",
            Self::Scheduler => "cluster.scheduler.image",
            Self::Proxy => "cluster.proxy.image",
            Self::Kubelet => "machine.kubelet.image",
        }
    }
}

impl Config {
    /// A worker's config names only the kubelet's.
    pub fn image(&self, component: Component) -> Option<&str> {
        self.text(component.image_path())
    }

    #[must_use]
    pub fn with_image(&self, component: Component, image: &str) -> Self {
        let mut config = self.clone();
        config.main_mut().set(component.image_path(), image);
        config
    }
}
