//! Tests through the crate's public interface, built as one program.

mod adoption;
mod balancers;
mod clusters;
mod first_boot;
mod folder;
mod hardware;
mod ignition;
mod libvirt;
mod limits;
mod logins;
mod messages;
mod okd;
mod openstack;
mod properties;
mod proxmox;
mod rules;
mod schema;
mod upkeep;
