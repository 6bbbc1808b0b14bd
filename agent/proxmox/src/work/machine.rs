//! The order of the steps for one machine, and its settings.

use super::Job;
use super::birth::{Newborn, Stock};
use super::handover::missing;
use crate::node::{Loose, Method, Parameters, Result, parameters, says, unless};
use crate::settings::{self, Facts, Timing, Want, Wish};
use crate::vm::mark::Mark;
use crate::vm::{As, Vm};
use steading_driver::{DriverError, Ensured, boot_disk_size, must_stop};

impl Job<'_> {
    pub async fn stage(&self) -> Result<bool> {
        let found = self.node.find(self.plan.vmid).await?;
        let is_new = match &found {
            Some(vm) if vm.is(&self.object.id) => !vm.mark.built,
            Some(vm) if self.step.leaving().contains(&vm.mark.id) => {
                // That VM would have to stay, and only after its boot disk had gone would the VMID turn out to be taken.
                if let Some(foreign) = vm.foreign_volumes().first() {
                    return Err(DriverError::Failed(format!(
                        "VM {} holds {}, which Steading did not make and Proxmox would delete with it; reassign or remove it",
                        vm.vmid,
                        foreign.volume()
                    )));
                }
                self.proxmox.awaited.vmids().insert(vm.vmid);
                true
            }
            // Whose it is shows when its clone has ended.
            Some(vm) if vm.saved.contains_key("lock") && !vm.saved.contains_key("name") => true,
            Some(vm) => return Err(vm.not_ours()),
            None if self.object.is_adopted() => return Err(missing(self.plan.vmid)),
            None => true,
        };
        if is_new {
            let stock = self.stock().await?;
            boot_disk_size(self.machine, stock.size())?;
            self.reserve_base(&stock);
        }
        self.stage_cdrom().await?;
        Ok(is_new)
    }

    pub async fn ensure(&self) -> Result<Ensured> {
        let _turn = self.proxmox.queues.for_vm(self.plan.vmid).await;
        let (mut vm, running) = match self.settled(self.plan.vmid, &self.object.id).await? {
            Some(vm) if !vm.is(&self.object.id) => return Err(vm.not_ours()),
            Some(mut vm) => {
                self.admit(&mut vm).await?;
                let running = self.node.is_running(&vm).await?;
                if vm.mark.built || running { (vm, running) } else { (self.build(Some(vm)).await?, false) }
            }
            None if self.object.is_adopted() => return Err(missing(self.plan.vmid)),
            None => (self.build(None).await?, false),
        };
        if self.plan.migrate {
            let storage_for =
                |key: &str| settings::disks::wanted(self.machine).find(|disk| disk.id == key).map(|disk| disk.storage);
            let usual = &self.machine.storage().platform_name;
            self.bring_here(&mut vm, running, &|key| storage_for(key).unwrap_or(usual).to_owned()).await?;
        }
        self.settle_disks(&mut vm, running).await?;
        self.dismiss_empty_keepers().await?;
        self.configure(&mut vm, running).await?;
        if !running {
            self.seed(&mut vm).await?;
        }
        self.join_pool(&vm).await?;
        self.finish(&mut vm, running).await?;
        Ok(if running && must_stop(self.machine, vm.mark.restarts) { Ensured::MustStop } else { Ensured::Done })
    }

    async fn build(&self, begun: Option<Vm>) -> Result<Vm> {
        let storage = &self.machine.storage().platform_name;
        let has_its_disk = begun.as_ref().is_some_and(|vm| vm.first_bootable().is_some());
        let mut stock = if has_its_disk { Stock::Blank } else { self.stock().await? };
        let mut vm = match begun {
            Some(vm) => vm,
            None => {
                let mut mark = Mark::new(&self.object.id, self.plan.vmid, &self.object.stack);
                if let Some(base) = self.reserve_base(&stock) {
                    (stock, mark.base) = (self.base(base, &stock).await?, base);
                }
                let (name, notes) = (&self.object.platform_name, &self.machine.description);
                let base = mark.base;
                match self.bear(&Newborn { name, notes, mark, storage }, &stock).await {
                    // Another node's agent, which cannot know that it is awaited here, has collected it.
                    Err(_) if base != 0 && self.node.place_of(base)?.is_none() => {
                        return Err(DriverError::Unavailable("its base has just been deleted".into()));
                    }
                    born => born?,
                }
            }
        };
        self.proxmox.bases.release(&self.object.id);
        self.raise(&mut vm, storage, &stock).await.map(|()| vm)
    }

    pub(super) async fn configure(&self, vm: &mut Vm, running: bool) -> Result<()> {
        let facts = Facts { cdrom: self.cdrom(vm).await?, usb_mappings: self.node.usb_mappings(self.machine).await? };
        // What the token cannot write goes first, as the boot order may name it.
        self.write_wishes(vm, running, &facts, |wish| wish.needs_root, As::Root).await?;
        match self.write_wishes(vm, running, &facts, |_| true, As::Token).await {
            Err(error) if says(&error, "only root") => {
                self.node.reload(vm).await?;
                self.write_wishes(vm, running, &facts, |_| true, As::Root).await?;
            }
            written => written?,
        }
        // Proxmox adds a new CD-ROM to the boot order, before or after it writes the one that it was given.
        self.write_wishes(vm, running, &facts, |wish| wish.slot == "boot", As::Token).await
    }

    async fn write_wishes(
        &self,
        vm: &mut Vm,
        running: bool,
        facts: &Facts,
        which: fn(&Wish) -> bool,
        writer: As,
    ) -> Result<()> {
        let mut wishes = settings::wishes(self.object, self.machine, vm, facts)?;
        settings::adopted::check_numa(vm, &wishes)?;
        if !vm.mark.built {
            // The guest and `steading import` can tell the machine by it.
            wishes.push(Wish::new(
                "",
                "smbios1",
                Want::Properties(vec![("uuid", self.object.id.clone(), "")]),
                Timing::WhenOff,
            ));
        }
        let mark = Mark { slots: settings::slots_to_note(vm, &wishes), ..vm.mark.clone() };
        // A value that is saved and could not be plugged in is tried again.
        let is_unmet = |wish: &Wish| !wish.is_met(&vm.saved) || (wish.timing == Timing::Live && !wish.is_met(&vm.live));
        let due =
            wishes.iter().filter(|wish| which(wish) && is_unmet(wish) && !(running && wish.timing == Timing::WhenOff));
        let (mut changes, mut deletions) = (Parameters::new(), Vec::new());
        for wish in due {
            match wish.text(vm) {
                Some(text) => drop(changes.insert(wish.slot.clone(), text)),
                None => deletions.push(wish.slot.as_str()),
            }
        }
        if !deletions.is_empty() {
            changes.insert("delete".into(), deletions.join(","));
        }
        let is_current = vm.notes.trim() == self.machine.description.trim();
        let notes = if is_current || (vm.mark.built && self.machine.ignores("description")) {
            &vm.notes
        } else {
            self.machine.description.trim()
        };
        if (mark != vm.mark || notes != vm.notes) && (writer == As::Token || !changes.is_empty()) {
            changes.insert("description".into(), mark.notes(notes));
        }
        self.node.write(vm, changes, writer).await
    }

    /// The mark remembers the pool that we put it in, so that one that someone else chose is left.
    async fn join_pool(&self, vm: &Vm) -> Result<()> {
        let wanted = &self.plan.pool;
        if (wanted.is_empty() && vm.mark.pool.is_empty()) || (vm.mark.built && self.machine.ignores("proxmox.pool")) {
            return Ok(());
        }
        let guests = self.node.guests().await?;
        let listed = guests.iter().find(|guest| guest["vmid"].number() == u64::from(vm.vmid));
        let found = listed.map(|guest| guest["pool"].text()).unwrap_or_default();
        if found != *wanted && !wanted.is_empty() {
            unless(self.node.call(Method::POST, "/pools", &parameters([("poolid", wanted)])).await, "already exists")?;
            let entry = parameters([("poolid", wanted), ("vms", &vm.vmid), ("allow-move", &1)]);
            unless(self.node.call(Method::PUT, "/pools", &entry).await, "already a pool member")?;
        } else if wanted.is_empty() && found == vm.mark.pool {
            self.node
                .call(Method::PUT, "/pools", &parameters([("poolid", &found), ("vms", &vm.vmid), ("delete", &1)]))
                .await?;
        }
        Ok(())
    }

    async fn finish(&self, vm: &mut Vm, running: bool) -> Result<()> {
        let mut mark = Mark { built: true, pool: self.plan.pool.clone(), ..vm.with_volumes_noted() };
        if !running {
            mark.restarts = self.machine.restarts;
            mark.seeded = settings::nics_digest(self.machine);
        }
        self.node.write_mark(vm, &mark, Parameters::new()).await
    }
}
