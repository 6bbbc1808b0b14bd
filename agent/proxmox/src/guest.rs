//! What a running guest says: through its agent, and on its serial console.

use crate::Proxmox;
use crate::node::{Loose, Method, Node, Parameters, Result, parameters};
use crate::vm::Vm;
use crate::vm::properties::same;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use steading_driver::{DriverError, first_boot, is_usable};
use steading_model::target::{FirstBootResult, Machine, Object};
use tokio::io::DuplexStream;
use tokio::net::UnixStream;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

/// A guest with no agent running keeps one of pvedaemon's three workers busy for 3 s.
const QUESTIONS_AT_ONCE: usize = 2;
/// `status` waits this long for a guest agent, and then leaves one that was silent alone for a while.
const GLANCE_DEADLINE: Duration = Duration::from_millis(500);
const REST_AFTER_SILENCE: Duration = Duration::from_secs(60);
const CONSOLE_BUFFER: usize = 16 << 10;

pub struct Guests {
    questions: Semaphore,
    /// By VMID.
    silent_since: Mutex<BTreeMap<u32, Instant>>,
    attached: Arc<Mutex<BTreeSet<u32>>>,
}

impl Default for Guests {
    fn default() -> Self {
        Self { questions: Semaphore::new(QUESTIONS_AT_ONCE), silent_since: Mutex::default(), attached: Arc::default() }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub async fn running(proxmox: &Proxmox, machine: &Object) -> Result<Vm> {
    let vm = proxmox.existing(machine).await?;
    let status = proxmox.node.get(&vm.path("/status/current")).await?;
    let halted =
        ["paused", "suspended", "io-error", "internal-error", "guest-panicked"].contains(&&*status["qmpstatus"].text());
    if status["status"] == "running" && !halted { Ok(vm) } else { Err(DriverError::Stopped) }
}

impl Guests {
    /// Any failure means "not yet".
    async fn ask(&self, node: &Node, vmid: u32, command: &str, parameters: &Parameters) -> Option<Value> {
        let _turn = self.questions.acquire().await;
        let (place, _) = node.place_of(vmid).ok()??;
        node.call(Method::GET, &format!("/nodes/{place}/qemu/{vmid}/agent/{command}"), parameters).await.ok()
    }

    pub async fn first_boot_result(&self, node: &Node, vmid: u32) -> Option<FirstBootResult> {
        let file = self.ask(node, vmid, "file-read", &parameters([("file", &first_boot::RESULT_FILE)])).await?;
        first_boot::parse(file["content"].text().as_bytes()).ok()
    }

    /// For each NIC.
    pub async fn addresses(&self, node: &Node, vm: &Vm, machine: &Machine) -> Vec<Vec<IpAddr>> {
        by_nic(node, machine, &self.interfaces(node, vm).await.unwrap_or_default())
    }

    /// As [`Self::addresses`], but never slow.
    pub async fn glance(&self, node: &Node, vm: &Vm, machine: &Machine) -> Vec<Vec<IpAddr>> {
        lock(&self.silent_since).retain(|_, since| since.elapsed() < REST_AFTER_SILENCE);
        let mut interfaces = None;
        if !lock(&self.silent_since).contains_key(&vm.vmid) {
            interfaces = timeout(GLANCE_DEADLINE, self.interfaces(node, vm)).await.ok().flatten();
            if interfaces.is_none() {
                lock(&self.silent_since).insert(vm.vmid, Instant::now());
            }
        }
        by_nic(node, machine, &interfaces.unwrap_or_default())
    }

    async fn interfaces(&self, node: &Node, vm: &Vm) -> Option<Value> {
        if !same(vm.properties("agent").main(), "1") {
            return None;
        }
        let mut answer = self.ask(node, vm.vmid, "network-get-interfaces", &Parameters::new()).await?;
        lock(&self.silent_since).remove(&vm.vmid);
        answer.get_mut("result").map(Value::take)
    }

    /// QEMU serves one client, so the socket is held only while someone is attached.
    pub async fn console(&self, node: &Node, vm: &Vm) -> Result<DuplexStream> {
        let (vmid, refused) = (vm.vmid, |why: String| Err(DriverError::Failed(why)));
        if vm.node != node.members()?.name {
            return refused(format!("VM {vmid} is on the node {}, whose agent is needed for its console", vm.node));
        }
        if vm.live.get("serial0").is_none_or(|port| port != "socket") {
            return refused("the machine has no serial console".into());
        }
        // A second client would hear nothing, and what it typed would reach the guest later.
        let path = node.options.path(&format!("/var/run/qemu-server/{vmid}.serial0"));
        if has_client(&path.to_string_lossy()) || !lock(&self.attached).insert(vmid) {
            return refused("someone is attached to the console already, here or in the web interface".into());
        }
        let (attached, socket) = (self.attached.clone(), UnixStream::connect(&path).await);
        let (ours, theirs) = tokio::io::duplex(CONSOLE_BUFFER);
        let failure = socket.as_ref().err().map(|error| format!("cannot open {}: {error}", path.display()));
        tokio::spawn(async move {
            if let Ok(mut socket) = socket {
                let ((mut keys, mut screen), (mut output, mut input)) = (tokio::io::split(ours), socket.split());
                tokio::select! {
                    _ = tokio::io::copy(&mut keys, &mut input) => {}
                    _ = tokio::io::copy(&mut output, &mut screen) => {}
                }
            }
            lock(&attached).remove(&vmid);
        });
        failure.map_or(Ok(theirs), refused)
    }
}

/// The kernel lists the server's end of each connection under the socket's path.
fn has_client(path: &str) -> bool {
    const CONNECTED: &str = "03";
    let sockets = std::fs::read_to_string("/proc/net/unix").unwrap_or_default();
    sockets.lines().any(|line| line.ends_with(&format!(" {path}")) && line.split_whitespace().nth(5) == Some(CONNECTED))
}

/// What the guest agent says of each NIC; failing that, what the node has learnt from the guest's traffic.
fn by_nic(node: &Node, machine: &Machine, interfaces: &Value) -> Vec<Vec<IpAddr>> {
    let neighbours = std::fs::read_to_string(node.options.path("/proc/net/arp")).unwrap_or_default();
    let of_nic = |mac: &str| {
        let own = interfaces.items().iter().filter(|found| found["hardware-address"].text().eq_ignore_ascii_case(mac));
        let told = own.flat_map(|found| found["ip-addresses"].items()).map(|address| address["ip-address"].text());
        let mut addresses: Vec<IpAddr> = told.filter_map(|text| text.parse().ok()).filter(is_usable).collect();
        if addresses.is_empty() {
            let heard = neighbours.lines().filter(|line| line.split_whitespace().nth(3) == Some(mac));
            addresses.extend(heard.filter_map(|line| line.split(' ').next()?.parse().ok()).filter(is_usable));
        }
        addresses.sort();
        addresses
    };
    machine.nics.iter().map(|nic| of_nic(&nic.mac)).collect()
}
