//! The end-to-end lab: real libvirt hosts in namespaces with no uplink, driven by the commands that users type and
//! checked with `virsh`.

mod cluster;
mod daemon;
mod disk;
mod host;
mod network;
pub mod openstack;
mod outcome;
mod process;
pub mod proxmox;
mod stacks;
pub mod talos;
pub mod timings;
mod web;
mod writer;

pub use cluster::{Cluster, Reach};
pub use daemon::Daemon;
pub use disk::SmallDisk;
pub use host::{Host, Lab};
pub use outcome::Outcome;
pub use process::Process;
pub use web::WebServer;
pub use writer::Writer;

use std::time::{Duration, Instant};

/// In seconds: far more than anything takes, also on a busy machine that emulates its guests.
const PATIENCE: u64 = 300;

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(setting("STEADING_PATIENCE", PATIENCE));
    loop {
        let asked = Instant::now();
        if condition() {
            return;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        // A costly question would otherwise take the cores from what it waits for.
        std::thread::sleep((2 * asked.elapsed()).clamp(Duration::from_millis(50), Duration::from_millis(250)));
    }
}

/// The path of a guest image that `tests/run` has built: `tiny` or `cloud`.
pub fn guest_image(kind: &str) -> String {
    format!("{}/{kind}.qcow2", from_runner("STEADING_TEST_IMAGES"))
}

/// The path of `steading` or `steading-agent`.
pub fn program(name: &str) -> String {
    format!("{}/{name}", from_runner("STEADING_TEST_BIN"))
}

/// A number that the environment may override.
pub fn setting(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{variable} is no number")))
}

fn from_runner(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set; use `tests/run`"))
}

/// A raw disk whose boot sector halts. Such a guest starts like any other, and then costs no CPU time.
pub fn halting_disk() -> Vec<u8> {
    let mut disk = vec![0; 1 << 20];
    // cli; hlt; jump back to hlt
    disk[..4].copy_from_slice(&[0xfa, 0xf4, 0xeb, 0xfd]);
    // The type of a first partition, without which Glance refuses the disk.
    disk[450] = 0x83;
    disk[510..512].copy_from_slice(&[0x55, 0xaa]);
    disk
}

/// A spec of stack `s` whose machines boot `halt.img`. `rest` has its `machines` and whatever else it needs.
pub fn halting_spec(rest: &str) -> String {
    format!(
        "version: 1\nname: s\nimages: {{halt: halt.img}}\npools: {{p: {{path: /var/lib/libvirt/p}}}}\n\
         defaults: {{image: halt, storage: p, memory: 32MiB, disk: 8MiB, ready: started}}\n{rest}\n"
    )
}

/// A spec of stack `s` whose machines boot the tiny guest.
pub fn tiny_spec(machines: &str) -> String {
    format!(
        "version: 1\nname: s\nimages: {{tiny: {}}}\ndefaults: {{image: tiny, memory: 128MiB, disk: 1GiB, user: root, ready: ssh}}\n{machines}\n",
        guest_image("tiny")
    )
}
