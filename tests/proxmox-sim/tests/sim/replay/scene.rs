//! The recorded cluster, and what was done to it other than through the API.

use std::process::Command;

use serde_json::{Value, json};
use steading_proxmox_sim::{Guest, Health, Options, Simulator, Stage, Storage, TaskFault, Version};

use super::{Replay, Verdict, text};
use crate::lab::wait_until;

pub fn recorded_cluster(version: Version) -> Simulator {
    let storages = [
        Storage::dir("local", "/var/lib/vz").content("iso,vztmpl,snippets,import"),
        Storage::dir("local-dir", "/var/lib/fast").content("images"),
        Storage::dir("shared", "/mnt/shared").content("images,import,snippets").shared(),
    ];
    let options = Options {
        storages: storages.map(|storage| storage.capacity(270_553_174_016)).into(),
        bridges: vec!["vmbr1".to_owned()],
        cpus: 2,
        memory: 25_273_536_512,
        time_scale: 0.05,
        ..Options::new(version, &["pve1", "pve2"])
    };
    let sim = Simulator::start(options).unwrap();
    assert!(sim.checks_schema());
    sim.pause_statistics(true);
    sim
}

pub fn reason_to_skip(request: &Value) -> Option<&'static str> {
    let url = text(&request["url"]);
    if request["method"] == "GET" && url.ends_with("/cloudinit") {
        return Some("listing changed cloud-init options is not simulated");
    }
    let endpoints = [
        ("/termproxy", "the console through the API is not simulated"),
        ("/agent/exec", "running commands in a guest is not simulated"),
        ("/agent/get-host-name", "this question to the guest agent is not simulated"),
        ("/cloudinit/dump", "showing generated cloud-init data is not simulated"),
        ("/upload", "uploads are not simulated"),
        ("/download-url", "downloads are not simulated"),
        ("/cluster/replication", "replication is not simulated"),
    ];
    endpoints.iter().find(|(part, _)| url.contains(part)).map(|(_, reason)| *reason)
}

const RACE: &str = "two simultaneous clones with one newid";

/// On version 8 the second clone came late enough to be refused at once, which needs no staging.
pub fn wins_race(step: &Value, later: &[Value]) -> bool {
    step["note"] == RACE && loses_race(&later[0])
}

pub fn loses_race(step: &Value) -> bool {
    step["note"] == RACE && text(&step["task"]["final_status"]["exitstatus"]).contains("timeout")
}

impl Replay {
    /// Leaves behind the file that a skipped upload or download made.
    pub fn stand_in_for(&self, step: &Value) {
        if step["task"]["final_status"]["exitstatus"] == "OK" {
            let node = text(&step["request"]["url"]).split('/').nth(4).unwrap();
            for line in step["task"]["log"].as_array().unwrap().iter().map(text) {
                let downloaded = line.strip_prefix("downloading ").and_then(|rest| rest.split(" to /").nth(1));
                if let Some(file) = line.strip_prefix("target file: /").or(downloaded) {
                    std::fs::write(self.sim.root(node).join(file), vec![0; 1 << 20]).unwrap();
                }
            }
        }
    }

    /// Settles what was a matter of time or chance in the recording.
    pub fn prepare_for(&mut self, step: &Value, later: &[Value]) {
        let (url, time) = (text(&step["request"]["url"]), step["t"].as_f64().unwrap_or(0.0));
        if url.ends_with("/status/start") {
            self.started_at = Some(time);
        }
        let booted = self.started_at.is_none_or(|start| time - start > 8.0).then_some(0.0);
        let addresses = vec!["192.0.2.50/24".to_owned()];
        let guest = Guest { agent_after: booted, boot_finished_after: booted, addresses, ..Guest::default() };
        self.sim.set_default_guest(Guest { honours_shutdown: false, ..guest });

        match text(&step["note"]) {
            _ if url.contains("/cluster/resources") => self.sim.gather_statistics(),
            "root token sets serial1" => self.sim.order_next_write(&["serial1"]),
            "one option fails late" => {
                let after = later[0]["response"]["json"]["data"].as_array().unwrap();
                let kept = after.iter().filter(|entry| entry.get("pending").is_some()).map(|entry| text(&entry["key"]));
                self.sim.order_next_write(&kept.chain(["ide3"]).collect::<Vec<_>>());
            }
            "create with start=1 where the start fails" if later[0]["response"].to_string().contains("RUNNING") => {
                self.unfinished = Some(self.sim.on_task("qmstart", Stage::Begun, TaskFault::Hold));
            }
            "tasks" => wait_until("the start that a create began", || self.unfinished.is_some() || self.sim.is_idle()),
            note if note.starts_with("pveproxy on the peer is not running") => {
                self.sim.set_health("pve2", Health::ProxyStopped);
            }
            _ => {}
        }
    }

