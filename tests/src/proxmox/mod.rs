//! A simulated Proxmox cluster with a real controller and a real agent for each node, all on one host's network.

mod by_hand;

pub use by_hand::{IMAGE_BYTE, IMAGE_DATA, IMAGE_SIZE, TEMPLATE, property};
pub use steading_proxmox_sim::*;

use crate::{Cluster, Daemon, Host, Process, wait_until};
use serde_json::Value;

pub const NODES: [&str; 2] = ["pve1", "pve2"];

/// Stock nodes that share the storage `nas`. Their time passes 200 times as fast as ours.
pub fn options(version: Version, nodes: &[&str]) -> Options {
    Options { time_scale: 0.005, ..Options::new(version, nodes) }.with_storage(Storage::nfs("nas"))
}

/// A spec of stack `s`. Its machines are made from `file`, unless they ask for `template`.
pub fn spec(rest: &str) -> String {
    format!(
        "version: 1\nname: s\nimages: {{file: disk.img, template: {{proxmox_template: debian}}}}\n\
         networks: {{lan: {{mode: bridge, bridge: vmbr0}}}}\n\
         defaults: {{image: file, memory: 64MiB, disk: 16MiB, ready: started}}\n{rest}\n"
    )
}

/// Dropping it checks that no request broke the official schema.
pub struct Pve<'a> {
    /// Where the nodes are.
    pub host: &'a Host<'a>,
    pub cluster: Cluster<'a>,
    pub sim: Simulator,
    nodes: Vec<String>,
    agents: Vec<(&'static str, Daemon<'a>)>,
}

impl<'a> Pve<'a> {
    /// With an agent on each node.
    #[track_caller]
    pub fn start(host: &'a Host<'a>, options: Options) -> Self {
        let mut pve = Self::without_agents(host, host, options);
        pve.add_agents();
        pve
    }

    /// The controller runs on `desk`. The calling thread moves to the nodes' network.
    #[track_caller]
    pub fn without_agents(host: &'a Host<'a>, desk: &'a Host<'a>, options: Options) -> Self {
        host.enter_network();
        by_hand::write_image(&desk.path("disk.img"));
        Self::under(host, Cluster::found(desk, ""), options)
    }

    /// Another Proxmox cluster, whose agents serve the same controller.
    #[track_caller]
    pub fn neighbour(&self, options: Options) -> Self {
        let borrowed = Cluster { desk: self.desk(), controllers: Vec::new(), agents: Vec::new() };
        let mut other = Self::under(self.host, borrowed, options);
        other.add_agents();
        other
    }

    #[track_caller]
    fn under(host: &'a Host<'a>, cluster: Cluster<'a>, options: Options) -> Self {
        assert!(options.schema.is_some(), "the official schemas are not in {}", reference_folder().display());
        let nodes = options.nodes.clone();
        let sim = Simulator::start(Options { dir: Some(host.path(&format!("{}.sim", nodes[0]))), ..options }).unwrap();
        Self { host, cluster, sim, nodes, agents: Vec::new() }
    }

    /// Waits until each has its token, and then forgets their requests.
    #[track_caller]
    pub fn add_agents(&mut self) {
        for node in self.nodes.clone() {
            self.enrol(node.leak(), "");
        }
        self.wait_until_sound();
        self.sim.reset_counters();
    }

    /// `variables` are assignments, as in a shell.
    #[track_caller]
    pub fn enrol(&mut self, node: &'static str, variables: &str) {
        self.cluster.invite("agent", self.host);
        let join = format!("steading-agent join - --site home --name {node} --state-dir {node} <token");
        self.host.run(&format!("{} {join}", self.environment(node))).ok();
        self.agents.push((node, Daemon::named_agent(self.host, node)));
        self.start_agent(node, variables);
    }

    fn environment(&self, node: &str) -> String {
        self.sim.environment(node).map(|(name, value)| format!("{name}={value}")).join(" ")
    }

    #[track_caller]
    pub fn start_agent(&self, node: &str, variables: &str) {
        self.agent(node).start_with(&format!("{} {variables}", self.environment(node)));
    }

    #[track_caller]
    pub fn agent(&self, node: &str) -> &Daemon<'a> {
        &self.agents.iter().find(|(name, _)| *name == node).unwrap().1
    }

    /// Until every agent is online and can see its node.
    #[track_caller]
    pub fn wait_until_sound(&self) {
        self.desk().wait_for("all hosts are sound", "status", |status| {
            let is_sound = |host: &&Value| host["online"] == true && host["problem"].as_str().is_none_or(str::is_empty);
            let sound: Vec<_> = status["hosts"].as_array().into_iter().flatten().filter(is_sound).collect();
            self.agents.iter().all(|(node, _)| sound.iter().any(|host| host["name"] == *node))
        });
    }

    pub fn desk(&self) -> &'a Host<'a> {
        self.cluster.desk
    }

    pub fn begin_apply(&self, spec: &str) -> Process<'a> {
        self.desk().write("s.yaml", spec);
        self.desk().start("steading apply s.yaml --yes")
    }

    /// Kills the node's agent once the fault has struck, and starts it again with the fault released.
    #[track_caller]
    pub fn crash_at(&self, fault: &Fault, node: &str) {
        wait_until("the fault has struck", || fault.reached());
        self.agent(node).kill();
        fault.release();
        self.start_agent(node, "");
    }

    /// Destroys the stack, and checks that nothing is left but the templates made by hand.
    #[track_caller]
    pub fn destroy_without_trace(&self, stack: &str) {
        self.desk().steading(&format!("destroy {stack} --yes --include-kept")).exits(0);
        let is_by_hand = |vmid: u32| (TEMPLATE..TEMPLATE + 10).contains(&vmid);
        let left: Vec<_> = self.sim.vms().into_iter().filter(|vm| !is_by_hand(vm.vmid)).collect();
        assert_eq!(left, []);
        self.assert_no_stray_volume();
    }
}

impl Drop for Pve<'_> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return assert_eq!(self.sim.violations(), [""; 0], "requests broke the schema");
        }
        let requests = self.sim.requests();
        let changes: Vec<_> =
            requests.iter().filter(|it| it.method != "GET" || (it.status != 200 && !it.poll)).collect();
        for Request { method, path, params, error, .. } in &changes[changes.len().saturating_sub(25)..] {
            let brief: Vec<_> = params.iter().map(|(key, value)| format!("{key}={value:.80}")).collect();
            eprintln!("{method} {path} {brief:?} {}", error.as_deref().unwrap_or_default());
        }
        for task in self.sim.tasks().iter().filter(|task| task.exit_status.as_deref() != Some("OK")) {
            eprintln!("{task:?}");
        }
    }
}
