//! What runs when a VM is started: a make-believe guest, or a real QEMU.

mod cloud_init;
mod qemu;
mod serial;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::call::Call;
use crate::error::Result;
use crate::vm::Vm;

const BOOT_FINISHED: &str = "/var/lib/cloud/instance/boot-finished";
const RESULT: &str = "/run/cloud-init/result.json";

/// How a make-believe guest behaves. Times are simulated seconds since its start, and `None` is never.
#[derive(Debug, Clone, PartialEq)]
pub struct Guest {
    pub agent_after: Option<f64>,
    /// When cloud-init's `boot-finished` and `result.json` appear.
    pub boot_finished_after: Option<f64>,
    /// What `result.json` lists, such as `('scripts-user', RuntimeError('…'))`.
    pub cloud_init_errors: Vec<String>,
    /// Some distributions switch the agent's file commands off.
    pub allows_file_read: bool,
    pub honours_shutdown: bool,
    /// Such as `192.0.2.5/24`, one for each NIC in order.
    pub addresses: Vec<String>,
    /// Without `addresses`, the first NIC gets an address in this /24 that follows from the VMID.
    pub dhcp_network: Option<Ipv4Addr>,
}

impl Default for Guest {
    /// It has no address, so that no client tries to reach one that the test did not choose.
    fn default() -> Self {
        Self {
            agent_after: Some(8.0),
            boot_finished_after: Some(12.0),
            cloud_init_errors: Vec::new(),
            allows_file_read: true,
            honours_shutdown: true,
            addresses: Vec::new(),
            dhcp_network: None,
        }
    }
}

pub struct Process {
    pub node: String,
    pub started: Instant,
    /// The agent's channel is made at the start, or not at all.
    has_channel: bool,
    body: Body,
}

enum Body {
    MakeBelieve(serial::Echo),
    Real(qemu::Qemu),
}

impl Process {
    pub fn is_running(&self) -> bool {
        match &self.body {
            Body::MakeBelieve(serial) => serial.is_open(),
            Body::Real(qemu) => qemu.is_running(),
        }
    }

    pub fn kill(&self) {
        match &self.body {
            Body::MakeBelieve(serial) => serial.close(),
            Body::Real(qemu) => qemu.kill(),
        }
    }

    pub fn require_make_believe(&self, action: &str) -> Result<()> {
        ensure!(matches!(self.body, Body::MakeBelieve(_)), "the simulator cannot {action} a running real guest");
        Ok(())
    }

    /// Whether the process grew the drive's image itself, as QEMU must while it holds it.
    pub fn grow(&self, drive: &str, size: u64) -> Result<bool> {
        let Body::Real(qemu) = &self.body else { return Ok(false) };
        qemu.monitor("block_resize", json!({"device": format!("drive-{drive}"), "size": size})).map(|_| true)
    }
}

impl Call {
    /// `started` is earlier than now for a guest that arrives by migration.
    pub fn launch(&self, vm: &Vm, started: Instant) -> Result<()> {
        self.alive()?;
        let sockets = self.cluster.file(&self.node, "/var/run/qemu-server");
        let body = if self.cluster.options.real_guests {
            Body::Real(qemu::Qemu::start(self, vm, &sockets)?)
        } else {
            let socket = (vm.get("serial0") == Some("socket")).then(|| sockets.join(format!("{}.serial0", vm.id)));
            Body::MakeBelieve(serial::Echo::open(socket)?)
        };
        let process = Arc::new(Process { node: self.node.clone(), started, has_channel: vm.has_agent(), body });
        self.cluster.state().processes.insert(vm.id, process.clone());
        // The node may have lost power meanwhile.
        self.alive().inspect_err(|_| process.kill())
    }

    fn guest(&self, vmid: u32) -> Guest {
        let state = self.cluster.state();
        state.guests.get(&vmid).unwrap_or(&state.default_guest).clone()
    }

