//! A tiny guest that keeps writing numbered records to its disks, so that one lost write changes a checksum.

use crate::{Host, wait_until};

/// On the boot disk the records lie behind the boot partition. The first holds how many follow it.
const FUNCTIONS: &str = r#"
first() { if [ $1 = vda ]; then echo 16384; else echo 0; fi; }
put() { printf '%4095d\n' $3 >record; dd if=record of=/dev/$1 bs=4096 seek=$(($(first $1) + $2)) conv=fsync 2>/dev/null; }
get() { echo 3 >/proc/sys/vm/drop_caches; dd if=/dev/$1 bs=4096 skip=$(($(first $1) + $2)) count=$3 2>/dev/null; }
count() { echo $(($(get $1 0 1 | tr -d '\0') + 0)); }
verify() {
  n=$(count $1)
  [ "$(get $1 1 $n | md5sum)" = "$(seq 1 $n | awk '{ printf "%4095d\n", $1 }' | md5sum)" ] && echo $n
}
keep_writing() {
  n=$(count $1)
  while n=$((n + 1)) && put $1 $n $n && put $1 0 $n; do usleep 100000; done
}
"#;

/// Commands go through `steading ssh`, so the machine may be on any host.
pub struct Writer<'a> {
    terminal: &'a Host<'a>,
    machine: &'a str,
}

impl<'a> Writer<'a> {
    /// Writes to the boot disk, and to the first extra disk if there is one.
    #[track_caller]
    pub fn start(terminal: &'a Host<'a>, machine: &'a str) -> Self {
        let writer = Self { terminal, machine };
        writer.resume();
        writer
    }

    #[track_caller]
    fn run(&self, script: &str) -> String {
        self.terminal.write("writer.sh", format!("{FUNCTIONS}\n{script}\n"));
        // The guest makes a new host key at each boot.
        let ssh = format!("steading ssh --forget-host-key {} --", self.machine);
        wait_until("the guest answers", || self.terminal.run(&format!("{ssh} true")).code == Some(0));
        self.terminal.run(&format!("{ssh} 'cat >/tmp/$$; sh /tmp/$$' <writer.sh")).ok()
    }

    /// After a boot, goes on where the records end.
    #[track_caller]
    pub fn resume(&self) {
        self.run(
            "cd /dev; trap '' HUP; for disk in vd[ab]; do
               mkdir /tmp/$disk; (cd /tmp/$disk; keep_writing $disk) </dev/null >/dev/null 2>&1 &
             done",
        );
        self.check();
    }

    /// Fails unless the writing goes on, and every record is there. Returns the lower of the disks' counts.
    #[track_caller]
    pub fn check(&self) -> u64 {
        let counts = self.run(
            "cd /dev; for disk in vd[ab]; do
               [ -d /tmp/$disk ] || continue
               before=$(count $disk) tries=600
               while [ $(count $disk) = $before ]; do [ $((tries -= 1)) != 0 ] || exit 1; usleep 100000; done
               verify $disk || exit 2
             done",
        );
        counts.lines().map(|count| count.parse().unwrap()).min().expect("the guest has been restarted")
    }

    /// How many records `vda` or `vdb` holds, all of which must be whole. The writing need not be going on.
    #[track_caller]
    pub fn stored(&self, disk: &str) -> u64 {
        self.run(&format!("verify {disk}")).parse().unwrap()
    }
}
