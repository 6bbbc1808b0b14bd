//! Watches the link under a migration.
//!
//! libvirt has many words for a broken link, and may have none: QEMU waits for the answer to a disk write without
//! any limit, and libvirt waits for QEMU. So a second connection to the new host is kept as a witness.

use crate::libvirt::Fault;
use serde_json::{Value, json};
use steading_driver::DriverError;
use virt::connect::Connect;
use virt::domain::Domain;
use virt::error::Error;

/// Seconds, and tries. It gives up a little sooner than libvirt's own connection, which takes 30 s.
const KEEPALIVE: (i32, u32) = (4, 4);
/// How libvirt names the block nodes through which QEMU writes the new host's disks.
const MIRROR_PREFIX: &str = "migration-";

pub struct Witness(Connect);

/// Worth another attempt.
fn out_of_reach(error: Error) -> Fault {
    DriverError::Unavailable(format!("the new host is out of reach: {}", error.message())).into()
}

impl Witness {
    pub fn call(uri: &str) -> Result<Self, Fault> {
        let connection = Connect::open(Some(uri)).map_err(out_of_reach)?;
        let _ = connection.set_keep_alive(KEEPALIVE.0, KEEPALIVE.1);
        Ok(Self(connection))
    }

    pub fn check(&self) -> Result<(), Fault> {
        self.0.lib_version().map(drop).map_err(out_of_reach)
    }
}

/// Closes the connections of the disks' mirrors, so that the migration fails as it would after a reset.
pub fn give_up(domain: &Domain) {
    let ask = |command: Value| domain.qemu_monitor_command(&command.to_string(), 0);
    let listed = ask(json!({"execute": "query-yank"})).ok().and_then(|text| serde_json::from_str::<Value>(&text).ok());
    let is_mirror = |it: &&Value| it["node-name"].as_str().is_some_and(|name| name.starts_with(MIRROR_PREFIX));
    // One at a time, since a mirror that has just ended would fail the command for all.
    for mirror in listed.iter().filter_map(|answer| answer["return"].as_array()).flatten().filter(is_mirror) {
        if let Err(error) = ask(json!({"execute": "yank", "arguments": {"instances": [mirror]}})) {
            tracing::warn!("cannot end a disk's mirror: {}", error.message());
        }
    }
}