    /// A step that is no request.
    pub fn event(&mut self, step: &Value) -> Verdict {
        let (note, shell, sim) = (text(&step["note"]), text(&step["shell"]), &self.sim);
        match note {
            _ if ["pveum ", "qm ", "pvesh "].iter().any(|tool| shell.starts_with(tool)) => return self.command(step),
            "storages" => {}
            "disk image with 32 MiB of data" => {
                let image = sim.root("pve1").join("mnt/shared/import/base.qcow2");
                let created =
                    Command::new("qemu-img").args(["create", "-q", "-f", "qcow2"]).arg(image).arg("128M").status();
                assert!(created.unwrap().success());
            }
            "write a snippet on the node" => {
                std::fs::write(
                    sim.root("pve1").join("var/lib/vz/snippets/nope.yaml"),
                    "#cloud-config\nhostname: custom\n",
                )
                .unwrap();
            }
            "leftover cloud-init volume" => {
                for name in ["vm-122-cloudinit.qcow2", "vm-122-disk-0.qcow2"] {
                    let params = [("vmid", "122"), ("filename", name), ("size", "4M")];
                    sim.api("POST", "/nodes/pve1/storage/local-dir/content", &params).unwrap();
                }
            }
            _ if note.contains("flock on /var/lock/qemu-server/lock-9000") => {
                self.locks = vec![sim.hold_vm_lock("pve1", 9000).unwrap()];
            }
            _ if note.contains("flock on /var/lock/pve-manager/pve-storage-local-dir") => {
                self.locks = vec![sim.hold_storage_lock("pve1", "local-dir").unwrap()];
            }
            "hold the cluster lock of the shared storage" => {
                self.locks.push(sim.hold_storage_lock("pve1", "shared").unwrap())
            }
            "release" => self.locks.clear(),
            "worker dies (as in a crash)" => sim.kill_task(text(&self.open[0].upid)),
            "pveproxy on pve2 is frozen" => {
                // VM 120 reads back with options from a write that is in no recording.
                let unrecorded = [("description", "x"), ("numa", "1"), ("onboot", "1"), ("tablet", "0")];
                let count = if sim.api("GET", "/version", &[]).unwrap()["release"] == "8.4" { 4 } else { 1 };
                sim.api("PUT", "/nodes/pve1/qemu/120/config", &unrecorded[..count]).unwrap();
                sim.gather_statistics();
                sim.set_health("pve2", Health::ProxyFrozen);
            }
            "take pve2 off the network" => sim.set_health("pve2", Health::Down),
            "TLS material" => return self.cluster_files(text(&step["stdout"])),
            _ if shell.contains("cloudinit") => {
                return Verdict::Skipped("a make-believe guest's cloud-init drive stays blank");
            }
            _ if shell.contains("serial0") => {
                return Verdict::Skipped("needs a guest's shell; the socket has its own test");
            }
            _ if shell.contains("grep -c backing") => {
                return Verdict::Skipped("looks at files; volumes have their own tests");
            }
            _ if note.contains("idle connection") => return Verdict::Skipped("not an exchange; it has its own test"),
            _ if step["observed"].get("sent").or(step["observed"].get("url")).is_some() => {
                return Verdict::Skipped("the console through the API is not simulated");
            }
            _ => panic!("nothing is known about {}", self.label),
        }
        Verdict::Scene
    }

    /// Runs the recorded command line with only the node's own tools in the path.
    fn command(&mut self, step: &Value) -> Verdict {
        let root = self.sim.root(text(&step["on"]));
        let path = std::env::join_paths([root.join("usr/sbin"), root.join("usr/bin")]).unwrap();
        let output = Command::new("/bin/sh").args(["-c", text(&step["shell"])]).env("PATH", path).output().unwrap();
        let parsed = |printed: &str| serde_json::from_str(printed).unwrap_or(Value::from(printed));
        let (stdout, stderr) =
            (parsed(&String::from_utf8_lossy(&output.stdout)), String::from_utf8_lossy(&output.stderr));
        if let Some(id) = stdout["full-tokenid"].as_str() {
            self.secrets.insert(id.to_owned(), text(&stdout["value"]).to_owned());
        }
        let recorded = json!({"exit": step["exit"], "stdout": parsed(text(&step["stdout"])), "stderr": step["stderr"]});
        self.compare(
            &self.label.clone(),
            &recorded,
            &json!({"exit": output.status.code(), "stdout": stdout, "stderr": stderr}),
        );
        Verdict::Compared
    }

    /// Compares `.vmlist` and `.members`, with which the recorded output ends. The certificates are checked by use.
    fn cluster_files(&mut self, stdout: &str) -> Verdict {
        let recorded = serde_json::Deserializer::from_str(&stdout[stdout.find('{').unwrap()..]).into_iter::<Value>();
        for (name, recorded) in [".vmlist", ".members"].iter().zip(recorded) {
            let simulated = std::fs::read(self.sim.root("pve1").join("etc/pve").join(name)).unwrap();
            self.compare(&self.label.clone(), &recorded.unwrap(), &serde_json::from_slice(&simulated).unwrap());
        }
        Verdict::Compared
    }
}
