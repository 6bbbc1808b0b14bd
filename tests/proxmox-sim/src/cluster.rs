//! The state that all nodes share.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use serde_json::Value;

use crate::access::Access;
use crate::counters::Records;
use crate::faults::Faults;
use crate::guest::Process;
use crate::locks::Locks;
use crate::schema::Schema;
use crate::tasks::Task;
use crate::vm::Vm;
use crate::{Guest, Options};

/// Locks a mutex even after a panic elsewhere, so that a failing test can still shut the simulator down.
pub fn held<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs())
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, clap::ValueEnum)]
pub enum Health {
    #[default]
    Up,
    /// Without power: its guests and tasks die, it has no vote, and its peers answer 595 for it.
    Down,
    /// pveproxy is not running, and its peers answer 595 for it.
    ProxyStopped,
    /// pveproxy accepts connections and never answers, and its peers answer 596 for it.
    ProxyFrozen,
}

pub struct Cluster {
    pub options: Options,
    pub dir: PathBuf,
    pub schema: Option<Schema>,
    pub locks: Locks,
    pub faults: Faults,
    pub records: Mutex<Records>,
    pub started: Instant,
    stopping: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    pub vms: BTreeMap<u32, Vm>,
    /// Counts writes to VM configs.
    pub revision: u64,
    pub processes: BTreeMap<u32, Arc<Process>>,
    pub default_guest: Guest,
    pub guests: BTreeMap<u32, Guest>,
    pub tasks: Vec<Arc<Task>>,
    pub access: Access,
    pub health: BTreeMap<String, Health>,
    pub quorum_lost: bool,
    pub full_storages: BTreeSet<String>,
    pub ha_resources: BTreeSet<u32>,
    /// By kind (`pci` or `usb`) and id: one property string for each device.
    pub mappings: BTreeMap<(String, String), Vec<String>>,
    /// What pvestatd saw of each VM in its last round.
    pub statistics: BTreeMap<u32, Value>,
    pub statistics_paused: bool,
    /// The options that the next config write handles first.
    pub write_order: Vec<String>,
}

impl State {
    pub fn health(&self, node: &str) -> Health {
        self.health.get(node).copied().unwrap_or_default()
    }

    pub fn online(&self, node: &str) -> bool {
        self.health(node) != Health::Down
    }

    pub fn quorate(&self) -> bool {
        let votes = self.health.keys().filter(|node| self.online(node)).count();
        !self.quorum_lost && votes * 2 > self.health.len()
    }

    pub fn process(&self, vmid: u32) -> Option<Arc<Process>> {
        self.processes.get(&vmid).filter(|process| process.is_running()).cloned()
    }
}

impl Cluster {
    pub fn new(options: Options, dir: PathBuf, schema: Option<Schema>) -> Self {
        let state = State {
            health: options.nodes.iter().map(|node| (node.clone(), Health::Up)).collect(),
            access: Access::new(options.version),
            default_guest: options.guest.clone(),
            ..State::default()
        };
        Self {
            options,
            dir,
            schema,
            locks: Locks::default(),
            faults: Faults::default(),
            records: Mutex::default(),
            started: Instant::now(),
            stopping: AtomicBool::new(false),
            state: Mutex::new(state),
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        held(&self.state)
    }

    pub fn has_node(&self, name: &str) -> bool {
        self.options.nodes.iter().any(|node| node == name)
    }

    /// Counts from 1.
    pub fn node_id(&self, name: &str) -> usize {
        self.options.nodes.iter().position(|node| node == name).map_or(0, |index| index + 1)
    }

    /// Only ever shown: nothing listens there.
    pub fn node_address(&self, name: &str) -> String {
        format!("10.77.0.{}", self.node_id(name))
    }

    pub fn root(&self, node: &str) -> PathBuf {
        self.dir.join(node)
    }

    /// Where a node's absolute path really is.
    pub fn file(&self, node: &str, path: &str) -> PathBuf {
        self.root(node).join(path.trim_start_matches('/'))
    }

    pub fn scaled(&self, seconds: f64) -> Duration {
        Duration::from_secs_f64(seconds * self.options.time_scale)
    }

    /// Lets simulated seconds pass, or fewer if the simulator stops.
    pub fn sleep(&self, seconds: f64) {
        let end = Instant::now() + self.scaled(seconds);
        while !self.is_stopping() && Instant::now() < end {
            std::thread::sleep(end.saturating_duration_since(Instant::now()).min(Duration::from_millis(100)));
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::SeqCst)
    }

    pub fn stop(&self) {
        self.stopping.store(true, Ordering::SeqCst);
        self.options.nodes.iter().for_each(|node| self.cut_power(node));
    }

    pub fn set_health(&self, node: &str, health: Health) {
        assert!(self.has_node(node), "there is no node {node}");
        self.state().health.insert(node.to_owned(), health);
        if health == Health::Down {
            self.cut_power(node);
        }
        self.publish(&self.state());
    }

    pub fn set_quorum(&self, quorate: bool) {
        let mut state = self.state();
        state.quorum_lost = !quorate;
        self.publish(&state);
    }

    pub fn set_full(&self, storage: &str, full: bool) {
        let storages = &mut self.state().full_storages;
        if full {
            storages.insert(storage.to_owned());
        } else {
            storages.remove(storage);
        }
    }

    fn cut_power(&self, node: &str) {
        let state = self.state();
        state.tasks.iter().filter(|task| task.node == node).for_each(|task| task.kill());
        let processes: Vec<_> = state.processes.values().filter(|process| process.node == node).cloned().collect();
        drop(state);
        processes.iter().for_each(|process| process.kill());
    }
}
