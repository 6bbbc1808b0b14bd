//! Scenarios from YAML text to plan, against inventories made by hand.

mod addresses;
mod cloud;
mod clusters;
mod commands;
mod configs;
mod crossing;
mod devices;
mod disks;
mod drain;
mod drift;
mod edits;
mod hosts;
mod k0s;
mod lab;
mod labels;
mod libvirt;
mod moves;
mod offline;
mod okd;
mod proxmox;
mod restarts;
mod routes;
mod spread;
mod stories;
mod turns;
mod whole;
