//! The files that `openshift-install create ignition-configs` writes. No mistake quotes them.

mod ignition;
mod kubeconfig;

pub use ignition::{Expiry, Ignition};
pub use kubeconfig::Kubeconfig;

use x509_parser::pem::Pem;

pub const API_PORT: u16 = 6443;
/// Where nodes fetch their configs at first boot.
pub const CONFIG_PORT: u16 = 22623;

/// The DER of each block whose label ends so.
fn pem_blocks(text: &[u8], label: &str) -> Vec<Vec<u8>> {
    let blocks = Pem::iter_from_buffer(text).map_while(Result::ok);
    blocks.filter(|block| block.label.ends_with(label)).map(|block| block.contents).collect()
}
