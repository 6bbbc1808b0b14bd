//! Templates of our own, one for each image on each storage of a node. Machines that are linked to one cost no copy.

use super::birth::{Newborn, Stock};
use super::{Job, Work};
use crate::node::{Loose, Method, Parameters, Result, says};
use crate::vm::Vm;
use crate::vm::mark::Mark;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};
use steading_model::inventory::{Cluster, Template};
use steading_model::route::{BASE_VMIDS, Route};

/// The base that each machine is about to be cloned from, by the machine's ID.
#[derive(Default)]
pub struct Bases(Mutex<BTreeMap<String, u32>>);

impl Bases {
    fn awaited(&self) -> MutexGuard<'_, BTreeMap<String, u32>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn release(&self, machine: &str) {
        self.awaited().remove(machine);
    }
}

/// Proxmox calls it a template before it has turned its disks into bases.
fn is_whole(base: &Vm) -> bool {
    base.is_template() && base.first_bootable().is_some_and(|disk| disk.is_base())
}

impl Job<'_> {
    /// Keeps the base from being collected until the machine has been cloned.
    pub(super) fn reserve_base(&self, stock: &Stock) -> Option<u32> {
        let cluster = Cluster { node: self.here.clone(), ..Cluster::default() };
        let vmid = cluster.base_vmid(&self.machine.storage().platform_name, stock.digest());
        if !self.plan.from_base || matches!(stock, Stock::Blank) {
            return None;
        }
        self.proxmox.bases.awaited().insert(self.object.id.clone(), vmid);
        Some(vmid)
    }

    /// Makes the base if need be. One machine does that, and the others wait.
    pub(super) async fn base(&self, vmid: u32, stock: &Stock) -> Result<Stock> {
        self.step.doing("waiting for its base");
        let _turn = self.proxmox.queues.for_vm(vmid).await;
        let (id, storage) = (stock.digest(), &self.machine.storage().platform_name);
        let base = match self.node.find(vmid).await?.filter(|found| found.is(id) && is_whole(found)) {
            Some(base) => base,
            None => self.make_base(vmid, storage, stock).await?,
        };
        let template = Template { vmid, node: base.node, storages: vec![storage.clone()], ..Template::default() };
        Ok(Stock::Template { template, route: Route { linked: true, ..Route::default() } })
    }

    async fn make_base(&self, vmid: u32, storage: &str, stock: &Stock) -> Result<Vm> {
        let image = self.machine.image.as_ref().map(ToString::to_string).unwrap_or_default();
        let notes = format!("Steading links machines to this copy of {image}, and deletes it after the last of them.");
        let newborn =
            Newborn { name: "steading-base", notes: &notes, mark: Mark::new(stock.digest(), vmid, ""), storage };
        let mut base = match self.settled(vmid, stock.digest()).await? {
            Some(found) if !found.is(stock.digest()) => return Err(found.not_ours()),
            Some(found) if is_whole(&found) => return Ok(found),
            Some(found) if found.is_template() => {
                self.destroy(&found, true).await?;
                self.bear(&newborn, stock).await?
            }
            Some(found) => found,
            None => self.bear(&newborn, stock).await?,
        };
        self.raise(&mut base, storage, stock).await?;
        self.run(Method::POST, &base.path("/template"), &Parameters::new(), "making a base").await?;
        self.node.reload(&mut base).await.map(|()| base)
    }
}

impl Work<'_> {
    /// Deletes this node's bases and CD-ROMs that none of its VMs uses. `forsaken` are the bases of VMs that were just
    /// deleted. One on another node goes too if it is unused, as nothing would prompt that node's agent to look.
    pub(super) async fn collect_unused(&self, forsaken: &BTreeSet<u32>) -> Result<()> {
        let (guests, members) = (self.node.guests().await?, self.node.members()?);
        let vms = guests.iter().filter(|guest| guest["type"] == "qemu" && members.is_online(&guest["node"].text()));
        let (mut bases, mut others): (Vec<_>, Vec<_>) = vms
            .map(|guest| (guest["node"].text(), guest["vmid"].number() as u32))
            .partition(|(_, vmid)| BASE_VMIDS.contains(vmid));
        bases.retain(|(node, vmid)| *node == self.here || forsaken.contains(vmid));
        others.retain(|(node, _)| *node == self.here || bases.iter().any(|(place, _)| place == node));
        let isos = self.own_isos().await?;
        if bases.is_empty() && isos.is_empty() {
            return Ok(());
        }
        let users = crate::inventory::read_all(self.node, others).await?;
        self.collect_isos(isos, &users);
        for (_, vmid) in bases.into_iter().filter(|(_, vmid)| users.iter().all(|user| user.mark.base != *vmid)) {
            let _turn = self.proxmox.queues.for_vm(vmid).await;
            let awaited = self.proxmox.bases.awaited().values().any(|base| *base == vmid);
            let Some(base) = self.node.find(vmid).await?.filter(|base| !awaited && base.mark.vmid == vmid) else {
                continue;
            };
            // Its clones may be on other nodes, or someone else's. Proxmox knows which of them need it.
            match self.destroy(&base, true).await {
                Err(error) if says(&error, "still in use") => {}
                other => other?,
            }
        }
        Ok(())
    }
}
