//! Where a node keeps the resources that we read.

use crate::cosi::{GetRequest, ListRequest, WatchOptions, WatchRequest};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind {
    pub namespace: &'static str,
    pub name: &'static str,
}

/// Holds a [`crate::MachineStatusSpec`], under [`MACHINE`].
pub const MACHINE_STATUS: Kind = Kind { namespace: "runtime", name: "MachineStatuses.runtime.talos.dev" };
pub const MACHINE: &str = "machine";

/// Holds a [`crate::MachineConfigSpec`], under [`ACTIVE`] and, with what is staged, under [`PERSISTENT`].
pub const MACHINE_CONFIG: Kind = Kind { namespace: "config", name: "MachineConfigs.config.talos.dev" };
pub const ACTIVE: &str = "v1alpha1";
pub const PERSISTENT: &str = "persistent";

/// What Talos creates in a new cluster and never updates. Each `yaml_spec` is a list of Kubernetes objects.
pub const MANIFESTS: Kind = Kind { namespace: "controlplane", name: "Manifests.kubernetes.talos.dev" };

/// The name under which the kubelet registers, as `nodename` in the `yaml_spec` of [`NODENAME`].
pub const NODENAMES: Kind = Kind { namespace: "k8s", name: "Nodenames.kubernetes.talos.dev" };
pub const NODENAME: &str = "nodename";

/// Each extension's `yaml_spec` has `metadata.name` and `metadata.version`. An image from the Image Factory has one
/// named `schematic`, whose version is the schematic's ID.
pub const EXTENSIONS: Kind = Kind { namespace: "runtime", name: "ExtensionStatuses.runtime.talos.dev" };

/// The control plane's static pods in the order of an upgrade, each with the kind that has its settings under its name.
///
/// The `yaml_spec` has the `image`. A pod runs these settings once its [`CONFIG_VERSION`] is the resource's version.
pub const STATIC_PODS: [(&str, Kind); 3] = [
    ("kube-apiserver", Kind { namespace: "controlplane", name: "APIServerConfigs.kubernetes.talos.dev" }),
    (
        "kube-controller-manager",
        Kind { namespace: "controlplane", name: "ControllerManagerConfigs.kubernetes.talos.dev" },
    ),
    ("kube-scheduler", Kind { namespace: "controlplane", name: "SchedulerConfigs.kubernetes.talos.dev" }),
];
pub const CONFIG_VERSION: &str = "talos.dev/config-version";

impl Kind {
    pub fn get(self, id: &str) -> GetRequest {
        GetRequest { namespace: self.namespace.into(), r#type: self.name.into(), id: id.into() }
    }

    pub fn list(self) -> ListRequest {
        ListRequest { namespace: self.namespace.into(), r#type: self.name.into() }
    }

    pub fn watch(self, id: &str) -> WatchRequest {
        WatchRequest {
            namespace: self.namespace.into(),
            r#type: self.name.into(),
            id: Some(id.into()),
            options: Some(WatchOptions::default()),
            api_version: 1,
        }
    }
}
