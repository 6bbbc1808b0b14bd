//! Scenarios from YAML text to plan, against inventories made by hand.

mod addresses;
mod disks;
mod edits;
mod hosts;
mod lab;
mod offline;
mod spread;
mod whole;
