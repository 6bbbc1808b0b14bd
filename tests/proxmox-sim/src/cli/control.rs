//! Counters and faults for a test that runs the simulator as a program.

use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};

use clap::{Parser, ValueEnum};
use serde_json::{Value, json};

use super::Output;
use crate::cluster::{Cluster, held};
use crate::error::Result;
use crate::{Controls, Fault, Guest, Health, Matching, RequestFault, Stage, TaskFault};

/// Each command prints JSON, or nothing.
#[derive(Parser)]
#[command(name = "control", no_binary_name = true)]
enum Command {
    /// Calls, commands, copies and bytes, in all and by VMID
    Counters,
    /// Forget the counters and requests so far
    ResetCounters,
    /// Every request so far
    Requests,
    /// The requests that broke the schema
    Violations,
    /// Every task, with its log
    Tasks,
    /// The image file behind a volume
    Volume {
        node: String,
        volid: String,
    },
    /// Inject a fault into a request, and print the fault's number
    OnRequest {
        effect: RequestEffect,
        /// Without it, any request that is not a poll
        #[arg(long)]
        method: Option<String>,
        /// A part of the path
        #[arg(long, default_value = "", requires = "method")]
        path: String,
        #[arg(long, default_value_t = 1)]
        nth: usize,
        #[arg(long, default_value_t = 500)]
        status: u16,
        #[arg(long, default_value = "injected fault")]
        text: String,
    },
    /// Inject a fault into the next task of a type, such as qmclone, and print the fault's number
    OnTask {
        effect: TaskEffect,
        kind: String,
        stage: Stage,
        #[arg(long, default_value = "injected fault")]
        text: String,
    },
    /// Whether a fault has struck
    Reached {
        fault: usize,
    },
    /// Let go of what a fault holds, or disarm it
    Release {
        fault: usize,
    },
    LoseQuorum,
    RegainQuorum,
    /// Take a node or its pveproxy down, or bring it up
    Health {
        node: String,
        health: Health,
    },
    /// Make a storage full on all nodes
    Fill {
        storage: String,
    },
    /// Undo `fill`
    Unfill {
        storage: String,
    },
    /// Move a VM to another node as HA does after a failure
    Relocate {
        vmid: u32,
        node: String,
    },
    /// Set how a make-believe guest behaves
    Guest {
        /// Without it, all guests that have no setting of their own
        #[arg(long)]
        vmid: Option<u32>,
        #[command(flatten)]
        guest: GuestArguments,
    },
}

#[derive(Clone, ValueEnum)]
enum RequestEffect {
    Hold,
    HoldAnswer,
    Fail,
    DropAnswer,
}

#[derive(Clone, ValueEnum)]
enum TaskEffect {
    Hold,
    Kill,
    Fail,
    Warn,
}

/// A [`Guest`] on a command line.
#[derive(clap::Args)]
pub struct GuestArguments {
    /// Make-believe guests have no guest agent
    #[arg(long)]
    no_agent: bool,
    /// Simulated seconds until their agent answers
    #[arg(long)]
    agent_after: Option<f64>,
    /// Simulated seconds until their cloud-init has finished
    #[arg(long)]
    boot_finished_after: Option<f64>,
    /// They ignore requests to shut down
    #[arg(long)]
    ignore_shutdown: bool,
    /// The address of each of their NICs, with its prefix length
    #[arg(long)]
    address: Vec<String>,
    /// The /24 in which they otherwise claim an address
    #[arg(long)]
    dhcp_network: Option<Ipv4Addr>,
}

impl From<GuestArguments> for Guest {
    fn from(arguments: GuestArguments) -> Self {
        let usual = Self::default();
        Self {
            agent_after: arguments.agent_after.or(usual.agent_after).filter(|_| !arguments.no_agent),
            boot_finished_after: arguments.boot_finished_after.or(usual.boot_finished_after),
            honours_shutdown: !arguments.ignore_shutdown,
            addresses: arguments.address,
            dhcp_network: arguments.dhcp_network,
            ..usual
        }
    }
}

pub struct Desk {
    controls: Controls,
    faults: Mutex<Vec<Fault>>,
}

impl Desk {
    pub fn new(cluster: &Arc<Cluster>) -> Self {
        Self { controls: Controls { cluster: cluster.clone() }, faults: Mutex::default() }
    }

    pub fn run(&self, arguments: &[String]) -> Output {
        match Command::try_parse_from(arguments).map(|command| self.carry_out(command)) {
            Ok(Ok(Value::Null)) => Output::default(),
            Ok(Ok(answer)) => Output { stdout: format!("{answer}\n"), ..Output::default() },
            Ok(Err(error)) => Output { code: 1, stderr: format!("{error}\n"), ..Output::default() },
            Err(usage) => Output { code: usage.exit_code() as u8, stderr: usage.to_string(), ..Output::default() },
        }
    }

    fn number(&self, fault: Fault) -> Value {
        let mut faults = held(&self.faults);
        faults.push(fault);
        (faults.len() - 1).into()
    }

    fn fault(&self, number: usize) -> Result<Fault> {
        held(&self.faults).get(number).cloned().map_or_else(|| fail!("there is no fault {number}"), Ok)
    }

    fn carry_out(&self, command: Command) -> Result<Value> {
        let sim = &self.controls;
        if let Command::Health { node, .. } | Command::Relocate { node, .. } | Command::Volume { node, .. } = &command {
            ensure!(sim.cluster.has_node(node), "there is no node {node}");
        }
        match command {
            Command::Counters => return Ok(json!(sim.counters())),
            Command::Requests => return Ok(json!(sim.requests())),
            Command::Violations => return Ok(json!(sim.violations())),
            Command::Tasks => return Ok(json!(sim.tasks())),
            Command::Volume { node, volid } => return Ok(json!(sim.image(&node, &volid)?)),
            Command::Reached { fault } => return Ok(self.fault(fault)?.reached().into()),
            Command::OnRequest { effect, method, path, nth, status, text } => {
                let matching = method.map_or(Matching::any_call(), |method| Matching::next(&method, &path)).nth(nth);
                let effect = match effect {
                    RequestEffect::Hold => RequestFault::Hold,
                    RequestEffect::HoldAnswer => RequestFault::HoldAnswer,
                    RequestEffect::Fail => RequestFault::Fail(status, text),
                    RequestEffect::DropAnswer => RequestFault::DropAnswer,
                };
                return Ok(self.number(sim.on_request(matching, effect)));
            }
            Command::OnTask { effect, kind, stage, text } => {
                let effect = match effect {
                    TaskEffect::Hold => TaskFault::Hold,
                    TaskEffect::Kill => TaskFault::Kill,
                    TaskEffect::Fail => TaskFault::Fail(text),
                    TaskEffect::Warn => TaskFault::Warn(text),
                };
                return Ok(self.number(sim.on_task(&kind, stage, effect)));
            }
            Command::ResetCounters => sim.reset_counters(),
            Command::Release { fault } => self.fault(fault)?.release(),
            Command::LoseQuorum => sim.set_quorum(false),
            Command::RegainQuorum => sim.set_quorum(true),
            Command::Health { node, health } => sim.set_health(&node, health),
            Command::Fill { storage } => sim.set_full(&storage, true),
            Command::Unfill { storage } => sim.set_full(&storage, false),
            Command::Relocate { vmid, node } => sim.relocate(vmid, &node)?,
            Command::Guest { vmid: Some(vmid), guest } => sim.set_guest(vmid, guest.into()),
            Command::Guest { vmid: None, guest } => sim.set_default_guest(guest.into()),
        }
        Ok(Value::Null)
    }
}
