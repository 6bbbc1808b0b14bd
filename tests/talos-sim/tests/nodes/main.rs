//! The real talosctl and kubectl against simulated nodes, with nothing of Steading's in between.

mod talosctl;

use std::net::IpAddr;
use std::process::Command;
use std::time::{Duration, Instant};

use steading_talos_sim::{Machine, Options, Seed, Simulator};
use tempfile::TempDir;

const VIP: u8 = 100;

/// Node N is `nN`, at an address on loopback that ends in N.
struct Lab {
    sim: Simulator,
    folder: TempDir,
    network: String,
}

impl Lab {
    fn new() -> Self {
        let network = format!("127.{}.{}", fastrand::u8(1..128), fastrand::u8(..));
        let lab = Self { sim: Simulator::start(Options::default()).unwrap(), folder: TempDir::new().unwrap(), network };
        let vip = lab.address(VIP);
        let patch = format!("machine: {{network: {{interfaces: [{{interface: eth0, vip: {{ip: {vip}}}}}]}}}}");
        std::fs::write(lab.folder.path().join("vip.yaml"), patch).unwrap();
        lab.ok(&format!("talosctl gen config lab https://{vip}:6443 --config-patch-control-plane @vip.yaml"));
        lab
    }

    fn address(&self, node: u8) -> IpAddr {
        format!("{}.{node}", self.network).parse().unwrap()
    }

    /// Without a config's file it comes up in maintenance mode.
    fn power_on(&self, node: u8, config: Option<&str>) {
        let config = config.map(|file| std::fs::read_to_string(self.folder.path().join(file)).unwrap());
        let seed = Seed::fixed(&format!("n{node}"), self.address(node), &config.unwrap_or_default());
        self.sim.power_on(&format!("n{node}"), Machine { seed: Some(seed), ..Machine::of("v1.12.6") });
    }

    /// In the script, `on N ...` is talosctl with node N as both endpoint and node.
    fn run(&self, script: &str) -> Result<String, String> {
        let path = format!("{}:/usr/bin:/bin", Options::default().tools.unwrap().display());
        let script = format!("net={}; on() {{ talosctl -e $net.$1 -n $net.$1 \"${{@:2}}\"; }}; {script}", self.network);
        let mut command = Command::new("bash");
        command.args(["-euo", "pipefail", "-c", &script]).current_dir(&self.folder).env_clear();
        command.envs([("PATH", &*path), ("TALOSCONFIG", "talosconfig"), ("KUBECONFIG", "kubeconfig")]);
        let output = command.env("HOME", self.folder.path()).output().unwrap();
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        if output.status.success() { Ok(said) } else { Err(said) }
    }

    #[track_caller]
    fn ok(&self, script: &str) -> String {
        self.run(script).unwrap()
    }

    #[track_caller]
    fn refuses(&self, script: &str, words: &str) {
        let said = self.run(script).unwrap_err();
        assert!(said.contains(words), "{said}");
    }

    /// Repeats it until it succeeds.
    #[track_caller]
    fn soon(&self, script: &str) {
        let deadline = Instant::now() + Duration::from_secs(180);
        while let Err(said) = self.run(script) {
            assert!(Instant::now() < deadline, "{script}: {said}");
            std::thread::sleep(Duration::from_millis(200));
        }
    }

    #[track_caller]
    fn wait_until_ready(&self, node: u8) {
        self.soon(&format!("on {node} get machinestatus -o json | tr -d ' \\n' | grep 'running.*ready.:true'"));
    }

    fn found(&self, control_planes: u8) {
        (1..=control_planes).for_each(|node| self.power_on(node, Some("controlplane.yaml")));
        self.soon("on 1 bootstrap");
        (1..=control_planes).for_each(|node| self.wait_until_ready(node));
        self.ok("on 1 kubeconfig kubeconfig");
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let mut journal = self.sim.journal();
            journal.dedup_by(|a, b| a.fact == b.fact && a.node == b.node);
            journal.iter().for_each(|entry| eprintln!("{} {:?}", entry.node, entry.fact));
        }
    }
}
