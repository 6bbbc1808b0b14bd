//! Which hosts are nodes of one Proxmox cluster, and so can speak for each other.

use crate::world::World;
use std::collections::BTreeMap;
use steading_model::inventory::Inventory;
use steading_model::name_from;

pub(crate) struct Clusters<'a> {
    world: World<'a>,
    /// By host. A silent one is here if its siblings or its machines tell.
    ids: BTreeMap<&'a str, &'a str>,
    /// By cluster: its hosts that answered.
    answering: BTreeMap<&'a str, Vec<&'a str>>,
}

impl<'a> Clusters<'a> {
    pub fn new(world: World<'a>) -> Self {
        let (mut ids, mut answering) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        ids.extend(world.state.proxmox_clusters());
        for (host, cluster) in world.answers().filter_map(|(host, seen)| Some((host, seen.cluster.as_ref()?))) {
            ids.insert(host, &cluster.id);
            answering.entry(cluster.id.as_str()).or_default().push(host);
        }
        for host in world.state.hosts.keys().filter(|host| world.is_proxmox(host)) {
            if !ids.contains_key(host.as_str()) {
                let mut neighbours = world.answers().filter(|(other, _)| world.site(other) == world.site(host));
                let cluster = neighbours.find_map(|(_, seen)| seen.cluster.as_ref().filter(|_| mentions(seen, host)));
                ids.extend(cluster.map(|cluster| (host.as_str(), cluster.id.as_str())));
            }
        }
        Self { world, ids, answering }
    }

    /// Whether any host is silent while a sibling answers.
    pub fn has_witnessed_absence(&self) -> bool {
        self.ids.iter().any(|(host, id)| self.world.inventory(host).is_none() && self.answering.contains_key(id))
    }

    pub fn id(&self, host: &str) -> Option<&'a str> {
        self.ids.get(host).copied()
    }

    /// Whether they are one host, or nodes of one cluster.
    pub fn are_together(&self, one: &str, other: &str) -> bool {
        one == other || self.id(one).is_some_and(|id| self.id(other) == Some(id))
    }

    /// The hosts whose answers cover `host`, its own first.
    pub fn witnesses(&self, host: &str) -> impl Iterator<Item = (&'a str, &'a Inventory)> {
        let own = self.world.inventories.get_key_value(host).map(|(own, _)| own.as_str());
        let siblings = self.id(host).and_then(|id| self.answering.get(id)).into_iter().flatten().copied();
        let hosts = own.into_iter().chain(siblings.filter(move |sibling| Some(*sibling) != own));
        hosts.filter_map(|host| Some((host, self.world.inventory(host)?)))
    }

    /// The host's inventory, or else a sibling's.
    pub fn view(&self, host: &str) -> Option<&'a Inventory> {
        self.witnesses(host).next().map(|(_, seen)| seen)
    }

    /// The host that is this node of `member`'s cluster. A silent one is taken to be named after its node.
    pub fn host_of(&self, member: &str, node: &str) -> Option<&'a str> {
        let is_it = |seen: &Inventory| seen.cluster.as_ref().is_some_and(|cluster| cluster.node == node);
        self.witnesses(member).find_map(|(host, seen)| is_it(seen).then_some(host)).or_else(|| {
            let (host, _) = self.ids.get_key_value(name_from(node).as_str())?;
            (self.are_together(member, host) && self.world.inventory(host).is_none()).then_some(*host)
        })
    }

    pub fn is_other_node(&self, host: &str, node: &str) -> bool {
        !node.is_empty()
            && match self.world.cluster(host) {
                Some(cluster) => cluster.node != node,
                None => self.host_of(host, node).is_some_and(|other| other != host),
            }
    }
}

fn mentions(seen: &Inventory, host: &str) -> bool {
    let listed = seen.cluster.iter().flat_map(|cluster| cluster.other_nodes.keys());
    let mut nodes = listed.chain(seen.machines.iter().map(|found| &found.node));
    nodes.any(|node| !node.is_empty() && name_from(node) == host)
}
