//! What most of these tests start from.

use std::time::Instant;
use steading_tests::proxmox::{Pve, Version, options};
use steading_tests::talos::{Code, Entry, Fact, Nodes};
use steading_tests::{Host, wait_until};

/// Talos nodes on the Proxmox simulator.
pub struct Site<'a> {
    pub nodes: Nodes,
    pub pve: Pve<'a>,
    pub desk: &'a Host<'a>,
}

impl<'a> Site<'a> {
    pub fn new(host: &'a Host<'a>) -> Self {
        Self::on(Pve::start(host, options(Version::V9, &["pve1"])))
    }

    pub fn on(pve: Pve<'a>) -> Self {
        Self { nodes: Nodes::on_proxmox(&pve), desk: pve.desk(), pve }
    }

    /// Makes the cluster of [`Nodes::spec`], and returns that.
    #[track_caller]
    pub fn found(&self, control_planes: usize, workers: usize) -> String {
        let spec = self.nodes.spec(control_planes, workers);
        self.desk.apply(&spec, "").exits(0);
        self.desk.fetch_cluster_configs();
        spec
    }

    /// Returns what happened to the nodes meanwhile.
    pub fn during(&self, work: impl FnOnce()) -> Story {
        let began = Instant::now();
        work();
        self.nodes.look();
        Story(self.nodes.journal().into_iter().filter(|entry| entry.at >= began).collect())
    }

    /// Applies the spec, and checks that nothing is left to do and no rule was broken.
    #[track_caller]
    pub fn converge(&self, spec: &str) -> Story {
        let story = self.during(|| _ = self.desk.apply(spec, "--allow-destroy").exits(0));
        self.desk.assert_settled(spec);
        assert_eq!(self.nodes.take_violations(), []);
        story
    }

    /// etcd, Kubernetes and Proxmox have just these members, and all are well and take pods.
    #[track_caller]
    pub fn assert_whole(&self, control_planes: usize, workers: usize) {
        let group = |name: &str, count| (0..count).map(|number| format!("{name}-{number}")).collect::<Vec<_>>();
        let all = [group("cp", control_planes), group("w", workers)].concat();
        assert_eq!(self.nodes.etcd_clusters(), [group("cp", control_planes)]);
        assert_eq!(self.desk.kubernetes_nodes(), all.iter().map(|name| format!("{name} Ready")).collect::<Vec<_>>());
        assert_eq!(self.pve.vm_names(), all.iter().map(|name| format!("s-{name}")).collect::<Vec<_>>());
        self.desk.steading("cluster health").exits(0).says("is healthy");
    }

    /// Starts the Deployment `web`, with its pods spread over the workers.
    #[track_caller]
    pub fn deploy(&self, replicas: usize) {
        self.desk.kubectl(&format!("create deployment web --image web --replicas {replicas}"));
        self.desk.kubectl("rollout status deployment web");
    }

    #[track_caller]
    pub fn wait_until_missed(&self, node: &str) {
        wait_until("its Node is not Ready", || self.desk.kubernetes_nodes().contains(&format!("{node} NotReady")));
    }
}

pub struct Story(pub Vec<Entry>);

pub fn call(method: &str) -> Fact {
    Fact::Call { method: method.into(), code: Code::Ok }
}

impl Story {
    /// The nodes to which this happened, in order.
    pub fn who(&self, fact: &Fact) -> Vec<&str> {
        self.0.iter().filter(|entry| entry.fact == *fact).map(|entry| entry.node.as_str()).collect()
    }

    /// Those of these facts that happened to the node, in order.
    pub fn of(&self, node: &str, facts: &[Fact]) -> Vec<Fact> {
        self.0.iter().filter(|it| it.node == node && facts.contains(&it.fact)).map(|it| it.fact.clone()).collect()
    }

    /// Each of these nodes went down once, and none before the one before it was Ready again.
    #[track_caller]
    pub fn assert_took_turns(&self, nodes: &[&str]) {
        let mut down = None;
        for Entry { node, fact, .. } in &self.0 {
            match fact {
                Fact::Down => assert_eq!(down.replace(node), None, "{node} went down as well"),
                Fact::Ready => _ = down.take_if(|down| *down == node),
                _ => {}
            }
        }
        let mut went = self.who(&Fact::Down);
        went.sort_unstable();
        assert_eq!((&went[..], down), (nodes, None));
    }
}

/// Adds a patch for all nodes to a spec that ends in its `talos` section.
pub fn patched(spec: &str, patch: &str) -> String {
    format!("{spec}      patches: [{patch}]\n")
}
