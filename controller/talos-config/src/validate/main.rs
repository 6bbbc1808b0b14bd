//! Rules for the main document.

use super::documents::check_keys;
use super::{Checks, Mode, interfaces};
use crate::Role;
use crate::typed::Path;
use crate::value::Value;

const FOR_CONTROL_PLANES: &str = "give this patch to the control planes only";
const KUBELET_KEYS_OF_TALOS: [&str; 13] = [
    "apiVersion",
    "authentication",
    "authorization",
    "cgroupRoot",
    "kind",
    "kubeletCgroups",
    "port",
    "protectKernelDefaults",
    "resolvConf",
    "rotateCertificates",
    "seccompDefault",
    "staticPodPath",
    "systemCgroups",
];

/// The main document, whose parts are named by their paths.
struct Main<'a, 'b> {
    checks: &'a mut Checks<'b>,
    root: &'a Value,
}

pub fn check(checks: &mut Checks, root: &Value, role: Role, mode: Mode) {
    interfaces::check(checks, root.at("machine.network.interfaces"), role);
    let mut main = Main { checks, root };
    main.form("machine.type", "MachineType");
    main.refuse("persist", "cannot be false", |persist| *persist == Value::Bool(false));
    match role {
        Role::ControlPlane => main.control_plane(),
        Role::Worker => main.worker(),
    }
    if mode == Mode::Metal {
        main.install();
    }
    main.storage();
    main.kubelet();
    main.discovery();
    main.cluster();
}

impl Main<'_, '_> {
    fn refuse(&mut self, path: &str, complaint: &str, is_wrong: impl Fn(&Value) -> bool) {
        self.checks.refuse(is_wrong(self.root.at(path)), path, complaint);
    }

    fn require(&mut self, path: &str, complaint: &str) {
        self.refuse(path, complaint, |value| !value.is_filled());
    }

    fn form(&mut self, path: &str, form: &str) {
        self.checks.form(form, self.root.at(path), path);
    }

    fn control_plane(&mut self) {
        self.require("machine.ca.key", "must be set on a control plane");
        let cni = self.root.at("cluster.network.cni");
        let name = cni.get("name").text();
        let is_unknown = cni.is_set() && !["flannel", "custom", "none"].contains(&name);
        let help = "for another, such as Cilium, say `none` and install it with manifests";
        self.checks.advise(is_unknown, "cluster.network.cni.name", "must be `flannel`, `custom` or `none`", help);
        self.refuse("cluster.network.cni.urls", "needs `name: custom`", |urls| urls.is_set() && name != "custom");
        self.refuse("cluster.network.cni.flannel", "needs `name: flannel`", |it| it.is_filled() && name != "flannel");
        self.form("cluster.network.cni.urls", "endpoint");
        self.checks.exclusive(self.root.at("cluster.etcd"), "cluster.etcd", &["subnet", "advertisedSubnets"]);

        if self.root.at("machine.features.kubernetesTalosAPIAccess.enabled").is_true() {
            let known = ["os:admin", "os:operator", "os:reader", "os:etcd:backup", "os:impersonator"];
            self.refuse(
                "machine.features.kubernetesTalosAPIAccess.allowedRoles",
                &format!("takes only {}", steading_yaml::suggest::one_of(known)),
                |roles| roles.items().iter().any(|role| !known.contains(&role.text())),
            );
        }
    }

    fn worker(&mut self) {
        if !self.root.at("machine.acceptedCAs").is_set() {
            self.require("machine.ca.crt", "must be set");
        }
        let access = "machine.features.kubernetesTalosAPIAccess.enabled";
        for path in ["cluster.etcd", "machine.ca.key", "cluster.ca.key", access] {
            let is_wrong = self.root.at(path).is_filled();
            self.checks.advise(is_wrong, path, "is not allowed on a worker", FOR_CONTROL_PLANES);
        }
    }

