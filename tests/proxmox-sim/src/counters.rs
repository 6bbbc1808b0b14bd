//! What clients asked for, and what it cost.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// HTTPS requests other than polls.
    pub api_calls: u64,
    /// Reads of a task's status or log, and questions to a guest agent.
    pub polls: u64,
    /// Runs of `qm`, `pvesh` and `pveum`.
    pub commands: u64,
    /// Cloud-init drives are not counted.
    pub disk_copies: u64,
    /// The data in those disks, without their holes.
    pub bytes_copied: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    pub total: Counts,
    /// A clone counts for the new VM.
    pub by_vmid: BTreeMap<u32, Counts>,
}

impl Counters {
    pub fn of(&self, vmid: u32) -> Counts {
        self.by_vmid.get(&vmid).copied().unwrap_or_default()
    }

    pub(crate) fn count(&mut self, vmid: Option<u32>, add: impl Fn(&mut Counts)) {
        add(&mut self.total);
        if let Some(vmid) = vmid {
            add(self.by_vmid.entry(vmid).or_default());
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    /// The node that the client talked to.
    pub via: String,
    /// Whether it came through `qm`, `pvesh` or `pveum`.
    pub command: bool,
    pub poll: bool,
    pub method: String,
    /// Without `/api2/json`.
    pub path: String,
    pub params: BTreeMap<String, String>,
    pub status: u16,
    pub error: Option<String>,
}

#[derive(Default)]
pub struct Records {
    pub counters: Counters,
    pub requests: Vec<Request>,
    pub violations: Vec<String>,
}
