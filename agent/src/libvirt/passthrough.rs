//! The host's PCI devices, USB devices and whole disks, and who has them. libvirt lists none without udev.

use super::domains::Description;
use rustix::fs::{Mode, OFlags, major, minor};
use rustix::io::Errno;
use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use steading_model::inventory::HostDevice;

const THE_HOST: &str = "the host";

fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|entry| fs::canonicalize(entry.path()).ok())
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().into()
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

/// The sysfs folders of the disks and partitions that are mounted, swapped to, or under RAID, LVM or the like.
fn busy_blocks() -> Vec<PathBuf> {
    let (mounts, swaps) = (read("/proc/self/mountinfo"), read("/proc/swaps"));
    let is_busy = |block: &PathBuf| {
        let names = [read(block.join("dev")), format!("/dev/{}", name(block))];
        mounts.split_whitespace().chain(swaps.split_whitespace()).any(|word| names.iter().any(|name| name == word))
            || entries(block.join("holders")).next().is_some()
    };
    entries("/sys/class/block").filter(is_busy).collect()
}

/// Whether the host itself uses a whole disk. `None` if the path is not that of a disk.
pub fn host_uses(disk: &str) -> Option<bool> {
    let number = fs::metadata(disk).ok().filter(|file| file.file_type().is_block_device())?.rdev();
    let block = fs::canonicalize(format!("/sys/dev/block/{}:{}", major(number), minor(number))).ok()?;
    // The kernel knows of more, such as ZFS, but tells only those who may open the disk.
    let is_claimed =
        || matches!(rustix::fs::open(disk, OFlags::RDONLY | OFlags::EXCL, Mode::empty()), Err(Errno::BUSY));
    Some(busy_blocks().iter().any(|busy| busy.starts_with(&block)) || is_claimed())
}

pub fn devices(host_disks: &[String], domains: &[Description]) -> Vec<HostDevice> {
    let device = |name: String, host_uses_it: bool, is_in: &dyn Fn(&Description) -> bool| {
        let machine = domains.iter().find(|domain| is_in(domain)).map(|domain| domain.name.clone());
        HostDevice { name, user: machine.or(host_uses_it.then(|| THE_HOST.into())).unwrap_or_default() }
    };
    let links = entries("/sys/class/net").filter(|link| read(link.join("operstate")) == "up");
    let busy: Vec<_> = busy_blocks().into_iter().chain(links).collect();
    let pci = entries("/sys/bus/pci/devices").map(|folder| (name(&folder), folder));
    let usb = entries("/sys/bus/usb/devices")
        .filter(|folder| folder.join("idVendor").exists())
        .map(|folder| (format!("{}:{}", read(folder.join("idVendor")), read(folder.join("idProduct"))), folder));
    let passed = pci.chain(usb).map(|(name, folder)| {
        let is_in = |domain: &Description| domain.host_devices.contains(&name);
        device(name.clone(), busy.iter().any(|used| used.starts_with(&folder)), &is_in)
    });
    let disks = host_disks.iter().filter_map(|path| {
        let real = fs::canonicalize(path).ok();
        let is_in = |domain: &Description| domain.sources.iter().any(|it| fs::canonicalize(&it.location).ok() == real);
        Some(device(path.clone(), host_uses(path)?, &is_in))
    });
    passed.chain(disks).collect()
}