    fn install(&mut self) {
        let install = self.root.at("machine.install");
        let selector = install.get("diskSelector");
        let has_disk = install.get("disk").is_set() || selector.is_set();
        self.checks.refuse(!has_disk, "machine.install", "needs `disk` or `diskSelector`");
        self.refuse("machine.install.diskSelector.name", "is no longer supported", Value::is_set);
        self.refuse("machine.install.diskSelector.type", "must be `ssd`, `hdd`, `nvme` or `sd`", |kind| {
            kind.is_set() && !["ssd", "hdd", "nvme", "sd"].contains(&kind.text())
        });
        self.checks.advise(
            install.get("extraKernelArgs").is_set() && install.get("grubUseUKICmdline").is_true(),
            "machine.install.extraKernelArgs",
            "and `grubUseUKICmdline: true`, which is the default from Talos 1.12, can't be used together",
            "set `grubUseUKICmdline: false` beside it",
        );
    }

    fn storage(&mut self) {
        self.checks.distinct(self.root.at("machine.install.extensions"), "machine.install.extensions", "image");
        self.refuse("machine.disks", "has a partition without `size` that is not the last of its disk", |disks| {
            let mut all_but_last =
                disks.items().iter().flat_map(|disk| disk.get("partitions").items().iter().rev().skip(1));
            all_but_last.any(|partition| !partition.get("size").is_set())
        });
        for (name, encryption) in self.root.at("machine.systemDiskEncryption").entries() {
            check_keys(self.checks, encryption, &Path::Root("machine.systemDiskEncryption").key(name));
        }
    }

    fn kubelet(&mut self) {
        for (key, _) in self.root.at("machine.kubelet.extraConfig").entries() {
            let path = format_args!("machine.kubelet.extraConfig.{key}");
            self.checks.refuse(KUBELET_KEYS_OF_TALOS.contains(&key), path, "is set by Talos and cannot be overridden");
        }
        for section in ["machine.nodeLabels", "machine.nodeAnnotations", "machine.nodeTaints"] {
            for (key, value) in self.root.at(section).entries() {
                let parent = Path::Root(section);
                self.checks.form("label-key", &crate::value::list([key]), parent.key(key));
                self.checks.refuse(
                    section.ends_with("Taints") && !value.is_filled(),
                    parent.key(key),
                    "needs an effect",
                );
                let is_reserved = section.ends_with("Annotations") && key.starts_with("talos.dev/owned-");
                self.checks.refuse(is_reserved, parent.key(key), "is reserved");
            }
        }
    }

    fn discovery(&mut self) {
        let discovery = self.root.at("cluster.discovery");
        let uses_service = discovery.get("enabled").is_true() && !discovery.at("registries.service.disabled").is_true();
        let uses_kubespan = self.root.at("machine.network.kubespan.enabled").is_true();
        if uses_service {
            self.form("cluster.discovery.registries.service.endpoint", "discovery-url");
        }
        if uses_service || uses_kubespan {
            self.require("cluster.id", "must be set for discovery");
            self.require("cluster.secret", "must be set for discovery");
        }
        if uses_kubespan {
            self.require("cluster.discovery.enabled", "must be true for KubeSpan");
            self.refuse("machine.network.kubespan.mtu", "must be at least 1280", |mtu| {
                mtu.is_set() && mtu.int() < 1280
            });
            self.form("machine.network.kubespan.filters.endpoints", "filter");
            self.form("machine.network.kubespan.filters.excludeAdvertisedNetworks", "subnet");
        }
    }

    fn cluster(&mut self) {
        self.checks.distinct(self.root.at("cluster.inlineManifests"), "cluster.inlineManifests", "name");
        if self.root.at("cluster.externalCloudProvider.manifests").is_set() {
            self.require("cluster.externalCloudProvider.enabled", "must be true if there are `manifests`");
        }
        if self.root.at("cluster.apiServer.authorizationConfig").is_set() {
            self.refuse(
                "cluster.apiServer.extraArgs",
                "cannot set authorization beside `authorizationConfig`",
                |args| {
                    args.entries()
                        .any(|(key, _)| key == "authorization-mode" || key.starts_with("authorization-webhook-"))
                },
            );
        }
        for path in
            ["cluster.apiServer.resources", "cluster.controllerManager.resources", "cluster.scheduler.resources"]
        {
            self.refuse(path, "takes only `cpu` and `memory`", |resources| {
                resources
                    .entries()
                    .flat_map(|(_, amounts)| amounts.entries())
                    .any(|(key, _)| key != "cpu" && key != "memory")
            });
        }
    }
}
