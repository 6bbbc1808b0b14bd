//! The sequences that end a boot.

use anyhow::{Context, Result};
use steading_talos_api::machine::TaskEvent;
use tonic::Status;

use crate::simulator::{System, random_uuid};
use crate::world::World;
use crate::{Ailment, Fact, Release, Stage, Violation, boot, kubernetes};

#[derive(Default)]
pub struct Sequence {
    pub stage: Stage,
    pub drains: bool,
    pub leaves_etcd: bool,
    pub installs: Option<Release>,
    pub wipes_state: bool,
    pub wipes_ephemeral: bool,
    pub wipes_system: bool,
    pub powers_off: bool,
}

impl Sequence {
    pub fn reboot() -> Self {
        Self { stage: Stage::Rebooting, ..Self::default() }
    }

    /// Returns the actor's ID. While one sequence runs, another is accepted and never carried out.
    pub fn begin(self, system: &System) -> Result<String, Status> {
        let actor = random_uuid();
        let is_first = system.edit(|node| {
            let is_first = !node.boot.is_going_down();
            if is_first {
                node.boot.stage = self.stage;
            }
            is_first
        })?;
        if is_first {
            system.spawn(|system| self.run(system, actor.clone()));
        }
        Ok(actor)
    }

    async fn run(self, system: System, actor: String) -> Result<()> {
        let _busy = system.sim.busy();
        if self.drains {
            // Talos goes on whatever becomes of this.
            tokio::time::timeout(system.sim.delays().drain, kubernetes::drain(&system)).await.ok();
        }
        if kubernetes::is_undrained(&system.sim, &system.name).await {
            system.sim.note(&system.name, Fact::Violation(Violation::Undrained));
        }
        // After a step that fails, it reboots as it was.
        let outcome = self.change_disk(&system).await;
        if let Err(error) = &outcome {
            system.sim.note(&system.name, Fact::Trouble(format!("{error:#}")));
        }
        let event = TaskEvent { task: "stopAllServices".into() };
        system.edit(|node| node.boot.publish("TaskEvent", &event, &actor))?;
        system.sim.spend(|delays| delays.linger).await;
        Ok(system.update(|world, name| {
            world.cut_power(name);
            if outcome.is_ok() && (self.wipes_state || self.wipes_ephemeral || self.wipes_system) {
                world.note(name, Fact::Wiped);
            }
            let node = world.node(name);
            if outcome.is_ok() {
                node.disk.config.take_if(|_| self.wipes_state || self.wipes_system);
                node.disk.etcd.take_if(|_| self.wipes_ephemeral || self.wipes_system);
                node.disk.release.take_if(|_| self.wipes_system);
                node.halted = self.powers_off;
            }
            if !node.halted {
                boot::begin(&system.sim, world, name);
            }
        })?)
    }

    async fn change_disk(&self, system: &System) -> Result<()> {
        if self.leaves_etcd && system.read(|_, node| node.boot.is_control_plane())? {
            system.update(World::leave)?.context("failed to leave cluster")?;
        }
        match &self.installs {
            Some(release) => install(system, release.clone()).await,
            None => Ok(()),
        }
    }
}

/// For the next boot.
pub async fn install(system: &System, release: Release) -> Result<()> {
    system.sim.spend(|delays| delays.image).await;
    system.update(|world, name| {
        anyhow::ensure!(!world.suffers(name, Ailment::NoInstall), "the installer failed: no space left on device");
        let running = world.nodes[name].boot.minor();
        anyhow::ensure!(release.minor().abs_diff(running) <= 2, "host version 1.{running} is too far from this one");
        world.node(name).disk.release = Some(release);
        Ok(())
    })?
}
