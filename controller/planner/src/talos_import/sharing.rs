//! Which edits are the cluster's, which a role's, and which a member's own. New members get all but the last.

use super::Member;
use steading_talos_config::{Edit, Role};

/// These may say who or where a node is, even if they name none of its known addresses.
const PERSONAL: [&str; 17] = [
    "machine.network.hostname",
    "machine.network.interfaces",
    "machine.kubelet.extraArgs.node-ip",
    "machine.kubelet.extraArgs.hostname-override",
    "machine.kubelet.extraArgs.provider-id",
    "machine.kubelet.extraConfig.providerID",
    "machine.install.diskSelector",
    "machine.install.extraKernelArgs",
    "HostnameConfig",
    "Link",
    "Bond",
    "Bridge",
    "VLAN",
    "DummyLink",
    "Wireguard",
    "DHCP",
    "Layer2VIP",
];

/// With no worker to compare with, these are taken to be for control planes only.
const OF_CONTROL_PLANES: [&str; 17] = [
    "cluster.apiServer",
    "cluster.controllerManager",
    "cluster.scheduler",
    "cluster.proxy",
    "cluster.etcd",
    "cluster.inlineManifests",
    "cluster.extraManifest",
    "cluster.adminKubeconfig",
    "cluster.allowScheduling",
    "cluster.aescbc",
    "cluster.secretbox",
    "cluster.aggregatorCA",
    "cluster.serviceAccount",
    "machine.controlPlane",
    "machine.nodeLabels",
    "machine.nodeTaints",
    "machine.features.kubernetesTalosAPIAccess",
];

pub(super) struct Shares {
    pub all: Vec<Edit>,
    pub control_planes: Vec<Edit>,
    pub workers: Vec<Edit>,
    /// In the order of the members.
    pub own: Vec<Vec<Edit>>,
}

fn is_under(paths: &[&str], edit: &Edit) -> bool {
    let path = edit.path();
    paths.iter().any(|start| path.starts_with(start))
}

fn is_personal(member: &Member<'_>, edit: &Edit) -> bool {
    let nics = member.machine().into_iter().flat_map(|machine| &machine.nics);
    let names = [member.config.hostname(), member.node.seen.hostname.as_deref(), Some(&member.node.address)];
    let mut marks = names.into_iter().flatten().chain(nics.map(|nic| nic.mac.as_str()));
    // The endpoint is the cluster's, even where it is this member's address.
    let is_the_clusters = is_under(&["cluster.controlPlane", "cluster.clusterName"], edit);
    is_under(&PERSONAL, edit) || (!is_the_clusters && marks.any(|mark| edit.mentions(&mark.to_lowercase())))
}

impl Shares {
    pub fn of(members: &[Member<'_>], mut own: Vec<Vec<Edit>>) -> Self {
        let has_workers = members.iter().any(|member| member.config.role() == Role::Worker);
        let mut take = |role: Option<Role>| {
            let is_in = |index: &usize| role.is_none_or(|role| members[*index].config.role() == role);
            let sharers: Vec<_> = (0..members.len()).filter(is_in).collect();
            let Some(&first) = sharers.first() else { return Vec::new() };
            let mut shared = own[first].clone();
            shared.retain(|edit| {
                let may_harm_workers = is_under(&OF_CONTROL_PLANES, edit) || is_under(&PERSONAL, edit);
                // What several have alike says who none of them is.
                sharers.iter().all(|index| own[*index].contains(edit))
                    && (sharers.len() > 1 || !is_personal(&members[first], edit))
                    && (role.is_some() || has_workers || !may_harm_workers)
            });
            sharers.iter().for_each(|index| own[*index].retain(|edit| !shared.contains(edit)));
            shared
        };
        let [all, control_planes, workers] = [None, Some(Role::ControlPlane), Some(Role::Worker)].map(&mut take);
        Self { all, control_planes, workers, own }
    }

    pub fn of_role(&self, role: Role) -> &[Edit] {
        if role == Role::ControlPlane { &self.control_planes } else { &self.workers }
    }
}
