//! One request as a handler sees it: who asks, on which node, with what, and in which task.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::cli::Output;
use crate::cluster::{Cluster, held};
use crate::error::{Error, Result};
use crate::guest::Process;
use crate::tasks::Task;
use crate::vm::Vm;
use crate::{Version, text};

pub const ROOT: &str = "root@pam";

/// A repeated parameter has its values joined by NUL.
pub type Params = BTreeMap<String, String>;

pub fn add_param(params: &mut Params, name: &str, value: &str) {
    params.entry(name.to_owned()).and_modify(|old| *old = format!("{old}\0{value}")).or_insert_with(|| value.into());
}

#[derive(Clone)]
pub struct Call {
    pub cluster: Arc<Cluster>,
    pub node: String,
    /// A user, or `USER!TOKEN`.
    pub who: String,
    pub params: Params,
    pub task: Option<Arc<Task>>,
    /// Set under a command-line tool, which prints the log and waits for workers.
    pub terminal: Option<Arc<Mutex<Output>>>,
}

impl Call {
    pub fn new(cluster: &Arc<Cluster>, node: &str, who: &str) -> Self {
        let (node, who) = (node.to_owned(), who.to_owned());
        Self { cluster: cluster.clone(), node, who, params: Params::new(), task: None, terminal: None }
    }

    pub fn on(&self, node: &str) -> Self {
        Self { node: node.to_owned(), ..self.clone() }
    }

    pub fn with<'a>(&self, params: impl IntoIterator<Item = &'a (&'a str, &'a str)>) -> Self {
        Self { params: params.into_iter().map(|&(k, v)| (k.to_owned(), v.to_owned())).collect(), ..self.clone() }
    }

    pub fn version(&self) -> Version {
        self.cluster.options.version
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.params.get(name).map(String::as_str)
    }

    pub fn need(&self, name: &str) -> Result<&str> {
        self.get(name).ok_or_else(|| Error::parameter(name, "property is missing and it is not optional"))
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Option<T> {
        self.get(name)?.parse().ok()
    }

    pub fn switch(&self, name: &str) -> Option<bool> {
        text::boolean(self.get(name)?)
    }

    pub fn flag(&self, name: &str) -> bool {
        self.switch(name) == Some(true)
    }

    pub fn id(&self, name: &str) -> Result<u32> {
        let id = self.need(name)?.parse().ok().filter(|id| (100..1_000_000_000).contains(id));
        id.ok_or_else(|| Error::parameter(name, "invalid format - value does not look like a valid VM ID\n"))
    }

    pub fn vmid(&self) -> Result<u32> {
        self.id("vmid")
    }

    pub fn log(&self, line: impl Into<String>) {
        let line = line.into();
        if let Some(terminal) = &self.terminal {
            held(terminal).stdout += &format!("{line}\n");
        }
        if let Some(task) = &self.task {
            task.log(line);
        }
    }

    /// Makes the task end with `WARNINGS: n`.
    pub fn warn(&self, line: impl std::fmt::Display) {
        self.log(format!("WARN: {line}"));
        self.task.iter().for_each(|task| task.count_warning());
    }

    /// Every change begins with this, so a killed worker unwinds without cleaning up.
    pub fn alive(&self) -> Result<()> {
        ensure!(!self.cluster.is_stopping() && !self.task.as_ref().is_some_and(|task| task.is_killed()), "killed");
        Ok(())
    }

    /// Fails once after the task was cancelled.
    pub fn heed_signals(&self) -> Result<()> {
        self.alive()?;
        ensure!(!self.task.as_ref().is_some_and(|task| task.take_cancellation()), "interrupted by signal");
        Ok(())
    }

    /// Works for some simulated seconds.
    pub fn spend(&self, seconds: f64) -> Result<()> {
        self.wait_for(self.cluster.scaled(seconds), || false).map(drop)
    }

    /// Whether the condition came true in time.
    pub fn wait_for(&self, limit: Duration, mut condition: impl FnMut() -> bool) -> Result<bool> {
        let start = Instant::now();
        loop {
            self.heed_signals()?;
            if condition() {
                return Ok(true);
            }
            let Some(left) = limit.checked_sub(start.elapsed()) else { return Ok(false) };
            std::thread::sleep(left.min(Duration::from_millis(4)));
        }
    }

    pub fn require_quorum(&self) -> Result<()> {
        ensure!(self.cluster.state().quorate(), "cluster not ready - no quorum?");
        Ok(())
    }

    pub fn require_node(&self, node: &str) -> Result<()> {
        ensure!(self.cluster.has_node(node), "no such cluster node '{node}'");
        Ok(())
    }

    /// The VM, if it is on this node.
    pub fn vm(&self, vmid: u32) -> Result<Vm> {
        match self.cluster.state().vms.get(&vmid) {
            Some(vm) if vm.node == self.node => Ok(vm.clone()),
            _ => fail!("Configuration file 'nodes/{}/qemu-server/{vmid}.conf' does not exist", self.node),
        }
    }

    pub fn node_of(&self, vmid: u32) -> Option<String> {
        self.cluster.state().vms.get(&vmid).map(|vm| vm.node.clone())
    }

    pub fn process(&self, vmid: u32) -> Option<Arc<Process>> {
        self.cluster.state().process(vmid).filter(|process| process.node == self.node)
    }

    pub fn is_running(&self, vmid: u32) -> bool {
        self.process(vmid).is_some()
    }

    /// Writes the config of a VM that is on this node, or nowhere yet.
    pub fn save(&self, vm: &Vm) -> Result<()> {
        self.alive()?;
        let file = format!("/etc/pve/nodes/{}/qemu-server/{}.conf", self.node, vm.id);
        let mut state = self.cluster.state();
        ensure!(state.quorate(), "unable to open file '{file}.tmp.{}' - Permission denied", std::process::id());
        let elsewhere = state.vms.get(&vm.id).is_some_and(|old| old.node != self.node);
        ensure!(!elsewhere, "close (rename) atomic file '{file}' failed: File exists");
        state.revision += 1;
        let saved = Vm { revision: state.revision, ..vm.as_stored() };
        state.vms.insert(vm.id, saved);
        self.cluster.publish(&state);
        Ok(())
    }

    pub fn remove_config(&self, vmid: u32) -> Result<()> {
        self.alive()?;
        let mut state = self.cluster.state();
        ensure!(state.quorate(), "failed to remove config file: Permission denied");
        state.revision += 1;
        state.vms.remove(&vmid);
        self.cluster.publish(&state);
        Ok(())
    }
}