    /// Whether the guest powered off within the time-out.
    pub fn power_down(&self, vmid: u32, process: &Process, timeout: f64) -> Result<bool> {
        if let Body::Real(qemu) = &process.body {
            qemu.power_down(process.has_channel)?;
            return self.wait_for(Duration::from_secs_f64(timeout), || !qemu.is_running());
        }
        if !self.guest(vmid).honours_shutdown {
            return self.wait_for(self.cluster.scaled(timeout), || !process.is_running());
        }
        self.spend(timeout.min(2.0))?;
        process.kill();
        Ok(true)
    }

    /// The guest agent's answer to a command. `file-read` stands for opening, reading and closing a file.
    pub fn ask_agent(&self, vm: &Vm, process: &Process, command: &str) -> Result<Value> {
        if let Body::Real(qemu) = &process.body {
            return if command == "file-read" { qemu.read_file(self.need("file")?) } else { qemu.ask_agent(command) };
        }
        let guest = self.guest(vm.id);
        let reached =
            |time: Option<f64>| time.is_some_and(|time| process.started.elapsed() >= self.cluster.scaled(time));
        if !process.has_channel || !reached(guest.agent_after) {
            self.spend(3.0)?;
            fail!("QEMU guest agent is not running");
        }
        match command {
            "network-get-interfaces" => Ok(interfaces(vm, &guest)),
            "file-read" => {
                let file = self.need("file")?;
                ensure!(guest.allows_file_read, "Agent error: Command guest-file-open has been disabled");
                ensure!(
                    [BOOT_FINISHED, RESULT].contains(&file) && reached(guest.boot_finished_after),
                    "Agent error: failed to open file '{file}' (mode: 'r'): No such file or directory"
                );
                let result = json!({"v1": {"datasource": "DataSourceNoCloud", "errors": guest.cloud_init_errors}});
                Ok(if file == RESULT { format!("{result:#}\n").into() } else { "12.34 - done\n".into() })
            }
            _ => Ok(json!({})),
        }
    }
}

fn interfaces(vm: &Vm, guest: &Guest) -> Value {
    let leased = guest.dhcp_network.map(|network| {
        let [a, b, c, _] = network.octets();
        format!("{a}.{b}.{c}.{}/24", 2 + vm.id % 250)
    });
    let mut addresses = guest.addresses.iter().cloned().chain(leased.filter(|_| guest.addresses.is_empty()));
    let mut all = vec![interface("lo", "00:00:00:00:00:00", ["127.0.0.1/8".to_owned(), "::1/128".to_owned()])];
    for (position, (_, nic)) in vm.nics().iter().enumerate() {
        let mac = nic.mac.to_ascii_lowercase();
        let bits = u128::from_str_radix(&mac.replace(':', ""), 16).unwrap_or(0) ^ (2 << 40);
        let link_local = (0xfe80 << 112) | (bits >> 24 << 40) | (0xfffe << 24) | (bits & 0xff_ffff);
        let link_local = format!("{}/64", std::net::Ipv6Addr::from(link_local));
        all.push(interface(&format!("eth{position}"), &mac, addresses.next().into_iter().chain([link_local])));
    }
    all.into()
}

fn interface(name: &str, mac: &str, addresses: impl IntoIterator<Item = String>) -> Value {
    let describe = |cidr: String| {
        let (address, prefix) = cidr.split_once('/').unwrap_or((&cidr, "24"));
        let kind = if address.contains(':') { "ipv6" } else { "ipv4" };
        json!({"ip-address": address, "ip-address-type": kind, "prefix": prefix.parse::<u8>().ok()})
    };
    let statistics = json!({
        "rx-bytes": 0, "rx-dropped": 0, "rx-errs": 0, "rx-packets": 0,
        "tx-bytes": 0, "tx-dropped": 0, "tx-errs": 0, "tx-packets": 0,
    });
    let addresses: Vec<_> = addresses.into_iter().map(describe).collect();
    json!({"name": name, "hardware-address": mac, "ip-addresses": addresses, "statistics": statistics})
}
