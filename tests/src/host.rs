use crate::{Outcome, Process, from_runner, halting_disk};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde_json::Value;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use tempfile::TempDir;

const LIBVIRT_HOST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/lab/libvirt-host");

/// Hosts on one switch, apart from those of every other lab.
pub struct Lab(TempDir);

impl Default for Lab {
    fn default() -> Self {
        // Pools live here, and /tmp may be in memory.
        Self(tempfile::Builder::new().prefix("steading-lab-").tempdir_in("/var/tmp").unwrap())
    }
}

impl Lab {
    /// Starts a host. The first is 192.0.2.1, the second 192.0.2.2.
    pub fn host(&self, name: &'static str) -> Host<'_> {
        self.start(Host { lab: self, name, bare: false })
    }

    /// A host without libvirt.
    pub fn bare_host(&self, name: &'static str) -> Host<'_> {
        self.start(Host { lab: self, name, bare: true })
    }

    fn start<'a>(&self, host: Host<'a>) -> Host<'a> {
        host.power_on();
        fs::create_dir(host.path("")).unwrap();
        host.write("halt.img", halting_disk());
        host
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }
}

pub struct Host<'a> {
    lab: &'a Lab,
    pub name: &'static str,
    bare: bool,
}

impl Host<'_> {
    pub fn lab(&self) -> &Lab {
        self.lab
    }

    fn control(&self, verb: &str) -> Command {
        let mut command = Command::new(LIBVIRT_HOST);
        command.args([verb, self.name]).env("LAB_DIR", self.lab.0.path());
        command.env("LAB_BARE", u8::from(self.bare).to_string());
        command
    }

    pub fn power_on(&self) {
        Outcome::from(self.control("up").output().unwrap()).ok();
    }

    pub fn cut_power(&self) {
        Outcome::from(self.control("stop").output().unwrap()).ok();
    }

    /// In the folder that commands run in.
    pub fn path(&self, name: &str) -> PathBuf {
        self.lab.0.path().join(format!("{}.work", self.name)).join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn address(&self) -> String {
        let hosts = fs::read_to_string(self.lab.path(".hosts")).unwrap();
        hosts.lines().filter_map(|line| line.split_once(' ')).find(|(_, name)| *name == self.name).unwrap().0.into()
    }

    /// Of its init, as seen from outside.
    pub fn pid(&self) -> String {
        fs::read_to_string(self.lab.path(self.name).join("pid")).unwrap().split(' ').next().unwrap().into()
    }

    /// Moves this thread to the host's network for good, with the sockets, threads and processes that it makes later.
    pub fn enter_network(&self) {
        let namespace = File::open(format!("/proc/{}/ns/net", self.pid())).unwrap();
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
    }

    /// Does the work on a thread that is on the host's network.
    pub fn on_network<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        std::thread::scope(|scope| {
            let thread = scope.spawn(|| {
                self.enter_network();
                work()
            });
            thread.join().unwrap()
        })
    }

    pub(crate) fn command(&self, script: &str) -> Command {
        let mut command = self.control("exec");
        let path = format!("{}:{}", from_runner("STEADING_TEST_BIN"), std::env::var("PATH").unwrap());
        command.args(["bash", "-euo", "pipefail", "-c", script]).current_dir(self.path(""));
        command.env("PATH", path).env("STEADING_HOME", self.path("home")).env("LC_ALL", "C.UTF-8");
        for proxy in ["http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"] {
            command.env_remove(proxy);
        }
        // No test may find its way to a developer's own cloud.
        for (variable, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"OS_")) {
            command.env_remove(variable);
        }
        command
    }

    /// Runs a bash script on the host.
    pub fn run(&self, script: &str) -> Outcome {
        self.command(script).stdin(Stdio::null()).output().unwrap().into()
    }

    pub fn start(&self, command: &str) -> Process<'_> {
        Process::start(self, command)
    }

    /// Saves the spec as `s.yaml`, and applies it.
    pub fn apply(&self, spec: &str, options: &str) -> Outcome {
        self.write("s.yaml", spec);
        self.run(&format!("steading apply s.yaml --yes {options}"))
    }

    /// Each change as `ACTION KIND NAME IMPACT`.
    #[track_caller]
    pub fn plan(&self, spec: &str) -> Vec<String> {
        self.write("s.yaml", spec);
        let plan = self.run("steading plan s.yaml --json").json();
        let words =
            |change: &Value| ["action", "kind", "name", "impact"].map(|key| change[key].as_str().unwrap()).join(" ");
        plan["changes"].as_array().unwrap().iter().map(words).collect()
    }

    /// What `status --json` says of a machine.
    #[track_caller]
    pub fn machine(&self, name: &str) -> Value {
        let status = self.run("steading status --json").json();
        status["machines"].as_array().unwrap().iter().find(|machine| machine["name"] == name).unwrap().clone()
    }

    #[track_caller]
    pub fn virsh(&self, arguments: &str) -> String {
        self.run(&format!("virsh -q {arguments}")).ok()
    }

    /// The sorted lines of a script's output.
    #[track_caller]
    pub fn list(&self, script: &str) -> Vec<String> {
        let mut lines: Vec<_> =
            self.run(script).ok().lines().map(|line| line.trim().to_owned()).filter(|line| !line.is_empty()).collect();
        lines.sort();
        lines
    }

    #[track_caller]
    pub fn running(&self) -> Vec<String> {
        self.list("virsh list --name --state-running")
    }

    /// Each VM's name and UUID, from libvirt's files, so that it works while the host or libvirtd is down.
    pub fn defined(&self) -> Vec<(String, String)> {
        let read = |file: fs::DirEntry| {
            let name = file.file_name().to_str()?.strip_suffix(".xml")?.to_owned();
            let xml = fs::read_to_string(file.path()).ok()?;
            Some((name, xml.split_once("<uuid>")?.1.split_once('<')?.0.to_owned()))
        };
        let files = fs::read_dir(self.lab.path(self.name).join("etc/libvirt/qemu")).into_iter().flatten();
        let mut machines: Vec<_> = files.flatten().filter_map(read).collect();
        machines.sort();
        machines
    }

    /// Everything that Steading could change: each definition, with the running domains' IDs, and each file and link.
    #[track_caller]
    pub fn contents(&self) -> String {
        self.run(
            "for name in $(virsh list --all --name); do virsh dumpxml $name; done
             for name in $(virsh net-list --all --name); do virsh net-dumpxml $name; done
             virsh pool-list --all
             find /var/lib/libvirt /var/log/libvirt/qemu/ \\( -name dnsmasq -o -path /var/lib/libvirt/qemu \\) -prune -o \
                 \\( -name '*.log' ! -name '*.console.log' \\) -o -printf '%p %i\\n' | sort
             ls /sys/class/net",
        )
        .ok()
    }

    /// SIGKILL for the local `controller` or `agent`.
    #[track_caller]
    pub fn kill_local(&self, daemon: &str) {
        self.run(&format!(
            "pid=$(<home/local/{daemon}/pid); kill -KILL $pid; while [[ -e /proc/$pid/exe ]]; do sleep 0.01; done"
        ))
        .ok();
    }

    /// Defines a VM that is not Steading's. `devices` is XML.
    #[track_caller]
    pub fn define_foreign(&self, name: &str, devices: &str) {
        self.write(
            "foreign.xml",
            format!("<domain type='qemu'><name>{name}</name><memory unit='MiB'>32</memory><os><type>hvm</type></os><devices>{devices}</devices></domain>"),
        );
        self.virsh("define foreign.xml");
    }

    /// Starts a NAT network that is not Steading's, on `PREFIX.0/24`, with a bridge named `br-NAME`.
    #[track_caller]
    pub fn start_foreign_network(&self, name: &str, prefix: &str) {
        self.write(
            "foreign.xml",
            format!(
                "<network><name>{name}</name><forward mode='nat'/><bridge name='br-{name}' stp='off'/>
                 <ip address='{prefix}.1' netmask='255.255.255.0'><dhcp><range start='{prefix}.100' end='{prefix}.199'/>
                 <host mac='52:54:00:00:00:09' ip='{prefix}.9'/></dhcp></ip></network>"
            ),
        );
        self.virsh(&format!("'net-define foreign.xml; net-start {name}'"));
    }
}

impl Drop for Host<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = ["controller", "agent"].map(|daemon| self.path(&format!("home/local/{daemon}.log")));
            for log in logs.iter().filter(|log| log.exists()) {
                eprintln!("{}:\n{}", log.display(), fs::read_to_string(log).unwrap_or_default());
            }
        }
        let _ = self.control("down").output();
    }
}
