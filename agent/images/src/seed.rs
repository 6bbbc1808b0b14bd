//! The disk from which cloud-init's NoCloud source, or Ignition on Proxmox, reads a machine's first-boot data.

use crate::{
    Error,
    iso9660::{self, Entry},
};
use steading_model::target::FirstBoot;

/// Far above any real cloud-init data, and far below what ISO 9660's 32-bit lengths can say.
const SIZE_LIMIT: u64 = 64 << 20;

/// An ISO 9660 image labelled `cidata`. The same data always gives the same bytes, secrets included.
pub fn iso(first_boot: &FirstBoot) -> Result<Vec<u8>, Error> {
    image(&[
        Entry { name: "meta-data", content: first_boot.meta_data.as_bytes() },
        Entry { name: "network-config", content: first_boot.network_config.as_bytes() },
        Entry { name: "user-data", content: first_boot.user_data.as_bytes() },
    ])
}

/// Ignition's `proxmoxve` provider reads `user-data`. Afterburn, which CoreOS and Flatcar run beside it, fails
/// unless the other three are there too, and its `network-config` has a list `config`.
pub fn ignition_iso(first_boot: &FirstBoot) -> Result<Vec<u8>, Error> {
    image(&[
        Entry { name: "meta-data", content: first_boot.meta_data.as_bytes() },
        Entry { name: "network-config", content: b"version: 1\nconfig: []\n" },
        Entry { name: "user-data", content: first_boot.user_data.as_bytes() },
        Entry { name: "vendor-data", content: b"#cloud-config\n{}\n" },
    ])
}

fn image(files: &[Entry]) -> Result<Vec<u8>, Error> {
    let size = files.iter().map(|file| file.content.len() as u64).sum();
    if size > SIZE_LIMIT {
        return Err(Error::SeedTooLarge { size, limit: SIZE_LIMIT });
    }
    Ok(iso9660::image("cidata", files))
}
