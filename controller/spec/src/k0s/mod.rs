//! What k0s's own files and version numbers look like.

mod config;
mod k0sctl;
mod version;

pub use config::{Config, Setting};
pub use k0sctl::{Host, k0sctl};
pub use version::Version;

/// Below it, each version has a folder with its programs and `sha256sums.txt`.
pub const RELEASES: &str = "https://github.com/k0sproject/k0s/releases/download";
