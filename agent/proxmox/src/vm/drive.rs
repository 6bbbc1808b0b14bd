//! One entry of a config that names a volume.

use super::properties::{Properties, family};

pub const BUSES: [&str; 4] = ["scsi", "virtio", "sata", "ide"];

#[derive(Debug, Clone)]
pub struct Drive {
    /// The config's key, such as `scsi0` or `unused1`.
    pub slot: String,
    pub properties: Properties,
}

impl Drive {
    pub fn parse(slot: &str, text: &str) -> Option<Self> {
        let is_drive = BUSES.contains(&family(slot)) || ["efidisk", "tpmstate", "unused"].contains(&family(slot));
        (is_drive && family(slot) != slot)
            .then(|| Self { slot: slot.into(), properties: Properties::parse(slot, text) })
    }

    /// A volume ID, a path on the host, or `none`.
    pub fn volume(&self) -> &str {
        self.properties.main()
    }

    /// Empty unless it is a volume.
    pub fn storage(&self) -> &str {
        self.volume().split_once(':').filter(|_| !self.volume().starts_with('/')).map_or("", |(storage, _)| storage)
    }

    pub fn serial(&self) -> &str {
        self.properties.get("serial").unwrap_or_default()
    }

    pub fn is_attached(&self) -> bool {
        family(&self.slot) != "unused"
    }

    pub fn is_cdrom(&self) -> bool {
        self.properties.get("media") == Some("cdrom")
    }

    /// Proxmox's own.
    pub fn is_cloud_init(&self) -> bool {
        self.is_cdrom() && self.name().split('.').next().is_some_and(|stem| stem.ends_with("-cloudinit"))
    }

    /// The guest sees it as a disk.
    pub fn is_disk(&self) -> bool {
        BUSES.contains(&family(&self.slot)) && !self.is_cdrom()
    }

    fn name(&self) -> &str {
        self.volume().rsplit([':', '/']).next().unwrap_or_default()
    }

    /// Proxmox deletes it with the VM of this ID.
    pub fn belongs_to(&self, vmid: u32) -> bool {
        // On file storages the folder decides, and the file can have any name.
        let folder = self.volume().rsplit([':', '/']).nth(1).filter(|_| self.volume().contains('/'));
        let by_name = self.name().split('-').nth(1);
        let owner = folder.and_then(|folder| folder.parse().ok()).or_else(|| by_name?.parse().ok());
        !self.storage().is_empty() && owner == Some(vmid)
    }

    pub fn is_base(&self) -> bool {
        self.name().starts_with("base-")
    }

    /// It cannot be read without its base. A clone on LVM-thin can, and has a plain name.
    pub fn is_linked(&self) -> bool {
        self.volume().contains("base-") && !self.is_base()
    }

    pub fn is_qcow2(&self) -> bool {
        self.name().ends_with(".qcow2")
    }

    pub fn size(&self) -> u64 {
        let text = self.properties.get("size").unwrap_or_default();
        let digits = text.trim_end_matches(['K', 'M', 'G', 'T']);
        let power = ["K", "M", "G", "T"].iter().position(|unit| text.ends_with(unit)).map_or(0, |index| index + 1);
        (digits.parse::<f64>().unwrap_or(0.0) * (1u64 << (10 * power)) as f64) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_owner_and_the_base_are_read_from_every_kind_of_volume_name() {
        for (volume, linked) in [
            ("dir:101/vm-101-disk-0.qcow2", false),
            ("dir:101/my-7-data.raw", false),
            ("dir:9000/base-9000-disk-0.qcow2/101/vm-101-disk-0.qcow2", true),
            ("local-lvm:vm-101-disk-0", false),
            ("zfs:base-9000-disk-0/vm-101-disk-0", true),
        ] {
            let drive = Drive::parse("scsi0", &format!("{volume},size=1536M")).unwrap();
            assert_eq!(
                (drive.belongs_to(101), drive.belongs_to(9000), drive.is_linked()),
                (true, false, linked),
                "{volume}"
            );
            assert_eq!(drive.size(), 1536 << 20);
        }
        assert!(!Drive::parse("scsi1", "/dev/disk/by-path/pci-101-00:1f").unwrap().belongs_to(101));
        assert!(Drive::parse("scsihw", "lsi").is_none());
    }
}
