//! What a test can do to a cluster, and see of it. None of this is counted, and no request fault strikes it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use crate::call::{Call, ROOT};
use crate::cli::{Caller, run_tool};
use crate::cluster::{Cluster, held};
use crate::error::Result;
use crate::locks::{LockGuard, Mode, USUAL_WAIT};
use crate::tasks::is_success;
use crate::{
    Counters, Fault, Guest, Health, Image, Matching, Output, Request, RequestFault, Stage, TaskFault, TaskReport,
};

/// A handle on a running cluster, which can be cloned into a hook or another thread.
#[derive(Clone)]
pub struct Controls {
    pub(crate) cluster: Arc<Cluster>,
}

/// A VM as it is now.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct VmReport {
    pub vmid: u32,
    pub node: String,
    pub running: bool,
    pub pool: Option<String>,
    /// Without pending values.
    pub config: BTreeMap<String, String>,
    pub pending: BTreeMap<String, String>,
    pub snapshots: Vec<String>,
}

/// Acting by hand.
impl Controls {
    fn root_on(&self, node: &str) -> Call {
        assert!(self.cluster.has_node(node), "there is no node {node}");
        Call::new(&self.cluster, node, ROOT)
    }

    /// Calls the API as `root@pam`, and waits for any task, whose failure is then the error.
    pub fn api(&self, method: &str, path: &str, params: &[(&str, &str)]) -> Result<Value> {
        let call = Call { terminal: Some(Arc::default()), ..self.root_on(&self.cluster.options.nodes[0]).with(params) };
        let data = crate::dispatch::carry_out(&call, method, path)?["data"].take();
        match data.as_str().and_then(|upid| call.find_task(upid)?.end()) {
            Some((status, _)) if !is_success(&status) => fail!("{status}"),
            _ => Ok(data),
        }
    }

    /// Runs `qm`, `pvesh` or `pveum`, such as `["qm", "stop", "100"]`.
    pub fn run(&self, node: &str, command: &[&str]) -> Output {
        let command: Vec<_> = command.iter().map(|&word| word.to_owned()).collect();
        run_tool(&self.cluster, &self.root_on(node).node, Caller::Hand, &command)
    }

    /// Makes a template as the usual recipe does, with `scsi0` from the image, a cloud-init drive in `ide2`, and a
    /// NIC on the first bridge.
    pub fn add_template(&self, node: &str, vmid: u32, name: &str, storage: &str, image: &Path) -> Result<()> {
        let format = if self.root_on(node).storage(storage)?.has_files() { "qcow2" } else { "raw" };
        let disk = format!("{storage}:0,format={format},import-from={}", std::path::absolute(image)?.display());
        let nic = format!("virtio,bridge={}", self.cluster.options.bridges.first().map_or("vmbr0", String::as_str));
        let (id, cloud_init) = (vmid.to_string(), format!("{storage}:cloudinit"));
        let mut settings = vec![("vmid", id.as_str()), ("name", name), ("scsi0", &disk), ("ide2", &cloud_init)];
        settings.extend([
            ("net0", nic.as_str()),
            ("scsihw", "virtio-scsi-pci"),
            ("boot", "order=scsi0"),
            ("ostype", "l26"),
        ]);
        self.api("POST", &format!("/nodes/{node}/qemu"), &settings)?;
        self.api("POST", &format!("/nodes/{node}/qemu/{vmid}/template"), &[])?;
        self.cluster.gather_statistics();
        Ok(())
    }

    /// Makes a user with these privileges on `/`, and returns its token as `NAME@pve!test=SECRET`.
    pub fn add_token(&self, name: &str, privileges: &[&str]) -> Result<String> {
        let (user, role) = (format!("{name}@pve"), format!("RoleOf{name}"));
        self.api("POST", "/access/roles", &[("roleid", &role), ("privs", &privileges.join(","))])?;
        self.api("POST", "/access/users", &[("userid", &user)])?;
        self.api("PUT", "/access/acl", &[("path", "/"), ("users", &user), ("roles", &role)])?;
        let token = self.api("POST", &format!("/access/users/{user}/token/test"), &[("privsep", "0")])?;
        Ok(format!("{user}!test={}", token["value"].as_str().unwrap_or_default()))
    }

    /// Gives a node a whole disk, such as `/dev/disk/by-id/ata-X`.
    pub fn add_host_disk(&self, node: &str, path: &str, size: u64) -> Result<Image> {
        let image = Image { file: self.cluster.file(node, path), format: "raw" };
        image.file.parent().map(std::fs::create_dir_all).transpose()?;
        image.create(size).map(|()| image)
    }

    /// Also changes a guest that is running.
    pub fn set_guest(&self, vmid: u32, guest: Guest) {
        self.cluster.state().guests.insert(vmid, guest);
    }

    pub fn set_default_guest(&self, guest: Guest) {
        self.cluster.state().default_guest = guest;
    }

    /// The guest switches itself off, so there is no task.
    pub fn halt_guest(&self, vmid: u32) {
        let process = self.cluster.state().process(vmid);
        process.inspect(|process| process.kill());
    }

    /// Runs a round of pvestatd now.
    pub fn gather_statistics(&self) {
        self.cluster.gather_statistics();
    }
}

