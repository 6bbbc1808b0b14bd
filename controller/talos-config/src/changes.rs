//! What it takes to go from one config to another on a running node.

use crate::secrets::PLACES;
use crate::value::Value;
use crate::{Config, Error};

/// The keys of `machine` that Talos changes without a reboot, as it does all of `cluster` and all other documents.
const LIVE: [&str; 18] = [
    "ca",
    "acceptedCAs",
    "time",
    "certSANs",
    "install",
    "network",
    "sysfs",
    "sysctls",
    "logging",
    "controlPlane",
    "kubelet",
    "kernel",
    "registries",
    "pods",
    "seccompProfiles",
    "nodeAnnotations",
    "nodeLabels",
    "nodeTaints",
];
const LIVE_FEATURES: [&str; 5] =
    ["kubernetesTalosAPIAccess", "kubePrism", "hostDNS", "imageCache", "nodeAddressSortAlgorithm"];

const SETTLED: [(&str, &str); 4] = [
    ("cluster.clusterName", "name"),
    ("cluster.network.podSubnets", "pod subnets"),
    ("cluster.network.serviceSubnets", "service subnets"),
    ("cluster.network.dnsDomain", "DNS domain"),
];

impl Config {
    pub fn needs_reboot(&self, new: &Self) -> bool {
        self.read_at_boot() != new.read_at_boot()
    }

    fn read_at_boot(&self) -> Value {
        let mut main = self.documents[0].encoded();
        main.as_map().retain(|key, _| !["debug", "cluster"].contains(&&**key));
        main.slot("machine").as_map().retain(|key, _| !LIVE.contains(&&**key));
        if main.at("machine.features").is_set() {
            main.place("machine.features").as_map().retain(|key, _| !LIVE_FEATURES.contains(&&**key));
        }
        main
    }

    /// The changes that Talos would accept, and that would break a running cluster.
    pub fn forbidden_changes(&self, new: &Self) -> Vec<Error> {
        if self.role() != new.role() {
            return vec![Error::new("a node's role cannot be changed").help("remove the machine, and add another")];
        }
        let (old, new) = (self.documents[0].encoded(), new.documents[0].encoded());
        let differs = |path: &&str| old.at(path) != new.at(path);
        let secrets = PLACES.iter().map(|(_, path, _)| *path).find(differs).map(|path| (path, "secrets"));
        let changed = secrets.into_iter().chain(SETTLED.into_iter().filter(|(path, _)| differs(path)));
        let refusal = |(path, what)| {
            Error::new(format!("the {what} of a running cluster cannot be changed (`{path}`)"))
                .help("undo the change, or make a new cluster")
        };
        changed.map(refusal).collect()
    }
}
