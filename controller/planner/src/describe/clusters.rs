//! A cluster's settings.

use super::{Edit, Settings, joined};
use steading_model::target::{Cluster, EndpointKind, Spread, Talos};
use steading_talos_config::Factory;

impl Settings {
    pub(super) fn cluster(&mut self, cluster: &Cluster) {
        if let Some(talos) = cluster.talos() {
            self.talos(talos.clone());
        }
        if let Some(k0s) = cluster.k0s() {
            self.add("k0s", &k0s.version, Edit::Restart, false);
            self.add("binary", k0s.digest(), Edit::Restart, k0s.binary.is_none());
            self.add("releases", &k0s.releases, Edit::Record, k0s.releases == steading_spec::k0s::RELEASES);
            self.add("controllers_work", k0s.controllers_work, Edit::Restart, !k0s.controllers_work);
        }
        self.add("kubernetes", &cluster.kubernetes, Edit::Live, false);
        let kind = match cluster.endpoint_kind() {
            EndpointKind::Vip => " (a VIP)",
            EndpointKind::Member => " (the control plane)",
            EndpointKind::Balancer => " (a load balancer)",
            EndpointKind::Address => "",
        };
        self.add("endpoint", format!("{}{kind}", cluster.endpoint), Edit::Definition, false);
        for (site, vip) in &cluster.site_vips {
            self.add(format!("endpoint.site_vips.{site}"), vip, Edit::Live, false);
        }
        self.add("survive", cluster.survive(), Edit::Record, cluster.survive() == Spread::None);
        let control_planes = cluster.control_planes().count();
        self.add("control planes", control_planes, Edit::Live, false);
        self.add("workers", cluster.members.len() - control_planes, Edit::Live, false);
    }

    fn talos(&mut self, talos: Talos) {
        self.add("talos", talos.version, Edit::Restart, false);
        self.add("extensions", joined(talos.extensions), Edit::Restart, false);
        self.add("kernel_args", joined(talos.kernel_args), Edit::Restart, false);
        self.add("factory", &talos.factory, Edit::Restart, talos.factory == Factory::public().url());
        self.add("contract", talos.contract, Edit::Definition, false);
    }
}
