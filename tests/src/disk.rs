use crate::{Host, Lab, Outcome};
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::Command;

/// A file system that is quick to fill. It is mounted outside the hosts, so that it outlives a power cut.
pub struct SmallDisk(PathBuf);

impl SmallDisk {
    /// Only hosts that start later see it.
    pub fn new(lab: &Lab, name: &str) -> Self {
        let path = lab.path(&format!("{name}.disk"));
        fs::create_dir(&path).unwrap();
        let mut mount = Command::new("mount");
        Outcome::from(mount.args(["-t", "tmpfs", "-o", "size=128m", "tmpfs"]).arg(&path).output().unwrap()).ok();
        Self(path)
    }

    /// Puts a folder of the host on this disk.
    pub fn hold(&self, host: &Host<'_>, folder: &str) {
        host.run(&format!("mkdir -m 700 {0}/{folder} && ln -s {0}/{folder} {folder}", self.0.display())).ok();
    }

    pub fn fill(&self) {
        let (mut filler, block) = (File::create(self.0.join("filler")).unwrap(), vec![0; 1 << 20]);
        let error = std::iter::repeat_with(|| filler.write_all(&block)).find_map(Result::err).unwrap();
        assert_eq!(error.kind(), ErrorKind::StorageFull);
    }

    pub fn make_room(&self) {
        fs::remove_file(self.0.join("filler")).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).output();
    }
}
