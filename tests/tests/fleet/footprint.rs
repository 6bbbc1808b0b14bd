//! What a process has used, by the kernel's count.

use steading_tests::Daemon;

pub const MIB: f64 = (1 << 20) as f64;
/// The unit of times in `/proc`, on every Linux.
const TICKS_PER_SECOND: f64 = 100.0;

/// Memory is in MiB.
pub struct Footprint {
    pub resident: f64,
    /// The part of that which is the program's and its libraries' own pages.
    pub from_files: f64,
    pub peak: f64,
    pub cpu_seconds: f64,
    pub bytes_written: f64,
}

impl Footprint {
    pub fn of(daemon: &Daemon<'_>) -> Self {
        Self::parse(&daemon.host.run(&format!("cd /proc/{}; cat stat status io", daemon.pid())).ok())
    }

    pub fn of_this_process() -> Self {
        let read = |file| std::fs::read_to_string(format!("/proc/self/{file}")).unwrap();
        Self::parse(&["stat", "status", "io"].map(read).concat())
    }

    fn parse(text: &str) -> Self {
        let number = |word: &str| word.parse::<f64>().unwrap();
        let field = |name: &str| {
            let line = text.lines().find_map(|line| line.strip_prefix(name)).unwrap();
            number(line.split_whitespace().next().unwrap())
        };
        // The times in user and in system mode are the 12th and 13th fields after the name.
        let times = text.split_once(") ").unwrap().1.split(' ').skip(11).take(2);
        Self {
            resident: field("VmRSS:") / 1024.0,
            from_files: field("RssFile:") / 1024.0,
            peak: field("VmHWM:") / 1024.0,
            cpu_seconds: times.map(number).sum::<f64>() / TICKS_PER_SECOND,
            bytes_written: field("write_bytes:"),
        }
    }
}
