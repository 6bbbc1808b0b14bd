//! The stated limits. `docs/limits.md` lists them for users.

use std::ops::RangeInclusive;
use steading_model::{GIB, MIB};

pub use steading_yaml::limits::EXPANSION_BYTES;

pub const SPEC_BYTES: u64 = 4 * MIB;

pub const MACHINES: usize = 10_000;
/// Of one machine, the first included.
pub const NICS: usize = 16;
pub const EXTRA_DISKS: usize = 20;
/// As many USB devices as Proxmox takes.
pub const DEVICES: usize = 14;
/// Tags, ignored keys or Proxmox options.
pub const LISTED: usize = 64;
pub const SECURITY_RULES: usize = 1000;
pub const OPTION_BYTES: usize = 1024;
/// The ownership mark shares Proxmox's 8 KiB.
pub const DESCRIPTION_BYTES: usize = 3900;
/// Higher ones are for the VMs that Steading keeps for itself.
pub const VMIDS: RangeInclusive<u32> = 100..=799_999_999;
pub const VLANS: RangeInclusive<u32> = 1..=4094;
pub const MTUS: RangeInclusive<u32> = 576..=65_520;
pub const CPUS: u32 = 1024;
/// Less than this holds no kernel, so it is a mistaken unit.
pub const LEAST_MEMORY: u64 = 16 * MIB;
/// Small enough that all the disks of all the machines add up within 64 bits.
pub const SIZE: u64 = 64 * 1024 * GIB;
/// The length of a virtio disk's serial number.
pub const DISK_NAME: usize = 20;
/// One DNS label.
pub const PLATFORM_NAME: usize = 63;

/// Every machine's record holds its own copy.
pub const STYLESHEET_BYTES: u64 = 32 << 10;
pub const CONTENT_BYTES: u64 = MIB;
pub const DOCUMENTS_BYTES: u64 = 32 * MIB;
/// A level of a document takes three levels of protobuf, whose decoder stops at 100.
pub const DOCUMENT_NESTING: usize = 24;

/// For one machine. A step costs about one unit, as do 64 bytes of data.
pub const TEMPLATE_FUEL: u64 = 1_000_000;
/// How much text templates and secrets may give one machine.
pub const FILLED_BYTES: u64 = MIB;
