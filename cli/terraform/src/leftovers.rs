//! Why a kind of resource stays in Terraform.

use crate::state::Resource;
use crate::{links, proxmox};

/// By how the kind begins.
const REASONS: [(&[&str], &str); 7] = [
    (&["proxmox_lxc", "proxmox_virtual_environment_container"], "Steading runs no containers"),
    (&["openstack_lb_"], "load balancers are not adopted; `load_balancers` makes new ones"),
    (&["openstack_images_"], "servers do not need their image once they run; `images` can name it"),
    (&["talos_image_factory_"], "a cluster's `extensions` and `kernel_args` make its schematic"),
    (&["talos_"], "no imported cluster has it"),
    (&["tls_private_key", "openstack_compute_keypair"], "no imported machine is known to accept this key"),
    (&["local_file", "local_sensitive_file"], "it is a file on your computer, which Terraform deletes with it"),
];

pub fn reason(resource: &Resource) -> &'static str {
    let listed = REASONS.iter().find(|(kinds, _)| kinds.iter().any(|kind| resource.kind.starts_with(kind)));
    match listed {
        _ if resource.is_data => "a data source owns nothing",
        _ if proxmox::is_template(resource) => "it is a template; `images` can name it",
        Some((_, reason)) => reason,
        None if links::link(resource).is_some() => "no imported machine needs it",
        None => "Steading has nothing like it",
    }
}
