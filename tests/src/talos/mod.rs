//! Simulated Talos nodes that live and die with the VMs of a hypervisor.

mod hypervisors;
mod servers;

pub use steading_talos_sim::*;

use crate::openstack::Project;
use crate::proxmox::Pve;
use crate::{Host, Outcome, from_runner};
use hypervisors::{Hypervisor, Libvirt, Wiring};
use servers::Servers;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

/// Where nodes and VIPs may be. The lab's hosts come before these.
const NODE_ADDRESSES: [&str; 4] = ["192.0.2.8/29", "192.0.2.16/28", "192.0.2.32/27", "192.0.2.64/26"];

/// Has all methods of [`Controls`]. Dropping it checks that no violation is left in the journal.
pub struct Nodes {
    wiring: Arc<Mutex<Option<Wiring>>>,
    sim: Simulator,
}

fn follow(wiring: &Weak<Mutex<Option<Wiring>>>) -> Option<()> {
    wiring.upgrade()?.lock().ok()?.as_mut().map(Wiring::follow)
}

impl Nodes {
    pub fn on_proxmox(pve: &Pve<'_>) -> Self {
        let nodes = Self::start(pve.host, Box::new((*pve.sim).clone()));
        // So that an agent learns of nothing before the nodes have.
        let wiring = Arc::downgrade(&nodes.wiring);
        pve.sim.after_each_request(move |_| _ = follow(&wiring));
        nodes
    }

    pub fn on_libvirt(host: &Host<'_>) -> Self {
        Self::start(host, Box::new(Libvirt::on(host)))
    }

    /// They are at their servers' addresses on Ext-Net, on this host's loopback.
    pub fn on_openstack(host: &Host<'_>, project: &Project) -> Self {
        Self::start(host, Box::new(Servers::of(project)))
    }

    /// All are on `host`, to which the caller must route their addresses.
    pub fn on_all(host: &Host<'_>, pve: &Pve<'_>, libvirt: &Host<'_>, project: &Project) -> Self {
        let sites: Vec<Box<dyn Hypervisor>> =
            vec![Box::new((*pve.sim).clone()), Box::new(Libvirt::on(libvirt)), Box::new(Servers::of(project))];
        Self::start(host, Box::new(sites))
    }

    /// The calling thread moves to the host's network.
    fn start(host: &Host<'_>, hypervisor: Box<dyn Hypervisor>) -> Self {
        host.enter_network();
        host.run(&NODE_ADDRESSES.map(|range| format!("ip route add local {range} dev lo")).join("; ")).ok();
        let sim = Simulator::start(Options { factory: host.address().parse().unwrap(), ..Options::default() }).unwrap();
        let wiring =
            Wiring { hypervisor, nodes: (*sim).clone(), known: Default::default(), leases: Default::default() };
        let wiring = Arc::new(Mutex::new(Some(wiring)));
        let watched = Arc::downgrade(&wiring);
        std::thread::spawn(move || {
            while follow(&watched).is_some() {
                std::thread::sleep(Duration::from_millis(20));
            }
        });
        Self { wiring, sim }
    }

    /// What DHCP will offer the machine of that name.
    pub fn lease(&self, machine: &str, address: &str) {
        self.wiring.lock().unwrap().as_mut().unwrap().leases.insert(machine.into(), address.parse().unwrap());
    }

    /// Catches up with the hypervisor.
    pub fn look(&self) {
        follow(&Arc::downgrade(&self.wiring));
    }

    /// A spec of stack `s` with cluster `k`, of the groups `cp` and `w`.
    pub fn spec(&self, control_planes: usize, workers: usize) -> String {
        format!(
            "version: 1
name: s
networks:
  lan: {{mode: bridge, bridge: vmbr0, ipv4: 192.0.2.0/24, gateway: 192.0.2.1, range: 192.0.2.50-192.0.2.99}}
defaults: {{network: lan, disk: 10GiB}}
machines:
  cp: {{count: {control_planes}, memory: 2GiB}}
  w: {{count: {workers}, memory: 1GiB}}
clusters:
  k:
    endpoint: {{vip: 192.0.2.10}}
    control_plane: cp
    workers: w
    talos:
      factory: {}
      version: v1.12.6
      kubernetes: v1.34.3
",
            self.factory_url()
        )
    }
}

impl std::ops::Deref for Nodes {
    type Target = Controls;

    fn deref(&self) -> &Controls {
        &self.sim
    }
}

impl Drop for Nodes {
    fn drop(&mut self) {
        self.wiring.lock().map(|mut wiring| wiring.take()).ok();
        if !std::thread::panicking() {
            return assert_eq!(self.take_violations(), []);
        }
        let mut journal = self.journal();
        journal.retain(|entry| !matches!(&entry.fact, Fact::Call { method, .. } if !is_a_change(method)));
        journal.dedup_by(|next, last| (&next.node, &next.fact) == (&last.node, &last.fact));
        for Entry { at, node, fact } in &journal[journal.len().saturating_sub(70)..] {
            eprintln!("{:6.2} {node} {fact:?}", at.duration_since(journal[0].at).as_secs_f32());
        }
    }
}

pub fn is_a_change(method: &str) -> bool {
    let words = ["Apply", "Bootstrap", "Reboot", "Reset", "Upgrade", "Leave", "Remove", "Forfeit", "Recover"];
    words.iter().any(|word| method.contains(word))
}

impl Host<'_> {
    /// Runs a script that has talosctl and kubectl, with the files `talosconfig` and `kubeconfig`.
    pub fn with_tools(&self, script: &str) -> Outcome {
        let tools = from_runner("STEADING_TEST_TOOLS");
        self.run(&format!(
            "export PATH={tools}:$PATH HOME=$PWD TALOSCONFIG=talosconfig KUBECONFIG=kubeconfig no_proxy='*' NO_PROXY='*'
             {script}"
        ))
    }

    #[track_caller]
    pub fn fetch_cluster_configs(&self) {
        self.run("steading cluster kubeconfig -o kubeconfig; steading cluster talosconfig -o talosconfig").ok();
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        self.with_tools(&format!("kubectl {arguments}")).ok()
    }

    /// Each Node as `NAME STATUS`, in kubectl's words.
    #[track_caller]
    pub fn kubernetes_nodes(&self) -> Vec<String> {
        self.kubectl("get nodes --no-headers | awk '{ print $1, $2 }'").lines().map(String::from).collect()
    }
}
