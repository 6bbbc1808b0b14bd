//! A hypervisor in memory, on which every step succeeds at once. It has one bridge and one storage.

use async_trait::async_trait;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard};
use steading_driver::{Driver, DriverError, Ensured, SnapshotAction, Step, must_stop};
use steading_model::GIB;
use steading_model::inventory::{Finding, Interface, Inventory, Machine, Nic, Power, Query, Snapshot, Storage, Volume};
use steading_model::target::Object;
use tokio::io::DuplexStream;

#[derive(Clone)]
pub struct Vm {
    pub seen: Machine,
    restarts_when_last_off: u64,
}

#[derive(Default)]
pub struct Platform {
    vms: Mutex<BTreeMap<String, Vm>>,
    /// How often its inventory has been read.
    pub readings: AtomicUsize,
}

impl Platform {
    /// By ID.
    pub fn vms(&self) -> MutexGuard<'_, BTreeMap<String, Vm>> {
        self.vms.lock().unwrap()
    }

    fn switch(&self, step: &Step<'_>, power: Power) -> Result<(), DriverError> {
        let Object { id, name, .. } = step.object();
        let missing = || DriverError::Missing { kind: "VM", name: name.clone() };
        self.vms().get_mut(id).map(|vm| vm.seen.set_power(power)).ok_or_else(missing)
    }
}

fn not_simulated<T>(what: &str) -> Result<T, DriverError> {
    Err(DriverError::Failed(format!("a simulated host has no {what}")))
}

#[async_trait]
impl Driver for Platform {
    async fn observe(&self, query: &Query, objects: &[&Object]) -> Result<Inventory, DriverError> {
        self.readings.fetch_add(1, Ordering::Relaxed);
        let mut machines: Vec<_> = self.vms().values().map(|vm| vm.seen.clone()).collect();
        for found in &mut machines {
            found.compared_with = objects.iter().find(|it| it.id == found.id).map_or(0, |it| it.generation);
        }
        let storage = Storage { active: true, usual: true, holds_disks: true, free: 4096 * GIB, ..Default::default() };
        let images = query.volumes.iter().map(|asked| Volume {
            pool: asked.pool.clone(),
            name: asked.name.clone(),
            size: GIB,
            ..Default::default()
        });
        Ok(Inventory {
            cpus: 64,
            memory: 256 * GIB,
            machines,
            storages: vec![Storage { platform_name: "default".into(), ..storage }],
            volumes: images.collect(),
            interfaces: vec![Interface { name: "br0".into(), bridge: true, ..Default::default() }],
            ..Default::default()
        })
    }

    async fn stage(&self, step: &Step<'_>) -> Result<bool, DriverError> {
        Ok(!self.vms().contains_key(&step.object().id))
    }

    async fn ensure(&self, step: &Step<'_>) -> Result<Ensured, DriverError> {
        let object = step.object();
        let Some(machine) = object.machine() else { return not_simulated(object.kind()) };
        let mut vms = self.vms();
        if let Some(running) = vms.get(&object.id).filter(|vm| vm.seen.power() == Power::Running) {
            return Ok(if must_stop(machine, running.restarts_when_last_off) {
                Ensured::MustStop
            } else {
                Ensured::Done
            });
        }
        let nics = machine.nics.iter().map(|nic| Nic {
            mac: nic.mac.clone(),
            device: nic.device().into(),
            addresses: nic.addresses.iter().map(|address| address.ip.clone()).collect(),
            vlan: nic.vlan,
        });
        let seen = Machine {
            id: object.id.clone(),
            platform_name: object.platform_name.clone(),
            marked: true,
            memory: machine.memory,
            nics: nics.collect(),
            ..Default::default()
        };
        vms.insert(object.id.clone(), Vm { seen, restarts_when_last_off: machine.restarts });
        Ok(Ensured::Done)
    }

    async fn stop(&self, step: &Step<'_>) -> Result<(), DriverError> {
        self.switch(step, Power::Stopped)
    }

    async fn start(&self, step: &Step<'_>) -> Result<(), DriverError> {
        self.switch(step, Power::Running)
    }

    async fn remove(&self, steps: &[&Step<'_>]) -> Result<Vec<Result<String, DriverError>>, DriverError> {
        self.vms().retain(|id, _| steps.iter().all(|step| step.object().id != *id));
        Ok(steps.iter().map(|_| Ok(String::new())).collect())
    }

    async fn check_running(&self, machine: &Object) -> Result<(), DriverError> {
        let runs = self.vms().get(&machine.id).is_some_and(|vm| vm.seen.power() == Power::Running);
        if runs { Ok(()) } else { Err(DriverError::Stopped) }
    }

    async fn snapshot(&self, _: &Object, _: SnapshotAction<'_>) -> Result<Vec<Snapshot>, DriverError> {
        not_simulated("snapshots")
    }

    async fn addresses(&self, _: &Object) -> Result<Vec<IpAddr>, DriverError> {
        not_simulated("DHCP leases")
    }

    async fn console(&self, _: &Object) -> Result<DuplexStream, DriverError> {
        not_simulated("consoles")
    }

    async fn console_log(&self, _: &Object, _: usize) -> Result<String, DriverError> {
        not_simulated("consoles")
    }

    async fn diagnose(&self) -> Vec<Finding> {
        Vec::new()
    }
}