/// Looking.
impl Controls {
    /// With templates.
    pub fn vms(&self) -> Vec<VmReport> {
        let state = self.cluster.state();
        let report = |vm: &crate::vm::Vm| VmReport {
            vmid: vm.id,
            node: vm.node.clone(),
            running: state.process(vm.id).is_some(),
            pool: state.access.pool_of(vm.id).map(str::to_owned),
            config: vm.config.clone(),
            pending: vm.pending.clone(),
            snapshots: vm.snapshots.keys().cloned().collect(),
        };
        state.vms.values().map(report).collect()
    }

    pub fn vm(&self, vmid: u32) -> Option<VmReport> {
        self.vms().into_iter().find(|vm| vm.vmid == vmid)
    }

    /// The ids of everything on the storages that a node sees.
    pub fn volumes(&self, node: &str) -> Vec<String> {
        let call = self.root_on(node);
        call.storages().flat_map(|storage| call.volumes(storage)).map(|volume| volume.id).collect()
    }

    pub fn image(&self, node: &str, volid: &str) -> Result<Image> {
        let volume = self.root_on(node).volume(volid)?;
        volume.size().map(|_| volume.image())
    }

    /// The image in a VM's slot, such as `scsi0`.
    pub fn disk(&self, vmid: u32, key: &str) -> Result<Image> {
        let found = self.cluster.state().vms.get(&vmid).and_then(|vm| Some((vm.node.clone(), vm.drive(key)?)));
        found.map_or_else(|| fail!("VM {vmid} has no {key}"), |(node, drive)| self.image(&node, &drive.file))
    }

    pub fn tasks(&self) -> Vec<TaskReport> {
        self.cluster.state().tasks.iter().map(|task| task.report()).collect()
    }

    /// Whether no task is running.
    pub fn is_idle(&self) -> bool {
        self.cluster.state().tasks.iter().all(|task| task.end().is_some())
    }

    pub fn counters(&self) -> Counters {
        held(&self.cluster.records).counters.clone()
    }

    /// In the order in which they were answered.
    pub fn requests(&self) -> Vec<Request> {
        held(&self.cluster.records).requests.clone()
    }

    /// Forgets counters and requests, but not violations.
    pub fn reset_counters(&self) {
        let mut records = held(&self.cluster.records);
        (records.counters, records.requests) = Default::default();
    }

    /// Each request that broke the schema, or went to an endpoint that is not simulated.
    pub fn violations(&self) -> Vec<String> {
        held(&self.cluster.records).violations.clone()
    }

    /// If not, an empty list of violations says little.
    pub fn checks_schema(&self) -> bool {
        self.cluster.schema.is_some()
    }
}

/// Faults.
impl Controls {
    pub fn on_request(&self, matching: Matching, effect: RequestFault) -> Fault {
        self.cluster.faults.on_request(matching, effect)
    }

    /// Strikes the next task of a type, such as `qmclone`, that comes to the stage.
    pub fn on_task(&self, kind: &str, stage: Stage, effect: TaskFault) -> Fault {
        self.cluster.faults.on_task(kind, stage, effect)
    }

    /// Runs after each request or command is carried out, and before it is answered. Replaces any earlier hook.
    pub fn after_each_request(&self, hook: impl Fn(&Request) + Send + Sync + 'static) {
        *held(&self.cluster.faults.hook) = Some(Arc::new(hook));
    }

    /// Kills a running worker, which then cleans nothing up.
    pub fn kill_task(&self, upid: &str) {
        self.cluster.state().tasks.iter().filter(|task| task.upid() == upid).for_each(|task| task.kill());
    }

    /// Quorum is also lost while half of the nodes or more are down.
    pub fn set_quorum(&self, quorate: bool) {
        self.cluster.set_quorum(quorate);
    }

    pub fn set_health(&self, node: &str, health: Health) {
        self.cluster.set_health(node, health);
    }

    /// A full storage shows no free space on any node, and fails copies, also those under way.
    pub fn set_full(&self, storage: &str, full: bool) {
        self.cluster.set_full(storage, full);
    }

    /// While paused, `/cluster/resources` stays as stale as it is.
    pub fn pause_statistics(&self, paused: bool) {
        self.cluster.state().statistics_paused = paused;
    }

    /// Makes the next config write handle these options first, rather than in random order.
    pub fn order_next_write(&self, keys: &[&str]) {
        self.cluster.state().write_order = keys.iter().map(|&key| key.to_owned()).collect();
    }

    /// Holds a VM's file lock, as another process on the node would.
    pub fn hold_vm_lock(&self, node: &str, vmid: u32) -> Result<LockGuard> {
        self.root_on(node).lock_vm_as(vmid, Mode::Exclusive, USUAL_WAIT)
    }

    pub fn hold_storage_lock(&self, node: &str, storage: &str) -> Result<LockGuard> {
        let call = self.root_on(node);
        call.lock_storage(&call.storage(storage)?)
    }

    /// As HA does after a failure: only the config moves, and a VM that ran is started anew.
    pub fn relocate(&self, vmid: u32, node: &str) -> Result<()> {
        let Some(old) = self.vm(vmid) else { fail!("there is no VM {vmid}") };
        let (here, there) = (self.root_on(&old.node), self.root_on(node));
        here.process(vmid).inspect(|process| process.kill());
        here.save(&crate::vm::Vm { node: node.to_owned(), ..here.vm(vmid)? })?;
        if old.running { crate::api::vm::power::boot(&there, vmid) } else { Ok(()) }
    }
}
