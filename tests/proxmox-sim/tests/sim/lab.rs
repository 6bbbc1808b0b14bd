//! A cluster with every type of storage, and short ways to act on it.

use serde_json::Value;
use steading_proxmox_sim::{Error, Options, Simulator, Storage, Version};

use crate::client::Client;
pub use crate::program::wait_until;

/// What the template's disk begins with.
pub const MARK: &[u8] = b"from the template";

pub fn options(version: Version) -> Options {
    let storages = [
        Storage::dir("files", "/srv/files"),
        Storage::nfs("nas"),
        Storage::lvm("thick").capacity(1 << 30),
        Storage::zfs("tank"),
        Storage::rbd("ceph"),
    ];
    let stock = Options { time_scale: 0.005, ..Options::new(version, &["pve1", "pve2"]) };
    storages.into_iter().fold(stock, Options::with_storage)
}

pub struct Lab {
    pub sim: Simulator,
    /// Talks to pve1, with an administrator's token.
    pub client: Client,
}

impl Lab {
    /// Version 9, with template 9000 on pve1.
    pub fn with_template_on(storage: &str) -> Self {
        Self::start(options(Version::V9), storage)
    }

    pub fn start(options: Options, template_storage: &str) -> Self {
        let sim = Simulator::start(options).unwrap();
        let image = sim.dir().join("image.raw");
        std::fs::write(&image, MARK).unwrap();
        std::fs::File::options().write(true).open(&image).unwrap().set_len(8 << 20).unwrap();
        sim.add_template("pve1", 9000, "debian", template_storage, &image).unwrap();
        let token = sim.api("POST", "/access/users/root@pam/token/test", &[("privsep", "0")]).unwrap();
        let client = Client::new(&sim, "pve1", Some(format!("root@pam!test={}", token["value"].as_str().unwrap())));
        sim.reset_counters();
        Self { sim, client }
    }

    /// Calls an endpoint below a VM, wherever it is, as root. `params` are `key=value`, separated by spaces.
    pub fn attempt(&self, method: &str, vmid: u32, below: &str, params: &str) -> Result<Value, Error> {
        let params: Vec<_> = params.split_whitespace().map(|pair| pair.split_once('=').unwrap()).collect();
        self.sim.api(method, &format!("/nodes/{}/qemu/{vmid}/{below}", self.sim.vm(vmid).unwrap().node), &params)
    }

    #[track_caller]
    pub fn act(&self, method: &str, vmid: u32, below: &str, params: &str) -> Value {
        self.attempt(method, vmid, below, params).unwrap_or_else(|error| panic!("{error}: {}", self.last_log()))
    }

    #[track_caller]
    pub fn refusal(&self, method: &str, vmid: u32, below: &str, params: &str) -> String {
        self.attempt(method, vmid, below, params).unwrap_err().to_string()
    }

    #[track_caller]
    pub fn clone_template(&self, vmid: u32, params: &str) {
        self.act("POST", 9000, "clone", &format!("newid={vmid} {params}"));
    }

    pub fn option(&self, vmid: u32, key: &str) -> String {
        self.sim.vm(vmid).unwrap().config.get(key).cloned().unwrap_or_default()
    }

    pub fn last_log(&self) -> String {
        self.sim.tasks().last().map(|task| task.log.join("\n")).unwrap_or_default()
    }

    pub fn write(&self, vmid: u32, key: &str, bytes: &[u8]) {
        self.sim.disk(vmid, key).unwrap().write(0, bytes).unwrap();
    }

    #[track_caller]
    pub fn assert_holds(&self, vmid: u32, key: &str, bytes: &[u8]) {
        assert_eq!(self.sim.disk(vmid, key).unwrap().read(0, bytes.len()).unwrap(), bytes);
    }

    pub fn volumes_of(&self, node: &str, vmid: u32) -> Vec<String> {
        self.sim.volumes(node).into_iter().filter(|id| id.contains(&format!("vm-{vmid}-"))).collect()
    }
}
